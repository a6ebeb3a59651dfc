"""Rejects a table until the user has assigned every unscored column that could change its task or its images.

A column is judged by its values, so its name and language do not matter.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import count
from pathlib import Path
from string import ascii_lowercase, punctuation
from typing import NamedTuple

from datasets_build.schema import CLASS_REPEAT_COLUMN
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.columns import IMAGE_SUFFIXES
from datasets_build.tables.answers import list_options, normalize_code
from datasets_build.tables.cells import TableRecord, Value, format_value, parse_struct, split_items
from datasets_build.tables.column_mapping import ROLE, ColumnMapping, TaskColumns
from datasets_build.tables.readers import Sheet, normalize_column_name
from datasets_build.tables.rows import ImageFinder
from datasets_build.utils.errors import InvalidFileError

SAMPLE_SIZE = 200
MAX_STRUCT_DEPTH = 5
BOOLEANS = {"0", "1", "-1", "true", "false", "yes", "no", "t", "f", "y", "n"}
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e-?\d+)?")
TOKEN = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+")  # Chinese and Japanese have no spaces
NOTE = re.compile(r"note(_.*|\d*)")
UNSUPPORTED_TASK = "True/false classification is an unsupported task. Keep only the true rows, without this column."


class UnassignedColumnError(InvalidFileError):
    """A table has columns that could change its task, and `--columns` does not assign them."""


class ColumnKind(StrEnum):
    """What an unscored column could be."""

    CAPTION = "further captions"
    IMAGE = "further images"
    ANSWER = "the index of the true candidate"
    MATCH_LABEL = "whether the row's pair is true"
    LABEL = "a class"
    BOX = "a crop box"


class Field(NamedTuple):
    """The non-empty values of a column or of a struct's field, each with its record."""

    column: str
    path: str  # the source column, followed by `.key` inside a struct
    cells: list[tuple[Value, TableRecord]]

    @property
    def sample(self) -> list[tuple[Value, TableRecord]]:
        """Up to `SAMPLE_SIZE` evenly spaced cells."""
        return self.cells[:: len(self.cells) // SAMPLE_SIZE + 1]


class ColumnValidator:
    """Checks the columns of `sheet` that `task` does not score."""

    def __init__(self, sheet: Sheet, task: TaskColumns, mapping: ColumnMapping, finder: ImageFinder) -> None:
        self._sheet = sheet
        self._task = task
        self._mapping = mapping
        self._finder = finder
        self._has_candidates = task.task_type not in (TaskType.RETRIEVE, TaskType.CLASSIFY)

    def validate(self) -> None:
        """Raise `UnassignedColumnError` with the `--columns` value for each possible use of an unassigned column."""
        fields_by_kind: dict[ColumnKind, list[Field]] = {}
        for field, kind in self._classify_fields():
            source = self._mapping.sources[field.column]
            target = self._mapping.requested.get(source, "")
            if not NOTE.fullmatch(target) and (target != source or kind is ColumnKind.MATCH_LABEL):
                fields_by_kind.setdefault(kind, []).append(field)
        if not fields_by_kind:
            return
        task = self._task
        scored = ", ".join(self._mapping.sources[column] for column in task.image_columns + task.caption_columns)
        lines = [f"{self._sheet.source} would be read as {task.task_type} from {scored}, but:"]
        notes = {}
        for kind, fields in fields_by_kind.items():
            example = format_value(fields[0].cells[0][0])[:60]
            lines.append(f"  {', '.join(field.path for field in fields)} could be {kind}, such as {example!r}.")
            lines += [f"    {advice}" for advice in self._suggest_uses(kind, fields)]
            for field in fields:
                source = self._mapping.sources[field.column]
                needs_prefix = kind is ColumnKind.MATCH_LABEL or source == "answer" or ROLE.fullmatch(source)
                notes[source] = f"note_{source}" if needs_prefix else source
        if all(field.column != "label" for field in fields_by_kind.get(ColumnKind.MATCH_LABEL, ())):
            lines.append(f"If the task is as stated, and these are only metadata: {self._mapping.format_option(notes)}")
        raise UnassignedColumnError("\n".join(lines))

    def _classify_fields(self) -> Iterator[tuple[Field, ColumnKind]]:
        """Yield each unscored field that could change the task, with what it could be."""
        used = self._task.used_columns | {CLASS_REPEAT_COLUMN}
        unused = [column for column in self._sheet.columns if column not in used]
        fields = [field for column in unused for field in self._list_fields(column)]
        sizes = [self._count_coordinates(field) for field in fields]
        min_box_size = 1 if sum(size for size in sizes if size < 4) >= 4 else 4
        for field, size in zip(fields, sizes, strict=True):
            if kind := ColumnKind.BOX if size >= min_box_size else self._classify_field(field):
                yield field, kind
        for column in self._list_unconfirmed_captions():
            yield from ((field, ColumnKind.CAPTION) for field in self._list_fields(column))

    def _list_unconfirmed_captions(self) -> list[str]:
        """Return the numbered captions that would count as true although they may be the options of a choice."""
        task = self._task
        mapping = self._mapping
        if task.task_type is TaskType.CHOOSE_CAPTION and not task.has_answer:
            if not any(mapping.sources[column].startswith("caption") for column in task.captions[1]):
                return []
        elif task.task_type is not TaskType.RETRIEVE:
            return []
        return [column for column in task.captions[0][1:] if mapping.sources[column] not in mapping.requested]

    def _list_fields(self, column: str) -> list[Field]:
        """Return `column` as one field or, if it holds structs, one field for each nested key."""
        cells_by_path: dict[str, list[tuple[Value, TableRecord]]] = {}
        for _, record in self._sheet.records:
            pending = deque([(self._mapping.sources[column], record[column])])
            while pending:
                path, value = pending.popleft()
                if path.count(".") < MAX_STRUCT_DEPTH and (struct := parse_struct(value)):
                    pending += [(f"{path}.{normalize_column_name(key)}", item) for key, item in struct.items()]
                elif value and value != "[]":
                    cells_by_path.setdefault(path, []).append((value, record))
        return [Field(column, path, cells) for path, cells in cells_by_path.items()]

    def _classify_field(self, field: Field) -> ColumnKind | None:
        """Return what the values of `field` could be, or None if they are only metadata."""
        codes = {normalize_code(format_value(value)) for value, _ in field.cells}
        role = ROLE.fullmatch(field.column)
        if not role and self._could_be_answer(field, codes):
            return ColumnKind.ANSWER
        if (role and "image" in role[1]) or _is_majority([self._has_other_image(*cell) for cell in field.sample]):
            return ColumnKind.IMAGE
        could_be_match_label = self._could_be_match_label(field, codes)
        is_free_text = not (self._has_candidates or could_be_match_label) and 2 * len(codes) > len(field.cells)
        if role or self._could_be_captions(field, is_free_text):
            return ColumnKind.CAPTION
        if could_be_match_label:
            return ColumnKind.MATCH_LABEL
        if field.column == "label":
            return ColumnKind.LABEL
        return ColumnKind.BOX if re.search(r"(^|_)bbox_(x|y|w|h|width|height)$", field.column) else None

    def _could_be_answer(self, field: Field, codes: set[str]) -> bool:
        """Return whether `field`, with the values `codes`, names a candidate by index, letter, heading or text."""
        task = self._task
        group = tuple(column for group in task.candidate_groups for column in group)
        if not group:
            return False
        options = [list_options(record, group) for _, record in field.sample]
        size = max(map(len, options))
        if size < 2 or task.has_answer:
            return False
        if not self._has_candidates and len(group) == 1 and len(codes) == 1:
            return False
        texts = [format_value(value) for value, _ in field.sample]
        if all(text in row for text, row in zip(texts, options, strict=True)):
            return any(text != row[0] for text, row in zip(texts, options, strict=True))
        if len(codes) == 1 and (self._mapping.declares_negatives or codes <= {"0", "a"}):
            return False
        headings = [self._mapping.sources[column] for column in group]
        stems = {re.sub(r"(_[^_]+|\d+)$", "", heading) for heading in headings}
        if len(stems) == 1 < len(group) and 1 < len(codes) <= size and self._has_candidates:
            return True  # headings such as text_1 and text_2 do not say which is true, so any such column could
        alphabets = (
            map(str, range(size)),
            map(str, range(1, size + 1)),
            ascii_lowercase[:size],
            [*headings, *(part for heading in headings for part in heading.split("_"))]
            if not self._mapping.declares_negatives
            else [],
            BOOLEANS if self._has_candidates else [],
        )
        return any(codes <= set(alphabet) for alphabet in alphabets)

    def _could_be_match_label(self, field: Field, codes: set[str]) -> bool:
        """Return whether `field` could label the pairs of a task without false candidates as true or false."""
        if self._has_candidates:
            return False
        if codes <= BOOLEANS and len(codes) > 1:
            return True
        if self._task.task_type is TaskType.CLASSIFY or len(codes) not in (2, 3):
            return False
        if field.column == "label" or len(codes) == 2 < len(field.cells):
            return True
        image_column = self._task.image_columns[0]  # entailment has three values, which vary within an image
        pairs = {(format_value(record[image_column]), format_value(value)) for value, record in field.cells}
        return len(codes) < len(field.cells) and len(pairs) > len(dict(pairs))

    def _could_be_captions(self, field: Field, is_free_text: bool) -> bool:
        """Return whether most values of `field` are free text, or share a word with their row's captions."""
        columns = tuple(self._task.caption_columns)
        rows = [[_split_words(text) for text in list_options(record, columns) if text] for _, record in field.sample]
        all_captions = {caption for captions in rows for caption in captions}

        def is_caption(item: Value, captions: list[tuple[str, ...]]) -> bool:
            """Return whether `item` could be another caption of the row that has `captions`."""
            words = _split_words(format_value(item))
            if not captions or not words or words in captions or len(words) < min(2, *map(len, captions)):
                return False
            if any(2 * len(words) <= len(caption) and " ".join(words) in " ".join(caption) for caption in captions):
                return False  # a part of the caption, such as its relation
            return is_free_text or words in all_captions or any(set(words) & set(caption) for caption in captions)

        pairs = zip(field.sample, rows, strict=True)
        return _is_majority([any(is_caption(item, row) for item in split_items(value)) for (value, _), row in pairs])

    def _has_other_image(self, value: Value, record: TableRecord) -> bool:
        """Return whether `value` holds or names an image that is not one of the record's."""
        contents = {image.content_hash for image in self._find_images(record)}
        cells = [record[column] for column in self._task.image_columns]
        omits_extensions = isinstance(cells[0], str) and "." not in cells[0]

        def is_other_image(item: str | Path) -> bool:
            """Return whether `item` is an image, or looks like an image path, other than the record's."""
            image = self._finder.find(item)
            if isinstance(image, ImageRef):  # `7` names `7.png` only in a table that omits extensions
                is_path = isinstance(item, Path) or Path(item).suffix or omits_extensions
                return bool(is_path) and image.content_hash not in contents
            if isinstance(item, Path):
                return True
            is_image_path = item.lower().endswith(IMAGE_SUFFIXES) and "://" not in item
            return is_image_path and all(isinstance(cell, str) and Path(cell).stem not in item for cell in cells)

        return any(is_other_image(item) for item in split_items(value) if item and not isinstance(item, list))

    def _count_coordinates(self, field: Field) -> int:
        """Return how many of a box's four coordinates the values of `field` could be: 4, 2, 1 or 0."""
        sizes = []
        for value, record in field.sample:
            text = format_value(value)
            numbers = [abs(float(number)) for number in NUMBER.findall(text)]
            is_numeric = not NUMBER.sub("", text).strip("[](),;'\" \n")
            is_labelled_box = len(numbers) == 4 and not re.search(r"[^\W\d]{7}|/|\w \w", text)  # x=1,y=2,w=3,h=4
            if is_labelled_box or (is_numeric and numbers and len(numbers) % 4 == 0):
                sizes.append(4)
            elif is_numeric and len(numbers) in (1, 2):
                sides = [side for image in self._find_images(record) for side in self._finder.get_size(image.path)]
                sizes.append(len(numbers) if max(numbers) <= 2 * max(sides, default=0) else 0)
            else:
                sizes.append(0)
        return next((size for size in (4, 2, 1) if _is_majority([other == size for other in sizes])), 0)

    def _find_images(self, record: TableRecord) -> list[ImageRef]:
        """Return the valid images in the scored image columns of `record`."""
        items = (item for column in self._task.image_columns for item in split_items(record[column]))
        images = (self._finder.find(item) for item in items if item and not isinstance(item, list))
        return [image for image in images if isinstance(image, ImageRef)]

    def _suggest_uses(self, kind: ColumnKind, fields: Sequence[Field]) -> list[str]:
        """Return a line with the `--columns` value for each way to score `fields`."""
        task = self._task
        sources = self._mapping.sources
        paths = [field.path for field in fields]
        image = task.image_columns[0]
        caption = task.caption_columns[0]
        uses: dict[str, dict[str, str]] = {}
        if kind is ColumnKind.MATCH_LABEL:
            return [UNSUPPORTED_TASK]
        if kind is ColumnKind.ANSWER:
            uses["To select the true candidate by it"] = {paths[0]: "answer"}
        elif kind is ColumnKind.BOX and (len(paths) == 1 or len({field.column for field in fields}) == 1):
            source = sources[fields[0].column]
            uses["To crop to left, top, width, height"] = {source: f"{image}_xywh"}
            uses["To crop to left, top, right, bottom"] = {source: f"{image}_box"}
        elif kind is ColumnKind.BOX and len(paths) >= 4:
            for meaning, keys in {"width, height": "x y w h", "right, bottom": "x0 y0 x1 y1"}.items():
                names = [f"{image}_bbox_{key}" for key in keys.split()]
                uses[f"To crop, if {', '.join(paths[:4])} are left, top, {meaning}"] = dict(
                    zip(paths, names, strict=False)
                )
        elif kind is ColumnKind.CAPTION and task.task_type in (TaskType.RETRIEVE, TaskType.CHOOSE_CAPTION):
            uses["To score as false captions"] = self._assign_numbered_names(paths, "negative_caption")
            if not task.has_answer:
                uses["To score as true captions"] = self._assign_numbered_names(paths, "caption")
        elif kind is ColumnKind.IMAGE and task.task_type is TaskType.CHOOSE_CAPTION:
            uses["To match two and two"] = {paths[0]: "negative_image"}
        elif kind is ColumnKind.IMAGE and task.task_type in (TaskType.RETRIEVE, TaskType.CHOOSE_IMAGE):
            renamed = {} if self._has_candidates else {sources[caption]: "sentence", sources[image]: "pos_image"}
            uses["To score as false images"] = renamed | self._assign_numbered_names(paths, "neg_image")
        elif kind is ColumnKind.LABEL and task.task_type is TaskType.RETRIEVE:
            uses["To classify"] = {sources[column]: f"note_{column}" for column in task.caption_columns}
        return [f"{purpose}: {self._mapping.format_option(targets)}" for purpose, targets in uses.items()]

    def _assign_numbered_names(self, paths: Sequence[str], role: str) -> dict[str, str]:
        """Assign each of `paths` the next name of `role` that no other column has."""
        used_names = {name for name, source in self._mapping.sources.items() if source not in paths}
        first_number = 2 if role == "caption" else 1
        names = (role if number == 1 else f"{role}_{number}" for number in count(first_number))
        return dict(zip(paths, (name for name in names if name not in used_names), strict=False))


def _split_words(text: str) -> tuple[str, ...]:
    """Return the words and numbers of `text` in lower case, or nothing if it has only numbers and identifiers."""
    tokens = tuple(filter(None, (token.strip(punctuation) for token in TOKEN.findall(text.casefold()))))
    return () if all(re.search(r"[\d./_]", token) for token in tokens) else tokens


def _is_majority(flags: Sequence[bool]) -> bool:
    """Return whether at least half of `flags`, and at least one, are true."""
    return any(flags) and 2 * sum(flags) >= len(flags)
