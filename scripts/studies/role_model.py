"""Selects relationclip-plus's role model on the role probes' development photographs, and fits it on the train split.

    python -m scripts.studies.role_model --data DIR [--out baselines/roles/model.safetensors]

Each candidate is cross-validated by photograph over the train and validation splits, with detected boxes as in a run:
the validation split alone is too small to rank them. The test split is never read.
"""

import argparse
import json
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from baselines.localizers import hash_images
from baselines.roles.detector import Detector
from baselines.roles.mentions import find_statement
from baselines.roles.model import RoleModel, RoleModelInfo, fit_weights, normalize_verb
from baselines.roles.participants import Participants, compute_iou, find_participants
from baselines.roles.regions import GRID_SIZE, RegionEncoder
from baselines.roles.scorer import compute_cue_signs
from benchmarks.execution.disk_cache import get_default_cache_directory
from benchmarks.execution.runtime import Runtime
from datasets_build.audit.role_rules import compute_row_weights
from datasets_build.builders.roles.probes import ROLE_DESIGN
from datasets_build.resolve import load_split
from datasets_build.utils.hashing import hash_json

DETECTOR = "facebook/detr-resnet-50"
ENCODER = "facebook/dinov2-small"
PROBES = ("roles-position", "roles-focus")
SPLITS = ("train", "validation")
FOLD_COUNT = 10
MIN_EXAMPLE_WEIGHT = 0.5  # added to the headline's weights of mean 1, so that a verb with one agent size is learned too
MIN_MATCH_IOU = 0.4


class Candidate(NamedTuple):
    """The settings of one fit."""

    uses_grid: bool  # or else the class token alone
    trains_on_detections: bool  # besides the labelled boxes
    penalty: float
    verb_fraction: float


class Examples(NamedTuple):
    """Parallel arrays, with one entry for each row of a probe and each source of boxes."""

    differences: np.ndarray  # the embedding of the agent minus that of the patient
    verbs: np.ndarray
    weights: np.ndarray  # those of the headline, with mean 1
    photographs: np.ndarray
    splits: np.ndarray
    probes: np.ndarray
    is_detected: np.ndarray

    def select(self, mask):
        """Return the examples that `mask` selects."""
        return Examples(*(column[mask] for column in self))


def embed_probe(probe, data_directory, detector, encoder, runtime):
    """Yield the development examples of `probe` with the labelled boxes, and then with the detected ones."""
    rows = [row for split in SPLITS for row in load_split(probe, split, data_directory).rows]
    statement_by_id = {row.id: find_statement(row.captions[0].text, row.captions[0].triplet) for row in rows}
    # A mirror image has the crops of its original. A species that the detector lacks has no statement.
    rows = [row for row in rows if row.extra["view"] != "mirrored" and statement_by_id[row.id]]
    statements = [statement_by_id[row.id] for row in rows]
    images = hash_images([row.images[0].open() for row in rows], runtime)

    boxes = np.array([[json.loads(row.extra[f"{role}_region"]) for role in ("agent", "patient")] for row in rows])
    signs = np.where(boxes[:, 0, ::2].sum(axis=1) < boxes[:, 1, ::2].sum(axis=1), 1, -1)
    labelled = [Participants(image, pair[::sign]) for image, pair, sign in zip(images, boxes, signs, strict=True)]
    detected = find_participants(detector, images, statements)
    detected_signs = compute_cue_signs(detected, statements).astype(int)
    match_count = sum(
        min(map(compute_iou, pair.boxes[::sign], labelled_boxes, strict=True)) >= MIN_MATCH_IOU
        for pair, sign, labelled_boxes in zip(detected, detected_signs, boxes, strict=True)
    )
    print(f"{probe}: both participants were found and told apart in {match_count} of {len(rows)} images.")

    weights = compute_row_weights(rows, ROLE_DESIGN.balance)
    for is_detected, (pairs, agent_signs) in enumerate([(labelled, signs), (detected, detected_signs)]):
        yield Examples(
            differences=encoder.embed_differences(pairs) * agent_signs[:, None].astype(np.float32),
            verbs=np.array([normalize_verb(row.extra["action"]) for row in rows]),
            weights=weights / weights.mean(),
            photographs=np.array([row.extra["photograph"] for row in rows]),
            splits=np.array([row.split for row in rows]),
            probes=np.full(len(rows), probe),
            is_detected=np.full(len(rows), bool(is_detected)),
        )


def fit_model(candidate, examples):
    """Return the model of `candidate`, fitted on `examples`."""
    examples = examples.select(~examples.is_detected | candidate.trains_on_detections)
    differences = examples.differences.copy()
    if not candidate.uses_grid:
        differences[:, differences.shape[1] // (1 + GRID_SIZE**2) :] = 0
    verbs, verb_indices = np.unique(examples.verbs, return_inverse=True)
    penalties = candidate.penalty * (1 + MIN_EXAMPLE_WEIGHT) / (examples.weights + MIN_EXAMPLE_WEIGHT)
    weights = fit_weights(differences, verb_indices, penalties, candidate.verb_fraction)
    return RoleModel(RoleModelInfo(detector=DETECTOR, encoder=ENCODER, verbs=verbs.tolist()), weights)


def cross_validate(candidate, examples):
    """Return the held-out margin of `candidate` on each of `examples`."""
    folds = np.array([int(hash_json(photograph), 16) % FOLD_COUNT for photograph in examples.photographs.tolist()])
    margins = np.empty(len(folds))
    for fold in range(FOLD_COUNT):
        held_out = examples.select(folds == fold)
        model = fit_model(candidate, examples.select(folds != fold))
        margins[folds == fold] = model.compute_logits(held_out.differences, held_out.verbs)
    return margins


def calibrate_margins(margins, weights):
    """Return the lowest log loss of a multiple of `margins` under `weights`, and that multiple."""
    best = minimize_scalar(lambda scale: np.average(np.logaddexp(0, -scale * margins), weights=weights), bounds=(0, 50))
    return best.fun, best.x


def main():
    """Print each candidate's held-out figures, and write the one with the lowest log loss to `--out`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--out", type=Path)
    parser.add_argument("--fit-splits", nargs="+", choices=SPLITS, default=["train"], help="of the written model")
    options = parser.parse_args()
    runtime = Runtime(get_default_cache_directory(), show_progress=False)
    models = Detector(DETECTOR, runtime), RegionEncoder(ENCODER, runtime)
    example_sets = [examples for probe in PROBES for examples in embed_probe(probe, options.data, *models, runtime)]
    examples = Examples(*map(np.concatenate, zip(*example_sets, strict=True)))

    masks = {probe: examples.is_detected & (examples.probes == probe) for probe in PROBES}
    masks |= {f"{probe}, labelled boxes": ~examples.is_detected & (examples.probes == probe) for probe in PROBES}
    print(*Candidate._fields, "log loss", *masks, sep=" | ")
    outcomes = []
    for candidate in map(Candidate._make, product((False, True), (False, True), (0.5, 3), (0, 0.6, 0.85))):
        margins = cross_validate(candidate, examples)
        loss, scale = calibrate_margins(margins, examples.weights * examples.is_detected)
        accuracies = [np.average(margins[mask] > 0, weights=examples.weights[mask]) for mask in masks.values()]
        print(*candidate, f"{loss:.3f}", *(f"{100 * value:.1f}" for value in accuracies), sep=" | ")
        outcomes.append((loss, scale, candidate))
    _, scale, candidate = min(outcomes)
    print("Selected:", candidate)
    if options.out:
        model = fit_model(candidate, examples.select(np.isin(examples.splits, options.fit_splits)))
        training_data = {
            "trained_on": tuple(f"{probe}/{split}" for probe, split in product(PROBES, SPLITS)),
            "seen": tuple(np.unique(examples.photographs).tolist()),
        }
        RoleModel(model.info.model_copy(update=training_data), np.float32(scale) * model.weights).write(options.out)


if __name__ == "__main__":
    main()
