"""Combines comparisons into one table, with models as rows and benchmarks or types as columns.

The field names of the records are the keys of `compare --matrix --format json`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from benchmarks.comparison.comparisons import Comparison, ComparisonRow, ResultEstimates
from benchmarks.comparison.pairing import PairedDifference, apply_holm_correction
from benchmarks.estimates import Estimate
from benchmarks.results.contamination import Contamination, ContaminationLevel
from benchmarks.results.formatting import format_metric_title, make_short_titles
from benchmarks.tables import make_natural_sort_key
from datasets_build.utils.record import Record

MAX_TYPE_COLUMNS = 12  # unless `by_type` is set


class MatrixCell(Estimate):
    """One model's score in one column: its expected value under random tie-breaking."""

    sd: float | None = None  # over seeds, if there are several
    seeds: int
    lower_bound: float | None  # of `gap`: one-sided 95%, not corrected. Types and filtered means have none
    ties_wrong: float | None  # the score with a tie as wrong, if that differs
    best: bool  # among the column's results that are not contaminated
    best_clean: bool
    gap: PairedDifference | None  # from the baseline, Holm-adjusted over all cells of the matrix
    contamination: Contamination
    leak: str | None
    trained_on_train_split: bool


class MatrixColumn(Record):
    """Every model's score in one metric, on a benchmark or on one of its types."""

    title: str
    benchmark: str
    metric: str
    type: str | None
    rows: int  # the count of benchmark rows that every result scored
    rows_left_out: int
    missing_metrics: list[str]
    chance: float | None
    cells: dict[str, MatrixCell]  # by model


class Matrix(Record):
    """The scores of several models on several benchmarks."""

    baseline: str
    models: list[str]
    columns: list[MatrixColumn]


def build_matrix(comparisons: Sequence[Comparison], by_type: bool | None = None) -> Matrix:
    """Combine `comparisons` into a matrix, with one Holm correction over all its cells.

    `by_type` adds a column for each type. It defaults to true for one benchmark with at most `MAX_TYPE_COLUMNS` types.
    """
    is_single_benchmark = len(comparisons) == 1
    if by_type is None:
        by_type = is_single_benchmark and len(comparisons[0].type_rows) <= MAX_TYPE_COLUMNS
    baseline = comparisons[0].baseline
    titles = make_short_titles([comparison.benchmark for comparison in comparisons])
    columns: list[MatrixColumn] = []
    for title, comparison in zip(titles, comparisons, strict=True):
        columns += _build_columns(comparison, title, comparison.baseline == baseline, by_type, is_single_benchmark)
    family = {
        (index, model): cell.gap
        for index, column in enumerate(columns)
        for model, cell in column.cells.items()
        if cell.gap
    }
    for (index, model), difference in apply_holm_correction(family).items():
        cells = columns[index].cells
        cells[model] = cells[model].model_copy(update={"gap": difference})
    models = dict.fromkeys(row.label for comparison in comparisons for row in comparison.lines)
    return Matrix(baseline=baseline, models=list(models), columns=columns)


def _build_columns(
    comparison: Comparison, benchmark_title: str, has_baseline: bool, by_type: bool, is_single_benchmark: bool
) -> Iterator[MatrixColumn]:
    """Yield the columns of `comparison`: each tested metric, the filtered mean and, if `by_type`, each type.

    Cells have differences only if `has_baseline`, that is, if the comparison includes the matrix's baseline.
    """
    rows = comparison.lines

    def build_column(
        title: str,
        metric: str,
        get_estimates: Callable[[ResultEstimates], dict[str, Estimate]],
        differences: Sequence[PairedDifference | None],
        chance: float | None = None,
        type_name: str | None = None,
        has_lower_bounds: bool = False,
    ) -> MatrixColumn:
        """Build the column of `metric` from the estimates that `get_estimates` selects, and their `differences`."""
        estimates = [get_estimates(row.tie_adjusted)[metric] for row in rows]
        best = _find_best_labels(rows, estimates, lambda level: level.is_ranked)
        best_clean = _find_best_labels(rows, estimates, lambda level: level is ContaminationLevel.CLEAN)
        cells = {}
        for row, estimate, difference in zip(rows, estimates, differences, strict=True):
            strict_value = get_estimates(row)[metric].value
            cells[row.label] = MatrixCell(
                **dict(estimate),
                seeds=row.seeds,
                lower_bound=row.lower_bounds.get(metric) if has_lower_bounds else None,
                ties_wrong=None if strict_value == estimate.value else strict_value,
                best=row.label in best,
                best_clean=row.label in best_clean,
                gap=difference if has_baseline else None,
                contamination=row.contamination,
                leak=row.leak,
                trained_on_train_split=row.trained_on_train_split,
            )
        return MatrixColumn(
            title=title.strip(),
            benchmark=benchmark_title,
            metric=metric,
            type=type_name,
            rows=comparison.n,
            rows_left_out=comparison.rows_left_out,
            missing_metrics=comparison.missing_metrics,
            chance=chance,
            cells=cells,
        )

    for metric in comparison.tested:
        title = benchmark_title if metric == "accuracy" else f"{benchmark_title} {format_metric_title(metric)}"
        differences = [row.gaps.get(metric) for row in rows]
        chance = comparison.chance.get(metric)
        yield build_column(title, metric, lambda row: row.metrics, differences, chance, has_lower_bounds=has_baseline)
    first_metric = comparison.tested[0]
    prefix = "" if is_single_benchmark else benchmark_title
    if first_metric in rows[0].filtered_mean:
        differences = [row.filtered_gap for row in rows]
        yield build_column(f"{prefix} filtered mean", first_metric, lambda row: row.filtered_mean, differences)
    types = [type_name for type_name, estimates in rows[0].by_type.items() if first_metric in estimates]
    if by_type and len(types) > 1:
        for type_name in sorted(types, key=make_natural_sort_key):
            differences = [row.type_gaps.get(type_name) for row in rows]
            get_estimates = partial(_get_type_estimates, type_name)
            chance = comparison.type_chance.get(type_name)
            yield build_column(f"{prefix} {type_name}", first_metric, get_estimates, differences, chance, type_name)


def _get_type_estimates(type_name: str, estimates: ResultEstimates) -> dict[str, Estimate]:
    return estimates.by_type[type_name]


def _find_best_labels(
    rows: Sequence[ComparisonRow], estimates: Sequence[Estimate], is_eligible: Callable[[ContaminationLevel], bool]
) -> list[str]:
    """Return the labels with the highest of `estimates`, among the `rows` whose training-data level `is_eligible`."""
    pairs = zip(rows, estimates, strict=True)
    values = {row.label: estimate.value for row, estimate in pairs if is_eligible(row.contamination.level)}
    # Equal scores can differ in the last bit if their rows were summed in another order.
    threshold = max(values.values(), default=0) - 1e-12
    return [label for label, value in values.items() if value >= threshold]
