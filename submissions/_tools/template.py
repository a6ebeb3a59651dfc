"""A minimal adapter: it matches the colours of an image with the colour words of a caption.

Replace it with your model. docs/submitting.md has one that loads weights, and docs/writing-adapters.md every option.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image

from datasets_build.schema import Caption

COLOURS = ("red", "green", "blue")


class Adapter:
    """A score is the cosine of two embeddings. Or score pairs yourself, in `score_pairs(images, captions)`."""

    def encode_images(self, images: Sequence[Image]) -> ArrayLike:
        """Return one embedding for each of `images`."""
        return np.array([1 + np.asarray(image).mean(axis=(0, 1)) for image in images])

    def encode_captions(self, captions: Sequence[Caption]) -> ArrayLike:
        """Return one embedding for each of `captions`."""
        return np.array([[1 + caption.text.lower().count(colour) for colour in COLOURS] for caption in captions])
