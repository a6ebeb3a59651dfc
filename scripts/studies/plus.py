"""Fit the weights of relationclip-plus on the development set, and print its cross-validated ablations.

    python -m scripts.studies.plus IMAGE_DIR SAMPLE_DIR FLICKR_DIR CAPTION_FILE [--localizer owlvit]

IMAGE_DIR contains the images of plus_labels.toml as ID.jpg. SAMPLE_DIR contains relationships.json and images/ID.jpg of
Visual Genome, FLICKR_DIR Flickr8k's images, and CAPTION_FILE is Flickr8k.token.txt.
"""

from pathlib import Path

import numpy as np
import typer
from scipy.optimize import minimize

from baselines.adapters.relationclip.plus import FITTED_IMAGE_IDS_FILE, RelationClipPlus
from baselines.adapters.relationclip.plus_score import (
    LOGIT_SCALE,
    Signals,
    Weights,
    compute_model_term,
    compute_score,
    compute_triplet_term,
)
from scripts.studies.caption_comparisons import (
    make_edit_comparisons,
    make_labelled_swap_comparisons,
    make_swap_comparisons,
)
from scripts.studies.development_set import ComparisonSet, create_runtime, make_image_comparisons

FOLD_COUNT = 4
L2_PENALTY = 1e-4
MAX_ACCURACY_DEFICIT = 0.01  # on any type of edit, against the localizer's model alone
BACKBONE_WEIGHT_STEP = 0.05
# Each comparison type's fraction of the loss. Swapped nouns only test the form: no weight changes their outcome.
IMAGE_LOSS_FRACTIONS = {"subject": 0.3, "verb": 0.3, "object": 0.4}
EDIT_LOSS_FRACTIONS = {
    "replace object": 0.25,
    "replace attribute": 0.15,
    "replace relation": 0.2,
    "add": 0.3,
    "swap in a sentence": 0.1,
}
INITIAL_TRIPLET_WEIGHTS = {
    "triplet_backbone": 0.1,
    "triplet_localizer": 0.1,
    "joint": 0.1,
    "relation": 0.1,
    "action": 0.1,
    "presence": 1,
    "confidence": 1,
    "offset": 3,
}
INITIAL_MODEL_WEIGHTS = {"backbone": 0.1, "localizer": 0.1}
STAGES = [(INITIAL_TRIPLET_WEIGHTS, IMAGE_LOSS_FRACTIONS), (INITIAL_MODEL_WEIGHTS, EDIT_LOSS_FRACTIONS)]
ABLATIONS = {
    "the backbone": ["backbone", "triplet_backbone"],
    "the localizer's full image": ["localizer", "triplet_localizer"],
    "the sentence on the regions": ["joint"],
    "the relation": ["relation"],
    "the action": ["action"],
    "presence": ["presence"],
}


def fit_weights(signals, comparisons, mask=True, ablated=()):
    """Return the weights that minimize the logistic loss on the `comparisons` in `mask`. Those in `ablated` stay 0."""
    weights = Weights(*np.zeros(len(Weights._fields)))
    for initial_weights, loss_fractions in STAGES:
        sample_weights = comparisons.normalize_weights(loss_fractions) * mask
        initial = {name: value for name, value in initial_weights.items() if name not in ablated}
        weights = _fit_stage(signals, comparisons, sample_weights, weights, initial)
    # The mean loss trades one type of edit for another, so the backbone's weight is lowered until no type is harmed.
    edit_weights = comparisons.normalize_weights(EDIT_LOSS_FRACTIONS) * mask
    while (
        "localizer" not in ablated
        and weights.backbone > 0
        and _compute_max_deficit(signals, comparisons, mask, weights) > MAX_ACCURACY_DEFICIT
    ):
        weights = weights._replace(backbone=max(0, weights.backbone - BACKBONE_WEIGHT_STEP))
        weights = _fit_stage(signals, comparisons, edit_weights, weights, {"localizer": weights.localizer})
    return weights


def _compute_max_deficit(signals, comparisons, mask, weights):
    """Return the largest accuracy that `weights` lose to the localizer's model on a type of edit in `mask`."""
    is_correct = comparisons.compute_margins(compute_score(signals, weights)) > 0
    is_localizer_correct = comparisons.compute_margins(signals.localizer[:, 0]) > 0
    type_masks = [(comparisons.types == name) & mask for name in EDIT_LOSS_FRACTIONS]
    return max(is_localizer_correct[rows].mean() - is_correct[rows].mean() for rows in type_masks)


def _fit_stage(signals, comparisons, sample_weights, weights, initial):
    """Return `weights` with the fields named in `initial` optimized from those values, and with their shift."""
    positive_indices = comparisons.pair_indices[0]
    covered_weights = sample_weights * signals.is_covered[positive_indices]

    def create_weights(values):
        # The shift is measured on true captions, not optimized, so that it cannot learn a preference for length.
        candidate = weights._replace(**dict(zip(initial, values, strict=True)))
        differences = compute_model_term(signals, candidate) - compute_triplet_term(signals, candidate)
        return candidate._replace(triplet_shift=np.average(differences[positive_indices], weights=covered_weights))

    def compute_loss(values):
        margins = comparisons.compute_margins(compute_score(signals, create_weights(values)))
        losses = np.logaddexp(0, -LOGIT_SCALE * margins)
        return np.average(losses, weights=sample_weights) + L2_PENALTY * values @ values

    bounds = [(0, None)] * len(initial)  # inverting a model's preference would only exploit its text prior
    optimum = minimize(compute_loss, list(initial.values()), method="L-BFGS-B", bounds=bounds).x
    return Weights(*np.round(create_weights(optimum.round(2)), 2).tolist())


def cross_validate(signals, comparisons, ablated=()):
    """Return the margin of each of `comparisons` under weights fitted without the fold of its positive image."""
    pair_folds = np.array([int(image.digest, 16) % FOLD_COUNT for _, image in comparisons.pairs])
    folds = pair_folds[comparisons.pair_indices]  # (2, comparisons)
    margins = np.zeros(len(comparisons.types))
    for fold in range(FOLD_COUNT):
        weights = fit_weights(signals, comparisons, (folds != fold).all(axis=0), ablated)
        is_held_out = folds[0] == fold
        margins[is_held_out] = comparisons.compute_margins(compute_score(signals, weights))[is_held_out]
    return margins


def print_study(signals, comparisons):
    """Print the cross-validated accuracy of each form and ablation on `comparisons`, and the weights."""
    first_columns = {name: getattr(signals, name)[:, :1] for name in ("localizer", "joint", "relation", "action")}
    all_covered = signals._replace(is_covered=np.ones_like(signals.is_covered))
    margins = {
        "the backbone alone": comparisons.compute_margins(signals.backbone),
        "the localizer's model alone": comparisons.compute_margins(signals.localizer[:, 0]),
        "all parts": cross_validate(signals, comparisons),
        "without the swapped caption": cross_validate(signals._replace(**first_columns), comparisons),
        "without the model term": cross_validate(all_covered, comparisons),
    }
    margins |= {f"without {part}": cross_validate(signals, comparisons, names) for part, names in ABLATIONS.items()}
    print(comparisons.format_accuracy_table(margins))
    print(fit_weights(signals, comparisons))


def run_study(image_dir: Path, sample_dir: Path, flickr_dir: Path, caption_file: Path, localizer: str = "dense"):
    """Compute the signals of the development set with the default backbone and `localizer`, and print the study."""
    rows = [*make_edit_comparisons(flickr_dir, caption_file), *make_swap_comparisons(sample_dir)]
    comparisons = ComparisonSet([*rows, *make_image_comparisons(image_dir), *make_labelled_swap_comparisons(image_dir)])
    adapter = RelationClipPlus(localizer=localizer, roles="off")
    create_runtime().set_up_adapter(adapter)
    print_study(Signals(*comparisons.map_pairs(adapter.compute_signals)), comparisons)
    if unlisted_ids := comparisons.image_ids - set(FITTED_IMAGE_IDS_FILE.read_text(encoding="utf-8").split()):
        print(f"Add these to {FITTED_IMAGE_IDS_FILE.name}:", *sorted(unlisted_ids))


if __name__ == "__main__":
    typer.run(run_study)
