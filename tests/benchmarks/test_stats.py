import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import binomtest
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from benchmarks.comparison.pairing import align_results
from benchmarks.metrics.stats import (
    ClusterStructure,
    compute_holm_p_values,
    compute_mean_interval,
    compute_paired_difference,
    compute_sign_test_p_value,
)
from benchmarks.predictions import Predictions, RowPredictions
from benchmarks.summary import summarize
from datasets_build.schema.manifest import TaskType
from scripts.studies import coverage


def make_independent_clusters(row_count):
    """Return the cluster structure of `row_count` rows that share no unit."""
    return ClusterStructure([[index] for index in range(row_count)])


def draw_units(rng, row_count=60, image_count=25, sentence_count=15):
    """Return `row_count` rows, each with two random image ids and one random sentence id."""
    return [[*rng.integers(0, image_count, 2).tolist(), f"s{rng.integers(sentence_count)}"] for _ in range(row_count)]


@pytest.mark.parametrize("seed", range(10))
def test_the_pair_sum_equals_the_sum_over_all_rows_that_share_a_unit(seed):
    rng = np.random.default_rng(seed)
    units = [rng.integers(0, 12, rng.integers(1, 5)).tolist() for _ in range(40)]
    values = rng.normal(size=40)
    shares_unit = np.array([[bool(set(one) & set(other)) for other in units] for one in units])
    assert ClusterStructure(units).sum_pair_products(values) == pytest.approx(values @ shares_unit @ values)


def test_plain_clusters_give_statsmodels_cluster_robust_variance_and_test():
    rng = np.random.default_rng(0)
    cluster_ids = np.repeat(np.arange(20), 5)
    values = rng.normal(0.2, 0.4, 20)[cluster_ids] + rng.normal(0, 0.1, 100)
    expected = sm.OLS(values, np.ones(100)).fit(cov_type="cluster", cov_kwds={"groups": cluster_ids}, use_t=True)
    clusters = ClusterStructure([[cluster_id, f"row {index}"] for index, cluster_id in enumerate(cluster_ids)])
    actual = compute_paired_difference(values, clusters)
    assert [actual.low, actual.high] == pytest.approx(expected.conf_int()[0])
    assert actual.p == pytest.approx(max(expected.pvalues[0], compute_sign_test_p_value(values, clusters)))


@pytest.mark.parametrize(("correct_count", "row_count"), [(0, 10), (3, 10), (820, 1000), (7, 7)])
def test_independent_rows_give_the_clopper_pearson_interval(correct_count, row_count):
    actual = compute_mean_interval(
        1.0 * (np.arange(row_count) < correct_count), make_independent_clusters(row_count), level=0.9
    )[1:]
    assert actual == pytest.approx(proportion_confint(correct_count, row_count, alpha=0.1, method="beta"))


@pytest.mark.parametrize("seed", range(5))
def test_holm_matches_statsmodels(seed):
    p_values = np.random.default_rng(seed).random(7) ** 3
    assert compute_holm_p_values(p_values.tolist()) == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize("accuracy", [0.7, 1.0])
def test_repeating_rows_does_not_narrow_an_interval(accuracy):
    rng = np.random.default_rng(1)
    units = draw_units(rng)
    values = 1.0 * (rng.random(60) < accuracy)
    once = compute_mean_interval(values, ClusterStructure(units))
    assert compute_mean_interval(np.tile(values, 10), ClusterStructure(units * 10)) == pytest.approx(once)
    assert once[1] < 0.9


def test_equal_results_do_not_differ_and_one_row_is_not_significant():
    assert compute_paired_difference(np.zeros(5), make_independent_clusters(5)).p == 1
    assert compute_paired_difference(np.ones(1), ClusterStructure([[0]])).p > 0.2
    assert compute_mean_interval(np.ones(1), ClusterStructure([[0]]))[1] < 0.1


@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize(("outcomes", "p"), [([1, 1, 1, 1, 0], 0.125), ([1] * 9 + [-1], 22 / 1024), ([1] * 8, 2 / 256)])
def test_p_is_never_below_the_exact_sign_test_of_the_images(outcomes, p, copies):
    units = [[f"image {index}", f"sentence {index} {copy}"] for copy in range(copies) for index in range(len(outcomes))]
    differences = np.tile(np.float64(outcomes), copies)
    assert compute_sign_test_p_value(differences, ClusterStructure(units)) == pytest.approx(p)
    actual = compute_paired_difference(differences, ClusterStructure(units))
    assert actual.p >= p - 1e-12 and (actual.low <= 0) == (actual.p >= 0.05)


@pytest.mark.parametrize("seed", range(20))
def test_the_sign_test_of_independent_rows_matches_scipy(seed):
    differences = np.r_[1.0, np.random.default_rng(seed).choice([-1, 0, 1, 1], seed + 1)]
    expected = binomtest(int((differences > 0).sum()), np.count_nonzero(differences)).pvalue
    assert compute_sign_test_p_value(differences, make_independent_clusters(len(differences))) == pytest.approx(
        expected
    )


def test_rows_of_forty_candidates_keep_the_units_that_most_rows_share():
    units = [[f"image {row // 10}", *(f"{row // 2} {n}" for n in range(40))] for row in range(100)]
    values = np.random.default_rng(0).normal(size=100)
    assert ClusterStructure(units).sum_pair_products(values) == pytest.approx(
        (values.reshape(10, 10).sum(axis=1) ** 2).sum()
    )


@pytest.mark.parametrize("benchmark_name", coverage.BENCHMARKS)
@pytest.mark.parametrize("clustering", ["image", "sentence", "both"])
def test_coverage_and_false_positives_hold_on_the_real_row_structure(benchmark_name, clustering):
    predictions = coverage.load_predictions(benchmark_name)
    difficulties = coverage.draw_difficulties(predictions, clustering, 500)
    rates = [coverage.simulate_rates(predictions, difficulties, accuracy) for accuracy in (0.5, 0.95, 0.99)]
    assert min(rate.coverage for rate in rates) >= 0.93
    assert max(rate.false_positive_rate for rate in rates) <= 0.055


@pytest.mark.parametrize("benchmark_name", coverage.BENCHMARKS)
@pytest.mark.parametrize("clustering", coverage.CLUSTERINGS)
def test_the_bounds_fall_as_rows_turn_wrong(benchmark_name, clustering):
    predictions = coverage.load_predictions(benchmark_name)
    clusters = align_results([predictions]).metrics[0].clusters
    ranks = coverage.draw_difficulties(predictions, clustering, 1)[0].argsort().argsort()
    wrong_counts = range(clusters.row_count // 5)
    low, high = np.array([compute_mean_interval(1.0 * (ranks >= count), clusters)[1:] for count in wrong_counts]).T
    assert np.diff(low).max() < 0
    assert (high - np.minimum.accumulate(high)).max() < 0.001  # the error of the beta approximation


@pytest.mark.parametrize("value", [0.0, 0.5, 1.0])
def test_constant_values_have_an_interval_whose_width_falls_with_the_row_count(value):
    widths = []
    for row_count in (1, 4, 40, 400):
        values = np.full(row_count, value)
        clusters = make_independent_clusters(row_count)
        _, low, high = compute_mean_interval(values, clusters)
        difference = compute_paired_difference(values, clusters)
        widths.append([high - low, difference.high - difference.low])
    assert np.diff(widths, axis=0).max() < 0 < np.min(widths)


def test_no_discordant_row_gives_the_exact_bound_on_the_discordant_fraction():
    difference = compute_paired_difference(np.zeros(4), make_independent_clusters(4))
    assert -difference.low == difference.high == pytest.approx(proportion_confint(0, 4, method="beta")[1])


def test_few_large_wins_outweigh_many_small_losses():
    differences = np.repeat([5 / 6, -1 / 6], [45, 55])  # 45% correct, against a control that ties on 2 of 4 candidates
    assert compute_paired_difference(differences, make_independent_clusters(100)).p < 0.001


@pytest.mark.parametrize("seed", range(50))
def test_the_interval_of_a_difference_excludes_zero_exactly_when_it_is_significant(seed):
    rng = np.random.default_rng(seed)
    differences = rng.choice([-1, 0, 0.5, 1], 60, p=rng.dirichlet([0.3, 3, 0.5, 1]))
    difference = compute_paired_difference(differences, ClusterStructure(draw_units(rng, 60, 200, 30)))
    assert difference.low <= difference.value <= difference.high and difference.low < difference.high
    assert (difference.low <= 0 <= difference.high) == (difference.p >= 0.05)


@pytest.mark.parametrize(
    ("task_type", "get_images", "get_sentences"),
    [
        (TaskType.CHOOSE_CAPTION, lambda i: [f"i{i}"], lambda i: [f"s{i}", "blank"]),
        (TaskType.CHOOSE_CAPTION, lambda i: [f"i{i}"], lambda i: ["left", "right"][:: 1 if i % 2 else -1]),
        (TaskType.CHOOSE_CAPTION, lambda i: [f"i{i}"], lambda i: [f"s{i}", f"negative {i % 4}"]),
        (TaskType.CHOOSE_IMAGE, lambda i: [f"i{i}", f"j{i}"], lambda i: ["a dog"]),
        (TaskType.CHOOSE_IMAGE, lambda i: [f"i{i}", "blank"], lambda i: [f"s{i}"]),
    ],
)
def test_fixed_candidates_do_not_join_rows_into_one_cluster(task_type, get_images, get_sentences):
    columns = [[get(index) for index in range(60)] for get in (str, lambda _: None, lambda _: None, get_images)]
    sentences = [get_sentences(index) for index in range(60)]
    correct, incorrect = (
        Predictions(task_type, RowPredictions(*columns, sentences, np.float32([[s, 0]] * 60))) for s in (1, -1)
    )
    assert summarize(correct).metrics["accuracy"].low == pytest.approx(0.025 ** (1 / 60))
    assert align_results([correct, incorrect]).metrics[0].compute_difference(0, 1).p < 0.001
