"""The stored metric values of a result, with their confidence intervals."""

from typing import Literal

from pydantic import Field

from datasets_build.utils.record import Record


class Estimate(Record):
    """A fraction and its 95% interval."""

    value: float
    low: float
    high: float


class GroupSummary(Record):
    """The metrics of a group of rows, such as those of one type. Each is a mean over rows or queries."""

    n: int  # row count
    ties: int = 0  # rows that are wrong only because of a tie
    metrics: dict[str, Estimate]
    chance: dict[str, float] = {}  # each metric's expected value for random scores
    # Whether the design's row weights apply: false if no stratum has both levels, and `None` without a `balance`.
    balanced: bool | None = Field(default=None, exclude_if=lambda value: value is None)


class FilteredMean(GroupSummary):
    """The macro average over the types that the benchmark's papers keep. `n` counts the rows of those types."""

    types: int  # type count


class Summary(GroupSummary):
    """Every metric that is computed from a result's predictions."""

    mean_over_types: dict[str, Estimate] = {}
    filtered_mean: FilteredMean | None = None
    by_type: dict[str, GroupSummary] = {}
    by: dict[str, GroupSummary] = {}
    # For each of a paired design's `breakdowns`, a summary for each value.
    breakdowns: dict[str, dict[str, GroupSummary]] = Field(default={}, exclude_if=lambda value: not value)
    interval_method: Literal["wilson", "beta"] = "wilson"  # `summarize` sets "beta"; files without it used Wilson's

    def list_breakdowns(self) -> list[tuple[str, str, GroupSummary]]:
        """Return the column, the value and the summary of each group in `breakdowns`."""
        return [(column, *item) for column, groups in self.breakdowns.items() for item in groups.items()]
