"""Formats a board as CSV, JSON and LaTeX, in fragments from which a page assembles its current view."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from benchmarks.reporting.latex import (
    LATEX_BEGIN,
    LATEX_END,
    LATEX_MIDRULE,
    LATEX_ROW_END,
    MAX_ROWS,
    format_latex_cell,
    render_latex_paragraph,
)
from benchmarks.reporting.number_formats import format_p_value
from benchmarks.results.formatting import format_estimate
from benchmarks.tables import Cell, render_csv_table
from leaderboard.boards import Board, Column
from leaderboard.ranking import RankedEntry
from leaderboard.site.columns import get_all_columns, get_default_columns

SUMMARY_FIELDS = {
    "n",
    "ties",
    "metrics",
    "chance",
    "mean_over_types",
    "filtered_mean",
    "by_type",
    "balanced",
    "breakdowns",
}
ESTIMATE_FIELD_BY_SUFFIX = {"": "value", "_low": "low", "_high": "high"}


@dataclass(frozen=True)
class Export:
    """The fragments of one file. static/exports.js joins them as `text` does, for the visible entries."""

    rows: dict[str, str]  # by entry key
    before: str = ""
    after: str = ""
    separator: str = "\n"
    page_head: str = ""
    page_foot: str = ""
    page_size: int | None = None  # rows between `page_head` and `page_foot`; `None` for all

    @property
    def text(self) -> str:
        """The content of the file with all entries."""
        pages = batched(self.rows.values(), self.page_size or len(self.rows), strict=False)
        body = "".join(self.page_head + self.separator.join(page) + self.page_foot for page in pages)
        return self.before + body + self.after


def build_exports(board: Board) -> dict[str, Export]:
    """Return the export of `board` in each format, by file suffix. "all.tex" has the columns of "More metrics"."""
    return {
        "csv": _build_csv(board),
        "json": _build_json(board),
        "tex": _build_latex(board, get_default_columns(board)),
        "all.tex": _build_latex(board, get_all_columns(board)),
    }


def _get_entry_fields(board: Board, entry: RankedEntry) -> dict[str, str | int | float | bool | None]:
    """Return the rank and metadata of `entry` in `board`, which the CSV and JSON exports share."""
    run = entry.run
    result = run.result
    return {
        "rank": entry.rank,
        "entry": entry.label,
        "adapter": result.adapter.name,
        "backbone": result.adapter.backbone,
        "training_data": run.training_data,
        "status": run.status,
        "control": run.is_control,
        "training_data_level": run.contamination.level.value,
        "training_data_reason": run.contamination.reason,
        "best_clean": any(entry is clean for clean in board.ranking.best_clean),
        "caveats": "; ".join(map(str, run.caveats)),
        "level_with_leader": entry.is_tied_with_leader,
        "precision": result.run.precision,
        "cpu_seconds": result.run.cpu_seconds,
        "device_seconds": result.run.device_seconds,
        "hardware": result.run.hardware,
        "url": run.entry.submission.url if run.entry else None,
        "command": run.command,
    }


def _build_json(board: Board) -> Export:
    """Return `board` as one JSON object, with an entry on each line."""
    rows = {}
    for entry in board.ranked_entries:
        result = entry.run.result
        fields = {
            **_get_entry_fields(board, entry),
            **result.model_dump(mode="json", include=SUMMARY_FIELDS),
            "tie_adjusted": entry.tie_adjusted.model_dump(),
            "config": result.adapter.config,
            "gap": entry.difference.model_dump() if entry.difference else None,
        }
        rows[entry.key] = json.dumps(fields)
    header = {
        "format": 2,
        "benchmark": board.benchmark.model_dump(mode="json"),
        "selection": board.selection.title if board.selection else None,
        "metric": board.metric,
        "leader": board.ranking.leader.label if board.ranking.leader else None,
        "best_clean": [entry.label for entry in board.ranking.best_clean],
    }
    members = "".join(f"{json.dumps(name)}: {json.dumps(value)}, " for name, value in header.items())
    return Export(rows, before=f'{{{members}"entries": [\n', after="\n]}\n", separator=",\n")


def _build_csv(board: Board) -> Export:
    """Return `board` as CSV, with one entry per row and metrics as fractions."""
    records = {entry.key: _make_csv_record(board, entry) for entry in board.ranked_entries}
    rows = {key: render_csv_table([list(record.values())]) for key, record in records.items()}
    header = list(records[board.ranked_entries[0].key])
    return Export(rows, before=render_csv_table([header]) + "\n", after="\n")


def _make_csv_record(board: Board, entry: RankedEntry) -> dict[str, str]:
    """Return the CSV cells of `entry` in `board`, by column name."""
    result = entry.run.result
    fields = {"benchmark": board.title, "n": result.n, "ties": result.ties}
    record = {
        name: "" if value is None else str(value) for name, value in (fields | _get_entry_fields(board, entry)).items()
    }
    estimates = {}
    for column in board.columns:
        parts = [column.metric, column.type, "filtered_mean" if column.filtered else None, *(column.breakdown or ())]
        name = "_".join(filter(None, parts))
        estimates[name] = column.get_estimate(result)
    for name, estimate in [*estimates.items(), ("tie_adjusted", entry.tie_adjusted), ("gap", entry.difference)]:
        for suffix, field in ESTIMATE_FIELD_BY_SUFFIX.items():
            record[name + suffix] = f"{getattr(estimate, field):.6g}" if estimate else ""
    record["p_holm"] = f"{entry.difference.p_holm:.6g}" if entry.difference and entry.rank else ""
    return record


def _build_latex(board: Board, columns: Sequence[Column]) -> Export:
    """Return `columns` of `board` as LaTeX that fits an `article` page, with the rank and caveats in each name."""
    headline, *other_columns = columns
    rows = {}
    for entry in board.ranked_entries:
        name = (f"{entry.rank}. " if entry.rank else "") + entry.marked_label
        score = format_estimate(entry.score)
        if entry.has_visible_ties:
            score += f" ({100 * entry.tie_adjusted.value:.2f})"
        estimates = [column.get_estimate(entry.run.result) for column in other_columns]
        values = [f"{100 * estimate.value:.1f}" if estimate else "" for estimate in estimates]
        p_value = format_p_value(entry.difference) if entry.rank else ""
        gap = f"{100 * entry.difference.value:+.2f}" if entry.difference else ""
        cost = f"{entry.run.result.run.compute_seconds:,.1f}"
        rows[entry.key] = _format_latex_row([name, Cell(score, entry.rank == 1), gap, p_value, *values, cost])
    titles = [column.title for column in other_columns]
    header = _format_latex_row(["Entry", headline.title, "Gap", "p", *titles, "Cost"])
    leader = board.ranking.leader
    baseline = f" Gap and p are from a paired test against {leader.label}, with Holm's correction." if leader else ""
    chance = "" if board.ranking.chance is None else f" Chance is {100 * board.ranking.chance:.1f}."
    caption = (
        f"{board.title}: {board.row_count:,} rows. Percent, with 95% intervals.{chance} "
        "Controls, ranks, gaps and values in parentheses are tie-adjusted. Only numbered entries are ranked."
        f"{baseline} Cost is in CPU and GPU seconds. {board.ranking.verdict} {board.caveat}"
    )
    return Export(
        rows,
        after=render_latex_paragraph(caption) + "\n",
        separator="",
        page_head=LATEX_BEGIN + header + LATEX_MIDRULE,
        page_foot=LATEX_END + "\n",
        page_size=MAX_ROWS,
    )


def _format_latex_row(cells: list[str | Cell]) -> str:
    """Return `cells`, escaped, as one row of a LaTeX table."""
    return " & ".join(map(format_latex_cell, cells)) + LATEX_ROW_END
