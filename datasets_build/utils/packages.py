"""Shares the five package names with a user's directories, such as a repository's `benchmarks/` and `baselines/`.

If both have a module, the user's programs import the user's, and ConceptBench's commands import ConceptBench's.
"""

import sys
from functools import cache
from importlib import import_module, util
from pathlib import Path
from pkgutil import extend_path, iter_modules
from types import ModuleType

from datasets_build.utils.log import warn_once

PACKAGES = ("datasets_build", "benchmarks", "baselines", "submissions", "leaderboard")
ROOT = Path(__file__).resolve().parents[2]
INSTALLATION_MARKER = "conceptbench/__main__.py"  # every release has this file, so other versions are recognized


def extend_package_path(name: str) -> None:
    """Add the user's directories called `name` to the package's `__path__`, before ConceptBench's."""
    package = import_module(name)
    new_directories = [directory for directory in _find_user_directories(name) if directory not in package.__path__]
    package.__path__[:] = dict.fromkeys([*new_directories, *package.__path__, str(ROOT / name)])
    _forward_attributes(package)


def add_import_directory(directory: Path, prepend: bool = True) -> None:
    """Make the modules in `directory` importable, without shadowing ConceptBench's. `prepend` puts it first."""
    entry = str(directory.resolve())
    packages = [import_module(name) for name in PACKAGES if (directory / name).is_dir()]
    sys.path[:] = dict.fromkeys([entry, *sys.path] if prepend else [*sys.path, entry])
    for package in packages:
        package.__path__[:] = dict.fromkeys([*package.__path__, *_find_user_directories(package.__name__)])
    warn_about_name_conflicts()


def prioritize_package_paths() -> None:
    """Put ConceptBench's directory first in each shared package's `__path__`."""
    for name in filter(_find_user_directories, PACKAGES):
        extend_package_path(name)
        sys.modules[name].__path__[:] = dict.fromkeys([str(ROOT / name), *sys.modules[name].__path__])
    warn_about_name_conflicts()


def warn_about_name_conflicts() -> None:
    """Warn once about the modules that both a user's directory and ConceptBench have."""
    for name in PACKAGES:
        for directory in _find_user_directories(name):
            shared_names = _list_module_names(directory) & _list_module_names(str(ROOT / name))
            if conflicts := [f"{name}.{module_name}" for module_name in sorted(shared_names - {"__main__"})]:
                warn_once(
                    f"note: {directory} and ConceptBench both have {', '.join(conflicts)}, and a program can import "
                    "only one of each. If your adapter needs yours, or an import fails, rename it."
                )


@cache
def load_package_init(directory: Path) -> ModuleType:
    """Return the module of `directory/__init__.py`, even if another directory provides the package of that name."""
    file = directory / "__init__.py"
    package = sys.modules[directory.name]
    if package.__file__ and file.samefile(package.__file__):
        return package
    spec = util.spec_from_file_location(f"{directory.name}.__init__", file, submodule_search_locations=None)
    assert spec and spec.loader
    sys.modules[spec.name] = module = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _list_module_names(directory: str) -> set[str]:
    return {module.name for module in iter_modules([directory])}


def _find_user_directories(name: str) -> list[str]:
    """Return the directories called `name` on `sys.path`, except those of a ConceptBench installation."""
    directories = [Path(directory).resolve() for directory in extend_path(list[str](), name)]
    return [str(path) for path in directories if not (path.parent / INSTALLATION_MARKER).exists()]


@cache
def _forward_attributes(package: ModuleType) -> None:
    """Give `package` a `__getattr__` that falls back to the other `__init__.py` files on its `__path__`."""
    original_getattr = vars(package).get("__getattr__")

    def get_attribute(name: str) -> object:
        """Return the attribute `name` from another `__init__.py`, or from the package's original `__getattr__`."""
        is_exported = name in vars(package).get("__all__", ())
        if not (is_exported or name.startswith("__")) and not util.find_spec(f"{package.__name__}.{name}"):
            for directory in map(Path, package.__path__):
                module = load_package_init(directory) if (directory / "__init__.py").exists() else package
                if module is not package and hasattr(module, name):
                    return getattr(module, name)
        if original_getattr:
            return original_getattr(name)
        raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")

    vars(package)["__getattr__"] = get_attribute
