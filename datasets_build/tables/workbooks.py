"""Reads the rows of an xlsx workbook, and finds those whose cells do not hold what a spreadsheet shows."""

import re
from collections.abc import Iterator
from typing import IO

import openpyxl

from datasets_build.tables.cells import convert_value, format_value
from datasets_build.tables.delimited import RawRow

MERGED = re.compile(rb'<mergeCell ref="[A-Z]+(\d+):')
UNCOMPUTED = re.compile(rb'<c r="[A-Z]+(\d+)"(?![^>]* t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')
ERRORS = {
    MERGED: "cells are merged here, so all but the first are empty. Unmerge them and fill each",
    UNCOMPUTED: "a formula has no stored value. Open the workbook in a spreadsheet and save it",
}


def read_worksheets(file: IO[bytes]) -> Iterator[tuple[str, Iterator[RawRow]]]:
    """Yield the title and the rows of each worksheet in `file`."""
    for worksheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
        worksheet.reset_dimensions()  # some programs record too small a size, which would truncate the rows
        with worksheet._get_source() as source:  # openpyxl's streaming mode returns both kinds of cell as empty
            xml = source.read()
        errors = {int(row): error for pattern, error in ERRORS.items() for row in pattern.findall(xml)}
        yield worksheet.title, _convert_rows(worksheet.values, errors)


def _convert_rows(rows: Iterator[tuple[object, ...]], errors: dict[int, str]) -> Iterator[RawRow]:
    """Yield `rows` as text cells, each with its entry in `errors`, by row number."""
    for number, row in enumerate(rows, 1):
        yield RawRow(number, [format_value(convert_value(cell)) for cell in row], errors.get(number, ""))
