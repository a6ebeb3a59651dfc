"""Compares measured values with those that independent evaluations publish, which are in `published.toml`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from benchmarks.estimates import Estimate
from benchmarks.results.result import Result
from datasets_build.utils.record import Record
from leaderboard.boards import Column
from leaderboard.experiments import Experiment, Model
from leaderboard.replication import ResultsByExperiment


class PublishedTable(Record):
    """The figures of one source for `clip` on one benchmark: accuracy on each of `types`, or each of `metrics`."""

    caption: str
    source: str
    url: str
    benchmark: str  # what the source evaluated
    measured_on: str  # the benchmark whose results stand beside it
    note: str
    types: list[str] = []
    metrics: list[str] = []
    values: dict[str, list[float]]  # by backbone, a fraction for each of `columns`

    @property
    def columns(self) -> list[Column]:
        return [*(Column("accuracy", name) for name in self.types), *map(Column, self.metrics)]

    @property
    def is_comparable(self) -> bool:
        return self.benchmark == self.measured_on

    @property
    def experiments(self) -> list[Experiment]:
        """The experiment for each backbone in `values`."""
        return [Experiment(self.measured_on, Model("clip", backbone)) for backbone in self.values]


@dataclass(frozen=True)
class PublishedCheck:
    """A published value of `backbone` in `column`, and the `result` that measures it, if there is one."""

    backbone: str
    column: Column
    reported: float
    result: Result | None
    is_comparable: bool

    @property
    def measured(self) -> Estimate | None:
        return self.column.get_estimate(self.result) if self.result else None

    @property
    def row_difference(self) -> int | None:
        """The measured count of correct rows minus the reported one, or `None` if they cannot be compared."""
        group = self.column.get_group(self.result) if self.result else None
        if not (self.is_comparable and group and self.measured):
            return None
        return round(self.measured.value * group.n) - round(self.reported * group.n)

    @property
    def difference_text(self) -> str:
        """`row_difference` with its sign, or the reason that there is none."""
        if self.row_difference is None:
            return "not comparable" if self.measured else "not run"
        return f"{self.row_difference:+d}" if self.row_difference else "0"


def load_published_tables() -> list[PublishedTable]:
    """Read the tables of `published.toml`."""
    document = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return [PublishedTable(**table) for table in document["tables"]]


def check_published_values(table: PublishedTable, results: ResultsByExperiment) -> list[PublishedCheck]:
    """Pair each value of `table` with its result in `results`, or with `None` if it was not run."""
    return [
        PublishedCheck(backbone, column, value, results.get(experiment), table.is_comparable)
        for (backbone, values), experiment in zip(table.values.items(), table.experiments, strict=True)
        for column, value in zip(table.columns, values, strict=True)
    ]
