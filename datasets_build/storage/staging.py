"""Replaces a dataset's previous build through a staging directory, without modifying the user's other files.

The manifest is replaced last and holds the hash of each table, so an interrupted installation reads as the earlier
build, the new build or an error.
"""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from datasets_build.schema.manifest import Manifest
from datasets_build.storage.card import CARD_FILE
from datasets_build.storage.parquet import has_build_marker
from datasets_build.storage.reader import MANIFEST_FILE, METADATA_FILE, is_dataset, read_manifest
from datasets_build.utils.errors import ConceptBenchError, OutputExistsError, format_error_list
from datasets_build.utils.hashing import hash_file

CONTENT_ADDRESSED_NAME = re.compile(r"[0-9a-f]{16}\.\w+")
INSTALL_ORDER = {METADATA_FILE: 1, CARD_FILE: 2, MANIFEST_FILE: 3}  # images come first


def check_replaceable(directory: Path) -> None:
    """Raise unless `directory` is a dataset, empty or absent. Hidden files, such as `.git`, are ignored."""
    is_build = is_dataset(directory) or _get_staging_path(directory).exists()
    if directory.is_file() or (any(directory.glob("[!.]*")) and not is_build):
        raise OutputExistsError(f"{directory} exists and is not a built dataset. Move it, or choose another --data.")


@contextmanager
def stage_build(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory, and install its contents in `directory` if the block raises no exception."""
    directory.mkdir(parents=True, exist_ok=True)
    lock_path = directory / ".build.lock"
    staging_directory = _get_staging_path(directory)
    try:
        with FileLock(lock_path):
            shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed build
            staging_directory.mkdir()
            try:
                yield staging_directory
                _install_build(staging_directory, directory)
            finally:
                if is_dataset(directory) or not any(directory.glob("[!.]*")):  # else it marks a partial first build
                    shutil.rmtree(staging_directory, ignore_errors=True)
                with suppress(OSError):
                    lock_path.unlink()
    finally:
        with suppress(OSError):
            directory.rmdir()  # only if a first build failed


def _get_staging_path(directory: Path) -> Path:
    return directory / ".build.partial"  # inside `directory`, which may be a link to another file system


def _install_build(staging_directory: Path, directory: Path) -> None:
    """Move the files of `staging_directory` into `directory` in `INSTALL_ORDER`, and delete stale files."""
    relative_paths = [path.relative_to(staging_directory) for path in staging_directory.rglob("*") if path.is_file()]
    stale_paths = []
    if previous_manifest := _read_previous_manifest(directory):
        _check_table_conflicts(directory, relative_paths, previous_manifest)
        stale_paths = _list_stale_files(directory, previous_manifest, {directory / path for path in relative_paths})
    for path in sorted(relative_paths, key=lambda path: INSTALL_ORDER.get(path.name, 0)):
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (staging_directory / path).replace(directory / path)
    for path in stale_paths:
        path.unlink(missing_ok=True)
    parents = {directory / parent for path in stale_paths for parent in path.relative_to(directory).parents}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):
            parent.rmdir()  # only if it is empty


def _read_previous_manifest(directory: Path) -> Manifest | None:
    """Return the manifest in `directory`, or None if it is unreadable, in which case no file counts as stale."""
    try:
        return read_manifest(directory)
    except ConceptBenchError:
        return None


def _check_table_conflicts(directory: Path, relative_paths: Sequence[Path], previous_manifest: Manifest) -> None:
    """Raise if the table of a new split, among `relative_paths`, would overwrite a file that no build wrote."""
    new_tables = [
        directory / path
        for path in relative_paths
        if path.name == METADATA_FILE and path.parts[0] not in previous_manifest.splits
    ]
    if conflicts := [str(path) for path in new_tables if path.exists() and not has_build_marker(path)]:
        heading = "The build would overwrite these files, and did not write them. Move them:"
        raise OutputExistsError(format_error_list(heading, conflicts))


def _list_stale_files(directory: Path, manifest: Manifest, new_paths: set[Path]) -> list[Path]:
    """Return the tables and images of the build that `manifest` describes, except `new_paths`."""
    stale_paths = []
    for split in manifest.splits:
        if (table_path := directory / split / METADATA_FILE) not in new_paths:
            stale_paths.append(table_path)
        for pattern in ("*", "[0-9a-f][0-9a-f]/*"):
            image_paths = (directory / split / "images").glob(pattern)
            stale_paths += [path for path in image_paths if path not in new_paths and _is_built_image(path, manifest)]
    return stale_paths


def _is_built_image(path: Path, manifest: Manifest) -> bool:
    """Return whether the file at `path` is named after its content hash, as the images that a build writes are."""
    if not (CONTENT_ADDRESSED_NAME.fullmatch(path.name) and path.is_file()):
        return False
    file_hash = hash_file(path)
    return manifest.pixel_digests.get(file_hash, file_hash).startswith(path.stem)
