"""Reads and writes the Parquet file that stores the predictions of a result."""

import hashlib
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_json
lazy import pyarrow as pa
lazy import pyarrow.json as pj
lazy import pyarrow.parquet as pq

from benchmarks.predictions import (
    DIRECTIONS,
    Predictions,
    QueryRanks,
    RowPredictions,
    ScoringRules,
    count_items,
    pad_scores,
)
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.balance import is_base_weight
from datasets_build.utils.equality_cache import EqualityCache
from datasets_build.utils.errors import CorruptFileError, NotFoundError
from datasets_build.utils.record import Record

WRITE_CHUNK_SIZE = 32_768  # records

# The Parquet column of each field. Column names are part of the stored format and never change.
ROW_COLUMNS = {
    "id": "id",
    "type": "type",
    "group": "group",
    "images": "pictures",
    "sentences": "sentences",
    "scores": "scores",
    "true_count": "true_count",
    "source_images": "photographs",
    "labels": "labels",
}
QUERY_COLUMNS = {
    "id": "id",
    "types": "types",
    "groups": "groups",
    "clusters": "clusters",
    "above": "above",
    "tied": "tied",
    "tied_true": "tied_true",
}
RANK_FIELDS = ("above", "tied", "tied_true")


class ColumnCache(EqualityCache[list[Any]]):
    """Converts Arrow columns to lists. Equal columns, as the results of one benchmark have, share one list."""

    def convert_column(self, column: pa.ChunkedArray) -> list[Any]:
        """Return the values of `column`, which the caller must not modify."""
        return self.get_or_compute((len(column), column), column.to_pylist)  # a length is quicker to compare


class _Header(Record):
    """The JSON in the Parquet file's metadata. Format 1 has none."""

    protocol: ScoringRules = ScoringRules()
    gallery: dict[str, int] = {}


def write_predictions(predictions: Predictions, path: Path) -> None:
    """Write the rows and then the queries of `predictions` to `path`, through JSON: `pa.array` imports pandas."""
    header = _Header(protocol=predictions.rules, gallery=predictions.gallery).model_dump_json()
    schema = _build_parquet_schema({"depth": str(predictions.depth or ""), "header": header})
    if predictions.rules.design:
        schema = schema.append(pa.field("labels", pa.list_(pa.string())))
    parse_options = pj.ParseOptions(explicit_schema=schema)
    json_lines = map(to_json, _iter_records(predictions))
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        while chunk := b"\n".join(islice(json_lines, WRITE_CHUNK_SIZE)):
            read_options = pj.ReadOptions(use_threads=False, block_size=len(chunk) + 1)
            writer.write_table(pj.read_json(pa.BufferReader(chunk), read_options, parse_options))


def _iter_records(predictions: Predictions) -> Iterator[dict[str, Any]]:
    """Yield the Parquet file's records: one for each row, and then one for each query of each direction."""
    row_fields = vars(predictions.rows) | {"scores": predictions.get_row_scores()}
    if predictions.rows.source_images == predictions.rows.images:
        del row_fields["source_images"]
    if predictions.rules.design is None:
        del row_fields["labels"]
    yield from _iter_kind_records("row", row_fields, ROW_COLUMNS)
    for direction, queries in predictions.queries.items():
        yield from _iter_kind_records(direction, vars(queries), QUERY_COLUMNS)


def read_predictions(
    path: Path, task_type: TaskType, sha256: str | None = None, cache: ColumnCache | None = None
) -> Predictions:
    """Read the predictions of a `task_type` task from `path`, whose hash must be `sha256` if that is given.

    Predictions that are read with one `cache` share their equal columns.
    """
    try:
        content = path.read_bytes()
        actual_sha256 = hashlib.sha256(content).hexdigest()
        if sha256 not in (None, actual_sha256):
            raise ValueError(f"its SHA-256 is {actual_sha256}; its .json records {sha256}")
        return _convert_table(pq.ParquetFile(pa.BufferReader(content)).read(), task_type, cache or ColumnCache())
    except FileNotFoundError as error:
        raise NotFoundError(f"{path} is missing. Put it beside its .json, or run the benchmark again.") from error
    except (OSError, LookupError, TypeError, ValueError, pa.ArrowException) as error:
        raise CorruptFileError(f"{path} is damaged ({error}). Run the benchmark again.") from error


def _convert_table(table: pa.Table, task_type: TaskType, cache: ColumnCache) -> Predictions:
    """Convert `table`, the contents of a Parquet file, to the predictions of a `task_type` task."""
    kinds = cache.convert_column(table["kind"])
    row_fields = _read_fields(table, kinds, "row", ROW_COLUMNS, cache)
    score_counts = count_items(row_fields["scores"])
    flat_scores = np.array(list(chain.from_iterable(row_fields["scores"])), np.float32)
    row_fields["scores"] = pad_scores(flat_scores, score_counts)
    if not any(row_fields.get("source_images", ())):
        row_fields["source_images"] = ()

    queries = {}
    for direction in DIRECTIONS:
        if direction in kinds:
            query_fields = _read_fields(table, kinds, direction, QUERY_COLUMNS, cache)
            for name in RANK_FIELDS:
                query_fields[name] = np.array(query_fields[name], np.int64)
            queries[direction] = QueryRanks(**query_fields)

    metadata = table.schema.metadata or {}
    header = _Header.model_validate_json(metadata.get(b"header", b"{}"))
    depth = int(metadata[b"depth"]) if metadata.get(b"depth") else None
    predictions = Predictions(task_type, RowPredictions(**row_fields), queries, depth, header.protocol, header.gallery)
    if not np.array_equal(predictions.count_row_scores(), score_counts):
        raise ValueError("a row's score count differs from its candidate count")
    columns = predictions.get_design_columns()  # raises `ValueError` unless each row has one label per column
    balance = design.balance if (design := header.protocol.design) else None
    if balance and balance.weight and not all(map(is_base_weight, columns[balance.weight])):
        raise ValueError(f"a value of {balance.weight} is not a finite positive number")
    return predictions


def _build_parquet_schema(metadata: Mapping[str, str]) -> pa.Schema:
    """Return the schema of the Parquet file, with `metadata`. Its column `kind` is "row" or a direction."""
    string_list_columns = ["pictures", "sentences", "photographs", "types", "groups", "clusters"]
    column_types = {
        **dict.fromkeys(["kind", "id", "type", "group"], pa.string()),
        "scores": pa.list_(pa.float32()),
        **dict.fromkeys(string_list_columns, pa.list_(pa.string())),
        **dict.fromkeys(["true_count", "above", "tied", "tied_true"], pa.int64()),
    }
    return pa.schema(column_types, metadata=metadata)


def _iter_kind_records(
    kind: str, fields: Mapping[str, Any], column_by_field: Mapping[str, str]
) -> Iterator[dict[str, Any]]:
    """Transpose the equal-length sequences in `fields` into records of `kind`, keyed through `column_by_field`."""
    column_names = [column_by_field[name] for name in fields]
    columns = (column.tolist() if isinstance(column, np.ndarray) else column for column in fields.values())
    for values in zip(*columns, strict=True):
        yield dict(zip(column_names, values, strict=True), kind=kind)


def _read_fields(
    table: pa.Table, kinds: list[str], kind: str, column_by_field: Mapping[str, str], cache: ColumnCache
) -> dict[str, Any]:
    """Return the contiguous records of `table` whose item of `kinds` is `kind`, by field. Older formats lack some."""
    records = table.slice(kinds.index(kind), kinds.count(kind))
    return {
        name: records[column].to_pylist() if name in ("scores", *RANK_FIELDS) else cache.convert_column(records[column])
        for name, column in column_by_field.items()
        if column in table.column_names
    }
