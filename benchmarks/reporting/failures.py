"""Draws the rows that one model gets right and another wrong, as the pages of a PDF."""

import textwrap
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from benchmarks.comparison.disagreements import Disagreement, Example
from benchmarks.reporting.plot import STYLE
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.markdown import replace_control_characters

EXAMPLES_PER_PAGE = 6
MAX_CANDIDATES = 4  # images or captions that are drawn for one row
MAX_IMAGE_SIZE = (512, 512)  # in pixels
# In inches.
PAGE_WIDTH = 7.0
HEADING_HEIGHT = 0.7
EXAMPLE_HEIGHT = 1.6
IMAGE_WIDTH = 1.6
MAX_IMAGES_WIDTH = 3.6
MARGIN = 0.1
CHARACTERS_PER_INCH = 14


def save_failures(disagreements: Sequence[Disagreement], path: Path) -> None:
    """Write the examples of `disagreements` to the PDF `path`. One with no example gets a page that says so."""
    with rc_context(STYLE), write_atomically(path) as temporary_path, PdfPages(temporary_path) as pages:
        for disagreement in disagreements:
            for examples in list(batched(disagreement.examples, EXAMPLES_PER_PAGE, strict=False)) or [()]:
                pages.savefig(draw_page(disagreement, examples))


def draw_page(disagreement: Disagreement, examples: Sequence[Example]) -> Figure:
    """Return a page with the heading of `disagreement`, and `examples` from top to bottom."""
    height = HEADING_HEIGHT + EXAMPLE_HEIGHT * len(examples)
    figure = Figure((PAGE_WIDTH, height), dpi=200)
    counts = f"{len(examples)} of {disagreement.row_count:,} such rows"
    heading = [
        _wrap_text(f"Right: {disagreement.correct_label}. Wrong: {disagreement.incorrect_label}.", PAGE_WIDTH - 1),
        _wrap_text(f"{disagreement.benchmark_title}: {counts}.", PAGE_WIDTH - 1),
    ]
    figure.text(MARGIN, height - MARGIN, "\n".join(heading), va="top", transform=figure.dpi_scale_trans)
    for index, example in enumerate(examples):
        _draw_example(figure, example, disagreement.task_type, EXAMPLE_HEIGHT * (len(examples) - 1 - index))
    return figure


def _draw_example(figure: Figure, example: Example, task_type: TaskType, bottom: float) -> None:
    """Draw the images of `example` and, to their right, its text, from `bottom` inches above the edge of `figure`."""
    images = example.images[:MAX_CANDIDATES]
    image_width = min(IMAGE_WIDTH, MAX_IMAGES_WIDTH / len(images))
    page_height = figure.get_figheight()
    for index, image_ref in enumerate(images):
        axes = figure.add_axes(
            (
                (MARGIN + index * image_width) / PAGE_WIDTH,
                (bottom + MARGIN) / page_height,
                (image_width - MARGIN) / PAGE_WIDTH,
                (EXAMPLE_HEIGHT - 3 * MARGIN) / page_height,
            )
        )
        image = image_ref.open()
        image.thumbnail(MAX_IMAGE_SIZE)
        axes.imshow(image)
        axes.set_axis_off()
        if len(images) > 1:
            axes.set_title(_label_candidate(index, example, task_type), fontsize=8, pad=2)

    left = 2 * MARGIN + image_width * len(images)
    lines = [_wrap_text(line, PAGE_WIDTH - left) for line in _list_text_lines(example, task_type)]
    middle = bottom + EXAMPLE_HEIGHT / 2
    figure.text(left, middle, "\n".join(lines), va="center", fontsize=8, transform=figure.dpi_scale_trans)


def _list_text_lines(example: Example, task_type: TaskType) -> list[str]:
    """Return the id and type of `example`, its captions, the count of omitted candidates, and each model's accuracy."""
    lines = [f"Row {example.id}" + (f" ({example.type})" if example.type else "")]
    for index, caption in enumerate(example.captions[:MAX_CANDIDATES]):
        label = _label_candidate(index, example, task_type) if len(example.captions) > 1 else "caption"
        lines.append(f"{label}: {caption}")
    if (omitted_count := max(len(example.captions), len(example.images)) - MAX_CANDIDATES) > 0:
        lines.append(f"{omitted_count:,} more candidates are not shown.")
    lines.append("Correct: " + "; ".join(f"{label} {value:.0%}" for label, value in example.accuracies.items()))
    return lines


def _label_candidate(index: int, example: Example, task_type: TaskType) -> str:
    """Return "true" or "false" for the candidate at `index` of `example` or, in a match, the number of its pair."""
    if task_type is TaskType.MATCH:
        return f"pair {index + 1}"
    return "true" if index < example.true_count else "false"


def _wrap_text(text: str, width: float) -> str:
    """Wrap `text` to `width` inches, and truncate it after two lines."""
    return textwrap.fill(replace_control_characters(text), int(width * CHARACTERS_PER_INCH), max_lines=2)
