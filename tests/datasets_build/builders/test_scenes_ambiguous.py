import hashlib
import json
from collections import Counter, defaultdict
from dataclasses import astuple
from itertools import combinations, permutations
from math import sqrt

import pytest

from datasets_build.builders.scenes.ambiguous import draw_row, plan_rows
from datasets_build.builders.scenes.phrases import Entity
from datasets_build.builders.scenes.props import Prop
from datasets_build.builders.scenes.templates import (
    TemplateArguments,
    make_logical_form_readings,
    make_pp_player_readings,
)
from tests.structure_parsing import extract_predicates, get_leaves, is_well_formed_tree

CLASSES = ("pp", "vp", "conjunction", "logical-form", "anaphora", "ellipsis")
ARGUMENTS = TemplateArguments(
    *(Entity("player", color) for color in ("red", "blue", "pink")),
    *(Prop("ball", "green"), Prop("box", "yellow"), "table", "greet", "meet", "hold"),
)


@pytest.fixture(scope="module")
def plans():
    return plan_rows()


def is_true(graph, lineup):
    """Return whether some assignment of distinct members and props of `lineup` satisfies all of `graph`."""
    world = {2 * slot: prop for slot, prop in enumerate(lineup.props) if prop}
    for index, member in enumerate(lineup.members):
        world[2 * index + 1] = (member, None) if member in ("table", "chair") else ("player", member)

    def is_satisfied(predicate, first, second=None):
        if second is None:
            return world[first][1] == predicate
        if predicate in ("with", lineup.grip):
            return abs(first - second) == 1
        return predicate == lineup.contact and abs(first - second) == 2

    predicates = extract_predicates(graph)
    entities = sorted({node for _, *nodes in predicates for node in nodes})
    for positions in permutations(world, len(entities)):
        position_by_node = dict(zip(entities, positions, strict=True))
        if all(world[position_by_node[node]][0] == graph.nodes[node] for node in entities) and all(
            is_satisfied(predicate, *map(position_by_node.get, nodes)) for predicate, *nodes in predicates
        ):
            return True
    return False


def test_each_graph_is_true_of_its_image_and_false_of_the_other(plans):
    for plan in plans:
        first, second = plan.readings
        assert is_true(first.caption.graph, first.lineup) and is_true(second.caption.graph, second.lineup), plan.id
        assert not is_true(first.caption.graph, second.lineup), plan.id
        # "The green ball, and a box" leaves the box's color open, so the wider reading implies it.
        assert is_true(second.caption.graph, first.lineup) == (plan.type == "conjunction"), plan.id


def test_readings_share_their_words_and_only_attachment_and_conjunction_change_the_tree(plans):
    for plan in plans:
        first, second = (reading.caption for reading in plan.readings)
        assert first.text == second.text
        assert first.triplet == second.triplet and all(first.triplet)
        assert (first.tree != second.tree) == (plan.type in ("pp", "vp", "conjunction"))
        for caption in first, second:
            assert is_well_formed_tree(caption.tree)
            assert get_leaves(caption.tree) == caption.text.split()


def test_a_prepositional_phrase_attaches_to_the_verb_or_to_the_object():
    high, low = (reading.caption.tree for reading in make_pp_player_readings(ARGUMENTS))
    start = "(S (NP (DT the) (JJ red) (NN player)) (VP (VBZ greets)"
    blue, ball = "(NP (DT the) (JJ blue) (NN player))", "(PP (IN with) (NP (DT a) (JJ green) (NN ball)))"
    assert high == f"{start} {blue} {ball}))"
    assert low == f"{start} (NP {blue} {ball})))"


def test_one_ball_per_player_is_two_nodes_and_a_shared_ball_is_one():
    assert [reading.caption.graph.nodes.count("ball") for reading in make_logical_form_readings(ARGUMENTS)] == [1, 2]


def test_classes_and_the_order_of_readings_are_balanced_in_every_split(plans):
    assert Counter((plan.split, plan.type, plan.is_reversed) for plan in plans) == {
        (split, row_type, is_reversed): half
        for split, half in (("train", 125), ("validation", 13), ("test", 25))
        for row_type in CLASSES
        for is_reversed in (False, True)
    }


def test_held_out_sentences_are_new_combinations_of_known_words(plans):
    sentences = defaultdict(set)
    for plan in plans:
        sentences[plan.split].add(plan.readings[0].caption.text)
    for first, second in combinations(sentences.values(), 2):
        assert not first & second
    assert set(" ".join(sentences["test"] | sentences["validation"]).split()) <= set(
        " ".join(sentences["train"]).split()
    )


def extract_visual_cues(lineup, style):
    """Return the features of an image of `lineup` in `style` that do not depend on the caption."""
    cues = {"occupied slots": tuple(map(bool, lineup.props)), "pose": (lineup.contact, lineup.grip)}
    cues |= {f"shirt {index}": shirt for index, shirt in enumerate(lineup.members)}
    for slot, prop in enumerate(lineup.props):
        cues |= {f"kind {slot}": prop and prop.kind, f"color {slot}": prop and prop.color}
    holder = 0 if lineup.props[0] else -1
    is_tallest = style.heights[holder] == max(style.heights)
    return cues | {"holder": lineup.members[holder], "holder is tallest": is_tallest, "skin": style.skin_colors[holder]}


@pytest.mark.parametrize("row_type", ["pp", "vp", "logical-form", "anaphora", "ellipsis"])
def test_with_several_players_no_visual_cue_predicts_the_reading(plans, row_type):
    """A lookup table from cue value to reading, fitted on train, must be at chance on the other rows."""
    rows = [plan for plan in plans if plan.type == row_type and plan.readings[0].lineup.player_count > 1]
    votes, margins = Counter(), defaultdict(list)
    for plan in sorted(rows, key=lambda plan: plan.split != "train"):
        first, second = (extract_visual_cues(reading.lineup, plan.style) for reading in plan.readings)
        for cue in first:
            if plan.split == "train":
                votes[cue, first[cue]] += 1
                votes[cue, second[cue]] -= 1
            else:
                margins[cue].append(votes[cue, first[cue]] - votes[cue, second[cue]])
    assert len(margins) > 10
    for cue, cue_margins in margins.items():
        correct_count, incorrect_count = (
            sum(margin > 0 for margin in cue_margins),
            sum(margin < 0 for margin in cue_margins),
        )
        assert correct_count - incorrect_count <= 3 * sqrt(correct_count + incorrect_count), cue


def test_rows_are_rendered_in_the_planned_order_with_two_different_images(plans, tmp_path):
    for plan in plans[::163]:
        row, reversed_row = (
            draw_row(plan._replace(is_reversed=is_reversed), tmp_path) for is_reversed in (False, True)
        )
        assert row.captions == reversed_row.captions[::-1] == tuple(reading.caption for reading in plan.readings)
        assert row.images == reversed_row.images[::-1] != reversed_row.images
        assert row.images[0].open().size == (224, 224)
        assert row.extra == {
            "people": row.captions[0].text.count("player"),
            "trees_differ": plan.type in ("pp", "vp", "conjunction"),
        }


def test_the_scenes_of_this_version_never_change(plans):
    """Models are trained on them. A deliberate change needs a new version as well as a new hash."""
    assert hashlib.sha256(json.dumps(plans, default=astuple).encode()).hexdigest()[:16] == "ec242b929e401574"
