"""Zero-shot classification: class names, prompt templates, and a directory of class directories as a table."""

import mimetypes
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

lazy from PIL import Image

from datasets_build.schema import CLASS_REPEAT_COLUMN, SPLIT_NAMES
from datasets_build.tables.cells import format_value, normalize_text
from datasets_build.tables.readers import Sheet
from datasets_build.utils.errors import InvalidArgumentError, InvalidFileError
from datasets_build.utils.log import logger
from datasets_build.utils.text import read_text

DEFAULT_TEMPLATES = ("a photo of a {}.",)


def parse_templates(templates: Sequence[str] | None) -> tuple[str, ...]:
    """Parse `templates`. Each is a sentence with {} or {c} for the class, or a text file with one on each line."""
    parsed: list[str] = []
    for template in map(str, [templates] if isinstance(templates, str | Path) else templates or ()):
        is_file = "{" not in template and Path(template).is_file()
        lines = read_text(Path(template)).splitlines() if is_file else [template]
        parsed += [normalize_text(line).strip().replace("{c}", "{}") for line in lines if line.strip()] or [template]
    if invalid := [template for template in parsed if "{}" not in template]:
        raise InvalidArgumentError(
            f"The template {invalid[0]!r} has no {{}} for the class, and is no file of templates. "
            'Write it like "a photo of a {}."'
        )
    return tuple(dict.fromkeys(parsed))


def check_classes(source: str, classes: Sequence[str], templates: Sequence[str]) -> None:
    """Raise if `classes` are codes and not names. Numbers count as names if the user gave `templates`."""
    if len(set(classes)) < 2:
        raise InvalidFileError(f"{source} has only the class {classes[0]}. Classification needs two or more.")
    code = r"n\d{8}" if templates else r"n\d{8}|[-+]?\d+([.,]\d+)?"
    if all(re.fullmatch(code, name) for name in classes):
        raise InvalidFileError(
            f"The classes of {source} are codes, such as {classes[0]}. Give their names as the labels. If the "
            'numbers are the names, say so with a template: --template "a photo of the number {}."'
        )


def resolve_class_indices(sheet: Sheet) -> None:
    """Replace the class indices in `sheet` with names. `CLASS_REPEAT_COLUMN` distinguishes labels that share one."""
    for column, raw_names in sheet.class_names.items():
        names = sheet.class_names[column] = [normalize_text(name.strip()) for name in raw_names]
        counts = Counter[str]()
        classes = {}
        for index, name in enumerate(names):
            classes[str(index)] = name, counts[name]
            counts[name] += 1
        has_repeats = column == "label" and len(counts) < len(names)
        if has_repeats and CLASS_REPEAT_COLUMN not in sheet.columns:
            sheet.columns.append(CLASS_REPEAT_COLUMN)
        for _, record in sheet.records:
            record[column], repeat = classes.get(format_value(record[column]), ("", 0))
            if has_repeats:
                record[CLASS_REPEAT_COLUMN] = str(repeat or "")


def read_class_directories(root: Path) -> dict[str, Sheet]:
    """Return a sheet for each split of `root/CLASS/image`, or of `root/SPLIT/CLASS/image`."""
    directories = [path for path in _list_visible(root) if path.is_dir()]
    splits = {SPLIT_NAMES[path.name.lower()]: path for path in directories if path.name.lower() in SPLIT_NAMES}
    # "train" is also a vehicle, so a directory is a split only if it holds directories.
    splits = {name: path for name, path in splits.items() if any(child.is_dir() for child in _list_visible(path))}
    if splits and (others := [path.name for path in directories if path not in splits.values()]):
        raise InvalidFileError(f"{root} has both splits and other directories ({', '.join(others)}). Name one split's.")
    return {name: _read_split(root, directory) for name, directory in (splits or {"test": root}).items()}


def _read_split(root: Path, directory: Path) -> Sheet:
    """Return a sheet with one record for each image in the class directories of `directory`, relative to `root`."""
    suffixes = {suffix for suffix, image_format in Image.registered_extensions().items() if image_format in Image.OPEN}

    def is_image(file: Path) -> bool:
        """Return whether `file` has an image extension. Unsupported formats count, so that they are reported."""
        return file.suffix.lower() in suffixes or (mimetypes.guess_file_type(file)[0] or "").startswith("image/")

    sheet = Sheet(str(root), ["id", "image", "label"], "image")
    ignored = []
    for entry in _list_visible(directory):
        files = list(_walk_files(entry))
        images = [file for file in files if is_image(file) or (entry.is_dir() and not file.suffix)]
        if entry.is_dir() != bool(images):
            reason = "holds no image" if entry.is_dir() else "is in no class directory"
            raise InvalidFileError(f"{entry} {reason}. {root} is read as one directory of images for each class.")
        if entry.is_dir():
            ignored += sorted(set(files) - set(images))
        for name in (file.relative_to(root).as_posix() for file in images):
            sheet.add_record(len(sheet.records) + 1, [name, name, entry.name])
    if not sheet.records:
        raise InvalidFileError(f"{root} is not a dataset, and holds no directories of images.")
    if ignored:
        logger.warning(f"{root}: {len(ignored):,} files are not images and are ignored, such as {ignored[0]}.")
    return sheet


def _list_visible(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without hidden files and operating system metadata."""
    return sorted(path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX", "Thumbs.db")))


def _walk_files(entry: Path) -> Iterable[Path]:
    """Return the visible files under `entry` recursively, or `entry` itself if it is a file."""
    return (file for child in _list_visible(entry) for file in _walk_files(child)) if entry.is_dir() else [entry]
