"""Selects the two participants among an image's detections, and measures their position and sharpness."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from PIL import ImageFilter
lazy from PIL.Image import Image

from baselines.backbones.vectors import Vectors
from baselines.localizers import HashedImage
from baselines.roles.detector import CATEGORIES, Detector
from baselines.roles.mentions import Statement

CANDIDATE_COUNT = 12
AREA_EXPONENT = 0.25  # a candidate's prominence is its probability times this power of its area
MAX_IOU = 0.65  # two boxes that overlap more are taken for one individual
SHARPNESS_SIZE = 320  # pixels, of the longer side
MIN_SHARP_EDGE = 6  # grey levels of the Laplacian, which a blurred region rarely reaches


class Participants(NamedTuple):
    """Two individuals in an image."""

    image: HashedImage
    boxes: Vectors  # (2, 4), in fractions of the image size; the left one is first
    confidence: float = 1  # the lower of the detector's two probabilities
    is_left_sharper: bool = False


def find_participants(
    detector: Detector, images: Sequence[HashedImage], statements: Sequence[Statement]
) -> list[Participants]:
    """Return the two individuals in `images[i]` that `statements[i]` most likely refers to."""
    keys = [
        (image.digest, statement.category, statement.has_focus_cue)
        for image, statement in zip(images, statements, strict=True)
    ]
    image_by_key = dict(zip(keys, images, strict=True))
    detections = detector.detect(list(image_by_key.values()))
    pair_by_key = {
        key: select_participants(image, image_detections, *key[1:])
        for (key, image), image_detections in zip(image_by_key.items(), detections, strict=True)
    }
    return [pair_by_key[key] for key in keys]


def select_participants(
    image: HashedImage, detections: Vectors, category: str, has_focus_cue: bool = False
) -> Participants:
    """Return the two most prominent distinct individuals of `category` among the `detections` of `image`.

    Other categories count half, since a blurred figure is often misclassified. If `has_focus_cue`, a pair counts in
    proportion to the difference in its sharpness.
    """
    boxes = detections[:, :4]
    probabilities = (detections[:, 4 + CATEGORIES.index(category)] + detections[:, 4:].sum(axis=1)) / 2
    prominences = probabilities * _compute_areas(boxes) ** AREA_EXPONENT
    candidates = np.argsort(-prominences, kind="stable")[:CANDIDATE_COUNT].tolist()
    edges = find_sharp_edges(image.image)
    sharpness = {index: measure_sharpness(edges, boxes[index]) for index in candidates}

    def rank_pair(pair: tuple[int, int]) -> tuple[bool, float]:
        """Return whether the two detections of `pair` are distinct individuals, and their joint prominence."""
        first, second = pair
        contrast = abs(sharpness[first] - sharpness[second]) if has_focus_cue else 1
        return compute_iou(boxes[first], boxes[second]) <= MAX_IOU, prominences[first] * prominences[second] * contrast

    left, right = sorted(max(combinations(candidates, 2), key=rank_pair), key=lambda index: boxes[index, ::2].sum())
    confidence = float(probabilities[[left, right]].min())
    return Participants(image, boxes[[left, right]], confidence, sharpness[left] > sharpness[right])


def compute_iou(first: Vectors, second: Vectors) -> float:
    """Return the intersection over union of the boxes `first` and `second`."""
    intersection = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(min=0).prod()
    union = _compute_areas(first) + _compute_areas(second) - intersection
    return float(intersection) / max(float(union), 1e-9)


def find_sharp_edges(image: Image) -> NDArray[np.bool_]:
    """Return where a reduced copy of `image` has a sharp edge."""
    grey = image.convert("L")
    grey.thumbnail((SHARPNESS_SIZE, SHARPNESS_SIZE))
    edges = np.array(grey.filter(ImageFilter.FIND_EDGES)) >= MIN_SHARP_EDGE
    edges[[0, -1]] = edges[:, [0, -1]] = False  # the filter copies the border
    return edges


def measure_sharpness(edges: NDArray[np.bool_], box: Vectors) -> float:
    """Return the fraction of the pixels of `box`, in fractions of the image size, that are set in `edges`."""
    left, top, right, bottom = (box * (edges.shape[::-1] * 2)).astype(int)
    return float(edges[min(top, len(edges) - 1) : bottom + 1, min(left, edges.shape[1] - 1) : right + 1].mean())


def _compute_areas(boxes: Vectors) -> Vectors:
    """Return the area of each of `boxes` (..., 4)."""
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1))
