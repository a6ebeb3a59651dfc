"""Formats the verified results as the page docs/results.md."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from benchmarks.estimates import Estimate
from benchmarks.metrics.stats import Difference
from benchmarks.results.contamination import ContaminationLevel
from benchmarks.results.formatting import format_metric_title
from benchmarks.results.result import Result
from benchmarks.summary import get_headline_metrics
from benchmarks.tables import Cell, render_markdown_table
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.markdown import escape_markdown
from leaderboard.boards import TRIPLET_TYPES, Board, Column
from leaderboard.experiments import Model
from leaderboard.overview import OverviewColumn, group_main_boards, group_rows_by_section, list_rules
from leaderboard.published import check_published_values, load_published_tables
from leaderboard.questions import answer_questions, list_answer_columns, rank_breakdown
from leaderboard.ranking import RankedEntry
from leaderboard.replication import ReplicationCheck, ResultsByExperiment, check_reported_gains, check_reported_values
from leaderboard.reported import load_reported_tables

type TableRows = list[list[str | Cell]]

INTRODUCTION = """# Results

`python -m leaderboard.reproduce --committed` writes this page from the verified entries in `submissions/`. Each entry's
page on [the leaderboard](leaderboard.md) has the command that repeats it.

Values are percentages from fp32 runs on the test split, with 95% intervals in brackets. A model's tie is wrong.
Controls, ranks and gains use the tie-adjusted accuracy, which is the expected accuracy under random tie-breaking. An
empty cell was not run. A value with no mark for its [training data](training-data.md) is clean."""
LEGEND = [
    "| Mark | Meaning |",
    "|---|---|",
    "| **Bold** | The best ranked score, where it is clearly above chance |",
    "| ↳ | An ablation of the entry above it. No rank. |",
    *(
        f"| {level.mark} | {level.description} (`{level}`).{'' if level.is_ranked else ' No rank.'} |"
        for level in ContaminationLevel
        if level.mark
    ),
]
GAINS_NOTE = """Each is the paired difference in points from `clip` on the same backbone, with no correction for
multiple comparisons. RelationCLIP's default [localizer](adapters.md#localizers) is SigLIP 2, so compare with it too."""
TITLE_BY_KIND = {
    "full": "Full datasets",
    "subset": "Fixed subsets, whose scores do not represent the full datasets",
    "synthetic": "Synthetic datasets",
    "multiple-choice": "Multiple choice, which is not comparable with the pair scores above",
}
VG_CONCEPT_COLUMNS = [
    *(Column("accuracy", row_type) for row_type in TRIPLET_TYPES),
    *(Column(metric) for metric in get_headline_metrics(TaskType.RETRIEVE)),
]
PAPER_COLUMNS = [Column("sentence_accuracy"), Column("accuracy", filtered=True), Column("image_to_text_recall@1")]


def format_page(boards: Sequence[Board], results: ResultsByExperiment) -> str:
    """Return the Markdown page for `boards`, with `results` beside the papers' values."""
    hardware = sorted({name for board in boards for name in board.hardware})
    columns_by_kind = group_main_boards(boards)
    columns_by_title = {TITLE_BY_KIND[kind]: columns for kind, columns in columns_by_kind.items() if columns}
    blocks = [
        INTRODUCTION,
        "\n".join(LEGEND),
        f"Hardware: {escape_markdown('; '.join(hardware))}." if boards else "No entry is verified yet.",
        *_iter_question_blocks(boards),
        *_iter_overview_blocks(columns_by_title),
        *_iter_secondary_metric_blocks([*columns_by_kind["full"], *columns_by_kind["subset"]]),
        *_iter_breakdown_blocks(boards),
        *_iter_gain_blocks(columns_by_title),
        *_iter_published_blocks(results),
        *_iter_replication_blocks(results),
    ]
    return "\n\n".join(blocks) + "\n"


def compare_with_committed(new_results: ResultsByExperiment, committed_results: ResultsByExperiment) -> Iterator[str]:
    """Yield a line for each of `new_results` whose headline metrics differ from `committed_results`, then a total."""
    compared_count = equal_count = 0
    for experiment, committed in committed_results.items():
        new = new_results.get(experiment)
        if new is None or new.benchmark.fingerprint != committed.benchmark.fingerprint:
            continue
        compared_count += 1
        actual, expected = _format_headline(new), _format_headline(committed)
        if actual == expected:
            equal_count += 1
        else:
            label = f"{experiment.model.label} on {experiment.benchmark}"
            yield f"{label}: {actual} here, and {expected} on the leaderboard."
    yield f"{equal_count} of the {compared_count} runs that the leaderboard has on the same data give its scores."


def _iter_question_blocks(boards: Sequence[Board]) -> Iterator[str]:
    """Yield the Markdown blocks of the front page's questions that `boards` can answer."""
    if answers_by_question := answer_questions(boards):
        yield "## The three questions"
        items = []
        for question, answers in answers_by_question.items():
            items.append(f"- **{question.text}**")
            for answer in answers:
                selection = f"the {answer.board.selection.title} of " if answer.board.selection else ""
                verdict = escape_markdown(answer.board.ranking.verdict)
                items.append(f"  - {answer.probe.title}, on {selection}{answer.probe.benchmark}: {verdict}")
        yield "\n".join(items)
        yield _format_score_table(list_answer_columns(answers_by_question))


def _iter_overview_blocks(columns_by_title: dict[str, list[OverviewColumn]]) -> Iterator[str]:
    """Yield a heading and a table of headline scores for each item of `columns_by_title`."""
    if columns_by_title:
        yield "## Models by benchmarks"
    for title, columns in columns_by_title.items():
        yield f"### {title}"
        yield _format_score_table(columns)
        if caveats := [f"- `{column.title}`: {column.board.caveat}" for column in columns if column.board.caveat]:
            yield "\n".join(caveats)


def _iter_secondary_metric_blocks(overview_columns: Sequence[OverviewColumn]) -> Iterator[str]:
    """Yield tables of vg-concept by type and as retrieval, and of the other metrics that each dataset's paper uses."""
    vg_concept_pairs = []
    other_pairs = []
    for overview in overview_columns:
        available = overview.board.columns
        if overview.title == "vg-concept":
            vg_concept_pairs += [(overview, column) for column in VG_CONCEPT_COLUMNS if column in available]
        else:
            is_retrieval = "recall" in overview.board.metric
            relevant = [column for column in PAPER_COLUMNS if ("recall" in column.metric) == is_retrieval]
            other_pairs += [(overview, column) for column in relevant if column in available]
    for title, pairs in ("vg-concept by type, and as retrieval", vg_concept_pairs), ("Other metrics", other_pairs):
        if pairs:
            yield f"### {title}"
            yield _format_metric_table(pairs)


def _iter_breakdown_blocks(boards: Sequence[Board]) -> Iterator[str]:
    """Yield a section for each of `boards` whose dataset declares a breakdown."""
    for board in boards:
        if ranked_breakdown := rank_breakdown(board):
            breakdown, columns = ranked_breakdown
            yield f"## {board.benchmark.name} by type and {breakdown.title}"
            yield f"{breakdown.description} {board.caveat}".strip()
            yield _format_score_table(columns)


def _iter_gain_blocks(columns_by_title: dict[str, list[OverviewColumn]]) -> Iterator[str]:
    """Yield a table of gains over the unmodified backbone for each item of `columns_by_title` that has any."""
    rows_by_title = {title: _build_model_rows(columns, _make_gain_cell) for title, columns in columns_by_title.items()}
    if any(rows_by_title.values()):
        yield "## Gains over the plain backbone"
        yield GAINS_NOTE
    for title, rows in rows_by_title.items():
        if rows:
            yield f"### {title}"
            yield render_markdown_table([_build_header(columns_by_title[title]), *rows])


def _iter_published_blocks(results: ResultsByExperiment) -> Iterator[str]:
    """Yield the section that compares `results` with the values of independent evaluations."""
    yield "## Beside independent evaluations"
    for table in load_published_tables():
        rows: TableRows = [["Backbone", "Metric", "Reported", "Measured", "Difference in rows"]]
        for check in check_published_values(table, results):
            measured: str | Cell = ""
            if check.result and check.measured:
                measured = Cell(_format_interval(check.measured), marks=check.result.contamination.level.mark)
            reported = f"{100 * check.reported:.2f}"
            rows.append([check.backbone, check.column.title, reported, measured, check.difference_text])
        yield f"### {table.caption}"
        yield f"For OpenAI's CLIP, as reported in [{escape_markdown(table.source)}]({table.url}). {table.note}"
        yield render_markdown_table(rows)


def _iter_replication_blocks(results: ResultsByExperiment) -> Iterator[str]:
    """Yield the section that compares `results` with the papers' values."""
    yield "## Beside the papers"
    yield "Reported values come from the papers. See [the verdicts' meanings](leaderboard.md#verdicts)."
    if gain_checks := check_reported_gains(results):
        yield "### RelationCLIP's gain over its backbone"
        yield _format_check_table(gain_checks, sign="+")
    unmeasured: list[ReplicationCheck] = []
    for table in load_reported_tables():
        checks = check_reported_values(table, results)
        unmeasured += [check for check in checks if not check.measured]
        if measured := [check for check in checks if check.measured]:
            yield f"### {table.paper.name}, Table {table.table}: {table.caption}"
            yield _format_check_table(measured)
    if unmeasured:
        yield "### Not run"
        yield _format_unmeasured_table(unmeasured)


def _build_header(columns: Sequence[OverviewColumn]) -> list[str | Cell]:
    """Return a header row with the title, sample size and metric of each of `columns`."""
    header: list[str | Cell] = ["Entry"]
    for column in columns:
        metric = "" if column.board.metric == "accuracy" else f", {format_metric_title(column.board.metric)}"
        header.append(f"{column.title} ({column.ranking.sample_size:,} rows{metric})")
    return header


def _build_model_rows(
    columns: Sequence[OverviewColumn], make_cell: Callable[[OverviewColumn, RankedEntry], str | Cell]
) -> TableRows:
    """Return a table row for each model for which `make_cell` gives a non-empty cell in any of `columns`."""
    table_rows: TableRows = []
    rows_by_section = group_rows_by_section([column.ranking for column in columns])
    for parent_row in (row for rows in rows_by_section.values() for row in rows):
        for row in (parent_row, *parent_row.ablations, *parent_row.checkpoints):
            pairs = zip(columns, row.entries, strict=True)
            cells = [make_cell(column, entry) if entry else "" for column, entry in pairs]
            prefix = "↳ " if any(row is ablation for ablation in parent_row.ablations) else ""
            suffix = " (control)" if row.best.run.is_control else ""
            if any(cells):
                table_rows.append([f"{prefix}{row.best.label}{suffix}", *cells])
    return table_rows


def _make_score_cell(column: OverviewColumn, entry: RankedEntry) -> Cell:
    """Return the score of `entry`, in bold if it leads `column` and is above chance."""
    is_best = entry.rank == 1 and column.ranking.beats_chance
    return Cell(_format_interval(entry.score), is_best, entry.run.contamination.level.mark)


def _make_gain_cell(column: OverviewColumn, entry: RankedEntry) -> str | Cell:
    """Return the paired difference of `entry` from its unmodified backbone in `column`, or "" if there is none."""
    base_model = Model.from_run(entry.run).base
    base_entry = next((other for other in column.board.entries if Model.from_run(other.run) == base_model), None)
    if base_entry is None or base_entry.index == entry.index or entry.run.is_control:
        return ""
    gain = column.board.aligned.metrics[0].compute_difference(entry.index, base_entry.index)
    return Cell(_format_interval(gain, sign="+"), marks=entry.run.contamination.level.mark)


def _format_score_table(columns: Sequence[OverviewColumn]) -> str:
    """Return a table of each model's score in `columns`, then the shortcut rules, chance and the best clean entry."""
    rankings = [column.ranking for column in columns]
    chance_levels = ["" if ranking.chance is None else f"{100 * ranking.chance:.2f}" for ranking in rankings]
    best_clean = ["; ".join(entry.label for entry in ranking.best_clean) for ranking in rankings]
    rows = _build_model_rows(columns, _make_score_cell)
    for rule in list_rules(columns):
        scores = [column.board.rule_scores.get(rule) for column in columns]
        rows.append([f"Rule: {rule}", *(_format_interval(score) if score else "" for score in scores)])
    return render_markdown_table(
        [_build_header(columns), *rows, ["Chance", *chance_levels], ["Best clean entry", *best_clean]]
    )


def _format_metric_table(pairs: Sequence[tuple[OverviewColumn, Column]]) -> str:
    """Return a Markdown table with one column for each of `pairs`, which name a board and one of its metrics."""
    columns = {replace(overview, title=f"{overview.title}, {column.title}"): column for overview, column in pairs}

    def make_cell(overview: OverviewColumn, entry: RankedEntry) -> str | Cell:
        estimate = columns[overview].get_estimate(entry.run.result)
        return Cell(_format_interval(estimate), marks=entry.run.contamination.level.mark) if estimate else ""

    rows = _build_model_rows(list(columns), make_cell)
    return render_markdown_table([["Entry", *(overview.title for overview in columns)], *rows])


def _format_check_table(checks: Sequence[ReplicationCheck], sign: str = "") -> str:
    """Return a Markdown table of the reported and measured values of `checks`. `sign` is a format sign option."""
    rows: TableRows = [["Model", "Benchmark", "Metric", "Reported", "Measured", "Verdict"]]
    for check in checks:
        reported = f"{100 * check.reported:{sign}.2f}"
        measured: str | Cell = ""
        if check.measured and check.level:
            measured = Cell(_format_interval(check.measured, sign), marks=check.level.mark)
        rows.append([check.model_label, check.source.benchmark, check.column_title, reported, measured, check.verdict])
    return render_markdown_table(rows)


def _format_unmeasured_table(checks: Sequence[ReplicationCheck]) -> str:
    """Return a Markdown table that counts `checks` by paper and benchmark. The site lists each one."""
    name_by_paper = {table.values[0].paper: table.paper.name for table in load_reported_tables()}
    rows = [["Benchmark", "Paper", "Tables", "Adapters", "Reported values"]]
    ordered = sorted((check.source for check in checks), key=lambda value: (value.paper, value.benchmark))
    for (paper, benchmark), group in groupby(ordered, lambda value: (value.paper, value.benchmark)):
        values = list(group)
        tables = ", ".join(dict.fromkeys(str(value.table) for value in values))
        adapters = ", ".join(dict.fromkeys(value.adapter for value in values))
        rows.append([benchmark, name_by_paper[paper], tables, adapters, str(len(values))])
    return render_markdown_table(rows)


def _format_headline(result: Result) -> str:
    """Return the headline metrics of `result` in percent, separated by slashes."""
    names = get_headline_metrics(result.benchmark.shape)
    return " / ".join(f"{100 * result.metrics[name].value:.2f}" for name in names)


def _format_interval(estimate: Estimate | Difference, sign: str = "") -> str:
    """Return `estimate` as "value [low, high]" in percent. `sign` is a format sign option."""
    return f"{100 * estimate.value:{sign}.2f} [{100 * estimate.low:{sign}.1f}, {100 * estimate.high:{sign}.1f}]"
