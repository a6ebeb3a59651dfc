"""The plots of `conceptbench explain`. Each has one panel per (caption, image) pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from textwrap import fill

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from PIL.Image import Image

from baselines.adapters.clip_gcn.attribution import Attribution
from baselines.adapters.relationclip import ENTITIES, Composition, RelationClip
from baselines.adapters.relationclip.sub_images import get_entity_views, render_sub_image
from datasets_build.schema import Caption, Graph

POSITIVE_COLOR = "#1f6fb2"
NEGATIVE_COLOR = "#d1541e"


@dataclass(frozen=True)
class Pair:
    """A caption and an image, with the label of their panel."""

    label: str
    caption: Caption
    image: Image


def plot_sub_images(adapter: RelationClip, pairs: Sequence[Pair], composition: Composition) -> Figure:
    """Plot the full image and the sub-images that `adapter` uses for each of `pairs`, with their weights."""
    figure, panels = _create_figure(pairs, composition.scores.tolist(), panel_height=3.1)
    for pair_index, (panel, pair) in enumerate(zip(panels, pairs, strict=True)):
        image_axes, *entity_axes = panel.subplots(1, 1 + len(adapter.entity_indices))
        _draw_image(image_axes, pair.image, "full image\nweight 1")
        views = get_entity_views(composition.detections[pair_index])
        weights = composition.weights[pair_index]
        for axes, index, weight in zip(entity_axes, adapter.entity_indices, weights, strict=True):
            word = composition.triplets[pair_index][index] or "none"
            note = "" if views[index] else ", not detected"
            title = f"{ENTITIES[index]}: {word}\nweight {weight:.3f}{note}"
            _draw_image(axes, render_sub_image(pair.image, views[index], adapter.style), title)
    return figure


def plot_attributions(pairs: Sequence[Pair], attributions: Sequence[Attribution]) -> Figure:
    """Plot the image of each of `pairs` beside its graph, with the edges labelled by `attributions`."""
    figure, panels = _create_figure(pairs, [attribution.score for attribution in attributions], panel_height=3.8)
    magnitudes = [abs(value) for attribution in attributions for value in attribution.edge_values.tolist()]
    max_magnitude = max(magnitudes, default=0.0) or 1.0
    for panel, pair, attribution in zip(panels, pairs, attributions, strict=True):
        image_axes, graph_axes = panel.subplots(1, 2, width_ratios=(1, 3))
        _draw_image(image_axes, pair.image, "")
        _draw_graph(graph_axes, attribution, max_magnitude)
    return figure


def _create_figure(
    pairs: Sequence[Pair], scores: Sequence[float], panel_height: float
) -> tuple[Figure, list[SubFigure]]:
    """Create a figure with a panel of `panel_height` inches for each of `pairs`, titled with its entry of `scores`."""
    figure = Figure(figsize=(12, panel_height * len(pairs)), layout="constrained")
    panels = list(figure.subfigures(len(pairs), squeeze=False)[:, 0])
    for panel, pair, score in zip(panels, pairs, scores, strict=True):
        title = fill(f"{pair.label}, score {score:.4f}: {pair.caption.text}", 120)
        panel.suptitle(title, fontweight="bold", fontsize=11, parse_math=False)
    return figure, panels


def _draw_image(axes: Axes, image: Image, title: str) -> None:
    """Draw `image` on `axes`, with `title` as literal text."""
    axes.imshow(image)
    axes.set_title(title, fontsize=10, parse_math=False)
    axes.set_axis_off()


def _draw_graph(axes: Axes, attribution: Attribution, max_magnitude: float) -> None:
    """Draw the graph of `attribution` on `axes`. An edge value of `max_magnitude` gets the widest line."""
    graph = attribution.graph
    positions = _compute_layout(graph)
    for (source, target), value in zip(graph.edges, attribution.edge_values.tolist(), strict=True):
        color = POSITIVE_COLOR if value >= 0 else NEGATIVE_COLOR
        style = {"color": color, "linewidth": 0.5 + 5 * abs(value) / max_magnitude, "shrinkA": 11, "shrinkB": 11}
        axes.annotate("", positions[target], positions[source], arrowprops={"arrowstyle": "-|>", **style})
        # The label goes nearer the endpoint of lower degree, where labels overlap less.
        near, far = sorted((source, target), key=lambda node: sum(node in edge for edge in graph.edges))
        x, y = (0.62 * a + 0.38 * b for a, b in zip(positions[near], positions[far], strict=True))
        label_box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 0.6}
        axes.text(x, y, f"{1000 * value:+.1f}", color=color, fontsize=8, ha="center", va="center", bbox=label_box)
    for word, (x, y) in zip(graph.nodes, positions, strict=True):
        node_box = {"boxstyle": "round", "facecolor": "#f2f2f2", "edgecolor": "#555555"}
        axes.text(x, y, word, fontsize=10, ha="center", va="center", bbox=node_box, parse_math=False)
    score_change = attribution.score - attribution.baseline
    axes.set_title(
        f"Without edges {attribution.baseline:.4f}. The edges change it by {score_change:+.4f}, and their attributions "
        f"(in thousandths) sum to {attribution.edge_values.sum():+.4f}.",
        fontsize=9,
    )
    axes.set(xlim=(0, 1), ylim=(min(y for _, y in positions) - 0.25, 0.25))
    axes.set_axis_off()


def _compute_layout(graph: Graph) -> list[tuple[float, float]]:
    """Return (x, y) for each node of `graph`: layered by depth, and ordered in a layer by the barycenter heuristic."""
    depths: dict[int, int] = {}

    def get_depth(node: int) -> int:
        """Return the length of the longest path into `node`."""
        if node not in depths:
            depths[node] = 0  # terminates a cycle
            depths[node] = max((get_depth(source) + 1 for source, target in graph.edges if target == node), default=0)
        return depths[node]

    nodes = range(len(graph.nodes))
    layers = [[node for node in nodes if get_depth(node) == depth] for depth in sorted(set(map(get_depth, nodes)))]
    neighbours = [[sum(edge) - node for edge in graph.edges if node in edge] or [node] for node in nodes]
    x_by_node = {node: (index + 0.5) / len(layer) for layer in layers for index, node in enumerate(layer)}
    for layer in [*layers[::-1], *layers] * 3:
        layer.sort(key=lambda node: fmean(x_by_node[neighbour] for neighbour in neighbours[node]))
        x_by_node |= {node: (index + 0.5) / len(layer) for index, node in enumerate(layer)}
    return [(x_by_node[node], -get_depth(node)) for node in nodes]
