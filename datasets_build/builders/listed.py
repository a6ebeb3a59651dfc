"""Builds a dataset from an annotation table whose rows each name one image, which is read from disk or downloaded."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from datasets_build.builders.upstream import index_files, mark_subset_or_modified
from datasets_build.schema import Caption, Cell, Draft, Row
from datasets_build.schema.images import Box, ImageRef
from datasets_build.schema.manifest import DatasetInfo, DroppedRow, SourceFile
from datasets_build.utils.errors import NotFoundError
from datasets_build.utils.hashing import hash_json

# Maps image names to files. The names of unavailable images are omitted.
type ImageResolver = Callable[[Sequence[str]], Mapping[str, Path]]


@dataclass(frozen=True, slots=True)
class AnnotationRow:
    """A row whose `image` is an unresolved name, such as `val2017/000000000724.jpg`."""

    id: str
    captions: tuple[str, ...]
    image: str
    type: str | None = None
    extra: Mapping[str, Cell] = field(default_factory=dict)
    true_count: int = 1
    box: Box | None = None


@dataclass(frozen=True)
class Table:
    """A dataset before its images are resolved, so that a subset downloads only the images that it uses."""

    info: DatasetInfo
    rows: Sequence[AnnotationRow]
    resolve_images: ImageResolver
    sources: Sequence[SourceFile]
    full_row_count: int
    expected_digest: str | None = None  # `compute_rows_digest` of the official rows, if it is known
    dropped: Sequence[DroppedRow] = ()  # upstream rows that the dataset excludes
    modifications: Sequence[str] = ()  # known differences from the official table
    get_image_error: Callable[[str, Path], str | None] | None = None  # verifies the checksum of (name, file)


def illustrated(table: Table) -> Draft:
    """Resolve the images of `table` and attach them to its rows.

    A row with a missing image or an empty caption is dropped, which makes the dataset a subset.
    """
    paths = table.resolve_images(list(dict.fromkeys(row.image for row in table.rows)))
    if not paths:
        example = f", such as {table.rows[0].image}" if table.rows else ""
        raise NotFoundError(f"--source contains none of the images of {table.info.name}{example}. Add them.")
    images = {name: ImageRef.from_file(path) for name, path in paths.items()}
    rows = []
    dropped = list(table.dropped)
    for row in table.rows:
        if not all(caption.strip() for caption in row.captions):
            dropped.append(DroppedRow(id=row.id, reason="a caption is empty"))
        elif full_image := images.get(row.image):
            image = full_image.crop(row.box) if row.box else full_image
            captions = tuple(map(Caption, row.captions))
            rows.append(Row(row.id, captions, (image,), row.type, "test", row.extra, row.true_count))
        else:
            dropped.append(DroppedRow(id=row.id, reason="the photograph is not in the source"))
    info = mark_subset_or_modified(table.info, len(rows), table.full_row_count, _find_modifications(table, paths))
    return Draft(info, rows, dropped, table.sources, {"test": table.full_row_count})


def compute_rows_digest(rows: Sequence[AnnotationRow]) -> str:
    """Hash the ids, captions and image names of `rows`, independently of their order and file format."""
    return hash_json(sorted((row.id, row.captions, row.image) for row in rows))


def make_local_resolver(root: Path, subdirectories: Iterable[str]) -> ImageResolver:
    """Return a resolver that looks up images in the `subdirectories` of `root` by case-insensitive file name."""
    path_by_file_name = index_files(root, subdirectories)

    def resolve_images(names: Sequence[str]) -> dict[str, Path]:
        """Return the path of each of `names` that is on disk."""
        paths = {name: path_by_file_name.get(PurePosixPath(name).name.lower()) for name in names}
        return {name: path for name, path in paths.items() if path}

    return resolve_images


def make_mapping_resolver(path_by_name: Mapping[str, Path]) -> ImageResolver:
    """Return a resolver that looks up images in `path_by_name`."""
    return lambda names: {name: path_by_name[name] for name in names if name in path_by_name}


def deduplicate_ids(ids: Iterable[str]) -> list[str]:
    """Make `ids` unique by appending `-2` to the second occurrence of an id, `-3` to the third, and so on."""
    counts: Counter[str] = Counter()
    unique_ids = []
    for row_id in ids:
        counts[row_id] += 1
        unique_ids.append(row_id if counts[row_id] == 1 else f"{row_id}-{counts[row_id]}")
    return unique_ids


def deduplicate_row_ids(rows: Sequence[AnnotationRow]) -> list[AnnotationRow]:
    """Return copies of `rows` whose ids are made unique by `deduplicate_ids`."""
    unique_ids = deduplicate_ids(row.id for row in rows)
    return [replace(row, id=row_id) for row, row_id in zip(rows, unique_ids, strict=True)]


def _find_modifications(table: Table, image_paths: Mapping[str, Path]) -> list[str]:
    """Return a message for each way in which `table` or the files in `image_paths` differ from the official ones."""
    modifications = list(table.modifications)
    row_count = len(table.rows)
    if row_count > table.full_row_count:
        modifications.append(f"the table has {row_count:,} rows; expected {table.full_row_count:,}")
    elif row_count == table.full_row_count and table.expected_digest not in (None, compute_rows_digest(table.rows)):
        modifications.append("the table differs from the pinned one")
    if table.get_image_error:
        for name, path in image_paths.items():
            if error := table.get_image_error(name, path):
                modifications.append(f"{path} {error}")
    return modifications
