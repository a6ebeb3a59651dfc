"""Builds sentences from their syntactic structure, so that a caption's text, tree and graph are consistent."""

from typing import NamedTuple

from datasets_build.schema import Caption, Graph, Triplet


class Phrase(NamedTuple):
    """A constituent, as plain text and as a bracketed tree."""

    text: str
    tree: str


class Entity(NamedTuple):
    """One node of a graph. `number` distinguishes two entities that have the same words."""

    noun: str
    adjective: str = ""
    number: int = 0

    @property
    def name(self) -> str:
        """The adjective, if any, followed by the noun."""
        return f"{self.adjective} {self.noun}".strip()


type Predication = tuple[str, *tuple[Entity, ...]]  # a predicate and its arguments


def make_word(tag: str, text: str) -> Phrase:
    """Return the leaf for the word `text` with the part-of-speech `tag`."""
    return Phrase(text, f"({tag} {text})")


def make_phrase(label: str, *children: Phrase) -> Phrase:
    """Return the constituent of type `label` that consists of `children`."""
    text = " ".join(child.text for child in children)
    return Phrase(text, f"({label} {' '.join(child.tree for child in children)})")


def make_definite_phrase(entity: Entity) -> Phrase:
    """Return the noun phrase for `entity` with the article "the"."""
    return _make_noun_phrase("the", entity)


def make_indefinite_phrase(entity: Entity) -> Phrase:
    """Return the noun phrase for `entity` with the article "a" or "an"."""
    return _make_noun_phrase("an" if entity.name[0] in "aeiou" else "a", entity)


def _make_noun_phrase(determiner: str, entity: Entity) -> Phrase:
    """Return the noun phrase of `determiner`, the adjective of `entity` if any, and its noun."""
    adjectives = [make_word("JJ", entity.adjective)] if entity.adjective else []
    return make_phrase("NP", make_word("DT", determiner), *adjectives, make_word("NN", entity.noun))


def make_clause(subject: Phrase, verb: str, *complements: Phrase) -> Phrase:
    """Return the present-tense clause of a singular `subject`, a regular `verb` and its `complements`."""
    return make_phrase("S", subject, make_phrase("VP", make_word("VBZ", f"{verb}s"), *complements))


def make_caption(sentence: Phrase, triplet: Triplet, *predications: Predication) -> Caption:
    """Return the caption of `sentence` and `triplet`. The graph has `predications`, plus one per adjective."""
    entities = list(dict.fromkeys(entity for predication in predications for entity in predication[1:]))
    predications += tuple((entity.adjective, entity) for entity in entities if entity.adjective)
    words = [entity.noun for entity in entities] + [predication[0] for predication in predications]
    predicates = [
        (node, [entities.index(entity) for entity in predication[1:]])
        for node, predication in enumerate(predications, len(entities))
    ]
    return Caption(sentence.text, triplet, sentence.tree, Graph.from_predicates(words, predicates))
