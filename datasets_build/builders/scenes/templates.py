"""Sentence templates for six classes of ambiguity. Each returns two readings, with the lineup that depicts each."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from datasets_build.builders.scenes.lineup import Lineup
from datasets_build.builders.scenes.phrases import (
    Entity,
    Phrase,
    Predication,
    make_caption,
    make_clause,
    make_definite_phrase,
    make_indefinite_phrase,
    make_phrase,
    make_word,
)
from datasets_build.builders.scenes.props import COLORS, FURNITURE, PROPS, Prop
from datasets_build.schema import Caption, Triplet

_AND = make_word("CC", "and")


class Reading(NamedTuple):
    """One interpretation of a sentence, and the lineup that depicts it."""

    caption: Caption
    lineup: Lineup


class TemplateArguments(NamedTuple):
    """The words that a template may use. No two players or props share a color."""

    first: Entity
    second: Entity
    third: Entity
    prop: Prop
    other_prop: Prop
    furniture: str
    contact: str
    hand_contact: str  # a verb whose pose joins hands, which shows who is paired with whom among three players
    grip: str

    @classmethod
    def sample(cls, rng: Random) -> TemplateArguments:
        """Sample the players, props, verbs and furniture with `rng`."""
        colors = rng.sample(list(COLORS), 5)
        prop_kinds = rng.sample(list(PROPS), 2)
        first, second, third = (Entity("player", color) for color in colors[:3])
        prop, other_prop = map(Prop, prop_kinds, colors[3:], strict=True)
        contact = rng.choice(("face", "meet", "greet"))
        hand_contact = rng.choice(("meet", "greet"))
        grip = rng.choice(("hold", "lift"))
        furniture = rng.choice(list(FURNITURE))
        return cls(first, second, third, prop, other_prop, furniture, contact, hand_contact, grip)

    @property
    def prop_entity(self) -> Entity:
        """The graph node of `prop`."""
        return Entity(*self.prop)


type ReadingPair = tuple[Reading, Reading]
type Template = Callable[[TemplateArguments], ReadingPair]


def _make_holder_readings(
    args: TemplateArguments, target: Entity, verb: str, predicate: str, sentences: tuple[Phrase, Phrase]
) -> ReadingPair:
    """Return the readings of `sentences` in which `predicate` links the prop to the subject, and to `target`."""
    members = args.first.adjective, target.adjective or target.noun
    grip = "hold" if predicate == "with" else predicate
    triplet = Triplet(args.first.name, verb, target.name)

    def make_reading(sentence: Phrase, holder: Entity, props: tuple[Prop | None, ...]) -> Reading:
        """Return one interpretation of the ambiguous sentence: its caption and the scene that shows it."""
        caption = make_caption(sentence, triplet, (verb, args.first, target), (predicate, holder, args.prop_entity))
        return Reading(caption, Lineup(members, props, verb, grip))

    return (
        make_reading(sentences[0], args.first, (args.prop, None, None)),
        make_reading(sentences[1], target, (None, None, args.prop)),
    )


def _make_attachment_readings(
    args: TemplateArguments, target: Entity, verb: str, predicate: str, modifier: Phrase
) -> ReadingPair:
    """Return the readings in which `modifier` attaches to `verb` (high) and to its object `target` (low)."""
    subject_phrase = make_definite_phrase(args.first)
    object_phrase = make_definite_phrase(target)
    high = make_clause(subject_phrase, verb, object_phrase, modifier)
    low = make_clause(subject_phrase, verb, make_phrase("NP", object_phrase, modifier))
    return _make_holder_readings(args, target, verb, predicate, (high, low))


def _make_with_phrase(args: TemplateArguments) -> Phrase:
    """Return the prepositional phrase for the prop of `args`, such as "with a green ball"."""
    return make_phrase("PP", make_word("IN", "with"), make_indefinite_phrase(args.prop_entity))


def _make_contact_clause(args: TemplateArguments, verb: str) -> Phrase:
    """Return the clause in which the first player of `args` is the subject of `verb`, and the second its object."""
    return make_clause(make_definite_phrase(args.first), verb, make_definite_phrase(args.second))


def _make_grip_clause(args: TemplateArguments, *object_parts: Phrase) -> Phrase:
    """Return the clause in which the first player of `args` holds or lifts the noun phrase of `object_parts`."""
    return make_clause(make_definite_phrase(args.first), args.grip, make_phrase("NP", *object_parts))


def _make_two_prop_reading(
    args: TemplateArguments, sentence: Phrase, entities: tuple[Entity, Entity], colors: tuple[str, str]
) -> Reading:
    """Return a reading of `sentence` in which a player holds two props: the `entities`, drawn in `colors`."""
    left, right = (Prop(entity.noun, color) for entity, color in zip(entities, colors, strict=True))
    triplet = Triplet(args.first.name, args.grip, f"{left.kind} and {right.kind}")
    caption = make_caption(sentence, triplet, *((args.grip, args.first, entity) for entity in entities))
    return Reading(caption, Lineup((args.first.adjective,), (left, right), grip=args.grip))


def make_pp_furniture_readings(args: TemplateArguments) -> ReadingPair:
    """Return both PP attachments of a sentence like "the red player faces the table with a green ball"."""
    return _make_attachment_readings(args, Entity(args.furniture), "face", "with", _make_with_phrase(args))


def make_pp_player_readings(args: TemplateArguments) -> ReadingPair:
    """Return both PP attachments of a sentence like "the red player greets the blue player with a green ball"."""
    return _make_attachment_readings(args, args.second, args.contact, "with", _make_with_phrase(args))


def make_vp_readings(args: TemplateArguments) -> ReadingPair:
    """Return both VP attachments of a sentence like "the red player greets the blue player holding a green ball"."""
    modifier = make_phrase("VP", make_word("VBG", f"{args.grip}ing"), make_indefinite_phrase(args.prop_entity))
    return _make_attachment_readings(args, args.second, args.contact, args.grip, modifier)


def make_conjunction_readings(args: TemplateArguments) -> ReadingPair:
    """Return the wide and narrow adjective scopes of a sentence like "the red player holds the green ball and box"."""
    kind, color = args.prop
    other_kind, other_color = args.other_prop
    article = make_word("DT", "the")
    adjective = make_word("JJ", color)
    noun = make_word("NN", kind)
    other_noun = make_word("NN", other_kind)
    wide = _make_grip_clause(args, article, adjective, make_phrase("NP", noun, _AND, other_noun))
    narrow = _make_grip_clause(args, article, make_phrase("NP", adjective, noun), _AND, other_noun)
    return (
        _make_two_prop_reading(args, wide, (args.prop_entity, Entity(other_kind, color)), (color, color)),
        _make_two_prop_reading(args, narrow, (args.prop_entity, Entity(other_kind)), (color, other_color)),
    )


def make_logical_form_readings(args: TemplateArguments) -> ReadingPair:
    """Return the collective and distributive readings of "the red player and the blue player hold a green ball".

    Both images show one shared prop and one prop per player, so only the caption's words identify the reading.
    """
    prop = args.prop_entity
    players = make_phrase("NP", make_definite_phrase(args.first), _AND, make_definite_phrase(args.second))
    sentence = make_phrase("S", players, make_phrase("VP", make_word("VBP", args.grip), make_indefinite_phrase(prop)))
    triplet = Triplet(f"{args.first.name} and {args.second.name}", args.grip, prop.name)
    members = args.first.adjective, args.second.adjective

    def make_reading(second_prop: Entity, shared: Prop, individual: Prop) -> Reading:
        """Return one interpretation of the ambiguous sentence: its caption and the scene that shows it."""
        caption = make_caption(sentence, triplet, (args.grip, args.first, prop), (args.grip, args.second, second_prop))
        return Reading(caption, Lineup(members, (individual, shared, individual), grip=args.grip))

    return (
        make_reading(prop, args.prop, args.other_prop),
        make_reading(prop._replace(number=1), args.other_prop, args.prop),
    )


def make_prop_anaphora_readings(args: TemplateArguments) -> ReadingPair:
    """Return both antecedents of "it" in a sentence like "the red player holds a ball and a box and it is green"."""
    kind, color = args.prop
    other_kind, other_color = args.other_prop
    first, second = Entity(kind), Entity(other_kind)
    main_clause = _make_grip_clause(args, make_indefinite_phrase(first), _AND, make_indefinite_phrase(second))
    pronoun = make_phrase("NP", make_word("PRP", "it"))
    pronoun_clause = make_phrase("S", pronoun, make_phrase("VP", make_word("VBZ", "is"), make_word("JJ", color)))
    sentence = make_phrase("S", main_clause, _AND, pronoun_clause)
    return (
        _make_two_prop_reading(args, sentence, (args.prop_entity, second), (color, other_color)),
        _make_two_prop_reading(args, sentence, (first, Entity(other_kind, color)), (other_color, color)),
    )


def make_player_anaphora_readings(args: TemplateArguments) -> ReadingPair:
    """Return both antecedents of "he" in "the red player greets the blue player and he holds a green ball"."""
    pronoun = make_phrase("NP", make_word("PRP", "he"))
    pronoun_clause = make_clause(pronoun, args.grip, make_indefinite_phrase(args.prop_entity))
    sentence = make_phrase("S", _make_contact_clause(args, args.contact), _AND, pronoun_clause)
    return _make_holder_readings(args, args.second, args.contact, args.grip, (sentence, sentence))


def make_ellipsis_readings(args: TemplateArguments) -> ReadingPair:
    """Return both resolutions of the ellipsis in "the red player greets the blue player and the green player too".

    The player who takes part in both greetings stands in the middle.
    """
    first, second, third = args.first, args.second, args.third
    verb = args.hand_contact
    main_clause = _make_contact_clause(args, verb)
    sentence = make_phrase("S", main_clause, _AND, make_definite_phrase(third), make_word("RB", "too"))

    def make_reading(elided: Predication, *players: Entity) -> Reading:
        """Return one interpretation of the ambiguous sentence: its caption and the scene that shows it."""
        caption = make_caption(sentence, Triplet(first.name, verb, second.name), (verb, first, second), elided)
        return Reading(caption, Lineup(tuple(player.adjective for player in players), (None,) * 4, verb))

    return (
        make_reading((verb, third, second), first, second, third),
        make_reading((verb, first, third), second, first, third),
    )


TEMPLATES: dict[str, tuple[Template, ...]] = {
    "pp": (make_pp_furniture_readings, make_pp_player_readings),
    "vp": (make_vp_readings,),
    "conjunction": (make_conjunction_readings,),
    "logical-form": (make_logical_form_readings,),
    "anaphora": (make_prop_anaphora_readings, make_player_anaphora_readings),
    "ellipsis": (make_ellipsis_readings,),
}
