"""Base classes of the adapters on a generative or matching transformers model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from baselines.backbones.model_cache import DeviceMap, PretrainedModel
from baselines.backbones.provenance import get_training_collections
from benchmarks.adapter import Description, Flagged
from benchmarks.execution.runtime import Runtime
from datasets_build.schema import Caption
from datasets_build.utils.errors import InvalidArgumentError


class PretrainedAdapter:
    """An adapter on the model that `--backbone hf:REPO_OR_DIR` names. The model is loaded on first use."""

    name: str

    def __init__(self, backbone: str, device_map: DeviceMap | None = None) -> None:
        scheme, _, self._model_name = backbone.partition(":")
        if scheme != "hf" or not self._model_name:
            raise InvalidArgumentError(f"{self.name} takes --backbone hf:REPO_OR_DIR, not {backbone!r}.")
        self._backbone = backbone
        self._device_map = device_map
        self.setup(Runtime())

    def setup(self, runtime: Runtime) -> None:
        """Bind the adapter to `runtime`. A new runtime resolves and hashes the weights again."""
        if runtime is not getattr(self, "_runtime", None):
            self._runtime = runtime
            self._pretrained = PretrainedModel(self._model_name, runtime, self._device_map)

    def get_cache_fields(self) -> dict[str, object]:
        """Return the hash of the model's files, for the cache key."""
        return {"weights": self._pretrained.weights}

    def describe(self) -> Description:
        """Return the model metadata that a result records."""
        trained_on = get_training_collections(self._backbone)
        return Description(self._backbone, self._pretrained.weights, trained_on=trained_on)

    def download(self) -> None:
        """Download the model's files."""
        self._pretrained.directory  # noqa: B018


class PretrainedPairScorer(PretrainedAdapter, ABC):
    """A pair scorer whose model encodes each image once, for all the captions of that image."""

    @property
    def batch_size(self) -> int:
        """The number of images in one call of `score_pairs`."""
        return 4

    def preprocess(self, image: Image) -> Any:
        """Convert `image` to the model's inputs."""
        return self._model.preprocess(image)

    def get_caption_keys(self, captions: Sequence[Caption]) -> list[list[int]]:
        """Return the token ids of each caption. Captions with equal ids have equal scores."""
        return self._tokenize_texts([caption.text for caption in captions])

    def score_pairs(self, images: Sequence[Any], captions: Sequence[Caption]) -> Flagged:
        """Score `images[i]` with `captions[i]`. Each image is a PIL image or an output of `preprocess`."""
        return self._score_texts(self._preprocess_images(images), [caption.text for caption in captions])

    def _preprocess_images(self, images: Sequence[Any]) -> list[Any]:
        """Return `images` with each PIL image preprocessed. A repeated image gives the same object each time."""
        image_by_id = {id(image): image for image in images}
        input_by_id = {
            image_id: self.preprocess(image) if isinstance(image, Image) else image
            for image_id, image in image_by_id.items()
        }
        return [input_by_id[id(image)] for image in images]

    @property
    @abstractmethod
    def _model(self) -> Any:
        """The model, which is loaded on first use."""

    @abstractmethod
    def _tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids that the model receives for each text."""

    @abstractmethod
    def _score_texts(self, images: Sequence[Any], texts: Sequence[str]) -> Flagged:
        """Score the preprocessed `images[i]` with `texts[i]`, and flag the truncated texts.

        A repeated image is the same object each time.
        """
