"""The localizer protocol, the regions that it returns, and what a result records about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
lazy from PIL.Image import Image

from benchmarks.adapter import Description
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.workers import map_in_workers
from datasets_build.schema import Triplet
from datasets_build.schema.images import hash_pixels

type Box = tuple[int, int, int, int]  # left, top, right, bottom, in pixels of the upright image


class HashedImage(NamedTuple):
    """An image with the hash of its pixels, which identifies it in caches and mask directories."""

    image: Image
    digest: str


def hash_images(images: Sequence[Image], runtime: Runtime) -> list[HashedImage]:
    """Pair each of `images` with its hash, in the threads of `runtime`. A repeated object is hashed once."""
    image_by_id = {id(image): image for image in images}
    worker_count = runtime.batch_config.worker_count
    digests = map_in_workers(hash_pixels, image_by_id.values(), worker_count, chunk_size=4, use_processes=False)
    digest_by_id = dict(zip(image_by_id, digests, strict=True))
    return [HashedImage(image, digest_by_id[id(image)]) for image in images]


@dataclass(frozen=True)
class Region:
    """A non-empty box inside an image. `mask`, if set, has one bit for each pixel of the image, packed by row."""

    box: Box
    mask: bytes | None = None

    @classmethod
    def from_box(cls, corners: Sequence[float], size: tuple[int, int]) -> Self | None:
        """Round `corners` and clip them to an image of `size`. Return `None` if the box is then empty."""
        left, top, right, bottom = (int(edge) for edge in np.clip(np.round(corners), 0, (*size, *size)))
        return cls((left, top, right, bottom)) if left < right and top < bottom else None

    @classmethod
    def from_mask(cls, mask: NDArray[np.bool_]) -> Self | None:
        """Pack the full-image `mask` and find its bounding box. Return `None` if it is empty."""
        if not mask.any():
            return None
        top, bottom = _find_span(mask.any(axis=1))
        left, right = _find_span(mask.any(axis=0))
        return cls((left, top, right, bottom), np.packbits(mask, axis=1).tobytes())

    def to_packed_mask(self, size: tuple[int, int]) -> NDArray[np.uint8]:
        """Return the region's pixels in an image of `size`, as packed bits: (height, bytes per row)."""
        width, height = size
        if self.mask:
            return np.frombuffer(self.mask, np.uint8).reshape(height, -1)
        left, top, right, bottom = self.box
        row = np.zeros(width, bool)
        row[left:right] = True
        packed = np.zeros((height, (width + 7) // 8), np.uint8)
        packed[top:bottom] = np.packbits(row)
        return packed


type EntityRegions = tuple[Region | None, Region | None]  # the subject and the object; `None` if not detected


class Localizer(Protocol):
    """Locates the subject and the object of a triplet in an image."""

    def get_cache_fields(self) -> object:
        """Return the values that the localizer's outputs depend on, for a cache key."""

    def describe(self) -> Description:
        """Return the model metadata that a result records."""

    def download(self) -> None:
        """Download the localizer's files."""

    def locate(self, images: Sequence[HashedImage], triplets: Sequence[Triplet]) -> list[EntityRegions]:
        """Locate the entities of `triplets[i]` in `images[i]`."""


def merge_descriptions(backbone: Description, localizer: Description, settings: Mapping[str, object]) -> Description:
    """Describe an adapter that has a `backbone`, a `localizer` and `settings`. Its training data is that of both."""
    model_fields = {"localizer_model": localizer.backbone, "localizer_weights": localizer.weights}
    return replace(
        backbone,
        config={**backbone.config, **settings, **localizer.config, **model_fields},
        trained_on=tuple(dict.fromkeys((*backbone.trained_on, *localizer.trained_on))),
    )


def create_fallback_flags(detections: Sequence[Sequence[object]]) -> dict[str, list[bool]]:
    """Return flags for the undetected entities. `detections` has (subject, object) pairs, falsy if undetected."""
    return {
        "subject_not_found": [not subject for subject, _ in detections],
        "object_not_found": [not object_ for _, object_ in detections],
        "nothing_found": [not any(entities) for entities in detections],
    }


def _find_span(flags: NDArray[np.bool_] | np.bool_) -> tuple[int, int]:
    """Return the start and the exclusive end of the smallest range that contains every true element of `flags`."""
    indices = np.flatnonzero(flags)
    return int(indices[0]), int(indices[-1]) + 1
