"""Downloads a zip or tar archive, and extracts selected members."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO

from datasets_build.download import downloader
from datasets_build.download.transfer import get_host
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.console import show_progress
from datasets_build.utils.errors import CorruptFileError, NotFoundError, format_error_list
from datasets_build.utils.log import logger
lazy from datasets_build.download.remote_files import REMOTE_FILE_ERRORS, open_remote_file

MAX_ARCHIVE_BYTES = 20_000_000_000
ARCHIVE_TIMEOUT_SECONDS = 24 * 3600
ARCHIVE_READ_TIMEOUT_SECONDS = 60
ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError)


def download_archive(url: str, path: Path, label: str) -> Path:
    """Download the zip or tar file at `url` to `path`, unless it exists. `label` names it in progress and errors."""
    download = downloader.Download(path, (url,), validator=_get_archive_error)
    downloader.download_required_files([download], label, _create_config())
    return path


def download_members(
    url: str, names: Collection[str], output_dir: Path, label: str, *, extract_all: bool = False
) -> dict[str, Path]:
    """Extract the members `names` of the archive at `url` into `output_dir`, and return their paths by name.

    Members are matched by base name. The archive is downloaded only if one is missing, and deleted afterwards.
    With `extract_all`, the other members are extracted too, so that a later call needs no download.
    """
    paths = _get_member_paths(names, output_dir)
    if file_names := _get_missing_file_names(paths.values()):
        archive = download_archive(url, output_dir.with_suffix(".archive"), label)
        try:
            for name, member in _open_members(archive, _is_visible if extract_all else file_names.__contains__):
                _extract_member(member, output_dir / name)
        except ARCHIVE_ERRORS as error:
            archive.unlink()
            raise CorruptFileError(f"The archive of {label} is damaged ({error}). Run the command again.") from error
        _check_extracted(paths, archive)
        archive.unlink()
    return paths


def download_members_by_range(url: str, names: Collection[str], output_dir: Path, label: str) -> dict[str, Path]:
    """Like `download_members`, but transfer only the members `names` if `url` is a zip file that allows range requests.

    Each member is complete on disk before the next is requested, so a second call resumes.
    """
    paths = _get_member_paths(names, output_dir)
    if not (file_names := _get_missing_file_names(paths.values())):
        return paths
    with ExitStack() as stack:
        try:
            remote_file = stack.enter_context(open_remote_file(url, _create_config()))
            zip_file = stack.enter_context(zipfile.ZipFile(remote_file))
        except (*REMOTE_FILE_ERRORS, zipfile.BadZipFile) as error:
            logger.warning(f"Range requests for {label} failed ({error}). Downloading the whole archive.")
            return download_members(url, names, output_dir, label)
        advance = stack.enter_context(show_progress(label, len(file_names)))
        try:
            for name, member in _open_zip_members(zip_file, file_names.__contains__):
                _extract_member(member, output_dir / name)
                advance(1)
        except (*REMOTE_FILE_ERRORS, *ARCHIVE_ERRORS) as error:
            message = f"Could not read {label} from {get_host(url)} ({error}). Run the command again to resume."
            raise downloader.DownloadError(message) from error
    _check_extracted(paths, url)
    return paths


def _create_config() -> downloader.DownloadConfig:
    """Return the default download limits, with those of an archive for size and time."""
    return replace(
        downloader.DEFAULT_CONFIG,
        max_bytes=MAX_ARCHIVE_BYTES,
        total_timeout=ARCHIVE_TIMEOUT_SECONDS,
        read_timeout=ARCHIVE_READ_TIMEOUT_SECONDS,
    )


def _get_member_paths(names: Collection[str], output_dir: Path) -> dict[str, Path]:
    """Map each of `names` to its path in `output_dir`. Base names prevent path traversal."""
    return {name: output_dir / PurePosixPath(name).name for name in names}


def _get_missing_file_names(paths: Iterable[Path]) -> set[str]:
    """Return the base names of the `paths` that are not files."""
    return {path.name for path in paths if not path.is_file()}


def _check_extracted(paths: Mapping[str, Path], archive: Path | str) -> None:
    """Raise `NotFoundError` unless every member of `archive` that `paths` maps to a path has been extracted."""
    if missing := [name for name, path in paths.items() if not path.is_file()]:
        raise NotFoundError(format_error_list(f"{archive} lacks these files. Build with --source instead:", missing))


def _extract_member(member: IO[bytes], path: Path) -> None:
    """Copy `member` to `path` atomically, and close it."""
    with member, write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        shutil.copyfileobj(member, file)


def _is_visible(file_name: str) -> bool:
    """Return whether `file_name` is neither empty nor hidden, as `..` and macOS's `._` metadata files are."""
    return file_name[:1] not in ("", ".")


def _open_zip_members(zip_file: zipfile.ZipFile, is_selected: Callable[[str], bool]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the base name and an open stream of each file in `zip_file` whose base name `is_selected`."""
    for member in zip_file.infolist():
        if not member.is_dir() and is_selected(name := PurePosixPath(member.filename).name):
            yield name, zip_file.open(member)


def _open_members(archive: Path, is_selected: Callable[[str], bool]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the base name and an open stream of each file in the zip or tar `archive` whose base name `is_selected`."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zip_file:
            yield from _open_zip_members(zip_file, is_selected)
        return
    with tarfile.open(archive, "r|*") as tar_file:
        for member in tar_file:
            name = PurePosixPath(member.name).name
            if is_selected(name) and member.isfile() and (stream := tar_file.extractfile(member)):
                yield name, stream


def _get_archive_error(path: Path) -> str | None:
    """Return an error message unless `path` is a zip or tar file."""
    return None if zipfile.is_zipfile(path) or tarfile.is_tarfile(path) else "not an archive"
