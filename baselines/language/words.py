"""A dependency parse as plain Python objects, with spaCy's English labels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

lazy import lemminflect

# Hyphenated words are one token ("t-shirt"); clitics are split as the model expects ("is", "n't").
TOKEN_PATTERN = re.compile(r"\w+?(?=n['’]t\b)|n['’]t\b|['’](?:s|re|ve|ll|m|d)\b|\d+(?:[.,:]\d+)+|\w+(?:-\w+)*|\S", re.I)


@dataclass(eq=False, slots=True)
class Word:
    """A token. `start` is its offset in the text, `tag` its Penn tag, and `dep` its relation to `head`."""

    text: str
    start: int
    tag: str
    dep: str
    head: Word | None = field(default=None, repr=False)
    children: list[Word] = field(default_factory=list, repr=False)

    @property
    def lower(self) -> str:
        """The text in lower case."""
        return self.text.lower()

    @property
    def end(self) -> int:
        """The offset in the text just after the token."""
        return self.start + len(self.text)

    @property
    def is_verb(self) -> bool:
        """Whether the tag is that of a verb."""
        return self.tag.startswith("VB")

    @property
    def is_noun(self) -> bool:
        """Whether the tag is that of a noun."""
        return self.tag.startswith("NN")

    @property
    def is_copula(self) -> bool:
        """Whether the token is a form of "be"."""
        return self.is_verb and self.lemma == "be"

    @property
    def lemma(self) -> str:
        """A verb's base form; any other word in lower case."""
        return (get_verb_lemma(self.lower, self.tag in ("VBD", "VBN")) if self.is_verb else None) or self.lower

    def find_dependents(self, *relations: str) -> list[Word]:
        """Return the children whose dependency label is one of `relations`."""
        return [child for child in self.children if child.dep in relations]

    def find_dependent(self, *relations: str) -> Word | None:
        """Return the first child whose dependency label is one of `relations`, or `None`."""
        return next(iter(self.find_dependents(*relations)), None)

    def iter_conjuncts(self) -> Iterator[Word]:
        """Yield this word and the words coordinated after it."""
        yield self
        for child in self.find_dependents("conj"):
            yield from child.iter_conjuncts()


type Parse = tuple[Word, ...]


@lru_cache(maxsize=20_000)
def get_verb_lemma(word: str, past: bool = False) -> str | None:
    """Return the lemma of the lower-case `word`, or `None` if it is not a verb. With `past`, "saw" gives "see"."""
    if word in ("'s", "’s", "'re", "’re", "'m", "’m"):
        return "be"
    stem, hyphen, particle = word.partition("-")  # "picked-up"
    lemmas: tuple[str, ...] = lemminflect.getAllLemmas(stem, "VERB").get("VERB", ())
    if not lemmas:
        return None
    return min(lemmas, key=lambda lemma: (lemma == stem) == past) + hyphen.replace("-", " ") + particle


@lru_cache(maxsize=4096)
def inflect_verb(lemma: str, tag: str) -> str:
    """Return the form of `lemma` for the Penn `tag`: "riding" for "ride" and "VBG"."""
    if (lemma, tag) == ("be", "VBP"):
        return "are"
    if (lemma, tag) == ("lie", "VBN"):  # the dictionary has only "lied"
        return "lain"
    forms: tuple[str, ...] = lemminflect.getInflection(lemma, tag)
    return forms[0] if forms else lemma
