"""Print the accuracy of relationclip on the development set at each threshold of the dense localizer.

    python -m scripts.studies.localizer IMAGE_DIR

IMAGE_DIR contains the images of plus_labels.toml as ID.jpg.
"""

import sys
from pathlib import Path

from baselines.adapters.relationclip import RelationClip
from baselines.backbones import DEFAULT_BACKBONE
from scripts.studies.development_set import ComparisonSet, compute_clip_scores, create_runtime, make_image_comparisons

THRESHOLDS = (0.1, 0.15, 0.2, 0.3)


def main(image_dir: str) -> None:
    """Print one table row for `clip` and one for each of `THRESHOLDS`, on the images in `image_dir`."""
    comparisons = ComparisonSet(make_image_comparisons(Path(image_dir)))
    runtime = create_runtime()
    margins = {"clip": comparisons.compute_margins(compute_clip_scores(DEFAULT_BACKBONE, comparisons, runtime))}
    for threshold in THRESHOLDS:
        scores, counts = runtime.create_scorer(RelationClip(threshold=threshold)).score_pairs(comparisons.pairs)
        miss_rate = (counts["pairs_subject_not_found"] + counts["pairs_object_not_found"]) / (2 * counts["pairs"])
        margins[f"threshold {threshold} ({miss_rate:.0%} not localized)"] = comparisons.compute_margins(scores)
    print(comparisons.format_accuracy_table(margins))


if __name__ == "__main__":
    main(sys.argv[1])
