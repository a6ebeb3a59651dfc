"""The interface of a loaded dual encoder, independent of its library."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from baselines.backbones.optimized.fast_path import FastPath, is_patched
from datasets_build.utils.errors import NotFoundError


class Towers(ABC):
    """A model's image and text towers. Embeddings are not normalised, and have gradients if those are enabled.

    `is_mutable` states that `model` can change between calls, so that the fast paths are verified on every batch.
    """

    def __init__(self, model: nn.Module, is_mutable: bool) -> None:
        self.model: Any = model
        self.image_fast_path = FastPath("images", verify_every_batch=is_mutable)
        self.text_fast_path = FastPath("captions", verify_every_batch=is_mutable)

    @property
    def device(self) -> torch.device:
        """The device of the model's parameters."""
        device: torch.device = next(self.model.parameters()).device
        return device

    @abstractmethod
    def preprocess(self, image: Image) -> Any:
        """Apply the model's preprocessing to `image`, or the part of it that suits a worker thread."""

    @abstractmethod
    def embed_images(self, preprocessed: Sequence[Any]) -> Tensor:
        """Embed the outputs of `preprocess`: (images, embedding_dim)."""

    @abstractmethod
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Embed `texts`: (texts, embedding_dim)."""

    @abstractmethod
    def tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text after casing and truncation. Equal ids give equal embeddings."""

    @abstractmethod
    def detect_truncation(self, texts: Sequence[str]) -> list[bool]:
        """Return whether each text exceeds the model's context length."""

    def get_mutation_stamp(self) -> list[object]:
        """Return a value that changes when a weight, method or hook of the model does. It reads no tensor's values."""
        versions = [(id(weight), weight.is_inference() or weight._version) for weight in self.model.parameters()]
        return [versions, is_patched(self.model)]


def require_vocabulary(tokenizer: Any) -> None:
    """Raise if `tokenizer` is the empty one that transformers creates for a directory without tokenizer files."""
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise create_missing_tokenizer_error(tokenizer.name_or_path or "The model")


def create_missing_tokenizer_error(model_name: object) -> NotFoundError:
    """Return the error for the model `model_name`, which has no tokenizer files."""
    return NotFoundError(
        f"{model_name} has no tokenizer files. "
        "Save the base model's there, with AutoProcessor.from_pretrained(BASE).save_pretrained(DIR)."
    )
