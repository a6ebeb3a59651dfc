"""VQAScore: a generative model is asked whether the image shows the caption."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any, Literal

import numpy as np

from baselines.backbones import model_directory
from baselines.backbones.json_cache import cache_json
from baselines.backbones.model_cache import DeviceMap
from baselines.backbones.weights import find_base_directory
from baselines.generative.adapter import PretrainedPairScorer
from baselines.generative.prompts import (
    DEFAULT_QUESTION,
    MAX_REPLY_TOKENS,
    format_multiple_choice,
    format_question,
    parse_choice,
)
from benchmarks.adapter import Description, Flagged
from datasets_build.schema import Caption
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.log import warn_once
from datasets_build.utils.version import get_version
lazy from baselines.generative.chat import Exchange
lazy from baselines.generative.vision_language import VisionLanguageModel

Score = Literal["yes", "yes-no", "likelihood"]

DEFAULT_CAPTION_PROMPT = "Describe this image in one sentence."


class VqaScore(PretrainedPairScorer):
    """Scores the log-odds of "Yes" against all other answers or against "No", or the caption's mean log-likelihood.

    `question` has `{}` where the caption goes. `tiles` lets the processor split an image into enlarged tiles.
    `device_map="auto"` distributes the layers over all GPUs.
    """

    name = "vqascore"

    def __init__(
        self,
        backbone: str = "hf:HuggingFaceTB/SmolVLM-256M-Instruct",
        score: Score = "yes",
        question: str | None = None,
        tiles: bool = False,
        device_map: DeviceMap | None = None,
    ) -> None:
        super().__init__(backbone, device_map)
        self._score = score
        self._tiles = tiles
        default_question = DEFAULT_CAPTION_PROMPT if score == "likelihood" else DEFAULT_QUESTION
        self._question = default_question if question is None else question
        if score == "likelihood" and "{}" in self._question:
            raise InvalidArgumentError("With score=likelihood the caption is the answer. Remove {} from the question.")
        if score != "likelihood" and "{}" not in self._question:
            raise InvalidArgumentError(f"The question needs {{}} where the caption goes, as in: {DEFAULT_QUESTION}")

    def get_cache_fields(self) -> dict[str, object]:
        """Return the weights hash and the settings, and today's date if the chat template uses it."""
        # The weights' hash covers the chat template, but not the date that some templates put in the system prompt.
        directory = self._pretrained.directory
        paths = [
            path
            for parent in (directory, find_base_directory(directory) or directory)
            for path in model_directory.glob_files(parent, "chat_template.*", "*_config.json")
        ]
        is_dated = any(b"strftime_now" in path.read_bytes() for path in paths)
        return super().get_cache_fields() | self._config | {"date": date.today().isoformat() if is_dated else None}

    def describe(self) -> Description:
        """Return the model metadata that a result records, with the tiling that the processor really applies."""
        key = ["is_tiled", self._pretrained.weights, self._tiles, get_version("transformers")]
        is_tiled = cache_json(key, lambda: self._model.chat.is_tiled, self._runtime)
        if is_tiled != self._tiles:
            warn_once(f"{self._backbone} has no switch for tiling. The result records tiles={str(is_tiled).lower()}.")
        return replace(super().describe(), config=self._config | {"tiles": is_tiled})

    def choose_captions(self, images: Sequence[Any], options: Sequence[Sequence[Caption]]) -> Flagged:
        """Return the index in `options[i]` that the greedy reply about `images[i]` selects, or -1 if it is unparsed."""
        model = self._model
        texts = [[model.chat.truncate_caption(caption.text) for caption in captions] for captions in options]
        questions = [format_multiple_choice(option_texts) for option_texts in texts]
        replies = model.generate_replies(self._preprocess_images(images), questions, MAX_REPLY_TOKENS)
        choices = np.array([-1 if index is None else index for index in map(parse_choice, replies, texts, strict=True)])
        is_truncated = [
            shown_texts != [caption.text for caption in captions]
            for shown_texts, captions in zip(texts, options, strict=True)
        ]
        return Flagged(choices, {"unparsed": choices < 0, "truncated": is_truncated})

    @property
    def batch_size(self) -> int:
        """The number of images in one call: more on a GPU, unless tiles make each image's inputs large."""
        device_batch_size = self._runtime.batch_config.scorer_batch_size // 2
        return super().batch_size if self._tiles else max(super().batch_size, device_batch_size)

    @property
    def _config(self) -> dict[str, object]:
        """The adapter's settings."""
        return {"score": self._score, "question": self._question, "tiles": self._tiles}

    @property
    def _model(self) -> VisionLanguageModel:
        """The model, which is loaded on first use."""
        return self._pretrained.load("generative", VisionLanguageModel, self._tiles)

    def _tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids that follow the image in the exchange about each text."""
        chat = self._model.chat
        exchanges = [self._create_exchange(chat.truncate_caption(text), "Yes") for text in texts]
        return [list(continuation.tokens) for continuation in chat.build_continuations(exchanges)]

    def _create_exchange(self, caption: str, answer: str) -> Exchange:
        """Return the exchange about `caption`. With score=likelihood, `caption` replaces `answer`."""
        if self._score == "likelihood":
            return Exchange(self._question, caption)
        return Exchange(format_question(self._question, caption), answer)

    def _score_texts(self, images: Sequence[Any], texts: Sequence[str]) -> Flagged:
        """Score the preprocessed `images[i]` with `texts[i]`, and flag the truncated texts."""
        model = self._model
        captions = [model.chat.truncate_caption(text) for text in texts]
        answers = ("Yes", "No") if self._score == "yes-no" else ("Yes",)
        exchanges = [self._create_exchange(caption, answer) for answer in answers for caption in captions]
        scores = model.compute_log_likelihoods([*images] * len(answers), exchanges, mean=self._score == "likelihood")
        if self._score == "yes-no":
            scores = scores[: len(captions)] - scores[len(captions) :]
        elif self._score == "yes":
            scores = scores - np.log(-np.expm1(scores))  # log(p / (1 - p)), from log p
        is_truncated = np.array([caption != text for caption, text in zip(captions, texts, strict=True)])
        return Flagged(scores, {"truncated": is_truncated})
