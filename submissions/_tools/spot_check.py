"""Recomputes the scores of a random sample of rows, and compares them with a result's stored scores.

This gives a submitter early feedback. It decides no rank: verification recomputes every score and every recall rank.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from random import Random

import numpy as np

from benchmarks.adapter import Pair
from benchmarks.observations import compute_row_metrics
from benchmarks.predictions import RowPredictions, pad_scores
from benchmarks.results.result import Result
from datasets_build.schema import Row, get_distinct_images
from submissions._tools.outcomes import SubmissionRejectedError
from submissions._tools.result_checks import get_row_pairs, get_stored_scores
from submissions._tools.scorer import (
    CROSS_MACHINE_TOLERANCE,
    UncachedScorer,
    compute_outlier_tolerance,
    compute_tolerance,
)

MIN_ROWS = 12
IMAGES_PER_OUTLIER = 50  # one image in this many may differ by up to `compute_outlier_tolerance`
EXTRA_OUTLIERS = 2  # allowed in a sample beyond that rate, for sampling variance
PAIR_CHUNK_SIZE = 20_000


def check_scores(scorer: UncachedScorer, result: Result, rows: Sequence[Row], rng: Random, seconds: float) -> int:
    """Recompute a sample of `rows` with `scorer`, compare it with `result`, and return the sample's row count.

    `rng` draws the sample, which grows for about `seconds`. A sampled image is scored with all of its captions.
    """
    stored = get_stored_scores(result, rows)
    shuffled_rows = rng.sample(rows, len(rows))
    images = get_distinct_images(shuffled_rows)
    recomputed: dict[Pair, float] = {}
    for size in iter_sample_sizes(len(get_distinct_images(shuffled_rows[:MIN_ROWS])), len(images), seconds):
        digests = {image.digest for image in images[:size]}
        pairs = [pair for pair in stored if pair[1].digest in digests and pair not in recomputed]
        for chunk in batched(sorted(pairs, key=lambda pair: pair[1].digest), PAIR_CHUNK_SIZE, strict=False):
            recomputed |= zip(chunk, scorer.score_pairs(chunk).tolist(), strict=True)
        _compare_scores(stored, recomputed)
    sampled_rows = [row for row in rows if all(pair in recomputed for pair in get_row_pairs(row))]
    # A change within the tolerance can still turn every tie into a correct row.
    stored_count, actual_count = (_count_correct(result, sampled_rows, scores) for scores in (stored, recomputed))
    if stored_count - actual_count > 1 + len(sampled_rows) // 1000:
        raise SubmissionRejectedError(
            f"Its per-row scores are edited or stale: {stored_count:,} of {len(sampled_rows):,} sampled rows are "
            f"correct by the stored scores, and {actual_count:,} by the adapter's."
        )
    return len(sampled_rows)


def iter_sample_sizes(first_size: int, max_size: int, seconds: float) -> Iterator[int]:
    """Yield sizes that double, while the time per item so far predicts that the next size ends within `seconds`."""
    start_time = time.monotonic()
    size = min(first_size, max_size)
    while True:
        yield size
        next_size = min(2 * size, max_size)
        if next_size == size or (time.monotonic() - start_time) / size * next_size > seconds:
            return
        size = next_size


def _count_correct(result: Result, rows: Sequence[Row], scores: dict[Pair, float]) -> int:
    """Return how many of `rows` are correct with `scores`, by the scoring rules of `result`."""
    row_pairs = [get_row_pairs(row) for row in rows]
    flat_scores = np.array([scores[pair] for pairs in row_pairs for pair in pairs], np.float32)
    padded_scores = pad_scores(flat_scores, np.array([len(pairs) for pairs in row_pairs]))
    table = RowPredictions.from_rows(rows, [None] * len(rows), padded_scores, result.evidence.rules.design)
    return int(compute_row_metrics(replace(result.evidence, rows=table))["accuracy"].sum())


def _compare_scores(stored: dict[Pair, float], recomputed: dict[Pair, float]) -> None:
    """Raise if `recomputed` differs from `stored` beyond the tolerance, except slightly for a few images."""
    pairs = list(recomputed)
    scores = np.array(list(recomputed.values()))
    differences = np.abs(scores - [stored[pair] for pair in pairs])
    tolerance = compute_tolerance(scores, CROSS_MACHINE_TOLERANCE)
    outliers = [pair for pair, difference in zip(pairs, differences, strict=True) if not difference <= tolerance]
    sample_limit = _count_images(pairs) // IMAGES_PER_OUTLIER + EXTRA_OUTLIERS
    outlier_limit = min(sample_limit, _count_images(list(stored)) // IMAGES_PER_OUTLIER)
    if _count_images(outliers) > outlier_limit or not differences.max() <= compute_outlier_tolerance(scores):
        caption, image = pair = pairs[int(np.argmax(differences))]
        raise SubmissionRejectedError(
            f"Its per-row scores are edited or stale: {len(outliers):,} of {len(pairs):,} are not the adapter's. "
            f"{caption.text!r} with {image.path.name} is stored as {stored[pair]:.7g}; expected {recomputed[pair]:.7g}."
        )


def _count_images(pairs: Sequence[Pair]) -> int:
    """Return the number of distinct images in `pairs`."""
    return len({image.digest for _, image in pairs})
