"""Renders comparisons and matrices as plain text, Markdown, LaTeX, CSV or JSON."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks.comparison.comparisons import Comparison, ComparisonRow
from benchmarks.comparison.matrix import MAX_TYPE_COLUMNS, Matrix, MatrixCell
from benchmarks.comparison.pairing import PairedDifference
from benchmarks.reporting.comparison_csv import CSV_HEADER, build_matrix_csv_table, iter_csv_rows
from benchmarks.reporting.latex import render_latex_paragraph, render_latex_table
from benchmarks.reporting.number_formats import (
    TIE_MARK,
    format_difference,
    format_marks,
    format_p_value,
    format_row_count,
    format_score,
)
from benchmarks.results.contamination import ContaminationLevel
from benchmarks.results.formatting import format_metric_title, make_distinct_titles
from benchmarks.tables import (
    Block,
    Cell,
    Table,
    make_natural_sort_key,
    render_csv_table,
    render_markdown_table,
    render_text_table,
)
from datasets_build.utils.markdown import escape_markdown, replace_control_characters

# For each output format, the renderer of a paragraph and of a table.
_RENDERERS: dict[str, tuple[Callable[[str], str], Callable[[Table], str]]] = {
    "table": (replace_control_characters, render_text_table),
    "md": (escape_markdown, render_markdown_table),
    "latex": (render_latex_paragraph, render_latex_table),
}
_ALWAYS_SHOWN_METRICS = ("accuracy", "sentence_accuracy", "top5_accuracy", "group_score", "summed_margin")  # if present


def render_comparisons(
    comparisons: Sequence[Comparison], output_format: str, intervals: bool = False, statements: bool = False
) -> str:
    """Return the tables of each of `comparisons` in `output_format`.

    `intervals` adds those of the types. `statements` adds each test as a sentence or, in CSV, its lower bound.
    """
    if output_format == "json":
        return json.dumps([comparison.model_dump(mode="json") for comparison in comparisons], indent=1)
    titles = make_distinct_titles([comparison.benchmark for comparison in comparisons])
    titled = list(zip(titles, comparisons, strict=True))
    if output_format == "csv":
        table = [CSV_HEADER, *(row for title, comparison in titled for row in iter_csv_rows(title, comparison))]
        has_seeds = any(row.seeds > 1 for comparison in comparisons for row in comparison.lines)
        column_count = len(CSV_HEADER) if has_seeds or statements else CSV_HEADER.index("seeds")
        return render_csv_table([row[:column_count] for row in table])
    blocks: list[Block] = []
    for title, comparison in titled:
        blocks += _iter_comparison_blocks(title, comparison, intervals)
        if statements:
            blocks += _iter_comparison_statements(title, comparison)
    return _render_blocks(blocks, output_format)


def render_matrix(matrix: Matrix, output_format: str, intervals: bool = False, statements: bool = False) -> str:
    """Return `matrix` as one table in `output_format`.

    `intervals` adds one to each cell. `statements` adds each test as a sentence or, in CSV, its lower bound.
    """
    if output_format == "json":
        return matrix.model_dump_json(indent=1)
    if output_format == "csv":
        return render_csv_table(build_matrix_csv_table(matrix, intervals, statements))
    blocks = list(_iter_matrix_blocks(matrix, output_format, intervals))
    if statements:
        blocks += _iter_matrix_statements(matrix)
    return _render_blocks(blocks, output_format)


def _render_blocks(blocks: Iterable[Block], output_format: str) -> str:
    """Render the paragraphs and tables `blocks` in `output_format`, separated by blank lines."""
    render_paragraph, render_table = _RENDERERS[output_format]
    return "\n\n".join(render_paragraph(block) if isinstance(block, str) else render_table(block) for block in blocks)


def _iter_seed_notes(seed_counts: Iterable[tuple[str, int]]) -> Iterator[str]:
    """Yield the footnote on the run count of each label in `seed_counts`, if any has several runs."""
    distinct_counts = dict.fromkeys(seed_counts)
    if any(count > 1 for _, count in distinct_counts):
        counts = "; ".join(f"{label}: {count}" for label, count in distinct_counts)
        yield f"Means over seeds ({counts}); ± is their SD. Intervals and tests allow for both seeds and rows."


def _format_statement(label: str, baseline: str, title: str, difference: PairedDifference, lower_bound: float) -> str:
    """State the `difference` of `label` from `baseline` in the column `title`, and its one-sided `lower_bound`."""
    verdict = "is not significantly different from"
    if difference.significant:
        verdict = f"is significantly {'better' if difference.value > 0 else 'worse'} than"
    p_value = "< 0.001" if difference.p_holm < 0.001 else f"= {format_p_value(difference)}"
    bound = f"{'gains at least' if lower_bound > 0 else 'loses at most'} {100 * abs(lower_bound):.2f} points"
    return (
        f"{title}: {label} {verdict} {baseline}: {format_difference(difference)} points, p {p_value} (Holm). "
        f"It {bound} (one-sided 95% bound)."
    )


def _iter_comparison_statements(title: str, comparison: Comparison) -> Iterator[str]:
    """Yield a sentence for each model and tested metric of `comparison`, whose benchmark is called `title`."""
    for row in comparison.lines:
        for metric, difference in row.gaps.items():
            subject = f"{title}, {format_metric_title(metric)}"
            yield _format_statement(row.label, comparison.baseline, subject, difference, row.lower_bounds[metric])


def _iter_matrix_statements(matrix: Matrix) -> Iterator[str]:
    """Yield a sentence for each model, benchmark and tested metric of `matrix`."""
    for column in matrix.columns:
        for model, cell in column.cells.items():
            if cell.gap and cell.lower_bound is not None:
                yield _format_statement(model, matrix.baseline, column.title, cell.gap, cell.lower_bound)


def _format_missing_metrics(names: Sequence[str]) -> str:
    """Return the note that the metrics `names` are not tested."""
    return f"{', '.join(names)} is not tested, since not every result has it"


def _iter_contamination_notes(entries: Sequence[ComparisonRow | MatrixCell]) -> Iterator[str]:
    """Yield a footnote for each training-data level among `entries`, with its reasons."""
    for level in ContaminationLevel:
        reasons = sorted({entry.contamination.reason for entry in entries if entry.contamination.level is level})
        if reasons and level is ContaminationLevel.CLEAN:
            yield "No mark of training data: clean."
        elif reasons:
            explanation = level.description if level is ContaminationLevel.UNKNOWN else "; ".join(reasons)
            yield f"{level.mark} {level.capitalize()}{'' if level.is_ranked else ', so not ranked'}: {explanation}."


def iter_matrix_notes(matrix: Matrix) -> Iterator[str]:
    """Yield the footnotes on excluded rows, seeds, ties and training data for the table and the plot of `matrix`."""
    for column in {column.benchmark: column for column in matrix.columns}.values():
        if column.rows_left_out:
            yield f"{column.benchmark}: {format_row_count(column.rows, column.rows_left_out)}."
        if column.missing_metrics:
            yield f"{column.benchmark}: {_format_missing_metrics(column.missing_metrics)}."
    yield from _iter_seed_notes(
        (model, cell.seeds) for column in matrix.columns for model, cell in column.cells.items()
    )
    cells = [cell for column in matrix.columns for cell in column.cells.values()]
    if any(cell.ties_wrong is not None for cell in cells):
        yield f"{TIE_MARK} Has ties, which count as if broken at random."
    yield from _iter_contamination_notes(cells)


def _iter_comparison_blocks(title: str, comparison: Comparison, type_intervals: bool) -> Iterator[Block]:
    """Yield the heading, tables and footnotes of `comparison`, whose benchmark is called `title`."""
    rows = comparison.lines
    row_counts = comparison.type_rows
    largest_types = sorted(row_counts, key=lambda name: -row_counts[name])[:MAX_TYPE_COLUMNS]
    types = sorted(largest_types, key=make_natural_sort_key)
    yield _format_heading(title, comparison)
    yield _build_score_table(comparison, types, type_intervals)
    if len(rows) > 1 and (len(types) > 1 or rows[0].filtered_mean):
        yield _build_type_difference_table(comparison, types)
    if len(row_counts) > len(types):
        yield f"These are the {len(types)} largest of {len(row_counts):,} types. --format csv gives them all."
    if comparison.unweighted_groups:
        yield f"Unweighted, because no stratum has both levels: {', '.join(comparison.unweighted_groups)}."
    if any(_has_ties(comparison, name) for name in _list_shown_metrics(comparison)):
        yield "Differences, types and any filtered mean count ties as if they were broken at random."
    yield from _iter_seed_notes((row.label, row.seeds) for row in rows)
    yield from _iter_contamination_notes(rows)


def _format_heading(title: str, comparison: Comparison) -> str:
    """Return the paragraph above the tables of `comparison`: `title`, row count, chance level and baseline."""
    row_count = format_row_count(comparison.n, comparison.rows_left_out)
    sentences = [f"{title}: {row_count}. Scores in % with 95% intervals."]
    if (chance := comparison.chance.get(comparison.tested[0])) is not None:
        sentences.append(f"Chance is {100 * chance:.2f}.")
    if len(comparison.lines) > 1:
        sentences.append(f"Differences are from {comparison.baseline}.")
    if comparison.missing_metrics:
        sentences.append(f"{_format_missing_metrics(comparison.missing_metrics)}.")
    return " ".join(sentences)


def _list_shown_metrics(comparison: Comparison) -> list[str]:
    """Return the tested metrics of `comparison`, and then those of `_ALWAYS_SHOWN_METRICS` that a result has."""
    others = [name for name in _ALWAYS_SHOWN_METRICS if any(name in row.metrics for row in comparison.lines)]
    return list(dict.fromkeys([*comparison.tested, *others]))


def _has_ties(comparison: Comparison, metric: str) -> bool:
    """Return whether random tie-breaking changes `metric` for any result in `comparison`."""
    return any(row.metrics.get(metric) != row.tie_adjusted.metrics.get(metric) for row in comparison.lines)


def _list_metric_columns(comparison: Comparison) -> list[tuple[str, bool]]:
    """Return each metric column of `comparison` as the metric's name and whether the column is tie-adjusted.

    A tested metric with ties has both columns. For accuracy, the second replaces the equal `accuracy_ties_*` metric.
    """
    names = _list_shown_metrics(comparison)
    if "accuracy" in comparison.tested and _has_ties(comparison, "accuracy"):
        names = [name for name in names if "_ties_" not in name]
    columns = []
    for name in names:
        columns.append((name, False))
        if name in comparison.tested and _has_ties(comparison, name):
            columns.append((name, True))
    return columns


def _format_row_label(row: ComparisonRow) -> str:
    """Return the label of `row`, followed by its training-data mark."""
    return f"{row.label} {row.contamination.level.mark}".strip()


def _build_score_table(comparison: Comparison, types: Sequence[str], type_intervals: bool) -> Table:
    """Tabulate the metrics of each result in `comparison`, its scores on `types`, and its paired differences."""
    first_metric = comparison.tested[0]
    metric_columns = _list_metric_columns(comparison)
    has_filtered_mean = bool(comparison.lines[0].filtered_mean)
    paired_metrics = comparison.tested if len(comparison.lines) > 1 else []

    header = ["adapter"]
    for name, is_adjusted in metric_columns:
        header.append(format_metric_title(f"{name}_ties_random" if is_adjusted else name))
    header += ["filtered mean", *types] if has_filtered_mean else types
    for name in paired_metrics:
        header += [f"Δ {format_metric_title(name)}", "p (Holm)"]

    table = [header]
    for row in comparison.lines:
        cells = [_format_row_label(row)]
        for name, is_adjusted in metric_columns:
            cells.append(format_score((row.tie_adjusted if is_adjusted else row).metrics.get(name), with_interval=True))
        if has_filtered_mean:
            cells.append(format_score(row.tie_adjusted.filtered_mean.get(first_metric), with_interval=True))
        cells += [
            format_score(row.tie_adjusted.by_type.get(name, {}).get(first_metric), type_intervals) for name in types
        ]
        for name in paired_metrics:
            cells += [format_difference(row.gaps.get(name)), format_p_value(row.gaps.get(name))]
        table.append(cells)
    return table


def _build_type_difference_table(comparison: Comparison, types: Sequence[str]) -> Table:
    """Tabulate each result's difference from the baseline of `comparison`, in any filtered mean and on `types`."""
    baseline, *rows = comparison.lines
    table = [["Δ (p, Holm)", *(["filtered mean", *types] if baseline.filtered_mean else types)]]
    for row in rows:
        differences = [row.type_gaps.get(name) for name in types]
        if baseline.filtered_mean:
            differences.insert(0, row.filtered_gap)
        cells = [
            f"{100 * difference.value:+.2f} ({format_p_value(difference)})" if difference else ""
            for difference in differences
        ]
        table.append([_format_row_label(row), *cells])
    return table


def _iter_matrix_blocks(matrix: Matrix, output_format: str, intervals: bool) -> Iterator[Block]:
    """Yield the table of `matrix`, and then its footnotes as they apply to `output_format`."""
    columns = matrix.columns
    table: list[list[str | Cell]] = [["model", *(column.title for column in columns)]]
    table += [
        [model, *(_to_table_cell(column.cells.get(model), intervals) for column in columns)] for model in matrix.models
    ]
    if any(column.chance for column in columns):
        table.append(["chance", *(f"{100 * column.chance:.2f}" if column.chance else "" for column in columns)])
    yield table

    highlight = "brackets" if output_format == "table" else "bold"
    sentences = [f"Accuracy in %, unless another metric is named. The best is in {highlight}."]
    if intervals:
        sentences.append("A 95% interval follows each score.")
    if test_count := sum(bool(cell.gap) for column in columns for cell in column.cells.values()):
        correction = f" after Holm's correction over {test_count:,} tests" if test_count > 1 else ""
        method = f"paired test, p < 0.05{correction}"
        sentences.append(f"* Differs from {matrix.baseline} ({method}).")
    if untested := dict.fromkeys(column.benchmark for column in columns if matrix.baseline not in column.cells):
        sentences.append(f"Not tested, for lack of the baseline: {', '.join(untested)}.")
    yield " ".join(sentences)
    for column in columns:
        best_clean = [model for model, cell in column.cells.items() if cell.best_clean and not cell.best]
        if best_clean and column.type is None:
            yield f"{column.title}: the best with clean training data is {', '.join(best_clean)}."
    yield from iter_matrix_notes(matrix)


def _to_table_cell(cell: MatrixCell | None, with_interval: bool) -> str | Cell:
    """Return the score of `cell` with its highlight and footnote marks, or a dash if the model has no result."""
    if cell is None:
        return "–"
    significance_mark = "*" if cell.gap and cell.gap.significant else ""
    return Cell(format_score(cell, with_interval), cell.best, significance_mark + format_marks(cell))
