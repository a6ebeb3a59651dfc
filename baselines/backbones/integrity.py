"""Hashes a model's files, and verifies that they do not change while the model is loaded."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from baselines.backbones.model_directory import PEFT_WEIGHTS, SETTINGS_FILES, TRANSFORMERS_WEIGHTS, glob_files
from baselines.backbones.weights import find_base_directory
from datasets_build.utils.errors import CorruptFileError
from datasets_build.utils.hash_cache import hash_file_once, prefetch_file_hash
from datasets_build.utils.hashing import hash_json


def hash_weights(path: Path) -> str:
    """Hash the weights file `path`, or all the files that the model directory `path` is loaded from."""
    if path.is_dir():
        return hash_json({name: hash_weights(file) for name, file in _list_model_files(path).items()})
    return _get_blob_hash(path) or hash_file_once(path)


def prefetch_weights_hash(path: Path) -> None:
    """Start hashing the files of the model at `path` in threads, for a later `hash_weights`."""
    for file in _list_files_to_hash(path):
        prefetch_file_hash(file)


def count_bytes_to_hash(path: Path) -> int:
    """Return the size of the files that `hash_weights` reads for the model at `path`."""
    return sum(file.stat().st_size for file in _list_files_to_hash(path))


def _list_files_to_hash(path: Path) -> list[Path]:
    """Return the files of the model at `path`, except those that the Hub's cache names by their hash."""
    return [file for file in _list_files(path) if not _get_blob_hash(file)]


def _list_files(path: Path) -> list[Path]:
    """Return the files of the model at `path`, which is a weights file or a model directory."""
    return list(_list_model_files(path).values()) if path.is_dir() else [path]


@contextmanager
def verify_unmodified(path: Path, expected_digest: str) -> Iterator[None]:
    """Raise if the model at `path` is modified during the block, or does not hash to `expected_digest` after it."""
    stats_before = stat_model_files(path)
    try:
        yield
    finally:  # a partly written file fails to load, and the modification is the cause to report
        if hash_weights(path) != expected_digest or stat_model_files(path) != stats_before:
            raise create_modified_error(path)


def create_modified_error(path: Path) -> CorruptFileError:
    """Return the error for a model at `path` that was modified while it was loaded."""
    return CorruptFileError(
        f"{path} changed while it was being read. Run again, or score a copy that nothing writes to."
    )


def _get_blob_hash(path: Path) -> str | None:
    """Return the SHA-256 by which the Hub's cache names the file `path`, or `None` for any other file."""
    # The cache links a large file to blobs/SHA256, which may link on to a file that is named by its Xet hash.
    target = path.readlink() if path.is_symlink() else path
    return target.name if target.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", target.name) else None


def _list_model_files(directory: Path) -> dict[str, Path]:
    """Return the settings and weights files of `directory` by name. Those of its base model have the prefix `base/`."""
    files = glob_files(directory, *SETTINGS_FILES, *TRANSFORMERS_WEIGHTS, *PEFT_WEIGHTS)
    base_directory = find_base_directory(directory)
    base_files = _list_model_files(base_directory) if base_directory else {}
    return {file.name: file for file in files} | {f"base/{name}": file for name, file in base_files.items()}


def stat_model_files(path: Path) -> list[tuple[int, ...]]:
    """Return the inode, size and change times of each file of the model at `path`."""
    stats = [file.stat() for file in _list_files(path)]
    return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
