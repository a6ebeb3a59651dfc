"""Converts between rows and the flat records of `metadata.parquet`, and names their columns."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from datasets_build.schema import Caption, Cell, Graph, Row, Triplet
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import Layout, TaskType
from datasets_build.schema.transforms import Transform

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
DEFAULT_LAYOUT = Layout()


class Columns(NamedTuple):
    """The names of the caption and image columns. In a choice, the true candidates' come first."""

    captions: tuple[str, ...]
    images: tuple[str, ...]


def _number_columns(column: str, count: int) -> tuple[str, ...]:
    """Return `count` numbered names for `column`: `caption`, `caption_2`, `caption_3`, ..."""
    return tuple(f"{column}_{number}" if number > 1 else column for number in range(1, count + 1))


@cache
def get_task_columns(task_type: TaskType, true_count: int = 1, false_count: int = 1) -> Columns:
    """Return the columns of `task_type` for `true_count` true and `false_count` false candidates."""
    captions = task_type.caption_columns
    images = task_type.image_columns
    if task_type is TaskType.CHOOSE_CAPTION:
        captions = _number_columns(captions[0], true_count) + _number_columns(captions[1], false_count)
    if task_type is TaskType.CHOOSE_IMAGE:
        images = _number_columns(images[0], true_count) + _number_columns(images[1], false_count)
    return Columns(captions, images)


def get_row_columns(row: Row, task_type: TaskType) -> Columns:
    """Return the column of each caption and image of `row`."""
    return get_task_columns(task_type, row.true_count, row.false_count)


def infer_layout(rows: Sequence[Row]) -> Layout:
    """Return the narrowest layout that holds all of `rows`."""
    return Layout(
        true=max([1, *(row.true_count for row in rows)]),
        false=max([1, *(row.false_count for row in rows)]),
        boxes=any(image.box for row in rows for image in row.images),
        transforms=any(image.transform for row in rows for image in row.images),
    )


@cache
def get_structure_columns(caption_column: str) -> tuple[str, ...]:
    """Return the subject, verb, object, tree and graph columns that belong to `caption_column`."""
    prefix = "" if caption_column in ("sentence", "caption") else f"{caption_column}_"
    return tuple(prefix + part for part in (*Triplet._fields, "tree", "graph"))


@cache
def get_file_column(image_column: str) -> str:
    """Return the file path column of `image_column`. `load_dataset` decodes columns with this suffix as images."""
    return f"{image_column}_file_name"


@cache
def get_box_column(image_column: str) -> str:
    """Return the crop box column of `image_column`, which holds `[left, top, right, bottom]` as JSON."""
    return f"{image_column}_box"


@cache
def get_transform_column(image_column: str) -> str:
    """Return the column of `image_column` that holds its `Transform` as JSON."""
    return f"{image_column}_pixel_transform"


@cache
def get_reserved_columns(task_type: TaskType, layout: Layout = DEFAULT_LAYOUT) -> frozenset[str]:
    """Return the columns that `task_type` and `layout` define. Any other column is read into `Row.extra`."""
    captions, images = get_task_columns(task_type, layout.true, layout.false)
    structures = (name for column in captions for name in get_structure_columns(column))
    boxes = map(get_box_column, images if layout.boxes else ())
    transforms = map(get_transform_column, images if layout.transforms else ())
    return frozenset(["id", "type", *captions, *structures, *map(get_file_column, images), *boxes, *transforms])


@cache
def _get_candidate_columns(task_type: TaskType, layout: Layout) -> dict[str, bool]:
    """Map the stored column of each candidate of a choice to whether that candidate is true."""
    captions, images = get_task_columns(task_type, layout.true, layout.false)
    columns = {TaskType.CHOOSE_CAPTION: captions, TaskType.CHOOSE_IMAGE: tuple(map(get_file_column, images))}.get(
        task_type, ()
    )
    return {column: index < layout.true for index, column in enumerate(columns)}


def row_to_record(row: Row, task_type: TaskType, get_file_name: Callable[[ImageRef], str]) -> dict[str, Cell]:
    """Flatten `row` into cells by column. `get_file_name` returns the stored path of an uncropped image."""
    record: dict[str, Cell] = {"id": row.id, "type": row.type}
    columns = get_row_columns(row, task_type)
    for column, caption in zip(columns.captions, row.captions, strict=True):
        record[column] = caption.text
        triplet = caption.triplet or (None, None, None)
        graph = caption.graph.to_json() if caption.graph else None
        record.update(zip(get_structure_columns(column), (*triplet, caption.tree, graph), strict=True))
    for column, image in zip(columns.images, row.images, strict=True):
        record[get_file_column(column)] = get_file_name(image.uncropped)
        if image.box:
            record[get_box_column(column)] = json.dumps(image.box)
        if image.transform:
            record[get_transform_column(column)] = image.transform.to_json()
    return record | dict(row.extra)


def record_to_row(
    record: Mapping[str, Any],
    task_type: TaskType,
    split: str,
    get_image: Callable[[str], ImageRef],
    layout: Layout = DEFAULT_LAYOUT,
) -> Row:
    """Convert a stored `record` to a row of `split`. `get_image` resolves a stored path.

    The cells of unused candidates are None or absent.
    """
    is_true = _get_candidate_columns(task_type, layout)
    labels = [is_true[column] for column, cell in record.items() if cell is not None and column in is_true]
    true_count = max(1, labels.count(True))
    false_count = max(1, labels.count(False))
    columns = get_task_columns(task_type, true_count, false_count)
    reserved_columns = get_reserved_columns(task_type, layout)

    def read_image(column: str) -> ImageRef:
        """Return the record's image in `column`, with its transform and box."""
        image = get_image(record[get_file_column(column)])
        if layout.transforms and (transform := record.get(get_transform_column(column))):
            image = replace(image, transform=Transform.model_validate_json(transform))
        box = record.get(get_box_column(column)) if layout.boxes else None
        return image.crop(json.loads(box)) if box else image

    return Row(
        id=record["id"],
        captions=tuple(_read_caption(record, column) for column in columns.captions),
        images=tuple(map(read_image, columns.images)),
        type=record.get("type"),
        split=split,
        extra={column: cell for column, cell in record.items() if column not in reserved_columns},
        true_count=true_count,
    )


def _read_caption(record: Mapping[str, Any], column: str) -> Caption:
    """Return the caption in `column` of `record`, with its triplet, tree and graph."""
    *words, tree, graph = map(record.get, get_structure_columns(column))
    triplet = Triplet(*(word or "" for word in words)) if any(words) else None
    return Caption(record[column], triplet, tree or None, Graph.from_json(graph) if graph else None)
