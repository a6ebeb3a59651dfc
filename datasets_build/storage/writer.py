"""Writes a dataset directory. A previous build is replaced only after the new one is complete."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from datasets_build.audit import run_audit
from datasets_build.schema import Draft, Split, get_distinct_files
from datasets_build.schema.decoding import open_image
from datasets_build.schema.images import ImageRef, get_image_error
from datasets_build.schema.manifest import Manifest, SplitInfo
from datasets_build.schema.pairs import group_pairs
from datasets_build.storage.card import CARD_FILE, render_card
from datasets_build.storage.columns import IMAGE_SUFFIXES, get_reserved_columns, infer_layout, row_to_record
from datasets_build.storage.parquet import infer_schema, write_records
from datasets_build.storage.reader import MANIFEST_FILE, METADATA_FILE
from datasets_build.storage.staging import check_replaceable, stage_build
from datasets_build.utils.errors import InvalidFileError, format_error_list
from datasets_build.utils.hashing import hash_file

MAX_FILES_PER_DIRECTORY = 10_000  # the limit of a git repository on the Hugging Face Hub


def find_invalid_images(images: Sequence[ImageRef]) -> dict[ImageRef, str]:
    """Decode `images` in parallel, and return the error message of each one that fails."""
    with ThreadPoolExecutor() as pool:
        errors = pool.map(get_image_error, [image.path for image in images])
        return {image: error for image, error in zip(images, errors, strict=True) if error}


def write_dataset(draft: Draft, data_dir: Path) -> Path:
    """Write `draft` to `data_dir/<name>`, and return that directory. Files that no build wrote are kept."""
    directory = data_dir / draft.info.name
    check_replaceable(directory)
    _validate_draft(draft)
    with stage_build(directory) as staging_directory:
        splits = draft.get_splits()
        _write_splits(draft, splits, staging_directory)
        manifest = _create_manifest(draft, splits, staging_directory)
        (staging_directory / MANIFEST_FILE).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        (staging_directory / CARD_FILE).write_text(render_card(manifest, run_audit(splits)), encoding="utf-8")
    return directory


def _validate_draft(draft: Draft) -> None:
    """Raise if `draft` has no rows, duplicate ids, a reserved extra column, an invalid pair or an invalid image."""
    if not draft.rows:
        raise InvalidFileError(f"No row of {draft.info.name} is left to write. Check --source.")
    if duplicate_ids := [row_id for row_id, count in Counter(row.id for row in draft.rows).items() if count > 1]:
        raise InvalidFileError(format_error_list("Row ids must be unique. These repeat:", duplicate_ids))
    reserved_columns = get_reserved_columns(draft.info.shape, infer_layout(draft.rows))
    if conflicts := sorted({column for row in draft.rows for column in row.extra if column in reserved_columns}):
        raise InvalidFileError(f"{', '.join(conflicts)} cannot name an extra column: the task reserves that name.")
    if design := draft.info.design:
        for split in draft.get_splits().values():
            group_pairs(split.rows, design)
    if not draft.info.synthetic and (errors := find_invalid_images(get_distinct_files(draft.rows))):
        messages = [f"{image.path}: {error}" for image, error in errors.items()]
        raise InvalidFileError(format_error_list("Replace these images and build again:", messages))


def _write_splits(draft: Draft, splits: Mapping[str, Split], directory: Path) -> None:
    """Write the images and the table of each of the `splits` of `draft` to its subdirectory of `directory`."""
    # Content-addressed file names cannot collide or point outside the directory.
    images = get_distinct_files(draft.rows)
    prefix_length = 2 if len(images) > MAX_FILES_PER_DIRECTORY else 0
    file_names = {}
    for image in images:
        file_name = image.digest[:16] + _get_image_suffix(image.path)
        file_names[image.digest] = Path("images", image.digest[:prefix_length], file_name).as_posix()
    records = [row_to_record(row, draft.info.shape, lambda image: file_names[image.digest]) for row in draft.rows]
    schema = infer_schema(records)  # `load_dataset` rejects splits whose columns or column types differ
    for name, split in splits.items():
        for image in get_distinct_files(split.rows):
            target_path = directory / name / file_names[image.digest]
            target_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(image.path, target_path)
        split_records = [record for record, row in zip(records, draft.rows, strict=True) if row.split == name]
        write_records(directory / name / METADATA_FILE, split_records, schema)


def _create_manifest(draft: Draft, splits: Mapping[str, Split], directory: Path) -> Manifest:
    """Return the manifest of `draft`, whose `splits` have been written to `directory`."""
    png_images = (image for image in get_distinct_files(draft.rows) if image.path.suffix == ".png")
    digests = {hash_file(image.path): image.digest for image in png_images}
    return Manifest(
        info=draft.info,
        layout=infer_layout(draft.rows),
        splits={
            name: SplitInfo(
                rows=len(split.rows),
                full_rows=split.full_rows,
                fingerprint=split.fingerprint,
                table_sha256=hash_file(directory / name / METADATA_FILE),
            )
            for name, split in splits.items()
        },
        sources=list(draft.sources),
        dropped=list(draft.dropped),
        pixel_digests={file_hash: digest for file_hash, digest in digests.items() if file_hash != digest},
    )


def _get_image_suffix(path: Path) -> str:
    """Return the extension of `path` if it is a common one, else its format's. `load_dataset` detects images by it."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return path.suffix.lower()
    with open_image(path) as image:
        return ".jpg" if image.format == "MPO" else f".{image.format}".lower()
