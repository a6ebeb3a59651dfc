"""Stores outputs on disk, in one SQLite file for each model. The directory may be shared, and deleted at any time."""

import json
import math
import os
import re
import sqlite3
import threading
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import platformdirs
from numpy.typing import NDArray

from benchmarks.execution.sources import find_edited_file
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.log import warn_once

FORMAT = 5  # increment it if the schema changes, or the engine stores another output for the same key and input
LOCK_TIMEOUT_SECONDS = 30.0
DEFAULT_MAX_GIGABYTES = 10.0
FLUSH_INTERVAL_SECONDS = 1.0  # the most completed work that a killed run loses
FITTED_DIRECTORY = "fitted"  # checkpoints that a run trained, kept so that the next run need not train

# `key_hashes` is only an index: a batch lists its keys under its checksum, so a collision cannot give a wrong output.
_SCHEMA = """
    PRAGMA page_size = 32768;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS batches (id INTEGER PRIMARY KEY, checksum, metadata, data);
    CREATE TABLE IF NOT EXISTS key_hashes (hash INTEGER, batch_id INTEGER, PRIMARY KEY (hash, batch_id)) WITHOUT ROWID;
"""
_SELECT_BATCHES = """
    SELECT checksum, metadata, data FROM batches
    WHERE id IN (SELECT batch_id FROM key_hashes WHERE hash IN (SELECT value FROM json_each(?))) ORDER BY id
"""
_EVICTABLE = re.compile(rf"[0-9a-f]{{32}}\.sqlite|{FITTED_DIRECTORY}/.+-[0-9a-f]{{12}}\.(safetensors|\w+\.resume)")


@dataclass(frozen=True, slots=True)
class CachedBatch:
    """The outputs of the function `label` for a batch of inputs, and how they were computed. Keys may share a row."""

    label: str
    row_by_key: Mapping[str, int]
    values: NDArray[np.float32]  # (row count, width)
    flags: Mapping[str, NDArray[np.bool_]]
    cpu_seconds: float  # for one input
    device_seconds: float  # for one input
    device: str | None
    precision: str
    tokens: Mapping[str, float] = field(default_factory=dict)  # for one input, by kind

    def copy_rows(self, keys: Sequence[str], rows: Sequence[int]) -> CachedBatch:
        """Return a batch that holds only a copy of each of `rows`, under the corresponding one of `keys`."""
        return replace(
            self,
            row_by_key=dict(zip(keys, range(len(rows)), strict=True)),
            values=self.values.take(rows, axis=0),
            flags={name: flag.take(rows) for name, flag in self.flags.items()},
        )


def get_default_cache_directory() -> Path:
    """Return `$CONCEPTBENCH_CACHE`, or else the platform's cache directory for this user."""
    return Path(os.environ.get("CONCEPTBENCH_CACHE") or platformdirs.user_cache_path("conceptbench"))


class DiskCache:
    """Batches by file name and key. A corrupt batch or file is a miss; any other error disables writing."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._max_bytes = _read_max_bytes()
        self._is_writable = True
        self._is_readable = True
        self._lock = threading.Lock()
        self._buffer: dict[str, list[CachedBatch]] = {}  # by file name
        self._buffer_depth = 0  # the number of open `buffer_writes` blocks
        self._flush_time = time.monotonic()

    def read(self, name: str, label: str, keys: Collection[str]) -> list[CachedBatch]:
        """Return the outputs of `label` for those of `keys` that the file `name` holds, and mark it as used."""
        path = self._directory / f"{name}.sqlite"
        batches: list[CachedBatch] = []
        if not self._is_readable or not os.access(path, os.F_OK):
            return batches
        with suppress(OSError):
            os.utime(path)
        remaining_keys = set(keys)
        with self._handle_errors(path), _connect(path) as database:
            for checksum, *columns in database.execute(_SELECT_BATCHES, [_serialize_key_hashes(label, keys)]):
                if not all(type(column) is bytes for column in columns) or checksum != _compute_checksum(*columns):
                    continue
                batch = _deserialize_batch(*columns)
                matching_keys = [key for key in batch.row_by_key if key in remaining_keys]
                if batch.label == label and matching_keys:
                    remaining_keys.difference_update(matching_keys)
                    batches.append(batch.copy_rows(matching_keys, [batch.row_by_key[key] for key in matching_keys]))
        return [] if batches and _warn_if_edited() else batches

    def write(self, name: str, batch: CachedBatch) -> None:
        """Store `batch` in the file `name`. Inside `buffer_writes`, a later call or the block's end may do so."""
        with self._lock:
            self._buffer.setdefault(name, []).append(batch)
            if not self._buffer_depth or time.monotonic() - self._flush_time >= FLUSH_INTERVAL_SECONDS:
                self._flush()

    @contextmanager
    def buffer_writes(self) -> Iterator[None]:
        """Commit writes once per `FLUSH_INTERVAL_SECONDS`, and when the outermost such block ends or raises."""
        with self._lock:
            self._buffer_depth += 1
        try:
            yield
        finally:
            with self._lock:
                self._buffer_depth -= 1
                if not self._buffer_depth:
                    self._flush()

    def _flush(self) -> None:
        """Write the buffered batches, in one transaction for each file, and then enforce the size bound."""
        buffer, self._buffer = self._buffer, {}
        for name, batches in buffer.items():
            if not self._is_writable or _warn_if_edited():
                break
            path = self._directory / f"{name}.sqlite"
            with self._handle_errors(path):
                with _connect(path) as database, database:
                    for batch in batches:
                        _insert_batch(database, batch)
                self._evict_files(path)
        self._flush_time = time.monotonic()

    def _evict_files(self, current_path: Path) -> None:
        """Delete the least recently used files until the rest fit. Files that the cache did not write stay."""
        statuses = {}
        for path in (*self._directory.glob("*.sqlite"), *self._directory.glob(f"{FITTED_DIRECTORY}/*")):
            if _EVICTABLE.fullmatch(path.relative_to(self._directory).as_posix()):
                with suppress(FileNotFoundError):  # another run evicted it
                    statuses[path] = path.stat()
        excess_bytes = sum(status.st_size for status in statuses.values()) - self._max_bytes
        for path in sorted(statuses, key=lambda path: (path == current_path, statuses[path].st_mtime_ns)):
            if excess_bytes <= 0:
                break
            with suppress(OSError):
                path.unlink()
            excess_bytes -= statuses[path].st_size
            if path == current_path:
                warn_once(
                    f"This model's outputs exceed the cache's bound of {self._max_bytes / 1e9:g} GB, so they are "
                    "not kept. Set CONCEPTBENCH_CACHE_GB to a larger value."
                )

    @contextmanager
    def _handle_errors(self, path: Path) -> Iterator[None]:
        """Delete the file `path` if the block finds it corrupt. After any other error, warn and stop writing."""
        try:
            yield
        except (OSError, sqlite3.DatabaseError) as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with suppress(OSError):
                    path.unlink(missing_ok=True)
                    return
            if self._is_writable:
                reason = error.strerror if isinstance(error, OSError) else error
                warn_once(
                    f"The cache {self._directory} cannot be used ({reason}), so nothing is stored. "
                    "Pass another directory to --cache."
                )
            self._is_writable = False
            self._is_readable &= code != sqlite3.SQLITE_BUSY


def _read_max_bytes() -> float:
    """Return the size bound of the cache in bytes, from `$CONCEPTBENCH_CACHE_GB`."""
    text = os.environ.get("CONCEPTBENCH_CACHE_GB") or str(DEFAULT_MAX_GIGABYTES)
    with suppress(ValueError):
        if 0 < float(text) <= math.inf:
            return float(text) * 1e9
    raise InvalidArgumentError(f"CONCEPTBENCH_CACHE_GB is {text!r}; expected a positive number of gigabytes.")


def _warn_if_edited() -> bool:
    """Warn and return true if ConceptBench's source changed after this process started."""
    if file := find_edited_file():
        warn_once(f"{file} changed while this program ran, so the disk cache is off until a restart.")
    return file is not None


@contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a connection for one use, so that none refers to a deleted file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as database:
        database.executescript(_SCHEMA)
        yield database


def _insert_batch(database: sqlite3.Connection, batch: CachedBatch) -> None:
    """Insert `batch` as one row, and index its keys."""
    flags = {name: flag.tolist() for name, flag in batch.flags.items()}
    origin = [batch.cpu_seconds, batch.device_seconds, batch.device, batch.precision, batch.tokens]
    metadata = json.dumps([batch.label, batch.row_by_key, batch.values.shape, flags, *origin]).encode()
    data = batch.values.tobytes()
    checksum = _compute_checksum(metadata, data)
    cursor = database.execute("INSERT INTO batches VALUES (NULL, ?, ?, ?)", [checksum, metadata, data])
    database.execute(
        "INSERT OR IGNORE INTO key_hashes SELECT value, ? FROM json_each(?)",
        [cursor.lastrowid, _serialize_key_hashes(batch.label, batch.row_by_key)],
    )


def _deserialize_batch(metadata: bytes, data: bytes) -> CachedBatch:
    """Rebuild a batch from the `metadata` and `data` columns that `_insert_batch` wrote."""
    label, row_by_key, shape, flags, *origin = json.loads(metadata)
    values = np.frombuffer(data, np.float32).reshape(shape)
    return CachedBatch(label, row_by_key, values, {name: np.array(flag) for name, flag in flags.items()}, *origin)


def _serialize_key_hashes(label: str, keys: Iterable[str]) -> str:
    """Return the CRC-32 of `label` and each of `keys` as a JSON array, so that one statement handles all keys."""
    label_hash = zlib.crc32(label.encode())
    return json.dumps([zlib.crc32(key.encode(), label_hash) for key in keys])


def _compute_checksum(metadata: bytes, data: bytes) -> int:
    """Return the CRC-32 of `metadata` followed by `data`."""
    return zlib.crc32(data, zlib.crc32(metadata))
