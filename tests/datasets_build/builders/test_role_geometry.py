"""The geometry weights of the role probes, on synthetic boxes."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit

from datasets_build.builders.roles.annotations import Annotation
from datasets_build.builders.roles.geometry import compute_differences, compute_geometry_weights, describe_box
from datasets_build.utils.balance import compute_balance_weights

CENTRED, OFF_CENTRE = [0.375, 0.25, 0.625, 0.75], [0.0, 0.25, 0.25, 0.75]


def make_annotation(agent_box, patient_box, verb="watch"):
    participants = {"agent": {"noun": "man", "box": agent_box}, "patient": {"noun": "man", "box": patient_box}}
    return Annotation.model_validate({"verb": verb, **participants})


def draw_box(rng, max_offset):
    width, height = rng.uniform(0.1, 0.4, 2)
    centre, top = 0.5 + rng.uniform(-max_offset, max_offset), rng.uniform(0, 0.5)
    return [centre - width / 2, top, centre + width / 2, top + height]


def test_box_features_by_hand():
    assert describe_box(OFF_CENTRE) == pytest.approx([math.log(0.25), math.log(0.5), 0.125, 0.25, 0.75, 0.75])


def test_geometry_weights_by_hand():
    """Only the distance from the centre differs, so the margin is ±m, with one shared and one verb coefficient.

    With 6 agents off the centre and 2 in it, the gradient is 0 where m = (1 + 0.4²) (6 expit(-m) - 2 expit(m)).
    """
    annotations = [make_annotation(OFF_CENTRE, CENTRED)] * 6 + [make_annotation(CENTRED, OFF_CENTRE)] * 2
    margin = brentq(lambda value: 1.16 * (6 * expit(-value) - 2 * expit(value)) - value, 0, 2)
    assert compute_geometry_weights(annotations) == expit([-margin] * 6 + [margin] * 2).round(2).tolist()


def test_uninformative_geometry_gives_equal_weights():
    annotations = [make_annotation(OFF_CENTRE, CENTRED), make_annotation(CENTRED, OFF_CENTRE)]
    assert compute_geometry_weights(annotations) == [0.5, 0.5]


def test_a_predictable_photograph_keeps_a_positive_weight():
    assert set(compute_geometry_weights([make_annotation(OFF_CENTRE, CENTRED)] * 2000)) == {0.01}


@pytest.mark.parametrize("seed", range(5))
def test_the_weights_balance_the_mean_geometry_and_cancel_the_size_rule(seed):
    rng = np.random.default_rng(seed)
    box_pairs = [(draw_box(rng, max_offset=0.29), draw_box(rng, max_offset=0.15)) for _ in range(400)]
    verbs = rng.choice(["watch", "feed", "hold"], 400).tolist()
    annotations = [make_annotation(*boxes, verb) for boxes, verb in zip(box_pairs, verbs, strict=True)]
    is_larger = [annotation.agent.box.area > annotation.patient.box.area for annotation in annotations]
    weights = compute_balance_weights(verbs, is_larger, compute_geometry_weights(annotations))
    differences = compute_differences(box_pairs)
    assert differences.mean(axis=0)[-1] > 0.5
    assert np.average(differences, axis=0, weights=weights) == pytest.approx(np.zeros(6), abs=0.03)
    assert np.average(is_larger, weights=weights) == pytest.approx(0.5, abs=1e-12)
