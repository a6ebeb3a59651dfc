"""The English of the role probes: verb forms, and what two nouns say about their participants."""

from datasets_build.utils.lexicon import load_lexicon

YOUNG_PREFIX = "young "
AGE_RANK_BY_PERSON_NOUN = {"baby": 0, "boy": 1, "girl": 1, "child": 1, "man": 2, "woman": 2, "adult": 2}
PERSON_NOUNS = frozenset({"person", *AGE_RANK_BY_PERSON_NOUN})
HYPONYMS = {"person": PERSON_NOUNS, "adult": {"man", "woman"}, "child": {"boy", "girl", "baby"}}
# Word beginnings whose first sound is not that of their first letter.
CONSONANT_SOUND_PREFIXES = ("eu", "ewe", "one", "uk", "uni", "use", "uti")
VOWEL_SOUND_PREFIXES = ("heir", "honest", "hono", "hour")


def lemmatize_verb(verb: str) -> str:
    """Return `verb` with its first word as a lemma: "points at" gives "point at".

    A word that is not in the lexicon must be an -ing form, and is kept. Raise `ValueError` otherwise.
    """
    lexicon = load_lexicon()
    head, *particles = verb.split()
    lemma = head if head in lexicon.participles else lexicon.verb_lemmas.get(head, head)
    if lemma == "be" or not (lemma in lexicon.participles or lemma.endswith("ing")):
        raise ValueError(
            f"{verb!r} does not start with a known action verb. Write a lemma such as 'feed' or 'point at', "
            "or the -ing form of a rare verb, such as 'high-fiving'"
        )
    return " ".join([lemma, *particles])


def inflect_participle(verb: str) -> str:
    """Return the -ing form of `verb`, a result of `lemmatize_verb`: "point at" gives "pointing at"."""
    head, *particles = verb.split()
    return " ".join([load_lexicon().participles.get(head, head), *particles])


def add_article(noun: str) -> str:
    """Return `noun` after "a" or "an"."""
    has_vowel_sound = noun.startswith((*"aeiou", *VOWEL_SOUND_PREFIXES))
    return f"an {noun}" if has_vowel_sound and not noun.startswith(CONSONANT_SOUND_PREFIXES) else f"a {noun}"


def find_category(first_noun: str, second_noun: str) -> str:
    """Return a noun that is true of both participants: "person", their species, or else "one"."""
    if {first_noun, second_noun} <= PERSON_NOUNS:
        return "person"
    species = first_noun.removeprefix(YOUNG_PREFIX)
    return species if species == second_noun.removeprefix(YOUNG_PREFIX) else "one"


def are_exclusive(first_noun: str, second_noun: str) -> bool:
    """Return whether the nouns differ and neither subsumes the other, as "adult" does "man", and "dog" "young dog"."""
    return not any(
        f" {specific}".endswith(f" {general}") or specific in HYPONYMS.get(general, ())
        for general, specific in ((first_noun, second_noun), (second_noun, first_noun))
    )


def compare_ages(agent_noun: str, patient_noun: str) -> str:
    """Return "same-age", "older-agent" or "younger-agent", or "unknown" if the nouns do not give both age classes."""
    if {agent_noun, patient_noun} <= AGE_RANK_BY_PERSON_NOUN.keys():
        difference = AGE_RANK_BY_PERSON_NOUN[agent_noun] - AGE_RANK_BY_PERSON_NOUN[patient_noun]
    elif find_category(agent_noun, patient_noun) in ("person", "one"):
        return "unknown"
    else:
        difference = patient_noun.startswith(YOUNG_PREFIX) - agent_noun.startswith(YOUNG_PREFIX)
    if difference == 0:
        return "same-age"
    return "older-agent" if difference > 0 else "younger-agent"
