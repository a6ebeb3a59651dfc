"""Splits CSV and TSV text into cells, and finds the rows whose cells may have shifted or merged."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

SEPARATORS = ",;\t|"


class RawRow(NamedTuple):
    """One row of a file: the number of its first line, its cells and its syntax error, if any."""

    number: int
    cells: list[str]
    error: str = ""


class SpacedText(str):
    """An unquoted cell with a space before it and none after it, in a row where another cell has no space before it."""

    __slots__ = ()


def parse_delimited(lines: Sequence[str], separator: str) -> Iterator[RawRow]:
    """Parse `lines` as CSV with the delimiter `separator`."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        start = reader.line_num
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            message = f'a quotation mark is misplaced ({error}). Write "" for one inside quotes'
            if len(lines[start]) > csv.field_size_limit():
                message = f"a cell exceeds the limit of {csv.field_size_limit():,} characters. Shorten it"
            yield RawRow(start + 1, [], message)
            continue
        if reader.line_num > start + 1 and _has_unbalanced_quote(cells, separator):
            message = (
                f"a quotation mark opens a cell that runs to line {reader.line_num}, and may have merged these rows. "
                'Write "" for a mark inside quotes, or remove the line break from the text'
            )
            yield RawRow(start + 1, [], message)
        else:
            yield RawRow(start + 1, _strip_cells(cells, "".join(lines[start : reader.line_num]), separator))


def check_widths(header: Sequence[str], rows: Sequence[RawRow]) -> Iterator[RawRow]:
    """Yield `rows`, with an error on each whose cell count is not that of `header`. All may end in extra separators."""
    width = max(position for position, name in enumerate(header, 1) if name)
    max_width = max(len(header), min((len(row.cells) for row in rows if row.cells), default=0))
    for row in rows:
        if any(row.cells[width:]) or len(row.cells) > max_width:
            yield row._replace(error=f"more cells than the header's {width}. Put quotes around text with a separator")
        elif len(row.cells) < width and not row.error:
            yield row._replace(error=f"fewer cells than the header's {width}. Keep the separator of an empty cell")
        else:
            yield row


def _has_unbalanced_quote(cells: Sequence[str], separator: str) -> bool:
    """Return whether the lines of one of `cells` have as many `separator`s as separate rows would."""
    for position, cell in enumerate(cells):
        counts = [line.count(separator) for line in re.split(r"\r\n?|\n", cell)]
        if len(counts) > 1:
            first, *middle, last = counts
            if len(cells) - 1 in middle or (last == position and first >= len(cells) - 1 - position):
                return len(cells) > 1
    return False


def _strip_cells(cells: Sequence[str], text: str, separator: str) -> list[str]:
    """Strip the `cells` that were parsed from `text`, and mark those that are `SpacedText`."""
    stripped = [cell.strip() for cell in cells]
    if separator in ",;" and f"{separator} " in text:
        fields = re.sub(r'"[^"]*"', '"', text).split(separator)
        if len(fields) == len(cells) and any(field[:1].strip(' "\r\n') for field in fields[1:]):
            for index in range(1, len(cells)):
                if stripped[index] and fields[index].startswith(" ") and not fields[index].rstrip("\r\n").endswith(" "):
                    stripped[index] = SpacedText(stripped[index])
    return stripped
