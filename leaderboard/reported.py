"""The values that the papers report, read from `reported.toml`. None was measured by this project."""

import tomllib
from pathlib import Path

from datasets_build.utils.record import Record


class Paper(Record):
    """A paper's citation."""

    name: str
    title: str
    authors: str


class ReportedValue(Record):
    """One cell of a paper's table."""

    paper: str
    table: int
    benchmark: str
    backbone: str
    adapter: str
    setting: str | None = None  # KEY=VALUE, as `--set` takes it
    type: str | None = None  # `None` for all rows
    metric: str = "accuracy"
    value: float  # a fraction, as in a result


class ReportedTable(Record):
    """One table of a paper."""

    paper: Paper
    table: int
    caption: str
    note: str = ""
    values: list[ReportedValue]


def load_reported_tables() -> list[ReportedTable]:
    """Read the papers' tables from `reported.toml`."""
    document = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    tables = []
    for table in document["tables"]:
        values = [ReportedValue(paper=table["paper"], table=table["table"], **cell) for cell in table["values"]]
        tables.append(ReportedTable(**table | {"paper": document["papers"][table["paper"]], "values": values}))
    return tables


def load_reported_values() -> list[ReportedValue]:
    """Read the values of all tables in `reported.toml`."""
    return [value for table in load_reported_tables() for value in table.values]
