"""`conceptbench compare`: prints result tables with paired significance tests."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from datasets_build.utils.console import create_app, run_app
from datasets_build.utils.errors import ConceptBenchError, InvalidArgumentError, InvalidFileError, format_error_list
from datasets_build.utils.log import logger
lazy from benchmarks.comparison.comparisons import compare_tables
lazy from benchmarks.comparison.disagreements import find_disagreements
lazy from benchmarks.comparison.grouping import build_tables
lazy from benchmarks.comparison.matrix import build_matrix
lazy from benchmarks.comparison.model_identity import make_distinct_labels
lazy from benchmarks.reporting.comparison_tables import render_comparisons, render_matrix
lazy from benchmarks.reporting.failures import save_failures
lazy from benchmarks.reporting.plot import save_plot
lazy from benchmarks.results.result import Result, find_result_files
lazy from benchmarks.tables import make_natural_sort_key

app = create_app()

PLOT_SUFFIXES = (".pdf", ".png", ".svg")


class OutputFormat(StrEnum):
    """The values of `--format`."""

    table = "table"
    md = "md"
    csv = "csv"
    latex = "latex"
    json = "json"


@app.command()
def main(
    results: Annotated[list[Path], Argument(help="Result files, or directories of them.")],
    baseline: Annotated[
        str | None, Option(help="The label or result file to test the others against. Default: the first.")
    ] = None,
    output_format: Annotated[OutputFormat, Option("--format", help="The output format.")] = OutputFormat.table,
    as_matrix: Annotated[bool, Option("--matrix", help="Print one table, of models by benchmarks.")] = False,
    by_type: Annotated[
        bool | None,
        Option(help="Add a column for each type to the matrix and the plot. Default: if there is one benchmark."),
    ] = None,
    metric: Annotated[list[str] | None, Option(help="Test this metric where a benchmark has it. Repeatable.")] = None,
    plot: Annotated[Path | None, Option(help="Also plot the scores in this .pdf, .png or .svg file.")] = None,
    group_seeds: Annotated[
        bool, Option("--group-seeds", help="Average the runs whose labels differ only in a seed, as mean ± SD.")
    ] = False,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Rename a model. In OLD, * matches any text. Repeatable.")
    ] = None,
    intervals: Annotated[bool, Option("--intervals", help="Put the 95% interval in every cell.")] = False,
    statements: Annotated[
        bool, Option("--statements", help="State each test in a sentence, with a one-sided bound on the loss.")
    ] = False,
    failures: Annotated[
        Path | None, Option(help="Draw rows that one of two models gets right and the other wrong in this .pdf file.")
    ] = None,
    data_dir: Annotated[Path, Option("--data", help="Where datasets are built, for --failures.")] = Path(),
) -> None:
    """Compare results, with paired differences, 95% intervals and Holm-corrected p-values."""
    if plot and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise InvalidArgumentError(f"--plot is {plot}; expected a file that ends in {', '.join(PLOT_SUFFIXES)}.")
    if failures and failures.suffix.lower() != ".pdf":
        raise InvalidArgumentError(f"--failures is {failures}; expected a file that ends in .pdf.")
    baseline_file = _find_baseline_file(baseline) if baseline else None
    loaded = [Result.load(baseline_file)] if baseline_file else []
    errors = []
    for path in results:
        path_results, path_errors = _load_results(path)
        loaded += _sort_results(path_results)
        errors += path_errors
    if loaded:
        tables = build_tables(loaded, None if baseline_file else baseline, rename or (), group_seeds)
        comparisons = compare_tables(tables, metric or ())
        matrix = build_matrix(comparisons, by_type)
        if plot:
            save_plot(matrix, plot)
            logger.info(f"Wrote {plot}")
        if failures:
            save_failures(find_disagreements(tables, data_dir), failures)
            logger.info(f"Wrote {failures}")
        if as_matrix:
            print(render_matrix(matrix, output_format, intervals, statements))
        else:
            print(render_comparisons(comparisons, output_format, intervals, statements))
    if errors:
        raise InvalidFileError(format_error_list("These could not be compared:", list(dict.fromkeys(errors))))


def _find_baseline_file(baseline: str) -> Path | None:
    """Return the result file if `baseline` is the path of exactly one, or `None` if it must be a label."""
    path = Path(baseline).expanduser()
    files = find_result_files(path) if path.exists() else []
    return files[0] if len(files) == 1 else None


def _load_results(path: Path) -> tuple[list[Result], list[str]]:
    """Return the results at `path` that can be loaded, and an error message for each that cannot."""
    files = find_result_files(path)
    if not files:
        return [], [f"{path} contains no results. `conceptbench run --out {path}` writes some."]
    results = []
    errors = []
    for file in files:
        try:
            results.append(Result.load(file))
        except ConceptBenchError as error:
            errors.append(str(error))
    return results, errors


def _sort_results(results: Sequence[Result]) -> list[Result]:
    """Sort `results` by benchmark and label in natural order, and then by finish time, which numbers equal labels."""
    by_time = sorted(results, key=lambda result: result.run.finished)
    keys = [
        (make_natural_sort_key(result.benchmark.name), make_natural_sort_key(label))
        for result, label in zip(by_time, make_distinct_labels(by_time), strict=True)
    ]
    return [by_time[index] for index in sorted(range(len(by_time)), key=keys.__getitem__)]


if __name__ == "__main__":
    run_app(app)
