"""Maps a table's column names to canonical ones, and derives the task from them."""

import re
import shlex
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from datasets_build.schema.manifest import TaskType
from datasets_build.storage.columns import IMAGE_SUFFIXES, get_structure_columns, get_transform_column
from datasets_build.tables.readers import normalize_column_name
from datasets_build.utils.errors import InvalidArgumentError

ROLE = re.compile(r"(sentence|caption|negative_caption|image|pos_image|neg_image|negative_image)s?(?:_?(\d{1,3}))?")
FORMATS = re.compile(r"[^:]+|answer:(0|1|text)|(negative_)?caption[^:]*:(lines|text)")
BOX_COLUMN_PATTERNS = (
    ("{}_box",),
    ("{}_xywh",),
    *(
        tuple(f"{prefix}bbox_{key}" for key in keys.split())
        for prefix in ("{}_", "")
        for keys in ("x y w h", "x y width height", "x0 y0 x1 y1")
    ),
    ("{}_bbox",),
    ("bbox",),
)
WEBDATASET_KEY = "_key_"
TASK_COLUMNS_HELP = """\
  choose the image: sentence, pos_image, neg_image; or sentence, image_0, image_1, ..., answer
  choose the caption: image, caption, negative_caption; or image, caption_0, caption_1, ..., answer
  match two and two: caption_0, caption_1, image_0, image_1
  retrieve: image, caption
  classify: image, label"""

type ColumnGroup = tuple[str, ...]  # the columns that together fill one of a task type's columns


@dataclass(frozen=True)
class TaskColumns:
    """A table's task. `captions` and `images` have a group for each caption and image column of `task_type`.

    With `has_answer`, all candidates share one group, and the column `answer` selects the true one.
    """

    task_type: TaskType
    captions: tuple[ColumnGroup, ...]
    images: tuple[ColumnGroup, ...]
    boxes: Mapping[str, ColumnGroup]  # by image column
    has_answer: bool = False

    @property
    def caption_columns(self) -> list[str]:
        """The columns of all caption groups."""
        return [column for group in self.captions for column in group]

    @property
    def image_columns(self) -> list[str]:
        """The columns of all image groups."""
        return [column for group in self.images for column in group]

    @property
    def candidate_groups(self) -> tuple[ColumnGroup, ...]:
        """The groups that may hold more than one item."""
        if self.task_type is TaskType.CHOOSE_IMAGE:
            return self.images
        return self.captions if self.task_type in (TaskType.CHOOSE_CAPTION, TaskType.RETRIEVE) else ()

    @property
    def used_columns(self) -> set[str]:
        """Every name that has a meaning in this task, whether or not the table has such a column."""
        structures = (name for column in self.caption_columns for name in get_structure_columns(column))
        boxes = (name for group in self.boxes.values() for name in group)
        images = (*self.image_columns, *map(get_transform_column, self.image_columns))
        answer = ["answer"] if self.has_answer else []
        return {"id", "type", "split", *self.caption_columns, *images, *structures, *boxes, *answer}


class ColumnMapping:
    """The canonical name of each of `source_columns`, given the `requested` names from `parse_columns`."""

    def __init__(self, source_columns: Sequence[str], requested: Mapping[str, str]) -> None:
        self.requested = requested
        self.defaults = _get_default_targets(source_columns, requested)
        targets = self.defaults | dict(requested)
        targets = {source: target for source, target in targets.items() if source in source_columns}
        self.formats = dict(target.split(":") for target in targets.values() if ":" in target)  # by canonical name
        names = {source: _rename_file_name_suffix(target.partition(":")[0]) for source, target in targets.items()}
        mapped_names = set(names.values())
        used_names = {*mapped_names, *(source for source in source_columns if source not in names)}
        for source in source_columns:
            if source not in names:
                is_kept = source == _rename_file_name_suffix(source) and source not in mapped_names
                names[source] = source if is_kept else find_unused_name(_rename_file_name_suffix(source), used_names)
                used_names.add(names[source])
        self.sources = {names[source]: source for source in source_columns}  # by canonical name
        if WEBDATASET_KEY in source_columns and names.get("txt", "").startswith(("caption", "negative_caption")):
            self.formats.setdefault(names["txt"], "lines")
        # An `answer` column that the user did not map does not override a column that is named as a negative.
        self.declares_negatives = any(source.startswith("neg") and ROLE.fullmatch(source) for source in source_columns)
        self.has_answer = "answer" in names.values() and (
            self.sources["answer"] in requested or not self.declares_negatives
        )

    def format_option(self, targets: Mapping[str, str]) -> str:
        """Return the `--columns` option that extends the requested one with `targets`, by source column."""
        pairs = {**self.requested, **targets}.items()
        return "--columns " + shlex.quote(",".join(f"{target}={source}" for source, target in pairs))

    def find_tasks(self) -> list[TaskColumns]:
        """Return the tasks that the columns fit. Retrieval and classification fit only if no other does."""
        columns = list(self.sources)
        columns_by_role: dict[str, list[tuple[int, str]]] = {}
        for column in columns:
            if match := ROLE.fullmatch(column):
                role = match[1].replace("negative_image", "neg_image")
                columns_by_role.setdefault(role, []).append((int(match[2] or -1), column))

        def get_group(*roles: str) -> ColumnGroup:
            """Return the columns of `roles`, each role's in numeric order."""
            return tuple(column for role in roles for _, column in sorted(columns_by_role.get(role, [])))

        def get_single_column(role: str) -> ColumnGroup:
            """Return the unnumbered or the only column of `role`, or an empty group."""
            return (role,) if role in columns else get_group(role) if len(get_group(role)) == 1 else ()

        def get_numbers(role: str) -> list[int]:
            """Return the sorted numeric suffixes of the columns of `role`, with -1 for an unnumbered one."""
            return sorted(number for number, _ in columns_by_role.get(role, []))

        def create_tasks(
            *layouts: tuple[TaskType, tuple[ColumnGroup, ...], tuple[ColumnGroup, ...]],
        ) -> list[TaskColumns]:
            """Return a task for each (task type, caption groups, image groups) of `layouts` without an empty group."""
            tasks = [
                TaskColumns(task_type, texts, images, {}) for task_type, texts, images in layouts if all(texts + images)
            ]
            return [replace(task, boxes=_find_boxes(task.image_columns, columns)) for task in tasks]

        if self.has_answer:
            texts = self._sort_options(get_group("sentence", "caption", "negative_caption"))
            images = self._sort_options(get_group("image", "pos_image", "neg_image"))
            is_caption_choice = len(images) == 1 and "sentence" not in columns_by_role
            task_type = TaskType.CHOOSE_CAPTION if is_caption_choice else TaskType.CHOOSE_IMAGE
            if texts and images and (is_caption_choice or len(texts) == 1):
                return [replace(task, has_answer=True) for task in create_tasks((task_type, (texts,), (images,)))]
        captions = get_group("caption")
        negatives = get_group("negative_caption")
        image = get_single_column("image")
        image_choice = get_group("pos_image"), get_group("neg_image")
        tasks = create_tasks((TaskType.CHOOSE_IMAGE, (get_single_column("sentence"),), image_choice))
        if len(captions) == 2 and get_numbers("caption") == get_numbers("image"):  # Winoground and ColorSwap
            tasks += create_tasks((TaskType.MATCH, tuple(zip(captions)), tuple(zip(get_group("image")))))
        has_one_negative_image = get_single_column("neg_image") and "pos_image" not in columns_by_role
        if has_one_negative_image and len(captions) == len(negatives) == 1:  # BiVLC
            tasks += create_tasks((TaskType.MATCH, (captions, negatives), (image, get_single_column("neg_image"))))
        else:
            tasks += create_tasks((TaskType.CHOOSE_CAPTION, (captions, negatives), (image,)))
        task_type, texts = (TaskType.RETRIEVE, captions) if captions else (TaskType.CLASSIFY, ("label",))
        return tasks or (create_tasks((task_type, (texts,), (image,))) if texts[0] in columns else [])

    def get_source_number(self, column: str) -> int:
        """Return the number that ends the source name of `column`, or -1."""
        match = re.search(r"\d{1,3}$", self.sources[column])
        return int(match[0]) if match else -1

    def _sort_options(self, columns: ColumnGroup) -> ColumnGroup:
        """Order the candidates that an answer indexes: by their source numbers if all have one, else left to right."""
        columns = tuple(column for column in self.sources if column in columns)
        is_numbered = all(self.get_source_number(column) >= 0 for column in columns)
        return tuple(sorted(columns, key=self.get_source_number)) if is_numbered else columns


def parse_columns(columns: Mapping[str, str] | str | None) -> dict[str, str]:
    """Parse `NAME[:FORMAT]=SOURCE,...`, or a mapping of the same, into `NAME[:FORMAT]` by source column."""
    if isinstance(columns, str):
        pairs = [pair.split("=") for pair in columns.split(",") if pair.strip()]
    else:
        pairs = [list(pair) for pair in (columns or {}).items()]
    pairs = [[normalize_column_name(side) for side in pair] for pair in pairs]
    if any(len(pair) != 2 or not pair[1] or not FORMATS.fullmatch(pair[0]) for pair in pairs):
        raise InvalidArgumentError(
            f"--columns {columns!r} must look like sentence=text,pos_image=good. "
            "The formats are caption:lines, caption:text, answer:0, answer:1 and answer:text."
        )
    targets = {source: target for target, source in pairs}
    if len({target.partition(":")[0] for target in targets.values()}) < len(pairs):
        raise InvalidArgumentError(
            f"--columns {columns!r} names a column twice. Number further candidates: negative_caption_2=..."
        )
    return targets


def find_unused_name(name: str, used_names: Container[str]) -> str:
    """Prefix `name` with `table_` until it is not in `used_names`."""
    while name in used_names:
        name = f"table_{name}"
    return name


def _rename_file_name_suffix(name: str) -> str:
    """Rename a trailing `file_name` in `name` to `filename`, because `load_dataset` would decode it as images."""
    return re.sub(r"(^|_)file_name(s?)$", r"\1filename\2", name)


def _get_default_targets(columns: Sequence[str], requested: Mapping[str, str]) -> dict[str, str]:
    """Return the canonical names of `columns` in a known dataset's layout, except those that `requested` reassigns."""
    targets = {}
    if WEBDATASET_KEY in columns:
        targets = {column: "image" for column in columns if f".{column}" in IMAGE_SUFFIXES}
        targets = dict(list(targets.items())[:1]) | ({"txt": "caption"} if "txt" in columns else {"cls": "label"})
    elif set(columns) == {"0", "1.pos", "1.neg"}:  # VL-CheckList
        targets = {"0": "image", "1.pos": "caption", "1.neg": "negative_caption"}
    elif list(columns) == ["0", "1", "2", "3"] and not requested:  # COLA
        targets = {"0": "image_0", "1": "caption_0", "2": "image_1", "3": "caption_1"}
    elif {"correct_answer", "caption_0", "caption_1"} <= set(columns):  # NegBench
        targets = {"correct_answer": "answer", "image_path": "image"}
    used_names = {*columns, *(target.partition(":")[0] for target in requested.values())}
    targets = {source: target for source, target in targets.items() if source in columns}
    return {
        source: target for source, target in targets.items() if source not in requested and target not in used_names
    }


def _find_boxes(images: Sequence[str], columns: Sequence[str]) -> dict[str, ColumnGroup]:
    """Return the box `columns` of each of `images`. A box without an image prefix needs a single image."""
    patterns = [pattern for pattern in BOX_COLUMN_PATTERNS if len(images) == 1 or "{}" in pattern[0]]
    groups = [
        (image, tuple(name.format(image) for name in pattern)) for image in images for pattern in reversed(patterns)
    ]
    available = set(columns)
    return {image: group for image, group in groups if available.issuperset(group)}
