"""The default localizer: a probability map for each word from one pass of SigLIP 2, without box or mask supervision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import torch
lazy from PIL import Image

from baselines.backbones.clip_encoder import Clip
from baselines.backbones.vectors import Vectors, l2_normalize
from baselines.language import reference_prompts
from baselines.localizers.base import Region
from baselines.localizers.prompted import NOUN_PROMPT, Detection, ImageQuery, PromptedLocalizer
from benchmarks.adapter import Description
from benchmarks.execution.runtime import Runtime
from datasets_build.schema import Caption
from datasets_build.utils.errors import UnsupportedError
lazy from baselines.backbones.kernels import inference_context
lazy from baselines.localizers import patches

TOP_PATCH_COUNT = 4  # a word's confidence is the geometric mean of its highest probabilities in this many patches
MASK_RELATIVE_THRESHOLD = 0.3  # a mask keeps the pixels that reach this fraction of the highest probability


@dataclass(frozen=True)
class LocalizationMaps:
    """The unpacked detections of (image, word) pairs."""

    maps: Vectors  # (..., side, side): the word's probability at each patch
    region_embeddings: Vectors  # (..., width): the probability-weighted mean of the patches, not normalised
    image_embeddings: Vectors  # (..., width): the model's own embedding of the full image, normalised

    @property
    def log_confidence(self) -> Vectors:
        """The mean log-probability of each map's `TOP_PATCH_COUNT` most probable patches."""
        ascending = np.sort(self.maps.reshape(*self.maps.shape[:-2], -1))
        return np.asarray(np.log(ascending[..., -TOP_PATCH_COUNT:]).mean(axis=-1))


class DenseLocalizer(PromptedLocalizer):
    """A detection is the patch count, the word's probability at each patch, and the region's and image's embeddings."""

    default_model = "google/siglip2-base-patch16-224"
    default_threshold = 0.15

    def __init__(self, runtime: Runtime, model: str = "", threshold: float | None = None) -> None:
        super().__init__(runtime, model, threshold)
        self._model = Clip(f"hf:{self._model_name.removeprefix('hf:')}")
        self.encoder = runtime.encoder(self._model)

    def get_cache_fields(self) -> object:
        """Return the cache fields of the SigLIP model."""
        return self._model.get_cache_fields()

    def describe(self) -> Description:
        """Return the model metadata that a result records, with the threshold."""
        return replace(self._model.describe(), backbone=self._model_name, config={"threshold": self.threshold})

    def download(self) -> None:
        """Download the SigLIP model."""
        self._model.download()

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Embed `texts` as unit vectors in the space of the region embeddings."""
        return l2_normalize(self.encoder.captions([Caption(text) for text in texts]).values)

    @staticmethod
    def unpack_detections(detections: Detection) -> LocalizationMaps:
        """Split the last axis of `detections` into the probability maps and the region and image embeddings."""
        patch_count = int(detections.flat[0])
        maps = detections[..., 1 : 1 + patch_count].reshape(*detections.shape[:-1], math.isqrt(patch_count), -1)
        return LocalizationMaps(maps, *np.split(detections[..., 1 + patch_count :], 2, axis=-1))

    @staticmethod
    def extract_region(detection: Detection, size: tuple[int, int], threshold: float) -> Region | None:
        """Return the mask of `detection` in an image of `size`, or `None` unless it is above `threshold`."""
        unpacked = DenseLocalizer.unpack_detections(detection)
        if np.exp(unpacked.log_confidence) <= threshold:
            return None
        probabilities = np.asarray(Image.fromarray(unpacked.maps).resize(size, Image.Resampling.BILINEAR))
        return Region.from_mask(probabilities >= MASK_RELATIVE_THRESHOLD * probabilities.max())

    def _preprocess(self, images: Sequence[Image.Image]) -> Sequence[torch.Tensor]:
        """Return the pixel values of each of `images`. Raise if the model is not a fixed-resolution SigLIP."""
        towers: Any = self._model.towers
        if towers.model.config.model_type != "siglip":
            raise UnsupportedError(
                f"The dense localizer needs a fixed-resolution SigLIP model, such as {self.default_model}. "
                f"{self._model_name} is not one."
            )
        # The processor uses torch, which would start a team of threads for each new thread that called it.
        return torch.split(towers.processor(images=list(images), return_tensors="pt")["pixel_values"], 1)

    def _detect_batch(self, queries: Sequence[ImageQuery]) -> torch.Tensor:
        """Return one detection for each word of `queries`, with one pass of the image tower over all their images."""
        model = self._model.towers.model
        words = [word for _, image_words in queries for word in image_words]
        word_counts = [len(image_words) for _, image_words in queries]
        # Every copy to the device waits for it, so all precede the image tower's pass.
        prompt_embeddings, reference_embeddings, is_reference = (
            torch.as_tensor(values, device=model.device)
            for values in (
                self.embed_texts([NOUN_PROMPT.format(word) for word in words]),
                self._reference_noun_embeddings,
                [word.lower() in reference_prompts.NOUNS for word in words],
            )
        )
        with inference_context(model, self._runtime.precision):
            pixels = torch.cat([pixels for pixels, _ in queries]).to(model.device)
            image_embeddings, patches_by_image = patches.embed_images_and_patches(model.vision_model, pixels)
        # One product for each image: the rounding of a padded batch, and so a mask, would depend on the other images.
        inputs = patches_by_image, torch.split(prompt_embeddings, word_counts), torch.split(is_reference, word_counts)
        detections = []
        with inference_context(model, "fp32"):
            for image, image_patches, word_embeddings, word_flags in zip(image_embeddings, *inputs, strict=True):
                maps = patches.compute_word_maps(image_patches, word_embeddings, reference_embeddings, word_flags)
                regions = patches.embed_regions(image_patches, maps)
                detections.append(torch.cat([maps, regions, image.expand_as(regions)], dim=1))
        return torch.nn.functional.pad(torch.cat(detections), (1, 0), value=patches_by_image.shape[1])

    @cached_property
    def _reference_noun_embeddings(self) -> Vectors:
        """The embeddings of the nouns that a word competes with in the softmax."""
        return self.embed_texts([NOUN_PROMPT.format(noun) for noun in reference_prompts.NOUNS])
