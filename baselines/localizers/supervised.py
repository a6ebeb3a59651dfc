"""The base class of the localizers on a transformers model that was trained on boxes or masks."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

lazy import torch
lazy from PIL.Image import Image
lazy from torch import Tensor

from baselines.backbones.model_cache import PretrainedModel
from baselines.backbones.provenance import get_training_collections
from baselines.localizers.prompted import ImageQuery, PromptedLocalizer
from benchmarks.adapter import Description
from benchmarks.execution.batching import prefetch_map
lazy from baselines.backbones.kernels import inference_context
lazy from baselines.backbones.pretrained import load_architecture


class SupervisedLocalizer(PromptedLocalizer):
    """A prompted localizer whose model takes one image at a time."""

    architecture: ClassVar[str]  # the name of the model class in transformers

    @abstractmethod
    def _detect_in_image(self, pixels: Tensor, words: Sequence[str]) -> Tensor:
        """Return one detection for each word in `pixels`, a batch of one image."""

    def get_cache_fields(self) -> object:
        """Return the hash of the model's files."""
        return self._pretrained.weights

    def describe(self) -> Description:
        """Return the model metadata that a result records, with the threshold."""
        return Description(
            self._model_name,
            self._pretrained.weights,
            {"threshold": self.threshold},
            trained_on=get_training_collections(self._model_name),
        )

    def download(self) -> None:
        """Download the model's files."""
        self._pretrained.directory  # noqa: B018

    def _preprocess(self, images: Sequence[Image]) -> Sequence[Tensor]:
        """Return the pixel values of each of `images`, as a batch of one. Resizing to a large input needs threads."""
        _, processor = self._model_and_processor
        worker_count = self._runtime.batch_config.worker_count
        outputs = prefetch_map(lambda image: processor(images=image, return_tensors="pt"), images, worker_count)
        return [output["pixel_values"] for output in outputs]

    def _detect_batch(self, queries: Sequence[ImageQuery]) -> Tensor:
        """Return one detection for each word of `queries`, with one pass of the model per image."""
        model, _ = self._model_and_processor
        with inference_context(model, self._runtime.precision):
            return torch.cat([self._detect_in_image(pixels.to(model.device), words) for pixels, words in queries])

    @cached_property
    def _pretrained(self) -> PretrainedModel:
        """The handle that resolves, hashes and loads the model."""
        return PretrainedModel(self._model_name, self._runtime)

    @property
    def _model_and_processor(self) -> tuple[Any, Any]:
        """The model and its processor, which are loaded on first use."""
        return self._pretrained.load("localizer", load_architecture, self.architecture)
