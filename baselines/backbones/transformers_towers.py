"""The towers of a transformers dual encoder, such as CLIP or SigLIP."""

from collections.abc import Sequence
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL.Image import Image
from PIL.Image import new as new_image
from torch import Tensor

from baselines.backbones.optimized import fast_siglip
from baselines.backbones.pretrained import load_pretrained
from baselines.backbones.towers import Towers, require_vocabulary
from baselines.backbones.transfer import copy_to_device
from datasets_build.utils.errors import InvalidFileError, UnsupportedError

CPU_IMAGE_CHUNK_SIZE = 8
CPU_TEXT_CHUNK_SIZE = 32


class TransformersTowers(Towers):
    """A transformers `model` with its `processor`."""

    def __init__(self, model: Any, processor: Any, is_mutable: bool = True) -> None:
        if not (hasattr(model, "get_image_features") and hasattr(model, "get_text_features")):
            raise UnsupportedError(f"{type(model).__name__} is not a dual encoder. Wrap it in a custom adapter.")
        super().__init__(model, is_mutable)
        require_vocabulary(processor.tokenizer)
        self.processor = processor
        self._max_length = min(processor.tokenizer.model_max_length, model.config.text_config.max_position_embeddings)
        # SigLIP 2's tokenizer config sets this, but the tokenizer does not apply it.
        self.lower_case = bool(processor.tokenizer.init_kwargs.get("do_lower_case"))
        # A fixed-length tower attends to its padding, as it did in training. No other tower gets any padding, so that
        # a text's inputs are those of the processor's call on that text alone, however the tokenizer was saved.
        model_type = model.config.model_type
        has_mask = "attention_mask" in processor.tokenizer.model_input_names
        is_fixed_length = model_type.startswith("siglip") or not (has_mask or model_type == "clip")
        self._padding_options = {"padding": "max_length"} if is_fixed_length else {}

    def preprocess(self, image: Image) -> Any:
        """Return the processor's tensors for `image`, as a batch of one."""
        return self.processor(images=image, return_tensors="pt")

    def embed_images(self, preprocessed: Sequence[Any]) -> Tensor:
        """Embed the `preprocessed` images, by the fast path if it supports the model."""
        if fast_siglip.supports_model(self.model):
            return self.image_fast_path(preprocessed, self._embed_images_fast, self._embed_images_reference)
        return self._embed_images_reference(preprocessed)

    def _embed_images_fast(self, preprocessed: Sequence[Any]) -> Tensor:
        """Embed the `preprocessed` images with `fast_siglip`."""
        return fast_siglip.embed_images(self.model.vision_model, self._collate_images(preprocessed)["pixel_values"])

    def _embed_images_reference(self, preprocessed: Sequence[Any]) -> Tensor:
        """Embed the `preprocessed` images with the model's `get_image_features`."""
        chunk_size = CPU_IMAGE_CHUNK_SIZE if self.device.type == "cpu" else len(preprocessed)
        batches = map(self._collate_images, batched(preprocessed, chunk_size, strict=False))
        return torch.cat([_get_embeddings(self.model.get_image_features(**batch)) for batch in batches])

    def _collate_images(self, preprocessed: Sequence[Any]) -> dict[str, Tensor]:
        """Concatenate each tensor of the `preprocessed` images, on the model's device."""
        batch = {name: torch.cat([inputs[name] for inputs in preprocessed]) for name in preprocessed[0]}
        return {name: copy_to_device(tensor, self.device) for name, tensor in batch.items()}

    def tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text, after casing and truncation."""
        return [list(token_ids) for token_ids in self._tokenize(texts, self._max_length)]

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Embed `texts`, by the fast path if it supports the model."""
        # Texts that differ only in what the tokenizer drops must get exactly equal embeddings.
        sequences = self._tokenize(texts, self._max_length)
        text_by_sequence = dict(zip(sequences, self._apply_casing(texts), strict=True))
        unique_sequences = sorted(text_by_sequence, key=len)  # equal lengths share a batch
        unique_texts = [text_by_sequence[sequence] for sequence in unique_sequences]
        has_mask = "attention_mask" in self.processor.tokenizer.model_input_names
        if fast_siglip.supports_model(self.model) and not has_mask:
            embeddings = self.text_fast_path(unique_texts, self._embed_texts_fast, self._embed_texts_reference)
        else:
            embeddings = self._embed_texts_reference(unique_texts)
        index_by_sequence = {sequence: index for index, sequence in enumerate(unique_sequences)}
        inverse_indices = torch.tensor([index_by_sequence[sequence] for sequence in sequences])
        return embeddings[copy_to_device(inverse_indices, embeddings.device)]

    def _embed_texts_fast(self, texts: Sequence[str]) -> Tensor:
        """Embed `texts` with `fast_siglip`."""
        return fast_siglip.embed_tokens(self.model.text_model, self._collate_texts(texts)["input_ids"])

    def _embed_texts_reference(self, texts: Sequence[str]) -> Tensor:
        """Embed `texts` with the model's `get_text_features`, in batches of consecutive texts of equal length."""
        sequences = self._tokenize(texts, self._max_length)
        lengths = [self._max_length if self._padding_options else len(sequence) for sequence in sequences]
        chunk_size = CPU_TEXT_CHUNK_SIZE if self.device.type == "cpu" else len(texts)
        embeddings = []
        for _, group in groupby(zip(lengths, texts, strict=True), key=lambda pair: pair[0]):
            for batch in batched([text for _, text in group], chunk_size, strict=False):
                embeddings.append(_get_embeddings(self.model.get_text_features(**self._collate_texts(batch))))
        return torch.cat(embeddings)

    def _collate_texts(self, texts: Sequence[str]) -> Any:
        """Return the processor's tensors for `texts`, on the model's device."""
        options = {"truncation": True, "max_length": self._max_length, "return_tensors": "pt", **self._padding_options}
        batch = self.processor(text=list(texts), **options)
        return {name: copy_to_device(tensor, self.device) for name, tensor in batch.items()}

    def detect_truncation(self, texts: Sequence[str]) -> list[bool]:
        """Return whether each text exceeds the model's context length."""
        return [len(token_ids) > self._max_length for token_ids in self._tokenize(texts, self._max_length + 1)]

    def _tokenize(self, texts: Sequence[str], max_length: int) -> list[tuple[int, ...]]:
        """Return the unpadded token ids of each text, truncated to `max_length`."""
        encoding = self.processor.tokenizer(self._apply_casing(texts), truncation=True, max_length=max_length)
        return list(map(tuple, encoding["input_ids"]))

    def _apply_casing(self, texts: Sequence[str]) -> list[str]:
        """Convert `texts` to lower case if the tokenizer's config sets `do_lower_case`."""
        return [text.lower() if self.lower_case else text for text in texts]


def _get_embeddings(output: Any) -> Tensor:
    """Return the pooled embeddings of a model `output`. A method that a user replaced may return them directly."""
    embeddings: Tensor = output if isinstance(output, Tensor) else output.pooler_output
    return embeddings


def load_towers(directory: Path) -> TransformersTowers:
    """Load the dual encoder in `directory`. Raise if its processor's image size differs from the model's."""
    towers = TransformersTowers(*load_pretrained(transformers.AutoModel, directory), is_mutable=False)
    if towers.model.config.model_type in ("clip", "siglip"):  # these have a position embedding for each patch
        size = towers.model.config.vision_config.image_size
        height, width = towers.preprocess(new_image("RGB", (2 * size, size)))["pixel_values"].shape[-2:]
        if (height, width) != (size, size):
            raise InvalidFileError(
                f"The model in {directory} takes images of {size} × {size} pixels, but its processor resizes them to "
                f"{width} × {height}. Save the processor that it was trained with."
            )
    return towers
