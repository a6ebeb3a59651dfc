"""A chat model behind an OpenAI-compatible server, such as vLLM, SGLang, llama.cpp or a hosted API."""

import base64
import io
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import JsonValue, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, ValidationError
lazy from PIL.Image import Image, Resampling

from baselines.adapters.openai import replies
from baselines.adapters.openai.client import ChatClient
from baselines.adapters.openai.replies import Answer, Reply, read_choice, read_log_odds
from baselines.generative import prompts
from benchmarks.adapter import Description, Flagged
from datasets_build.schema import Caption
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.hashing import hash_file

TOP_LOGPROB_COUNT = 20  # the maximum of OpenAI's API, and vLLM's default maximum


class OpenAiChat:
    """Asks `model` at `base_url` for the log-odds of yes against no, or for the letter of the best caption.

    `question` has `{}` where the caption goes. `extra_body` is a JSON object that overrides fields of each request.
    `revision` names the served weights, and replaces `base_url` in the cache key. `timeout` is in seconds.
    """

    name = "openai"
    batch_size = 1  # the engine loads one image at a time, and makes `concurrency` calls of one input each

    def __init__(
        self,
        base_url: str,
        model: str,
        revision: str | None = None,
        question: str = prompts.DEFAULT_QUESTION,
        extra_body: str = "{}",
        max_image_side: PositiveInt | None = None,
        concurrency: PositiveInt = 16,
        timeout: PositiveFloat = 120.0,
        max_retries: NonNegativeInt = 8,
    ) -> None:
        if "{}" not in question:
            raise InvalidArgumentError(
                f"The question needs {{}} where the caption goes, as in: {prompts.DEFAULT_QUESTION}"
            )
        try:
            overrides = TypeAdapter(dict[str, JsonValue]).validate_json(extra_body)
        except ValidationError as error:
            raise InvalidArgumentError(f"extra_body must be a JSON object: {error.errors()[0]['msg']}.") from None
        self.concurrency = concurrency
        self._client = ChatClient(base_url, concurrency, timeout, max_retries)
        self._model = model
        self._revision = revision
        self._question = question
        self._max_image_side = max_image_side
        common_fields = {"model": model, "temperature": 0}
        score_fields = {"max_completion_tokens": 1, "logprobs": True, "top_logprobs": TOP_LOGPROB_COUNT}
        self._score_fields = common_fields | score_fields | overrides
        self._choice_fields = common_fields | {"max_completion_tokens": prompts.MAX_REPLY_TOKENS} | overrides

    def get_cache_fields(self) -> dict[str, object]:
        """Return everything that determines an answer, apart from the image and the captions."""
        return {
            "server": self._revision or self._client.base_url,
            "fields": [self._score_fields, self._choice_fields],
            "question": self._question,
            "max_image_side": self._max_image_side,
            "parsers": [hash_file(Path(str(module.__file__))) for module in (prompts, replies)],
        }

    def get_cache_key(self) -> dict[str, object]:
        """Return the whole cache key, so that an upgrade of torch or of unrelated code repeats no request."""
        return self.get_cache_fields()

    def describe(self) -> Description:
        """Return the model metadata that a result records. The training data of a served model is unknown."""
        config = {} if self._revision else {"base_url": self._client.base_url}
        omitted_settings = "base_url", "model", "concurrency", "timeout", "max_retries"
        return Description(
            backbone=self._model,
            config=config,
            precision="server-defined",
            device="server",
            omitted_settings=omitted_settings,
        )

    def preprocess(self, image: Image) -> str:
        """Return `image` as a PNG data URL, after reducing it to `max_image_side` if that is set."""
        if self._max_image_side:
            image = image.copy()
            image.thumbnail((self._max_image_side, self._max_image_side), Resampling.LANCZOS, reducing_gap=None)
        buffer = io.BytesIO()
        image.save(buffer, "PNG", compress_level=1, compress_type=zlib.Z_RLE)  # the smallest of the fast methods
        return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"

    def score_pairs(self, images: Sequence[Image | str], captions: Sequence[Caption]) -> Flagged:
        """Return the log-odds that `images[i]`, a PIL image or an output of `preprocess`, shows `captions[i]`."""
        answers = []
        for image, caption in zip(images, captions, strict=True):
            question = prompts.format_question(self._question, caption.text)
            answers.append(read_log_odds(self._request_reply(image, question, self._score_fields)))
        return _join_answers(answers)

    def choose_captions(self, images: Sequence[Image | str], options: Sequence[Sequence[Caption]]) -> Flagged:
        """Return the index of the caption in `options[i]` that the model chooses for `images[i]`, or -1 for none."""
        answers = []
        for image, captions in zip(images, options, strict=True):
            texts = [caption.text for caption in captions]
            reply = self._request_reply(image, prompts.format_multiple_choice(texts), self._choice_fields)
            answers.append(read_choice(reply, texts))
        return _join_answers(answers)

    def _request_reply(self, image: Image | str, question: str, fields: dict[str, Any]) -> Reply:
        """Send `image` and `question` with those of the request `fields` that are not `None`."""
        image_url = image if isinstance(image, str) else self.preprocess(image)
        # The image comes first, so that the server's prefix cache covers it for the image's other questions.
        content = [{"type": "image_url", "image_url": {"url": image_url}}, {"type": "text", "text": question}]
        body = {name: value for name, value in fields.items() if value is not None}
        return self._client.request_reply(body | {"messages": [{"role": "user", "content": content}]})


def _join_answers(answers: Sequence[Answer]) -> Flagged:
    """Return the values of `answers`, with each flag that any of them has, and their total token counts."""
    flag_names = {answer.flag for answer in answers if answer.flag}
    flags = {name: [answer.flag == name for answer in answers] for name in flag_names}
    tokens = sum((answer.tokens for answer in answers), Counter[str]())
    return Flagged([answer.value for answer in answers], flags, tokens)
