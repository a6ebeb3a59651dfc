"""Confidence intervals and paired tests for rows that are not independent."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, betaincinv, stdtr, stdtrit

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]

CONFIDENCE_LEVEL = 0.95
MAX_UNITS = 6  # per row; the number of inclusion-exclusion terms doubles with each


@dataclass(frozen=True)
class Difference:
    """The mean of paired differences, its 95% interval, and the two-sided p-value for a mean of 0."""

    value: float
    low: float
    high: float
    p: float


@dataclass(frozen=True)
class _Moments:
    mean: float
    variance: float  # of the mean
    independent_count: float  # the reciprocal of the fraction of row pairs that covary
    cluster_count: float  # the reciprocal of the fraction of rows in a random row's largest cluster


class ClusterStructure:
    """Which rows covary: those that share a unit, such as an image or a sentence.

    A row with more than `MAX_UNITS` shared units keeps those that the most rows share.
    """

    def __init__(self, units: Sequence[Sequence[Hashable]]) -> None:
        """Index `units`, which lists the units of each row."""
        id_by_unit_set: dict[tuple[str, ...], int] = {}
        unit_sets = (tuple(sorted(set(map(str, row)))) for row in units)
        self._unit_set_ids = np.array([id_by_unit_set.setdefault(row, len(id_by_unit_set)) for row in unit_sets])
        self.row_count = len(self._unit_set_ids)
        table = _encode_shared_units(list(id_by_unit_set))[self._unit_set_ids]
        width = table.shape[1]
        # Inclusion-exclusion over shared subsets of units counts each covarying pair once, in linear time.
        self._terms: list[tuple[int, Ints, Ints]] = []  # sign, row indices, subset ids
        for subset_size in range(1, width + 1):
            subsets = np.concatenate([table[:, columns] for columns in combinations(range(width), subset_size)])
            unpadded = np.flatnonzero(subsets[:, -1] >= 0)
            sign = 1 if subset_size % 2 else -1
            self._terms.append((sign, unpadded % self.row_count, _get_group_ids(subsets[unpadded])))

    def sum_pair_products(self, values: Floats) -> float:
        """Return the sum of `values[i] * values[j]` over all rows i and j that share a unit, including i = j."""
        return sum(sign * _sum_squares(np.bincount(ids, values[rows])) for sign, rows, ids in self._terms)

    def compute_moments(self, values: Floats, weights: Floats | None = None) -> _Moments:
        """Return the mean of `values` under `weights`, its dyadic cluster-robust variance, and the effective sizes."""
        if weights is None:
            mean = float(values.sum()) / self.row_count
            residuals = (values - mean) / self.row_count
            independent_count, cluster_count = self._unweighted_counts
        else:
            mean = float(np.average(values, weights=weights))
            residuals = weights / weights.sum() * (values - mean)
            independent_count, cluster_count = self._count_clusters(weights / weights.sum())
        if independent_count < 1 + 1e-9 or _sum_squares(residuals) < 1e-24:
            return _Moments(mean, 0.0, independent_count, cluster_count)
        # The dyadic sum can be negative in a small sample, so the variance of independent distinct rows is its floor.
        variance = max(self.sum_pair_products(residuals), _sum_squares(np.bincount(self._unit_set_ids, residuals)))
        return _Moments(mean, variance * independent_count / (independent_count - 1), independent_count, cluster_count)

    @cached_property
    def _unweighted_counts(self) -> tuple[float, float]:
        """`_count_clusters` for equal row weights."""
        return self._count_clusters(np.full(self.row_count, 1 / self.row_count))

    def _count_clusters(self, weights: Floats) -> tuple[float, float]:
        """Return the effective numbers of independent rows and of clusters, for row `weights` that sum to 1."""
        _, rows, unit_ids = self._terms[0]
        largest_cluster_weights = np.zeros(self.row_count)
        np.maximum.at(largest_cluster_weights, rows, np.bincount(unit_ids, weights[rows])[unit_ids])
        independent_count = 1 / self.sum_pair_products(weights)
        cluster_count = 1 / float(weights @ largest_cluster_weights)
        return max(independent_count, 1.0), max(cluster_count, 1.0)


def _encode_shared_units(unit_sets: Sequence[Sequence[str]]) -> Ints:
    """Return the sorted integer ids of each set's shared units, padded with -1. A set that shares none keeps one."""
    use_counts = Counter(unit for units in unit_sets for unit in units)
    id_by_unit: dict[str, int] = {}
    rows = []
    for units in unit_sets:
        kept_units = [unit for unit in units if use_counts[unit] > 1] or units[:1]
        if len(kept_units) > MAX_UNITS:
            kept_units = sorted(kept_units, key=use_counts.__getitem__)[-MAX_UNITS:]
        rows.append(sorted([id_by_unit.setdefault(unit, len(id_by_unit)) for unit in kept_units]))
    width = max(map(len, rows))
    return np.array([row + [-1] * (width - len(row)) for row in rows])


def _sum_squares(values: NDArray[np.number]) -> float:
    return float(values @ values)


def _get_group_ids(table: Ints) -> Ints:
    """Return an id for each row of `table`, a matrix of non-negative integers. Equal rows get equal ids."""
    ids = table[:, 0]
    for column in table.T[1:]:
        ids = np.unique(ids * (column.max() + 1) + column, return_inverse=True)[1]
    return ids


def _compute_lower_bound(mean: float, variance: float, cluster_count: float, tail: float) -> float:
    """Return the `tail` quantile of the Bayesian bootstrap of `cluster_count` clusters plus one that scores 0.

    The distribution is approximated by the beta with the same mean and variance. For independent values of 0 or 1 this
    is exact, and the result is the Clopper-Pearson bound.
    """
    if mean < 1e-12:
        return 0.0
    beta_mean = mean * cluster_count / (cluster_count + 1)
    between_cluster_variance = variance * (cluster_count - 1) + mean**2 / (cluster_count + 1)
    beta_variance = between_cluster_variance * cluster_count / ((cluster_count + 1) * (cluster_count + 2))
    concentration = max(beta_mean * (1 - beta_mean) / beta_variance - 1, 1e-3)
    return min(mean, float(betaincinv(beta_mean * concentration, (1 - beta_mean) * concentration, tail)))


def compute_mean_interval(
    values: Floats, clusters: ClusterStructure, weights: Floats | None = None, level: float = CONFIDENCE_LEVEL
) -> tuple[float, float, float]:
    """Return the mean of `values`, which lie in 0..1, and its clustered Clopper-Pearson bounds at `level`."""
    moments = clusters.compute_moments(values, weights)
    tail = (1 - level) / 2
    low = _compute_lower_bound(moments.mean, moments.variance, moments.cluster_count, tail)
    high = 1 - _compute_lower_bound(1 - moments.mean, moments.variance, moments.cluster_count, tail)
    return moments.mean, low, max(moments.mean, high)


def compute_sign_test_p_value(differences: Floats, clusters: ClusterStructure, weights: Floats | None = None) -> float:
    """Return the two-sided p-value of the sign test, which is exact for independent `differences` of equal magnitude.

    Wins and losses are weighted by magnitude, and their counts are divided by the design effect of `clusters`.
    """
    weighted = differences if weights is None else differences * weights
    wins = float(np.maximum(weighted, 0).sum())
    losses = float(np.maximum(-weighted, 0).sum())
    if wins == losses:
        return 1.0
    design_effect = max(clusters.sum_pair_products(weighted), _sum_squares(weighted)) / (wins + losses)
    majority_count = max(wins, losses) / design_effect
    minority_count = min(wins, losses) / design_effect
    # The binomial tail, extended to fractional counts.
    return min(1.0, 2 * float(betainc(majority_count, minority_count + 1, 0.5)))


def compute_paired_difference(
    differences: Floats, clusters: ClusterStructure, weights: Floats | None = None, level: float = CONFIDENCE_LEVEL
) -> Difference:
    """Run a cluster-robust t-test on `differences`, which lie in -1..1.

    The p-value is the maximum of the t-test's and the sign test's. The interval excludes 0 if and only if
    p < 1 - `level`.
    """
    moments = clusters.compute_moments(differences, weights)
    mean = moments.mean
    degrees_of_freedom = max(moments.independent_count - 1, 1.0)
    critical_value = float(stdtrit(degrees_of_freedom, (1 + level) / 2))
    # Constant differences have no variance, so the test uses their variance about 0.
    standard_error = sqrt(moments.variance or mean**2 / moments.independent_count)
    t_test_p = 2 * float(stdtr(degrees_of_freedom, -abs(mean) / standard_error)) if standard_error else 1.0
    p = max(t_test_p, compute_sign_test_p_value(differences, clusters, weights))

    # If few rows deviate, the sample variance is too small: this fraction of clusters could deviate unobserved.
    unobserved_fraction = 1 - ((1 - level) / 2) ** (1 / moments.cluster_count)
    observed_deviation = float(np.average(np.abs(differences - mean), weights=weights)) / 2
    margin = critical_value * sqrt(moments.variance)
    low = mean - max(margin, unobserved_fraction * (1 + mean) - observed_deviation)
    high = mean + max(margin, unobserved_fraction * (1 - mean) - observed_deviation)
    if p >= 1 - level:
        low = min(low, 0.0)
        high = max(high, 0.0)
    elif low <= 0 < mean:
        low = mean - critical_value * standard_error
    elif mean <= 0 <= high:
        high = mean + critical_value * standard_error
    return Difference(mean, max(low, -1.0), min(high, 1.0), p)


def compute_holm_p_values(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` adjusted by Holm's step-down method, in their original order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [float(p) for p in np.minimum(adjusted, 1)]
