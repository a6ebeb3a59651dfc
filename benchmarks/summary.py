"""Computes a result's metrics, intervals and chance levels from its predictions."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.estimates import Estimate, FilteredMean, GroupSummary, Summary
from benchmarks.metrics.stats import Floats, compute_mean_interval
from benchmarks.observations import (
    ObservationCache,
    Observations,
    compute_observations,
    group_rows_by_label,
    to_index_array,
)
from benchmarks.predictions import Predictions
from datasets_build.schema.manifest import TaskType

TOLERANCE = 1e-9  # between a stored value and the same value summed in another order


def summarize(
    evidence: Predictions, intervals: bool = True, *, tie_adjusted: bool = False, cache: ObservationCache | None = None
) -> Summary:
    """Compute every metric of `evidence`. If `intervals` is false, compute only the counts and the chance levels.

    With `tie_adjusted`, each metric is its expected value under random tie-breaking. Calls that share a `cache`
    compute the labels and the cluster structure of equal rows once.
    """
    rows = evidence.rows
    observation_sets = compute_observations(evidence, cache)
    is_tied = np.zeros(len(rows.id), bool)
    if evidence.task_type is not TaskType.RETRIEVE:
        is_tied = observation_sets[0].expected["accuracy"] > observation_sets[0].metrics["accuracy"]
        rows_by_type = observation_sets[0].indices_by_type
        rows_by_group = observation_sets[0].indices_by_group
    else:
        rows_by_type = group_rows_by_label(rows.type)
        rows_by_group = group_rows_by_label(rows.group)
    design = evidence.rules.design
    has_balance = bool(design and design.balance)

    def summarize_group(
        row_indices: Sequence[int], index_sets: Sequence[Sequence[int]], weight_sets: Sequence[Floats | None] = ()
    ) -> GroupSummary:
        """Summarize the rows at `row_indices`. `index_sets` and `weight_sets` run parallel to `observation_sets`."""
        metrics: dict[str, Estimate] = {}
        chance: dict[str, float] = {}
        is_balanced = observation_sets[0].compute_weights(row_indices) is not None if has_balance else None
        weight_sets = weight_sets or [None] * len(observation_sets)
        for observations, indices, weights in zip(observation_sets, index_sets, weight_sets, strict=True):
            if indices:
                chance |= observations.compute_chance_levels(indices, weights)
                if intervals:
                    metrics |= _estimate_metrics(observations, indices, weights, tie_adjusted)
        tie_count = int(is_tied[to_index_array(row_indices)].sum())
        return GroupSummary(n=len(row_indices), ties=tie_count, metrics=metrics, chance=chance, balanced=is_balanced)

    def summarize_by_label(
        rows_by_label: dict[str, list[int]], groupings: Sequence[dict[str, list[int]]]
    ) -> dict[str, GroupSummary]:
        """Summarize each group of `rows_by_label`. `groupings` holds the same groups for each observation set."""
        return {
            label: summarize_group(row_indices, [grouping.get(label, []) for grouping in groupings])
            for label, row_indices in rows_by_label.items()
        }

    type_groupings = [observations.indices_by_type for observations in observation_sets]

    def compute_macro_average(types: Sequence[str]) -> GroupSummary:
        """Summarize the rows of `types`, giving each type the same weight."""
        weight_sets = [
            compute_type_weights(len(observations.keys), grouping, types)
            for observations, grouping in zip(observation_sets, type_groupings, strict=True)
        ]
        row_indices = [index for name in types for index in rows_by_type[name]]
        index_sets = [range(len(weights) if weights.any() else 0) for weights in weight_sets]
        return summarize_group(row_indices, index_sets, weight_sets)

    overall = summarize_group(range(len(rows.id)), [range(len(observations.keys)) for observations in observation_sets])
    filtered_mean = None
    if filtered_types := get_filtered_types(evidence):
        filtered_mean = FilteredMean(**dict(compute_macro_average(filtered_types)), types=len(filtered_types))
    label_groupings = [observations.indices_by_group for observations in observation_sets]
    breakdowns = {}
    for column in design.breakdowns if design else ():
        groupings = [each.breakdowns.get(column, {}) for each in observation_sets]
        breakdowns[column] = summarize_by_label(groupings[0], groupings)
    return Summary(
        **dict(overall),
        # A macro average would replace the design's row weights.
        mean_over_types={} if has_balance else compute_macro_average(list(rows_by_type)).metrics,
        filtered_mean=filtered_mean,
        by_type=summarize_by_label(rows_by_type, type_groupings),
        by=summarize_by_label(rows_by_group, label_groupings),
        breakdowns=breakdowns,
        interval_method="beta",
    )


def _estimate_metrics(
    observations: Observations, indices: Sequence[int], weights: Floats | None, tie_adjusted: bool
) -> dict[str, Estimate]:
    """Return each metric's mean and interval over the `observations` at `indices`. `weights` replace their own."""
    clusters = observations.get_clusters(indices)
    index_array = to_index_array(indices)
    estimates = {}
    for name, values in (observations.expected if tie_adjusted else observations.metrics).items():
        metric_weights = observations.compute_weights(indices, name) if weights is None else weights
        mean, low, high = compute_mean_interval(values[index_array], clusters, metric_weights)
        estimates[name] = Estimate(value=mean, low=low, high=high)
    return estimates


def misstatement(result: Summary, evidence: Predictions) -> str | None:
    """Describe the first value in `result` that differs from the one recomputed from `evidence`, or return `None`.

    Interval bounds are compared only if `result.interval_method` is the one that `summarize` uses.
    """
    scores = evidence.rows.scores
    is_unpadded = np.arange(scores.shape[1]) < evidence.count_row_scores()[:, None]
    if not np.array_equal(np.isfinite(scores), is_unpadded):
        return "Some of its per-row scores are not numbers."
    summary = summarize(evidence)
    include_bounds = result.interval_method == summary.interval_method
    actual = dict(_flatten_numbers(result.model_dump(include=set(Summary.model_fields)), include_bounds))
    expected = dict(_flatten_numbers(summary.model_dump(), include_bounds))
    for name in actual | expected:
        if not abs(actual.get(name, np.nan) - expected.get(name, np.nan)) <= TOLERANCE:
            return f"{name} is {actual.get(name)}, but the per-row scores give {expected.get(name)}."
    return None


def _flatten_numbers(node: object, include_bounds: bool, path: str = "") -> Iterator[tuple[str, float]]:
    """Yield each number in the nested dict `node` with its dotted path; `low` and `high` only if `include_bounds`."""
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _flatten_numbers(child, include_bounds, f"{path}.{key}" if path else key)
    elif isinstance(node, int | float) and (include_bounds or not path.endswith((".low", ".high"))):
        yield path, node


def get_headline_metrics(task_type: TaskType) -> list[str]:
    """Return the names of the metrics by which results of `task_type` are ranked and tested."""
    return ["text_to_image_recall@1", "image_to_text_recall@1"] if task_type is TaskType.RETRIEVE else ["accuracy"]


def get_filtered_types(predictions: Predictions) -> list[str]:
    """Return the row types in the papers' filtered mean, or none if the rules of `predictions` define no filter."""
    rules = predictions.rules
    if not rules.macro_excludes and not rules.macro_min_rows:
        return []
    row_counts = Counter(filter(None, predictions.rows.type))
    return sorted(
        name for name, count in row_counts.items() if name not in rules.macro_excludes and count >= rules.macro_min_rows
    )


def compute_type_weights(observation_count: int, indices_by_type: dict[str, list[int]], types: Sequence[str]) -> Floats:
    """Return the weight of each of `observation_count` rows or queries in the macro average over `types`."""
    weights = np.zeros(observation_count)
    for name in types:
        if indices := indices_by_type.get(name):
            weights[indices] += 1 / len(indices)
    return weights
