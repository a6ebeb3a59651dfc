"""Reads the labellings in this directory, and compares two labels of one photograph."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from baselines.roles.participants import compute_iou

DIRECTORY = Path(__file__).parent
MIN_IOU = 0.5


class Participant(NamedTuple):
    """An agent or a patient. The box is in percent of the photograph's size."""

    noun: str
    box: np.ndarray


class Label(NamedTuple):
    """One labeller's account of a usable photograph."""

    is_sure: bool
    verbs: list[str]
    agent: Participant
    patient: Participant


def read_fields(file_name):
    """Return the remaining fields of each line of `file_name` by its first field, which is `COLLECTION:ID`."""
    lines = (DIRECTORY / file_name).read_text(encoding="utf-8").splitlines()
    return {key: fields for key, *fields in (line.split() for line in lines if not line.startswith("#"))}


def read_labelling(file_name):
    """Return the `Label` of each photograph in `file_name`, or `None` for one that was judged unusable."""
    return {key: None if fields == ["none"] else parse_label(fields) for key, fields in read_fields(file_name).items()}


def parse_label(fields):
    """Parse the `fields` that follow a photograph's id, in the format of guidelines.md."""
    certainty, verbs, *participants = fields
    agent, patient = (
        Participant(noun.replace("-", " "), np.array(box, np.float64))
        for noun, *box in (participants[:5], participants[5:])
    )
    return Label(certainty == "sure", verbs.replace("-", " ").split(","), agent, patient)


def get_photograph_path(photograph_directory, key):
    """Return the path of the photograph `key`, which is `COLLECTION/ID.jpg` in `photograph_directory`."""
    return photograph_directory / f"{key.replace(':', '/')}.jpg"


def compare_labels(first, second):
    """Return "agree", or else how the labels `first` and `second` differ: "pair", "direction" or "verb"."""
    same, swapped = (
        min(compute_iou(first.agent.box, agent.box), compute_iou(first.patient.box, patient.box))
        for agent, patient in ((second.agent, second.patient), (second.patient, second.agent))
    )
    if max(same, swapped) < MIN_IOU:
        return "pair"
    if swapped >= same:
        return "direction"
    return "agree" if set(first.verbs) & set(second.verbs) else "verb"
