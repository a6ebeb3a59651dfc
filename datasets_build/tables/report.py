"""Describes how a table was read: its task, its counts and its first row."""

from collections import Counter
from collections.abc import Sequence

from datasets_build.schema import Draft, get_distinct_images
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.columns import get_row_columns
from datasets_build.tables.readers import Sheet

MAX_SHOWN_ITEMS = 10


def describe_table(source: str, draft: Draft, sheets: Sequence[Sheet], repeat_count: int) -> str:
    """Return the report on `draft`, which was read from `sheets` without `repeat_count` repeated candidates."""
    info = draft.info
    rows = draft.rows
    first_row = rows[0]
    split_counts = ", ".join(f"{name} {count:,}" for name, count in Counter(row.split for row in rows).items())
    counts = [f"{len(rows):,} rows ({split_counts})", f"{len(get_distinct_images(rows)):,} distinct images"]
    if info.shape is TaskType.CLASSIFY:
        counts.append(f"{len(info.classes):,} classes with {len(set(info.classes)):,} distinct names")
    else:
        counts.append(f"{sum(len(row.captions) for row in rows):,} captions")
    record_count = sum(len(sheet.records) for sheet in sheets)
    lines = [f"{source}: task {info.shape}. {record_count:,} source rows give {', '.join(counts)}."]
    if title_row_count := sum(sheet.title_row_count for sheet in sheets):
        lines.append(f"Rows above the header, ignored: {title_row_count}.")
    if repeat_count:
        lines.append(f"Candidates that their row repeats, dropped: {repeat_count:,}.")
    if first_row.extra:
        lines.append(f"Not scored, kept for --by: {', '.join(first_row.extra)}.")
    columns = get_row_columns(first_row, info.shape)
    items = [f"{name}={_describe_image(image)}" for name, image in zip(columns.images, first_row.images, strict=True)]
    items += [f"{name}={text[:200]!r}" for name, (text, *_) in zip(columns.captions, first_row.captions, strict=True)]
    if info.shape is TaskType.CLASSIFY:
        items.append(f"prompt={info.format_prompts(first_row.captions[0].text)[0]!r}")
    if len(items) > MAX_SHOWN_ITEMS:
        items[MAX_SHOWN_ITEMS - 1 : -1] = ["..."]
    lines.append(f"First row: {', '.join(items)}")
    return "\n  ".join(lines)


def _describe_image(image: ImageRef) -> str:
    """Return the file name and the crop box of `image`."""
    name = "<embedded>" if image.path.name == image.content_hash else repr(image.path.name)
    return f"{name} cropped to {list(image.box)}" if image.box else name
