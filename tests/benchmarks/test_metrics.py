from itertools import permutations

import numpy as np
import pytest

from benchmarks.execution import device_ranking
from benchmarks.metrics import ranking
from benchmarks.metrics.ranking import GroundTruth
from benchmarks.metrics.recall import compute_recall_at_k, count_ranks


@pytest.mark.parametrize("seed", range(20))
def test_recall_is_the_mean_over_every_order_of_tied_candidates(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 3, 6).astype(np.float32)
    true_indices = rng.choice(6, rng.integers(1, 4), replace=False)
    counts = count_ranks(scores[None], [true_indices])
    orders = [sorted(order, key=lambda candidate: -scores[candidate]) for order in permutations(range(6))]
    for k in (1, 2, 5, 10):
        expected = np.mean([bool(set(order[:k]) & set(true_indices)) for order in orders])
        assert compute_recall_at_k(k, *counts)[0] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_ranking_in_blocks_matches_a_full_sort(seed, monkeypatch):
    monkeypatch.setattr(ranking, "SCORES_PER_BLOCK", 100)
    monkeypatch.setattr(ranking, "MIN_QUERIES_PER_BLOCK", 1)
    rng = np.random.default_rng(seed)
    queries = rng.normal(size=(23, 8)).astype(np.float32)
    gallery = rng.normal(size=(30, 8)).astype(np.float32)
    matches = rng.random((23, 30)).argsort()[:, :2]
    truth = GroundTruth(np.arange(23), [[row[:1], np.sort(row)] for row in matches])
    order = (-queries @ gallery.T).argsort()
    expected_ranks = np.take_along_axis(order.argsort(), matches, axis=1).min(axis=1)
    assert ranking.rank_gallery(queries, gallery, truth)[0].tolist() == expected_ranks.tolist()
    candidates = ranking.select_top_candidates(queries, gallery, 6)
    assert np.array_equal(np.sort(candidates), np.sort(order[:, :6]))
    scores = np.take_along_axis(queries @ gallery.T, candidates, axis=1)
    assert ranking.rank_candidates(scores, candidates, truth)[0].tolist() == np.minimum(expected_ranks, 6).tolist()


def test_equal_candidates_tie_at_any_gallery_index():
    rng = np.random.default_rng(0)
    gallery = np.tile(rng.normal(size=(1, 511)).astype(np.float32), (37, 1))
    truth = GroundTruth(np.arange(37), np.arange(37).reshape(37, 1, 1))
    counts = ranking.rank_gallery(rng.normal(size=(37, 511)).astype(np.float32), gallery, truth)
    assert compute_recall_at_k(5, *counts) == pytest.approx(5 / 37)


@pytest.mark.parametrize("seed", range(5))
def test_ranking_with_torch_gives_numpys_counts_with_ties_and_duplicates(seed, monkeypatch):
    monkeypatch.setattr(device_ranking, "SCORES_PER_BLOCK", 200)
    rng = np.random.default_rng(seed)
    queries = rng.integers(-2, 3, (23, 3)).astype(np.float32)
    gallery = rng.integers(-1, 2, (30, 3)).astype(np.float32)
    match_sets = [[np.sort(rng.choice(30, rng.integers(1, 5), replace=False))] for _ in queries]
    truth = GroundTruth(np.arange(23), match_sets)
    expected = ranking.rank_gallery(queries, gallery, truth)
    assert expected[1].any()
    assert device_ranking.rank_gallery_on_device(queries, gallery, truth, "cpu").tolist() == expected.tolist()
