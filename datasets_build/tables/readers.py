"""Reads a table file into records, whatever its separator, letter case, title rows and empty rows."""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from datasets_build.tables.cells import CellError, Value, convert_value, format_value, parse_json, parse_struct
from datasets_build.tables.delimited import SEPARATORS, RawRow, check_widths, parse_delimited
from datasets_build.utils.errors import (
    InvalidFileError,
    LimitExceededError,
    NotFoundError,
    UnsupportedError,
    format_error_list,
)
from datasets_build.utils.text import read_text
lazy from datasets_build.tables.workbooks import read_worksheets

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".json", ".jsonl", ".parquet", ".tar")
MAX_TITLE_ROWS = 50
MAX_COLUMNS = 2000
BATCH_SIZE = 64  # small, because each row may hold images

type IsHeader = Callable[[Sequence[str]], bool]


@dataclass
class Sheet:
    """The records of one table and the errors of its unreadable rows, each with its line or row number."""

    source: str
    columns: list[str]
    unit: str = "line"
    records: list[tuple[int, dict[str, Value]]] = field(default_factory=list)
    errors: list[tuple[int, str]] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by column; its cells are indices into the list
    title_row_count: int = 0

    def __post_init__(self) -> None:
        self._validate_columns()

    def _validate_columns(self) -> None:
        """Raise if there are too many columns, or two with the same name."""
        if len(self.columns) > MAX_COLUMNS:
            raise LimitExceededError(f"{self.source} has {len(self.columns):,} columns; the limit is {MAX_COLUMNS:,}.")
        if repeated := [name for name, count in Counter(self.columns).items() if name and count > 1]:
            raise InvalidFileError(
                f"{self.source} has more than one column named {', '.join(repeated)}. Rename or remove one."
            )

    def add_record(self, number: int, raw_cells: Iterable[object]) -> None:
        """Convert `raw_cells`, one for each column, and add them as the row `number`, unless all are empty."""
        record: dict[str, Value] = {}
        for column, raw in zip(self.columns, raw_cells, strict=True):
            try:
                record[column] = convert_value(raw)
            except (CellError, RecursionError) as error:
                self.errors.append((number, f"{column} {error}"))
                return
        record.pop("", None)
        if any(record.values()):
            self.records.append((number, record))

    def expand_struct(self, column: str) -> None:
        """Replace `column` with a column `column.key` for each field, if all its non-empty cells are structs."""
        structs = [parse_struct(record[column] or "{}") for _, record in self.records]
        if None in structs:
            return
        names = {key: f"{column}.{normalize_column_name(key)}" for struct in structs for key in struct or ()}
        index = self.columns.index(column)
        self.columns[index : index + 1] = names.values()
        self._validate_columns()
        for (_, record), struct in zip(self.records, structs, strict=True):
            del record[column]
            record.update({name: (struct or {}).get(key, "") for key, name in names.items()})

    def raise_errors(self) -> None:
        """Raise one `InvalidFileError` that lists all invalid rows, if there are any."""
        if messages := [f"{self.unit} {number}: {error}" for number, error in sorted(self.errors)]:
            raise InvalidFileError(format_error_list(f"Fix these rows of {self.source}:", messages))


class HeaderNotFoundError(InvalidFileError):
    """None of the candidate header `rows` names the columns of a task."""

    def __init__(self, source: str | Path, rows: Iterable[Sequence[str]]) -> None:
        widest = max(rows, key=lambda cells: sum(map(bool, cells)), default=[])
        detail = f"The likeliest header is: {', '.join(widest)[:300]}." if any(widest) else "The table is empty."
        super().__init__(f"{source} lacks the expected columns. {detail}")


def normalize_column_name(heading: str) -> str:
    """Convert `heading` to snake case: `Pos Image` → `pos_image`."""
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def read_records(path: Path, is_header: IsHeader) -> list[tuple[int, dict[str, str]]]:
    """Return the line number and text cells of each row at `path`. The keys and `is_header` use normalized names."""
    sheet = read_sheet(path, is_header)
    sheet.raise_errors()
    return [(line, {column: format_value(cell) for column, cell in record.items()}) for line, record in sheet.records]


def read_sheet(path: Path, is_header: IsHeader) -> Sheet:
    """Read the table at `path`. `is_header` distinguishes the header from the title rows above it."""
    if not path.is_file():
        raise NotFoundError(f"There is no file {path}.")
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            return _read_delimited(path, is_header)
        case ".xlsx":
            return _read_workbook(path, is_header)
        case ".json" | ".jsonl":
            return _read_json(path)
        case ".parquet":
            return _read_parquet(path, is_header)
    raise UnsupportedError(f"{path} has an unsupported format. Save it as one of: {', '.join(TABLE_SUFFIXES)}.")


def read_arrow(source: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], is_header: IsHeader) -> Sheet:
    """Read the Arrow `batches` of `source`, with the class names that `schema` stores for `ClassLabel` columns."""
    sheet = Sheet(source, [normalize_column_name(name) for name in schema.names], "row")
    if not is_header(sheet.columns):
        raise HeaderNotFoundError(source, [schema.names])
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for column, feature in features.items():
        if column in schema.names and "names" in feature and "_type" in feature:
            sheet.class_names[normalize_column_name(column)] = feature["names"]
    for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
        sheet.add_record(number, row.values())
    return sheet


def create_sheet(source: str, rows: Mapping[int, Mapping[str, object]], unit: str) -> Sheet:
    """Create a sheet from `rows` by number. Its columns are the union of their keys."""
    keys = list(dict.fromkeys(key for row in rows.values() for key in row))
    sheet = Sheet(source, [normalize_column_name(key) for key in keys], unit)
    for number, row in rows.items():
        sheet.add_record(number, map(row.get, keys))
    return sheet


def _read_grid(
    path: Path, lines: Iterator[RawRow], is_header: IsHeader, rejected: list[RawRow], has_fixed_width: bool
) -> Sheet | None:
    """Find the header in `lines`, and read the rows below it. Without one, add the rows tried to `rejected`."""
    titles: list[RawRow] = []
    for header in islice(lines, MAX_TITLE_ROWS + 1):
        if is_header([normalize_column_name(cell) for cell in header.cells]):
            break
        titles.append(header)
    else:
        rejected += titles
        return None
    names = {index: normalize_column_name(cell) for index, cell in enumerate(header.cells) if cell}
    sheet = Sheet(str(path), list(names.values()), title_row_count=sum(any(title.cells) for title in titles))
    first_index = min(names)  # pandas writes its index to the left, without a heading
    skipped: list[list[str]] = [[], list(filter(None, header.cells))]  # empty rows and repeats of the header
    rows = [row for row in lines if row.error or list(filter(None, row.cells)) not in skipped]
    for number, cells, error in check_widths(header.cells, rows) if has_fixed_width else rows:
        unnamed = [cell for index, cell in enumerate(cells) if cell and index > first_index and index not in names]
        if error or unnamed:
            message = error or f"{unnamed[0][:50]!r} is under no heading. Name its column, or remove it"
            sheet.errors.append((number, message))
        elif any(cells[first_index:]):
            sheet.records.append((number, {name: cells[i] if i < len(cells) else "" for i, name in names.items()}))
    return sheet


def _read_delimited(path: Path, is_header: IsHeader) -> Sheet:
    """Read the text file at `path` with the first of `SEPARATORS` that gives a row accepted by `is_header`."""
    lines = io.StringIO(read_text(path), newline="").readlines()
    rejected: list[RawRow] = []
    for separator in SEPARATORS:
        if sheet := _read_grid(path, parse_delimited(lines, separator), is_header, rejected, has_fixed_width=True):
            return sheet
    raise HeaderNotFoundError(path, [line.cells for line in sorted(rejected)])


def _read_workbook(path: Path, is_header: IsHeader) -> Sheet:
    """Read the one worksheet of the xlsx file at `path` that has a row accepted by `is_header`."""
    sheets: dict[str, Sheet] = {}
    rejected: list[RawRow] = []
    try:
        with path.open("rb") as file:
            for title, lines in read_worksheets(file):
                if sheet := _read_grid(path, lines, is_header, rejected, has_fixed_width=False):
                    sheets[title] = sheet
    except (BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise InvalidFileError(f"{path} is not an xlsx workbook ({error}). Save it again.") from error
    if len(sheets) > 1:
        raise InvalidFileError(f"{path} has a table on several sheets: {', '.join(sheets)}. Keep one to a file.")
    if not sheets:
        raise HeaderNotFoundError(path, [line.cells for line in rejected])
    return next(iter(sheets.values()))


def _read_json(path: Path) -> Sheet:
    """Read a JSON list of rows, or one row on each line. A row is an object, or an array with indices as names."""
    unit, values = split_json_rows(path)
    rows: dict[int, Mapping[str, object]] = {}
    errors = []
    array_length = next((len(value) for value in values.values() if isinstance(value, list) and value), 0)
    for number, value in values.items():
        if isinstance(value, dict):
            rows[number] = value
        elif not isinstance(value, list):
            detail = f" ({value})" if isinstance(value, ValueError) else ""
            errors.append((number, f"not a JSON object or array{detail}. Write one for each row"))
        elif len(value) in (0, array_length):
            rows[number] = {str(index): item for index, item in enumerate(value)}
        else:
            errors.append((number, f"has {len(value)} items; expected {array_length}, as in the first row"))
    sheet = create_sheet(str(path), rows, unit)
    sheet.errors += errors
    for index in range(array_length):
        sheet.expand_struct(str(index))
    return sheet


def split_json_rows(path: Path) -> tuple[str, dict[int, object]]:
    """Return the unit that counts the rows, and the value of each row or the `ValueError` that parsing it raised."""

    def try_parse(text: str) -> object:
        """Return the JSON value of `text`, or the `ValueError` that parsing it raises."""
        try:
            return parse_json(text)
        except ValueError as error:
            return error

    text = read_text(path)
    document = try_parse(text)
    if isinstance(document, list) and (not document or isinstance(document[0], dict | list)):
        return "row", dict(enumerate(document, 1))
    lines = {number: line for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()}
    rows = {number: try_parse(line) for number, line in lines.items()}
    if not rows or isinstance(next(iter(rows.values())), dict | list):
        return "line", rows
    if not isinstance(document, ValueError):
        raise InvalidFileError(f"{path} is not a table. Write a list of JSON objects, or one object on each line.")
    if path.suffix.lower() == ".json":
        raise InvalidFileError(f"{path} is not valid JSON: {document}.")
    return "line", rows


def _read_parquet(path: Path, is_header: IsHeader) -> Sheet:
    """Read the Parquet file at `path` in batches, verifying its page checksums."""
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True) as file:
            return read_arrow(str(path), file.schema_arrow, file.iter_batches(BATCH_SIZE), is_header)
    except (OSError, pa.ArrowException) as error:
        raise InvalidFileError(f"{path} is not a Parquet file that can be read ({error}). Save it again.") from error
