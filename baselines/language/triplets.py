"""The (subject, verb, object) of a caption, worded as prompts for a detector."""

from baselines.language.clauses import Clause, find_main_clause, find_referent
from baselines.language.words import Parse, Word
from datasets_build.schema import Triplet

# Compound nouns whose first word the model tags as an adjective.
FIXED_COMPOUNDS = (
    "teddy bear",
    "hot dog",
    "remote control",
    "living room",
    "dining room",
    "dining table",
    "polar bear",
)


def extract_triplet(words: Parse) -> Triplet:
    """Return the agent, predicate and patient of the main clause of `words`. An absent part is an empty string."""
    clause = find_main_clause(words)
    subject = _format_entity(clause.subject)
    object_ = _format_entity(clause.object)
    if clause.object and clause.object.lower == "other" and clause.object.find_dependent("det"):  # "each other"
        object_ = subject
    if clause.is_passive:
        subject, object_ = object_, subject
    return Triplet(subject, _format_predicate(clause), object_)


def _format_predicate(clause: Clause) -> str:
    """Return the verb lemma of `clause` with its particle or, without a lexical verb, its preposition."""
    if clause.verb is None or clause.verb.is_copula:
        return " ".join(word.lower for word in clause.link) or ("be" if clause.verb and clause.object else "")
    return " ".join(word.lemma for word in (clause.verb, *clause.verb.find_dependents("prt")))


def _format_entity(noun: Word | None) -> str:
    """Return the lower-case referent of `noun` with its compound modifiers, or "" if there is no noun."""
    if noun is None or not any(character.isalnum() for character in noun.text):
        return ""
    return _format_compound(find_referent(noun))


def _format_compound(noun: Word) -> str:
    """Return `noun` in lower case, after the modifiers that form a compound with it."""
    parts = [
        _format_compound(child)
        for child in noun.children
        if child.start < noun.start
        and (
            (child.dep == "compound" and not child.tag.startswith("JJ"))
            or f"{child.lower} {noun.lower.removesuffix('s')}" in FIXED_COMPOUNDS
        )
    ]
    return " ".join([*parts, noun.lower])
