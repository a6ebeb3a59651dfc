"""Per-row metrics of the choice, match and classification tasks.

A tie counts as wrong, except in the `compute_expected_*` functions, which return the expected value under random
tie-breaking. Unless stated otherwise, `scores` has shape (rows, candidates), the first `true_counts[i]` candidates of
row i are the true ones, and a row with fewer candidates is padded with NaN.
"""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb

from benchmarks.metrics.recall import Scores
from benchmarks.metrics.stats import Floats, Ints

type Mask = NDArray[np.bool_]

TOP_K = 5  # classification stores each image's target score and this many of its highest other scores
# Of the 24 orders of a match row's four scores, 6 pass the text score, 6 the image score and 4 both.
MATCH_CHANCE = {"accuracy": 1 / 2, "text_score": 6 / 24, "image_score": 6 / 24, "group_score": 4 / 24}


def _get_candidate_masks(scores: Scores, true_counts: Ints) -> tuple[Mask, Mask]:
    """Return the masks of the true and of the false candidates in `scores`. Padding is in neither."""
    is_true = np.arange(scores.shape[1]) < true_counts[:, None]
    return is_true, ~is_true & ~np.isnan(scores)


def _get_boundary_scores(scores: Scores, true_counts: Ints) -> tuple[Scores, Scores]:
    """Return each row's minimum true score and maximum false score."""
    is_true, is_false = _get_candidate_masks(scores, true_counts)
    # Rows are short, so a reduction over column-major memory is several times faster.
    min_true = np.asfortranarray(np.where(is_true, scores, np.inf)).min(axis=1, initial=np.inf)
    max_false = np.asfortranarray(np.where(is_false, scores, -np.inf)).max(axis=1, initial=-np.inf)
    return min_true, max_false


def compute_accuracy(scores: Scores, true_counts: Ints) -> Floats:
    """Return 1 for each row of `scores` whose true candidates all outscore its false ones, and 0 otherwise."""
    min_true, max_false = _get_boundary_scores(scores, true_counts)
    return (min_true > max_false).astype(np.float64)


def compute_expected_accuracy(scores: Scores, true_counts: Ints) -> Floats:
    """Return, for each row of `scores`, the probability that all true candidates rank above all false ones."""
    min_true, max_false = _get_boundary_scores(scores, true_counts)
    is_true, is_false = _get_candidate_masks(scores, true_counts)
    is_tied = scores == min_true[:, None]
    tie_accuracy = compute_chance_accuracy((is_true & is_tied).sum(axis=1), (is_false & is_tied).sum(axis=1))
    return np.where(min_true == max_false, tie_accuracy, min_true > max_false)


def compute_rotation_accuracy(votes: Scores, option_counts: Ints) -> Floats:
    """Return the fraction of each row's `option_counts` rotations that chose the true caption: column 0 of `votes`."""
    return np.asarray(votes[:, 0] / option_counts, np.float64)


def compute_summed_margins(scores: Scores, pairs: Sequence[str]) -> Floats:
    """Return, for each row of `scores` (rows, 2), true minus false, summed over the rows with its entry in `pairs`."""
    pair_ids = np.unique(pairs, return_inverse=True)[1]
    margins = scores[:, 0].astype(np.float64) - scores[:, 1]
    return np.asarray(np.bincount(pair_ids, margins)[pair_ids], np.float64)


def compute_sentence_accuracy(scores: Scores, true_counts: Ints) -> Floats:
    """Return BLA's metric: the fraction of candidates classified correctly if the top `true_counts` count as true."""
    is_true, is_false = _get_candidate_masks(scores, true_counts)
    order = np.lexsort((is_true, -scores))  # a false candidate precedes a tied true one; NaN sorts last
    false_positives = (np.take_along_axis(is_false, order, axis=1) & is_true).sum(axis=1)
    return np.asarray(1 - 2 * false_positives / (true_counts + is_false.sum(axis=1)))


def compute_expected_sentence_accuracy(scores: Scores, true_counts: Ints) -> Floats:
    """Return the expected sentence accuracy of each row of `scores` under random tie-breaking."""
    _, is_false = _get_candidate_masks(scores, true_counts)
    # The lowest score that is still classified as true.
    threshold = -np.take_along_axis(np.sort(-scores, axis=1), true_counts[:, None] - 1, axis=1)
    is_above = scores > threshold
    is_tied = scores == threshold
    free_ranks = true_counts - is_above.sum(axis=1)
    tied_false_positives = free_ranks * (is_tied & is_false).sum(axis=1) / is_tied.sum(axis=1)
    false_positives = (is_above & is_false).sum(axis=1) + tied_false_positives
    return np.asarray(1 - 2 * false_positives / (true_counts + is_false.sum(axis=1)))


def compute_chance_accuracy(true_counts: Ints, false_counts: Ints) -> Floats:
    """Return the expected accuracy of random scores on rows with `true_counts` and `false_counts` candidates."""
    return np.asarray(1 / comb(true_counts + false_counts, true_counts))


def compute_chance_sentence_accuracy(true_counts: Ints, false_counts: Ints) -> Floats:
    """Return the expected sentence accuracy of random scores, given `true_counts` and `false_counts` candidates."""
    return np.asarray((true_counts**2 + false_counts**2) / (true_counts + false_counts) ** 2)


def compute_top_k_accuracy(scores: Scores, k: int) -> Floats:
    """Return 1 for each row of `scores` in which fewer than `k` classes reach the target's score, in column 0."""
    return np.asarray((scores[:, 1:] >= scores[:, :1]).sum(axis=1) < k, np.float64)


def compute_expected_top_k_accuracy(scores: Scores, k: int, class_count: int) -> Floats:
    """Return the probability that the target class, in column 0 of `scores`, is in the top `k`.

    A tie with the last stored class is taken to extend to all the `class_count` classes that are not above it.
    """
    above_counts = (scores[:, 1:] > scores[:, :1]).sum(axis=1)
    stored_tie_counts = (scores == scores[:, :1]).sum(axis=1)
    tie_counts = np.where(scores[:, -1] == scores[:, 0], class_count - above_counts, stored_tie_counts)
    return np.asarray(np.clip((k - above_counts) / tie_counts, 0, 1))


def select_target_and_top_k(scores: Scores, labels: Ints) -> Scores:
    """Reduce `scores` (images, classes) to each image's score for its entry in `labels`, then its `TOP_K` highest."""
    target_index = np.arange(len(scores)), labels
    negated = -scores
    negated[target_index] = np.inf
    negated.sort(axis=1)
    top_scores = -negated[:, : min(TOP_K, scores.shape[1] - 1)]
    return np.column_stack([scores[target_index], top_scores])


def compute_match_metrics(scores: Scores) -> dict[str, Floats]:
    """Return accuracy and Winoground's text, image and group scores for each row.

    `scores` has shape (rows, 4): caption 0 with images 0 and 1, then caption 1 with images 0 and 1.
    """
    matched = scores[:, [0, 3]]
    with_other_image = scores[:, [1, 2]]
    with_other_caption = scores[:, [2, 1]]
    is_text_correct = (matched > with_other_caption).all(axis=1)
    is_image_correct = (matched > with_other_image).all(axis=1)
    return {
        "accuracy": (matched > with_other_image).mean(axis=1),
        "text_score": 1.0 * is_text_correct,
        "image_score": 1.0 * is_image_correct,
        "group_score": 1.0 * (is_text_correct & is_image_correct),
    }


def compute_expected_match_metrics(scores: Scores) -> dict[str, Floats]:
    """Return the mean of `compute_match_metrics` over the 24 orders in which the ties in `scores` can be broken."""
    ranks = (scores[:, :, None] > scores[:, None, :]).sum(axis=2, dtype=np.float32)
    outcomes = [compute_match_metrics(4 * ranks + np.array(order, np.float32)) for order in permutations(range(4))]
    return {name: np.mean([outcome[name] for outcome in outcomes], axis=0) for name in MATCH_CHANCE}
