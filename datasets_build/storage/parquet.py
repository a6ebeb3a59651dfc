"""Writes and reads the records of `metadata.parquet`, and distinguishes a corrupt file from an edited one."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import batched
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from datasets_build.schema import Cell
from datasets_build.utils.errors import CorruptFileError

BATCH_SIZE = 4096
# A key of the Parquet footer, outside the Arrow schema, so a library that reads and rewrites the table drops it.
BUILD_MARKER = b"conceptbench.build"


class DamagedTableError(CorruptFileError):
    """The `metadata.parquet` at `path` cannot be read, or does not match its manifest."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} is damaged ({' '.join(reason.split())}). Build the dataset again.")


def infer_schema(records: Sequence[Mapping[str, Cell]]) -> pa.Schema:
    """Return the schema of the columns that have a value in any record."""
    cells_by_column = defaultdict(list)
    for record in records:
        for column, cell in record.items():
            if cell is not None:
                cells_by_column[column].append(cell)
    return pa.schema({column: pa.array(cells).type for column, cells in cells_by_column.items()})


def write_records(path: Path, records: Sequence[Mapping[str, Cell]], schema: pa.Schema) -> None:
    """Write `records` to `path` with the build marker. A column that a batch does not use costs no time per row."""
    with pq.ParquetWriter(path, schema) as writer:
        for batch in batched(records, BATCH_SIZE, strict=False):
            used_columns = {column for record in batch for column in record}
            arrays = [
                pa.array([record.get(field.name) for record in batch], field.type)
                if field.name in used_columns
                else pa.nulls(len(batch), field.type)
                for field in schema
            ]
            writer.write_table(pa.table(arrays, schema=schema))
        writer.add_key_value_metadata({BUILD_MARKER: b""})


def has_build_marker(source: Path | pa.BufferReader) -> bool:
    """Return whether `source` is a table that a build wrote and no other program has rewritten."""
    try:
        return BUILD_MARKER in (pq.read_metadata(source).metadata or {})
    except OSError, pa.ArrowException:
        return False


def read_records(path: Path, expected_sha256: str | None, sparse_columns: Collection[str]) -> Iterator[dict[str, Cell]]:
    """Yield each record, without its null cells in `sparse_columns`. A build's table must have `expected_sha256`."""
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != expected_sha256 and has_build_marker(pa.BufferReader(content)):
        raise DamagedTableError(path, "its SHA-256 is not the manifest's: it is corrupt, or a build was interrupted")
    for batch in pq.ParquetFile(pa.BufferReader(content)).iter_batches(BATCH_SIZE):
        records: list[dict[str, Cell]] = [{} for _ in range(batch.num_rows)]
        for column, array in zip(batch.schema.names, batch.columns, strict=True):
            indices: Sequence[int] = range(len(array))
            if array.null_count and column in sparse_columns:
                indices = array.is_valid().to_numpy(zero_copy_only=False).nonzero()[0].tolist()
                array = array.drop_null()
            for index, cell in zip(indices, array.to_pylist(), strict=True):
                records[index][column] = cell
        yield from records
