"""The CLIPSeg localizer, which predicts a mask for each word."""

import math
from collections.abc import Sequence

import numpy as np
lazy from PIL import Image
lazy from torch import Tensor
lazy from torch.nn.functional import avg_pool2d

from baselines.localizers.base import Region
from baselines.localizers.prompted import Detection
from baselines.localizers.supervised import SupervisedLocalizer

DOWNSAMPLING_FACTOR = 4  # the decoder upsamples patches of 16 pixels, so a quarter of its resolution keeps the outline


class ClipSeg(SupervisedLocalizer):
    """A detection is a square map of probabilities, flattened in row-major order."""

    default_model = "CIDAS/clipseg-rd64-refined"
    default_threshold = 0.5
    architecture = "CLIPSegForImageSegmentation"

    @staticmethod
    def extract_region(detection: Detection, size: tuple[int, int], threshold: float) -> Region | None:
        """Resize the map `detection` to an image of `size`, and return its pixels above `threshold`."""
        probabilities = Image.fromarray(detection.reshape(math.isqrt(len(detection)), -1))
        return Region.from_mask(np.asarray(probabilities.resize(size, Image.Resampling.BILINEAR)) > threshold)

    def _detect_in_image(self, pixels: Tensor, words: Sequence[str]) -> Tensor:
        """Return the downsampled probability map of each word in the image `pixels`."""
        model, processor = self._model_and_processor
        tokens = processor.tokenizer(list(words), padding=True, truncation=True, return_tensors="pt").to(model.device)
        logits = model(**tokens, pixel_values=pixels.expand(len(words), -1, -1, -1)).logits  # (words, side, side)
        return avg_pool2d(logits.float().sigmoid()[:, None], DOWNSAMPLING_FACTOR).flatten(1)
