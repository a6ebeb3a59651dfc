"""Turns an annotated photograph into a probe's two rows: the same two captions on two images, with truth reversed."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from datasets_build.builders.roles import words
from datasets_build.builders.roles.annotations import Annotation, RelativeBox
from datasets_build.builders.roles.geometry import compute_geometry_weights
from datasets_build.schema import Caption, Cell, Row, Triplet
from datasets_build.schema.decoding import read_image_size
from datasets_build.schema.images import Box, ImageRef
from datasets_build.schema.manifest import Balance, DatasetInfo, DroppedRow, PairedDesign, TaskType
from datasets_build.schema.transforms import Focus, Transform

BLUR_RADIUS_FRACTION = 0.015  # of the longer side of the photograph
MIN_CENTRE_DISTANCE = 0.2  # horizontally, in widths of the wider box
MIN_SHARP_FRACTION = 0.4  # of the larger box, outside the smaller one
ROLE_DESIGN = PairedDesign(
    pair="photograph",
    balance=Balance(stratum="action", level="agent_size", weight="geometry_weight"),
    breakdowns=("ages",),
)
CONTROL_DESIGN = PairedDesign(pair="photograph")  # it has no agent, so there is no size rule to cancel


class Photograph(NamedTuple):
    """An annotated image. `columns` are added to its rows."""

    id: str
    annotation: Annotation
    image: ImageRef
    columns: Mapping[str, Cell]


class View(NamedTuple):
    """One of the two images of a photograph. `is_agent_first` is whether the first phrase refers to the agent."""

    name: str
    transform: Transform | None
    is_agent_first: bool


@dataclass(frozen=True)
class Cue:
    """A way to refer to two participants without naming them. Each of `phrases` has {} for their category."""

    name: str
    phrases: tuple[str, str]
    description: str
    find_drop_reason: Callable[[Annotation], str | None]
    create_views: Callable[[Annotation, ImageRef], Iterable[View]]


def _find_position_drop_reason(annotation: Annotation) -> str | None:
    """Return a reason if the centres of the boxes of `annotation` are too close for a clear left-right order."""
    agent, patient = annotation.agent.box, annotation.patient.box
    distance = abs(agent.centre_x - patient.centre_x) / max(agent.width, patient.width)
    return "the left-right order is ambiguous" if round(distance, 9) < MIN_CENTRE_DISTANCE else None


def _create_position_views(annotation: Annotation, image: ImageRef) -> Iterator[View]:
    """Yield the views of the unchanged `image` and of its mirror image."""
    is_agent_left = annotation.agent.box.centre_x < annotation.patient.box.centre_x
    yield View("original", None, is_agent_left)
    yield View("mirrored", Transform(mirror=True), not is_agent_left)


def _find_focus_drop_reason(annotation: Annotation) -> str | None:
    """Return a reason if the smaller box of `annotation` covers too much of the larger one."""
    agent, patient = annotation.agent.box, annotation.patient.box
    sharp_fraction = 1 - agent.compute_overlap(patient) / max(agent.area, patient.area)
    return "the smaller box covers most of the larger one" if round(sharp_fraction, 9) < MIN_SHARP_FRACTION else None


def _create_focus_views(annotation: Annotation, image: ImageRef) -> Iterator[View]:
    """Yield a view of `image` with each participant in focus. The overlap of the boxes belongs to the smaller one."""
    size = read_image_size(image.path)
    radius = round(BLUR_RADIUS_FRACTION * max(size), 3)
    agent, patient = annotation.agent.box, annotation.patient.box
    for role, sharp, blurred in (("agent", agent, patient), ("patient", patient, agent)):
        excluded_box = _scale_box(blurred, size) if blurred.area < sharp.area else None
        focus = Focus(radius=radius, box=_scale_box(sharp, size), excluded_box=excluded_box)
        yield View(f"{role}-in-focus", Transform(focus=focus), role == "agent")


def _scale_box(box: RelativeBox, size: tuple[int, int]) -> Box:
    """Return the smallest box of whole pixels that contains `box` in an image of `size` (width, height)."""
    left, top, right, bottom = (round(fraction * side, 6) for fraction, side in zip(box, size * 2, strict=True))
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


POSITION = Cue(
    "position",
    ("{} on the left", "{} on the right"),
    "Each photograph appears unchanged and mirrored",
    _find_position_drop_reason,
    _create_position_views,
)
FOCUS = Cue(
    "focus",
    ("{} in focus", "blurred {}"),
    "Each photograph appears twice, blurred except for one participant's box",
    _find_focus_drop_reason,
    _create_focus_views,
)


@dataclass(frozen=True)
class Probe:
    """A cue with the role question or, if `is_control`, with a question about the nouns that has no action."""

    cue: Cue
    is_control: bool = False

    def create_info(self, prefix: str, version: str) -> DatasetInfo:
        """Return the metadata of this probe at `version`. Its name starts with `prefix`."""
        question = "who is who, without an action" if self.is_control else "who does the action to whom"
        return DatasetInfo(
            name=f"{prefix}-{self.cue.name}{'-control' if self.is_control else ''}",
            version=version,
            shape=TaskType.CHOOSE_CAPTION,
            description=f"Two captions refer to two participants by {self.cue.name}, and differ in {question}. "
            f"{self.cue.description}, with the truth of the captions reversed, so a blind model gets exactly 50.",
            design=CONTROL_DESIGN if self.is_control else ROLE_DESIGN,
        )

    def find_drop_reason(self, annotation: Annotation) -> str | None:
        """Return why this probe excludes `annotation`, or None if it does not."""
        if annotation.agent.box.area == annotation.patient.box.area:
            return "the boxes have the same area"
        if self.is_control and not words.are_exclusive(annotation.agent.noun, annotation.patient.noun):
            return "the nouns do not distinguish the participants"
        return self.cue.find_drop_reason(annotation)

    def list_dropped(self, annotation_by_id: Mapping[str, Annotation]) -> list[DroppedRow]:
        """Return the id and the reason of each photograph of `annotation_by_id` that this probe excludes."""
        reasons = {key: self.find_drop_reason(annotation) for key, annotation in annotation_by_id.items()}
        return [DroppedRow(id=key, reason=reason) for key, reason in reasons.items() if reason]

    def create_rows(self, photographs: Iterable[Photograph]) -> list[Row]:
        """Return two rows for each of `photographs` that this probe does not exclude."""
        kept = [photograph for photograph in photographs if not self.find_drop_reason(photograph.annotation)]
        return [
            self._create_row(photograph, view)
            for photograph in (kept if self.is_control else _add_geometry_weights(kept))
            for view in self.cue.create_views(photograph.annotation, photograph.image)
        ]

    def _create_row(self, photograph: Photograph, view: View) -> Row:
        """Return the row of one `view` of `photograph`."""
        annotation = photograph.annotation
        agent, patient = annotation.agent, annotation.patient
        agent_size = "larger" if agent.box.area > patient.box.area else "smaller"
        extra: dict[str, Cell] = {
            "photograph": photograph.id,
            **photograph.columns,
            "view": view.name,
            "action": annotation.verb,
            "agent_size": agent_size,
            "ages": words.compare_ages(agent.noun, patient.noun),
        }
        for role, participant in (("agent", agent), ("patient", patient)):
            box = participant.box.mirror() if view.transform and view.transform.mirror else participant.box
            extra[f"{role}_noun"] = participant.noun
            extra[f"{role}_region"] = json.dumps(box)
        captions = tuple(
            self._create_caption(annotation, is_agent_first)
            for is_agent_first in (view.is_agent_first, not view.is_agent_first)
        )
        image = replace(photograph.image, transform=view.transform)
        return Row(f"{photograph.id}-{view.name}", captions, (image,), f"{agent_size}-agent", annotation.split, extra)

    def _create_caption(self, annotation: Annotation, is_agent_first: bool) -> Caption:
        """Return the caption of `annotation` that takes the cue's first phrase for the agent, or for the patient."""
        nouns = annotation.agent.noun, annotation.patient.noun
        category = annotation.category or words.find_category(*nouns)
        phrases = [phrase.format(category) for phrase in self.cue.phrases]
        step = 1 if is_agent_first else -1
        if self.is_control:
            pairs = zip(phrases, nouns[::step], strict=True)
            return Caption(" and ".join(f"the {phrase} is {words.add_article(noun)}" for phrase, noun in pairs))
        subject, direct_object = phrases[::step]
        text = f"the {subject} is {words.inflect_participle(annotation.verb)} the {direct_object}"
        return Caption(text, Triplet(subject, annotation.verb, direct_object))


def _add_geometry_weights(photographs: Sequence[Photograph]) -> list[Photograph]:
    """Return `photographs` with the column `geometry_weight`, which is computed within each split."""
    weight_by_id: dict[str, float] = {}
    for split in {photograph.annotation.split for photograph in photographs}:
        annotation_by_id = {item.id: item.annotation for item in photographs if item.annotation.split == split}
        weight_by_id |= zip(annotation_by_id, compute_geometry_weights(list(annotation_by_id.values())), strict=True)
    return [item._replace(columns={**item.columns, "geometry_weight": weight_by_id[item.id]}) for item in photographs]


PROBES = (Probe(POSITION), Probe(FOCUS), Probe(POSITION, is_control=True), Probe(FOCUS, is_control=True))
