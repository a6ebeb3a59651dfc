"""Parses a table's cells: text, lists, structs, numbers and images that are embedded in the file."""

import ast
import hashlib
import json
import re
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from unicodedata import category, normalize

type Value = str | Path | list[Value]  # a `Path` is an embedded image; a struct is JSON text
type TableRecord = Mapping[str, Value]

# Every locale writes an error as # and upper-case letters: #N/A, #WERT!, #¡VALOR!. A hexadecimal colour is no error.
SPREADSHEET_ERROR = re.compile(r"#(?![\dA-F]{6}$|\d)\S+")
LIBREOFFICE_ERROR = re.compile(r"Err:\d{3}")
MISSING_VALUE = re.compile(r"NA|None|NaT|<NA>|\\N|(?i:n/a|n\.a\.|-?nan|null|undefined)")
QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
QUOTED_LIST = re.compile(rf"[\[(]\s*+(?:(?:{QUOTED.pattern})\s*+,?\s*+)*+[\])]")
# The start of any language's container literal, complete or truncated, or a list without quotes.
CONTAINER = re.compile(r"""[\w.]*+[\[({][\[({\s]*+["'].*|[\[{](\s*+[\[{].*|[^\[\]{}]*+[\]}]?)""", re.DOTALL)
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")
SURROGATE = re.compile("[\ud800-\udfff]")


class CellError(ValueError):
    """A cell is invalid. The message follows the column's name."""


def convert_value(raw: object) -> Value:
    """Convert the cell `raw` of any file format. A number, date or boolean becomes its text in a CSV file."""
    if raw is None or raw != raw:  # pandas stores an empty cell as NaN
        return ""
    if isinstance(raw, float) and raw.is_integer():
        return str(int(raw))
    if isinstance(raw, Path):
        return raw
    if isinstance(raw, bytes):
        return _write_temporary_file(raw)
    if isinstance(raw, dict) and _is_embedded_image(raw):
        return convert_value(raw["bytes"] or raw["path"])
    if isinstance(raw, list) and any(map(_is_embedded_image, raw)):
        return [convert_value(item) for item in raw]
    text = json.dumps(raw, ensure_ascii=False, default=str) if isinstance(raw, list | dict) else str(raw).strip()
    if not text.isascii() and SURROGATE.search(text):
        raise CellError("has half of a character (a lone surrogate), such as a truncated emoji. Remove it")
    return text


def format_value(value: Value) -> str:
    """Return the cell `value` as text. An embedded image is named by its hash."""
    if isinstance(value, list):
        return json.dumps([format_value(item) for item in value], ensure_ascii=False)
    return value.name if isinstance(value, Path) else str(value)


def parse_json(text: str) -> object:
    """Parse `text` as JSON. Raise `ValueError` if it is invalid, repeats a key or exceeds the recursion limit."""
    try:
        return json.loads(text, object_pairs_hook=_build_object)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def parse_struct(value: Value) -> dict[str, Value] | None:
    """Return the fields of `value` if it is an object in JSON or Python syntax, or else None."""
    if isinstance(value, str) and value.startswith("{"):
        for parse in (parse_json, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(fields := parse(value), dict):
                    return {str(key): convert_value(field) for key, field in fields.items()}
    return None


def split_items(value: Value) -> list[Value]:
    """Return the items of a list in JSON, Python or NumPy syntax, or else `[value]`. Empty items are kept."""
    if isinstance(value, list):
        return value
    if isinstance(value, Path) or not value.startswith(("[", "(")):
        return [value]
    with suppress(SyntaxError, ValueError):
        try:
            items = parse_json(value)
        except ValueError:  # one at a time, because NumPy writes no commas and Python would concatenate the strings
            items = list(map(ast.literal_eval, QUOTED.findall(value))) if QUOTED_LIST.fullmatch(value) else None
        if isinstance(items, list) and all(item is None or isinstance(item, str) for item in items):
            return [convert_value(item) for item in items]
    return [value]


def normalize_text(text: str) -> str:
    """Return `text` with composed accents, and with ordinary spaces instead of no-break spaces."""
    return text if text.isascii() else normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")


def validate_item(item: Value) -> str | Path:
    """Return `item`, one caption or image of a cell. Raise `CellError` if it is a nested or malformed container."""
    if isinstance(item, list) or (isinstance(item, str) and CONTAINER.fullmatch(item)):
        raise CellError('is neither text nor a list of texts. Write a list as ["a dog", "a cat"]')
    return item


def reject_spreadsheet_error(text: str) -> str:
    """Return `text`. Raise `CellError` if it is the value of a failed formula."""
    if (SPREADSHEET_ERROR.fullmatch(text) and text == text.upper()) or LIBREOFFICE_ERROR.fullmatch(text):
        raise CellError(f"is the spreadsheet error {text}")
    return text


def validate_text(item: str | Path) -> str:
    """Return `item`, a caption or class name. Raise `CellError` if it is binary or marks a missing value."""
    if isinstance(item, Path):
        raise CellError("holds bytes, not text")
    reject_spreadsheet_error(item)
    if match := CONTROL_CHARACTER.search(item):
        raise CellError(f"has the control character {match[0]!r}. Remove it")
    is_punctuation = not item[0].isalnum() and all(category(character).startswith("P") for character in item)
    if is_punctuation or MISSING_VALUE.fullmatch(item):
        raise CellError(f"is {item!r}, which marks a missing value. Write the text, or leave the cell empty")
    return item


def _build_object(pairs: Sequence[tuple[str, object]]) -> dict[str, object]:
    """Return the key-value `pairs` of a JSON object as a dict. Raise `ValueError` on a duplicate key."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice")
    return fields


def _is_embedded_image(raw: object) -> bool:
    """Return whether `raw` is bytes, or an image of `datasets`: a dict of bytes and a path, either of them empty."""
    return isinstance(raw, bytes) or (isinstance(raw, dict) and raw.keys() == {"bytes", "path"})


def _write_temporary_file(content: bytes) -> Path:
    """Write `content` to a file named after its hash, so that a large table's images are not all held in memory."""
    path = Path(_get_temporary_directory().name) / hashlib.sha256(content).hexdigest()
    if not path.exists():
        path.write_bytes(content)
    return path


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a directory that is removed when the process exits."""
    return tempfile.TemporaryDirectory(prefix="conceptbench-")
