"""Resolves the `answer` column, which selects the true candidate of each row."""

from string import ascii_lowercase

from datasets_build.tables.cells import CellError, TableRecord, format_value, split_items
from datasets_build.tables.column_mapping import ColumnGroup, ColumnMapping, TaskColumns
from datasets_build.utils.errors import InvalidFileError, UnsupportedError


def list_options(record: TableRecord, group: ColumnGroup) -> list[str]:
    """Return the candidates in the columns `group` as text. An empty cell keeps its index."""
    return [format_value(item) for column in group for item in split_items(record[column])]


def normalize_code(cell: str) -> str:
    """Return the canonical form of `cell`, an index, letter or boolean: `1.0` → `1`, `(B)` → `b`."""
    return cell.casefold().removesuffix(".0").strip("(). ")


def infer_answer_format(source: str, records: list[TableRecord], task: TaskColumns, mapping: ColumnMapping) -> str:
    """Return `0` or `1` (the first index), `letter` or `text`. Raise unless exactly one format fits the column."""
    group = task.candidate_groups[0]
    column = mapping.sources["answer"]
    rows = [(format_value(record["answer"]), list_options(record, group)) for record in records]
    if all(len(options) < 2 for _, options in rows):
        raise UnsupportedError(
            f"{source} has one candidate in each row, so {column} cannot select one. True/false classification of "
            f"single pairs is an unsupported task. If every pair is true: {mapping.format_option({column: 'note'})}"
        )
    if "answer" in mapping.formats:
        return mapping.formats["answer"]
    fit_counts = {
        name: sum(_find_index(*row, name) is not None for row in rows) for name in ("0", "1", "letter", "text")
    }
    formats = [name for name, count in fit_counts.items() if count == max(fit_counts.values())]
    if formats == ["0", "1"] and mapping.get_source_number(group[0]) == 0:
        return "0"
    if not any(fit_counts.values()):
        raise InvalidFileError(
            f"{source}: {column} is {rows[0][0][:80]!r}; expected a candidate's index, letter or text. "
            f"If it does not select the true candidate: {mapping.format_option({column: 'note'})}"
        )
    if len(formats) > 1:
        meanings = {"0": "an index from 0", "1": "an index from 1", "text": "the candidate's text"}
        options = [f"{text}: {mapping.format_option({column: f'answer:{name}'})}" for name, text in meanings.items()]
        raise InvalidFileError(f"{source}: {column} is ambiguous. State what it holds.\n  " + "\n  ".join(options))
    return formats[0]


def find_answer_index(record: TableRecord, group: ColumnGroup, answer_format: str) -> int:
    """Return the index of the true candidate among the non-empty candidates of `record` in the columns `group`."""
    answer = format_value(record["answer"])
    options = list_options(record, group)
    index = _find_index(answer, options, answer_format)
    if index is not None and not options[index]:
        raise CellError(f"is {answer[:80]!r}, but that candidate is empty")
    if index is None:
        expected = f"index from {answer_format}" if answer_format.isdigit() else answer_format
        raise CellError(f"is {answer[:80]!r}; expected the {expected} of one of {sum(map(bool, options))} candidates")
    return sum(map(bool, options[:index]))


def _find_index(answer: str, options: list[str], answer_format: str) -> int | None:
    """Return the index in `options` that `answer` denotes in `answer_format`, or None."""
    if answer_format == "text":
        return options.index(answer) if answer in options else None
    first_index = int(answer_format == "1")
    indices = range(first_index, first_index + len(options))
    codes = list(ascii_lowercase[: len(options)] if answer_format == "letter" else map(str, indices))
    return codes.index(normalize_code(answer)) if normalize_code(answer) in codes else None
