"""Per-query rank counts and Recall@K."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from benchmarks.metrics.stats import Floats, Ints

type Scores = NDArray[np.float32]

RECALL_KS = (1, 5, 10)


def count_ranks(scores: Scores, matches: Iterable[Ints]) -> Ints:
    """For each query's best true match, count the candidates above it, and the false and true ones tied with it.

    `scores` has shape (queries, candidates), and `matches` holds each query's distinct true candidate indices. The
    result has shape (3, queries). A query with no true match among the candidates ranks below all of them.
    """
    counts = []
    # NumPy counts a flat array many times faster than it counts along an axis, hence the loop.
    for query_scores, true_indices in zip(scores, matches, strict=True):
        true_scores = query_scores[true_indices]
        best_score = true_scores.max(initial=-np.inf)
        above = np.count_nonzero(query_scores > best_score)
        tied_true = np.count_nonzero(true_scores == best_score)
        tied_false = np.count_nonzero(query_scores == best_score) - tied_true
        counts.append((above, tied_false, max(tied_true, 1)))
    return np.array(counts, np.int64).T


def compute_recall_at_k(k: int, above: Ints, tied: Ints, tied_true: Ints) -> Floats:
    """Return the probability that a true match is in the top `k` under random tie-breaking.

    `above`, `tied` and `tied_true` are the three rows that `count_ranks` returns.
    """
    miss_probability = np.ones(len(above))
    for draw_count in range(k):  # a miss fills every remaining rank of the top k with a tied false candidate
        false_remaining = np.maximum(tied - draw_count, 0)
        miss_probability *= np.where(above + draw_count < k, false_remaining / (false_remaining + tied_true), 1.0)
    return 1 - miss_probability
