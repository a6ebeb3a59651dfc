"""The versions of ConceptBench and of installed libraries."""

from functools import cache
from importlib import metadata

__version__ = "0.5.1"


@cache
def get_version(distribution: str) -> str:
    """Return the version of `distribution`, or "unknown" if it has no package metadata."""
    if distribution == "conceptbench":
        return __version__
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "unknown"
