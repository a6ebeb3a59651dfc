"""Conversion of passive sentences to the active voice."""

from random import Random

import pytest

from baselines.language import get_triplets
from baselines.language.voice import in_active_voice
from datasets_build.schema import Caption


@pytest.mark.parametrize(
    ("passive", "active"),
    [
        ("The drum is kicked by a clown.", "A clown kicks the drum."),
        ("the goats are being fed by the children", "the children are feeding the goats"),
        ("A sled was pulled by two goats!", "Two goats pulled a sled!"),
        ("the cake has been eaten by people", "people have eaten the cake"),
        ("the rail is held on to by the men in a boat", "the men in a boat hold on to the rail"),
        ("the lamb is taken care of by a boy and a girl", "a boy and a girl take care of the lamb"),
        ("the stool is sat on by the waitress", "the waitress sits on the stool"),
        ("She is followed by them", "They follow her"),
        ("THE DRUM IS KICKED BY A CLOWN", "A CLOWN KICKS THE DRUM"),
    ],
)
def test_a_passive_with_an_agent_becomes_active(passive, active):
    assert in_active_voice(passive) == active


@pytest.mark.parametrize(
    "text",
    [
        "",
        "The drum was kicked.",
        "a tractor is parked by a barn",
        "a goat is standing by a barn",
        "a goat is close by a barn",
        "a clown holds a goat that is fed by a boy",
        "a clown sits and is watched by a boy",
        "a goat is fed by a boy while a clown sleeps",
        "a is " * 50_000,
    ],
    ids=lambda text: text[:50],
)
def test_other_texts_are_unchanged(text):
    assert in_active_voice(text) == text


def test_both_voices_give_one_text_and_one_triplet():
    rng = Random(0)
    nouns = {"clown": "is", "farmers": "are", "woman": "is", "children": "are", "boy": "is"}
    verbs = [("watch", "watches", "watched"), ("feed", "feeds", "fed"), ("look at", "looks at", "looked at")]
    for _ in range(30):
        agent, patient = rng.sample(list(nouns), 2)
        base_form, singular, participle = rng.choice(verbs)
        active = f"the {agent} {singular if nouns[agent] == 'is' else base_form} the {patient}"
        passive = f"the {patient} {nouns[patient]} {participle} by the {agent}"
        assert in_active_voice(passive) == in_active_voice(active) == active
        assert get_triplets([Caption(active), Caption(passive)]) == [(agent, base_form.split()[0], patient)] * 2
