"""Predicate-argument structure from a dependency parse: a predicate's arguments, and a caption's main clause."""

from typing import NamedTuple

from baselines.language.lexicon import ANIMATE_NOUNS, DEPICTION_NOUNS, PREPOSITIONS, QUANTITY_NOUNS, SPATIAL_NOUNS
from baselines.language.words import Parse, Word

SUBJECT_RELATIONS = ("nsubj", "nsubjpass")
RELATIVE_PRONOUNS = ("that", "which", "who")


class Clause(NamedTuple):
    """A subject, a verb and an object. `link` is the preposition before `object`, which in a passive is the agent."""

    subject: Word | None = None
    verb: Word | None = None
    link: tuple[Word, ...] = ()
    object: Word | None = None

    @property
    def is_passive(self) -> bool:
        """Whether the clause is in the passive voice. "A car parked on a street" counts as a state instead."""
        if self.verb is None or self.verb.is_copula or self.verb.tag not in ("VBN", "VBD"):
            return False
        if self.link:
            return self.link[0].dep == "agent"
        return (
            self.object is None and bool(self.verb.find_dependent("auxpass")) and not self.verb.find_dependent("oprd")
        )


def find_main_clause(words: Parse, lemma: str = "") -> Clause:
    """Return the main clause of `words`, or the clause of the verb `lemma` if `words` contains it."""
    for word in words:
        if word.is_verb and not word.is_copula and word.lemma == lemma and word.dep != "amod":
            return _build_verb_clause(word, find_subject(word))
    clauses = [_build_clause(word) for word in words if word.head is None]
    clause = next((clause for clause in clauses if clause.verb or clause.link), clauses[0] if clauses else Clause())
    if clause.verb is None or clause.verb.is_copula:
        for word in words:
            if _is_misattached_participle(word, clause.subject):
                return _build_verb_clause(word, clause.subject)
    return clause


def _is_misattached_participle(word: Word, subject: Word | None) -> bool:
    """Return whether `word` is a present participle that belongs to `subject` but is attached to another head.

    The model often attaches it to a nearer noun: "a man in a hat riding a horse".
    """
    if word.tag != "VBG" or word.is_copula or word.dep not in ("acl", "advcl", "xcomp", "pcomp"):
        return False
    if word.find_dependent(*SUBJECT_RELATIONS):
        return False
    is_animate = subject is not None and subject.lower in ANIMATE_NOUNS
    return is_animate or (word.dep != "pcomp" and not _is_in_with_phrase(word))


def find_subject(predicate: Word) -> Word | None:
    """Return the grammatical subject of `predicate`, including an implied one, as of a participle or a second verb."""
    subject = predicate.find_dependent(*SUBJECT_RELATIONS)
    head = predicate.head
    if head is None:
        return subject
    if predicate.dep in ("acl", "relcl") and (subject is None or subject.lower in RELATIVE_PRONOUNS):
        return head
    return subject or (head if head.is_noun else find_subject(head))


def find_referent(noun: Word, transparent_nouns: frozenset[str] = QUANTITY_NOUNS) -> Word:
    """Follow "of" from `noun` while it is a numeral or in `transparent_nouns`: "people" in "a group of people"."""
    if noun.lower in transparent_nouns or noun.tag == "CD":
        for preposition in noun.find_dependents("prep"):
            if preposition.lower == "of" and (of_object := preposition.find_dependent("pobj")):
                return find_referent(of_object, transparent_nouns)
    return noun


def _is_in_with_phrase(verb: Word) -> bool:
    """Return whether `verb` modifies the object of "with", as in "a room with a cat sleeping"."""
    return verb.head is not None and verb.head.head is not None and verb.head.head.lower == "with"


def _build_clause(root: Word) -> Clause:
    """Return the clause headed by `root`, which may be a noun, a copula or another verb."""
    if not root.is_verb:
        return _build_noun_clause(root)
    subject = root.find_dependent(*SUBJECT_RELATIONS)
    if not root.is_copula:
        return _build_verb_clause(root, subject)
    attribute = root.find_dependent("attr")
    if attribute and (subject is None or subject.lower in ("this", "that", "these", "it", "here", "there")):
        clause = _build_noun_clause(attribute)
        return clause if clause.verb or clause.link else Clause(clause.subject, None, *_find_complement(root))
    link, object_ = _find_complement(root)
    return Clause(subject, root, link, object_ or attribute)


def _build_noun_clause(noun: Word) -> Clause:
    """Return the clause of a phrase headed by `noun`: its participle or relative clause, else its first preposition."""
    subject = find_referent(noun, QUANTITY_NOUNS | DEPICTION_NOUNS)
    heads = [*noun.iter_conjuncts(), *subject.iter_conjuncts()]
    verbs = [child for head in heads for child in head.children if child.is_verb and child.start > head.start]
    if verbs:
        verb = min(verbs, key=lambda word: (word.tag == "VBN", word.start))
        explicit_subject = None if verb.dep == "relcl" else verb.find_dependent(*SUBJECT_RELATIONS)
        return _build_verb_clause(verb, explicit_subject or subject)
    complements = [pair for pair in map(_find_complement, heads) if pair[1]]
    if not complements:  # "a statue of a goat on a plinth"
        nested_heads = [child.find_dependent("pobj") for child in subject.find_dependents("prep")]
        complements = [pair for pair in map(_find_complement, filter(None, nested_heads)) if pair[1]]
    return Clause(subject, None, *min(complements, key=lambda pair: pair[0][0].start, default=((), None)))


def _build_verb_clause(verb: Word, subject: Word | None) -> Clause:
    """Return the clause of `verb` and `subject`. Its object is direct, prepositional or that of a dependent verb."""
    if subject and subject.lower in DEPICTION_NOUNS:
        subject = find_referent(subject, QUANTITY_NOUNS | DEPICTION_NOUNS)
    if object_ := verb.find_dependent("dobj"):
        return Clause(subject, verb, (), object_)
    link, object_ = _find_complement(verb)
    if object_:
        return Clause(subject, verb, link, object_)
    # "Watches a dog run"
    if (complement := verb.find_dependent("ccomp")) and complement.start > verb.start:
        object_ = complement.find_dependent(*SUBJECT_RELATIONS) or (complement if complement.is_noun else None)
        return Clause(subject, verb, (), object_)
    # "Tries to catch a ball", "is getting ready to hit a ball", "sits and reads a book"
    for head in (verb, *verb.find_dependents("acomp")):
        for dependent in head.find_dependents("xcomp", "conj", "advcl"):
            shares_subject = dependent.is_verb and not dependent.find_dependent(*SUBJECT_RELATIONS, "mark")
            if shares_subject and (clause := _build_verb_clause(dependent, subject)).object:
                return clause
    bare_nouns = [child for child in verb.find_dependents("npadvmod", "attr", "oprd", "dep", "advmod") if child.is_noun]
    return Clause(subject, verb, (), bare_nouns[0] if bare_nouns else None)


def _find_complement(head: Word) -> tuple[tuple[Word, ...], Word | None]:
    """Return the preposition words and the first prepositional object after `head`. An agent takes precedence."""
    for child in sorted(head.children, key=lambda word: word.dep != "agent"):
        if child.start < head.start or (child.lower == "of" and not head.is_verb and head.lower not in PREPOSITIONS):
            continue
        if child.dep not in ("prep", "agent", "dative") and child.lower not in PREPOSITIONS:
            continue
        if object_ := child.find_dependent("pobj"):
            preposition = object_.find_dependent("prep")
            of_object = preposition.find_dependent("pobj") if preposition and preposition.lower == "of" else None
            if object_.lower in SPATIAL_NOUNS and preposition and of_object:  # "in front of"
                return (child, *object_.find_dependents("det", "amod"), object_, preposition), of_object
            return (child,), object_
        verb = child.find_dependent("pcomp")
        if verb and (object_ := verb.find_dependent(*SUBJECT_RELATIONS)):  # "with people crossing"
            return (child,), object_
        link, object_ = _find_complement(child)  # "next to", "out of"
        if object_:
            return (child, *link), object_
    return (), None
