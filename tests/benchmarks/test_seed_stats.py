import numpy as np
import pytest
from scipy import stats

from benchmarks.metrics.seed_stats import compute_method_difference, compute_seed_interval
from benchmarks.metrics.stats import ClusterStructure, compute_paired_difference


def make_clusters(row_count, cluster_size=1):
    """Return the structure of `row_count` rows, of which each `cluster_size` consecutive ones share an image."""
    return ClusterStructure([[index // cluster_size] for index in range(row_count)])


def simulate_null_rates(seed_sd, trial_count):
    """Return the rates of false positives, of those over rows alone, and of one-sided bounds over the true 0."""
    generator = np.random.default_rng(0)
    clusters = make_clusters(400, 4)
    outcomes = []
    for _ in range(trial_count):
        # Shape (methods, seeds, rows). Each method has an effect for each cluster, and each run has one overall.
        logits = generator.normal(size=(2, 1, 100)).repeat(4, axis=2) + generator.normal(0.5, seed_sd, (2, 3, 1))
        first, second = (logits + generator.logistic(size=logits.shape) > 0).astype(float)
        p = compute_method_difference(first, second, clusters).p
        row_p = compute_paired_difference(first.mean(axis=0) - second.mean(axis=0), clusters).p
        lower_bound = compute_method_difference(first, second, clusters, level=0.9).low
        outcomes.append((p < 0.05, row_p < 0.05, lower_bound > 0))
    return np.mean(outcomes, axis=0)


def test_method_difference_equals_a_hand_worked_value():
    # Runs of 70, 80 and 90 correct rows against one of 50. The row differences are 1 (20 rows), 2/3 (10), 1/3 (10)
    # and 0 (60), with mean 0.3 and sum of squared deviations 230/9 - 9 = 149/9. The seeds' SD is 0.1.
    runs = np.array([np.arange(100) < count for count in (70, 80, 90, 50)], float)
    row_variance = 149 / 9 / 99 / 100
    seed_variance = 0.01 / 3
    variance = row_variance + seed_variance
    distribution = stats.t(variance**2 / (row_variance**2 / 99 + seed_variance**2 / 2), scale=variance**0.5)

    difference = compute_method_difference(runs[:3], runs[3:], make_clusters(100))
    assert (difference.value, difference.p) == pytest.approx((0.3, 2 * distribution.sf(0.3)))
    assert (difference.low, difference.high) == pytest.approx(0.3 + distribution.ppf([0.025, 0.975]))


def test_without_row_variance_the_test_is_welchs():
    first = [0.5, 0.62, 0.7]
    second = [0.4, 0.45, 0.47, 0.52]
    runs = np.outer(first + second, np.ones(1000))
    actual = compute_method_difference(runs[:3], runs[3:], make_clusters(1000), level=0.9)
    expected = stats.ttest_ind(first, second, equal_var=False)
    assert (actual.p, actual.low) == pytest.approx((expected.pvalue, expected.confidence_interval(0.9).low))


def test_identical_seeds_give_the_test_over_rows():
    first, second = np.random.default_rng(0).integers(2, size=(2, 60)).astype(float)
    clusters = make_clusters(60, 3)
    actual = compute_method_difference(np.tile(first, (3, 1)), np.tile(second, (2, 1)), clusters)
    assert actual == compute_paired_difference(first - second, clusters)


@pytest.mark.parametrize("seed_sd", [0, 0.5])
def test_false_positive_rate_is_nominal_where_a_test_over_rows_is_not(seed_sd):
    rate, row_rate, bound_rate = simulate_null_rates(seed_sd, 500)
    assert 0.01 < rate < 0.08 and bound_rate < 0.08  # 0.05 plus three standard errors
    assert (row_rate > 0.2) == (seed_sd > 0)


def test_seed_interval_adds_margins_in_quadrature():
    values = np.array([0.49, 0.5, 0.51])
    seed_margin = 4.302653 * 0.01 / 3**0.5
    expected = 0.5 - np.hypot(0.03, seed_margin), 0.5 + np.hypot(0.04, seed_margin)
    assert compute_seed_interval(values, values - 0.03, values + 0.04) == pytest.approx(expected)
