"""Scores an adapter on a dataset. Start with `evaluate`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from datasets_build.utils.errors import ConceptBenchError
from datasets_build.utils.packages import extend_package_path, warn_about_name_conflicts

if TYPE_CHECKING:  # not `lazy` imports, which would bypass the warning in `__getattr__`
    from benchmarks.adapter import Description, Flagged
    from benchmarks.engine import evaluate
    from benchmarks.results.result import Result

__all__ = ["ConceptBenchError", "Description", "Flagged", "Result", "evaluate"]
_MODULE_BY_NAME = {"Description": "adapter", "Flagged": "adapter", "Result": "results.result", "evaluate": "engine"}


def __getattr__(name: str) -> Any:
    """Import the public `name` on first use, after warning about any user module that hides one of ConceptBench's."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(name)
    warn_about_name_conflicts()
    return getattr(import_module(f"benchmarks.{_MODULE_BY_NAME[name]}"), name)


extend_package_path(__package__)
