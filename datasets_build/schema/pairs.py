"""Groups the rows of a paired design, and validates them against it."""

from collections import defaultdict
from collections.abc import Sequence

from datasets_build.schema import Row
from datasets_build.schema.manifest import PairedDesign
from datasets_build.utils.balance import is_base_weight
from datasets_build.utils.errors import InvalidFileError


def get_design_labels(row: Row, design: PairedDesign) -> list[str]:
    """Return the values of `row` in `design.pair` and then in `design.label_columns`. None may be empty."""
    columns = design.pair, *design.label_columns
    if empty_columns := [column for column in columns if row.extra.get(column) in (None, "")]:
        raise InvalidFileError(f"Row {row.id} has no value in {empty_columns[0]}, a column of the dataset's design.")
    if design.balance and (name := design.balance.weight) and not is_base_weight(str(row.extra[name])):
        raise InvalidFileError(f"Row {row.id} has {name} = {row.extra[name]!r}; expected a finite positive number.")
    return [str(row.extra[column]) for column in columns]


def group_pairs(rows: Sequence[Row], design: PairedDesign) -> list[list[Row]]:
    """Partition `rows` by `design.pair`. Raise `InvalidFileError` unless they conform to `design`."""
    rows_by_pair = defaultdict(list)
    for row in rows:
        rows_by_pair[get_design_labels(row, design)[0]].append(row)
    for pair, members in rows_by_pair.items():
        prefix = f"The rows with {design.pair} = {pair} ({', '.join(row.id for row in members[:3])})"
        texts = [[caption.text for caption in row.captions] for row in members]
        if [len(row_texts) for row_texts in texts] != [2, 2] or texts[0] != texts[1][::-1]:
            raise InvalidFileError(f"{prefix} must be 2 rows with the same 2 captions and opposite answers.")
        if len({(row.type, *get_design_labels(row, design)) for row in members}) > 1:
            raise InvalidFileError(f"{prefix} must be equal in {', '.join(['type', *design.label_columns])}.")
    if design.balance and len(levels := {str(row.extra[design.balance.level]) for row in rows}) > 2:
        raise InvalidFileError(f"{design.balance.level} has {len(levels)} distinct values; expected at most 2.")
    return list(rows_by_pair.values())
