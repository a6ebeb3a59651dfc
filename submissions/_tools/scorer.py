"""Calls an adapter with the cache off, in exactly the batches that a check chooses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.adapter import Pair, PairScorer
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.scoring import score_single_batch, score_with_encoder, score_with_pair_scorer
from benchmarks.metrics.stats import Floats
from benchmarks.registry import ConfiguredAdapter

CROSS_MACHINE_TOLERANCE = 1e-4  # the rounding error allowed in a score in [-1, 1]


class UncachedScorer:
    """Scores pairs without a cache. Each instance sets the adapter up again, so no earlier output is reused."""

    def __init__(self, configured: ConfiguredAdapter, device: str | None = None) -> None:
        """Set up the adapter of `configured` on `device`."""
        self.adapter: Any = configured.adapter
        self.is_pair_scorer = isinstance(self.adapter, PairScorer)
        self._runtime = Runtime(None, device, show_progress=False)
        self.hooks = self._runtime.set_up_adapter(self.adapter)

    def score_batch(self, pairs: Sequence[Pair]) -> Floats:
        """Score `pairs` in a single adapter call, in their order and without deduplication."""
        return score_single_batch(self.adapter, self._runtime, pairs)

    def score_pairs(self, pairs: Sequence[Pair]) -> Floats:
        """Score `pairs` with the engine's batching and deduplication, as a run does."""
        score = score_with_pair_scorer if self.is_pair_scorer else score_with_encoder
        with self._runtime.prepare_scoring(self.adapter):
            return score(self.adapter, self._runtime, pairs, None).scores.astype(np.float64)


def compute_tolerance(scores: Floats, tolerance: float) -> float:
    """Scale `tolerance`, which is for values in [-1, 1], to the magnitude of `scores`.

    The result is at most 1% of their range, so that shrinking all scores cannot hide a difference.
    """
    return min(tolerance * max(1, float(np.abs(scores).max())), max(float(np.ptp(scores)) / 100, 1e-30))


def compute_outlier_tolerance(scores: Floats) -> float:
    """Return the tolerance on `scores` for an image whose box or mask was moved by a pixel through rounding."""
    return 100 * compute_tolerance(scores, CROSS_MACHINE_TOLERANCE)
