"""Replaces the main predicate of a caption with another verb or preposition."""

from functools import lru_cache
from typing import NamedTuple

from baselines.language.clauses import Clause, find_main_clause
from baselines.language.lexicon import PREPOSITIONS
from baselines.language.parser import parse_texts
from baselines.language.words import Word, inflect_verb
from datasets_build.schema import Caption


class _PredicateSlot(NamedTuple):
    """The text around a caption's predicate. `copula` is the form of "be" that a preposition needs in its position."""

    before: str
    after: str
    original: str
    tag: str
    copula: str
    is_passive: bool


def with_verb(caption: Caption, verb: str) -> str:
    """Return the text of `caption` with its main predicate replaced by `verb`, inflected like the original.

    `verb` is a lemma phrase, such as "sit on" or "behind". A text without a predicate is returned unchanged.
    """
    slot = _find_predicate_slot(caption.text, caption.triplet.verb if caption.triplet else "")
    if slot is None or not verb.strip():
        return caption.text
    first, *rest = verb.lower().split()
    after = slot.after
    if first in PREPOSITIONS and (first != "close" or rest == ["to"]):
        phrase = " ".join([slot.copula, first, *rest]).strip()
        if slot.is_passive and after.lower().startswith(" by "):
            after = after[len(" by") :]
    else:
        phrase = " ".join([inflect_verb(first, slot.tag), *rest])
    if slot.original.isupper():
        phrase = phrase.upper()
    elif slot.original[0].isupper():
        phrase = phrase.capitalize()
    return slot.before + phrase + after


@lru_cache(maxsize=4096)
def _find_predicate_slot(text: str, triplet_verb: str) -> _PredicateSlot | None:
    """Locate the predicate of `text`, preferring `triplet_verb` if it occurs. Return `None` if there is none."""
    [(_, words)] = parse_texts([text])
    clause = find_main_clause(words, triplet_verb.lower().partition(" ")[0])
    predicate_words = _list_predicate_words(clause)
    if not predicate_words:
        return None
    first = predicate_words[0]
    after = ""
    position = first.end
    for word in predicate_words[1:]:  # a particle may be separated: "picks the ball up"
        after += text[position : word.start].rstrip()
        position = word.end
    # A preposition is replaced by a participle: "a bird (is) behind a fence", "a bird (is) holding a fence".
    tag = "VBG" if first is not clause.verb else "VBN" if clause.is_passive else first.tag
    before = text[: first.start]
    if not clause.is_passive and tag in ("VBN", "VBD") and (first.find_dependent("auxpass") or first.dep == "acl"):
        # So is a state, or its subject would change roles: "a car (is) parked on", "a car (is) holding".
        before = before.removesuffix("being ")
        tag = "VBG"
    is_plural = clause.subject is not None and (
        clause.subject.tag == "NNS" or bool(clause.subject.find_dependent("conj"))
    )
    base_copula = "be" if first.find_dependent("aux") else "are" if is_plural else "is"
    copula = {"VBZ": "is", "VBP": base_copula, "VB": base_copula, "VBD": "were" if is_plural else "was"}.get(tag, "")
    return _PredicateSlot(before, after + text[position:], first.text, tag, copula, clause.is_passive)


def _list_predicate_words(clause: Clause) -> list[Word]:
    """Return the verb, particle and preposition words that form the predicate of `clause`, in text order."""
    if clause.verb is None or clause.verb.is_copula:
        return list(clause.link) or ([clause.verb] if clause.verb and clause.object else [])
    link = () if clause.is_passive else clause.link
    return sorted({clause.verb, *clause.verb.find_dependents("prt"), *link}, key=lambda word: word.start)
