"""Combines rankings into an overview table, with a row for each model and its ablations nested under it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from datasets_build.builders import NAMED_SUBSETS
from leaderboard.boards import Board
from leaderboard.ranking import RankedEntry, Ranking
from leaderboard.runs import Caveat, Section


@dataclass(frozen=True)
class OverviewColumn:
    """A column of an overview table: the ranking of `board`."""

    title: str
    board: Board
    is_control: bool = False  # whether `board` is the control dataset of the previous column

    @property
    def ranking(self) -> Ranking:
        return self.board.ranking


@dataclass(frozen=True)
class ModelRow:
    """A row of an overview table: one model's entry in each ranking, or `None` where it was not run."""

    entries: list[RankedEntry | None]
    ablations: list[ModelRow] = field(default_factory=list)
    checkpoints: list[ModelRow] = field(default_factory=list)  # the same method, trained for later columns

    @property
    def best(self) -> RankedEntry:
        """The model's first entry in the highest section that it reaches."""
        return min(filter(None, self.entries), key=lambda entry: entry.run.section)

    @property
    def caveats(self) -> list[Caveat]:
        """The caveats that apply in every column."""
        first, *others = [entry.run.caveats for entry in self.entries if entry]
        return [caveat for caveat in first if all(caveat in caveats for caveats in others)]


def group_rows_by_section(rankings: Sequence[Ranking]) -> dict[Section, list[ModelRow]]:
    """Return the model rows of each non-empty section, in the order of the first of `rankings` that has them."""
    lookups = [{entry.key: entry for entry in ranking.entries} for ranking in rankings]
    keys = dict.fromkeys(key for entry_by_key in lookups for key in entry_by_key)
    row_by_key = {key: ModelRow([entry_by_key.get(key) for entry_by_key in lookups]) for key in keys}
    rows_by_section: dict[Section, list[ModelRow]] = {section: [] for section in Section}
    for row in row_by_key.values():
        run = row.best.run
        parent_row = row_by_key.get(run.ablation_of or "")
        if parent_row and run.verification and parent_row.best.run.verification:
            parent_row.ablations.append(row)
        elif method_row := _find_method_row(row, rows_by_section[Section.RANKED], rankings):
            method_row.checkpoints.append(row)
        else:
            rows_by_section[run.section].append(row)
    return {section: rows for section, rows in rows_by_section.items() if rows}


def _find_method_row(row: ModelRow, candidates: Sequence[ModelRow], rankings: Sequence[Ranking]) -> ModelRow | None:
    """Return the first of `candidates` that has the built-in adapter and backbone of `row`, if `row` nests under it.

    A ranked checkpoint nests if the first of `rankings` lacks it, unless it leads one of them above chance.
    """

    def get_method(model_row: ModelRow) -> tuple[str, str | None] | None:
        run = model_row.best.run
        is_trained = run.entry and run.entry.is_built_in and run.checkpoint
        return (run.adapter_name, run.result.adapter.backbone) if is_trained else None

    if row.entries[0] or not row.best.rank or not get_method(row):
        return None
    for entry, ranking in zip(row.entries, rankings, strict=True):
        if entry and entry.rank == 1 and ranking.beats_chance:
            return None
    return next((other for other in candidates if other.entries[0] and get_method(other) == get_method(row)), None)


def group_main_boards(boards: Sequence[Board]) -> dict[str, list[OverviewColumn]]:
    """Return a column for each main board in `boards`, grouped by `_get_board_kind`."""
    kinds = ("full", "subset", "synthetic", "multiple-choice")
    columns_by_kind: dict[str, list[OverviewColumn]] = {kind: [] for kind in kinds}
    for board in boards:
        if board.is_main:
            columns_by_kind[_get_board_kind(board)].append(OverviewColumn(board.benchmark.name, board))
    return columns_by_kind


def _get_board_kind(board: Board) -> str:
    """Return the group of overview columns that `board` belongs in. No group has both protocols."""
    if board.is_multiple_choice:
        return "multiple-choice"
    return "synthetic" if board.benchmark.synthetic else "subset" if is_subset(board) else "full"


def list_rules(columns: Sequence[OverviewColumn]) -> list[str]:
    """Return the shortcut rules that have a score in any of `columns`."""
    return list(dict.fromkeys(rule for column in columns for rule in column.board.rule_scores))


def is_subset(board: Board) -> bool:
    """Return whether `board` covers only part of a published dataset, and so is not comparable with a paper."""
    return board.benchmark.subset or is_named_subset(board) or bool(board.benchmark.limit)


def is_named_subset(board: Board) -> bool:
    """Return whether the rows of `board` are a committed list, which builds identically on any machine."""
    return board.benchmark.name in NAMED_SUBSETS
