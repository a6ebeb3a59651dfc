"""Normalizes Visual Genome's free-text nouns and predicates to a fixed vocabulary, and generates captions from them."""

import tomllib
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

from datasets_build.schema import Caption, Triplet
from datasets_build.utils.lexicon import load_lexicon

STOP_WORDS = frozenset(["a", "an", "the", "is", "are", "his", "her", "their", "its"])
PERSON_CATEGORIES = ("man", "woman", "boy", "girl", "baby")
MAX_NOUN_WORDS = 3


@dataclass(frozen=True, slots=True, eq=False)
class Noun:
    """A normalized noun phrase. `concept` is its canonical name, or None if it is outside the vocabulary."""

    text: str
    concept: str | None
    categories: frozenset[str]
    is_plural: bool = False

    def overlaps(self, other: Noun) -> bool:
        """Return whether this noun and `other` share a category, and so may denote the same entity."""
        return not self.categories.isdisjoint(other.categories)


@dataclass(frozen=True, slots=True, eq=False)
class Predicate:
    """A normalized verb, preposition, or verb with a preposition."""

    text: str  # sit on
    concept: str  # the same for `sit on` and `sit on top of`
    phrase: str  # what follows "is": sitting on
    parts: frozenset[str]  # the verb and the preposition


# Nouns and predicates compare by identity, for speed. So `wears` and `WEARING` must give the same object.
_intern_predicate = cache(Predicate)


class Relationship(NamedTuple):
    """A normalized Visual Genome relationship. `predicate` is None if it is outside the vocabulary."""

    subject: Noun
    predicate: Predicate | None
    object: Noun


def _split_words(text: str) -> list[str]:
    """Split the comma-separated `text` into stripped words."""
    return [word.strip() for word in text.split(",")]


def _map_to_first_word(lines: list[str]) -> dict[str, str]:
    """Map each word of the comma-separated `lines` to the first word of its line."""
    return {word: words[0] for words in map(_split_words, lines) for word in words}


_WORD_LISTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_NOUNS = _WORD_LISTS["nouns"]
_PREDICATES = _WORD_LISTS["predicates"]
NOUN_SYNONYMS = _map_to_first_word(_NOUNS["synonyms"])
MASS_NOUNS = frozenset(_split_words(_NOUNS["mass"]))
DEFINITE_NOUNS = frozenset(_split_words(_NOUNS["definite"]))
UBIQUITOUS = frozenset(_split_words(_NOUNS["ubiquitous"]))
SCENERY = frozenset(_split_words(_NOUNS["scenery"]))
PREDICATE_SYNONYMS = _map_to_first_word(_PREDICATES["synonyms"])
PREPOSITIONS = frozenset(_split_words(_PREDICATES["prepositions"]))
SPATIAL_PREDICATES = frozenset(_split_words(_PREDICATES["spatial"]))
TRANSITIVE = frozenset(_split_words(_PREDICATES["transitive"]))
INTRANSITIVE = frozenset(_split_words(_PREDICATES["intransitive"]))
PASSIVE = frozenset(_split_words(_PREDICATES["passive"]))
EXCLUSIVE_PAIRS = frozenset(
    frozenset(pair) for line in _PREDICATES["exclusive"] for pair in product(*map(_split_words, line.split("|")))
)


def _build_categories() -> dict[str, frozenset[str]]:
    """Map each concept to its categories: itself, its `confusable` groups, and the categories of its hyponyms."""
    groups_by_word = defaultdict(set)
    for group in _NOUNS["confusable"]:
        for word in _split_words(group):
            groups_by_word[word].add(group)
    hyponyms = {word: _split_words(text) for word, text in _NOUNS["hyponyms"].items()}
    hyponyms |= {role: ["person"] for role in _split_words(_NOUNS["roles"])}

    def collect_categories(word: str) -> frozenset[str]:
        """Return `word`, its groups, and recursively those of its hyponyms."""
        inherited = map(collect_categories, hyponyms.get(word, ()))
        return frozenset([word, *groups_by_word.get(word, ())]).union(*inherited)

    concepts = {*groups_by_word, *hyponyms, *NOUN_SYNONYMS.values(), *_split_words(_NOUNS["others"]), *UBIQUITOUS}
    concepts.update(*hyponyms.values())
    return {concept: collect_categories(concept) for concept in concepts}


CATEGORIES_BY_CONCEPT = _build_categories()


def _get_concept(name: str) -> str | None:
    """Return the canonical name of the noun `name`, or None if it is outside the vocabulary."""
    concept = NOUN_SYNONYMS.get(name, name)
    return concept if concept in CATEGORIES_BY_CONCEPT else None


def _singularize(word: str) -> str:
    """Return the singular form of the noun `word`."""
    return "person" if word == "people" else load_lexicon().noun_lemmas.get(word, word.removesuffix("s"))


@cache
def parse_noun(name: str) -> Noun:
    """Normalize the free-text noun phrase `name`. Names that differ only in case or stop words give the same object."""
    words = [word for word in name.lower().split() if word not in STOP_WORDS] or [""]
    text = " ".join(words)
    if text != name:
        return parse_noun(text)
    singular_words = [*words[:-1], _singularize(words[-1])]
    # The head is the longest suffix in the vocabulary: a teddy bear is not a bear, and a park bench is a bench.
    suffixes = (" ".join(form[start:]) for start in range(len(words)) for form in (words, singular_words))
    head = next(filter(_get_concept, suffixes), "")
    concept = _get_concept(head)
    modifiers = words[: len(words) - len(head.split())]
    categories: frozenset[str] = frozenset()
    for word in filter(None, [head, *modifiers]):
        categories |= CATEGORIES_BY_CONCEPT.get(_get_concept(word) or "", {word})
    is_simple = all(word.replace("-", "").isalpha() and word not in (*PREPOSITIONS, "of", "and") for word in modifiers)
    if not concept or not is_simple or len(words) > MAX_NOUN_WORDS:
        return Noun(text, None, categories)
    is_plural = not text.endswith(head) or words[-1] != head.split()[-1] or _is_plural_only(head)
    return Noun(text, concept, categories, is_plural)


def _is_plural_only(name: str) -> bool:
    """Return whether the vocabulary entry `name` is itself plural, as "glasses" and "cattle" are."""
    return name == "cattle" or (name.endswith("s") and not name.endswith(("ss", "us", "is")))


def is_person(noun: Noun) -> bool:
    """Return whether `noun` is in the vocabulary and may denote a person."""
    return noun.concept is not None and not CATEGORIES_BY_CONCEPT[noun.concept].isdisjoint(PERSON_CATEGORIES)


@cache
def parse_predicate(name: str) -> Predicate | None:
    """Normalize the free-text predicate `name`. Return None if it is outside the vocabulary or reverses the roles."""
    words = [word for word in name.lower().split() if word not in STOP_WORDS]
    if not words:
        return None
    canonical = _get_predicate_synonym(" ".join(words))
    if canonical in SPATIAL_PREDICATES:
        return _intern_predicate(canonical, canonical, canonical, frozenset([canonical]))
    verb = _lemmatize_verb(words[0])
    complement = " ".join(words[1:])
    preposition = _get_predicate_synonym(complement)
    if preposition and preposition not in PREPOSITIONS:
        return None
    if verb in ("sit", "stand", "lie", "look") and preposition in ("down", "up"):  # a particle: it takes no object
        return None
    if preposition and verb in PASSIVE:
        participle = f"{verb}ped" if verb == "wrap" else f"{verb.removesuffix('e')}ed"
    elif verb in (INTRANSITIVE if preposition else TRANSITIVE) and not _is_passive(words[0], verb, complement):
        participle = load_lexicon().participles[verb]
    else:
        return None
    text = f"{verb} {preposition}".strip()
    parts = frozenset(filter(None, [verb, preposition]))
    return _intern_predicate(text, _get_predicate_synonym(text), f"{participle} {preposition}".strip(), parts)


def _get_predicate_synonym(text: str) -> str:
    """Return the canonical synonym of the predicate `text`, or `text` if it has none."""
    return PREDICATE_SYNONYMS.get(text, text)


def _lemmatize_verb(word: str) -> str:
    """Return the canonical lemma of the verb form `word`. Annotators write "lay" for "lie"."""
    if word in TRANSITIVE or word in INTRANSITIVE:
        return word
    lemma = "lie" if word in ("lay", "lays", "laying") else load_lexicon().verb_lemmas.get(word, word)
    return _get_predicate_synonym(lemma)


def _is_passive(form: str, verb: str, complement: str) -> bool:
    """Return whether the `form` of `verb`, followed by `complement`, is passive, as in `horse ridden by man`."""
    return verb in TRANSITIVE and (complement == "by" or form.endswith(("ed", "en", "wn", "orn"))) and form != verb


def parse_relationship(subject_name: str, predicate_name: str, object_name: str) -> Relationship:
    """Normalize a free-text relationship. "with" before an object that is not a person becomes "have"."""
    object_noun = parse_noun(object_name)
    is_possession = predicate_name.strip().lower() == "with" and not is_person(object_noun)
    predicate = parse_predicate("have" if is_possession else predicate_name)
    return Relationship(parse_noun(subject_name), predicate, object_noun)


def are_exclusive(first: Predicate | None, second: Predicate | None) -> bool:
    """Return whether `first` and `second` can hardly both be true of the same subject and object."""
    if not first or not second:
        return False
    return any(frozenset(pair) in EXCLUSIVE_PAIRS for pair in product(first.parts, second.parts))


def make_caption(relationship: Relationship) -> Caption:
    """Return the English sentence, with its triplet, that states `relationship`."""
    subject, predicate, object_noun = relationship
    assert predicate, "a caption requires a predicate that is in the vocabulary"
    if predicate.text == "have":
        verb = "have" if subject.is_plural else "has"
    else:
        verb = f"{'are' if subject.is_plural else 'is'} {predicate.phrase}"
    is_sport = predicate.text == "play" and object_noun.text in ("baseball", "softball", "frisbee", "ball")
    text = f"{_add_article(subject)} {verb} {object_noun.text if is_sport else _add_article(object_noun)}."
    return Caption(text, Triplet(subject.text, predicate.text, object_noun.text))


def _add_article(noun: Noun) -> str:
    """Return the text of `noun` preceded by "the", "a" or "an", or unchanged if it is plural or a mass noun."""
    if noun.concept in DEFINITE_NOUNS:
        return f"the {noun.text}"
    if noun.is_plural or noun.text.split()[-1] in MASS_NOUNS:
        return noun.text
    has_vowel_sound = noun.text[0] in "aeiou" and not noun.text.startswith(("uni", "use", "eu", "one"))
    return f"{'an' if has_vowel_sound else 'a'} {noun.text}"
