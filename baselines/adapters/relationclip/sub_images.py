"""Sub-images: copies of an image that keep only some of its regions."""

import hashlib
from collections.abc import Sequence
from functools import partial, reduce
from typing import Literal

import numpy as np
from numpy.typing import NDArray
lazy from PIL import Image

from baselines.backbones.vectors import Vectors
from baselines.localizers import Box, EntityRegions, HashedImage, Region
from benchmarks.execution.runtime import CachedEncoder

type SubImageStyle = Literal["black", "crop"]
type View = tuple[Region, ...]  # the regions to keep
FULL_IMAGE: View = ()


def get_entity_views(regions: EntityRegions) -> tuple[View, View, View]:
    """Return the views of the subject, the predicate and the object, given the subject and object `regions`.

    The predicate's view is the union of both. A view that needs an undetected region falls back to the full image.
    """
    subject_region, object_region = regions
    return (
        (subject_region,) if subject_region else FULL_IMAGE,
        (subject_region, object_region) if subject_region and object_region else FULL_IMAGE,
        (object_region,) if object_region else FULL_IMAGE,
    )


def render_sub_image(image: Image.Image, view: View, style: SubImageStyle) -> Image.Image:
    """Render the regions `view` of `image`.

    The `style` "black" blacks out everything else. "crop" crops to their bounding box, and pads it to a square.
    """
    if view == FULL_IMAGE:
        return image
    if style == "crop":
        crop = image.crop(_compute_bounding_box(view))
        square = Image.new("RGB", (max(crop.size),) * 2)
        square.paste(crop, ((square.width - crop.width) // 2, (square.height - crop.height) // 2))
        return square
    canvas = Image.new("RGB", image.size)
    canvas.paste(image, mask=Image.frombytes("1", image.size, _merge_masks(view, image.size).tobytes()))
    return canvas


def compute_view_key(hashed: HashedImage, view: View, style: SubImageStyle) -> str:
    """Return the cache key of `view` of the `hashed` image in `style`, without rendering it.

    Views that keep the same pixels have equal keys. The full image's key is its digest, as for every other adapter.
    """
    if view == FULL_IMAGE:
        return hashed.digest
    hasher = hashlib.sha256(f"{hashed.digest} {style}".encode())
    size = hashed.image.size
    box = _compute_bounding_box(view)
    if style == "crop":
        hasher.update(repr(box).encode())
        return hasher.hexdigest()
    mask = _merge_masks(view, size)
    if box == (0, 0, *size) and np.array_equal(mask, Region(box).to_packed_mask(size)):
        return hashed.digest
    hasher.update(mask.data)
    return hasher.hexdigest()


def embed_views(
    encoder: CachedEncoder, images: Sequence[HashedImage], views: Sequence[Sequence[View]], style: SubImageStyle
) -> Vectors:
    """Embed `views[i]` of `images[i]` with `encoder`, as (images, views, embedding_dim).

    Each distinct sub-image that is not cached is rendered in `style` and encoded once.
    """
    requests = [(hashed, view) for hashed, image_views in zip(images, views, strict=True) for view in image_views]
    image_by_digest = {hashed.digest: hashed for hashed in images}
    key_by_request = {
        (digest, view): compute_view_key(image_by_digest[digest], view, style)
        for digest, view in dict.fromkeys((hashed.digest, view) for hashed, view in requests)
    }
    keys = [key_by_request[hashed.digest, view] for hashed, view in requests]
    output = encoder.images(requests, partial(_render_request, style), keys)
    return output.values.reshape(len(images), -1, output.values.shape[1])


def _render_request(style: SubImageStyle, request: tuple[HashedImage, View]) -> Image.Image:
    """Render the (image, view) pair `request` in `style`, in a worker."""
    hashed, view = request
    return render_sub_image(hashed.image, view, style)


def _compute_bounding_box(view: View) -> Box:
    """Return the smallest box that contains every region of `view`."""
    lefts, tops, rights, bottoms = zip(*(region.box for region in view), strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def _merge_masks(view: View, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return the union of the regions of `view` in an image of `size`, as packed bits."""
    return reduce(np.bitwise_or, (region.to_packed_mask(size) for region in view))
