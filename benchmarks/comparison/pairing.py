"""Aligns the rows of several results, and tests their paired differences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.metrics.seed_stats import compute_method_difference
from benchmarks.metrics.stats import (
    CONFIDENCE_LEVEL,
    ClusterStructure,
    Difference,
    Floats,
    Ints,
    compute_holm_p_values,
    compute_paired_difference,
)
from benchmarks.observations import ObservationCache, Observations, compute_observations, to_index_array
from benchmarks.predictions import Predictions
from benchmarks.summary import compute_type_weights, get_filtered_types, get_headline_metrics
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import ConceptBenchError
from datasets_build.utils.record import Record


class IncomparableResultsError(ConceptBenchError):
    """The results have no rows on which they can be paired."""


class PairedDifference(Record):
    """A result minus the baseline. The interval and `p` are unadjusted; `p_holm` is adjusted for multiple tests."""

    value: float
    low: float
    high: float
    p: float
    p_holm: float

    @property
    def significant(self) -> bool:
        """Whether the Holm-adjusted p-value is below 0.05."""
        return self.p_holm < 1 - CONFIDENCE_LEVEL


@dataclass(frozen=True)
class PairedMetric:
    """The aligned values of one metric for several results, on all rows or on those of one type."""

    metric: str
    type: str | None
    values: Floats  # shape (results, rows or queries); expected values under random tie-breaking
    clusters: ClusterStructure
    weights: Floats | None = None

    def compute_difference(self, minuend: int, subtrahend: int) -> Difference:
        """Test the result at index `minuend` minus the result at index `subtrahend`."""
        return compute_paired_difference(self.values[minuend] - self.values[subtrahend], self.clusters, self.weights)

    def compute_group_difference(
        self, minuend: list[int], subtrahend: list[int], level: float = CONFIDENCE_LEVEL
    ) -> Difference:
        """Test the mean of the runs at the indices `minuend` minus that of the runs at `subtrahend`."""
        return compute_method_difference(
            self.values[minuend], self.values[subtrahend], self.clusters, self.weights, level
        )

    def compute_lower_bound(self, minuend: list[int], subtrahend: list[int]) -> float:
        """Return the one-sided 95% lower bound of `compute_group_difference` for `minuend` and `subtrahend`."""
        return self.compute_group_difference(minuend, subtrahend, 2 * CONFIDENCE_LEVEL - 1).low


@dataclass(frozen=True)
class AlignedResults:
    """The metric values of several results, in the row order of the first."""

    metrics: list[PairedMetric]  # each metric on all rows, and then the first metric for each type
    orders: list[Ints]  # for each result, its indices of the rows or queries of the first metric
    filtered_mean: PairedMetric | None = None  # of the first metric


def restrict_to_shared_rows(prediction_sets: Sequence[Predictions]) -> list[Predictions]:
    """Return `prediction_sets` with only the rows whose id, sentences and images are equal in all of them.

    Recall needs identical galleries, so the queries are dropped if any row is. A paired design keeps complete pairs.
    """
    design = prediction_sets[0].rules.design
    if any(predictions.rules.design != design for predictions in prediction_sets):
        raise IncomparableResultsError("These results have different paired designs. Run them on the same build.")
    key_lists = [predictions.rows.get_keys() for predictions in prediction_sets]
    shared_keys = set(key_lists[0]).intersection(*key_lists[1:])
    typed_keys: set[tuple[object, object]] = set()
    for predictions, keys in zip(prediction_sets, key_lists, strict=True):
        row_labels = zip(predictions.rows.type, map(tuple, predictions.rows.labels), strict=True)
        typed_keys.update(zip(keys, row_labels, strict=True))
    if sum(key in shared_keys for key, _ in typed_keys) > len(shared_keys):
        raise IncomparableResultsError("These results give the same rows different types. Run them on the same build.")
    if design:
        pair_by_key = dict(zip(key_lists[0], prediction_sets[0].get_design_columns()[design.pair], strict=True))
        row_counts = Counter(pair_by_key[key] for key in shared_keys)
        shared_keys = {key for key in shared_keys if row_counts[pair_by_key[key]] == 2}
    if all(len(keys) == len(shared_keys) for keys in key_lists):
        return list(prediction_sets)
    if not shared_keys or prediction_sets[0].task_type is TaskType.RETRIEVE:
        raise IncomparableResultsError("These results share no rows, or no gallery. Run them on the same build.")
    restricted = []
    for predictions, keys in zip(prediction_sets, key_lists, strict=True):
        rows = predictions.rows.select_rows([index for index, key in enumerate(keys) if key in shared_keys])
        restricted.append(replace(predictions, rows=rows, queries={}, gallery={}, source_rows=()))
    return restricted


def align_results(
    prediction_sets: Sequence[Predictions], metrics: Sequence[str] = (), cache: ObservationCache | None = None
) -> AlignedResults:
    """Align `prediction_sets`, which have the same rows, on `metrics` or by default on the headline metrics."""
    cache = cache or ObservationCache()
    names = metrics or get_headline_metrics(prediction_sets[0].task_type)
    observations_by_result = [
        {
            name: observations
            for observations in compute_observations(predictions, cache)
            for name in observations.expected
        }
        for predictions in prediction_sets
    ]
    reference = observations_by_result[0]
    values: dict[str, list[Floats]] = {name: [] for name in names}
    orders: dict[str, list[Ints]] = {name: [] for name in names}
    for observations_by_metric in observations_by_result:
        for name in values:
            order = _find_key_indices(observations_by_metric[name], reference[name].keys)
            orders[name].append(order)
            values[name].append(observations_by_metric[name].expected[name][order])

    def select_metric(name: str, type_name: str | None, indices: Sequence[int]) -> PairedMetric:
        """Return every result's values of the metric `name` at `indices`, labelled with `type_name`."""
        index_array = to_index_array(indices)
        selected = np.stack([result_values[index_array] for result_values in values[name]])
        weights = reference[name].compute_weights(indices, name)
        return PairedMetric(name, type_name, selected, reference[name].get_clusters(indices), weights)

    first_name = names[0]
    indices_by_type = reference[first_name].indices_by_type
    paired = [select_metric(name, None, range(len(reference[name].keys))) for name in names]
    paired += [select_metric(first_name, type_name, indices) for type_name, indices in indices_by_type.items()]
    filtered_types = get_filtered_types(prediction_sets[0])
    weights = compute_type_weights(len(reference[first_name].keys), indices_by_type, filtered_types)
    return AlignedResults(paired, orders[first_name], replace(paired[0], weights=weights) if weights.any() else None)


def _find_key_indices(observations: Observations, keys: Sequence[object]) -> Ints:
    """Return the index in `observations` of each of `keys`."""
    if observations.keys is keys:
        return np.arange(len(keys))
    index_by_key = {key: index for index, key in enumerate(observations.keys)}
    return np.array([index_by_key[key] for key in keys])


def compute_baseline_differences(
    groups: Sequence[list[int]], metrics: Sequence[PairedMetric]
) -> list[dict[int, PairedDifference]]:
    """Return, for each of `metrics`, the difference of each of `groups` from the first, by group index.

    A group lists the indices of one model's runs. All these differences are one family for Holm's correction.
    """
    family = {
        (metric_index, group_index): metric.compute_group_difference(group, groups[0])
        for metric_index, metric in enumerate(metrics)
        for group_index, group in enumerate(groups[1:], 1)
    }
    differences: list[dict[int, PairedDifference]] = [{} for _ in metrics]
    for (metric_index, group_index), difference in apply_holm_correction(family).items():
        differences[metric_index][group_index] = difference
    return differences


def apply_holm_correction[Key](family: Mapping[Key, Difference | PairedDifference]) -> dict[Key, PairedDifference]:
    """Return the differences in `family`, with `p_holm` adjusted for all of them by Holm's method."""
    p_values = compute_holm_p_values([difference.p for difference in family.values()])
    return {
        key: PairedDifference(**vars(difference) | {"p_holm": p_holm})
        for (key, difference), p_holm in zip(family.items(), p_values, strict=True)
    }
