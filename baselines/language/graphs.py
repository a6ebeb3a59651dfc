"""A predicate-argument graph from a dependency parse."""

from collections.abc import Iterator

from baselines.language.clauses import RELATIVE_PRONOUNS, SUBJECT_RELATIONS, find_subject
from baselines.language.words import Parse, Word
from datasets_build.schema import Graph

FUNCTION_WORD_RELATIONS = ("det", "predet", "aux", "auxpass", "expl", "case", "agent", "punct")
# Role nodes are labelled with digits, so word nodes spell them out.
DIGIT_NAMES = {"0": "zero", "1": "one", "2": "two"}

type Arguments = tuple[Word | None, ...]


def build_graph(words: Parse) -> Graph:
    """Return the predicate-argument graph of `words`, with one node per content word.

    A text without content words keeps all its tokens, and an empty text gets one blank node.
    """
    nodes = [word for word in words if _is_content_word(word)] or list(words)
    index_by_word = {word: index for index, word in enumerate(nodes)}
    predicates = []
    for word in nodes:
        role_fillers = [
            (role, index_by_word[conjunct])
            for role, argument in enumerate(_find_arguments(word))
            if argument is not None
            for conjunct in _iter_role_fillers(word, role, argument)
            if conjunct in index_by_word and conjunct is not word
        ]
        predicates += [(index_by_word[word], [*[None] * role, filler]) for role, filler in role_fillers]
    return Graph.from_predicates([DIGIT_NAMES.get(word.lower, word.lower) for word in nodes] or [""], predicates)


def _is_content_word(word: Word) -> bool:
    """Return whether `word` gets a graph node. Articles, punctuation and most function words do not."""
    if word.lower in ("a", "an", "the") or not any(character.isalnum() for character in word.text):
        return False
    if word.is_copula:
        return bool(word.find_dependent("attr") and word.find_dependent(*SUBJECT_RELATIONS))
    is_relative_pronoun = word.lower in RELATIVE_PRONOUNS and word.tag.startswith("W")
    return word.lower == "no" or not (is_relative_pronoun or word.dep in FUNCTION_WORD_RELATIONS)


def _iter_role_fillers(predicate: Word, role: int, argument: Word) -> Iterator[Word]:
    """Yield the fillers of `role` of `predicate`: `argument` and its conjuncts, or for a modifier only its head."""
    is_modifier = argument is predicate.head and role == 0
    if is_modifier or predicate.dep == "cc" or argument.is_verb:
        yield argument
    else:
        yield from argument.iter_conjuncts()


def _find_arguments(word: Word) -> Arguments:
    """Return the arguments of `word` as a predicate, indexed by role, with `None` for an unfilled role."""
    head = word.head
    if word.is_verb and word.dep not in ("amod", "compound"):
        return _find_verb_arguments(word)
    if head is None:
        return (None, word.find_dependent("pobj"))
    if word.dep == "cc":
        return (head, next((other for other in head.find_dependents("conj") if other.start > word.start), None))
    if word.dep == "conj" and not word.is_noun:
        return (next(iter(_find_arguments(head)), None), word.find_dependent("pobj"))
    if word.dep in (*SUBJECT_RELATIONS, "dobj", "pobj", "attr", "conj") or (word.dep == "dative" and word.tag != "IN"):
        return ()
    if head.is_copula:  # "the bird is red" has the graph of "the red bird"
        head = find_subject(head) or head.find_dependent("attr")
    return (head, word.find_dependent("pobj", "pcomp"))


def _find_verb_arguments(verb: Word) -> Arguments:
    """Return the agent, the patient and any recipient of `verb`, in the same order for both voices."""
    subject = find_subject(verb)
    agent = verb.find_dependent("agent")
    patient = verb.find_dependent("dobj", "attr", "ccomp", "xcomp")
    if verb.dep == "relcl" and subject is not verb.head and (patient is None or patient.lower in RELATIVE_PRONOUNS):
        patient = verb.head  # "the ball that a boy kicks"
    if agent or verb.find_dependent("auxpass") or (verb.tag == "VBN" and verb.dep == "acl"):
        return (agent.find_dependent("pobj") if agent else None, subject)
    recipient = verb.find_dependent("dative")
    return (subject, patient, recipient if recipient and recipient.tag != "IN" else None)
