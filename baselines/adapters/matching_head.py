"""A model's image-text matching head, such as BLIP's, as a pair scorer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baselines.generative.adapter import PretrainedPairScorer
from benchmarks.adapter import Flagged
lazy from baselines.generative.matching import MatchingModel


class MatchingHead(PretrainedPairScorer):
    """Scores the log-odds that the caption matches the image."""

    name = "matching-head"

    def __init__(self, backbone: str = "hf:Salesforce/blip-itm-base-coco") -> None:
        super().__init__(backbone)

    @property
    def _model(self) -> MatchingModel:
        """The model, which is loaded on first use."""
        return self._pretrained.load("generative", MatchingModel)

    def _tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text, after truncation."""
        return self._model.tokenize_texts(texts)

    def _score_texts(self, images: Sequence[Any], texts: Sequence[str]) -> Flagged:
        """Return the log-odds that `texts[i]` matches the preprocessed `images[i]`, one image at a time."""
        indices_by_image: dict[int, list[int]] = {}
        for index, image in enumerate(images):
            indices_by_image.setdefault(id(image), []).append(index)
        scores = np.zeros(len(images))
        is_truncated = np.zeros(len(images), bool)
        for indices in indices_by_image.values():
            output = self._model.compute_match_log_odds(images[indices[0]], [texts[index] for index in indices])
            scores[indices] = output.values
            is_truncated[indices] = output.flags["truncated"]
        return Flagged(scores, {"truncated": is_truncated})
