"""Computes each distinct input once: looks it up in memory and on disk, and computes the missing ones in batches."""

import reprlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from benchmarks.adapter import AdapterOutputError
from benchmarks.execution.batching import BatchConfig, BatchFunction, BatchRequest
from benchmarks.execution.concurrent_calls import call_concurrently
from benchmarks.execution.disk_cache import CachedBatch, DiskCache
from benchmarks.execution.distributed import DistributedContext
from benchmarks.execution.invocation import ModelCaller, Output
from benchmarks.execution.memory_cache import MemoryCache, Outputs
from benchmarks.execution.usage import Usage, read_cpu_clock
from datasets_build.utils.console import show_progress
from datasets_build.utils.log import logger

__all__ = ["CAPTION_KEYS", "BatchCache", "CacheFactory", "Outputs"]

MAX_PENDING_BATCHES = 2  # batches that stay queued on the device while the next one is loaded
CAPTION_KEYS = "caption keys"  # the label of the cache that runs no model: no progress bar, not counted as computed
COMPARED_INPUT_COUNT = 4  # the number of another process's inputs that each process recomputes
PROCESS_TOLERANCE = 3e-2  # as a fraction of the largest value; it allows for rounding in half precision


class CacheContext(Protocol):
    """The state of a runtime that its caches read. They do not modify it."""

    disk: DiskCache | None
    distributed: DistributedContext
    batch_config: BatchConfig
    show_progress: bool

    def get_usage(self) -> Usage:
        """Return the total usage of all caches."""

    def get_applied_settings(self) -> tuple[str | None, str]:
        """Return the device and precision of an output whose tensors show neither."""


@dataclass(frozen=True)
class _PendingBatch:
    """A batch that the model has been called on. The device may still be computing it."""

    content_key_by_key: dict[str, str]  # of all the batch's inputs
    item_by_content_key: dict[str, Any]  # of the inputs that the model received, in order
    outputs: list[Output]  # for consecutive parts of those inputs
    cpu_seconds: float
    reused_device_seconds: float  # the cost of the outputs that nested caches read from disk

    @property
    def is_ready(self) -> bool:
        """Whether the outputs can be read without waiting."""
        return all(output.is_ready for output in self.outputs)


class BatchCache:
    """Caches the outputs of one batch function by input key. Without a `file_name`, it does not use the disk.

    `format_item` names an input in an error message. With `concurrency`, the function sends requests to a server: it
    is called on one input at a time in that many threads, and each output is written to disk as it arrives.
    """

    def __init__(
        self,
        label: str,
        context: CacheContext,
        file_name: str | None,
        caller: ModelCaller,
        format_item: Callable[[Any], str] = reprlib.repr,
        concurrency: int | None = None,
    ) -> None:
        self.usage = Usage()
        self._label = label
        self._context = context
        self._file_name = file_name
        self._caller = caller
        self._format_item = format_item
        self._concurrency = concurrency
        self._memory = MemoryCache()
        self._width: int | None = None

    @property
    def has_cache_key(self) -> bool:
        """Whether the outputs may be stored on disk."""
        return self._file_name is not None

    def get_or_compute[T](
        self,
        keys: Sequence[str],
        items: Sequence[T],
        compute: BatchFunction,
        batch_size: int,
        prepare: Callable[[Sequence[T]], Sequence[Any]] | None = None,
        group: Callable[[T], str] | None = None,
        is_top_level: bool = False,
        get_content_key: Callable[[Any], str] | None = None,
    ) -> Outputs:
        """Return the output for each of `items`, and call `compute` on batches of those whose key is not cached.

        `prepare` converts a batch of items to the input of `compute`, in worker threads. Items of one `group` stay in
        one batch, and count as one towards `batch_size`. A request that `is_top_level` comes from the engine, not from
        inside an adapter: it is sharded between the processes, shows progress and adds to the run's cost.

        `get_content_key` returns a second key for a prepared input, such as the hash of a file's pixels. An input is
        computed only if that key is not cached either. `format_item` then receives the prepared input.
        """
        request = BatchRequest(dict(zip(keys, items, strict=True)), compute, batch_size, prepare, group)
        distributed = self._context.distributed
        is_sharded = is_top_level and distributed.world_size > 1
        local_keys = request.select_shard(distributed.rank, distributed.world_size) if is_sharded else request.items
        if missing_keys := self._find_uncached(local_keys):
            may_show_progress = is_top_level and distributed.rank == 0
            if self._concurrency:
                cached_count = len(local_keys) - len(missing_keys)
                logger.info(f"Sending {len(missing_keys):,} requests; {cached_count:,} other answers are cached.")
                self._send_requests(request, missing_keys, self._concurrency, may_show_progress)
            else:
                with self._buffer_writes():
                    self._compute_batches(request, missing_keys, get_content_key, may_show_progress)
        if is_sharded:
            self._gather_batches(request, list(local_keys))
        if is_top_level:
            tokens: defaultdict[str, float] = defaultdict(float)
            for batch, _, rows in self._memory.locate_rows(request.items):
                cpu_seconds = len(rows) * batch.cpu_seconds
                self.usage += Usage(cpu_seconds=cpu_seconds, device_seconds=len(rows) * batch.device_seconds)
                for kind, token_count in batch.tokens.items():
                    tokens[kind] += len(rows) * token_count
            self.usage += Usage(tokens=Counter({kind: round(token_count) for kind, token_count in tokens.items()}))
        return self._memory.gather_outputs(keys)

    def evict(self, keys: Iterable[str]) -> None:
        """Remove the outputs of `keys` from memory. The disk keeps them."""
        self._memory.evict(keys)

    def _find_uncached(self, keys: Iterable[str]) -> list[str]:
        """Load the disk's outputs for `keys` into memory, and return the keys that are still missing."""
        missing_keys = self._memory.find_missing(keys)
        disk = self._context.disk
        if not (missing_keys and disk and self._file_name):
            return missing_keys
        for batch in disk.read(self._file_name, self._label, missing_keys):
            self._memory.add(batch)
            self.usage += Usage.from_origins({(batch.device, batch.precision)}) + Usage(
                reused_cpu_seconds=len(batch.values) * batch.cpu_seconds,
                reused_device_seconds=len(batch.values) * batch.device_seconds,
            )
        return self._memory.find_missing(missing_keys)

    def _compute_batches(
        self,
        request: BatchRequest[Any],
        keys: Sequence[str],
        get_content_key: Callable[[Any], str] | None,
        may_show_progress: bool,
    ) -> None:
        """Compute and store each batch of `keys`. Later batches are queued while the device computes earlier ones."""
        pending: deque[_PendingBatch] = deque()
        with self._show_progress(len(keys), may_show_progress) as advance:
            start_time = read_cpu_clock()
            for batch_keys, inputs in self._load_inputs(request, keys):
                content_keys = list(map(get_content_key, inputs)) if get_content_key else batch_keys
                if get_content_key:
                    item_by_content_key = self._select_new_inputs(content_keys, inputs, pending)
                    inputs = list(item_by_content_key.values())
                else:
                    item_by_content_key = {key: request.items[key] for key in batch_keys}
                earlier_usage = self._context.get_usage()
                outputs = self._caller.submit(request.compute, inputs) if item_by_content_key else []
                nested_usage = self._context.get_usage() - earlier_usage
                end_time = read_cpu_clock()
                pending.append(
                    _PendingBatch(
                        dict(zip(batch_keys, content_keys, strict=True)),
                        item_by_content_key,
                        outputs,
                        end_time - start_time + nested_usage.reused_cpu_seconds,
                        nested_usage.reused_device_seconds,
                    )
                )
                start_time = end_time
                while pending and (len(pending) > MAX_PENDING_BATCHES or pending[0].is_ready):
                    self._store_outputs(pending.popleft())
                advance(len(batch_keys))
            for batch in pending:
                self._store_outputs(batch)

    def _send_requests(
        self, request: BatchRequest[Any], keys: Sequence[str], concurrency: int, may_show_progress: bool
    ) -> None:
        """Compute each of `keys` in a separate call, `concurrency` at a time, and store each output as it arrives."""
        start_time = read_cpu_clock()

        def compute_output(keyed_input: tuple[str, Any]) -> tuple[str, list[Output]]:
            key, model_input = keyed_input
            return key, self._caller.submit(request.compute, [model_input])

        def store_outputs(keyed_outputs: list[tuple[str, list[Output]]]) -> None:
            """Store `keyed_outputs` in one transaction, with equal shares of the CPU time since the previous one."""
            nonlocal start_time
            end_time = read_cpu_clock()
            cpu_seconds = (end_time - start_time) / len(keyed_outputs)
            start_time = end_time
            with self._buffer_writes():
                for key, outputs in keyed_outputs:
                    self._store_outputs(_PendingBatch({key: key}, {key: request.items[key]}, outputs, cpu_seconds, 0))
            advance(len(keyed_outputs))

        keyed_inputs = (pair for batch in self._load_inputs(request, keys) for pair in zip(*batch, strict=True))
        with self._show_progress(len(keys), may_show_progress) as advance:
            call_concurrently(compute_output, keyed_inputs, concurrency, store_outputs)

    def _buffer_writes(self) -> AbstractContextManager[None]:
        """Return the disk cache's `buffer_writes` block, or an empty block without a disk cache."""
        return self._context.disk.buffer_writes() if self._context.disk else nullcontext()

    def _show_progress(self, total: int, may_show_progress: bool) -> AbstractContextManager[Callable[[int], None]]:
        """Return a block that yields the update function of a progress bar of `total` steps, which may be hidden."""
        has_bar = may_show_progress and self._context.show_progress and self._label != CAPTION_KEYS
        return show_progress(self._label, total) if has_bar else nullcontext(lambda count: None)

    def _load_inputs(
        self, request: BatchRequest[Any], keys: Sequence[str]
    ) -> Iterator[tuple[list[str], Sequence[Any]]]:
        """Split `keys` into batches, and yield the keys and the model's inputs of each."""
        batches = request.split_batches(keys)
        return zip(batches, request.load_batches(batches, self._context.batch_config.worker_count), strict=True)

    def _select_new_inputs(
        self, content_keys: Sequence[str], inputs: Sequence[Any], pending: Collection[_PendingBatch]
    ) -> dict[str, Any]:
        """Return one of `inputs` for each of their `content_keys` that is neither cached nor in a `pending` batch."""
        input_by_key = dict(zip(content_keys, inputs, strict=True))
        pending_keys = {key for batch in pending for key in batch.item_by_content_key}
        return {key: input_by_key[key] for key in self._find_uncached(input_by_key) if key not in pending_keys}

    def _store_outputs(self, pending: _PendingBatch) -> None:
        """Wait for the outputs of `pending`, validate them, and store them under its keys and content keys."""
        batches = [self._finish_batch(pending)] if pending.outputs else []
        duplicates = {
            key: content_key
            for key, content_key in pending.content_key_by_key.items()
            if content_key not in pending.item_by_content_key
        }
        for batch in batches + self._memory.copy_batches(duplicates.values(), list(duplicates)):
            self._memory.add(batch)
            if self._context.disk and self._file_name:
                self._context.disk.write(self._file_name, batch)

    def _finish_batch(self, pending: _PendingBatch) -> CachedBatch:
        """Join the validated outputs of `pending`, and give each input an equal share of its cost."""
        outputs = pending.outputs
        values = self._join_values(outputs, list(pending.item_by_content_key.values()))
        flags = {
            name: np.concatenate([output.flags.get(name, np.zeros(len(output.buffer), bool)) for output in outputs])
            for name in {name for output in outputs for name in output.flags}
        }
        row_by_content_key = {key: row for row, key in enumerate(pending.item_by_content_key)}
        row_by_key = {
            key: row_by_content_key[content_key]
            for key, content_key in pending.content_key_by_key.items()
            if content_key in row_by_content_key
        }
        device, precision = None, "fp32"
        if self._label != CAPTION_KEYS:
            self.usage += self._measure_usage(outputs)
            # An output may depend on those of nested caches, so it has the origin of all outputs so far.
            total_usage = self._context.get_usage()
            device, precision = total_usage.device, total_usage.precision
        device_seconds = pending.reused_device_seconds
        if device not in (None, "cpu") or any(output.is_from_accelerator for output in outputs):
            device_seconds += sum(output.seconds for output in outputs)
        costs = pending.cpu_seconds / len(row_by_key), device_seconds / len(row_by_key)
        total_tokens = sum((Counter(output.tokens) for output in outputs), Counter[str]())
        tokens = {kind: token_count / len(row_by_key) for kind, token_count in total_tokens.items()}
        all_rows = row_by_content_key | row_by_key
        return CachedBatch(self._label, all_rows, values, flags, *costs, device, precision, tokens)

    def _join_values(self, outputs: Sequence[Output], items: Sequence[Any]) -> NDArray[np.float32]:
        """Concatenate the `outputs` for `items`. Raise `AdapterOutputError` unless all are finite and of one width."""
        arrays = [output.values for output in outputs]
        start = 0
        for array in arrays:
            self._width = self._width or array.shape[1]
            if array.shape[1] != self._width:
                raise self._create_output_error(f"width {array.shape[1]}, after width {self._width},", items[start])
            is_finite = np.isfinite(array).all(axis=1)
            if not is_finite.all():
                raise self._create_output_error("NaN or infinity", items[start + int(is_finite.argmin())])
            start += len(array)
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def _create_output_error(self, problem: str, item: object) -> AdapterOutputError:
        """Return the error that reports `problem` in the output for `item`."""
        return AdapterOutputError(
            f"The adapter returned {problem} for {self._format_item(item)}. Check its weights, pooling and precision."
        )

    def _measure_usage(self, outputs: Collection[Output]) -> Usage:
        """Return the count, devices and precisions of newly computed `outputs`."""
        device, precision = self._context.get_applied_settings()
        origins = {(output.device or device, output.half_precision or precision) for output in outputs}
        row_count = sum(len(output.buffer) for output in outputs)
        return Usage(Counter({self._label: row_count})) + Usage.from_origins(origins)

    def _gather_batches(self, request: BatchRequest[Any], local_keys: Sequence[str]) -> None:
        """Send the outputs of `local_keys` to the other processes, and store the received ones in memory."""
        distributed = self._context.distributed
        local_batches = self._memory.copy_batches(local_keys, local_keys)
        for rank, (file_name, batches) in enumerate(distributed.all_gather((self._file_name, local_batches))):
            if rank == distributed.rank:
                continue
            for batch in batches:
                self._memory.add(batch)
            has_equal_cache_key = file_name is not None and file_name == self._file_name
            if batches and not has_equal_cache_key:
                self._verify_remote_batches(request, batches)

    def _verify_remote_batches(self, request: BatchRequest[Any], batches: Sequence[CachedBatch]) -> None:
        """Recompute a sample of another process's `batches`, and raise `AdapterOutputError` if any output differs."""
        tolerance = PROCESS_TOLERANCE * max(float(np.abs(batch.values).max()) for batch in batches)
        sample_keys = list(islice((key for batch in batches for key in batch.row_by_key), COMPARED_INPUT_COUNT))
        for batch_keys, inputs in self._load_inputs(request, sample_keys):
            actual = np.concatenate([output.values for output in self._caller.submit(request.compute, inputs)])
            expected = self._memory.gather_outputs(batch_keys).values
            if actual.shape != expected.shape or np.abs(actual - expected).max() > tolerance:
                raise AdapterOutputError(
                    f"The processes give different outputs for the same {self._label}. "
                    "Check that each loads the same weights, and that the adapter draws no random numbers."
                )


type CacheFactory = Callable[[str, object, Callable[[Any], str]], BatchCache]  # `Runtime.memo`
