"""Content hashes. All are SHA-256 in hexadecimal."""

import hashlib
import json
from pathlib import Path

_JSON_ENCODER = json.JSONEncoder(sort_keys=True, default=str)  # `json.dumps` would create one for each call


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(*parts: object) -> str:
    """Return the SHA-256 of `parts` serialized as JSON, with dict keys sorted."""
    return hashlib.sha256(_JSON_ENCODER.encode(parts).encode()).hexdigest()
