"""Scores pairs with BLIP's image-text matching head, with one pass of the vision tower for each image."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL.Image import Image
from torch import Tensor

from baselines.backbones.kernels import Float32Linear, cast_linear_weights, inference_context
from baselines.backbones.model_directory import read_json
from baselines.backbones.optimized.fast_path import FastPath
from baselines.backbones.pretrained import load_pretrained
from baselines.backbones.weights import find_base_directory
from benchmarks.adapter import Flagged
from benchmarks.execution.runtime import Precision
from datasets_build.utils.errors import UnsupportedError

CAPTION_CHUNK_SIZE = 32


class MatchingModel:
    """The BLIP matching model in `directory`, loaded on `device` at `precision`."""

    def __init__(self, directory: Path, device: str, precision: Precision) -> None:
        model_type = read_json((find_base_directory(directory) or directory) / "config.json").get("model_type")
        if model_type != "blip":
            raise UnsupportedError(
                f"{directory} contains a {model_type} model. matching-head takes a BLIP matching model."
            )
        model_class = transformers.BlipForImageTextRetrieval
        self.model, self._processor = load_pretrained(model_class, directory, device_map=device)
        self.model.itm_head = Float32Linear(self.model.itm_head)
        cast_linear_weights(self.model, precision)
        self._precision = precision
        self._max_length = self.model.config.text_config.max_position_embeddings
        self._fast_path = FastPath("encoding each image once")

    def preprocess(self, image: Image) -> Tensor:
        """Return the pixel values of `image`, as a batch of one."""
        pixels: Tensor = self._processor(images=image, return_tensors="pt")["pixel_values"]
        return pixels

    def tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text, after truncation and without padding."""
        inputs = self._tokenize(texts, self._max_length)
        return [ids[mask.bool()].tolist() for ids, mask in zip(inputs.input_ids, inputs.attention_mask, strict=True)]

    def compute_match_log_odds(self, pixels: Tensor, texts: Sequence[str]) -> Flagged:
        """Return the log-odds that each text matches the image `pixels`. A probability would round to 1, and tie."""
        pixels = pixels.to(self.model.device)
        fast = partial(self._encode_fast, pixels)
        reference = partial(self._encode_reference, pixels)
        with inference_context(self.model, self._precision):
            if len(texts) == 1:  # one caption would not verify that several can share an image
                self._fast_path.verify([texts[0], f"{texts[0]} {texts[0]}"], fast, reference)
            logits = self.model.itm_head(self._fast_path(texts, fast, reference))
        is_truncated = self._tokenize(texts, self._max_length + 1)["attention_mask"].sum(dim=1) > self._max_length
        return Flagged(logits.float().diff()[:, 0].cpu().numpy(), {"truncated": is_truncated.tolist()})

    def _encode_fast(self, pixels: Tensor, texts: Sequence[str]) -> Tensor:
        """Return the matching head's input for each text, with the image `pixels` encoded once."""
        # A batch of one image broadcasts over the captions, so each layer also projects its keys and values once.
        patches = self.model.vision_model(pixel_values=pixels).last_hidden_state
        states = []
        for chunk in batched(texts, CAPTION_CHUNK_SIZE, strict=False):
            output = self.model.text_encoder(**self._tokenize(chunk, self._max_length), encoder_hidden_states=patches)
            states.append(output.last_hidden_state[:, 0])
        return torch.cat(states)

    def _encode_reference(self, pixels: Tensor, texts: Sequence[str]) -> Tensor:
        """Return the matching head's input for each text, from one full forward pass each."""
        outputs = (self.model(**self._tokenize([text], self._max_length), pixel_values=pixels) for text in texts)
        return torch.cat([output.question_embeds[:, 0] for output in outputs])

    def _tokenize(self, texts: Sequence[str], max_length: int) -> Any:
        """Return the padded tensors of `texts`, truncated to `max_length`, on the model's device."""
        options = {"split_special_tokens": True, "return_token_type_ids": False, "return_tensors": "pt"}
        # The head reads position 0, so the padding side of a saved tokenizer must not apply.
        options |= {"padding": True, "padding_side": "right", "truncation": True, "max_length": max_length}
        return self._processor.tokenizer(list(texts), **options).to(self.model.device)
