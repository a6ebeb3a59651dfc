"""Plots a matrix with its intervals: a parameter sweep as curves, and any other set of models as points."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from benchmarks.comparison.matrix import Matrix, MatrixColumn
from benchmarks.comparison.seeds import SEED_PATTERN
from benchmarks.reporting.comparison_tables import iter_matrix_notes
from benchmarks.reporting.number_formats import format_marks
from benchmarks.results.formatting import format_metric_title
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.markdown import replace_control_characters

type Sweeps = dict[str, list[tuple[float, str]]]  # by sweep name, the x value and the model of each point

MAX_PANEL_COLUMNS = 4
MIN_SWEEP_POINTS = 3  # two models that differ in a number, such as ViT-B-16 and ViT-B-32, are not a sweep
MAX_REFERENCE_LINES = 3  # for the models outside any sweep; with more, all models are drawn as points
# Group 1 is a number. A sign or leading point is part of it unless it follows a word, as in `epoch-3`.
# Versions such as `v1.8` and `1.2.3` match without group 1.
_NUMBER = re.compile(
    r"(?:\bv\d+(?:\.\d+)+|\d+(?:\.\d+){2,})|((?:(?<![^\W_])[-+]?\.?)?\d+(?:\.\d+)?(?:e[-+]?\d+)?)", re.IGNORECASE
)
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def save_plot(matrix: Matrix, path: Path) -> None:
    """Draw `matrix` and write it to `path`, in the format that its suffix names."""
    with rc_context(STYLE), write_atomically(path) as temporary_path:
        draw_matrix(matrix).savefig(temporary_path, format=path.suffix[1:].lower())


def find_sweeps(models: Sequence[str]) -> Sweeps:
    """Group the labels `models` that differ only in one number, other than a seed. A sweep's name has N for it."""
    candidates: dict[str, dict[str, str]] = defaultdict(dict)  # by sweep name, the text of each model's number
    for model in models:
        seed_ends = {match.end() for match in SEED_PATTERN.finditer(model)}
        for match in reversed(list(_NUMBER.finditer(model))):
            if match[1] and match.end() not in seed_ends:
                candidates[f"{model[: match.start()]}N{model[match.end() :]}"][model] = match[1]
    sweeps = {}
    assigned_models: set[str] = set()
    for name, numbers in sorted(candidates.items(), key=lambda candidate: -len(candidate[1])):
        points = sorted((float(number), model) for model, number in numbers.items() if model not in assigned_models)
        has_distinct_values = len({x for x, _ in points}) == len(points)
        if has_distinct_values and len(points) >= MIN_SWEEP_POINTS and not _has_version_numbers(numbers.values()):
            sweeps[name] = points
            assigned_models.update(model for _, model in points)
    return sweeps


def _has_version_numbers(numbers: Iterable[str]) -> bool:
    """Return whether `numbers` include a pair such as 1.9 and 1.10, which no single decimal format produces."""
    fractions = [number.partition(".")[2] for number in numbers]
    has_single_digit = any(len(digits) == 1 for digits in fractions)
    return has_single_digit and any(re.fullmatch(r"\d+0", digits) for digits in fractions)


def draw_matrix(matrix: Matrix) -> Figure:
    """Return a figure with one panel for each column of `matrix`, and its footnotes in the legend."""
    sweeps = find_sweeps(matrix.models)
    sweep_models = {model for points in sweeps.values() for _, model in points}
    other_models = [model for model in matrix.models if model not in sweep_models]
    if len(other_models) > MAX_REFERENCE_LINES:
        sweeps = {}
    row_count = math.ceil(len(matrix.columns) / MAX_PANEL_COLUMNS)
    column_count = math.ceil(len(matrix.columns) / row_count)
    width = max(3 * column_count, 5) if sweeps else 2.4 * column_count + 3
    panel_height = 2.6 if sweeps else 0.3 * len(matrix.models) + 0.9
    note = _wrap_text(" ".join(["With 95% intervals.", *iter_matrix_notes(matrix)]), int(13 * width))
    height = panel_height * row_count + 0.6 + 0.15 * note.count("\n")
    figure = Figure((width, height), dpi=150, layout="constrained")
    panels = list(figure.subplots(row_count, column_count, squeeze=False, sharey=not sweeps).flat)
    for axes, column in zip(panels, matrix.columns, strict=False):
        axes.set_title(_wrap_text(column.title, 28))
        if sweeps:
            _draw_sweeps(axes, column, sweeps, other_models)
            _configure_sweep_axes(axes, column, sweeps)
        else:
            _draw_points(axes, column, matrix.models)
    for axes in panels[len(matrix.columns) :]:
        axes.remove()
    _add_legend(figure, note, max(column_count - 1, 1))
    return figure


def _wrap_text(text: str, width: int) -> str:
    """Replace the control characters of `text`, and wrap it to `width` characters."""
    return textwrap.fill(replace_control_characters(text), width)


def _add_legend(figure: Figure, title: str, column_count: int) -> None:
    """Add one legend below `figure`, with `title` and the distinct labels of all panels in `column_count` columns."""
    handle_by_label = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        list(handle_by_label.values()),
        [textwrap.fill(label.strip(), 50) for label in handle_by_label],
        loc="outside lower center",
        ncols=column_count,
        frameon=False,
        title=title,
    )


def _draw_sweeps(axes: Axes, column: MatrixColumn, sweeps: Sweeps, other_models: Sequence[str]) -> None:
    """Draw the scores in `column` on `axes`: a curve for each of `sweeps`, and a line for each of `other_models`."""
    # Each legend label starts with a space, because matplotlib hides one that starts with an underscore.
    for index, (name, points) in enumerate(sweeps.items()):
        cell_by_x = {x: column.cells[model] for x, model in points if model in column.cells}
        if not cell_by_x:
            continue
        xs = list(cell_by_x)
        values = [100 * cell.value for cell in cell_by_x.values()]
        lows = [100 * cell.low for cell in cell_by_x.values()]
        highs = [100 * cell.high for cell in cell_by_x.values()]
        axes.plot(xs, values, "o-", color=f"C{index}", markersize=4, label=f" {replace_control_characters(name)}")
        axes.fill_between(xs, lows, highs, color=f"C{index}", alpha=0.15, linewidth=0)
        for x, cell in cell_by_x.items():
            axes.annotate(format_marks(cell), (x, 100 * cell.value), (2, 4), textcoords="offset points")
    for index, model in enumerate(other_models, len(sweeps)):
        if reference := column.cells.get(model):
            label = f" {replace_control_characters(model)} {format_marks(reference)}"
            axes.axhline(100 * reference.value, color=f"C{index}", linestyle="--", label=label)
            axes.axhspan(100 * reference.low, 100 * reference.high, color=f"C{index}", alpha=0.08, linewidth=0)
    if column.chance:
        axes.axhline(100 * column.chance, color="grey", linestyle=":", label="chance")


def _configure_sweep_axes(axes: Axes, column: MatrixColumn, sweeps: Sweeps) -> None:
    """Label `axes` for the metric of `column`, and make x logarithmic if `sweeps` span a factor of 100."""
    xs = [x for points in sweeps.values() for x, _ in points]
    if 0 < 100 * min(xs) <= max(xs):
        axes.semilogx()
        axes.xaxis.set_major_formatter("{x:g}")
    else:
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    parameter = re.search(r"([a-z]{2,})[ _=-]?N(?![A-Za-z])", next(iter(sweeps)))  # as in "epoch N"
    axes.set(xlabel=parameter[1] if parameter else "N", ylabel=f"{format_metric_title(column.metric)} (%)")


def _draw_points(axes: Axes, column: MatrixColumn, models: Sequence[str]) -> None:
    """Draw the score in `column` of each of `models` on `axes`, as a point with its interval."""
    for y, model in enumerate(models):
        if cell := column.cells.get(model):
            colour = "C0" if cell.contamination.level.is_ranked else "grey"
            axes.plot([100 * cell.low, 100 * cell.high], [y, y], color=colour)
            axes.plot(100 * cell.value, y, "o", color=colour, markersize=4)
            axes.annotate(format_marks(cell), (100 * cell.high, y), (2, -2), textcoords="offset points")
    if column.chance:
        axes.axvline(100 * column.chance, color="grey", linestyle=":", label="chance")
    axes.set_yticks(range(len(models)), [_wrap_text(model, 44) for model in models])
    axes.set(ylim=(len(models) - 0.5, -0.5), xlabel=f"{format_metric_title(column.metric)} (%)")
    axes.grid(axis="y", alpha=0.2)
