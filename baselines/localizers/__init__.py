"""Localizers find a caption's subject and object in an image."""

from collections.abc import Callable

from baselines.localizers.base import (
    Box,
    EntityRegions,
    HashedImage,
    Localizer,
    Region,
    create_fallback_flags,
    hash_images,
    merge_descriptions,
)
from baselines.localizers.clipseg import ClipSeg
from baselines.localizers.dense import DenseLocalizer
from baselines.localizers.masks import MaskDirectory
from baselines.localizers.owlvit import OwlVit
from benchmarks.execution.runtime import Runtime
from datasets_build.utils.errors import InvalidArgumentError

__all__ = [
    "DEFAULT_LOCALIZER",
    "Box",
    "EntityRegions",
    "HashedImage",
    "Localizer",
    "Region",
    "create_fallback_flags",
    "create_localizer",
    "hash_images",
    "merge_descriptions",
]

DEFAULT_LOCALIZER = "dense"

_PROMPTED_LOCALIZERS: dict[str, Callable[..., Localizer]] = {
    "dense": DenseLocalizer,
    "owlvit": OwlVit,
    "clipseg": ClipSeg,
}


def create_localizer(spec: str, runtime: Runtime, threshold: float | None = None) -> Localizer:
    """Create the localizer that `spec` names, as in `owlvit[:MODEL]`. `threshold` overrides its default."""
    kind, _, source = spec.partition(":")
    if kind in _PROMPTED_LOCALIZERS:
        return _PROMPTED_LOCALIZERS[kind](runtime, source, threshold)
    if kind == "masks" and source:
        return MaskDirectory(source)
    raise InvalidArgumentError(
        f"There is no localizer {spec!r}. Give dense[:MODEL], owlvit[:MODEL], clipseg[:MODEL] or masks:DIR."
    )
