"""Keeps a fixed number of calls in flight, for an adapter that waits on a server."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from datasets_build.utils.log import logger


def call_concurrently[T, U](
    function: Callable[[T], U], items: Iterable[T], concurrency: int, store: Callable[[list[U]], None]
) -> None:
    """Call `function` on each of `items`, in order, in `concurrency` threads. Pass results to `store` as they arrive.

    A slow call delays no other. After an exception or an interrupt no call starts, and those in flight are stored
    before it propagates. `store` runs in the calling thread.
    """
    has_stopped = threading.Event()
    errors: list[Exception] = []
    pending: set[Future[list[U]]] = set()

    def call(item: T) -> list[U]:
        """Return a list of the result for `item`, or an empty list if this or an earlier call failed."""
        try:
            return [] if has_stopped.is_set() else [function(item)]
        except Exception as error:
            errors.append(error)
            has_stopped.set()
            return []

    def store_finished(timeout: float | None) -> None:
        """Wait up to `timeout` seconds for a call to finish, and store the results of all finished calls."""
        finished, _ = wait(pending, timeout, FIRST_COMPLETED)
        pending.difference_update(finished)
        if results := [result for future in finished for result in future.result()]:
            store(results)

    with ThreadPoolExecutor(concurrency) as pool:
        try:
            for item in items:
                if has_stopped.is_set():
                    break
                pending.add(pool.submit(call, item))
                # Each thread has a second item queued, so that none is idle while an image loads or a result is stored.
                store_finished(timeout=None if len(pending) >= 2 * concurrency else 0)
            while pending:
                store_finished(timeout=None)
        except KeyboardInterrupt:
            logger.warning("Waiting for the requests in flight, so that their answers are cached.")
            raise
        finally:
            has_stopped.set()
            while pending:
                store_finished(timeout=None)
    if errors:
        raise errors[0]
