"""Converts a table's records to rows, and reports what is invalid in each."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

from datasets_build.schema import SPLIT_NAMES, SPLITS, Caption, Graph, Row, Triplet
from datasets_build.schema.decoding import ImageDecodeError, open_image, read_image_size
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType
from datasets_build.schema.transforms import Transform
from datasets_build.storage.columns import IMAGE_SUFFIXES, get_structure_columns, get_transform_column
from datasets_build.tables.answers import find_answer_index
from datasets_build.tables.cells import (
    CellError,
    TableRecord,
    format_value,
    normalize_text,
    parse_struct,
    reject_spreadsheet_error,
    split_items,
    validate_item,
    validate_text,
)
from datasets_build.tables.column_mapping import ColumnGroup, TaskColumns
from datasets_build.tables.delimited import SpacedText

MAX_CANDIDATES = 1000
DECIMAL_COMMA = re.compile(r"^(-?\d+),(?!\d{3}$)(\d+)$")  # 1,234 is ambiguous, and stays invalid
CORNER_KEYS = ("left top right bottom", "xmin ymin xmax ymax", "x0 y0 x1 y1", "x1 y1 x2 y2")
SIZE_KEYS = ("x y w h", "x y width height", "left top width height")
MAP_FIELDS_HINT = "Or map each field: --columns bbox_x=COLUMN.KEY,bbox_y=...,bbox_w=...,bbox_h=..."


class RowError(ValueError):
    """All errors of one record."""


class ImageFinder:
    """Resolves the image paths of a table, relative to `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directories = [directory, *sorted(directory.glob("images/", case_sensitive=False))]
        self.find = cache(self._find)
        self.get_size = cache(read_image_size)

    def _find(self, item: str | Path) -> ImageRef | str:
        """Return the image that `item` names, or an error message. Only the file's header is decoded."""
        if isinstance(item, str) and "://" in item:
            return "is a URL: download it, and give the file's path"
        try:
            files = [item] if isinstance(item, Path) else self._list_files(item.replace("\\", "/"))
            if not files:
                return f"is not a file (paths start from {self._directories[0].resolve()})"
            if len(files) > 1:
                return f"could be {' or '.join(file.name for file in files)}: add the extension"
            with open_image(files[0]):
                return ImageRef.from_file(files[0])
        except ImageDecodeError as error:
            return f"cannot be used: {error.reason}"
        except (OSError, ValueError) as error:
            return f"cannot be read ({getattr(error, 'strerror', None) or error})"

    def _list_files(self, name: str) -> list[Path]:
        """Return the file `name`, or else the files `name` plus an image extension, of the first directory with any."""
        for directory in self._directories:  # Winoground names `images/x.png` as `x`
            if (directory / name).is_file():
                return [directory / name]
            paths = (directory / (name + suffix) for suffix in IMAGE_SUFFIXES)
            if files := [path for path in paths if path.is_file()]:
                return files
        return []


class RowReader:
    """Reads the records of a table with these `columns`. `has_class_names` means that the source declares them."""

    def __init__(
        self, task: TaskColumns, columns: Sequence[str], finder: ImageFinder, answer_format: str, has_class_names: bool
    ) -> None:
        self.repeat_count = 0  # candidates that were dropped because their row repeats them
        self._task = task
        self._finder = finder
        self._answer_format = answer_format
        self._validate_text = str if has_class_names else validate_text
        self._structured = {name for name in task.caption_columns if set(get_structure_columns(name)) & set(columns)}
        # An unquoted separator passes the width check only if the row also omits an optional last cell.
        required = {"answer", *(group[0] for group in task.captions + task.images)}
        pairs = [] if columns[-1] in required else pairwise(columns)
        boxes = (name for group in task.boxes.values() for name in group)
        non_text = {"id", "split", "answer", *task.image_columns, *boxes}
        self._adjacent_columns = [pair for pair in pairs if pair[0] not in non_text]

    def read_rows(self, record: TableRecord, row_id: str, split: str, extra: Mapping[str, str | None]) -> list[Row]:
        """Convert `record` to a row or, in retrieval, to one row per caption. Raise `RowError` if it is invalid."""
        task = self._task
        errors = list(self._check_metadata(record))
        captions = self._read_groups(task.captions, record, self._read_captions, errors)
        images = self._read_groups(task.images, record, self._read_images, errors)
        if errors:
            raise RowError("; ".join(errors))
        all_captions = tuple(caption for group in captions for caption in group)
        all_images = tuple(image for group in images for image in group)
        row_type = normalize_text(format_value(record.get("type", ""))) or None
        split = SPLIT_NAMES[format_value(record["split"]).lower()] if "split" in record else split
        if task.task_type is TaskType.RETRIEVE and len(all_captions) > 1:
            numbered = enumerate(all_captions, 1)
            return [Row(f"{row_id}-{n}", (caption,), all_images, row_type, split, extra) for n, caption in numbered]
        return [Row(row_id, all_captions, all_images, row_type, split, extra, max(len(captions[0]), len(images[0])))]

    def _check_metadata(self, record: TableRecord) -> Iterator[str]:
        """Yield an error message for each shifted cell and each invalid id, split or type of `record`."""
        for column, next_column in self._adjacent_columns:
            if isinstance(record[next_column], SpacedText) and record[column]:
                yield (
                    f"{next_column} starts with a space, so it may be the rest of {column}. "
                    "Put quotes around text with a separator, or remove the space"
                )
        if record.get("id") == "":
            yield "id is empty"
        if (split := format_value(record.get("split", "test"))).lower() not in SPLIT_NAMES:
            yield f"split is {split!r}, not one of {', '.join(SPLITS)}"
        for column in ("id", "type"):
            try:
                reject_spreadsheet_error(format_value(record.get(column, "")))
            except CellError as error:
                yield f"{column} {error}"

    def _read_groups[T: (Caption, ImageRef)](
        self,
        groups: Sequence[ColumnGroup],
        record: TableRecord,
        read: Callable[[str, TableRecord], list[T]],
        errors: list[str],
    ) -> list[list[T]]:
        """Return the items of each of `groups` (in a choice: the true and the false ones), and append to `errors`."""
        task = self._task
        error_count = len(errors)
        item_lists: list[list[T]] = []
        for group in groups:
            items: list[T] = []
            group_error_count = len(errors)
            for column in group:
                try:
                    items += read(column, record)
                except CellError as error:
                    errors.append(f"{column} {error}")
            if not items and len(errors) == group_error_count:
                errors.append(f"{group[0]} is empty")
            if len(items) > 1 and group not in task.candidate_groups:
                errors.append(f"{group[0]} is a list, where this task takes one")
            item_lists.append(items)
        if len(errors) > error_count or groups != task.candidate_groups or task.task_type is TaskType.RETRIEVE:
            return item_lists
        if task.has_answer:
            try:
                true_item = item_lists[0].pop(find_answer_index(record, groups[0], self._answer_format))
            except CellError as error:
                errors.append(f"answer {error}")
                return item_lists
            item_lists = [[true_item], item_lists[0]]
            if not item_lists[1]:
                errors.append("has no false candidate")
        distinct = [_remove_duplicates(items) for items in item_lists]
        count = sum(map(len, distinct))
        self.repeat_count += sum(map(len, item_lists)) - count
        if count > MAX_CANDIDATES:
            errors.append(f"has {count:,} candidates; the limit is {MAX_CANDIDATES:,}")
        return distinct

    def _read_captions(self, column: str, record: TableRecord) -> list[Caption]:
        """Return the captions in `column` of `record`, with their triplet, tree and graph."""
        items = [validate_item(item) for item in split_items(record[column]) if item]
        texts = [normalize_text(self._validate_text(item)) for item in items]
        if column not in self._structured:
            return [Caption(text) for text in texts]
        parts = [reject_spreadsheet_error(format_value(record.get(name, ""))) for name in get_structure_columns(column)]
        *words, tree, graph = parts
        if len(texts) > 1 and any(parts):
            raise CellError("is a list, so one triplet, tree or graph cannot describe it. Use numbered columns")
        if tree and not (tree.startswith("(") and tree.count("(") == tree.count(")")):
            raise CellError("has a tree that is not a bracketed tree such as (S (NP ...) (VP ...))")
        triplet = Triplet(*words) if any(words) else None
        parsed_graph = _parse_graph(graph) if graph else None
        return [Caption(text, triplet, tree or None, parsed_graph) for text in texts]

    def _read_images(self, column: str, record: TableRecord) -> list[ImageRef]:
        """Return the images in `column` of `record`, with the column's transform and box if it has them."""
        images = []
        for item in map(validate_item, filter(None, split_items(record[column]))):
            image = self._finder.find(item)
            if isinstance(image, str):
                raise CellError(image if isinstance(item, Path) else f"{item[:200]!r} {image}")
            images.append(image)
        if transform := format_value(record.get(get_transform_column(column), "")):
            images = [replace(image, transform=_parse_transform(transform)) for image in images]
        group = self._task.boxes.get(column, ())
        cells = [DECIMAL_COMMA.sub(r"\1.\2", format_value(record[name])) for name in group]
        text = ", ".join(cells).strip(", ")
        if not text:
            return images
        box = _parse_box(text, group[0])
        for image in images:
            width, height = self._finder.get_size(image.path)
            if box[0] >= width or box[1] >= height or min(box[2:]) <= 0:
                raise CellError(f"has the box {text}, which lies outside its {width} × {height} pixels")
        try:
            return [image.crop(box) for image in images]
        except ImageDecodeError as error:
            raise CellError(f"cannot be cropped: {error.reason}") from error


def _remove_duplicates[T: (Caption, ImageRef)](items: Sequence[T]) -> list[T]:
    """Return `items` without duplicates. A duplicate has the same score, and would only lower the chance level."""
    if len(items) < 2:
        return list(items)
    distinct: dict[object, T] = {}
    for item in items:
        distinct.setdefault(item.digest if isinstance(item, ImageRef) else item, item)
    return list(distinct.values())


def _parse_box(text: str, box_column: str) -> list[float]:
    """Parse `text` to left, top, right, bottom. A struct's keys determine the box format, or else `box_column` does."""
    has_corners = box_column.endswith(("_box", "_x0"))
    parts = re.findall(r"[^][()\s,;'\"]+", text)
    if struct := parse_struct(text):
        fields = {key.lower().replace("_", ""): str(value) for key, value in struct.items()}
        keys = next((keys for keys in CORNER_KEYS + SIZE_KEYS if fields.keys() == set(keys.split())), None)
        if keys is None:
            expected = "; ".join(SIZE_KEYS + CORNER_KEYS)
            raise CellError(
                f"has a box with the keys {', '.join(struct)[:100]}; expected one of: {expected}. {MAP_FIELDS_HINT}"
            )
        has_corners = keys in CORNER_KEYS
        parts = [fields[key] for key in keys.split()]
    elif box_column.endswith("bbox"):
        raise CellError(f"has the box {text[:100]}; expected a struct, as in the other rows")
    try:
        left, top, third, fourth = numbers = [float(part) for part in parts]
    except ValueError as error:
        raise CellError(f"has the box {text[:100]}, which is not four numbers") from error
    if not all(map(math.isfinite, numbers)) or max(numbers) <= 1:
        raise CellError(f"has the box {text}, which is not in pixels")
    return numbers if has_corners else [left, top, left + third, top + fourth]


def _parse_transform(text: str) -> Transform:
    """Parse the JSON `text` of a `_pixel_transform` column."""
    try:
        return Transform.model_validate_json(text)
    except ValueError as error:
        raise CellError(f'has the pixel transform {text[:100]}; expected one such as {{"mirror":true}}') from error


def _parse_graph(text: str) -> Graph:
    """Parse the JSON `text` as a graph. Raise `CellError` if a node or an edge is invalid."""
    message = 'has a graph that is not a graph such as {"nodes": ["run", "0", "dog"], "edges": [[0, 1], [1, 2]]}'
    try:
        nodes, edges = graph = Graph.from_json(text)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise CellError(message) from error
    has_valid_edges = all(isinstance(end, int) and 0 <= end < len(nodes) for edge in edges for end in edge)
    if not (has_valid_edges and nodes and all(isinstance(node, str) for node in nodes)):
        raise CellError(message)
    return graph
