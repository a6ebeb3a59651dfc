"""The pairwise comparisons on which the default localizer and relationclip-plus are tuned.

None uses an image of vg-concept, ARO, SugarCrepe or the test split of bla-roles.
"""

import random
import tomllib
from collections import Counter
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from baselines.adapters.clip import Clip
from baselines.backbones.vectors import compute_cosine
from baselines.language.words import inflect_verb
from benchmarks.execution.disk_cache import get_default_cache_directory
from benchmarks.execution.runtime import Runtime
from benchmarks.tables import render_markdown_table
from datasets_build.image_identity import VISUAL_GENOME
from datasets_build.schema import Caption, Triplet
from datasets_build.schema.images import ImageRef

LABELS = tomllib.loads(Path(__file__).with_name("plus_labels.toml").read_text(encoding="utf-8"))
MAX_NEGATIVES = {"subject": 2, "verb": 5, "object": 2}  # per triplet of an image
IMAGE_BATCH_SIZE = 32
PERSON_NOUNS = {"man", "woman", "boy", "girl", "baby", "person"}
BARE_NOUNS = {"food", "wine", "glasses", "shorts", "skis", "stairs"}
DEFINITE_NOUNS = {"grass", "snow", "water", "sky", "floor", "street", "beach"}
# Words that may both be true of one entity, so that neither is evidence against the other.
CONFUSABLE_GROUPS = [
    {"street", "sidewalk"}, {"grass", "field"}, {"hat", "helmet"}, {"food", "cake", "pizza", "sandwich", "banana"},
    {"hold", "carry"}, {"stand on", "jump on", "ride"}, {"sit on", "ride"}, {"stand in", "ski in"},
]  # fmt: skip


class Comparison(NamedTuple):
    """Two caption-image pairs, of which `positive` should get the higher score."""

    type: str
    positive: tuple[Caption, ImageRef]
    negative: tuple[Caption, ImageRef]
    image_ids: tuple[str, ...] = ()


def _inflect_verb_phrase(phrase, tag):
    """Inflect the first word of `phrase` to the Penn Treebank `tag`."""
    verb, *particles = phrase.split()
    return " ".join([inflect_verb(verb, tag), *particles])


def add_determiner(noun):
    """Return `noun` with the determiner that it takes, if any."""
    if noun == "teeth":
        return "their teeth"
    if noun in BARE_NOUNS:
        return noun
    if noun in DEFINITE_NOUNS:
        return f"the {noun}"
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def make_caption(triplet):
    """Return the caption that states `triplet` in the present progressive."""
    verb = _inflect_verb_phrase(triplet.verb, "VBG")
    return Caption(f"{add_determiner(triplet.subject)} is {verb} {add_determiner(triplet.object)}", triplet)


def are_confusable(first, second):
    """Return whether the words `first` and `second` may describe the same entity or action."""
    words = {first, second}
    return (
        first == second
        or any(words <= group for group in CONFUSABLE_GROUPS)
        or ("person" in words and words <= PERSON_NOUNS)
    )


def is_hard_negative(triplets, claim, slot):
    """Return whether one of an image's `triplets` differs from `claim` only in `slot`, and none supports `claim`."""
    fixed_slots = [name for name in Triplet._fields if name != slot]
    matches = [
        triplet for triplet in triplets if all(getattr(triplet, name) == getattr(claim, name) for name in fixed_slots)
    ]
    if not matches:
        return False
    if slot == "verb":  # someone who swings a bat or eats a sandwich also holds it
        return claim.verb != "hold" and not any(are_confusable(triplet.verb, claim.verb) for triplet in matches)
    nouns = [noun for triplet in triplets for noun in (triplet.subject, triplet.object)]
    return not any(are_confusable(noun, getattr(claim, slot)) for noun in nouns)


def _generalize_subjects(triplets):
    """Return `triplets`, followed by a copy with the subject "person" of each whose subject is a person."""
    generalized = [triplet._replace(subject="person") for triplet in triplets if triplet.subject in PERSON_NOUNS]
    return list(dict.fromkeys([*triplets, *generalized]))


def load_labelled_images(image_dir):
    """Map each labelled image in `image_dir` to its triplets."""
    return {
        ImageRef.from_file(image_dir / f"{image_id}.jpg"): [
            Triplet(words[0], " ".join(words[1:-1]), words[-1]) for words in map(str.split, labels)
        ]
        for image_id, labels in LABELS["facts"].items()
    }


def make_image_comparisons(image_dir):
    """Pair each labelled caption's image in `image_dir` with images that differ in the subject, verb or object."""
    labelled = load_labelled_images(image_dir)
    # Few images share both a subject and an object, so verb negatives also match on the subject "person".
    generalized = {image: _generalize_subjects(triplets) for image, triplets in labelled.items()}
    rng = random.Random(0)
    comparisons = []
    for slot, max_count in MAX_NEGATIVES.items():
        triplets_by_image = generalized if slot == "verb" else labelled
        for image, claims in triplets_by_image.items():
            for claim in claims:
                caption = make_caption(claim)
                candidates = [
                    other for other, triplets in triplets_by_image.items() if is_hard_negative(triplets, claim, slot)
                ]
                for negative in rng.sample(candidates, min(max_count, len(candidates))):
                    image_ids = tuple(f"{VISUAL_GENOME}:{each.path.stem}" for each in (image, negative))
                    comparisons.append(Comparison(slot, (caption, image), (caption, negative), image_ids=image_ids))
    return comparisons


class ComparisonSet:
    """Comparisons as arrays. `pair_indices` (2, comparisons) indexes `pairs`: positives, then negatives."""

    def __init__(self, comparisons):
        self.pairs = list(dict.fromkeys(pair for row in comparisons for pair in (row.positive, row.negative)))
        index_by_pair = {pair: index for index, pair in enumerate(self.pairs)}
        self.pair_indices = np.array(
            [(index_by_pair[row.positive], index_by_pair[row.negative]) for row in comparisons]
        ).T
        self.types = np.array([row.type for row in comparisons])
        self.image_ids = {image_id for row in comparisons for image_id in row.image_ids}

    def map_pairs(self, function):
        """Apply `function(images, captions)` to `pairs` in batches, and concatenate each array that it returns."""
        images = dict.fromkeys(image for _, image in self.pairs)
        order, outputs = [], []
        for batch in batched(images, IMAGE_BATCH_SIZE, strict=False):
            decoded = {image: image.open() for image in batch}
            indices = [index for index, (_, image) in enumerate(self.pairs) if image in decoded]
            pairs = [self.pairs[index] for index in indices]
            outputs.append(function([decoded[image] for _, image in pairs], [caption for caption, _ in pairs]))
            order += indices
        return [np.concatenate(column, dtype=float)[np.argsort(order)] for column in zip(*outputs, strict=True)]

    def compute_margins(self, scores):
        """Return each comparison's positive score minus its negative score. `scores` has one value per pair."""
        return np.subtract(*scores[self.pair_indices])

    def normalize_weights(self, totals):
        """Return a weight for each comparison, so that those of each type sum to its value in `totals`, or 0."""
        weights_by_type = {name: self.types == name for name in totals if name in self.types}
        return sum(totals[name] * weights / weights.sum() for name, weights in weights_by_type.items())

    def format_accuracy_table(self, margins_by_model):
        """Return a Markdown table of the accuracy of each model in `margins_by_model`, by comparison type."""
        counts = Counter(self.types.tolist())
        table = [["Model", *(f"{name} ({count:,})" for name, count in counts.items())]]
        for model, margins in margins_by_model.items():
            table.append([model, *(f"{(margins > 0) @ self.normalize_weights({name: 100}):.1f}" for name in counts)])
        return f"{render_markdown_table(table)}\n{len({image for _, image in self.pairs})} images"


def create_runtime(cache_directory=None):
    """Return a runtime without progress bars, in fp32 like the leaderboard's entries, that uses `cache_directory`."""
    return Runtime(cache_directory or get_default_cache_directory(), show_progress=False)


def compute_clip_scores(backbone, comparisons, runtime):
    """Return the cosine similarity under `backbone` of every pair of `comparisons`."""
    encoder = runtime.encoder(Clip(backbone))
    captions, images = zip(*comparisons.pairs, strict=True)
    return compute_cosine(encoder.captions(captions).values, encoder.embed_image_files(images).values)
