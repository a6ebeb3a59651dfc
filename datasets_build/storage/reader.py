"""Reads a dataset directory."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

from pydantic import ValidationError
lazy import pyarrow as pa

from datasets_build.schema import Row, Split
from datasets_build.schema.images import ImageRef, hash_pixels
from datasets_build.schema.manifest import Layout, Manifest
from datasets_build.storage.columns import get_file_column, get_reserved_columns, get_task_columns, record_to_row
from datasets_build.utils.errors import InvalidFileError, NotFoundError
lazy from datasets_build.storage.parquet import DamagedTableError, read_records

MANIFEST_FILE = "manifest.json"
METADATA_FILE = "metadata.parquet"
RECORD_CHUNK_SIZE = 4096
HASH_THREAD_COUNT = 4  # SHA-256 releases the GIL, but more threads only contend for it
HASH_CHUNK_SIZE = 32  # files per task, so that the calling thread is not woken for each
DIRECTORY_NAME = re.compile(r"[^./\\:\0][^/\\:\0]*")


def is_dataset(directory: Path) -> bool:
    """Return whether `directory` has a manifest and the table of at least one split."""
    return (directory / MANIFEST_FILE).is_file() and any(directory.glob(f"*/{METADATA_FILE}"))


def list_built_datasets(data_dir: Path) -> list[Path]:
    """Return the dataset directories in `data_dir`, sorted, without hidden ones."""
    directories = (path.parent for path in data_dir.glob(f"[!.]*/{MANIFEST_FILE}"))
    return sorted(filter(is_dataset, directories))


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of the dataset in `directory`. Its dataset and split names must be valid directory names."""
    path = directory / MANIFEST_FILE
    try:
        manifest = Manifest.model_validate_json(path.read_bytes())
    except (OSError, ValidationError) as error:
        raise InvalidFileError(
            f"{directory} has no {MANIFEST_FILE} that this release can read. "
            "Build the dataset again, or upgrade conceptbench."
        ) from error
    for name in (manifest.info.name, *manifest.splits):
        if not DIRECTORY_NAME.fullmatch(name):
            raise InvalidFileError(f"{path} names {name!r}, outside the dataset. Build the dataset again.")
    return manifest


def read_split(directory: Path, name: str = "test") -> Split:
    """Read the split `name` of the dataset in `directory`. If it was edited, `+edited` is appended to its version."""
    manifest = read_manifest(directory)
    if name not in manifest.splits:
        raise NotFoundError(f"{manifest.info.name} has no split {name!r}. It has: {', '.join(manifest.splits)}.")
    split_info = manifest.splits[name]
    split_directory = directory / name
    table_path = split_directory / METADATA_FILE

    def read_image(file_name: str) -> ImageRef:
        """Hash the image `file_name`, which must be inside the split's directory."""
        relative_path = Path(file_name)
        if relative_path.anchor or ".." in relative_path.parts:
            raise InvalidFileError(f"{table_path} names {file_name!r}, outside the dataset. Build the dataset again.")
        image = ImageRef.from_file(split_directory / file_name)
        if manifest.pixel_digests.get(image.content_hash, image.content_hash) == image.content_hash:
            return image
        return ImageRef(image.path, hash_pixels(image.open()))  # the manifest's pixel hash is not trusted

    task_type = manifest.info.shape
    try:
        records = read_records(table_path, split_info.table_sha256, get_reserved_columns(task_type, manifest.layout))
        rows = tuple(_convert_records(records, manifest, name, read_image))
    except (OSError, KeyError, TypeError, ValueError, RecursionError, pa.ArrowException) as error:
        raise DamagedTableError(table_path, f"{type(error).__name__}: {error}") from error
    split = Split(manifest.info, name, rows, split_info.full_rows)
    if split.fingerprint == split_info.fingerprint:
        return split
    _check_added_columns(split, manifest.layout, table_path)
    return replace(split, info=split.info.model_copy(update={"version": f"{split.info.version}+edited"}))


def _convert_records(
    records: Iterable[Mapping[str, Any]], manifest: Manifest, split_name: str, read_image: Callable[[str], ImageRef]
) -> Iterator[Row]:
    """Convert stored `records` to rows, and call `read_image` in threads, once for each distinct image file."""
    task_type = manifest.info.shape
    image_columns = get_task_columns(task_type, manifest.layout.true, manifest.layout.false).images
    file_columns = set(map(get_file_column, image_columns))
    image_by_file_name: dict[str, ImageRef] = {}
    with ThreadPoolExecutor(HASH_THREAD_COUNT) as pool:
        for batch in batched(records, RECORD_CHUNK_SIZE, strict=False):
            cells = (cell for record in batch for column, cell in record.items() if column in file_columns)
            file_names = [name for name in dict.fromkeys(cells) if name is not None and name not in image_by_file_name]
            chunks = batched(file_names, HASH_CHUNK_SIZE, strict=False)
            for images in pool.map(lambda names: {name: read_image(name) for name in names}, chunks):
                image_by_file_name |= images
            for record in batch:
                yield record_to_row(record, task_type, split_name, image_by_file_name.__getitem__, manifest.layout)


def _check_added_columns(split: Split, layout: Layout, table_path: Path) -> None:
    """Raise if the edited `split` has a candidate or box column outside `layout`, which would not be scored."""
    wider_layout = Layout(true=layout.true + 1, false=layout.false + 1, boxes=True, transforms=True)
    extra_columns = set(split.rows[0].extra) if split.rows else set()
    if unscored_columns := extra_columns & get_reserved_columns(split.info.shape, wider_layout):
        raise InvalidFileError(
            f"{table_path} was edited, and its column {min(unscored_columns)} is beyond the layout in {MANIFEST_FILE}, "
            "so it would not be scored. Rename the column, or build the dataset again with it."
        )
