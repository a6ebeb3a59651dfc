"""Coverage of the intervals and false positives of the paired test, simulated on the rows of committed results.

python -m scripts.studies.coverage [RUN_COUNT]
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from benchmarks.metrics.stats import CONFIDENCE_LEVEL, Floats, compute_mean_interval, compute_paired_difference
from benchmarks.observations import compute_observations
from benchmarks.predictions import Predictions
from benchmarks.results.predictions_file import read_predictions
from benchmarks.tables import render_markdown_table
from datasets_build.schema.manifest import TaskType

RESULTS = Path(__file__).parents[2] / "submissions" / "clip-vit-b-32" / "results"
BENCHMARKS = {"vg-concept": TaskType.CHOOSE_IMAGE, "bla-roles": TaskType.CHOOSE_CAPTION}
ACCURACIES = (0.5, 0.7, 0.85, 0.9, 0.95, 0.97, 0.99)
# The fractions of the variance of a row's difficulty that come from its images and from its sentences.
CLUSTERINGS = {"image": (0.95, 0.0), "sentence": (0.0, 0.95), "both": (0.45, 0.45), "none": (0.0, 0.0)}


@dataclass(frozen=True)
class SimulatedRates:
    coverage: float
    mean_width: float  # of the confidence intervals
    false_positive_rate: float  # between two independent models of equal accuracy


def load_predictions(benchmark: str) -> Predictions:
    """Load the committed `clip` predictions on `benchmark`, whose rows supply the cluster structure."""
    (path,) = RESULTS.glob(f"{benchmark}-clip-*.parquet")
    return read_predictions(path, BENCHMARKS[benchmark])


def draw_difficulties(predictions: Predictions, clustering: str, count: int, seed: int = 0) -> Floats:
    """Sample (`count`, rows) standard normal difficulties, correlated by image and sentence as `clustering` says."""
    generator = np.random.default_rng(seed)
    fractions = CLUSTERINGS[clustering]
    difficulties: Floats = (1 - sum(fractions)) ** 0.5 * generator.standard_normal((count, len(predictions.rows.id)))
    for fraction, cluster_keys in zip(
        fractions, (predictions.rows.source_images, predictions.rows.sentences), strict=True
    ):
        codes = np.unique(np.array(cluster_keys), return_inverse=True)[1]  # (rows, cluster keys per row)
        effects = generator.standard_normal((count, codes.max() + 1))
        for column in codes.T:
            difficulties += (fraction / codes.shape[1]) ** 0.5 * effects[:, column]
    return difficulties


def simulate_rates(predictions: Predictions, difficulties: Floats, accuracy: float) -> SimulatedRates:
    """Treat each row of `difficulties` as a model of true `accuracy`, and test it against the previous one."""
    clusters = compute_observations(predictions)[0].get_clusters(range(len(predictions.rows.id)))
    outcomes = 1.0 * (difficulties < ndtri(accuracy))
    _, low, high = np.array([compute_mean_interval(values, clusters) for values in outcomes]).T
    differences = outcomes - np.roll(outcomes, 1, axis=0)
    p_values = np.array([compute_paired_difference(values, clusters).p for values in differences])
    is_covered = (low <= accuracy) & (accuracy <= high)
    return SimulatedRates(is_covered.mean(), (high - low).mean(), (p_values < 1 - CONFIDENCE_LEVEL).mean())


def main(run_count: int = 4000) -> None:
    """Print a table for each benchmark, with `run_count` simulated models per cell."""
    header = ["Errors clustered by", *map(str, ACCURACIES), "False positives, at most"]
    for benchmark in BENCHMARKS:
        predictions = load_predictions(benchmark)
        table = [header]
        for clustering in CLUSTERINGS:
            difficulties = draw_difficulties(predictions, clustering, run_count)
            rates = [simulate_rates(predictions, difficulties, accuracy) for accuracy in ACCURACIES]
            cells = [f"{100 * rate.coverage:.1f} ({100 * rate.mean_width:.1f})" for rate in rates]
            table.append([clustering, *cells, f"{100 * max(rate.false_positive_rate for rate in rates):.1f}"])
        print(f"{benchmark}: coverage in %, with the mean width in points\n\n{render_markdown_table(table)}\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
