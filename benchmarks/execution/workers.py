"""Runs picklable functions in worker processes, which neither hold this process's GIL nor import its `__main__`.

A worker returns arrays through anonymous shared memory, and exits when its connection closes. A killed run therefore
leaves neither a process nor a segment behind.
"""

import atexit
import os
import pickle
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import FileIO
from itertools import accumulate, batched, islice, pairwise
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, cast

import numpy as np

from benchmarks.execution.usage import charge_cpu_seconds
from datasets_build.utils.log import warn_once
from datasets_build.utils.packages import PACKAGES, ROOT

CHUNK_SIZE = 16
MIN_ITEMS_FOR_PROCESSES = 100  # fewer images are decoded in the time that a worker takes to start
WORKER_NICENESS = 5  # on few cores, the imports and the model have priority over prefetching


class _Worker:
    """A worker process, with its connection and the shared memory to which it writes the arrays of a result."""

    def __init__(self) -> None:
        self._memory = _create_shared_memory()
        self._connection, remote_connection = Pipe()
        descriptors = remote_connection.fileno(), self._memory.fileno()
        # A user's directory that is named like one of ConceptBench's packages could hide the worker's modules.
        paths = [path for path in sys.path if not any(Path(path, name).is_dir() for name in PACKAGES)]
        python_path = os.pathsep.join(map(str, [*paths, ROOT]))
        with remote_connection:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve_requests; serve_requests{descriptors}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=os.environ | {"PYTHONPATH": python_path, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C in a terminal or a notebook interrupts only the parent
            )

    def call(self, request: bytes) -> tuple[list[Any] | None, float]:
        """Send the pickled `request`. Return its results, or `None` if it raised, and the CPU seconds that it took."""
        self._connection.send_bytes(request)
        payload, buffer_sizes, cpu_seconds = self._connection.recv()
        content = np.empty(sum(buffer_sizes), np.uint8)
        self._memory.seek(0)
        if self._memory.readinto(content.data) != len(content):
            raise EOFError("the shared memory is shorter than the result")
        buffers = [content[start:end] for start, end in pairwise(accumulate(buffer_sizes, initial=0))]
        return pickle.loads(payload, buffers=buffers), cpu_seconds

    def close(self) -> None:
        """Stop the process, and release the connection and the shared memory."""
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._memory.close()


class WorkerPool:
    """Starts a worker whenever none is idle, and keeps it until `close`. Any number of threads may use the pool."""

    def __init__(self) -> None:
        self._is_usable = os.name == "posix"
        self._idle_workers: deque[_Worker] = deque()
        self._lock = Lock()

    def map_chunk[T, U](self, function: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """Return `function(item)` for each of `items`, computed in one worker.

        If that fails, they are computed in the calling thread, so that an exception has its type and traceback.
        """
        if not self._is_usable:
            return _map_chunk(function, items)
        request = pickle.dumps((function, items), protocol=5)
        results = None
        try:
            results = self._call_worker(request)
        except OSError, EOFError:
            self._is_usable = False
        if results is None:
            results = _map_chunk(function, items)
            warn_once("A worker process failed, so its work runs in this process's threads, which is slower.")
        return results

    def close(self) -> None:
        """Stop the idle workers."""
        while self._idle_workers:
            self._idle_workers.pop().close()

    def reset_after_fork(self) -> None:
        """Forget the workers in a forked child, since they serve its parent."""
        self._idle_workers.clear()
        self._lock = Lock()

    def _call_worker(self, request: bytes) -> list[Any] | None:
        """Send `request` to an idle or new worker, and return its results."""
        with self._lock:
            idle_worker = self._idle_workers.pop() if self._idle_workers else None
        worker = idle_worker or _Worker()
        try:
            results, cpu_seconds = worker.call(request)
        except BaseException:
            worker.close()
            raise
        charge_cpu_seconds(cpu_seconds)
        with self._lock:
            self._idle_workers.append(worker)
        return results


WORKER_POOL = WorkerPool()
atexit.register(WORKER_POOL.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WORKER_POOL.reset_after_fork)


def map_in_workers[T, U](
    function: Callable[[T], U],
    items: Iterable[T],
    worker_count: int,
    chunk_size: int = CHUNK_SIZE,
    prefetch_count: int = 0,
    use_processes: bool = True,
) -> Generator[U]:
    """Start computing `function(item)` for each of `items` at once, and return a generator of the results in order.

    `function` must be picklable and free of side effects. Each of `worker_count` processes, or threads unless
    `use_processes`, receives `chunk_size` items at a time. They run `prefetch_count` items ahead of the consumer, and
    at least two chunks each. Closing the generator cancels the remaining items.
    """
    chunks = batched(items, chunk_size, strict=False)
    map_chunk = WORKER_POOL.map_chunk if use_processes else _map_chunk

    def generate_results() -> Generator[U | None]:
        """Submit the first chunks and yield `None`, then yield the results."""
        executor = ThreadPoolExecutor(worker_count)
        try:
            first_chunks = islice(chunks, max(prefetch_count // chunk_size, 2 * worker_count))
            pending = deque(executor.submit(map_chunk, function, chunk) for chunk in first_chunks)
            yield None
            while pending:
                pending.extend(executor.submit(map_chunk, function, chunk) for chunk in islice(chunks, 1))
                yield from pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)

    results = generate_results()
    next(results)
    return cast("Generator[U]", results)


def serve_requests(connection_descriptor: int, memory_descriptor: int) -> None:
    """Answer the requests on the connection until it closes. This is the main function of a worker process."""
    os.nice(WORKER_NICENESS)
    with Connection(connection_descriptor) as connection, os.fdopen(memory_descriptor, "wb") as memory:
        while True:
            request = connection.recv_bytes()  # raises `EOFError` once the parent has exited
            payload = pickle.dumps(None)
            buffers: list[pickle.PickleBuffer] = []
            cpu_seconds = 0.0
            with suppress(Exception):  # the parent repeats a failed request
                function, items = pickle.loads(request)
                start_time = time.process_time()
                payload = pickle.dumps(_map_chunk(function, items), protocol=5, buffer_callback=buffers.append)
                cpu_seconds = time.process_time() - start_time
            memory.seek(0)
            buffer_sizes = [memory.write(buffer.raw()) for buffer in buffers]
            memory.flush()
            connection.send((payload, buffer_sizes, cpu_seconds))


def _map_chunk[T, U](function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    return [function(item) for item in items]


def _create_shared_memory() -> FileIO:
    """Create a file that has no name, in memory if the platform allows it. It is freed with its last descriptor."""
    if hasattr(os, "memfd_create"):
        return FileIO(os.memfd_create("conceptbench"), "r+")
    return TemporaryFile(buffering=0)
