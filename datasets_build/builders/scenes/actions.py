"""The images and captions of `scenes`: one animal, the agent, acts on another, the patient."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from PIL.Image import Image

from datasets_build.builders.scenes.animals import ANIMALS, BACK_HEIGHT, Animal
from datasets_build.builders.scenes.canvas import OUTLINE_COLOR, Background, Canvas, Pen
from datasets_build.builders.scenes.phrases import (
    Entity,
    make_caption,
    make_clause,
    make_indefinite_phrase,
    make_phrase,
    make_word,
)
from datasets_build.schema import Caption, Triplet

_MOTION_LINE_COLOR = "#6a6a72"


class Action(NamedTuple):
    """`width` and `height` bound the drawing, which is centered on its pen's origin and stands on it."""

    draw: Callable[[Pen, Animal, Animal], None]
    width: float
    height: float


def _draw_chase(pen: Pen, agent: Animal, patient: Animal) -> None:
    """Draw `agent` running after `patient`."""
    for animal, x, y in ((patient, 0.54, 0.12), (agent, -0.5, 0)):
        for height in (0.14, 0.24, 0.34):
            pen.draw_line(_MOTION_LINE_COLOR, 0.014, (x - 0.6, y + height), (x - 0.48, y + height))
        animal.draw(pen.transform(x, y), running=True)


def _draw_pull(pen: Pen, agent: Animal, patient: Animal) -> None:
    """Draw `agent` pulling a cart that carries `patient`."""
    patient.draw(pen.transform(-0.6, 0.24))
    pen.draw_rectangle("#c8322d", (-1.08, 0.14), (-0.2, 0.3), 0.02)
    for x in (-0.9, -0.38):
        pen.draw_ellipse(OUTLINE_COLOR, (x, 0.11), 0.11)
        pen.draw_ellipse("#cccccc", (x, 0.11), 0.05)
    agent.draw(pen.transform(0.54, 0))
    pen.draw_outlined_line("#8a5a2b", 0.025, (-0.2, 0.22), (0.56, 0.36))
    pen.draw_outlined_line("#8a5a2b", 0.035, (0.54, 0.45), (0.58, 0.22))


def _draw_stand_on(pen: Pen, agent: Animal, patient: Animal) -> None:
    """Draw `agent` standing on the back of `patient`."""
    patient.draw(pen.transform(0.1, 0))
    agent.draw(pen.transform(-0.06, BACK_HEIGHT - 0.02, 0.85))


def _draw_jump_over(pen: Pen, agent: Animal, patient: Animal) -> None:
    """Draw `agent` jumping over `patient`."""
    patient.draw(pen)
    for side in (-1, 1):
        arc = [(side * x, 1.5 - 1.8 * x * x) for x in (0.58, 0.65, 0.69, 0.75, 0.78, 0.83, 0.85, 0.89)]
        for dash in zip(arc[::2], arc[1::2], strict=True):
            pen.draw_line(_MOTION_LINE_COLOR, 0.022, *dash)
    agent.draw(pen.transform(0, 1.02), running=True)


ACTIONS = {
    "chase": Action(_draw_chase, 2.22, 1.2),
    "pull": Action(_draw_pull, 2.26, 1.2),
    "stand on": Action(_draw_stand_on, 1.3, 1.35),
    "jump over": Action(_draw_jump_over, 1.82, 1.98),
}


def draw_action(triplet: Triplet, rng: Random) -> Image:
    """Render `triplet`, sampling its scale, position, direction and background with `rng`."""
    action = ACTIONS[triplet.verb]
    scale = rng.uniform(0.9, 1) * min(0.98 / action.width, 0.92 / action.height)
    x = 0.5 + rng.uniform(-0.5, 0.5) * (0.98 - action.width * scale)
    floor = rng.uniform(0.04, min(0.15, 0.98 - action.height * scale))
    canvas = Canvas(Background.sample(rng))
    pen = canvas.pen.transform(x, floor, scale, facing=rng.choice((-1, 1)))
    action.draw(pen, ANIMALS[triplet.subject], ANIMALS[triplet.object])
    return canvas.to_image()


def make_action_caption(triplet: Triplet) -> Caption:
    """Return the caption, with its tree and graph, that states `triplet`."""
    agent, patient = Entity(triplet.subject), Entity(triplet.object)
    verb, _, preposition = triplet.verb.partition(" ")
    subject_phrase = make_indefinite_phrase(agent)
    object_phrase = make_indefinite_phrase(patient)
    if not preposition:
        return make_caption(make_clause(subject_phrase, verb, object_phrase), triplet, (verb, agent, patient))
    sentence = make_clause(subject_phrase, verb, make_phrase("PP", make_word("IN", preposition), object_phrase))
    return make_caption(sentence, triplet, (verb, agent), (preposition, agent, patient))
