"""Scores a statement about two participants, on the regions that it finds in the image."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from baselines.backbones.provenance import get_training_collections
from baselines.backbones.vectors import Vectors, l2_normalize
from baselines.localizers import HashedImage
from baselines.localizers.prompted import NOUN_PROMPT
from baselines.roles.detector import Detector
from baselines.roles.mentions import Statement
from baselines.roles.model import RoleModel
from baselines.roles.participants import Participants, find_participants
from baselines.roles.regions import RegionEncoder, create_crops, render_square
from benchmarks.adapter import Description
from benchmarks.execution.runtime import CachedEncoder, Runtime
from datasets_build.schema import Caption
from datasets_build.utils.hashing import hash_file

CUE_LOGIT = 5  # position and focus are measured, so they are nearly certain
NOUN_LOGIT_SCALE = 50  # half of CLIP's, since the logit sums the evidence of two crops


class Evidence(NamedTuple):
    """Three log-odds that each statement's first mention is the left participant. An absent source gives 0."""

    cue: Vectors
    noun: Vectors
    role: Vectors
    confidence: Vectors  # the probability that the image has two such participants


class RoleScorer:
    """Applies the role model at `path`. `encoder` matches nouns to the participants."""

    def __init__(self, path: Path, runtime: Runtime, encoder: CachedEncoder) -> None:
        self.model = RoleModel.read(path)
        self.detector = Detector(self.model.info.detector, runtime)
        self.region_encoder = RegionEncoder(self.model.info.encoder, runtime)
        self._model_hash = hash_file(path)
        self._encoder = encoder

    def get_cache_fields(self) -> list[str]:
        """Return the hashes of the role model, the detector and the region encoder."""
        return [self._model_hash, self.detector.get_cache_fields(), self.region_encoder.get_cache_fields()]

    def download(self) -> None:
        """Download the files of the detector and the region encoder."""
        self.detector.download()
        self.region_encoder.download()

    def extend_description(self, description: Description) -> Description:
        """Add the weights and the training data of the three models to `description`."""
        info = self.model.info
        collections = (*get_training_collections(info.detector), *get_training_collections(info.encoder))
        return replace(
            description,
            config={**description.config, "role_weights": self.get_cache_fields()},
            trained_on=tuple(dict.fromkeys((*description.trained_on, *collections, *info.trained_on))),
            seen=[*description.seen, *info.seen],
        )

    def compute_evidence(self, images: Sequence[HashedImage], statements: Sequence[Statement]) -> Evidence:
        """Find the participants of `statements[i]` in `images[i]`, and weigh each way to assign them."""
        pairs = find_participants(self.detector, images, statements)
        cue_logits = CUE_LOGIT * compute_cue_signs(pairs, statements)
        noun_logits, role_logits = np.zeros((2, len(pairs)), np.float32)
        if indices := [index for index, (first, _, second, _) in enumerate(statements) if first.noun != second.noun]:
            noun_logits[indices] = self._compare_nouns([(pairs[index], statements[index]) for index in indices])
        if indices := [index for index, statement in enumerate(statements) if statement.verb]:
            differences = self.region_encoder.embed_differences([pairs[index] for index in indices])
            role_logits[indices] = self.model.compute_logits(differences, [statements[index].verb for index in indices])
        confidences = np.array([pair.confidence for pair in pairs], np.float32)
        return Evidence(cue_logits, noun_logits, role_logits, confidences)

    def _compare_nouns(self, items: Sequence[tuple[Participants, Statement]]) -> Vectors:
        """Return the log-odds that the first noun of each statement of `items` denotes its left participant."""
        crops = [crop for pair, _ in items for crop in create_crops(pair)]
        nouns = [mention.noun for _, statement in items for mention in (statement.first, statement.second)]
        regions = l2_normalize(self._encoder.images(crops, render_square, [crop.key for crop in crops]).values)
        prompts = l2_normalize(self._encoder.captions([Caption(NOUN_PROMPT.format(noun)) for noun in nouns]).values)
        return np.asarray(NOUN_LOGIT_SCALE * np.sum((regions[::2] - regions[1::2]) * (prompts[::2] - prompts[1::2]), 1))


def compute_cue_signs(pairs: Sequence[Participants], statements: Sequence[Statement]) -> Vectors:
    """Return 1 if the cues of `statements[i]` put its first mention on the left of `pairs[i]`, -1 if right, else 0."""
    left_features = np.array([(1, 1 if pair.is_left_sharper else -1) for pair in pairs])
    cues = np.array([np.subtract(statement.first.cue, statement.second.cue) for statement in statements])
    return np.asarray(np.sign(np.sum(left_features * cues, axis=1)), np.float32)


def compute_role_term(evidence: Evidence) -> Vectors:
    """Return the log of how much likelier than by chance the sources of `evidence` agree on who is who.

    It is 0 if fewer than two sources have anything to say, and approaches 0 if the participants were not found.
    """
    logits = np.array([evidence.cue, evidence.noun, evidence.role], np.float64)
    left_probability, right_probability = (np.exp(-np.logaddexp(0, sign * logits).sum(axis=0)) for sign in (-1, 1))
    ratio = 2 ** (len(logits) - 1) * (left_probability + right_probability)
    return np.asarray(np.log(1 - evidence.confidence + evidence.confidence * ratio), np.float32)
