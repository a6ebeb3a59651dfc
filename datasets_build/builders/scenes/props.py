"""Draws props, which players hold, and furniture. Each stands on its pen's origin."""

from collections.abc import Callable
from typing import NamedTuple

from datasets_build.builders.scenes.canvas import OUTLINE_COLOR, Pen

COLORS = {
    "red": "#e02222",
    "blue": "#1f5fe0",
    "green": "#1fa53a",
    "yellow": "#ffdc14",
    "purple": "#8d2fc4",
    "pink": "#ff8fcb",
}
WOOD_COLOR = "#b98a55"
SURFACE_HEIGHT = 0.36  # the height of a table top or a seat


class Prop(NamedTuple):
    """An object that a player can hold: a key of `PROPS` and a key of `COLORS`."""

    kind: str
    color: str

    def draw(self, pen: Pen) -> None:
        """Draw the prop with `pen`, about 0.3 wide and at most 0.42 high, where a player is 1 high."""
        PROPS[self.kind](pen, COLORS[self.color])


def _draw_ball(pen: Pen, color: str) -> None:
    """Draw a ball of `color` with `pen`."""
    pen.draw_ellipse(color, (0, 0.15), 0.15)
    pen.draw_line("white", 0.016, (-0.13, 0.15), (-0.05, 0.125), (0.05, 0.125), (0.13, 0.15))
    pen.draw_line("white", 0.016, (0, 0.02), (0.03, 0.1), (0.03, 0.2), (0, 0.28))


def _draw_box(pen: Pen, color: str) -> None:
    """Draw a box of `color` with `pen`."""
    pen.draw_rectangle(color, (-0.135, 0), (0.135, 0.24))
    pen.draw_rectangle(color, (-0.15, 0.21), (0.15, 0.29))
    pen.draw_rectangle("white", (-0.025, 0), (0.025, 0.29))


def _draw_flag(pen: Pen, color: str) -> None:
    """Draw a flag of `color` with `pen`."""
    pen.draw_polygon(color, (-0.13, 0.41), (0.16, 0.4), (0.09, 0.3), (0.16, 0.2), (-0.06, 0.19))
    pen.draw_outlined_line(WOOD_COLOR, 0.016, (0, 0), (-0.13, 0.41))


def _draw_umbrella(pen: Pen, color: str) -> None:
    """Draw an umbrella of `color` with `pen`."""
    pen.draw_line(OUTLINE_COLOR, 0.02, (0, 0.41), (0, 0.02), (0.03, 0), (0.06, 0.03))
    dome = ((-0.17, 0.2), (-0.155, 0.28), (-0.115, 0.345), (-0.06, 0.38), (0, 0.39))
    pen.draw_polygon(color, *dome, *((-x, y) for x, y in reversed(dome)), (0.11, 0.225), (0, 0.2), (-0.11, 0.225))


def _draw_bottle(pen: Pen, color: str) -> None:
    """Draw a bottle of `color` with `pen`."""
    side = ((-0.09, 0), (-0.09, 0.22), (-0.035, 0.3), (-0.035, 0.39))
    pen.draw_polygon(color, *side, *((-x, y) for x, y in reversed(side)))
    pen.draw_rectangle("white", (-0.045, 0.37), (0.045, 0.42))
    pen.draw_rectangle("white", (-0.05, 0.1), (0.05, 0.17))


def _draw_table(pen: Pen) -> None:
    """Draw a table whose top is at `SURFACE_HEIGHT`."""
    for x in (-0.2, 0.2):
        pen.draw_outlined_line(WOOD_COLOR, 0.04, (x, 0.02), (x, SURFACE_HEIGHT - 0.04))
    pen.draw_rectangle(WOOD_COLOR, (-0.28, SURFACE_HEIGHT - 0.06), (0.28, SURFACE_HEIGHT))


def _draw_chair(pen: Pen) -> None:
    """Draw a chair whose seat is at `SURFACE_HEIGHT`."""
    pen.draw_outlined_line(WOOD_COLOR, 0.04, (0.17, 0.02), (0.17, SURFACE_HEIGHT - 0.04))
    pen.draw_outlined_line(WOOD_COLOR, 0.05, (-0.2, 0.02), (-0.2, SURFACE_HEIGHT), (-0.24, 0.8))
    pen.draw_rectangle(WOOD_COLOR, (-0.22, SURFACE_HEIGHT - 0.06), (0.21, SURFACE_HEIGHT))


PROPS: dict[str, Callable[[Pen, str], None]] = {
    "ball": _draw_ball,
    "box": _draw_box,
    "flag": _draw_flag,
    "umbrella": _draw_umbrella,
    "bottle": _draw_bottle,
}
FURNITURE: dict[str, Callable[[Pen], None]] = {"table": _draw_table, "chair": _draw_chair}
