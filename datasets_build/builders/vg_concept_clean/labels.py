"""Whether each sentence of vg-concept is true of each image that it is paired with. Model-labelled, in two passes."""

from collections import Counter
from collections.abc import Collection
from functools import cache
from typing import Literal, NamedTuple

from datasets_build.builders.upstream import read_packaged_lines
from datasets_build.utils.hashing import hash_json

type Label = Literal["true", "false", "unclear"]
LABEL_BY_LETTER: dict[str, Label] = {"T": "true", "F": "false", "U": "unclear"}


class LabelPair(NamedTuple):
    """The labels that the two passes gave one image-sentence pair."""

    first: Label
    second: Label


class Agreement(NamedTuple):
    observed: float  # the fraction of pairs with equal labels
    kappa: float


def labels_of(image_id: int, sentence: str) -> LabelPair | None:
    """Return the labels of `sentence` for Visual Genome's `image_id`, or None if vg-concept does not pair them."""
    return load_labels().get((image_id, hash_sentence(sentence)))


def hash_sentence(sentence: str) -> str:
    """Return the short hash that identifies `sentence` in `labels.txt`."""
    return hash_json(sentence)[:6]


@cache
def load_labels() -> dict[tuple[int, str], LabelPair]:
    """Return all packaged labels, by image id and sentence hash."""
    labels = {}
    for image_id, *entries in map(str.split, read_packaged_lines(__file__, "labels.txt")):
        for entry in entries:
            sentence_hash, letters = entry.split(":")
            labels[int(image_id), sentence_hash] = LabelPair(*(LABEL_BY_LETTER[letter] for letter in letters))
    return labels


def compute_agreement(label_pairs: Collection[LabelPair]) -> Agreement:
    """Return the observed agreement and Cohen's kappa between the two passes in `label_pairs`."""
    observed = sum(first == second for first, second in label_pairs) / len(label_pairs)
    first_counts, second_counts = map(Counter, zip(*label_pairs, strict=True))
    expected = sum(first_counts[label] * second_counts[label] for label in first_counts) / len(label_pairs) ** 2
    return Agreement(observed, (observed - expected) / (1 - expected))
