"""Builds the CSV rows of comparisons and of the matrix."""

from collections.abc import Iterator, Mapping

from benchmarks.comparison.comparisons import Comparison
from benchmarks.comparison.matrix import Matrix, MatrixCell, MatrixColumn
from benchmarks.comparison.pairing import PairedDifference
from benchmarks.estimates import Estimate
from benchmarks.reporting.number_formats import format_row_count, get_sd

CSV_HEADER = [
    *("benchmark", "adapter", "type", "metric", "value", "low", "high"),
    *("baseline", "difference", "difference_low", "difference_high", "p", "p_holm"),
    *("leak", "trained_on_train_split", "training_data_level", "training_data_reason"),
    *("tie_adjusted_value", "rows", "rows_left_out"),
    *("seeds", "sd", "lower_bound"),  # only with grouped seeds or statements
]


def iter_csv_rows(title: str, comparison: Comparison) -> Iterator[list[str]]:
    """Yield a CSV row for each result, type and metric of `comparison`, whose benchmark is called `title`."""
    first_metric = comparison.tested[0]
    for row in comparison.lines:
        adjusted = row.tie_adjusted
        # Each group has a name and, by metric, its estimates, tie-adjusted estimates and differences.
        groups: list[tuple[str, dict[str, Estimate], dict[str, Estimate], Mapping[str, PairedDifference | None]]] = [
            ("", row.metrics, adjusted.metrics, row.gaps),
            ("filtered mean", row.filtered_mean, adjusted.filtered_mean, {first_metric: row.filtered_gap}),
        ]
        for type_name, estimates in row.by_type.items():
            groups.append(
                (type_name, estimates, adjusted.by_type[type_name], {first_metric: row.type_gaps.get(type_name)})
            )
        for group_name, estimates, adjusted_estimates, differences in groups:
            for metric, estimate in estimates.items():
                difference = differences.get(metric)
                cells = [title, row.label, group_name, metric]
                cells += map(_format_number, (estimate.value, estimate.low, estimate.high))
                cells += [comparison.baseline, *_format_numeric_fields(difference)] if difference else [""] * 6
                cells += [row.leak or "", "yes" if row.trained_on_train_split else ""]
                cells += [row.contamination.level, row.contamination.reason]
                cells += [f"{adjusted_estimates[metric].value:.6g}", str(comparison.n), str(comparison.rows_left_out)]
                lower_bound = None if group_name else row.lower_bounds.get(metric)
                cells += map(_format_number, (row.seeds, get_sd(estimate), lower_bound))
                yield cells


def _format_numeric_fields(difference: PairedDifference) -> list[str]:
    """Return each field of `difference` to six significant digits."""
    return [_format_number(value) for _, value in difference]


def _format_number(value: float | None) -> str:
    """Return `value` to six significant digits, or "" for `None`."""
    return "" if value is None else f"{value:.6g}"


def build_matrix_csv_table(matrix: Matrix, intervals: bool, lower_bounds: bool) -> list[list[str]]:
    """Tabulate each cell of `matrix` as its score, marks, any seeds, and optional `intervals` and `lower_bounds`."""
    fields = []
    if any(cell.seeds > 1 for column in matrix.columns for cell in column.cells.values()):
        fields += ["seeds", "sd"]
    if intervals:
        fields += ["low", "high"]
    if lower_bounds:
        fields.append("lower_bound")
    header = ["model"]
    for column in matrix.columns:
        header += [column.title, *(f"{column.title} {name}" for name in ["marks", *fields])]
    table = [header]
    for model in matrix.models:
        row = [model]
        for column in matrix.columns:
            if cell := column.cells.get(model):
                row += [_format_number(cell.value), _describe_marks(cell, column)]
                row += [_format_number(getattr(cell, name)) for name in fields]
            else:
                row += [""] * (2 + len(fields))
        table.append(row)
    return table


def _describe_marks(cell: MatrixCell, column: MatrixColumn) -> str:
    """Return the highlight and footnotes of `cell` in `column` as semicolon-separated phrases."""
    phrases = []
    if cell.best:
        phrases.append("best")
    elif cell.best_clean:
        phrases.append("best clean")
    if cell.gap and cell.gap.significant:
        phrases.append("significant")
    if cell.ties_wrong is not None:
        phrases.append(f"ties at random ({cell.ties_wrong:.6g} with ties as wrong)")
    if column.rows_left_out:
        phrases.append(format_row_count(column.rows, column.rows_left_out))
    phrases.append(f"{cell.contamination.level}: {cell.contamination.reason}")
    return "; ".join(phrases)
