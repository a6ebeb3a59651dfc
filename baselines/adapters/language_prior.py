"""A blind control: a language model scores each caption by its likelihood, without the image."""

from collections.abc import Sequence

import numpy as np

from baselines.adapters.controls import embed_cosines
from baselines.backbones.model_cache import DeviceMap
from baselines.backbones.vectors import Vectors
from baselines.generative.adapter import PretrainedAdapter
from benchmarks.adapter import Flagged
from datasets_build.schema import Caption
lazy from baselines.generative.language_model import LanguageModel


class LanguagePrior(PretrainedAdapter):
    """Scores a caption by exp(mean log-likelihood of its tokens), which is one over its perplexity."""

    name = "language-prior"
    reads_images = False

    def __init__(self, backbone: str = "hf:openai-community/gpt2", device_map: DeviceMap | None = None) -> None:
        super().__init__(backbone, device_map)

    def encode_images(self, images: Sequence[object]) -> Vectors:
        """Return the same reference vector for each of `images`."""
        return embed_cosines([1.0] * len(images))

    def get_caption_keys(self, captions: Sequence[Caption]) -> list[list[int]]:
        """Return the token ids of each caption. Captions with equal ids have equal scores."""
        return self._model.tokenize_texts([caption.text for caption in captions])

    def encode_captions(self, captions: Sequence[Caption]) -> Flagged:
        """Return vectors whose cosine with the reference vector is each caption's inverse perplexity."""
        means = self._model.compute_mean_log_likelihoods([caption.text for caption in captions])
        return Flagged(embed_cosines(np.exp(np.asarray(means.values))), means.flags)

    @property
    def _model(self) -> LanguageModel:
        """The model, which is loaded on first use."""
        return self._pretrained.load("generative", LanguageModel)
