"""Triplets, trees and graphs of sentences. Expected values are derived by hand from the grammar."""

import csv

import pytest

from baselines.language import annotate
from baselines.language.verbs import with_verb
from datasets_build.schema import Caption, Triplet


def parse_field(text, field):
    return getattr(annotate([Caption(text)], field)[0], field)


def extract_relations(text):
    """Return the graph of `text` as a set of "predicate role argument" strings."""
    nodes, edges = parse_field(text, "graph")
    return {
        f"{nodes[predicate]} {nodes[role]} {nodes[argument]}"
        for predicate, role in edges
        for source, argument in edges
        if source == role and nodes[role].isdigit()
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A tall farmer rides a brown donkey.", "farmer,ride,donkey"),
        ("A FARMER RIDING A DONKEY", "farmer,ride,donkey"),
        ("The drum was kicked by a clown.", "clown,kick,drum"),
        ("A sled pulled by two goats", "goats,pull,sled"),
        ("The drum was kicked.", ",kick,drum"),
        ("A tractor parked by a barn", "tractor,park,barn"),
        ("A clown picks the drum up", "clown,pick up,drum"),
        ("A goat is standing on top of a barrel.", "goat,stand,barrel"),
        ("a farmer and a clown are pushing a cart", "farmer,push,cart"),
        ("A clown sits and reads a map", "clown,read,map"),
        ("A clown trying to catch a plate", "clown,catch,plate"),
        ("A clown saw a goat", "clown,see,goat"),
        ("a small teddy bear is behind a fence", "teddy bear,behind,fence"),
        ("a goat is next to a fire hydrant", "goat,next to,fire hydrant"),
        ("a goat is in front of a barn", "goat,in front of,barn"),
        ("There is a goat sleeping on a rug", "goat,sleep,rug"),
        ("There is a goat on the rug.", "goat,on,rug"),
        ("A group of people carrying a couple of ladders", "people,carry,ladders"),
        ("A photo of a goat eating a hat", "goat,eat,hat"),
        ("A kettle on a wooden shelf", "kettle,on,shelf"),
        ("Two goats looking at each other", "goats,look,goats"),
        ("a purple kettle", "kettle,,"),
        ("", ",,"),
        # The model mis-tags these verbs; the last two are real compounds.
        ("a dog chases cat", "dog,chase,cat"),
        ("a man and a woman ride bikes", "man,ride,bikes"),
        ("A puppy standing in a puddle.", "puppy,stand,puddle"),
        ("A woman in black riding a camel", "woman,ride,camel"),
        ("traffic lights on a wire", "traffic lights,on,wire"),
        ("a brick building near a canal", "brick building,near,canal"),
    ],
)
def test_triplet_says_who_does_what_to_whom(text, expected):
    assert parse_field(text, "triplet") == tuple(expected.split(","))


def test_tree_shows_attachment():
    assert parse_field("The lid of a jar fell on the floor.", "tree") == (
        "(S (NP (NP (DT The) (NN lid)) (PP (IN of) (NP (DT a) (NN jar))))"
        " (VP (VBD fell) (PP (IN on) (NP (DT the) (NN floor)))) (. .))"
    )


def test_graph_has_adjectives_and_prepositions_as_predicates():
    text = "A brown goat is sleeping on the rug."
    assert extract_relations(text) == {"brown 0 goat", "sleeping 0 goat", "on 0 sleeping", "on 1 rug"}
    assert set(parse_field(text, "graph").nodes) == {"brown", "goat", "sleeping", "on", "rug", "0", "1"}


def test_graph_gives_active_and_passive_the_same_roles():
    expected = {"kicked 0 clown", "kicked 1 drum"}
    assert (
        extract_relations("A clown kicked the drum.")
        == extract_relations("The drum was kicked by a clown.")
        == expected
    )


def test_graph_skips_a_copula_and_shares_a_verb_among_conjuncts():
    assert extract_relations("a bird is behind a fence") == {"behind 0 bird", "behind 1 fence"}
    assert {"pushing 0 farmer", "pushing 0 clown"} <= extract_relations("a farmer and a clown are pushing a cart")


def test_a_numeral_is_not_mistaken_for_a_role():
    assert extract_relations("1 goat") == {"one 0 goat"}


@pytest.mark.parametrize(
    ("text", "verb", "expected"),
    [
        ("A farmer rides a donkey.", "sit on", "A farmer sits on a donkey."),
        ("A farmer rode a donkey.", "hold", "A farmer held a donkey."),
        ("Farmers ride donkeys", "carry", "Farmers carry donkeys"),
        ("A goat is sitting on a rug", "hold", "A goat is holding a rug"),
        ("A goat standing in front of a barn", "lie on", "A goat lying on a barn"),
        ("A clown picks the drum up.", "hold", "A clown holds the drum."),
        ("The drum was kicked by a clown.", "throw", "The drum was thrown by a clown."),
        ("A tractor is parked near a barn", "pull", "A tractor is pulling a barn"),
        ("a bird is behind a fence", "sit on", "a bird is sitting on a fence"),
        ("A kettle on a shelf", "hold", "A kettle holding a shelf"),
        ("A farmer rides a donkey.", "next to", "A farmer is next to a donkey."),
        ("A farmer is riding a donkey.", "behind", "A farmer is behind a donkey."),
        ("A FARMER RIDING A DONKEY", "hold", "A FARMER HOLDING A DONKEY"),
        ("a purple kettle", "hold", "a purple kettle"),
    ],
)
def test_another_verb_takes_the_form_of_the_original(text, verb, expected):
    assert with_verb(Caption(text), verb) == expected


def test_a_given_triplet_chooses_which_verb_is_replaced():
    caption = Caption("A clown holding a drum is riding a donkey", Triplet("clown", "hold", "drum"))
    assert with_verb(caption, "kick") == "A clown kicking a drum is riding a donkey"


def test_verbs_mostly_agree_with_svo_probes(real_data):
    with (real_data / "svo-probes" / "svo_probes.csv").open(encoding="utf-8") as file:
        verb_by_sentence = {row["sentence"]: row["pos_triplet"].split(",")[1] for row in csv.DictReader(file)}
    captions = annotate([Caption(text) for text in sorted(verb_by_sentence)[::5]], "triplet")
    agreements = [caption.triplet.verb.partition(" ")[0] == verb_by_sentence[caption.text] for caption in captions]
    assert sum(agreements) / len(agreements) > 0.93
