"""Builds a model's inputs for a question about an image, from its chat template and generation prompt."""

import re
from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

import torch
from PIL.Image import Image, radial_gradient

from baselines.generative.likelihood import Continuation
from datasets_build.utils.errors import ConceptBenchError, UnsupportedError

MAX_CAPTION_TOKENS = 512  # of a caption
_QUESTION_MARKER, _ANSWER_MARKER = "Questionmarker", "Answermarker"
_TILING_SWITCHES = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan", "split_image", "slice_mode")
_PROBE_IMAGE_SIZE = (1536, 768)  # large and wide enough for every tiling method to split it


class Exchange(NamedTuple):
    """A user's question and the assistant's answer."""

    question: str
    answer: str


class InputMismatchError(ConceptBenchError):
    """The inputs that `Chat` builds are not those on which the model generates its answer."""


class Chat:
    """Formats exchanges with the chat template of `processor`.

    `is_tiled` states whether the processor splits a large image. It differs from `tiles` if there is no switch.
    """

    def __init__(self, processor: Any, tiles: bool) -> None:
        if not getattr(processor, "chat_template", None):
            raise UnsupportedError(f"{type(processor).__name__} has no chat template. Use an instruction-tuned model.")
        self._processor = processor
        self._tokenizer = processor.tokenizer
        self._template_options = {"enable_thinking": False} if "enable_thinking" in str(processor.chat_template) else {}
        self._tiling_options = {name: tiles for name in _TILING_SWITCHES if hasattr(processor.image_processor, name)}
        for name in self._tiling_options:  # some processors read the attribute, and others override it in each call
            setattr(processor.image_processor, name, tiles)

        preamble, has_question, _ = self._render_prompt(_QUESTION_MARKER).partition(_QUESTION_MARKER)
        if not has_question:
            raise UnsupportedError("The model's chat template does not render the text of a user message.")
        self._answer_prefix = self._find_answer_prefix()
        bos_token = self._tokenizer.bos_token
        self._text_options = {"add_special_tokens": not (bos_token and preamble.startswith(bos_token))}

        added_tokens = self._tokenizer.added_tokens_decoder
        control_tokens = [
            token.content
            for token in added_tokens.values()
            if token.special or re.fullmatch(r"<.+>|\[.+\]", token.content)
        ]
        self._control_pattern = re.compile(f"(?={'|'.join(map(re.escape, control_tokens))})(.)", re.DOTALL)
        # No token spans a control token, so the tokens up to the preamble's last one are equal for all questions.
        preamble_ids = self._tokenize([preamble])[0]
        self._prefix_length = max(
            (index + 1 for index, token in enumerate(preamble_ids) if token in added_tokens), default=0
        )
        self.is_tiled = _count_tiles(self._verify_inputs()) > 1

    def truncate_caption(self, caption: str) -> str:
        """Return `caption`, truncated to `MAX_CAPTION_TOKENS` tokens."""
        tokens = self._tokenizer(caption, add_special_tokens=False, verbose=False)["input_ids"]
        return caption if len(tokens) <= MAX_CAPTION_TOKENS else self._tokenizer.decode(tokens[:MAX_CAPTION_TOKENS])

    def build_inputs(self, image: Image, exchange: Exchange) -> Any:
        """Return the processor's tensors for `image` and the full `exchange`."""
        prompt = self._render_prompt(self._escape_control_tokens(exchange.question))
        return self._run_processor(image, prompt + self._answer_prefix + self._escape_control_tokens(exchange.answer))

    def build_prompt_inputs(self, image: Image, question: str) -> Any:
        """Return the processor's tensors from which the model generates its reply to `question` about `image`."""
        return self._run_processor(image, self._render_reply_context(question))

    def tokenize_prompts(self, questions: Sequence[str]) -> list[list[int]]:
        """Return the tokens that follow the image in `build_prompt_inputs`, for each of `questions`."""
        token_ids = self._tokenize([self._render_reply_context(question) for question in questions])
        return [ids[self._prefix_length :] for ids in token_ids]

    def decode_reply(self, token_ids: Sequence[int]) -> str:
        """Return the text of the generated `token_ids`, without special tokens."""
        return str(self._tokenizer.decode(token_ids, skip_special_tokens=True))

    def build_continuations(self, exchanges: Sequence[Exchange]) -> list[Continuation]:
        """Return the tokens that follow the image in each exchange, with the answer's tokens marked for scoring."""
        continuations = []
        for question, answer in exchanges:
            prompt = self._render_prompt(self._escape_control_tokens(question))
            # A space that follows the generation prompt belongs to the answer, since most tokenizers join the two.
            context_ids, ids = self._tokenize(
                [
                    prompt + self._answer_prefix.rstrip(" "),
                    prompt + self._answer_prefix + self._escape_control_tokens(answer),
                ]
            )
            start = sum(takewhile(bool, map(eq, context_ids, ids[:-1], strict=False)))  # common prefix length
            continuations.append(Continuation(tuple(ids[self._prefix_length :]), start - self._prefix_length))
        return continuations

    def _find_answer_prefix(self) -> str:
        """Return the text between the generation prompt and the answer: whitespace, or the end of a reasoning block."""
        user_message = _create_user_message(_QUESTION_MARKER)
        assistant_message = {"role": "assistant", "content": [{"type": "text", "text": _ANSWER_MARKER}]}
        prompt = self._render_prompt(_QUESTION_MARKER).partition(_QUESTION_MARKER)[2]
        finished_turn = (
            self._render_messages([user_message, assistant_message])
            .partition(_QUESTION_MARKER)[2]
            .partition(_ANSWER_MARKER)[0]
        )
        remainder = finished_turn.removeprefix(prompt) if finished_turn.startswith(prompt) else ""
        if open_tag := re.search(r"[<\[](think|thinking|reasoning)[>\]]\s*$", prompt, re.IGNORECASE):
            tag = open_tag[0].strip()
            closing_tag = f"{tag[0]}/{tag[1:]}"
            return remainder if closing_tag in remainder else f"\n{closing_tag}\n\n"
        has_generation_prompt = self._render_messages([user_message]).partition(_QUESTION_MARKER)[2] != prompt
        return remainder if remainder.isspace() or not has_generation_prompt else ""

    def _verify_inputs(self) -> Any:
        """Return the inputs of transformers' documented call on a probe image. Raise if this class's differ."""
        image = radial_gradient("L").resize(_PROBE_IMAGE_SIZE).convert("RGB")
        question = "Is it a dog?"
        expected = self._render_messages(
            [_create_user_message(question, image=image)],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs=dict(self._tiling_options),
        )
        prompt = self._render_prompt(question)
        last_id = self._tokenizer.encode(prompt, add_special_tokens=False)[-1]
        if (actual_id := int(expected["input_ids"][0, -1])) != last_id:
            raise InputMismatchError(
                f"The tokenizer appends {self._tokenizer.decode(actual_id)!r} to the generation prompt. "
                "Save the processor without add_eos_token and without padding."
            )
        actual = self._run_processor(image, prompt)
        for name, value in expected.items():
            if isinstance(value, torch.Tensor) and not (name in actual and torch.equal(actual[name], value)):
                raise InputMismatchError(
                    f"{type(self._processor).__name__} returns different {name} from __call__ and from "
                    "apply_chat_template. Score this model with a custom adapter."
                )
        return expected

    def _render_messages(self, messages: list[dict[str, Any]], **options: Any) -> Any:
        """Apply the chat template to `messages` with `options`, and with reasoning disabled if it supports that."""
        return self._processor.apply_chat_template(messages, **options, **self._template_options)

    def _render_prompt(self, question: str) -> str:
        """Return the prompt text for `question`, up to and including the generation prompt."""
        return str(self._render_messages([_create_user_message(question)], add_generation_prompt=True))

    def _render_reply_context(self, question: str) -> str:
        """Return the prompt for `question` with the answer prefix. If that is whitespace, the model generates it."""
        answer_prefix = "" if self._answer_prefix.isspace() else self._answer_prefix.rstrip(" ")
        return self._render_prompt(self._escape_control_tokens(question)) + answer_prefix

    def _run_processor(self, image: Image, text: str) -> Any:
        """Return the processor's tensors for `image` and the rendered `text`."""
        options = self._text_options | self._tiling_options
        return self._processor(text=[text], images=[[image]], return_tensors="pt", **options)

    def _escape_control_tokens(self, text: str) -> str:
        """Break any control token, such as `<image>`, with a zero-width space, so that it is read as text."""
        return self._control_pattern.sub("\\1\N{ZERO WIDTH SPACE}", text.strip())

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        """Return the token ids of each rendered text, without a duplicate start token."""
        token_ids: list[list[int]] = self._tokenizer(texts, **self._text_options)["input_ids"]
        return token_ids


def _create_user_message(question: str, **image_fields: Image) -> dict[str, Any]:
    """Return a chat message of one image, with `image_fields`, and then `question`."""
    return {"role": "user", "content": [{"type": "image", **image_fields}, {"type": "text", "text": question}]}


def _count_tiles(inputs: Any) -> int:
    """Count the image tiles in the processor's `inputs`.

    `pixel_values` is (..., channels, height, width), (tiles, patches, width), or (patches, width) without tiles.
    """
    shape = inputs.get("pixel_values", torch.empty(0)).shape
    return int(shape[: -3 if len(shape) > 3 else -2].numel())
