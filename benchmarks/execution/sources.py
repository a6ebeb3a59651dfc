"""Classifies source files as ConceptBench's, a library's or the user's, and hashes them."""

import hashlib
import inspect
import sys
import sysconfig
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from datasets_build.utils.hashing import hash_file, hash_json

ROOT = Path(__file__).resolve().parents[2]
SOURCE_ATTRIBUTE = "__source_bytes__"  # of a module that was run from FILE.py: the bytes that were compiled
_PACKAGES = ("baselines", "benchmarks", "datasets_build")
_MODEL_METHODS = ("encode_images", "encode_captions", "score_pairs", "choose_captions", "preprocess", "canonical")
_START_TIME = time.time()


@cache
def is_project_file(file: str) -> bool:
    """Return whether `file` belongs to a ConceptBench package that a built-in adapter can depend on."""
    return any(Path(file).resolve().is_relative_to(ROOT / package) for package in _PACKAGES)


@cache
def is_library_file(file: str) -> bool:
    """Return whether `file` belongs to Python or to an installed package. An editable install is neither."""
    path = Path(file).resolve()
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())


def is_user_namespace(namespace: dict[str, object]) -> bool:
    """Return whether a module's `namespace` holds the user's code. A notebook's `__main__` has no file."""
    file = namespace.get("__file__")
    if not isinstance(file, str):
        return namespace.get("__name__") == "__main__"
    return not is_project_file(file) and not is_library_file(file)


def is_built_in(component: object) -> bool:
    """Return whether the class of `component` and its current model methods are all defined by ConceptBench."""
    if not hasattr(type(component), "get_cache_fields"):
        return False
    modules = map(_get_module, [type(component), *_get_model_methods(component)])
    return all(is_project_file(getattr(module, "__file__", None) or "/") for module in modules)


@cache
def get_project_digest() -> str:
    """Hash the source and data files that a built-in adapter can depend on."""
    return hash_json({file.relative_to(ROOT).as_posix(): hash_file(file) for file in _list_project_files()})


def find_edited_file() -> Path | None:
    """Return a project file that changed after the process started, so that the loaded code may differ from it."""
    for file in _list_project_files():
        if not file.exists() or _START_TIME <= file.stat().st_mtime <= time.time():
            return file
    return None


def compute_user_digest(adapter: object, factory: object = None) -> str:
    """Hash the files that define `adapter` and `factory`, and the user's modules that their globals refer to."""
    definitions = [type(adapter), *_get_model_methods(adapter), *([factory] if factory else [])]
    modules = list(dict.fromkeys(filter(None, map(_get_module, definitions))))
    hashes = {type(adapter).__qualname__}
    for module in modules:  # the list grows during the loop
        referenced = map(_get_module, [*type(adapter).__mro__, *vars(module).values()])
        unvisited = (other for other in dict.fromkeys(referenced) if other and other not in modules)
        modules += [other for other in unvisited if is_user_namespace(vars(other))]
        if source := _read_source(module):
            hashes.add(hashlib.sha256(source).hexdigest())
        else:  # a notebook has no file, but keeps the source of each function
            members = [member for base in type(adapter).__mro__ for member in vars(base).values()]
            for function in filter(inspect.isfunction, [*vars(module).values(), *members]):
                with suppress(OSError):
                    hashes.add(inspect.getsource(function))
    return hash_json(sorted(hashes))


@cache
def _list_project_files() -> list[Path]:
    """List the source and data files that a built-in adapter can depend on."""
    files = [file for package in _PACKAGES for file in (ROOT / package).rglob("*.py")]
    return [*files, *(ROOT / "baselines").rglob("*.txt")]


def _get_model_methods(component: object) -> list[object]:
    """Return the methods of `component` that determine its outputs."""
    methods = (getattr(component, name, None) for name in _MODEL_METHODS)
    return [method for method in methods if method is not None]


def _get_module(value: object) -> ModuleType | None:
    """Return `value` if it is a module, and otherwise the module that defines it or its class."""
    if isinstance(value, ModuleType):
        return value
    definition = value if inspect.isclass(value) or inspect.isroutine(value) else type(value)
    return sys.modules.get(getattr(definition, "__module__", None) or "")


def _read_source(module: ModuleType) -> bytes | None:
    """Return the source of `module`, or `None` if it has no readable file."""
    with suppress(OSError, KeyError, TypeError):
        source: bytes = vars(module).get(SOURCE_ATTRIBUTE) or Path(vars(module)["__file__"]).read_bytes()
        return source
    return None
