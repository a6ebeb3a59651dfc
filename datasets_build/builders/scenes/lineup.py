"""Renders the images of `scenes-ambiguous`: players side by side, holding props."""

from dataclasses import dataclass, replace
from random import Random

from PIL.Image import Image

from datasets_build.builders.scenes.canvas import OUTLINE_COLOR, Background, Canvas, Pen, Point
from datasets_build.builders.scenes.props import COLORS, FURNITURE, SURFACE_HEIGHT, Prop

_SPACING = 0.68  # between neighbours, in units of about one player's height
_REACH = 0.34  # from a player to a prop in the outer hand
_HAND_HEIGHTS = {"hold": 0.4, "lift": 0.8, "meet": 0.46, "greet": 0.88}
_SKIN_COLORS = ("#f6d3b3", "#e0ac7e", "#b57d52", "#8a5a3a")


@dataclass(frozen=True)
class Lineup:
    """The content of an image, from left to right.

    A member is a player's shirt color or a piece of furniture. `props` has one slot on each side of every member, and
    a prop between two players is held by both. `contact` is symmetric, so a pose never reveals a verb's subject.
    """

    members: tuple[str, ...]
    props: tuple[Prop | None, ...]
    contact: str = "face"
    grip: str = "hold"

    @property
    def player_count(self) -> int:
        """The number of members that are players."""
        return sum(member in COLORS for member in self.members)

    def flip_horizontally(self) -> Lineup:
        """Return the lineup with its members and props in reverse order."""
        return replace(self, members=self.members[::-1], props=self.props[::-1])


@dataclass(frozen=True)
class SceneStyle:
    """The visual parameters that no caption mentions. `heights` and `skin_colors` are indexed by position."""

    background: Background
    zoom: float
    shift: float  # from -1 to 1, as a fraction of the unused width
    floor: float
    heights: tuple[float, ...]
    skin_colors: tuple[str, ...]

    @classmethod
    def sample(cls, rng: Random, member_count: int) -> SceneStyle:
        """Sample a style for a lineup of `member_count` members with `rng`."""
        heights = tuple(rng.uniform(0.92, 1.08) for _ in range(member_count))
        skin_colors = tuple(rng.choice(_SKIN_COLORS) for _ in range(member_count))
        return cls(
            background=Background.sample(rng),
            zoom=rng.uniform(0.84, 1),
            shift=rng.uniform(-1, 1),
            floor=rng.uniform(0.06, 0.2),
            heights=heights,
            skin_colors=skin_colors,
        )


def draw_lineup(lineup: Lineup, style: SceneStyle) -> Image:
    """Render `lineup` in `style`."""
    member_count = len(lineup.members)
    width = (member_count - 1) * _SPACING + (0.56 if member_count == 3 else 2 * (_REACH + 0.18))
    scale = style.zoom * min(0.98 / width, 0.64)
    canvas = Canvas(style.background)
    pen = canvas.pen.transform(0.5 + style.shift * (0.98 - width * scale) / 2, style.floor, scale)
    member_xs = [(index - (member_count - 1) / 2) * _SPACING for index in range(member_count)]
    anchors = [_compute_anchor(lineup, slot, member_xs) for slot in range(member_count + 1)]

    for index, (member, x) in enumerate(zip(lineup.members, member_xs, strict=True)):
        inward = (x < 0) - (x > 0)
        if member in FURNITURE:
            FURNITURE[member](pen.transform(x, 0, facing=inward))
            continue
        height = style.heights[index]
        hands = [anchor and ((anchor[0] - x) / height, anchor[1] / height) for anchor in anchors[index : index + 2]]
        _draw_player(pen.transform(x, 0, height), COLORS[member], style.skin_colors[index], hands, inward)
    for prop, anchor in zip(lineup.props, anchors, strict=True):
        if prop and anchor:
            prop.draw(pen.transform(*anchor))
    return canvas.to_image()


def _compute_anchor(lineup: Lineup, slot: int, member_xs: list[float]) -> Point | None:
    """Return where hands meet or a prop rests in `slot`, left of the member of that index. None means hanging arms."""
    pose = lineup.grip if lineup.props[slot] else lineup.contact
    if 0 < slot < len(member_xs):
        return None if pose == "face" else (member_xs[slot] - _SPACING / 2, _HAND_HEIGHTS[pose])
    if not lineup.props[slot]:
        return None
    end_index = 0 if slot == 0 else -1
    if lineup.members[end_index] in FURNITURE:
        return member_xs[end_index], SURFACE_HEIGHT
    outward = -1 if slot == 0 else 1
    return member_xs[end_index] + outward * _REACH, _HAND_HEIGHTS[pose]


def _draw_player(pen: Pen, shirt_color: str, skin_color: str, hands: list[Point | None], gaze: int) -> None:
    """Draw a player who reaches for the left and right points in `hands` and looks left, ahead or right by `gaze`."""
    for side, target in zip((-1, 1), hands, strict=True):
        pen.draw_outlined_line("#9a9aa2", 0.09, (side * 0.07, 0.34), (side * 0.08, 0.06))
        pen.draw_ellipse("white", (side * 0.08 + (gaze or side) * 0.025, 0.03), 0.07, 0.036)
        if target is None:
            hand = (side * 0.21, 0.37)
            elbow = (side * 0.2, 0.53)
        else:
            hand = (target[0] - side * 0.03, target[1] - 0.025)
            elbow = (side * 0.27, 0.64) if hand[1] > 0.6 else (side * 0.17, hand[1] + 0.03)
        pen.draw_outlined_line(shirt_color, 0.075, (side * 0.12, 0.66), elbow, hand)
        pen.draw_ellipse(skin_color, hand, 0.05)
    pen.draw_rectangle(shirt_color, (-0.15, 0.3), (0.15, 0.73), 0.05)
    pen.draw_ellipse("#5b3d26", (-gaze * 0.015, 0.875), 0.135, 0.125)
    if gaze:
        pen.draw_ellipse(skin_color, (gaze * 0.135, 0.825), 0.03, 0.025)
    pen.draw_ellipse(skin_color, (gaze * 0.015, 0.83), 0.12, 0.115)
    face_x = gaze * 0.05
    for eye_offset in (-0.04, 0.04):
        pen.draw_ellipse(OUTLINE_COLOR, (face_x + eye_offset, 0.85), 0.015, outline=False)
    pen.draw_line(OUTLINE_COLOR, 0.012, (face_x - 0.04, 0.79), (face_x, 0.772), (face_x + 0.035, 0.79))
