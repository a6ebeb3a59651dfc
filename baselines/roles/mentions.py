"""Finds what a caption says about two participants of one category: who they are, and who acts on whom."""

import re
from typing import NamedTuple

from baselines.language.lexicon import PERSON_NOUNS, PREPOSITIONS
from baselines.language.words import get_verb_lemma, inflect_verb
from datasets_build.schema import Caption, Triplet

PERSON = "person"
# The detector's animal classes, by each noun that denotes one.
ANIMAL_BY_NOUN = {
    **{noun: noun for noun in ("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe")},
    **dict.fromkeys(("duck", "goose", "swan", "gull", "seagull", "pigeon", "parrot", "penguin"), "bird"),
    **dict.fromkeys(("pony", "foal", "donkey"), "horse"),
    **dict.fromkeys(("lamb", "goat"), "sheep"),
    "puppy": "dog",
    "kitten": "cat",
    "calf": "cow",
    "bull": "cow",
}
# A cue is a signed preference for the left one of two participants, and another for the sharper one.
CUES = {
    "on the left": (1, 0),
    "on the right": (-1, 0),
    "in focus": (0, 1),
    "out of focus": (0, -1),
    "blurred": (0, -1),
    "blurry": (0, -1),
}
_CUE = "|".join(CUES)
_NOUN = r"[a-z]+(?: [a-z]+)??"
# "the blurred dog", "the person on the left"; then the verb, or the noun after "is a".
_MENTION = rf"(?:the|an?) (?:({_CUE}) ([a-z]+)|({_NOUN}) ({_CUE}))"
_ACTION = re.compile(rf"{_MENTION} (?:is )?([a-z]+(?: [a-z]+){{0,2}}) {_MENTION}")
_IDENTITIES = re.compile(rf"{_MENTION} is an? ({_NOUN}),? and {_MENTION} is an? ({_NOUN})")


class Mention(NamedTuple):
    """A reference to one participant."""

    noun: str
    cue: tuple[int, int] = (0, 0)  # a value of `CUES`


class Statement(NamedTuple):
    """Two mentions of one detector `category`. The first does `verb` to the second; without a verb, both just exist."""

    first: Mention
    verb: str
    second: Mention
    category: str

    @property
    def has_cues(self) -> bool:
        """Whether the participants are referred to by position or focus."""
        return any(self.first.cue)

    @property
    def has_focus_cue(self) -> bool:
        """Whether a participant is referred to as sharp or blurred."""
        return bool(self.first.cue[1] or self.second.cue[1])

    def to_plain_caption(self) -> Caption:
        """Return the statement without its cues, which a dual encoder cannot resolve."""
        first, second = self.first.noun, self.second.noun
        if self.verb:
            text = f"a {first} {inflect_verb(self.verb, 'VBG')} a {second}"
            return Caption(text, Triplet(first, self.verb, second))
        first, second = sorted((first, second))
        return Caption(f"a {first} and a {second}", Triplet(first, "", second))


def find_statement(text: str, triplet: Triplet) -> Statement | None:
    """Return the statement of the active-voice `text` or of its `triplet`, or `None` if it is not about such a pair."""
    text = " ".join(text.lower().rstrip(". ").split())
    if match := _IDENTITIES.fullmatch(text):
        groups = match.groups()
        first, verb, second = _read_mention(groups[:4]), "", _read_mention(groups[5:9])
        nouns = groups[4], groups[9]
    else:
        if match := _ACTION.fullmatch(text):
            groups = match.groups()
            first, phrase, second = _read_mention(groups[:4]), groups[4], _read_mention(groups[5:])
        else:
            first, phrase, second = Mention(triplet.subject.lower()), triplet.verb, Mention(triplet.object.lower())
        nouns = first.noun, second.noun
        if not (verb := _get_action_lemma(phrase.lower())):
            return None
    category = get_category(first.noun)
    if category is None or category != get_category(second.noun):
        return None
    return Statement(first._replace(noun=nouns[0]), verb, second._replace(noun=nouns[1]), category)


def get_category(noun: str) -> str | None:
    """Return the detector's class for the singular `noun`, or `None` unless it is a person or a known animal."""
    head = noun.rpartition(" ")[2]
    return PERSON if head in PERSON_NOUNS else ANIMAL_BY_NOUN.get(head)


def _read_mention(groups: tuple[str, ...]) -> Mention:
    """Return the mention in the four `groups` of `_MENTION`."""
    leading_cue, noun_after_cue, noun_before_cue, trailing_cue = groups
    return Mention(noun_after_cue or noun_before_cue, CUES[leading_cue or trailing_cue])


def _get_action_lemma(phrase: str) -> str:
    """Return the lemma of the verb that begins `phrase`, or "" if it begins with a preposition or a copula."""
    head = phrase.partition(" ")[0]
    lemma = None if head in PREPOSITIONS else get_verb_lemma(head)
    return lemma if lemma and lemma != "be" else ""
