"""The caching wrapper of a dual encoder: each distinct image or caption is computed once."""

import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, wraps
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.adapter import DualEncoder
from benchmarks.execution.batch_cache import CAPTION_KEYS, BatchCache, CacheFactory, Outputs
from benchmarks.execution.cached_images import CachedImageEncoder
from benchmarks.execution.hooks import AdapterHooks
from benchmarks.execution.sources import is_built_in
from datasets_build.schema import Caption
from datasets_build.utils.hashing import hash_json

CAPTIONS_PER_IMAGE = 16  # a caption is much less work than an image, so a batch holds more of them
CAPTION_BLOCK_SIZE = 10_240  # embeddings that are in memory while a run is scored; a multiple of the batch size
CAPTION_KEY_BATCH_SIZE = 4096
MEMOIZED_CAPTION_COUNTS = range(1000, 200_001)  # a shorter list is quick to process; a longer one is too large to keep
MAX_MEMOIZED_LISTS = 16


class CaptionBlock(NamedTuple):
    """Embeddings of distinct captions. Row `rows[i]` belongs to the requested caption at `caption_indices[i]`."""

    outputs: Outputs
    caption_indices: NDArray[np.int64]
    rows: NDArray[np.int64]


@dataclass(frozen=True)
class _CaptionKeyOwner:
    """Owns the cached caption keys of the built-in adapters with one class and tokenizer, such as those of a sweep."""

    digest: str

    def get_cache_fields(self) -> str:
        """Return the hash of the adapter class and the tokenizer."""
        return self.digest


_get_caption_key_owner = cache(_CaptionKeyOwner)  # a runtime identifies an owner by its `id`


class CachedAdapter:
    """The deduplication and the cache keys of captions, which both kinds of adapter need."""

    def __init__(self, adapter: Any, hooks: AdapterHooks, batch_size: int, get_cache: CacheFactory) -> None:
        self._adapter = adapter
        self._hooks = hooks
        self._batch_size = batch_size
        self._caption_key_cache = _get_caption_key_cache(adapter, get_cache)

    def get_caption_keys(self, captions: Sequence[Caption]) -> list[str]:
        """Return a key for each of `captions`. Captions that the model cannot distinguish have equal keys."""
        distinct, indices = self._deduplicate_captions(captions)
        keys = self._hash_captions(distinct, is_top_level=False)
        return [keys[index] for index in indices]

    def _deduplicate_captions(self, captions: Sequence[Caption]) -> tuple[Sequence[Caption], NDArray[np.int64]]:
        """Return the distinct normalized captions, and the index of each of `captions` among them."""
        return _sort_distinct_captions(self._hooks.normalize_captions(captions))

    def _hash_captions(self, captions: Sequence[Caption], is_top_level: bool) -> Sequence[str]:
        """Hash each of `captions`, or its key if the adapter has `get_caption_keys`.

        The hashes of keys are cached, so that a cached run needs no tokenizer.
        """
        caption_hashes = _hash_caption_fields(captions)
        get_keys = self._hooks.get_caption_keys
        if get_keys is None:
            return caption_hashes

        def hash_keys(batch: Sequence[Caption]) -> NDArray[np.uint16]:  # float32 holds 16 bits exactly
            """Return a 128-bit hash of the adapter's key for each caption in `batch`."""
            keys = [key.tolist() if hasattr(key, "tolist") else key for key in get_keys(batch)]
            return np.frombuffer(bytes.fromhex("".join([hash_json(key)[:32] for key in keys])), np.uint16).reshape(
                -1, 8
            )

        key_hashes = self._caption_key_cache.get_or_compute(
            caption_hashes, captions, hash_keys, CAPTION_KEY_BATCH_SIZE, is_top_level=is_top_level
        )
        return key_hashes.values.astype(np.uint16).tobytes().hex(" ", 16).split()


class CachedEncoder(CachedAdapter, CachedImageEncoder):
    """A dual encoder with cached outputs. Embeddings are returned as the adapter computed them, not normalized."""

    def __init__(
        self,
        adapter: DualEncoder,
        hooks: AdapterHooks,
        image_hooks: AdapterHooks,
        batch_size: int,
        worker_count: int,
        get_cache: CacheFactory,
    ) -> None:
        CachedAdapter.__init__(self, adapter, hooks, batch_size, get_cache)
        CachedImageEncoder.__init__(self, hooks, image_hooks, batch_size, worker_count, get_cache)
        self._caption_cache = get_cache("captions", adapter, format_caption)

    def captions(self, captions: Sequence[Caption]) -> Outputs:
        """Embed `captions`."""
        distinct, indices = self._deduplicate_captions(captions)
        keys = self._hash_captions(distinct, is_top_level=False)
        return self._embed_captions(keys, distinct, is_top_level=False).select_rows(indices)

    def iter_caption_blocks(self, captions: Sequence[Caption]) -> Iterator[CaptionBlock]:
        """Embed `captions` one block at a time. If there are several blocks, no embedding stays in memory."""
        distinct, indices = self._deduplicate_captions(captions)
        keys = self._hash_captions(distinct, is_top_level=True)
        # Blocks are assigned by key, so that equal keys share one embedding.
        block_by_key = {key: index // CAPTION_BLOCK_SIZE for index, key in enumerate(dict.fromkeys(keys))}
        block_indices = np.array([block_by_key[key] for key in keys])
        block_count = block_indices.max() + 1
        for block_index in range(block_count):
            selected = np.flatnonzero(block_indices == block_index)
            block_keys = [keys[index] for index in selected.tolist()]
            block_captions = [distinct[index] for index in selected.tolist()]
            outputs = self._embed_captions(block_keys, block_captions, is_top_level=True)
            if block_count > 1:
                self._caption_cache.evict(block_keys)
            caption_indices = np.flatnonzero(block_indices[indices] == block_index)
            yield CaptionBlock(outputs, caption_indices, np.searchsorted(selected, indices[caption_indices]))

    def _embed_captions(self, keys: Sequence[str], captions: Sequence[Caption], is_top_level: bool) -> Outputs:
        """Embed normalized `captions` through the cache, under `keys`."""
        batch_size = self._batch_size * CAPTIONS_PER_IMAGE
        return self._caption_cache.get_or_compute(
            keys, captions, self._adapter.encode_captions, batch_size, is_top_level=is_top_level
        )


def _get_caption_key_cache(adapter: Any, get_cache: CacheFactory) -> BatchCache:
    """Return the cache of caption keys for the tokenizer of `adapter` if it is on disk, or else that of `adapter`."""
    if is_built_in(adapter) and hasattr(adapter, "get_tokenizer_fields") and (fields := adapter.get_tokenizer_fields()):
        owner = _get_caption_key_owner(hash_json(type(adapter).__qualname__, fields))
        shared_cache = get_cache(CAPTION_KEYS, owner, reprlib.repr)
        if shared_cache.has_cache_key:
            return shared_cache
    return get_cache(CAPTION_KEYS, adapter, reprlib.repr)


def _memoize_long_lists[T](function: Callable[[Sequence[Caption]], T]) -> Callable[[Sequence[Caption]], T]:
    """Memoize `function` on recent benchmarks' captions, so that a sweep calls it once. Its results are read-only."""
    memoized = lru_cache(MAX_MEMOIZED_LISTS)(function)

    @wraps(function)
    def call(captions: Sequence[Caption]) -> T:
        return memoized(tuple(captions)) if len(captions) in MEMOIZED_CAPTION_COUNTS else function(captions)

    return call


@_memoize_long_lists
def _sort_distinct_captions(captions: Sequence[Caption]) -> tuple[Sequence[Caption], NDArray[np.int64]]:
    """Return the distinct `captions` in batch order, and the index of each of `captions` among them."""
    # Captions with a common prefix share a batch, in which a causal tower computes that prefix once.
    folded_text = {caption: caption.text.strip().casefold() for caption in captions}
    distinct: list[Caption] = []
    for _, group in groupby(sorted(folded_text, key=folded_text.__getitem__), folded_text.__getitem__):
        tied = list(group)
        distinct += sorted(tied, key=repr) if len(tied) > 1 else tied  # `repr` is too slow for every caption
    index_by_caption = {caption: index for index, caption in enumerate(distinct)}
    return distinct, np.array([index_by_caption[caption] for caption in captions])


@_memoize_long_lists
def _hash_caption_fields(captions: Sequence[Caption]) -> Sequence[str]:
    """Return a 128-bit hash of each of `captions`."""
    return [hash_json(caption)[:32] for caption in captions]


def format_caption(caption: Caption) -> str:
    """Name `caption` in an error message."""
    return f"the caption {caption.text[:200]!r}"
