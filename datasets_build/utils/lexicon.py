"""English inflections from lemminflect's table. Importing lemminflect itself would import spaCy and torch."""

import csv
import gzip
from collections.abc import Mapping
from functools import cache
from importlib.metadata import distribution
from typing import NamedTuple


class Lexicon(NamedTuple):
    """Lookup tables between lemmas and their inflected forms."""

    plurals: Mapping[str, list[str]]  # a mass noun has itself among its plurals
    participles: Mapping[str, str]  # the -ing form of each verb
    noun_lemmas: Mapping[str, str]  # for inflected forms only
    verb_lemmas: Mapping[str, str]


@cache
def load_lexicon() -> Lexicon:
    """Read lemminflect's inflection table."""
    plurals: dict[str, list[str]] = {}
    participles = {}
    noun_lemmas = {}
    verb_lemmas = dict.fromkeys(("is", "are", "was", "were"), "be")
    table = distribution("lemminflect").locate_file("lemminflect/resources/infl_lu.csv.gz")
    with gzip.open(str(table), "rt", encoding="utf-8") as lines:
        for lemma, part_of_speech, *cells in csv.reader(lines):
            forms = [form for cell in cells for form in cell.split("/") if form]
            if part_of_speech == "noun":
                plurals[lemma] = forms
                noun_lemmas.update({form: lemma for form in forms if form != lemma})
            elif part_of_speech == "verb" and cells[2]:
                participles[lemma] = cells[2].split("/")[0]
                for form in forms:
                    verb_lemmas.setdefault(form, lemma)
    return Lexicon(plurals, participles, noun_lemmas, verb_lemmas)


@cache
def get_lemmas(word: str) -> frozenset[str]:
    """Return `word` with its noun lemma and its verb lemma."""
    lexicon = load_lexicon()
    return frozenset([word, lexicon.noun_lemmas.get(word, word), lexicon.verb_lemmas.get(word, word)])
