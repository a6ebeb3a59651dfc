"""A square image, and a pen that draws outlined shapes on it in local coordinates."""

from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from PIL import Image, ImageDraw

IMAGE_SIZE = 224
OVERSAMPLING = 3  # Pillow does not anti-alias shapes, so they are drawn larger and downsampled
OUTLINE_COLOR = "#26262b"
_CANVAS_SIZE = IMAGE_SIZE * OVERSAMPLING
_OUTLINE_WIDTH = 4  # in oversampled pixels

type Point = tuple[float, float]


class Background(NamedTuple):
    """The sky and the ground. Their colors are pale, so that they cannot be confused with one that a caption names."""

    sky_color: str
    ground_color: str
    horizon: float  # as a fraction of the image height

    @classmethod
    def sample(cls, rng: Random) -> Background:
        """Sample the colors and the horizon with `rng`."""
        sky_color = rng.choice(("#ffffff", "#e8f2fa", "#f8f2e4", "#ececec", "#f7ecec", "#edf5ec"))
        ground_color = rng.choice(("#d5d5d5", "#e2d6bf", "#cfdcc3", "#cdd6dc"))
        return cls(sky_color, ground_color, rng.uniform(0.28, 0.45))


@dataclass(frozen=True)
class Pen:
    """A drawing context with a local coordinate frame, y upwards. By default the unit square covers the image."""

    draw: ImageDraw.ImageDraw
    origin: Point = (0, _CANVAS_SIZE)  # in pixels
    unit: float = _CANVAS_SIZE  # pixels per local unit
    facing: int = 1

    def transform(self, x: float, y: float, scale: float = 1, facing: int = 1) -> Pen:
        """Return a pen with its origin at (`x`, `y`), scaled by `scale`. `facing=-1` flips it horizontally."""
        return replace(self, origin=self._to_pixel((x, y)), unit=self.unit * scale, facing=self.facing * facing)

    def draw_ellipse(
        self, color: str, center: Point, radius_x: float, radius_y: float | None = None, *, outline: bool = True
    ) -> None:
        """Draw an ellipse around `center`, filled with `color`. Without `radius_y` it is a circle."""
        x, y = center
        radius_y = radius_y or radius_x
        box = self._to_pixel_box((x - radius_x, y - radius_y), (x + radius_x, y + radius_y))
        self.draw.ellipse(box, color, OUTLINE_COLOR if outline else None, _OUTLINE_WIDTH)

    def draw_rectangle(self, color: str, corner: Point, opposite: Point, radius: float = 0) -> None:
        """Draw an outlined rectangle from `corner` to `opposite`, filled with `color` and rounded by `radius`."""
        box = self._to_pixel_box(corner, opposite)
        self.draw.rounded_rectangle(box, round(radius * self.unit), color, OUTLINE_COLOR, _OUTLINE_WIDTH)

    def draw_polygon(self, color: str, *points: Point, outline: bool = True) -> None:
        """Draw the polygon with the vertices `points`, filled with `color`."""
        pixels = [self._to_pixel(point) for point in points]
        self.draw.polygon(pixels, color)
        if outline:  # Pillow's wide polygon outline allocates a full-size image on each call
            self.draw.line([*pixels, *pixels[:2]], OUTLINE_COLOR, _OUTLINE_WIDTH, joint="curve")

    def draw_line(self, color: str, width: float, *points: Point) -> None:
        """Draw a polyline of `color` and `width` through `points`, with round caps and joins."""
        self.draw.line([self._to_pixel(point) for point in points], color, max(1, round(width * self.unit)))
        for point in points:
            self.draw_ellipse(color, point, width / 2, outline=False)

    def draw_outlined_line(self, color: str, width: float, *points: Point) -> None:
        """Draw a polyline of `color` and `width` through `points`, with an outline."""
        self.draw_line(OUTLINE_COLOR, width + 2 * _OUTLINE_WIDTH / self.unit, *points)
        self.draw_line(color, width, *points)

    def _to_pixel(self, point: Point) -> tuple[int, int]:
        """Convert `point` from local coordinates to pixels."""
        return round(self.origin[0] + self.facing * self.unit * point[0]), round(self.origin[1] - self.unit * point[1])

    def _to_pixel_box(self, corner: Point, opposite: Point) -> tuple[int, int, int, int]:
        """Return the pixel box (left, top, right, bottom) with the local corners `corner` and `opposite`."""
        x0, y0 = self._to_pixel(corner)
        x1, y1 = self._to_pixel(opposite)
        return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


class Canvas:
    """An oversampled image filled with `background`, and the `pen` that draws on it."""

    def __init__(self, background: Background) -> None:
        self._image = Image.new("RGB", (_CANVAS_SIZE, _CANVAS_SIZE), background.sky_color)
        horizon_y = round(_CANVAS_SIZE * (1 - background.horizon))
        self._image.paste(background.ground_color, (0, horizon_y, _CANVAS_SIZE, _CANVAS_SIZE))
        self.pen = Pen(ImageDraw.Draw(self._image))

    def to_image(self) -> Image.Image:
        """Return the drawing, downsampled to `IMAGE_SIZE`."""
        return self._image.reduce(OVERSAMPLING)
