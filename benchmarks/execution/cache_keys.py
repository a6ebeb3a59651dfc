"""The key under which an adapter's outputs are stored on disk. It is declared, never inferred."""

from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from benchmarks.adapter import AdapterError
from benchmarks.execution.sources import ROOT, get_project_digest, is_library_file
from datasets_build.utils.hashing import hash_file, hash_json

# The libraries that can change a built-in adapter's outputs, by import name.
MODEL_LIBRARIES = (
    *("numpy", "PIL", "torch", "torchvision", "safetensors", "torch_geometric"),
    *("open_clip", "timm", "ftfy", "regex", "transformers", "tokenizers", "sentencepiece", "jinja2", "peft"),
    *("spacy", "thinc", "en_core_web_sm", "lemminflect"),
)
_DISTRIBUTIONS = {"PIL": "pillow", "open_clip": "open_clip_torch"}


def declares_cache_key(component: object) -> bool:
    """Return whether `component` or its class defines `get_cache_key`. An inherited one misses a subclass's changes."""
    return "get_cache_key" in vars(type(component)) or "get_cache_key" in getattr(component, "__dict__", {})


def compute_user_key(component: Any) -> str | None:
    """Hash the class name and `get_cache_key()` of `component`, so that two classes that return "v1" differ."""
    name = type(component).__qualname__
    declared = component.get_cache_key()
    try:
        return None if declared is None else hash_json(name, to_jsonable_python(declared, bytes_mode="hex"))
    except PydanticSerializationError as error:
        raise AdapterError(
            f"{name}.get_cache_key() must return strings, numbers, lists or dicts ({error}). Return a hash of weights."
        ) from error


def compute_built_in_key(component: Any) -> str | None:
    """Hash the settings and weights that `component` declares, ConceptBench's source and the library versions."""
    fields = component.get_cache_fields()
    if fields is None:
        return None
    versions = list(map(get_library_version, MODEL_LIBRARIES))
    return hash_json(type(component).__qualname__, fields, get_project_digest(), versions)


@cache
def get_decoder_digest() -> str:
    """Hash the image decoder's source and Pillow's version. It is part of every input key that names a file."""
    return hash_json(hash_file(ROOT / "datasets_build/schema/decoding.py"), get_library_version("PIL"))[:16]


@cache
def get_library_version(module_name: str) -> object:
    """Identify the copy of the library `module_name` that an import would load, without importing it."""
    spec = find_spec(module_name)
    if spec is None or spec.origin is None:
        return None
    name = _DISTRIBUTIONS.get(module_name, module_name)
    distribution = next(iter(metadata.distributions(name=name)), None)
    if distribution and is_library_file(spec.origin):
        return distribution.version, distribution.read_text("direct_url.json")  # the commit of a git install
    # An editable install or a checkout changes without a new version.
    statuses = {str(file): file.stat() for file in Path(spec.origin).parent.rglob("*.py")}
    return hash_json({file: (status.st_size, status.st_mtime_ns) for file, status in statuses.items()})
