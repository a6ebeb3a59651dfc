"""Corrects the small model's common errors on captions, above all a verb tagged as a noun ("a dog chases cat")."""

from itertools import pairwise
from typing import NamedTuple

from baselines.language.lexicon import (
    ACTION_VERBS,
    ANIMATE_NOUNS,
    ING_NOUNS,
    POSTURE_VERBS,
    PREPOSITIONS,
    QUANTITY_NOUNS,
)
from baselines.language.words import Parse, Word, get_verb_lemma

ARTICLES = ("a", "an", "the", "his", "her", "their", "its")


class MistaggedVerb(NamedTuple):
    """The index of a verb that was tagged as a noun, its correct tag, and an unambiguous verb to parse instead."""

    position: int
    tag: str
    substitute: str


def find_mistagged_verb(words: Parse) -> MistaggedVerb | None:
    """Return the first verb of `words` that is tagged as a noun, unless a correctly tagged verb precedes it."""
    for position, (previous_word, word) in enumerate(pairwise(words), start=1):
        next_text = words[position + 1].lower if position + 1 < len(words) else ""
        is_participle = word.lower.endswith("ing")
        if _is_clause_head(previous_word) and not (
            previous_word.is_copula and previous_word.text.isalpha() and is_participle
        ):
            break
        can_precede_verb = previous_word.is_copula or (
            is_participle and previous_word.tag == "JJ" and next_text in ARTICLES
        )
        if _is_clause_head(word) or not (
            previous_word.is_noun or previous_word.lower in ANIMATE_NOUNS or can_precede_verb
        ):
            continue
        tag = _infer_verb_tag(words[:position], word, next_text)
        if tag is None:
            continue
        # A bare verb often disagrees with its subject ("girl ride horse"), so the substitute takes its number.
        is_plural = previous_word.tag in ("NNS", "NNPS") or any(earlier.lower == "and" for earlier in words[:position])
        form_index = 0 if tag == "VBG" else 1 if is_plural and tag == "VBP" else 2
        is_transitive = next_text.isalpha() and next_text not in PREPOSITIONS
        forms = ("carrying", "carry", "carries") if is_transitive else ("sitting", "sit", "sits")
        return MistaggedVerb(position, tag, forms[form_index])
    return None


def correct_relations(words: Parse) -> None:
    """Correct in `words`, by mutation, the labels that the model gets wrong even when it recognizes the verb."""
    if len(words) > 1 and words[0].is_verb and words[1].dep == "prep" and words[0].lemma == words[0].lower:
        words[0].tag = "NN"  # "Train at a station" is not an imperative
    for word in words:
        if word.head is None and word.is_verb and not word.find_dependent("nsubj", "nsubjpass", "expl"):
            # "A puppy standing in a field", parsed as a compound with the head "standing"
            nouns = [child for child in word.children if child.is_noun and child.start < word.start]
            if nouns:
                _make_subject(nouns[-1], word)
        if word.dep == "agent" and word.head is not None and word.head.lemma in POSTURE_VERBS:
            word.dep = "prep"


def _make_subject(noun: Word, verb: Word) -> None:
    """Label `noun` as the subject of `verb`, and reattach the verb's earlier dependents to `noun`."""
    noun.dep = "nsubj"
    modifiers = [child for child in verb.children if child.start < noun.start]
    verb.children = verb.children[len(modifiers) :]
    noun.children = sorted([*modifiers, *noun.children], key=lambda word: word.start)
    for modifier in modifiers:
        modifier.head = noun


def _is_clause_head(word: Word) -> bool:
    """Return whether `word` is a verb that heads a clause, and not a noun's modifier or a preposition's object."""
    return word.is_verb and word.dep not in ("amod", "compound", "nmod", "pobj")


def _infer_verb_tag(preceding_words: Parse, word: Word, next_text: str) -> str | None:
    """Return the Penn verb tag of `word` if `preceding_words` and `next_text` suggest a verb, else `None`."""
    lemma = get_verb_lemma(word.lower)
    if lemma is None or "-" in word.text or next_text == "of" or get_verb_lemma(next_text) == "be":
        return None
    follows_animate_noun = preceding_words[-1].lower in ANIMATE_NOUNS
    takes_object = next_text in ARTICLES
    if word.lower == lemma:
        return "VBP" if follows_animate_noun and (takes_object or lemma in ACTION_VERBS) else None
    if word.lower.endswith("ing"):
        is_likely = follows_animate_noun or preceding_words[-1].is_copula or next_text in PREPOSITIONS
        return "VBG" if takes_object or (is_likely and word.lower not in ING_NOUNS) else None
    if word.lower.endswith("s"):
        is_likely = (
            follows_animate_noun
            and (lemma in ACTION_VERBS or next_text in PREPOSITIONS)
            and word.lower not in ANIMATE_NOUNS
        )
        return "VBZ" if takes_object or is_likely or _has_singular_article(preceding_words) else None
    return None


def _has_singular_article(words: Parse) -> bool:
    """Return whether `words` ends in a noun phrase with "a" or "an": after "a train", "stops" is not a plural noun."""
    for word in reversed(words):
        if word.lower in ("a", "an"):
            return True
        if word.lower in QUANTITY_NOUNS or not word.tag.startswith(("NN", "JJ")):
            break
    return False
