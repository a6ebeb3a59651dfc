"""The prompts that relationclip-plus derives from a caption's triplet."""

import re
from dataclasses import dataclass

from baselines.language.lexicon import PREPOSITIONS, SPATIAL_NOUNS
from baselines.language.words import get_verb_lemma, inflect_verb
from datasets_build.schema import Triplet

_DETERMINERS = ("a", "an", "the", "some", "his", "her", "its", "their")
_FUNCTION_WORDS = {*_DETERMINERS, *PREPOSITIONS, *SPATIAL_NOUNS, "be", "is", "are", "was", "were", "s"}


@dataclass(frozen=True)
class Prompts:
    """The texts that relationclip-plus localizes and scores for one caption."""

    nouns: tuple[str, str]  # subject and object; a missing one falls back to the other, then to the caption
    noun_phrase: str  # the nouns without their relation, in alphabetical order: "a boy and a girl"
    action: str | None  # `None` if the caption has no verb
    is_covered: bool  # whether the caption has no more content words than its triplet
    swapped_text: str  # the caption with its nouns exchanged if the triplet covers it, and otherwise unchanged

    @classmethod
    def from_triplet(cls, text: str, triplet: Triplet) -> Prompts:
        """Derive the prompts from `triplet`, with the caption `text` as the fallback if it has no nouns."""
        subject, verb, object_ = (word.strip().lower() for word in triplet)
        head = verb.partition(" ")[0]
        lemma = None if head in PREPOSITIONS else get_verb_lemma(head)
        is_covered = _count_content_words(text) <= _count_content_words(" ".join(triplet))
        return cls(
            nouns=(subject or object_ or text, object_ or subject or text),
            noun_phrase=" and ".join(f"a {noun}" for noun in sorted((subject, object_)) if noun) or text,
            action=format_action_prompt(lemma) if lemma and lemma != "be" else None,
            is_covered=is_covered,
            swapped_text=swap_nouns(text, subject, object_) if is_covered else text,
        )


def format_action_prompt(lemma: str) -> str:
    """Return the prompt for the verb `lemma`: "a person riding" for "ride"."""
    return f"a person {inflect_verb(lemma, 'VBG')}"


def swap_nouns(text: str, first: str, second: str) -> str:
    """Exchange the nouns `first` and `second` in `text`, with their determiners, if it has each exactly once."""
    if not first or not second:
        return text
    nouns = "|".join(map(re.escape, sorted((first, second), key=len, reverse=True)))
    parts = re.split(rf"\b((?:(?:{'|'.join(_DETERMINERS)}) )?(?:{nouns}))\b", text, flags=re.IGNORECASE)
    match parts:
        case [prefix, left, middle, right, suffix]:
            if not prefix and left[0].isupper() and not text.isupper():
                left, right = left[0].lower() + left[1:], right[0].upper() + right[1:]
            return f"{prefix}{right}{middle}{left}{suffix}"
        case _:
            return text


def _count_content_words(text: str) -> int:
    """Count the words of `text` other than determiners, copulas and the words of spatial prepositions."""
    return sum(word not in _FUNCTION_WORDS for word in re.findall(r"\w+", text.lower()))
