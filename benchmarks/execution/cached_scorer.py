"""The caching wrapper of a pair scorer: each distinct pair is scored once."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from benchmarks.adapter import Pair, PairScorer
from benchmarks.execution.batch_cache import CacheFactory
from benchmarks.execution.cache_keys import get_decoder_digest
from benchmarks.execution.cached_adapters import CachedAdapter, format_caption
from benchmarks.execution.hooks import AdapterHooks
from benchmarks.execution.loading import load_pairs, score_loaded_pairs


class CachedScorer(CachedAdapter):
    """A pair scorer with cached outputs. All the pairs of an image share one batch and one decoded image."""

    def __init__(self, adapter: PairScorer, hooks: AdapterHooks, batch_size: int, get_cache: CacheFactory) -> None:
        super().__init__(adapter, hooks, batch_size, get_cache)
        self._pair_cache = get_cache("pairs", adapter, _format_pair)

    def score_pairs(self, pairs: Sequence[Pair]) -> tuple[NDArray[np.float32], dict[str, int]]:
        """Return the score of each of `pairs`, and the counts of distinct pairs and of their flags."""
        captions, caption_indices = self._deduplicate_captions([caption for caption, _ in pairs])
        caption_keys = self._hash_captions(captions, is_top_level=True)
        image_by_digest = {image.digest: image for _, image in pairs}
        pair_ids = [
            (image.digest, caption_keys[index], index)
            for (_, image), index in zip(pairs, caption_indices.tolist(), strict=True)
        ]
        # Sorted by hash, so that the order in which the adapter receives pairs does not reveal the true ones.
        row_by_id = {pair_id: row for row, pair_id in enumerate(sorted(set(pair_ids)))}
        outputs = self._pair_cache.get_or_compute(
            [get_decoder_digest() + image_digest[:32] + caption_key for image_digest, caption_key, _ in row_by_id],
            [(captions[index], image_by_digest[image_digest]) for image_digest, _, index in row_by_id],
            partial(score_loaded_pairs, self._adapter),
            self._batch_size,
            prepare=partial(load_pairs, self._hooks),
            group=lambda pair: pair[1].digest,
            is_top_level=True,
        )
        rows = [row_by_id[pair_id] for pair_id in pair_ids]
        return outputs.values[rows, 0], outputs.count_flags("pairs")


def _format_pair(pair: Pair) -> str:
    """Name the caption and the image file of `pair` in an error message."""
    caption, image = pair
    return f"{format_caption(caption)} with the image {image.path}"
