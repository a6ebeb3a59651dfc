"""Splits inputs into batches, and loads them in worker threads while the model runs."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import batched, chain, islice
from typing import Any, Self

type BatchFunction = Callable[[Sequence[Any]], object]


@dataclass(frozen=True)
class BatchConfig:
    """Default batch sizes and worker count for a device. They never change a score."""

    encoder_batch_size: int  # images in a dual encoder's batch
    scorer_batch_size: int  # images in a pair scorer's batch, each with all its captions
    worker_count: int  # threads or processes that decode and preprocess

    @classmethod
    def from_device(cls, device: str | None, process_count: int = 1) -> Self:
        """Choose the values for `device`, or for the default one, without importing torch."""
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        cores_per_process = core_count // process_count
        is_cuda = device.startswith("cuda") if device else has_nvidia_gpu()
        if is_cuda:
            return cls(256, 32, max(2, min(cores_per_process, 16)))
        return cls(32, 8, max(1, min(cores_per_process, 8)))


@dataclass(frozen=True)
class StreamLoader[T]:
    """A `prepare` function that does its own prefetching: `load` receives the items of all batches at once."""

    load: Callable[[Sequence[T]], Generator[Any]]

    def __call__(self, items: Sequence[T]) -> list[Any]:
        """Return the model's input for each of `items`."""
        return list(self.load(items))

    def load_batches(self, batches: Sequence[Sequence[T]]) -> Iterator[Sequence[Any]]:
        """Yield the model's inputs for each of `batches`."""
        with closing(self.load(list(chain.from_iterable(batches)))) as inputs:
            for batch in batches:
                yield list(islice(inputs, len(batch)))


@dataclass(frozen=True)
class BatchRequest[T]:
    """Distinct items by key, and how to batch, load and compute them. See `BatchCache.get_or_compute`."""

    items: Mapping[str, T]
    compute: BatchFunction
    batch_size: int
    prepare: Callable[[Sequence[T]], Sequence[Any]] | None
    group: Callable[[T], str] | None

    def select_shard(self, rank: int, world_size: int) -> list[str]:
        """Return the keys that process `rank` computes. A group is never split between processes."""
        return list(chain.from_iterable(self._group_keys(self.items)[rank::world_size]))

    def split_batches(self, keys: Iterable[str]) -> list[list[str]]:
        """Split `keys` into batches of at most `batch_size` groups."""
        if self.group is None:
            return list(map(list, batched(keys, self.batch_size, strict=False)))
        batches = batched(self._group_keys(keys), self.batch_size, strict=False)
        return [list(chain.from_iterable(groups)) for groups in batches]

    def load_batches(self, batches: Iterable[Sequence[str]], worker_count: int) -> Iterator[Sequence[Any]]:
        """Yield the model's inputs for each of `batches`. `prepare` runs ahead, in `worker_count` threads."""
        item_batches = ([self.items[key] for key in keys] for keys in batches)
        if isinstance(self.prepare, StreamLoader):
            return self.prepare.load_batches(list(item_batches))
        return prefetch_map(self.prepare, item_batches, worker_count) if self.prepare else item_batches

    def _group_keys(self, keys: Iterable[str]) -> list[list[str]]:
        """Partition `keys` by the `group` of their items. Without `group`, each key is alone."""
        groups: dict[str, list[str]] = {}
        for key in keys:
            group_id = self.group(self.items[key]) if self.group else key
            groups.setdefault(group_id, []).append(key)
        return list(groups.values())


def has_nvidia_gpu() -> bool:
    """Return whether the NVIDIA driver is installed and `CUDA_VISIBLE_DEVICES` does not hide every GPU."""
    return bool(shutil.which("nvidia-smi")) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def prefetch_map[T, U](function: Callable[[T], U], items: Iterable[T], worker_count: int) -> Iterator[U]:
    """Yield `function(item)` for each of `items` in order, prefetching a bounded number in `worker_count` threads.

    The first call runs alone in the calling thread, because it may load a model.
    """
    remaining = iter(items)
    pending: deque[Future[U]] = deque()
    for first_item in islice(remaining, 1):
        pending.append(Future())
        pending[0].set_result(function(first_item))
    pool = ThreadPoolExecutor(worker_count)
    try:
        for item in remaining:
            pending.append(pool.submit(function, item))
            if len(pending) > worker_count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
