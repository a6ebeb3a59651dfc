"""Pixel transforms that are stored as parameters and applied when an image is opened, like a crop box."""

from typing import Annotated

from pydantic import Field
lazy from PIL import Image, ImageFilter

from datasets_build.utils.record import Record

Box = tuple[int, int, int, int]  # left, top, right, bottom, in pixels after EXIF rotation
MAX_BLUR_RADIUS = 1000

_Coordinate = Annotated[int, Field(ge=0, lt=2**31)]
_BoundedBox = tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate]


class Focus(Record):
    """A Gaussian blur, with a standard deviation of `radius` pixels, of all but `box` minus `excluded_box`."""

    radius: Annotated[float, Field(gt=0, le=MAX_BLUR_RADIUS)]
    box: _BoundedBox
    excluded_box: _BoundedBox | None = None

    def apply(self, image: Image.Image) -> Image.Image:
        """Return a copy of `image` in which only the focused region is sharp."""
        mask = Image.new("1", image.size)
        mask.paste(1, self.box)
        if self.excluded_box:
            mask.paste(0, self.excluded_box)
        return Image.composite(image, image.filter(ImageFilter.GaussianBlur(self.radius)), mask)


class Transform(Record):
    """An optional `focus`, followed by an optional left-right reflection."""

    focus: Focus | None = None
    mirror: bool = False

    def apply(self, image: Image.Image) -> Image.Image:
        """Return the transformed `image`."""
        if self.focus:
            image = self.focus.apply(image)
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.mirror else image

    def to_json(self) -> str:
        """Serialize the fields that differ from their defaults, such as `{"mirror":true}`."""
        return self.model_dump_json(exclude_defaults=True)
