"""Downloads a published dataset, and restores the images or rows that its release omits, verified by hash."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from datasets_build.builders import BUILDERS, build_draft, lock_work_directory
from datasets_build.hub.archives import extract_archive
from datasets_build.hub.layout import ARCHIVE_FILE, ROW_HASH_COLUMN, ROWS_FILE, get_hash_column, hash_row
from datasets_build.hub.snapshot import download_snapshot
from datasets_build.schema import Draft, Row
from datasets_build.schema.images import ImageRef, hash_pixels
from datasets_build.schema.manifest import DroppedRow, Manifest
from datasets_build.storage.card import CARD_FILE, DIRECTORY_PATTERNS, read_card_body, render_front_matter
from datasets_build.storage.columns import (
    IMAGE_SUFFIXES,
    get_file_column,
    get_row_columns,
    get_task_columns,
    record_to_row,
)
from datasets_build.storage.reader import MANIFEST_FILE, is_dataset, read_manifest, read_split
from datasets_build.utils.errors import ConceptBenchError, CorruptFileError, NotFoundError, format_error_list
from datasets_build.utils.hashing import hash_json
from datasets_build.utils.log import logger
lazy from datasets_build.builders.user_table import read_table
lazy from datasets_build.download.downloader import Download, DownloadError, download_files, format_drop_reason
lazy from datasets_build.storage.staging import stage_build
lazy from datasets_build.storage.writer import write_dataset

type SplitRecords = Sequence[tuple[str, dict[str, Any]]]  # each record with the name of its split


def restore_dataset(reference: str, data_dir: Path, source: Path | None = None, overwrite: bool = False) -> Path:
    """Restore the dataset `reference` (`ORG/NAME@VERSION`) under `data_dir`, and return its directory.

    `source` has local copies of the omitted files. A previously restored copy is reused unless `overwrite` is set.
    """
    snapshot = download_snapshot(reference)
    info = read_manifest(snapshot).info
    if info.republish == "everything" and not any(snapshot.glob(f"*/{ARCHIVE_FILE}")):
        return snapshot
    output_dir = data_dir / ".hub" / snapshot.name  # named by commit, so that it never replaces the user's build
    if is_dataset(output_dir / info.name) and not overwrite:
        return output_dir / info.name
    if info.republish == "everything":
        return _unpack_release(reference, snapshot, output_dir / info.name)
    if source and not source.exists():
        raise NotFoundError(f"There is no {source}. Check --source.")
    with lock_work_directory(output_dir / ".restoring.partial") as work_dir:
        local_builds = [data_dir / info.name, output_dir / info.name]
        return write_dataset(_restore_draft(reference, snapshot, source, local_builds, work_dir), output_dir)


def _unpack_release(reference: str, snapshot: Path, directory: Path) -> Path:
    """Write the release in `snapshot`, whose splits are archives, as the dataset `directory`, and return that."""
    manifest = read_manifest(snapshot)
    with stage_build(directory) as staging_directory:
        for name in manifest.splits:
            extract_archive(reference, snapshot / name / ARCHIVE_FILE, staging_directory / name)
        shutil.copyfile(snapshot / MANIFEST_FILE, staging_directory / MANIFEST_FILE)
        card = f"{render_front_matter(manifest, *DIRECTORY_PATTERNS)}\n{read_card_body(snapshot)}"
        (staging_directory / CARD_FILE).write_text(card, encoding="utf-8")
    return directory


def _restore_draft(
    reference: str, snapshot: Path, source: Path | None, local_builds: Sequence[Path], work_dir: Path
) -> Draft:
    """Return the rows of the release in `snapshot`, completed from `source`, `local_builds` or downloads."""
    manifest = read_manifest(snapshot)
    has_only_ids = manifest.info.republish == "ids"
    try:
        tables = {name: pq.ParquetFile(snapshot / name / ROWS_FILE).read() for name in manifest.splits}
        records = [(name, record) for name, table in tables.items() for record in table.to_pylist()]
        if has_only_ids:
            row_hashes = {record["id"]: (name, record[ROW_HASH_COLUMN]) for name, record in records}
        else:
            rows = _parse_annotations(manifest, records)
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise CorruptFileError(f"{reference} is damaged ({error}). Ask its owner to publish it again.") from error
    if has_only_ids:
        local_rows = _load_local_rows(manifest.info.name, source, local_builds, work_dir)
        rows = _match_rows(reference, manifest, row_hashes, local_rows)
    full_rows = {name: split.full_rows or split.rows for name, split in manifest.splits.items()}
    draft = Draft(manifest.info, rows, manifest.dropped, manifest.sources, full_rows)
    fingerprints = {name: split.fingerprint for name, split in draft.get_splits().items()}
    if fingerprints != {name: split.fingerprint for name, split in manifest.splits.items()}:
        raise CorruptFileError(f"{reference} does not match its fingerprint. Ask its owner to publish it again.")
    return draft if has_only_ids else _restore_images(reference, draft, source, local_builds, work_dir)


def _load_local_rows(name: str, source: Path | None, local_builds: Sequence[Path], work_dir: Path) -> Sequence[Row]:
    """Return the user's rows of the dataset `name`, from `source` or, without one, from `local_builds`."""
    if source is None or is_dataset(source):
        return _read_built_rows([source] if source else local_builds)
    if name in BUILDERS:
        return build_draft(name, source, work_dir).rows
    return read_table(source, name).rows


def _read_built_rows(directories: Iterable[Path]) -> list[Row]:
    """Return the rows of all splits in `directories`, skipping those that are not readable datasets."""
    rows: list[Row] = []
    for directory in filter(is_dataset, directories):
        with suppress(ConceptBenchError):
            rows += [row for name in read_manifest(directory).splits for row in read_split(directory, name).rows]
    return rows


def _match_rows(
    reference: str, manifest: Manifest, row_hashes: Mapping[str, tuple[str, str]], local_rows: Sequence[Row]
) -> list[Row]:
    """Select from `local_rows` each published row. `row_hashes` maps its id to its split and its hash."""
    if not local_rows:
        raise NotFoundError(
            f"{reference} holds only ids and hashes. Restore it from your copy of the data: "
            f"conceptbench build restore {reference} --source DIR"
        )
    row_by_hash = {hash_row(row, manifest.info.shape): row for row in local_rows}
    if missing := [f"row {row_id}" for row_id, (_, row_hash) in row_hashes.items() if row_hash not in row_by_hash]:
        heading = f"Your copy lacks these rows of {reference}, or their text or images differ. Give another --source:"
        raise NotFoundError(format_error_list(heading, missing))
    return [replace(row_by_hash[row_hash], split=split) for split, row_hash in row_hashes.values()]


def _parse_annotations(manifest: Manifest, records: SplitRecords) -> list[Row]:
    """Convert published `records` to rows whose images have a content hash and no path."""
    task_type = manifest.info.shape
    layout = manifest.layout
    image_columns = get_task_columns(task_type, layout.true, layout.false).images
    file_columns = {get_hash_column(column): get_file_column(column) for column in image_columns}
    rows = []
    for split, record in records:
        cells = {file_columns.get(column, column): cell for column, cell in record.items()}
        rows.append(record_to_row(cells, task_type, split, lambda content_hash: ImageRef(Path(), content_hash), layout))
    return rows


def _restore_images(
    reference: str, draft: Draft, source: Path | None, local_builds: Sequence[Path], work_dir: Path
) -> Draft:
    """Resolve the image hashes of `draft` to local files or, without `source`, to downloads. Drop rows without one."""
    image_by_hash: dict[str, ImageRef] = {}
    for directory in [*local_builds, *([source] if source else [])]:
        image_by_hash |= _index_images(directory)
    drop_reasons: dict[str, str] = {}
    if not source:
        downloaded_images, drop_reasons = _download_missing_images(draft, image_by_hash, work_dir)
        image_by_hash |= downloaded_images
    rows = []
    dropped = []
    for row in draft.rows:
        if missing := [image.content_hash for image in row.images if image.content_hash not in image_by_hash]:
            reason = drop_reasons.get(missing[0], "no picture has the published hash")
            dropped.append(DroppedRow(id=row.id, reason=reason))
        else:
            images = tuple(image.with_file(image_by_hash[image.content_hash]) for image in row.images)
            rows.append(replace(row, images=images))
    # A release that already lacks rows may lose more. A complete one must not shrink because of a bad connection.
    is_complete = len(draft.rows) >= sum(draft.full_rows.values())
    command = f"conceptbench build restore {reference} [--source DIR]"
    if not rows or (dropped and is_complete and not source):
        heading = f"Could not restore the images. To resume, or to use files on disk, run: {command}"
        if draft.info.name in BUILDERS:
            heading += f". Or build {draft.info.name} first, whose images are then used:"
        raise DownloadError(format_error_list(heading, [f"row {row.id}: {row.reason}" for row in dropped]))
    if dropped:
        logger.warning(
            f"{len(dropped):,} of {len(draft.rows):,} rows lack an image and are dropped. To try again: {command}"
        )
    info = draft.info.model_copy(update={"subset": True}) if dropped and is_complete else draft.info
    return replace(draft, info=info, rows=rows, dropped=[*draft.dropped, *dropped])


def _index_images(directory: Path) -> dict[str, ImageRef]:
    """Return every image file under `directory` by content hash. It reads no table, which may name a missing file."""
    pixel_hashes = {}
    with suppress(ConceptBenchError):
        pixel_hashes = read_manifest(directory).pixel_digests
    image_by_hash = {}
    for path in directory.rglob("*"):
        if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
            image = ImageRef.from_file(path)
            # Formats 1 and 2 also list each PNG that is identified by its bytes, with that hash as the value.
            if pixel_hashes.get(image.content_hash, image.content_hash) != image.content_hash:
                image = ImageRef(path, hash_pixels(image.open()))
            image_by_hash[image.content_hash] = image
    return image_by_hash


def _download_missing_images(
    draft: Draft, local_images: Mapping[str, ImageRef], work_dir: Path
) -> tuple[dict[str, ImageRef], dict[str, str]]:
    """Download the images of `draft` that `local_images` lacks. Return them and the failure reasons, by hash."""
    urls_by_hash: dict[str, set[str]] = defaultdict(set)
    for row in draft.rows:
        for column, image in zip(get_row_columns(row, draft.info.shape).images, row.images, strict=True):
            if image.content_hash not in local_images and (url := row.extra.get(f"{column}_url")):
                urls_by_hash[image.content_hash].add(str(url))
    # The published hash is untrusted text, so it is hashed again before it becomes a path.
    downloads = {
        content_hash: Download(work_dir / hash_json(content_hash), tuple(sorted(urls)), content_hash)
        for content_hash, urls in urls_by_hash.items()
    }
    failures = download_files(list(downloads.values()), f"{draft.info.name}'s images")
    images = {}
    reasons = {}
    for content_hash, download in downloads.items():
        if download in failures:
            reasons[content_hash] = format_drop_reason(failures[download])
        else:
            images[content_hash] = ImageRef(download.path, content_hash)
    return images, reasons
