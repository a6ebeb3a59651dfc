"""The fields of a chat completion that the adapter uses, and their conversion to a score or a choice."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import AliasPath, BaseModel, Field

from baselines.generative.prompts import parse_choice
from datasets_build.utils.errors import UnsupportedError

MIN_LOGPROB = -100.0  # replaces the -9999 or null by which servers report a probability of zero
NO_ANSWER_SCORE = 0.0  # even odds
NO_ANSWER_INDEX = -1
MULTIPLE_CHOICE_HINT = "Use --protocol multiple-choice, which needs only the text of a reply."
_TOKEN_PADDING = " \t\r\n▁Ġ.,!"  # ▁ and Ġ stand for a space in raw SentencePiece and byte-level BPE tokens


class TokenLogprob(BaseModel):
    """A candidate for a token of the reply."""

    token: str
    logprob: float | None


class Reply(BaseModel):
    """The first choice of a chat completion, and the token usage. Fields that a server omits are `None`."""

    finish_reason: str | None = Field(None, validation_alias=AliasPath("choices", 0, "finish_reason"))
    message: dict[str, object] = Field(validation_alias=AliasPath("choices", 0, "message"))
    text: str | None = Field(None, validation_alias=AliasPath("choices", 0, "message", "content"))
    top_logprobs: list[TokenLogprob] | None = Field(
        None, validation_alias=AliasPath("choices", 0, "logprobs", "content", 0, "top_logprobs")
    )
    prompt_tokens: int | None = Field(None, validation_alias=AliasPath("usage", "prompt_tokens"))
    completion_tokens: int | None = Field(None, validation_alias=AliasPath("usage", "completion_tokens"))

    @classmethod
    def from_content_filter(cls) -> Reply:
        """Create the reply that stands for a request that the server's content filter rejected."""
        return cls.model_validate({"choices": [{"finish_reason": "content_filter", "message": {}}]})

    @property
    def is_refusal(self) -> bool:
        """Whether the server marks the reply as refused or filtered."""
        return self.finish_reason == "content_filter" or bool(self.message.get("refusal"))

    @property
    def tokens(self) -> Counter[str]:
        """The numbers of prompt and completion tokens that the server reports."""
        return Counter(prompt=self.prompt_tokens or 0, completion=self.completion_tokens or 0)


class Answer(NamedTuple):
    """The score or option index of one reply, the flag that the result counts for it, and its token counts."""

    value: float
    flag: str | None
    tokens: Counter[str]


def read_choice(reply: Reply, texts: Sequence[str]) -> Answer:
    """Return the index of the option in `texts` that `reply` selects."""
    if reply.is_refusal:
        return Answer(NO_ANSWER_INDEX, "refused", reply.tokens)
    index = parse_choice(reply.text or "", texts)
    if index is None:
        return Answer(NO_ANSWER_INDEX, "unparsed", reply.tokens)
    return Answer(index, None, reply.tokens)


def read_log_odds(reply: Reply) -> Answer:
    """Return log P(yes) - log P(no) for the first token of `reply`, each summed over its spellings.

    A word that is not among the top tokens gets the probability of the last of them, which bounds it from above.
    The answer is then flagged "bounded", or "indirect" if the most likely token is neither word.
    """
    if reply.is_refusal:
        return Answer(NO_ANSWER_SCORE, "refused", reply.tokens)
    candidates = reply.top_logprobs or []
    if not candidates and not reply.text and reply.finish_reason == "stop":  # the model generated no token
        return Answer(NO_ANSWER_SCORE, "unparsed", reply.tokens)
    if len(candidates) < 2:
        raise UnsupportedError(f"The server returns no top log-probabilities. {MULTIPLE_CHOICE_HINT}")
    logprobs = np.array([-math.inf if item.logprob is None else item.logprob for item in candidates]).clip(MIN_LOGPROB)
    words = np.array([item.token.strip(_TOKEN_PADDING).lower() for item in candidates])
    yes_logprobs, no_logprobs = (logprobs[words == word] for word in ("yes", "no"))
    if not yes_logprobs.size and not no_logprobs.size:
        return Answer(NO_ANSWER_SCORE, "unparsed", reply.tokens)
    yes, no = (np.logaddexp.reduce(values) if values.size else logprobs.min() for values in (yes_logprobs, no_logprobs))
    flag = None if yes_logprobs.size and no_logprobs.size else "bounded"
    if words[logprobs.argmax()] not in ("yes", "no"):
        flag = "indirect"
    return Answer(float(yes - no), flag, reply.tokens)
