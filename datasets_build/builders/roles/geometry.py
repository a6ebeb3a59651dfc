"""Weights under which the boxes' geometry does not predict who acts: photographers centre the patient, for example."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse
lazy from scipy.optimize import minimize
lazy from scipy.special import expit

from datasets_build.builders.roles.annotations import Annotation

# Scales of the features that one verb has to itself. A lower scale is a stronger L2 penalty.
VERB_GEOMETRY_SCALE = 0.4
VERB_SIZE_SCALE = 3
MIN_WEIGHT = 0.01

type Floats = NDArray[np.float64]


def describe_box(box: Sequence[float]) -> Floats:
    """Return the log width, log height, area, top, bottom and distance from the centre of `box`."""
    left, top, right, bottom = box
    width, height = right - left, bottom - top
    return np.array([math.log(width), math.log(height), width * height, top, bottom, abs(left + right - 1)])


def compute_differences(box_pairs: Sequence[Sequence[Sequence[float]]]) -> Floats:
    """Return the agent's geometry minus the patient's for each of `box_pairs`, with unit mean square in each column."""
    differences = np.array([describe_box(agent) - describe_box(patient) for agent, patient in box_pairs])
    return np.asarray(differences / np.sqrt((differences**2).mean(axis=0)).clip(1e-9))


def expand_by_verb(shared: Floats, specific: Floats, verbs: Sequence[str]) -> sparse.csr_array:
    """Return the columns `shared`, and then for each verb the columns `specific`, which are 0 in other verbs' rows."""
    _, verb_indices = np.unique(verbs, return_inverse=True)
    rows, columns = np.indices(specific.shape)
    columns += verb_indices[:, None] * specific.shape[1]
    expanded = sparse.coo_array((specific.ravel(), (rows.ravel(), columns.ravel())))
    return sparse.hstack([sparse.coo_array(shared), expanded], format="csr")


def fit_logistic_regression(features: sparse.csr_array, weights: Floats) -> Floats:
    """Return the coefficients for `features`, all positive examples with `weights`, under an L2 penalty of 1."""

    def compute_loss_and_gradient(coefficients: Floats) -> tuple[float, Floats]:
        margins = features @ coefficients
        loss = weights @ np.logaddexp(0, -margins) + coefficients @ coefficients / 2
        return loss, coefficients - features.T @ (weights * expit(-margins))

    start = np.zeros(features.shape[1])
    return np.asarray(minimize(compute_loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-15).x)


def compute_geometry_weights(annotations: Sequence[Annotation]) -> list[float]:
    """Return the overlap weight of each of `annotations`: the probability that geometry and verb give to its reverse.

    Under these weights, agents and patients have nearly the same mean of each feature of the regression. They are
    rounded, so that a fingerprint does not depend on the optimizer's last digits.
    """
    differences = compute_differences([(annotation.agent.box, annotation.patient.box) for annotation in annotations])
    size_signs = np.sign([[annotation.agent.box.area - annotation.patient.box.area] for annotation in annotations])
    specific = np.hstack([VERB_GEOMETRY_SCALE * differences, VERB_SIZE_SCALE * size_signs])
    features = expand_by_verb(differences, specific, [annotation.verb for annotation in annotations])
    probabilities = expit(-(features @ fit_logistic_regression(features, np.ones(len(annotations)))))
    return [max(round(float(probability), 2), MIN_WEIGHT) for probability in probabilities]
