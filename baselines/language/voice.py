"""Converts a passive sentence to the active voice, by pattern matching and without a parser."""

import re

lazy import lemminflect

from baselines.language.lexicon import POSTURE_VERBS, PREPOSITIONS
from baselines.language.words import get_verb_lemma, inflect_verb

MAX_TEXT_LENGTH = 300  # characters; a longer text is rarely a single clause
# The particles of "is held on to by" and "is taken care of by" stay with the verb.
_PASSIVE = re.compile(
    r"(?P<patient>[^,;:.!?]+?) (?P<aux>is|are|was|were|(?:has|have|had) been)(?P<being> being)? (?P<verb>[a-z]+)"
    rf"(?P<particles>(?: (?:{'|'.join(sorted(PREPOSITIONS - {'by', 'close'}))}))*| [a-z]+ of)"
    r" by (?P<agent>[^,;:.!?]+?)(?P<end> ?[.!]?)",
    re.IGNORECASE,
)
_CLAUSE_CONNECTIVES = {"that", "which", "who", "whose", "while", "as", "when", "where", "but", "is", "are", "there"}
_PLURAL_WORDS = {"people", "police", "cattle", "they", "we", "you"}
_SUBJECT_PRONOUNS = {"him": "he", "her": "she", "them": "they", "us": "we"}
_OBJECT_PRONOUNS = {subject: object_ for object_, subject in _SUBJECT_PRONOUNS.items()}


def in_active_voice(text: str) -> str:
    """Convert `text` to the active voice if it is one passive clause with an agent, else return it unchanged.

    "The drum is kicked by a clown." becomes "A clown kicks the drum."
    """
    match = _PASSIVE.fullmatch(text.strip()) if len(text) <= MAX_TEXT_LENGTH else None
    if not match:
        return text
    patient, agent = match.group("patient", "agent")
    auxiliary = match["aux"].lower()
    participle = match["verb"].lower()
    lemma = get_verb_lemma(participle, past=True)
    if lemma is None or participle != inflect_verb(lemma, "VBN") or (lemma in POSTURE_VERBS and not match["particles"]):
        return text
    has_coordinated_clause = "and" in patient.lower().split() and (
        auxiliary in ("is", "was", "has been") or patient.lower().endswith(" and")
    )
    if has_coordinated_clause or _CLAUSE_CONNECTIVES.intersection(f"{patient} {agent}".lower().split()):
        return text
    agent = _SUBJECT_PRONOUNS.get(agent.lower(), agent)
    patient = _OBJECT_PRONOUNS.get(patient.lower(), patient[0].lower() + patient[1:])
    verb = _conjugate_active_verb(lemma, auxiliary, bool(match["being"]), _is_plural(agent))
    active = f"{agent} {verb}{match['particles']} {patient}{match['end']}"
    if text.isupper():
        return active.upper()
    return active[0].upper() + active[1:] if match[0][0].isupper() else active


def _conjugate_active_verb(lemma: str, auxiliary: str, is_progressive: bool, is_plural: bool) -> str:
    """Conjugate `lemma` in the active voice, with the tense and aspect of the passive `auxiliary`."""
    is_past = auxiliary in ("was", "were", "had been")
    if auxiliary.endswith("been"):
        return f"{'had' if is_past else 'have' if is_plural else 'has'} {inflect_verb(lemma, 'VBN')}"
    if is_progressive:
        return f"{(('is', 'are'), ('was', 'were'))[is_past][is_plural]} {inflect_verb(lemma, 'VBG')}"
    return inflect_verb(lemma, "VBD") if is_past else lemma if is_plural else inflect_verb(lemma, "VBZ")


def _is_plural(phrase: str) -> bool:
    """Return whether the noun `phrase` is plural, by its last word before any preposition: "the men in a boat"."""
    words = phrase.lower().split()
    words = words[: next((index for index, word in enumerate(words) if index and word in PREPOSITIONS), None)]
    head = words[-1]
    return "and" in words or head in _PLURAL_WORDS or head not in lemminflect.getLemma(head, "NOUN")[:1]
