"""The score of relationclip-plus, as pure functions of arrays that have one row per pair."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from baselines.backbones.vectors import Vectors

LOGIT_SCALE = 100  # CLIP's logits are 100 times its cosines
REFERENCE_TOP_K = 128  # of the 508 reference captions


class Signals(NamedTuple):
    """The unweighted terms of each pair's score."""

    backbone: Vectors  # the backbone's logit for the caption, minus that for the reference captions
    is_covered: Vectors  # 1 if the caption has no content words beyond those of its triplet
    # Columns: the caption, and the caption with its nouns swapped.
    localizer: Vectors  # as `backbone`, from the localizer's model
    joint: Vectors  # the same on the sum of the two regions
    relation: Vectors  # on that sum, the caption's logit minus that of its two nouns alone
    # Columns: subject and object.
    action: NDArray[np.floating]  # the verb's log-probability among the reference verbs, on the entity's region
    is_named: Vectors  # 1 if the caption names the entity
    log_confidence: Vectors  # of the localizer


class Weights(NamedTuple):
    """The coefficients of the score, fitted by `scripts/studies/plus.py` with ViT-B-32 as the backbone."""

    backbone: float = 0.5
    localizer: float = 0.89
    triplet_backbone: float = 0.19
    triplet_localizer: float = 0.1
    joint: float = 0.22
    relation: float = 0.49
    action: float = 0.39
    presence: float = 1.86
    confidence: float = 1.61
    offset: float = 3.84
    triplet_shift: float = 9.22  # gives the triplet term the model term's mean on true captions


# OWL-ViT's confidences have another scale. These three weights were fitted for it, and the others were not.
OWLVIT_WEIGHTS = Weights(presence=1.57, confidence=1.23, offset=4.62)


def compute_score(signals: Signals, weights: Weights) -> Vectors:
    """Return the triplet term of `signals` for a covered caption, else the model term, on the scale of a cosine."""
    # Without the shift, the choice of term would favour captions by their length.
    triplet_term = compute_triplet_term(signals, weights) + weights.triplet_shift
    return np.asarray(np.where(signals.is_covered, triplet_term, compute_model_term(signals, weights)) / LOGIT_SCALE)


def compute_model_term(signals: Signals, weights: Weights) -> Vectors:
    """Sum the two models' own logits for the caption on the full image under `weights`."""
    return np.asarray(weights.backbone * signals.backbone + weights.localizer * signals.localizer[:, 0])


def compute_triplet_term(signals: Signals, weights: Weights) -> Vectors:
    """Sum the evidence of the full image and of the two regions in `signals` under `weights`.

    Only the backbone's logit depends on which noun is the subject: on swapped nouns, the localizer is below chance.
    """
    sentence_logits = weights.triplet_localizer * signals.localizer + weights.joint * signals.joint
    verb_logits = weights.relation * signals.relation + weights.action * signals.action
    localizer_term = (sentence_logits + verb_logits).mean(axis=1) + compute_presence_term(signals, weights)
    return np.asarray(weights.triplet_backbone * signals.backbone + localizer_term)


def compute_presence_term(signals: Signals, weights: Weights) -> Vectors:
    """Return the log-probability that the named entities of `signals` are present, scaled by `weights`.

    It approaches zero at high confidence, so that the verb term decides.
    """
    log_probabilities = -np.logaddexp(0, -(weights.confidence * signals.log_confidence + weights.offset))
    return np.asarray(weights.presence * (log_probabilities * signals.is_named).sum(axis=1))


def compute_log_probability(logits: Vectors, reference_logits: Vectors) -> Vectors:
    """Return the log-softmax of `logits` (...) among themselves and `reference_logits` (..., references)."""
    return np.asarray(logits - np.logaddexp(logits, np.logaddexp.reduce(reference_logits, axis=-1)))


def compute_top_k_mean(logits: Vectors) -> Vectors:
    """Return the mean of the `REFERENCE_TOP_K` highest `logits` along the last axis."""
    return np.asarray(np.sort(logits, axis=-1)[..., -REFERENCE_TOP_K:].mean(axis=-1))
