"""Removes credentials from settings and commands, because results get published."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

REDACTED = "<hidden>"
_SECRET_NAME = re.compile(
    r"(^|_)(secrets?|pass(word|wd|phrase)|pwd|auth|authorization|authentication|bearer|cookies?|credentials?|jwt|sig"
    r"|signature|(access|api|auth|hf|hub|private|secret)_?(key|token)s?)$|^(key|token|headers?)$|_headers$"
)
_AMBIGUOUS_NAME = re.compile(r"_(key|token)$")  # `wandb_key`, but also `pool_token` and `output_key`
# Values such as cls, <|endoftext|> and image_embeds.
_NON_SECRET_VALUE = re.compile(r".{0,5}|\W.*\W|[A-Z]?[a-z]{0,15}\d{0,2}([_. ]([a-z]{1,15}|\d{1,2}))*")
_URL_USER_INFO = re.compile(r"(?<=://)(?:[^\s/:@]*:(?!\d+/)\S*|[^\s/]*)@")
# NAME=VALUE in a query or a connection string, and 'NAME': VALUE in the text of a mapping.
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)(=|['"]\s*:\s*)('[^']*'|"[^"]*"|(?:(?i:bearer|basic) )?[^\s&;?]*)""")
_HEADER = re.compile(r"\b((?i:authorization|cookie|(?:x-)?api-key):\s*).+")
_TOKEN = re.compile(
    r"^(?i:bearer)\s+\S+$|\b(?:Bearer|Basic|Token)\s+(?=\S*[\d=])\S{8,}|\b(?:sk-[\w-]{20,}|hf_[^\W_]{30,})"
)


def redact_credentials(value: Any) -> Any:
    """Return `value` with its credentials replaced by `HIDDEN`, at any depth. Other values are returned as they are."""
    if isinstance(value, Mapping):
        return {name: REDACTED if _is_secret(name, item) else redact_credentials(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        if len(value) == 2 and isinstance(value[0], str) and _is_secret(*value):  # a (header, value) pair
            return [value[0], REDACTED]
        items = [redact_credentials(item) for item in value]
        return value if items == list(value) else items
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    redacted = _redact_text(text)
    return value if redacted == text else redacted


def _redact_text(text: str) -> str:
    """Redact the URL user info, headers, assignments and tokens in `text`, which may be JSON."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            parsed = json.loads(text)
            redacted = redact_credentials(parsed)
            return text if redacted == parsed else json.dumps(redacted)
    text = _URL_USER_INFO.sub(f"{REDACTED}@", text)
    text = _HEADER.sub(rf"\1{REDACTED}", text)
    text = _ASSIGNMENT.sub(_redact_assignment, text)
    return _TOKEN.sub(REDACTED, text)


def _redact_assignment(match: re.Match[str]) -> str:
    """Return the text of `match`, an `_ASSIGNMENT`, with its value redacted if that is a secret."""
    name, separator, value = match.groups()
    return f"{name}{separator}{REDACTED}" if _is_secret(name, value.strip("'\"")) else match[0]


def _is_secret(name: object, value: object) -> bool:
    """Return whether the setting `name` holds a credential. For an ambiguous `name`, the form of `value` decides."""
    if value is None or isinstance(value, bool) or str(value) == "":
        return False
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", str(name)).lower()
    if _AMBIGUOUS_NAME.search(snake_case) and not _NON_SECRET_VALUE.fullmatch(str(value)):
        return True
    return bool(_SECRET_NAME.search(snake_case))
