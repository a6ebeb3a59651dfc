"""Computes plot coordinates, in percent of a plot's width or height. The templates draw them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from leaderboard.boards import Board
from leaderboard.ranking import RankedEntry, Ranking

MIN_SECONDS = 0.1  # a logarithmic axis has no zero
MIN_PLOT_SIZE = (304, 272)  # pixels, on a phone, where the points are closest
# Candidate positions of a point's label, in pixels from the point.
LABEL_OFFSETS = ((-11, -9), (11, 9), (11, -9), (-11, 9), (0, -13), (0, 13), (-15, 0), (15, 0))
LABEL_CLEARANCE = 16  # pixels; any larger distance from other labels and points is equally good


@dataclass(frozen=True)
class Axis:
    """A linear axis from `low` to `high`. `ticks` maps each tick value to its label."""

    low: float
    high: float
    ticks: dict[float, str]

    def to_percent(self, value: float) -> float:
        """Return the position of `value` along the axis, clamped to 0 to 100."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 2)

    def contains(self, value: float) -> bool:
        """Return whether `value` is within the axis limits."""
        return self.low <= value <= self.high


@dataclass(frozen=True)
class Point:
    """An entry's position in a scatter plot."""

    entry: RankedEntry
    x: float
    y: float


@dataclass(frozen=True)
class Scatter:
    """A scatter plot of score against cost."""

    x: Axis
    y: Axis
    points: list[Point]
    frontier: list[Point]  # the Pareto frontier of the points on the most common hardware

    @property
    def label_offsets(self) -> list[tuple[int, int]]:
        """For each point, the item of `LABEL_OFFSETS` that is farthest from other points and earlier labels."""
        width, height = MIN_PLOT_SIZE
        centers = [(point.x * width / 100, point.y * height / 100) for point in self.points]
        label_positions: list[tuple[float, float]] = []
        offsets = []
        for index, (x, y) in enumerate(centers):
            obstacles = centers[:index] + centers[index + 1 :] + label_positions
            clearances = {
                (dx, dy): min(LABEL_CLEARANCE, *(math.dist((x + dx, y + dy), obstacle) for obstacle in obstacles))
                for dx, dy in LABEL_OFFSETS
            }
            dx, dy = max(clearances, key=clearances.__getitem__)
            offsets.append((dx, dy))
            label_positions.append((x + dx, y + dy))
        return offsets


def make_percent_axis(fractions: Iterable[float]) -> Axis:
    """Return an axis that covers `fractions`, with a margin of one percentage point and at most seven round ticks."""
    percentages = [100 * fraction for fraction in fractions]
    low = max(math.floor(min(percentages)) - 1, 0)
    high = min(math.ceil(max(percentages)) + 1, 100)
    step = next(step for step in (1, 2, 5, 10, 20) if high - low <= 6 * step)
    return Axis(low / 100, high / 100, {tick / 100: str(tick) for tick in range(low, high + 1) if tick % step == 0})


def make_interval_axis(rankings: Sequence[Ranking]) -> Axis:
    """Return an axis that covers the chance levels and intervals of `rankings`, except controls below chance."""
    bounds = []
    for ranking in rankings:
        chance = ranking.chance or 0
        scores = [entry.score for entry in ranking.entries if not entry.run.is_control or entry.score.high >= chance]
        bounds += [chance, *(bound for score in scores for bound in (score.low, score.high))]
    return make_percent_axis(bounds)


def make_cost_scatter(board: Board) -> Scatter | None:
    """Plot the scores of the ranked entries of `board` against log cost. Returns `None` for fewer than two."""
    entries = board.ranking.ranked
    if len(entries) < 2:
        return None
    log_costs = [math.log10(max(entry.run.result.run.compute_seconds, MIN_SECONDS)) for entry in entries]
    min_power = math.floor(min(log_costs))
    max_power = max(math.ceil(max(log_costs)), min_power + 1)
    ticks: dict[float, str] = {power: f"{10.0**power:,.{int(power < 0)}f}" for power in range(min_power, max_power + 1)}
    x_axis = Axis(min_power, max_power, ticks)
    y_axis = make_percent_axis(entry.score.value for entry in entries)
    points = [
        Point(entry, x_axis.to_percent(log_cost), 100 - y_axis.to_percent(entry.score.value))
        for entry, log_cost in zip(entries, log_costs, strict=True)
    ]
    frontier: list[Point] = []
    for point in sorted(points, key=lambda point: (point.x, point.y)):
        is_comparable = point.entry.run.result.run.hardware == board.hardware[0]
        if is_comparable and (not frontier or point.y < frontier[-1].y):
            frontier.append(point)
    return Scatter(x_axis, y_axis, points, frontier)
