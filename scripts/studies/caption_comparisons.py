"""Development comparisons of a true and a false caption on one image. The false captions are made by rule.

Some are in fact true, and many are less fluent than the true ones. The word lists are model-written.
"""

import json
import random
import re
from collections import defaultdict

from baselines.language.lexicon import ANIMATE_NOUNS, PREPOSITIONS
from baselines.language.words import inflect_verb
from datasets_build.builders.vg_mined.reserved import get_reserved_ids
from datasets_build.image_identity import VISUAL_GENOME
from datasets_build.schema import Caption
from datasets_build.schema.images import ImageRef
from scripts.studies.development_set import Comparison, add_determiner, load_labelled_images, make_caption

FLICKR_IMAGE_COUNT = 160
NEGATIVES_PER_IMAGE = 3
MAX_CAPTION_WORDS = 14
SWAPS_PER_IMAGE = 2
SYMMETRIC_PREDICATE = re.compile(r"\b(next to|near|beside|with|by|and)$")
SEVERAL_ENTITIES = re.compile(
    r"\b(two|three|four|five|several|group|crowd|couple|another|others?|people|men|women|children|kids|boys|girls|dogs)\b"
)
COLOURS = ["black", "white", "brown", "red", "blue", "green", "yellow", "orange", "pink", "purple"]
ADDED_ATTRIBUTES = ["striped", "spotted", "muddy", "wooden", "painted", "broken", "tiny", "snowy"]
ADDED_OBJECTS = ["cat", "bird", "bicycle", "kite", "bench", "backpack", "balloon", "horse"]
# A word's replacement is another word of its group.
NOUN_GROUPS = [
    group.split()
    for group in (
        "man woman", "boy girl", "dog cat fox goat", "ball stick frisbee rope bottle",
        "bike skateboard motorcycle horse", "grass snow sand water", "beach street field forest mountain",
        "shirt jacket dress sweater", "hat helmet scarf", "rock tree wall fence bench", "pool river ocean",
    )
]  # fmt: skip
REPLACEMENT_GROUPS = {
    "replace object": NOUN_GROUPS,
    "replace attribute": [COLOURS, ["young", "old"], ["small", "large"], ["little", "big"], ["grassy", "snowy"]],
    "replace relation": [
        group.split()
        for group in (
            "running sitting jumping standing swimming sleeping", "runs sits jumps stands swims sleeps",
            "walking lying", "walks lies", "holding throwing kicking", "holds throws kicks", "riding carrying",
            "rides carries", "over under", "on beside", "through around", "up down",
        )
    ],
}  # fmt: skip


def make_swap_comparisons(sample_dir):
    """Pair captions of the relationships in `sample_dir` with the captions that exchange their two nouns.

    `sample_dir` has Visual Genome's relationships.json and images/ID.jpg. Images of benchmarks are left out.
    """
    rng = random.Random(0)
    reserved_ids = get_reserved_ids()
    comparisons = []
    for record in json.loads((sample_dir / "relationships.json").read_text(encoding="utf-8")):
        path = sample_dir / "images" / f"{record['image_id']}.jpg"
        if record["image_id"] in reserved_ids or not path.exists():
            continue
        triplets = {(_get_name(r["subject"]), r["predicate"], _get_name(r["object"])) for r in record["relationships"]}
        directed = sorted(t for t in triplets if t[::-1] not in triplets and not SYMMETRIC_PREDICATE.search(t[1]))
        image = ImageRef.from_file(path)
        for subject, predicate, object_ in rng.sample(directed, min(SWAPS_PER_IMAGE, len(directed))):
            head, *particles = predicate.split()
            is_spatial = head in PREPOSITIONS
            phrase = predicate if is_spatial else " ".join([inflect_verb(head, "VBG"), *particles])
            positive = Caption(f"the {subject} is {phrase} the {object_}"), image
            negative = Caption(f"the {object_} is {phrase} the {subject}"), image
            kind = "swap, preposition" if is_spatial else "swap, verb"
            comparisons.append(Comparison(kind, positive, negative, image_ids=(f"{VISUAL_GENOME}:{path.stem}",)))
    return comparisons


def make_labelled_swap_comparisons(image_dir):
    """Pair one caption of each labelled image in `image_dir` with the caption that exchanges its two nouns.

    A triplet such as "man stand on field" also gives a pair with its preposition alone. All captions are parsed.
    """
    rng = random.Random(0)
    comparisons = []
    for image, triplets in load_labelled_images(image_dir).items():
        triplet = rng.choice(triplets)
        subject, verb, object_ = triplet
        reverse = triplet._replace(subject=object_, object=subject)
        if reverse in triplets:
            continue
        texts_by_kind = {"swap, verb": (make_caption(triplet).text, make_caption(reverse).text)}
        if match := re.fullmatch(r"(?:stand|sit|lie|walk) (on|in)", verb):
            nouns = add_determiner(subject), add_determiner(object_)
            texts_by_kind["swap, preposition"] = tuple(f" is {match[1]} ".join(pair) for pair in (nouns, nouns[::-1]))
        image_ids = (f"{VISUAL_GENOME}:{image.path.stem}",)
        for kind, (true_text, false_text) in texts_by_kind.items():
            comparisons.append(Comparison(kind, (Caption(true_text), image), (Caption(false_text), image), image_ids))
    return comparisons


def _get_name(entity):
    """Return the name of a relationship's `entity`, which Visual Genome stores under either of two keys."""
    return entity.get("name") or entity["names"][0]


def make_edit_comparisons(image_dir, caption_file):
    """Pair one caption of Flickr8k images in `image_dir` with edits of it. `caption_file` is Flickr8k.token.txt.

    Only images of at most one person or animal are used, so that none can be in a role benchmark.
    """
    texts_by_name = defaultdict(list)
    for line in caption_file.read_text(encoding="utf-8").splitlines():
        key, text = line.split("\t")
        texts_by_name[key.partition("#")[0]].append(text.lower().strip(" ."))
    names = [name for name, texts in texts_by_name.items() if all(map(_has_single_entity, texts))]
    rng = random.Random(0)
    comparisons = []
    for name in rng.sample(names, FLICKR_IMAGE_COUNT):
        texts = texts_by_name[name]
        text = rng.choice([text for text in texts if len(text.split()) <= MAX_CAPTION_WORDS] or texts)
        edits = _list_edits(text.split(), set(" ".join(texts).split()), rng)
        image = ImageRef.from_file(image_dir / name)
        for kind in rng.sample(sorted(edits), min(NEGATIVES_PER_IMAGE, len(edits))):
            positive, negative = _format_caption(text.split()), _format_caption(rng.choice(edits[kind]))
            image_ids = (f"flickr8k:{image.path.stem}",)
            comparisons.append(Comparison(kind, (positive, image), (negative, image), image_ids=image_ids))
    return comparisons


def _has_single_entity(text):
    """Return whether `text` mentions at most one person or animal."""
    entity_count = sum(word.removesuffix("s") in ANIMATE_NOUNS for word in text.split())
    return entity_count <= 1 and not SEVERAL_ENTITIES.search(text)


def _list_edits(words, true_words, rng):
    """Return the edited copies of `words` by kind. No edit introduces one of `true_words`."""
    edits = defaultdict(list)

    def add_edit(kind, start, stop, template, candidates):
        if candidates := [word for word in candidates if word not in true_words]:
            edits[kind].append([*words[:start], template.format(rng.choice(candidates)), *words[stop:]])

    for index, word in enumerate(words):
        for kind, groups in REPLACEMENT_GROUPS.items():
            for group in groups:
                if word in group:
                    add_edit(kind, index, index + 1, "{}", group)
        if any(word in group for group in NOUN_GROUPS):
            add_edit("add", index, index, "{}", ADDED_ATTRIBUTES)
            add_edit("add", index + 1, index + 1, "and a {}", ADDED_OBJECTS)
    for vocabulary in (COLOURS, [noun for group in NOUN_GROUPS for noun in group]):
        matches = list(dict.fromkeys(word for word in words if word in vocabulary))
        if len(matches) > 1 and f"{matches[0]} and {matches[-1]}" not in " ".join(words):
            replacements = {matches[0]: matches[-1], matches[-1]: matches[0]}
            edits["swap in a sentence"].append([replacements.get(word, word) for word in words])
    return edits


def _format_caption(words):
    """Join `words` into a capitalized sentence in which each indefinite article agrees with the next word."""
    text = re.sub(r"\ban? (?=(\w))", lambda match: "an " if match[1] in "aeiou" else "a ", " ".join(words))
    return Caption(f"{text.replace(' ,', ',').capitalize()}.")
