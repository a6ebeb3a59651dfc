"""Draws eight animals. Each stands on its pen's origin and faces right, about 1 long and 0.95 high."""

from collections.abc import Callable
from typing import NamedTuple

from datasets_build.builders.scenes.canvas import OUTLINE_COLOR, Pen

BACK_HEIGHT = 0.55  # the height of every animal's back
_PINK = "#f58fa6"
_SIDES = (-1, 1)


class Animal(NamedTuple):
    """`draw_coat` draws the tail and markings in the body's frame; `draw_head` draws around the pen's origin."""

    fur_color: str
    leg_color: str
    draw_coat: Callable[[Pen, str], None]
    draw_head: Callable[[Pen, str], None]
    leg_width: float = 0.075

    def draw(self, pen: Pen, *, running: bool = False) -> None:
        """Draw the animal with `pen`, with its legs extended if `running`."""
        for hip, stride in ((-0.2, -0.11), (0.07, 0.13), (-0.3, -0.17), (0.17, 0.19)):
            foot = (hip + stride, 0.09) if running else (hip, self.leg_width / 2)
            pen.draw_outlined_line(self.leg_color, self.leg_width, (hip, 0.3), foot)
        pen.draw_rectangle(self.fur_color, (-0.39, 0.2), (0.27, BACK_HEIGHT), 0.16)
        self.draw_coat(pen, self.fur_color)
        self.draw_head(pen.transform(0.24, 0.63), self.fur_color)


def _draw_eyes(pen: Pen, offset: float = 0.075, height: float = 0.04, iris_color: str = "white") -> None:
    """Draw two eyes of `iris_color` at `height`, each `offset` from the center of the head."""
    for side in _SIDES:
        pen.draw_ellipse(iris_color, (side * offset, height), 0.04, outline=False)
        pen.draw_ellipse(OUTLINE_COLOR, (side * offset + 0.008, height), 0.024, 0.028, outline=False)


def _draw_feline_muzzle(pen: Pen) -> None:
    """Draw the muzzle and nose that the cat and the lion share."""
    for side in _SIDES:
        pen.draw_ellipse("white", (side * 0.04, -0.08), 0.05, 0.04)
    pen.draw_polygon("#a8485a", (-0.035, -0.02), (0.035, -0.02), (0, -0.065), outline=False)


def _draw_dog_coat(pen: Pen, color: str) -> None:
    """Draw the dog's tail in `color`, its spot and its collar."""
    pen.draw_outlined_line(color, 0.05, (-0.35, 0.48), (-0.44, 0.56), (-0.46, 0.68))
    pen.draw_ellipse("#6b3f1d", (-0.15, 0.44), 0.12, 0.08, outline=False)
    pen.draw_outlined_line("#d8262b", 0.045, (0.1, 0.49), (0.18, 0.42), (0.3, 0.42))


def _draw_dog_head(pen: Pen, color: str) -> None:
    """Draw the dog's head, with `color` as its fur or skin color."""
    pen.draw_ellipse(color, (0, 0.01), 0.18)
    for side in _SIDES:
        ear = ((0.09, 0.18), (0.19, 0.16), (0.26, 0.02), (0.25, -0.1), (0.19, -0.12), (0.15, -0.04))
        pen.draw_polygon("#6b3f1d", *((side * x, y) for x, y in ear))
    pen.draw_ellipse("#fff4e0", (0.01, -0.08), 0.11, 0.085)
    pen.draw_ellipse("#ee5566", (0.01, -0.16), 0.038, 0.055)
    pen.draw_line(OUTLINE_COLOR, 0.014, (-0.06, -0.1), (-0.03, -0.12), (0.01, -0.1), (0.05, -0.12), (0.08, -0.1))
    pen.draw_ellipse(OUTLINE_COLOR, (0.01, -0.045), 0.05, 0.035)
    _draw_eyes(pen, 0.07, 0.06)


def _draw_cat_coat(pen: Pen, color: str) -> None:
    """Draw the cat's tail in `color`, and its stripes."""
    pen.draw_outlined_line(color, 0.055, (-0.36, 0.45), (-0.45, 0.52), (-0.47, 0.62), (-0.43, 0.72), (-0.46, 0.8))
    for x in (-0.25, -0.14, -0.03):
        pen.draw_polygon("#c25a10", (x - 0.03, 0.535), (x + 0.03, 0.535), (x, 0.38), outline=False)


def _draw_cat_head(pen: Pen, color: str) -> None:
    """Draw the cat's head, with `color` as its fur or skin color."""
    for side in _SIDES:
        pen.draw_polygon(color, (side * 0.19, 0.04), (side * 0.18, 0.28), (side * 0.02, 0.14))
        pen.draw_polygon(_PINK, (side * 0.16, 0.1), (side * 0.16, 0.22), (side * 0.07, 0.14), outline=False)
    pen.draw_ellipse(color, (0, 0), 0.2, 0.165)
    for side in _SIDES:
        for rise in (-0.05, 0, 0.05):
            pen.draw_line(OUTLINE_COLOR, 0.01, (side * 0.09, -0.07 + rise / 4), (side * 0.28, -0.07 + rise))
    _draw_feline_muzzle(pen)
    _draw_eyes(pen, 0.085, 0.03, "#b6e86a")


def _draw_pig_coat(pen: Pen, color: str) -> None:
    """Draw the pig's tail."""
    pen.draw_line(
        "#d9607f", 0.025, (-0.38, 0.42), (-0.46, 0.45), (-0.47, 0.52), (-0.42, 0.51), (-0.44, 0.45), (-0.51, 0.44)
    )


def _draw_pig_head(pen: Pen, color: str) -> None:
    """Draw the pig's head, with `color` as its fur or skin color."""
    for side in _SIDES:
        pen.draw_polygon(_PINK, (side * 0.18, 0.04), (side * 0.22, 0.22), (side * 0.05, 0.16))
    pen.draw_ellipse(color, (0, -0.02), 0.21, 0.195)
    pen.draw_ellipse(_PINK, (0.02, -0.08), 0.1, 0.072)
    for side in _SIDES:
        pen.draw_ellipse("#8c3049", (0.02 + side * 0.036, -0.08), 0.017, 0.028, outline=False)
    _draw_eyes(pen, 0.085, 0.05)


def _draw_cow_coat(pen: Pen, color: str) -> None:
    """Draw the cow's tail, udder and spots."""
    pen.draw_line(OUTLINE_COLOR, 0.022, (-0.37, 0.47), (-0.45, 0.4), (-0.46, 0.26))
    pen.draw_ellipse(OUTLINE_COLOR, (-0.46, 0.23), 0.028, 0.05)
    pen.draw_ellipse(_PINK, (-0.08, 0.185), 0.065, 0.045)
    for x, y, radius in ((-0.24, 0.43, 0.1), (-0.17, 0.47, 0.07), (-0.02, 0.33, 0.08), (0.14, 0.31, 0.05)):
        pen.draw_ellipse(OUTLINE_COLOR, (x, y), radius, outline=False)


def _draw_cow_head(pen: Pen, color: str) -> None:
    """Draw the cow's head, with `color` as its fur or skin color."""
    for side in _SIDES:
        pen.draw_outlined_line("#ecd391", 0.035, (side * 0.09, 0.15), (side * 0.15, 0.2), (side * 0.15, 0.27))
        pen.draw_ellipse(OUTLINE_COLOR, (side * 0.2, 0.08), 0.075, 0.04)
    pen.draw_ellipse(color, (0, 0.01), 0.155, 0.18)
    pen.draw_ellipse(OUTLINE_COLOR, (-0.07, 0.07), 0.07, 0.08, outline=False)
    pen.draw_ellipse("#ffbcbf", (0, -0.13), 0.165, 0.1)
    for side in _SIDES:
        pen.draw_ellipse("#8c3049", (side * 0.065, -0.12), 0.022, outline=False)
    _draw_eyes(pen, 0.065, 0.05)


def _draw_sheep_coat(pen: Pen, color: str) -> None:
    """Draw the sheep's wool in `color`."""
    top = ((-0.4, 0.37), (-0.34, 0.46), (-0.22, 0.49), (-0.09, 0.5), (0.04, 0.49), (0.2, 0.4))
    for center in (*top, (0.19, 0.3), (0.08, 0.25), (-0.06, 0.24), (-0.2, 0.24), (-0.33, 0.27)):
        pen.draw_ellipse(color, center, 0.085)
    pen.draw_ellipse(color, (-0.08, 0.37), 0.34, 0.155, outline=False)


def _draw_sheep_head(pen: Pen, color: str) -> None:
    """Draw the sheep's head, with `color` as its fur or skin color."""
    for side in _SIDES:
        pen.draw_ellipse("#4a4545", (side * 0.18, 0.03), 0.085, 0.04)
    pen.draw_ellipse("#4a4545", (0, -0.04), 0.13, 0.175)
    for center in ((-0.09, 0.13), (0.09, 0.13), (-0.04, 0.18), (0.04, 0.18), (0, 0.12)):
        pen.draw_ellipse(color, center, 0.06)
    pen.draw_ellipse(color, (0, 0.145), 0.1, 0.05, outline=False)
    pen.draw_polygon(_PINK, (-0.035, -0.11), (0.035, -0.11), (0, -0.15), outline=False)
    _draw_eyes(pen, 0.055, -0.005)


def _draw_elephant_coat(pen: Pen, color: str) -> None:
    """Draw the elephant's tail in `color`."""
    pen.draw_outlined_line(color, 0.02, (-0.38, 0.44), (-0.44, 0.38), (-0.45, 0.27))


def _draw_elephant_head(pen: Pen, color: str) -> None:
    """Draw the elephant's head, with `color` as its fur or skin color."""
    for x in (-0.2, 0.15):
        pen.draw_ellipse(color, (x, 0.02), 0.15, 0.21)
        pen.draw_ellipse("#d9b3bb", (x, 0.02), 0.1, 0.15, outline=False)
    pen.draw_ellipse(color, (0, 0.02), 0.165, 0.175)
    for side in _SIDES:
        pen.draw_polygon("#fffbe8", (side * 0.06, -0.09), (side * 0.11, -0.07), (side * 0.15, -0.24))
    pen.draw_outlined_line(color, 0.085, (0.01, -0.05), (0.02, -0.2), (0.06, -0.31), (0.14, -0.36), (0.22, -0.31))
    pen.draw_ellipse(color, (0.01, -0.01), 0.075, outline=False)
    _draw_eyes(pen, 0.07, 0.06)


def _draw_zebra_coat(pen: Pen, color: str) -> None:
    """Draw the zebra's tail and stripes."""
    pen.draw_line(OUTLINE_COLOR, 0.035, (-0.37, 0.47), (-0.45, 0.4), (-0.47, 0.24))
    for x in (-0.29, -0.2, -0.11, -0.02, 0.07, 0.16):
        pen.draw_polygon(
            OUTLINE_COLOR, (x - 0.025, 0.535), (x + 0.03, 0.535), (x + 0.015, 0.36), (x - 0.02, 0.21), (x - 0.02, 0.36)
        )


def _draw_zebra_head(pen: Pen, color: str) -> None:
    """Draw the zebra's head, with `color` as its fur or skin color."""
    pen.draw_polygon(OUTLINE_COLOR, (-0.25, -0.08), (-0.19, 0.12), (-0.09, 0.25), (0.03, 0.25), (-0.1, -0.08))
    pen.draw_polygon(color, (-0.06, 0.17), (-0.05, 0.31), (0.03, 0.18))
    outline = ((-0.19, -0.09), (-0.12, 0.1), (-0.04, 0.19), (0.07, 0.19), (0.25, 0.02), (0.17, -0.08), (0.04, -0.03))
    pen.draw_polygon(color, *outline, (0.01, -0.2))
    for stripe in (((-0.16, -0.03), (0, -0.11)), ((-0.13, 0.05), (0, -0.03)), ((-0.08, 0.13), (-0.02, 0.04))):
        pen.draw_line(OUTLINE_COLOR, 0.03, *stripe)
    pen.draw_line(OUTLINE_COLOR, 0.025, (0.14, 0.11), (0.08, -0.02))
    pen.draw_ellipse("#45454b", (0.21, -0.02), 0.07)
    pen.draw_ellipse(OUTLINE_COLOR, (0.045, 0.1), 0.024)


def _draw_lion_coat(pen: Pen, color: str) -> None:
    """Draw the lion's tail in `color`."""
    pen.draw_outlined_line(color, 0.025, (-0.37, 0.44), (-0.46, 0.48), (-0.47, 0.6))
    pen.draw_ellipse("#94460f", (-0.47, 0.64), 0.04, 0.06)


def _draw_lion_head(pen: Pen, color: str) -> None:
    """Draw the lion's head, with `color` as its fur or skin color."""
    quarter = ((0, 0.29), (0.06, 0.23), (0.145, 0.25), (0.17, 0.17), (0.25, 0.145), (0.23, 0.06))
    half = (*quarter, *((y, -x) for x, y in quarter))
    pen.draw_polygon("#94460f", *half, *((-x, -y) for x, y in half))
    for side in _SIDES:
        pen.draw_ellipse(color, (side * 0.12, 0.13), 0.048)
    pen.draw_ellipse(color, (0, -0.01), 0.16)
    _draw_feline_muzzle(pen)
    _draw_eyes(pen, 0.065)


ANIMALS = {
    "dog": Animal("#c48a4f", "#c48a4f", _draw_dog_coat, _draw_dog_head),
    "pig": Animal("#ffb9c8", "#ffb9c8", _draw_pig_coat, _draw_pig_head, 0.085),
    "zebra": Animal("white", "white", _draw_zebra_coat, _draw_zebra_head, 0.06),
    "cat": Animal("#f79432", "#f79432", _draw_cat_coat, _draw_cat_head, 0.06),
    "sheep": Animal("#fffdf4", "#4a4545", _draw_sheep_coat, _draw_sheep_head, 0.045),
    "elephant": Animal("#9aa3ad", "#9aa3ad", _draw_elephant_coat, _draw_elephant_head, 0.12),
    "lion": Animal("#f2bf45", "#f2bf45", _draw_lion_coat, _draw_lion_head),
    "cow": Animal("white", "white", _draw_cow_coat, _draw_cow_head),
}
