"""Builds a draft from a user's table, class directories, WebDataset shards or Hub dataset."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import normalize

from datasets_build.builders import RESERVED_NAMES
from datasets_build.schema import Caption, Draft, Row
from datasets_build.schema.manifest import DatasetInfo, SourceFile, TaskType
from datasets_build.storage.columns import get_file_column, get_reserved_columns, infer_layout
from datasets_build.tables import classes
from datasets_build.tables.answers import infer_answer_format
from datasets_build.tables.cells import format_value, parse_struct, split_items
from datasets_build.tables.column_mapping import (
    TASK_COLUMNS_HELP,
    WEBDATASET_KEY,
    ColumnMapping,
    TaskColumns,
    find_unused_name,
    parse_columns,
)
from datasets_build.tables.column_validation import ColumnValidator
from datasets_build.tables.hf_datasets import HUB_REFERENCE, is_datasets_directory, read_hf_dataset
from datasets_build.tables.readers import TABLE_SUFFIXES, HeaderNotFoundError, Sheet, read_sheet
from datasets_build.tables.report import describe_table
from datasets_build.tables.rows import ImageFinder, RowError, RowReader
from datasets_build.tables.webdataset import find_shards, read_shards
from datasets_build.utils.errors import InvalidArgumentError, InvalidFileError, LimitExceededError
from datasets_build.utils.hashing import hash_file, hash_json
from datasets_build.utils.log import logger

DATASET_NAME = re.compile(r"[^\W_][\w.-]*")
# Scores and built tables pad each row to the widest. Above MAX_PADDED_SIZE, the padding may not exceed this ratio.
MAX_PADDED_SIZE = 2_000_000
MAX_PADDING_RATIO = 10


def is_table(source: str) -> bool:
    """Return whether `read_table` handles `source`, if only to report why it cannot be read."""
    return (
        Path(source).exists()
        or Path(source).suffix.lower() in TABLE_SUFFIXES
        or _match_hub_reference(source) is not None
    )


def validate_dataset_name(name: str) -> None:
    """Raise unless `name` is a valid directory name that no built-in dataset has."""
    if name.lower() in RESERVED_NAMES or not DATASET_NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"{name!r} cannot name your dataset. Use letters, digits, dots and hyphens, and no built-in set's name."
        )


def read_table(
    source: str | Path,
    name: str | None = None,
    columns: Mapping[str, str] | str | None = None,
    templates: Sequence[str] | None = None,
    split: str | None = None,
) -> Draft:
    """Read `source` as the dataset `name`, and log its task, counts and first row.

    `columns` maps canonical column names to the table's. `templates` are a classification's prompts. Given a
    `split`, the other splits of a Hub dataset are not downloaded. All invalid rows are reported in one error.
    """
    if name is not None:
        validate_dataset_name(name)
    source = str(source)
    path = Path(source)
    prompts = classes.parse_templates(templates)
    shards = find_shards(path)
    has_class_directories = path.is_dir() and not is_datasets_directory(path) and not shards
    requested = {} if has_class_directories else parse_columns(columns)
    sheets, mapping = _read_mapped_sheets(source, requested, split, has_class_directories)
    if mapping.defaults:
        logger.info(f"{source} has a known layout, and is read with {mapping.format_option(mapping.defaults)}")
    all_records = [record for sheet in sheets.values() for record in sheet.records]
    combined = replace(next(iter(sheets.values())), records=all_records)
    task = _select_task(combined, mapping)
    finder = ImageFinder(Path() if _match_hub_reference(source) else path if path.is_dir() else path.parent)
    answer_format = ""
    if task.has_answer:
        answer_format = infer_answer_format(source, [record for _, record in all_records], task, mapping)
    ColumnValidator(combined, task, mapping, finder).validate()
    for sheet in sheets.values():
        _check_line_breaks(sheet, task, mapping)

    is_winoground = task.task_type is TaskType.MATCH and "collapsed_tag" in combined.columns
    if is_winoground and "type" not in combined.columns:
        for _, record in all_records:
            record["type"] = record["collapsed_tag"]
    class_names = Counter[str]()
    if task.task_type is TaskType.CLASSIFY:
        for sheet in sheets.values():
            class_names |= Counter(sheet.class_names.get("label", ()))
    reader = RowReader(task, combined.columns, finder, answer_format, bool(class_names) or has_class_directories)
    rows: list[Row] = []
    hashes: list[str] = []
    for split_name, sheet in sheets.items():
        id_prefix = "" if has_class_directories or split_name == "test" else f"{split_name}-"
        rows += _read_rows(sheet, task, reader, split_name, id_prefix, hashes)
    _check_padding(source, rows)
    rows = _normalize_rows(rows, task.task_type, merge_labels=task.task_type is TaskType.CLASSIFY and not class_names)

    info = _create_info(source, name, task.task_type, f"table-{hash_json(sorted(hashes))[:8]}", is_winoground)
    if task.task_type is TaskType.CLASSIFY:
        names = tuple(sorted(class_names.elements() if class_names else {row.captions[0].text for row in rows}))
        classes.check_classes(source, names, prompts)
        info = info.model_copy(update={"classes": names, "templates": prompts or classes.DEFAULT_TEMPLATES})
    draft = Draft(info, rows, sources=[SourceFile(name=path.name, sha256=hash_file(path))] if path.is_file() else [])
    logger.info(describe_table(source, draft, list(sheets.values()), reader.repeat_count))
    return draft


def _read_mapped_sheets(
    source: str, requested: Mapping[str, str], split: str | None, has_class_directories: bool
) -> tuple[dict[str, Sheet], ColumnMapping]:
    """Return the sheets of `source` by split, with canonical column names, and the mapping that they share."""
    try:
        if has_class_directories:
            sheets = classes.read_class_directories(Path(source))
        else:
            sheets = _read_sheets(source, requested, split)
        mappings = [_map_columns(sheet, requested) for sheet in sheets.values()]
    except HeaderNotFoundError as error:
        raise InvalidFileError(
            f"{error}\nA table needs one of these sets of columns:\n{TASK_COLUMNS_HELP}\n"
            "Rename your columns, or map them: --columns sentence=text,pos_image=good,..."
        ) from error
    if len({frozenset(sheet.columns) for sheet in sheets.values()}) > 1:
        raise InvalidFileError(f"The splits of {source} differ in their columns. Save each as a separate table.")
    return sheets, mappings[0]


def _match_hub_reference(source: str) -> re.Match[str] | None:
    """Match `source` as `ORG/NAME` on the Hub. If `ORG` is a local directory, it counts as a mistyped path."""
    path = Path(source)
    is_local = path.suffix.lower() in TABLE_SUFFIXES or path.exists() or path.parent.is_dir()
    return None if is_local and not source.startswith("hf:") else HUB_REFERENCE.fullmatch(source)


def _read_sheets(source: str, requested: Mapping[str, str], split: str | None) -> dict[str, Sheet]:
    """Read `source` with the reader of its format, and return its sheets by split."""

    def is_header(columns: Sequence[str]) -> bool:
        """Return whether `columns`, under the `requested` names, define a task."""
        fields = [name for name in requested if name not in columns and name.partition(".")[0] in columns]
        return bool(ColumnMapping([*columns, *fields], requested).find_tasks())

    path = Path(source)
    if _match_hub_reference(source) or (path.is_dir() and is_datasets_directory(path)):
        return read_hf_dataset(source, is_header, split)
    if shards := find_shards(path):
        selected = [split] if split in shards else shards
        return {name: read_shards(path, shards[name]) for name in selected}
    return {"test": read_sheet(path, is_header)}


def _map_columns(sheet: Sheet, requested: Mapping[str, str]) -> ColumnMapping:
    """Give the columns of `sheet` their canonical names, and apply their declared formats."""
    if not sheet.records:
        sheet.raise_errors()
        raise InvalidFileError(f"{sheet.source} has no row below its header.")
    sheet.columns = list(filter(None, sheet.columns))
    if WEBDATASET_KEY in sheet.columns and "_url_" in sheet.columns:  # the shard's path in the local cache
        sheet.columns.remove("_url_")
    for name in requested:
        for parent in (name[: dot.start()] for dot in re.finditer(r"\.", name)):
            if name not in sheet.columns and parent in sheet.columns:
                sheet.expand_struct(parent)
    mapping = ColumnMapping(sheet.columns, requested)
    if absent := [name for name in requested if name not in sheet.columns]:
        raise InvalidArgumentError(
            f"{sheet.source} has no column {', '.join(absent)}. It has: {', '.join(sheet.columns)}."
        )
    if not mapping.find_tasks():
        raise HeaderNotFoundError(sheet.source, [sheet.columns])
    sources = mapping.sources.items()
    sheet.columns = list(mapping.sources)
    sheet.class_names = {name: sheet.class_names[source] for name, source in sources if source in sheet.class_names}
    multiline_columns = [name for name, cell_format in mapping.formats.items() if cell_format == "lines"]
    for index, (number, source_record) in enumerate(sheet.records):
        record = {name: source_record[source] for name, source in sources}
        for name in multiline_columns:
            if isinstance(record[name], str):
                record[name] = [line.strip() for line in re.split(r"[\r\n]+", str(record[name]))]
        sheet.records[index] = number, record
    classes.resolve_class_indices(sheet)
    return mapping


def _select_task(sheet: Sheet, mapping: ColumnMapping) -> TaskColumns:
    """Return the task that the columns of `sheet` define under `mapping`. Raise if they define several."""
    task, *others = mapping.find_tasks()
    if others:
        raise InvalidFileError(
            f"{sheet.source} has the columns of both {task.task_type} and {others[0].task_type}. Rename one set."
        )
    # The name `bbox` states no convention, so it is a box only if its keys do.
    boxes = {
        image: group
        for image, group in task.boxes.items()
        if not group[0].endswith("bbox") or any(parse_struct(record[group[0]]) for _, record in sheet.records)
    }
    return replace(task, boxes=boxes)


def _check_line_breaks(sheet: Sheet, task: TaskColumns, mapping: ColumnMapping) -> None:
    """Raise if a caption column without a declared format could hold one caption on each line."""
    if task.task_type not in (TaskType.RETRIEVE, TaskType.CHOOSE_CAPTION):
        return
    for column in task.caption_columns:
        cells = [(n, format_value(record[column])) for n, record in sheet.records if column not in mapping.formats]
        numbers = [n for n, cell in cells if ("\n" in cell or "\r" in cell) and split_items(cell) == [cell]]
        if numbers and (task.task_type is TaskType.RETRIEVE or 2 * len(numbers) > sum(bool(cell) for _, cell in cells)):
            source = mapping.sources[column]
            raise InvalidFileError(
                f"{sheet.source}, {sheet.unit} {numbers[0]}: {source} has several lines.\n"
                f"  If each line is a caption: {mapping.format_option({source: f'{column}:lines'})}\n"
                f"  If the cell is one caption: {mapping.format_option({source: f'{column}:text'})}"
            )


def _read_rows(
    sheet: Sheet, task: TaskColumns, reader: RowReader, split: str, id_prefix: str, hashes: list[str]
) -> list[Row]:
    """Convert the records of `sheet` to rows of `split`, and append the hash of each record to `hashes`."""
    used = task.used_columns
    unused = [column for column in sheet.columns if column not in used]
    stored_names = {column: get_file_column(column) for column in task.image_columns}
    rows: list[Row] = []
    line_by_id: dict[str, int] = {}
    for number, (line, record) in enumerate(sheet.records, 1):
        texts = {
            stored_names.get(column, column): format_value(cell)
            for column, cell in record.items()
            if cell and column != "split"
        }
        # Numbering rows, not lines, gives the same ids with or without a title and empty rows.
        row_id = texts["id"] = id_prefix + texts.get("id", str(number))
        errors = []
        new_rows = []
        try:
            new_rows = reader.read_rows(record, row_id, split, {column: texts.get(column) for column in unused})
        except RowError as error:
            errors.append(str(error))
        for new_id in [row.id for row in new_rows] or [row_id]:
            if (first_line := line_by_id.setdefault(new_id, line)) != line:
                errors.append(f"id {new_id!r} is already on {sheet.unit} {first_line}")
        if errors:
            sheet.errors.append((line, "; ".join(errors)))
        else:
            rows += new_rows
            hashes.append(hash_json(new_rows[0].split, texts))
    sheet.raise_errors()
    return rows


def _check_padding(source: str, rows: Sequence[Row]) -> None:
    """Raise if a few wide rows would make memory grow faster than the number of candidates."""
    widths = [row.true_count + row.false_count for row in rows]
    max_width = max(widths)
    if max_width * len(rows) > max(MAX_PADDED_SIZE, MAX_PADDING_RATIO * sum(widths)):
        raise LimitExceededError(
            f"{source}: row {rows[widths.index(max_width)].id} has {max_width:,} candidates; the limit here is "
            f"{MAX_PADDING_RATIO} times its mean of {sum(widths) / len(rows):.1f}. Move wide rows to a separate table."
        )


def _normalize_rows(rows: list[Row], task_type: TaskType, merge_labels: bool) -> list[Row]:
    """Return `rows` with one spelling per type and, if `merge_labels`, per label. Rename reserved extra columns."""
    types = _merge_spellings(row.type for row in rows if row.type)
    labels = _merge_spellings(row.captions[0].text for row in rows if merge_labels)
    reserved = get_reserved_columns(task_type, infer_layout(rows))
    extra = rows[0].extra
    renamed = {column: find_unused_name(column, reserved | extra.keys()) for column in extra if column in reserved}
    if not (types or labels or renamed):
        return rows
    return [
        replace(
            row,
            type=types.get(row.type or "", row.type),
            captions=tuple(
                Caption(labels[caption.text]) if caption.text in labels else caption for caption in row.captions
            ),
            extra={renamed.get(column, column): cell for column, cell in row.extra.items()},
        )
        for row in rows
    ]


def _merge_spellings(names: Iterable[str]) -> dict[str, str]:
    """Map names that differ only in letter case, spaces or a full stop to the most frequent, or the lower-case one."""
    counts = Counter(names)
    keys = {name: " ".join(normalize("NFKC", name).casefold().rstrip(".").split()) for name in counts}
    preferred = {keys[name]: name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: preferred[keys[name]] for name in counts if preferred[keys[name]] != name}


def _create_info(source: str, name: str | None, task_type: TaskType, version: str, is_winoground: bool) -> DatasetInfo:
    """Return the metadata of the dataset read from `source`. Without `name`, one is derived from `source`."""
    path = Path(source)
    hub = _match_hub_reference(source)
    if hub:
        stem = f"{hub['name']} {hub['config'] or ''}".lower()
        description = f"Made from {source} on the Hugging Face Hub."
    else:
        stem = path.resolve().name if path.is_dir() else path.stem
        description = f"Made from the table {path.resolve().name}."
    default_name = re.sub(r"[^\w.-]+", "-", stem).strip("._-") or "table"
    if is_winoground and stem == "examples":
        default_name = "winoground"
    elif default_name.lower() in RESERVED_NAMES:  # its results would be taken for those of the built-in set
        default_name += "-table"
    return DatasetInfo(
        name=name or default_name,
        version=version,
        shape=task_type,
        description=description,
        republish="ids" if is_winoground or hub else "everything",  # these are not the user's, and may be gated
    )
