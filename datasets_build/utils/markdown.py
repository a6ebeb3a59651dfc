"""Escapes untrusted text for terminals and Markdown, and formats Markdown tables."""

import re
from collections.abc import Sequence


def replace_control_characters(text: str) -> str:
    """Replace each run of control characters in `text`, including line breaks, with one space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def escape_markdown(text: str) -> str:
    """Return `text` as one line, with Markdown and HTML syntax escaped."""
    return re.sub(r"([\\`*_<>|&~$#]|(?<=\])[(\[:])", r"\\\1", replace_control_characters(text))


def format_markdown_table(rows: Sequence[Sequence[str]], alignment: str = "---") -> str:
    """Format escaped `rows`, the first of which is the header. `alignment` applies to every column but the first."""
    header, *body = rows
    delimiters = ["---", *[alignment] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, delimiters, *body))
