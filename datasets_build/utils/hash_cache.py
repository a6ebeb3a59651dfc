"""Hashes a large file once per process, for as long as its inode, size and change times stay the same."""

import os
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from threading import Thread

from datasets_build.utils.hashing import hash_file

MIN_FILE_AGE_SECONDS = 3  # a file system's timestamps can be too coarse to reveal a second write within this time

_hash_by_signature: dict[tuple[int, ...], Future[str]] = {}
if hasattr(os, "register_at_fork"):  # a child has none of the threads that are still hashing
    os.register_at_fork(after_in_child=_hash_by_signature.clear)


def hash_file_once(path: Path) -> str:
    """Return `hash_file(path)`. Reuse the hash, finished or in progress, of a file that has not changed since."""
    signature = _get_signature(path)
    if signature is None:
        return hash_file(path)
    future: Future[str] = Future()
    first_future = _hash_by_signature.setdefault(signature, future)
    if first_future is future:
        try:
            future.set_result(hash_file(path))
        except BaseException as error:
            del _hash_by_signature[signature]
            future.set_exception(error)
    digest = first_future.result()
    if _get_signature(path) != signature:  # the hash may be that of other contents
        _hash_by_signature.pop(signature, None)
    return digest


def prefetch_file_hash(path: Path) -> None:
    """Start `hash_file_once(path)` in a thread. An error is left to the call that needs the hash."""

    def hash_if_reusable() -> None:
        with suppress(OSError):
            if path.is_file() and _get_signature(path):
                hash_file_once(path)

    Thread(target=hash_if_reusable, daemon=True).start()


def _get_signature(path: Path) -> tuple[int, ...] | None:
    """Return the metadata of `path` that any later write changes, or `None` if there is no such metadata."""
    with path.open("rb") as file:  # opening makes a network file system refresh its cached attributes
        stat = os.fstat(file.fileno())
    # On Windows, `st_ctime` is the creation time, and a copy can restore the modification time.
    if os.name != "posix" or time.time() - stat.st_ctime < MIN_FILE_AGE_SECONDS:
        return None
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
