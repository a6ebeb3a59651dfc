"""Vary each constant of the dense localizer, and print the accuracy of relationclip on the development set.

    python -m scripts.studies.localizer_constants IMAGE_DIR

IMAGE_DIR contains the images of plus_labels.toml as ID.jpg.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from baselines.adapters.relationclip import RelationClip
from baselines.localizers import dense, patches
from benchmarks.metrics.stats import ClusterStructure, Floats, compute_paired_difference
from scripts.studies.development_set import MAX_NEGATIVES, ComparisonSet, create_runtime, make_image_comparisons

THRESHOLDS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.5)  # retuned for each variant, as most constants rescale the confidence
ALTERNATIVES = [
    (patches, "WINDOW_STD", (0.25, 1)),
    (patches, "LOGIT_SCALE", (25, 100)),
    (dense, "TOP_PATCH_COUNT", (1, 16)),
    (dense, "MASK_RELATIVE_THRESHOLD", (0.15, 0.5)),
    (dense.DenseLocalizer, "default_model", ("google/siglip-base-patch16-224",)),
]


def tune_threshold(comparisons: ComparisonSet, weights: Floats) -> tuple[float, Floats]:
    """Return the threshold with the highest accuracy under `weights`, and its 0/1 outcome on each of `comparisons`."""
    outcomes = {}
    with TemporaryDirectory() as cache_directory:  # a patched constant does not change the localizer's cache key
        runtime = create_runtime(cache_directory)
        for threshold in THRESHOLDS:
            scores, _ = runtime.create_scorer(RelationClip(threshold=threshold)).score_pairs(comparisons.pairs)
            outcomes[threshold] = (comparisons.compute_margins(scores) > 0).astype(float)
    return max(outcomes.items(), key=lambda item: item[1] @ weights)


def main(image_dir: str) -> None:
    """Print one table row for the defaults and one for each value in `ALTERNATIVES`, on the images in `image_dir`."""
    rows = make_image_comparisons(Path(image_dir))
    comparisons = ComparisonSet(rows)
    clusters = ClusterStructure([row.image_ids for row in rows])
    weights = comparisons.normalize_weights(dict.fromkeys(MAX_NEGATIVES, 100 / len(MAX_NEGATIVES)))
    threshold, default_outcomes = tune_threshold(comparisons, weights)
    print("| Constant | Best threshold | Accuracy | Difference |\n|---|--:|--:|--:|")
    print(f"| the defaults | {threshold} | {default_outcomes @ weights:.1f} | |", flush=True)
    for target, name, values in ALTERNATIVES:
        for value in values:
            with patch.object(target, name, value):
                threshold, outcomes = tune_threshold(comparisons, weights)
            gain = compute_paired_difference(outcomes - default_outcomes, clusters, weights)
            difference = f"{100 * gain.value:+.1f} [{100 * gain.low:+.1f}, {100 * gain.high:+.1f}]"
            print(f"| {name} = {value} | {threshold} | {outcomes @ weights:.1f} | {difference} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
