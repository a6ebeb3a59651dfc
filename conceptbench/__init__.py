"""The `conceptbench` command, and the Python API under a name that a user's packages do not shadow."""

from typing import TYPE_CHECKING, Any

from datasets_build.utils.packages import ROOT, extend_package_path, load_package_init
lazy from datasets_build.storage.hf_datasets import decode_images

if TYPE_CHECKING:  # not `lazy` imports, which would find a user's `benchmarks` or `baselines` package first
    from baselines import from_open_clip, from_transformers
    from benchmarks import ConceptBenchError, Description, Flagged, Result, evaluate

__all__ = [
    "ConceptBenchError", "Description", "Flagged", "Result", "decode_images", "evaluate", "from_open_clip",
    "from_transformers",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Import the public `name` from ConceptBench's package, even if a user's package has the same name."""
    if name not in __all__:
        raise AttributeError(name)
    extend_package_path("benchmarks")
    extend_package_path("baselines")
    package_name = "baselines" if name.startswith("from_") else "benchmarks"
    return getattr(load_package_init(ROOT / package_name), name)
