"""Writes a site into a directory. An inventory there lists the site's files, and no other file is touched."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.errors import CorruptFileError, InvalidArgumentError, OutputExistsError, format_error_list
from datasets_build.utils.record import Record

INVENTORY_FILE = ".conceptbench-site.json"

# A callable produces bytes that are slow to compute and determined by the file name, so an existing file is kept.
type Content = str | Callable[[], bytes]


class Inventory(Record):
    """The relative paths of the files that a render wrote."""

    format: Literal[1] = 1
    files: list[str] = []


def write_site(directory: Path, files: Mapping[str, Content]) -> None:
    """Write `files` into `directory` by relative path, and delete the stale files of an earlier render."""
    previous_names = _read_inventory(directory)
    for name in previous_names | files.keys():
        if (directory / name).resolve() != directory.resolve() / name or Path(name).is_absolute():
            raise InvalidArgumentError(f"{directory / name} resolves to a path outside the site. Choose another --out.")
    if conflicts := sorted(name for name in files.keys() - previous_names if (directory / name).exists()):
        heading = f"The site would overwrite files in {directory} that it did not write. Choose another --out:"
        raise OutputExistsError(format_error_list(heading, conflicts))

    def write_file(name: str) -> None:
        content = files[name]
        if isinstance(content, str):
            _write_bytes(directory / name, content.encode())
        elif not (directory / name).exists():
            _write_bytes(directory / name, content())

    # List the files before writing them, so that the next render cleans up after an interrupted one.
    _write_inventory(directory, previous_names | files.keys())
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_file, files))
    for name in previous_names - files.keys():
        (directory / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):
                (directory / parent).rmdir()  # only if it is empty
    _write_inventory(directory, files)


def _read_inventory(directory: Path) -> set[str]:
    """Return the relative paths that an earlier render wrote into `directory`."""
    if directory.exists() and not directory.is_dir():
        raise OutputExistsError(f"--out {directory} is a file; expected a directory.")
    path = directory / INVENTORY_FILE
    try:
        return set(Inventory.model_validate_json(path.read_bytes()).files) if path.exists() else set()
    except ValidationError as error:
        raise CorruptFileError(f"{path} is corrupt. Delete the old site, or choose another --out.") from error


def _write_inventory(directory: Path, names: Iterable[str]) -> None:
    """Record `names` as the site's files in `directory`."""
    _write_bytes(directory / INVENTORY_FILE, Inventory(files=sorted(names)).model_dump_json(indent=1).encode())


def _write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
