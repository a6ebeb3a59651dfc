"""The table model, and its renderers for plain text, Markdown, HTML and CSV. Each escapes the text of every cell."""

import csv
import html
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from datasets_build.utils.markdown import escape_markdown, format_markdown_table, replace_control_characters


@dataclass(frozen=True)
class Cell:
    """A table cell that may be highlighted as the best of its column, and followed by footnote marks such as †."""

    text: str
    is_best: bool = False
    marks: str = ""


type Table = Sequence[Sequence[str | Cell]]  # the header, then the rows
type Block = str | Table  # a paragraph or a table


def to_cell(value: str | Cell) -> Cell:
    """Wrap `value` in a `Cell` unless it is one."""
    return value if isinstance(value, Cell) else Cell(value)


def make_natural_sort_key(text: str) -> str:
    """Return a key for `text` that sorts "epoch 2" before "epoch 10", and 0.25 before 0.5."""
    return re.sub(r"(?<!\d)(?<!\d\.)\d+", lambda digits: digits[0].zfill(20), text.casefold())


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_number = re.fullmatch(r"[+-]?[\d.]+(e[+-]?\d+)?", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text


def render_text_table(table: Table) -> str:
    """Return `table` as aligned columns of plain text, with the best cells in brackets."""
    columns = []
    for column_index, column in enumerate(zip(*table, strict=True)):
        cells = [to_cell(value) for value in column]
        suffixes = [f"]{cell.marks}" if cell.is_best else cell.marks for cell in cells]
        suffix_width = max(map(len, suffixes))  # padding the suffixes aligns the digits
        texts = [
            ("[" if cell.is_best else "") + replace_control_characters(cell.text) + suffix.ljust(suffix_width)
            for cell, suffix in zip(cells, suffixes, strict=True)
        ]
        width = max(map(len, texts))
        texts.insert(1, "─" * width)
        columns.append([text.rjust(width) if column_index else text.ljust(width) for text in texts])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def render_markdown_table(table: Table) -> str:
    """Return `table` as Markdown, with the best cells in bold."""
    return format_markdown_table([[_format_markdown_cell(to_cell(value)) for value in row] for row in table], "--:")


def _format_markdown_cell(cell: Cell) -> str:
    """Return the escaped text of `cell`, in bold if it is the best, followed by its marks."""
    text = escape_markdown(cell.text)
    return (f"**{text}**" if cell.is_best else text) + escape_markdown(cell.marks)


def render_html_table(table: Table) -> str:
    """Return `table` as an HTML element."""
    header = _render_html_row(table[0], "th")
    body = "".join(_render_html_row(row, "td") for row in table[1:])
    return f"<table><thead>{header}</thead><tbody>{body}</tbody></table>"


def _render_html_row(row: Sequence[str | Cell], cell_tag: str) -> str:
    """Return `row` as a `<tr>` element whose cells have the tag `cell_tag`."""
    cells = "".join(f"<{cell_tag}>{html.escape(cell.text + cell.marks)}</{cell_tag}>" for cell in map(to_cell, row))
    return f"<tr>{cells}</tr>"


def render_csv_table(table: Sequence[Sequence[str]]) -> str:
    """Return `table` as CSV with one line for each row, and with formulas escaped."""
    buffer = io.StringIO()
    rows = ([escape_spreadsheet_formula(replace_control_characters(text)) for text in row] for row in table)
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue().rstrip("\n")
