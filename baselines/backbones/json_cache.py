"""A disk cache of small JSON values, with which a cached run avoids importing a model library."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.execution.runtime import Runtime
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.hashing import hash_json


def cache_json(key: object, compute: Callable[[], Any], runtime: Runtime, refresh: bool = False) -> Any:
    """Return `compute()` as JSON data, cached on disk under `key`. With `refresh`, overwrite the cached value."""
    value = None if refresh else read_cached_json(key, runtime)
    if value is not None:
        return value
    text = json.dumps(compute())
    if path := _get_entry_path(key, runtime):
        with suppress(OSError), write_atomically(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    return json.loads(text)


def read_cached_json(key: object, runtime: Runtime) -> Any:
    """Return the value cached under `key`, or `None` if it is missing or unreadable."""
    path = _get_entry_path(key, runtime)
    with suppress(OSError, ValueError):
        return path and json.loads(path.read_bytes())
    return None


def _get_entry_path(key: object, runtime: Runtime) -> Path | None:
    """Return the cache file of `key`, or `None` if `runtime` has no cache directory."""
    name = hash_json(key, os.environ.get("HF_HOME"), os.environ.get("HF_HUB_CACHE"))[:32]
    return runtime.cache_directory and runtime.cache_directory / f"{name}.note"
