"""Synthetic pairs of images for the two readings of one ambiguous sentence: the counterpart of LAVA."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from datasets_build.builders.scenes.lineup import SceneStyle, draw_lineup
from datasets_build.builders.scenes.templates import TEMPLATES, ReadingPair, Template, TemplateArguments
from datasets_build.schema import Draft, Row
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.utils.console import show_progress

INFO = DatasetInfo(
    name="scenes-ambiguous",
    version="1.0.0",
    shape=TaskType.MATCH,
    description="Synthetic. Drawn pairs of pictures for the two readings of one sentence, in six classes of ambiguity.",
    licence="mit",
    synthetic=True,
    republish="everything",
)
ROWS_PER_CLASS = {"test": 50, "validation": 26, "train": 250}


class PlannedRow(NamedTuple):
    """A row before it is rendered. Both images have the same `style`, so they differ only in the reading."""

    id: str
    split: str
    type: str
    readings: ReadingPair  # in the template's order
    is_reversed: bool  # whether the row lists the second reading first
    style: SceneStyle


def plan_rows() -> list[PlannedRow]:
    """Sample the readings, order and style of every row, with fixed seeds and without rendering."""
    plans = []
    for row_type, templates in TEMPLATES.items():
        for template_index, template in enumerate(templates):
            rng = Random(f"{INFO.name} {row_type} {template_index}")
            split_by_sentence: dict[str, str] = {}
            for split, class_row_count in ROWS_PER_CLASS.items():
                row_count = class_row_count // len(templates)
                samples = _sample_readings(template, split, split_by_sentence, rng)
                reversals = [(index + template_index) % 2 == 1 for index in range(row_count)]
                rng.shuffle(reversals)
                for index, (is_reversed, readings) in enumerate(zip(reversals, samples, strict=False)):
                    style = SceneStyle.sample(rng, len(readings[0].lineup.members))
                    row_id = f"{split}-{row_type}-{template_index * row_count + index:03}"
                    plans.append(PlannedRow(row_id, split, row_type, readings, is_reversed, style))
    return plans


def _sample_readings(
    template: Template, split: str, split_by_sentence: dict[str, str], rng: Random
) -> Iterator[ReadingPair]:
    """Yield readings of `template` for `split` endlessly. `split_by_sentence` keeps a sentence in its first split."""
    while True:
        first, second = template(TemplateArguments.sample(rng))
        if split_by_sentence.setdefault(first.caption.text, split) != split:
            continue
        if rng.random() < 0.5:
            first = first._replace(lineup=first.lineup.flip_horizontally())
            second = second._replace(lineup=second.lineup.flip_horizontally())
        yield first, second


def draw_row(plan: PlannedRow, output_dir: Path) -> Row:
    """Render the two images of `plan` into `output_dir`, and return the row."""
    readings = plan.readings[::-1] if plan.is_reversed else plan.readings
    images = tuple(ImageRef.from_pixels(draw_lineup(reading.lineup, plan.style), output_dir) for reading in readings)
    first, second = readings
    extra = {"people": first.lineup.player_count, "trees_differ": first.caption.tree != second.caption.tree}
    return Row(plan.id, (first.caption, second.caption), images, plan.type, plan.split, extra)


def build(source: Path | None, work: Path) -> Draft:
    """Build `scenes-ambiguous`, rendering its images into `work`. `source` is unused."""
    plans = plan_rows()
    rows = []
    with show_progress(f"Drawing {INFO.name}", len(plans)) as advance:
        for plan in plans:
            rows.append(draw_row(plan, work))
            advance(1)
    return Draft(INFO, rows)
