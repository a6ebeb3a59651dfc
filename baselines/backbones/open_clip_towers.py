"""The towers of an open_clip model."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor
from torchvision.transforms import Compose, Normalize, ToTensor

from baselines.backbones.optimized import fast_open_clip
from baselines.backbones.optimized.fast_path import is_patched
from baselines.backbones.token_cache import TOKEN_DTYPE, get_token_cache, pad_sequences
from baselines.backbones.towers import Towers
from baselines.backbones.transfer import copy_to_device, stack_on_device

CONVOLUTION_CHUNK_SIZE = 4  # on a CPU, a convolutional tower is fastest when its activations stay in cache
CPU_TEXT_CHUNK_SIZE = 64
DEVICE_TEXT_CHUNK_SIZE = 512


class OpenClipTowers(Towers):
    """An open_clip `model` with its image `transform` and its `tokenizer`."""

    def __init__(self, model: Any, transform: Callable[[Image], Any], tokenizer: Any, is_mutable: bool = True) -> None:
        while not hasattr(model, "encode_image") and hasattr(model, "module"):  # such as DistributedDataParallel
            model = model.module
        super().__init__(model, is_mutable)
        self.transform = transform
        self.tokenizer = tokenizer
        # Torch in a worker thread would compete with the model for its cores, so the standard last two steps of a
        # transform are deferred to `collate_pixels`.
        steps = transform.transforms if type(transform) is Compose else []  # type: ignore[attr-defined]
        is_standard = len(steps) >= 2 and _is_to_tensor(steps[-2]) and type(steps[-1]) is Normalize
        self._transform: Any = Compose(steps[:-2]) if is_standard else transform
        self._normalize: Any = steps[-1] if is_standard else None

    def preprocess(self, image: Image) -> Any:
        """Apply the model's transform to `image`, except the steps that `collate_pixels` applies."""
        return np.asarray(self._transform(image)) if self._normalize else self._transform(image)

    def collate_pixels(self, preprocessed: Sequence[Any]) -> Tensor:
        """Stack and normalise the `preprocessed` images on the model's device: (batch, 3, height, width)."""
        device = self.device
        if self._normalize is None:
            return copy_to_device(torch.stack(list(preprocessed)), device)
        pixels = stack_on_device(preprocessed, device).float()  # (batch, height, width, 3)
        # This is the arithmetic of `Normalize`, which would wait for the device. Whole rows vectorise; triples do not.
        mean, std = (
            copy_to_device(torch.as_tensor(values, dtype=pixels.dtype).expand(pixels.shape[2:]).flatten(), device)
            for values in (self._normalize.mean, self._normalize.std)
        )
        pixels.flatten(2).div_(255).sub_(mean).div_(std)
        return pixels.permute(0, 3, 1, 2)

    def embed_images(self, preprocessed: Sequence[Any]) -> Tensor:
        """Embed the `preprocessed` images, by the fast path if it supports the model."""
        if fast_open_clip.supports_image_tower(self.model):
            return self.image_fast_path(preprocessed, self._embed_images_fast, self._embed_images_reference)
        return self._embed_images_reference(preprocessed)

    def _embed_images_fast(self, preprocessed: Sequence[Any]) -> Tensor:
        """Embed the `preprocessed` images with `fast_open_clip`."""
        pixels = self.collate_pixels(preprocessed).to(_get_input_dtype(self.model))
        return fast_open_clip.embed_images(self.model.visual, pixels)

    def _embed_images_reference(self, preprocessed: Sequence[Any]) -> Tensor:
        """Embed the `preprocessed` images with the model's `encode_image`."""
        pixels = self.collate_pixels(preprocessed).to(_get_input_dtype(self.model))
        if pixels.is_cpu and not self.model.training and hasattr(self.model.visual, "attnpool"):  # a ResNet
            return _encode_unnormalized(self.model.encode_image, torch.split(pixels, CONVOLUTION_CHUNK_SIZE))
        if is_patched(self.model):
            pixels = pixels.contiguous()  # the memory layout that user code gets from a plain loop
        return _encode_unnormalized(self.model.encode_image, [pixels])

    def tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text, after truncation and without padding."""
        if cache := get_token_cache(self.tokenizer):
            return [np.frombuffer(ids, TOKEN_DTYPE).tolist() for ids in cache.tokenize(self.tokenizer, texts)]
        return [np.trim_zeros(token_ids, "b").tolist() for token_ids in self.tokenizer(list(texts)).cpu().numpy()]

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Embed `texts`, by the fast path if it supports the model."""
        # Texts that differ only in what the tokenizer drops must get exactly equal embeddings.
        tokens, inverse_indices = self._tokenize_distinct(texts)
        if fast_open_clip.supports_text_tower(self.model):
            embeddings = self.text_fast_path(list(tokens), self._embed_tokens_fast, self._embed_tokens_reference)
        else:
            embeddings = self._embed_tokens_reference(list(tokens))
        return embeddings[copy_to_device(inverse_indices, embeddings.device)]

    def _tokenize_distinct(self, texts: Sequence[str]) -> tuple[NDArray[np.int64], Tensor]:
        """Return the sorted, distinct, padded token sequences of `texts`, and the index of each text among them."""
        cache = get_token_cache(self.tokenizer)
        if cache is None:
            tokens, inverse_indices = torch.unique(self.tokenizer(list(texts)).cpu(), dim=0, return_inverse=True)
            return tokens.numpy(), inverse_indices
        sequences = cache.tokenize(self.tokenizer, texts)
        index_by_sequence = {sequence: index for index, sequence in enumerate(sorted(set(sequences)))}
        inverse_indices = torch.from_numpy(np.array([index_by_sequence[sequence] for sequence in sequences]))
        return pad_sequences(list(index_by_sequence), self.tokenizer.context_length), inverse_indices

    def _embed_tokens_fast(self, tokens: Sequence[NDArray[np.int64]]) -> Tensor:
        """Embed each sequence of `tokens` with `fast_open_clip`."""
        return fast_open_clip.embed_tokens(self.model, np.array(tokens))

    def _embed_tokens_reference(self, tokens: Sequence[NDArray[np.int64]]) -> Tensor:
        """Embed each sequence of `tokens` with the model's `encode_text`."""
        batch = copy_to_device(torch.from_numpy(np.array(tokens)), self.device)
        chunk_size = CPU_TEXT_CHUNK_SIZE if batch.is_cpu else DEVICE_TEXT_CHUNK_SIZE
        return _encode_unnormalized(self.model.encode_text, torch.split(batch, chunk_size))

    def detect_truncation(self, texts: Sequence[str]) -> list[bool]:
        """Return whether each text exceeds the model's context length."""
        if cache := get_token_cache(self.tokenizer):
            return cache.detect_truncation(self.tokenizer, texts)
        max_length = getattr(self.tokenizer, "context_length", None) or getattr(self.model, "context_length", 77)
        # A token is at least one byte, so most texts need not be tokenized again.
        return [len(text.encode()) + 2 > max_length and self._exceeds_length(text, max_length) for text in texts]

    def _exceeds_length(self, text: str, max_length: int) -> bool:
        """Return whether `text` has more than `max_length` tokens, including the start and end tokens."""
        truncated = self.tokenizer([text], context_length=max_length)
        extended = self.tokenizer([text], context_length=max_length + 1)
        return not torch.equal(truncated, extended[:, :max_length])


def _is_to_tensor(step: Any) -> bool:
    """Return whether `step` is torchvision's `ToTensor` or open_clip's subclass. A user's subclass may do more."""
    return type(step) is ToTensor or (isinstance(step, ToTensor) and type(step).__module__ == "open_clip.transform")


def _get_input_dtype(model: Any) -> torch.dtype:
    """Return the dtype of the first convolution, which differs from the rest in open_clip's mixed half precision."""
    return next((weight.dtype for weight in model.visual.parameters() if weight.dim() == 4), torch.float32)


def _encode_unnormalized(encode: Callable[..., Tensor], batches: Sequence[Tensor]) -> Tensor:
    """Call `encode` on each batch, with `normalize=False` if it takes that option. CoCa normalises by default."""
    parameters = inspect.signature(encode, annotation_format=Format.FORWARDREF).parameters
    options = {"normalize": False} if "normalize" in parameters else {}
    return torch.cat([encode(batch, **options) for batch in batches])
