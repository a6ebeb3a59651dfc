"""Selects the files of a release: a built dataset, or the part of it that may be republished."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import get_args

import pyarrow as pa
import pyarrow.parquet as pq

from datasets_build.builders import RESERVED_NAMES
from datasets_build.download.hub_client import format_transfer
from datasets_build.hub.archives import Archive
from datasets_build.hub.layout import ARCHIVE_FILE, ROW_HASH_COLUMN, ROWS_FILE, get_hash_column, hash_row
from datasets_build.hub.tags import get_tag
from datasets_build.schema import Split
from datasets_build.schema.manifest import Layout, Manifest, PublishScope
from datasets_build.storage.card import CARD_FILE, read_card_body, render_front_matter
from datasets_build.storage.columns import get_file_column, get_row_columns, get_task_columns
from datasets_build.storage.geotags import has_location
from datasets_build.storage.reader import MANIFEST_FILE, METADATA_FILE, read_manifest, read_split
from datasets_build.utils.errors import InvalidArgumentError, InvalidFileError, format_error_list

SCOPE_DESCRIPTIONS = {
    "everything": "the images, every column, the card and the manifest",
    "annotations": "every column and the images' hashes, with the card and the manifest, but no image",
    "ids": "row ids, splits and hashes, but no sentence, other column or image",
}
# At two requests per file, a download of this many stays within one window of the Hub's rate limit.
MAX_UNPACKED_IMAGES = 1_000

type ReleaseFile = Path | bytes | Archive


@dataclass(frozen=True)
class Release:
    """The files to upload, by their path in the repository. No other file of the dataset directory is uploaded."""

    manifest: Manifest
    tag: str
    files: Mapping[str, ReleaseFile]
    columns: tuple[str, ...]

    def format_summary(self) -> str:
        """Return the release's name, tag, scope, columns, size and expected upload time."""
        info = self.manifest.info
        transfer = format_transfer([_get_size(file) for file in self.files.values()])
        return (
            f"{info.name} {self.tag}, as {info.republish}: {SCOPE_DESCRIPTIONS[info.republish]}.\n"
            f"Columns: {', '.join(self.columns)}\nUpload: {transfer}"
        )


def prepare_release(directory: Path, scope: PublishScope | None = None, allow_unofficial: bool = False) -> Release:
    """Select the files to upload of the dataset in `directory`. `scope` may narrow the dataset's, not widen it.

    `allow_unofficial` permits an incomplete or modified build of a built-in dataset, under a tag of its own.
    """
    manifest = read_manifest(directory)
    tag = get_tag(manifest, allow_unofficial)
    info = manifest.info
    scope = scope or info.republish
    scopes = get_args(PublishScope)
    if scopes.index(scope) < scopes.index(info.republish):
        raise InvalidArgumentError(f"{info.name} may be republished as {info.republish} at most. Leave out --upload.")
    if scope == "ids" and info.classes:
        raise InvalidArgumentError(f"{info.name} cannot be published as ids: its manifest has class names and prompts.")
    splits = [read_split(directory, name) for name in manifest.splits]
    if any(split.info != info for split in splits):
        raise InvalidFileError(f"{directory} was edited after it was built. Build it again, then publish.")
    manifest = manifest.model_copy(update={"info": info.model_copy(update={"republish": scope})})
    if scope == "everything":
        return _prepare_with_images(directory, manifest, tag, splits)
    return _prepare_without_images(directory, manifest, tag, splits)


def _get_size(file: ReleaseFile) -> int:
    """Return the size of `file` in bytes, without the headers of an archive."""
    if isinstance(file, Archive):
        return sum(map(_get_size, file.members.values()))
    return len(file) if isinstance(file, bytes) else file.stat().st_size


def _prepare_with_images(directory: Path, manifest: Manifest, tag: str, splits: Sequence[Split]) -> Release:
    """Return a release of the card, tables and images of `splits` in `directory`, with `manifest` and `tag`."""
    paths_by_split = {
        split.name: sorted({image.path for row in split.rows for image in row.images}) for split in splits
    }
    image_paths = [path for paths in paths_by_split.values() for path in paths]
    # The images of a built-in dataset are its upstream's public files, whose bytes the fingerprint pins.
    if manifest.info.name not in RESERVED_NAMES:
        _check_no_locations(image_paths)
    is_packed = len(image_paths) > MAX_UNPACKED_IMAGES
    files: dict[str, ReleaseFile] = {CARD_FILE: directory / CARD_FILE}
    if is_packed:
        files[CARD_FILE] = f"{render_front_matter(manifest, ARCHIVE_FILE)}\n{read_card_body(directory)}".encode()
    for name, paths in paths_by_split.items():
        table_path = directory / name / METADATA_FILE
        members = {path.relative_to(directory / name).as_posix(): path for path in (table_path, *paths)}
        if is_packed:
            files[f"{name}/{ARCHIVE_FILE}"] = Archive(members)
        else:
            files |= {f"{name}/{member}": path for member, path in members.items()}
    files[MANIFEST_FILE] = manifest.model_dump_json(indent=1).encode()
    return Release(manifest, tag, files, tuple(pq.read_schema(table_path).names))


def _prepare_without_images(directory: Path, manifest: Manifest, tag: str, splits: Sequence[Split]) -> Release:
    """Return a release of `splits` with image hashes instead of images, in the scope that `manifest` states."""
    scope = manifest.info.republish
    if scope == "ids":  # drop reasons, file names and the description could quote text that must not be uploaded
        info = manifest.info.model_copy(update={"description": ""})
        manifest = Manifest(info=info, layout=manifest.layout, splits=manifest.splits)
        card_body = _render_summary(manifest)
    else:
        card_body = read_card_body(directory)
    card = f"{render_front_matter(manifest, ROWS_FILE)}\n{card_body}{_render_restore_section(scope)}"
    files = {CARD_FILE: card.encode()}
    for split in splits:
        table = _create_rows_table(directory, split, scope, manifest.layout)
        buffer = BytesIO()
        pq.write_table(table, buffer)
        files[f"{split.name}/{ROWS_FILE}"] = buffer.getvalue()
    files[MANIFEST_FILE] = manifest.model_dump_json(indent=1).encode()
    return Release(manifest, tag, files, tuple(table.column_names))


def _check_no_locations(paths: Collection[Path]) -> None:
    """Raise if one of the images at `paths` has location data."""
    if geotagged_paths := [str(path) for path in paths if has_location(path)]:
        heading = "These images hold location data, so nothing was uploaded. Add --strip-location to `build table`:"
        raise InvalidFileError(format_error_list(heading, geotagged_paths))


def _create_rows_table(directory: Path, split: Split, scope: PublishScope, layout: Layout) -> pa.Table:
    """Return the table of `split` with image hashes instead of paths. The `scope` "ids" also hashes the other cells."""
    task_type = split.info.shape
    image_columns = get_task_columns(task_type, layout.true, layout.false).images
    table = pq.ParquetFile(directory / split.name / METADATA_FILE).read()
    if scope == "ids":
        table = table.select(["id"]).append_column("split", pa.array([split.name] * len(table)))
        table = table.append_column(ROW_HASH_COLUMN, pa.array([hash_row(row, task_type) for row in split.rows]))
    else:
        table = table.drop_columns(list(map(get_file_column, image_columns)))
    row_images = [dict(zip(get_row_columns(row, task_type).images, row.images, strict=True)) for row in split.rows]
    for column in image_columns:
        hashes = [images[column].content_hash if column in images else None for images in row_images]
        table = table.append_column(get_hash_column(column), pa.array(hashes, pa.string()))
    return table.replace_schema_metadata()


def _render_summary(manifest: Manifest) -> str:
    """Return the card body of an "ids" release: the name, version, licence, citation and row counts in `manifest`."""
    info = manifest.info
    properties = {"Name": info.name, "Version": info.version, "Licence": info.licence, "Citation": info.citation}
    properties |= {f"Rows in {name}": f"{split.rows:,}" for name, split in manifest.splits.items()}
    lines = [f"    {label}: {' '.join(value.split())}" for label, value in properties.items() if value]
    return "\n".join(["", *lines, ""])


def _render_restore_section(scope: PublishScope) -> str:
    """Return the card section with the command that restores a release of `scope`."""
    return (
        f"\n## Restoring\n\nThis repository holds {SCOPE_DESCRIPTIONS[scope]}. To restore and verify the rest:\n\n"
        f"    conceptbench build restore ORG/NAME@VERSION{' --source DIR' if scope == 'ids' else ''}\n"
    )
