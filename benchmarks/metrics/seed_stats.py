"""Intervals and tests for methods that were each run with several seeds on the same rows."""

from math import hypot, sqrt

import numpy as np
from scipy.special import stdtr, stdtrit

from benchmarks.metrics.stats import CONFIDENCE_LEVEL, ClusterStructure, Difference, Floats, compute_paired_difference


def compute_seed_interval(values: Floats, lows: Floats, highs: Floats) -> tuple[float, float]:
    """Return a 95% interval for the mean of two or more runs' `values`, whose bounds over rows are `lows` and `highs`.

    On each side, the runs' mean margin over rows and Student's margin over seeds are added in quadrature.
    """
    mean = float(values.mean())
    critical_value = float(stdtrit(len(values) - 1, (1 + CONFIDENCE_LEVEL) / 2))
    seed_margin = critical_value * sqrt(values.var(ddof=1) / len(values))
    low = mean - hypot(mean - lows.mean(), seed_margin)
    high = mean + hypot(highs.mean() - mean, seed_margin)
    return max(low, 0.0), min(high, 1.0)


def compute_method_difference(
    minuend: Floats,
    subtrahend: Floats,
    clusters: ClusterStructure,
    weights: Floats | None = None,
    level: float = CONFIDENCE_LEVEL,
) -> Difference:
    """Test the mean of `minuend` minus that of `subtrahend`. Both have the shape (runs, rows).

    The variance is the cluster-robust one over rows plus each method's variance of the mean over seeds, with
    Satterthwaite's degrees of freedom. The p-value and the interval are never smaller than those over rows alone,
    which are the result if each method has one run.
    """
    differences = minuend.mean(axis=0) - subtrahend.mean(axis=0)
    row_test = compute_paired_difference(differences, clusters, weights, level)
    run_means = [np.average(runs, axis=1, weights=weights) for runs in (minuend, subtrahend) if len(runs) > 1]
    # Each component is a variance and its degrees of freedom.
    components = [(float(means.var(ddof=1)) / len(means), len(means) - 1.0) for means in run_means if np.ptp(means)]
    if not components:
        return row_test
    moments = clusters.compute_moments(differences, weights)
    components.append((moments.variance, max(moments.independent_count - 1, 1.0)))
    total_variance = sum(variance for variance, _ in components)
    degrees_of_freedom = total_variance**2 / sum(variance**2 / degrees for variance, degrees in components)
    standard_error = sqrt(total_variance)
    p = 2 * float(stdtr(degrees_of_freedom, -abs(row_test.value) / standard_error))
    margin = float(stdtrit(degrees_of_freedom, (1 + level) / 2)) * standard_error
    low = min(row_test.low, row_test.value - margin)
    high = max(row_test.high, row_test.value + margin)
    return Difference(row_test.value, max(low, -1.0), min(high, 1.0), max(p, row_test.p))
