"""Helpers that the builders share: locating and parsing upstream files, and marking partial or modified builds."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from datasets_build.schema import Triplet
from datasets_build.schema.manifest import DatasetInfo, SourceFile
from datasets_build.utils.errors import InvalidFileError, NotFoundError, format_error_list
from datasets_build.utils.hashing import hash_file
from datasets_build.utils.log import logger
from datasets_build.utils.text import read_text
lazy from datasets_build.download.downloader import Download, download_required_files
lazy from datasets_build.tables.readers import read_records

GOOGLE_DRIVE_URL = "https://drive.usercontent.google.com/download?export=download&confirm=t&id="


def index_files(root: Path, subdirectories: Iterable[str]) -> dict[str, Path]:
    """Map lower-case file names to paths, for the `subdirectories` of `root`. The first file of a name is kept.

    Names from upstream tables are looked up in this index and never used as paths.
    """
    if not root.is_dir():
        raise NotFoundError(f"{root} is not a directory. Set --source to the directory of the upstream files.")
    path_by_name: dict[str, Path] = {}
    for directory in filter(Path.is_dir, (root / name for name in subdirectories)):
        for path in sorted(directory.iterdir()):
            path_by_name.setdefault(path.name.lower(), path)
    return path_by_name


def find_table(source: Path, name: str) -> Path:
    """Return `source` if it is a file, and otherwise the file `name` in it, matched case-insensitively."""
    path = source if source.is_file() else index_files(source, ["."]).get(name.lower())
    if path is None:
        raise NotFoundError(f"{source} does not contain {name}. Set --source to that file or its directory.")
    return path


def resolve_json_tables(
    urls: Mapping[str, str], subdirectories: Sequence[str], source: Path | None, work_dir: Path
) -> tuple[dict[str, Path], list[SourceFile]]:
    """Return the paths, by file name, and the provenance records of the JSON files that `urls` maps to URLs.

    If `source` is None, all are downloaded into `work_dir`. Otherwise at least one must be in its `subdirectories`.
    """
    if source is None:
        downloads = [Download(work_dir / name, (url,), validator=_get_json_error) for name, url in urls.items()]
        download_required_files(downloads, "the tables")
    available = index_files(source, subdirectories) if source else index_files(work_dir, ["."])
    paths = {name: available[name] for name in urls if name in available}
    if not paths:
        alternatives = ", ".join(f"{name}/" for name in subdirectories if name != ".")
        raise NotFoundError(
            f"{source} does not contain {' or '.join(urls)}. Put the tables in that directory, or in {alternatives}."
        )
    return paths, [describe_source(path, None if source else urls[name]) for name, path in paths.items()]


def _get_json_error(path: Path) -> str | None:
    """Return an error message if the file at `path` is not valid JSON."""
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return "not a JSON file"
    return None


def compute_git_blob_hash(path: Path) -> str:
    """Return the git object id of the file at `path`, so that a repository's tree listing can serve as checksums."""
    content = path.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def read_packaged_lines(module_file: str, name: str) -> list[str]:
    """Return the lines of the file `name` in the directory of `module_file`, without `#` comments."""
    lines = Path(module_file).with_name(name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def parse_table[T](path: Path, columns: Sequence[str], parse_record: Callable[[dict[str, str]], T]) -> list[T]:
    """Apply `parse_record` to each record of the table at `path`, which must have `columns`.

    Every `ValueError` from `parse_record` is collected and reported in one error, with its line number.
    """
    records = read_records(path, lambda header: len(set(columns) & set(header)) > 1)
    if not records:
        raise InvalidFileError(f"{path} has no data rows. Use the upstream file.")
    if missing := [column for column in columns if column not in records[0][1]]:
        raise InvalidFileError(f"{path} has no column {', '.join(missing)}. Use the upstream file.")
    parsed, errors = [], []
    for line_number, record in records:
        try:
            parsed.append(parse_record(record))
        except ValueError as error:
            errors.append(f"line {line_number}: {error}")
    if errors:
        raise InvalidFileError(
            format_error_list(f"{path} has invalid rows. Fix them, or use the upstream file:", errors)
        )
    return parsed


def parse_int(record: dict[str, str], column: str) -> int:
    """Parse `record[column]` as a non-negative integer. A spreadsheet's trailing `.0` is accepted."""
    digits = record[column].strip().removesuffix(".0")
    if not digits.isdecimal():
        raise ValueError(f"{column} is {record[column]!r}; expected a non-negative integer")
    return int(digits)


def parse_triplets(cell: str) -> list[Triplet]:
    """Parse a `cell` of the form `a,b,c`, `('a', 'b', 'c')` or `['a,b,c', 'd,e,f']`. Any other gives an empty list."""
    words = [word.strip(" []()'\"") for word in cell.split(",")]
    return [] if len(words) % 3 else [Triplet(*words[start : start + 3]) for start in range(0, len(words), 3)]


def read_json[T](path: Path, schema: TypeAdapter[T]) -> T:
    """Read the JSON file at `path` and validate it against `schema`."""
    try:
        return schema.validate_json(read_text(path))
    except ValidationError as error:
        messages = [f"{'/'.join(map(str, detail['loc'])) or 'file'}: {detail['msg']}" for detail in error.errors()]
        heading = f"{path} does not match the upstream schema. Download it again."
        raise InvalidFileError(format_error_list(heading, messages)) from error


def describe_source(path: Path, url: str | None = None) -> SourceFile:
    """Return the manifest's provenance record of the upstream file at `path`, downloaded from `url` if given."""
    return SourceFile(name=path.name, sha256=hash_file(path), url=url)


def mark_subset_or_modified(
    info: DatasetInfo, row_count: int, full_row_count: int, modifications: Sequence[str] = ()
) -> DatasetInfo:
    """Return a copy of `info` that is marked so that it is not ranked with the official dataset, if it differs.

    It is a subset if `row_count < full_row_count`. Its version gains `+edited` if there are `modifications`.
    """
    update: dict[str, Any] = {}
    if row_count < full_row_count:
        update["subset"] = True
        logger.warning(
            f"The source has {row_count:,} of the {full_row_count:,} rows of {info.name}: it is labelled a subset."
        )
    if modifications:
        update["version"] = f"{info.version}+edited"
        heading = f"This is not the official {info.name}, so its version is {update['version']}:"
        logger.warning(format_error_list(heading, modifications))
    return info.model_copy(update=update)
