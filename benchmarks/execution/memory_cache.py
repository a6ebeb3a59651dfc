"""Holds outputs in memory as one array for each batch, and gathers their rows by key."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from benchmarks.adapter import Flagged
from benchmarks.execution.disk_cache import CachedBatch

_MAX_BATCH_ROWS = 2**32  # a row's address is `batch_id * _MAX_BATCH_ROWS + row`


@dataclass(frozen=True)
class Outputs(Flagged):
    """Validated outputs, with one row for each input."""

    values: NDArray[np.float32]
    flags: Mapping[str, NDArray[np.bool_]]

    def select_rows(self, indices: NDArray[np.int64]) -> Outputs:
        """Return the values and flags at `indices`."""
        return Outputs(self.values[indices], {name: flag[indices] for name, flag in self.flags.items()})

    def count_flags(self, label: str) -> dict[str, int]:
        """Return the number of rows under the key `label`, and that of each true flag under `{label}_{flag}`."""
        return {label: len(self.values)} | {f"{label}_{name}": int(flag.sum()) for name, flag in self.flags.items()}


class MemoryCache:
    """Maps keys to rows of batches."""

    def __init__(self) -> None:
        self._address_by_key: dict[str, int] = {}
        self._batch_by_id: dict[int, CachedBatch] = {}
        self._batch_ids = count()

    def add(self, batch: CachedBatch) -> None:
        """Store `batch` under each of its keys."""
        batch_id = next(self._batch_ids)
        self._batch_by_id[batch_id] = batch
        base_address = batch_id * _MAX_BATCH_ROWS
        self._address_by_key |= {key: base_address + row for key, row in batch.row_by_key.items()}

    def evict(self, keys: Iterable[str]) -> None:
        """Remove `keys`, and free the batches that no other key refers to."""
        for key in keys:
            self._address_by_key.pop(key, None)
        batch_ids = {address // _MAX_BATCH_ROWS for address in self._address_by_key.values()}
        self._batch_by_id = {batch_id: self._batch_by_id[batch_id] for batch_id in batch_ids}

    def find_missing(self, keys: Iterable[str]) -> list[str]:
        """Return those of `keys` that are not stored."""
        return [key for key in keys if key not in self._address_by_key]

    def gather_outputs(self, keys: Collection[str]) -> Outputs:
        """Copy the row of each of `keys` to a new array. A flag that a batch lacks is false."""
        parts = list(self.locate_rows(keys))
        flag_names = sorted({name for batch, _, _ in parts for name in batch.flags})
        flags = {name: np.zeros(len(keys), bool) for name in flag_names}
        values = np.empty((len(keys), parts[0][0].values.shape[1]), np.float32)
        for batch, key_indices, rows in parts:
            values[key_indices] = batch.values[rows].reshape(
                len(rows), values.shape[1]
            )  # a width of 1 must not broadcast
            for name, flag in batch.flags.items():
                flags[name][key_indices] = flag[rows]
        return Outputs(values, flags)

    def copy_batches(self, keys: Collection[str], new_keys: Sequence[str]) -> list[CachedBatch]:
        """Return batches that hold the row of each of `keys` under the corresponding one of `new_keys`."""
        return [
            batch.copy_rows([new_keys[index] for index in key_indices], rows.tolist())
            for batch, key_indices, rows in self.locate_rows(keys)
        ]

    def locate_rows(self, keys: Collection[str]) -> Iterator[tuple[CachedBatch, NDArray[np.int64], NDArray[np.int64]]]:
        """Yield each batch that holds any of `keys`, the indices of those in `keys`, and their rows in the batch."""
        if not keys:
            return
        addresses = np.fromiter(map(self._address_by_key.__getitem__, keys), np.int64, len(keys))
        batch_ids, rows = np.divmod(addresses, _MAX_BATCH_ROWS)
        order = np.argsort(batch_ids, kind="stable")
        for key_indices in np.split(order, np.flatnonzero(np.diff(batch_ids[order])) + 1):
            yield self._batch_by_id[int(batch_ids[key_indices[0]])], key_indices, rows[key_indices]
