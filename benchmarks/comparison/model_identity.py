"""Distinguishes the models of results that have the same label."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from benchmarks.results.result import Result


def make_distinct_labels(results: Sequence[Result]) -> list[str]:
    """Return the labels of `results`, extending equal ones with the settings, weights or code hash that differ."""
    labels = [result.label for result in results]
    attribute_tiers: list[list[dict[str, object]]] = [
        [{**result.adapter.config, "precision": result.run.precision} for result in results],
        [{"activation": result.adapter.activation} if result.format > 1 else {} for result in results],
        [{"weights": get_weights_hash(result)[:8] or None} for result in results],
        [{f"{name}_hash": value[:8] for name, value in result.adapter.file_hashes.items()} for result in results],
        [{"code": (result.adapter.code or "")[:8] or None} for result in results],
    ]
    for attribute_sets in attribute_tiers:
        labels = _append_differing_attributes(labels, attribute_sets)
    return labels


def _append_differing_attributes(labels: Sequence[str], attribute_sets: Sequence[Mapping[str, object]]) -> list[str]:
    """Append `name=value` to each of `labels` for each of its attributes that differs among the equal labels.

    An empty entry of `attribute_sets` means that the attributes were not recorded, and differs from no other.
    """
    sets_by_label = defaultdict(list)
    for label, attributes in zip(labels, attribute_sets, strict=True):
        if attributes:
            sets_by_label[label].append(attributes)
    extended_labels = []
    for label, attributes in zip(labels, attribute_sets, strict=True):
        suffixes = [
            f"{name}={value}"
            for name, value in attributes.items()
            if value is not None and any(other.get(name) != value for other in sets_by_label[label])
        ]
        extended_labels.append(" ".join([label, *suffixes]))
    return extended_labels


def get_weights_hash(result: Result) -> str:
    """Return the hash of the checkpoint or else of the weights of `result`, or "" if neither is recorded."""
    return result.adapter.training.checkpoint if result.adapter.training else result.adapter.weights or ""
