"""Decodes users' text files."""

from pathlib import Path

import webencodings

from datasets_build.utils.errors import InvalidFileError


def decode_text(content: bytes, source: str | Path) -> str:
    """Decode `content` as UTF-8, or as its byte-order mark declares. `source` names it in the error."""
    try:
        return str(webencodings.decode(content, "utf-8", errors="strict")[0])
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidFileError(f"{source}, line {line_number}: the text is not UTF-8. Save it as UTF-8.") from error


def read_text(path: Path) -> str:
    """Return the text of the file at `path`, with its line endings unchanged."""
    return decode_text(path.read_bytes(), path)
