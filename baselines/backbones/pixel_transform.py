"""open_clip's resizing and cropping without torch, so that worker processes can apply them while the model loads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from PIL import Image
lazy from torchvision.transforms import CenterCrop, Compose, Resize

INTERPOLATIONS = ("bicubic", "bilinear")


@dataclass(frozen=True)
class SquareTransform:
    """Resizes an image to `size` × `size` pixels, with the same rounding as torchvision."""

    size: int
    interpolation: str = "bicubic"
    crops: bool = True  # resize the shorter side to `size` and crop the centre; otherwise change the aspect ratio

    def __call__(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return the transformed `image`: (size, size, 3)."""
        size = self.size
        width, height = (int(size * side / min(image.size)) if self.crops else size for side in image.size)
        resized = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        left = round((width - size) / 2)
        top = round((height - size) / 2)
        return np.asarray(resized.crop((left, top, left + size, top + size)).convert("RGB"))


def convert_preprocess_config(config: dict[str, Any], size: Any) -> SquareTransform | None:
    """Return the transform that open_clip builds from its preprocessing `config` and image `size`, or `None`."""
    sides = set(size) if isinstance(size, list | tuple) else {size}
    interpolation = config.get("interpolation") or "bicubic"
    resize_mode = config.get("resize_mode") or "shortest"
    if list(map(type, sides)) != [int] or interpolation not in INTERPOLATIONS or resize_mode == "longest":
        return None
    return SquareTransform(sides.pop(), interpolation, crops=resize_mode == "shortest")


def convert_torchvision_transform(transform: Any) -> SquareTransform | None:
    """Return the equivalent of `transform` without its last two steps, `ToTensor` and `Normalize`, or `None`.

    Types must match exactly, because a subclass may do anything.
    """
    if type(transform) is not Compose:
        return None
    steps = [step for step in transform.transforms[:-2] if not _is_rgb_conversion(step)]
    step_types = list(map(type, steps))
    if step_types not in ([Resize], [Resize, CenterCrop]) or steps[0].max_size is not None:
        return None
    size = steps[0].size
    config = {"interpolation": getattr(steps[0].interpolation, "value", "unknown")}
    if step_types == [Resize] and not isinstance(size, int) and len(size) == 2:
        return convert_preprocess_config(config | {"resize_mode": "squash"}, size)
    if step_types == [Resize, CenterCrop] and tuple(steps[1].size) == (size, size):
        return convert_preprocess_config(config, size)
    return None


def _is_rgb_conversion(step: Any) -> bool:
    """Return whether `step` is open_clip's conversion to RGB, which `SquareTransform` includes."""
    definition = step if hasattr(step, "__qualname__") else type(step)
    is_known = definition.__qualname__ in ("MaybeConvertMode", "_convert_to_rgb")
    return is_known and definition.__module__ == "open_clip.transform" and getattr(step, "mode", "RGB") == "RGB"
