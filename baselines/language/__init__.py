"""Triplets, syntax trees and predicate-argument graphs from plain English. Importing this loads no model."""

from collections.abc import Sequence
from typing import Any, Literal

from baselines.language.graphs import build_graph
from baselines.language.parser import parse_texts, require_parser
from baselines.language.trees import build_tree
from baselines.language.triplets import extract_triplet
from datasets_build.schema import Caption, Triplet

__all__ = ["annotate", "get_triplets", "require_parser"]


def annotate(
    captions: Sequence[Caption], field: Literal["triplet", "tree", "graph"], parse: bool = False
) -> list[Caption]:
    """Return `captions` with `field` derived from the text. An existing value is kept unless `parse` is set."""
    derive_field = {"triplet": extract_triplet, "tree": build_tree, "graph": build_graph}[field]
    needs_parse = [parse or getattr(caption, field) is None for caption in captions]
    texts = [caption.text for caption, is_needed in zip(captions, needs_parse, strict=True) if is_needed]
    value_by_text: dict[str, Any] = {text: derive_field(words) for text, words in parse_texts(texts)}
    return [
        caption._replace(**{field: value_by_text[caption.text]}) if is_needed else caption
        for caption, is_needed in zip(captions, needs_parse, strict=True)
    ]


def get_triplets(captions: Sequence[Caption]) -> list[Triplet]:
    """Return the triplet of each of `captions`, parsing those that have none."""
    return [caption.triplet for caption in annotate(captions, "triplet") if caption.triplet]
