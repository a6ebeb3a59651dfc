"""The questions that local and served chat models are asked, and the parser of their replies. It needs no torch."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from datasets_build.utils.errors import LimitExceededError

DEFAULT_QUESTION = 'Does this figure show "{}"? Please answer yes or no.'  # Lin et al. (2024)
CHOICE_QUESTION = "Which caption best describes the image?"
CHOICE_INSTRUCTION = "Answer with the option's letter from the given choices directly."  # LLaVA-1.5's
MAX_REPLY_TOKENS = 32  # of a reply to a multiple-choice question; enough to repeat a typical caption

_REASONING_BLOCK = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_EMPHASIS = str.maketrans("", "", "*`")
_LEAD_IN = re.compile(
    r"\A(?:(?:the\s+)?(?:(?:correct|best|final)\s+)?(?:answer|option|choice|caption)(?:\s+is)?(?:\s*:\s*|\s+)){1,2}",
    re.IGNORECASE,
)
# A letter needs punctuation or the end of a line after it, which the article "A" never has.
_LABELLED_REPLY = re.compile(r"""[(\["']?([A-Za-z])(?:[)\]"'.:]+(?:\s+|\Z)|[ \t\r]*(?:\n|\Z))(.*)""", re.DOTALL)
_LETTER_MENTION = re.compile(r"(?<![\w'’-])(?!(?:A|I) +(?!or\b|and\b|is\b)[a-z]|I['’])([A-Z])(?![\w-])|\(([a-z])\)")


def format_question(question: str, caption: str) -> str:
    """Return `question` with `caption` in place of each `{}`."""
    return question.replace("{}", caption.strip())


def format_multiple_choice(texts: Sequence[str]) -> str:
    """Return the question that lists `texts` as the options A, B and so on, each on one line."""
    if len(texts) > len(ascii_uppercase):
        raise LimitExceededError(
            f"A multiple-choice question has {len(texts)} options; the maximum is {len(ascii_uppercase)}. "
            "Use --protocol score."
        )
    lines = [f"{letter}. {' '.join(text.split())}" for letter, text in zip(ascii_uppercase, texts, strict=False)]
    return "\n".join([CHOICE_QUESTION, *lines, CHOICE_INSTRUCTION])


def parse_choice(reply: str, texts: Sequence[str]) -> int | None:
    """Return the index of the one option in `texts` that `reply` selects, or `None` if it selects none or several.

    After an optional lead-in such as "Answer:", the reply starts with an option's letter or equals an option's text.
    """
    reply = _REASONING_BLOCK.sub("", reply).translate(_EMPHASIS).strip()
    answer = _LEAD_IN.sub("", reply)
    labelled = _LABELLED_REPLY.fullmatch(answer)
    indices = _match_option_texts(reply, texts) or _match_option_texts(answer, texts)
    if labelled and not (indices and labelled[2]):  # a bare letter is a label, even if an option's text equals it
        return _parse_labelled_reply(labelled[1], labelled[2], texts)
    return indices[0] if len(indices) == 1 else None


def _parse_labelled_reply(letter: str, remainder: str, texts: Sequence[str]) -> int | None:
    """Return the index of `letter`, or `None` if it is out of range or `remainder` names another option."""
    index = ascii_uppercase.index(letter.upper())
    if index >= len(texts):
        return None
    if indices := _match_option_texts(remainder, texts):
        return index if index in indices else None
    if _normalize_text(texts[index]).startswith(_normalize_text(remainder)):  # the token limit truncated the text
        return index
    mentioned_letters = {(upper or lower).upper() for upper, lower in _LETTER_MENTION.findall(remainder)}
    other_letters = set(ascii_uppercase[: len(texts)]) - {letter.upper()}
    return None if mentioned_letters & other_letters else index


def _match_option_texts(text: str, texts: Sequence[str]) -> list[int]:
    """Return the indices of the `texts` that equal `text` after normalization. An empty `text` matches none."""
    normalized = _normalize_text(text)
    return [index for index, option in enumerate(texts) if normalized and _normalize_text(option) == normalized]


def _normalize_text(text: str) -> str:
    """Return `text` in lower case, without emphasis, repeated whitespace, or quotes and periods at its ends."""
    return " ".join(text.translate(_EMPHASIS).casefold().split()).strip("\"'“”. ")
