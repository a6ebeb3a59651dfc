"""Cross-validate candidates for the `roles` recipes, or values of `caution`, and print their scores.

    python -m scripts.studies.roles --data DIR [ADAPTER:RECIPE ...]
    python -m scripts.studies.roles --data DIR --caution CHECKPOINT

It reads only the train and validation splits of `bla-roles`.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from baselines.backbones.vectors import l2_normalize
from baselines.training.checkpoint import Checkpoint
from benchmarks.execution.disk_cache import get_default_cache_directory
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from datasets_build.resolve import load_split
from datasets_build.schema import Caption, Triplet

CANDIDATES = [
    "clip-gcn:roles",
    "clip-gcn:roles,epochs=10,width=16",
    "clip-gcn:roles,scale=10",
    "clip-gcn:roles,scale=100",
    "clip-gcn:roles,prompt=",
    "clip-gcn:roles,blind=0",
    "clip-gcn:roles,fusion=residual,width=64",
    "tree-as-text:roles",
    "tree-as-text:roles,scale=100,blind=0.1",
    "finetuned-clip:roles",
]
METRICS = ("As given", "Across images", "Mirrored, looking", "Mirrored, other", "Image choice", "R@1", "As `clip`")
FOLD_COUNT = 2
CAUTION_VALUES = (0, 1, 2, 4, 8, 16)

# Two partitions of person nouns, keyed by the generic nouns that replace them. The lists are model-written.
NOUN_PARTITIONS = {
    ("man", "woman"): (
        "man men boy boys guy guys father dad groom gentleman dude grandpa policeman cowboy patrolman",
        "woman women girl girls lady ladies mother mom mama bride wife daughter",
    ),
    ("adult", "child"): (
        "man men woman women adult mother mom mama father dad parent lady guy grandpa gentleman teacher",
        "boy boys girl girls child children kid kids baby babies toddler daughter",
    ),
}
VERB_FORMS = {"looking": ("watch", "watches", "watched"), "other": ("hold", "holds", "held")}

# Captions about a person and an object, on which training should not change a model's ranking. Also model-written.
CONTROL_CAPTIONS = [
    Caption(f"a {person} is {activity}.")
    for person in ("man", "woman", "boy", "child", "skier", "baseball player")
    for activity in (
        "watching a match", "looking at a menu", "holding a trophy", "carrying a basket", "feeding a goat",
        "pushing a stroller", "hugging a teddy bear", "riding a scooter", "wearing a scarf", "eating a hot dog",
        "sitting on a couch", "holding a red umbrella", "watching television", "looking at a phone", "petting a pony",
        "swinging a tennis racket", "standing next to a chair", "holding a green bag", "riding a skateboard", "smiling",
    )
]  # fmt: skip


def make_caption(agent, verb_kind, patient, voice):
    """Return the caption in `voice` in which `agent` acts on `patient`, with the generic verb of `verb_kind`."""
    lemma, present, participle = VERB_FORMS[verb_kind]
    if voice == "active":
        text = f"the {agent} {present} the {patient}"
    else:
        text = f"the {patient} is {participle} by the {agent}"
    return Caption(text, Triplet(agent, lemma, patient))


def mirror_rows(rows):
    """Yield `rows` rewritten with generic words, so that each caption is true of some images and false of others.

    A row's type becomes its true caption. The mean over types is then 50% for any blind model.
    """
    for row in rows:
        subject, _, target = (words.split()[-1] for words in row.captions[0].triplet)
        verb_kind = row.extra["verb_kind"]
        for generic_nouns, partition in NOUN_PARTITIONS.items():
            for agent_index, patient_index in ((0, 1), (1, 0)):
                if subject in partition[agent_index].split() and target in partition[patient_index].split():
                    agent, patient = generic_nouns[agent_index], generic_nouns[patient_index]
                    true_caption = make_caption(agent, verb_kind, patient, row.type)
                    false_caption = make_caption(patient, verb_kind, agent, row.type)
                    yield replace(row, captions=(true_caption, false_caption), type=true_caption.text)


def compute_similarities(encoder, captions, images):
    """Return the cosine similarities under `encoder`, with shape (captions, images)."""
    return l2_normalize(encoder.captions(captions).values) @ l2_normalize(encoder.embed_image_files(images).values).T


def compute_margins(encoder, rows):
    """Return each row's true-caption score minus its false-caption score on each row's image, shape (rows, rows)."""
    images = [row.images[0] for row in rows]
    true_scores = compute_similarities(encoder, [row.captions[0] for row in rows], images)
    false_scores = compute_similarities(encoder, [row.captions[1] for row in rows], images)
    return true_scores - false_scores


def iter_role_outcomes(encoder, rows):
    """Yield (metric, group, outcome) for the metrics of how well `encoder` assigns the roles in `rows`."""
    margins = compute_margins(encoder, rows)
    for margin, text_prior in zip(margins.diagonal(), margins.mean(axis=1), strict=True):
        yield "As given", "", margin > 0
        yield "Across images", "", margin > text_prior
    mirrored = list(mirror_rows(rows))
    for row, margin in zip(mirrored, compute_margins(encoder, mirrored).diagonal(), strict=True):
        yield f"Mirrored, {row.extra['verb_kind']}", row.type, margin > 0


def iter_retrieval_outcomes(encoder, clip_encoder, rows):
    """Yield (metric, group, outcome) for retrieval by `encoder` on `rows`, and its agreement with `clip_encoder`."""
    pairs = dict.fromkeys((row.captions[0], row.images[0]) for row in rows if row.type == "active")
    captions = list(dict.fromkeys(caption for caption, _ in pairs))
    images = list(dict.fromkeys(image for _, image in pairs))
    scores = compute_similarities(encoder, captions, images)
    relevance = np.array([[(caption, image) in pairs for image in images] for caption in captions])
    for image_scores, is_relevant in zip(scores, relevance, strict=True):
        yield "Image choice", "", (image_scores[is_relevant, None] > image_scores[~is_relevant]).mean()
        yield "R@1", "to image", is_relevant[image_scores.argmax()]
    for caption_scores, is_relevant in zip(scores.T, relevance.T, strict=True):
        yield "R@1", "to caption", is_relevant[caption_scores.argmax()]
    top_images = compute_similarities(encoder, CONTROL_CAPTIONS, images).argmax(axis=1)
    clip_top_images = compute_similarities(clip_encoder, CONTROL_CAPTIONS, images).argmax(axis=1)
    for is_same in top_images == clip_top_images:
        yield "As `clip`", "", is_same


def print_metrics(label, outcomes, *, with_header=False):
    """Print the table row `label`, with each metric of `outcomes` as the mean of its groups' means."""
    grouped = defaultdict(lambda: defaultdict(list))
    for metric, group, outcome in outcomes:
        grouped[metric][group].append(outcome)
    metrics = [metric for metric in METRICS if metric in grouped]
    if with_header:
        print("| Model |", " | ".join(metrics), "|\n" + "|---" * (len(metrics) + 1) + "|")
    values = [np.mean([np.mean(group) for group in grouped[metric].values()]) for metric in metrics]
    print(f"| {label} |", " | ".join(f"{100 * value:.1f}" for value in values), "|", flush=True)


def cross_validate(candidate, train_split, rows, clip_encoder, runtime):
    """Yield the outcomes of each fold of `rows`, with `candidate` (`ADAPTER:RECIPE`) trained on the other folds."""
    name, _, recipe = candidate.partition(":")
    for fold in range(FOLD_COUNT):
        held_out = [row for row in rows if row.extra["image_id"] % FOLD_COUNT == fold]
        training_rows = tuple(row for row in rows if row.extra["image_id"] % FOLD_COUNT != fold)
        encoder = clip_encoder
        if recipe:
            adapter = build_adapter(name, {"recipe": recipe}).adapter
            adapter.setup(runtime)
            with TemporaryDirectory() as directory:
                adapter.fit(replace(train_split, rows=training_rows), None, Path(directory))
            encoder = runtime.encoder(adapter)
        yield from iter_role_outcomes(encoder, held_out)
        yield from iter_retrieval_outcomes(encoder, clip_encoder, held_out)


def load_with_caution(checkpoint_path, caution, directory):
    """Load clip-gcn from a copy of `checkpoint_path`, written to `directory`, whose recipe has this `caution`.

    Training does not depend on `caution`, because every training word is in the vocabulary.
    """
    checkpoint = Checkpoint.read(checkpoint_path)
    record = checkpoint.record
    plan = record.plan.model_copy(update={"settings": record.plan.settings | {"caution": caution}})
    copy = Checkpoint.write(directory / "copy", record.model_copy(update={"plan": plan}), checkpoint.load_tensors())
    return build_adapter("clip-gcn", {"checkpoint": str(copy.path)}).adapter


def main():
    """Print one table row for `clip`, and one for each candidate or, with `--caution`, each of `CAUTION_VALUES`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", nargs="*", default=CANDIDATES)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--caution", type=Path, help="a checkpoint of clip-gcn that was trained on synthetic images")
    options = parser.parse_args()
    train_split, validation_split = (load_split("bla-roles", name, options.data) for name in ("train", "validation"))
    rows = [*train_split.rows, *validation_split.rows]
    runtime = Runtime(get_default_cache_directory(), show_progress=False)
    clip_encoder = runtime.encoder(build_adapter("clip", {}).adapter)
    if options.caution:
        print_metrics("`clip`", iter_retrieval_outcomes(clip_encoder, clip_encoder, rows), with_header=True)
        for caution in CAUTION_VALUES:
            with TemporaryDirectory() as directory:
                adapter = load_with_caution(options.caution, caution, Path(directory))
            print_metrics(f"`caution={caution}`", iter_retrieval_outcomes(runtime.encoder(adapter), clip_encoder, rows))
        return
    for candidate in ["clip", *options.candidates]:
        outcomes = cross_validate(candidate, train_split, rows, clip_encoder, runtime)
        print_metrics(f"`{candidate}`", outcomes, with_header=candidate == "clip")


if __name__ == "__main__":
    main()
