"""Coverage of the weighted interval and false positives of the weighted paired test, on synthetic photographs.

python -m scripts.studies.paired_coverage
"""

import numpy as np
from scipy.special import ndtri

from benchmarks.metrics.stats import (
    CONFIDENCE_LEVEL,
    ClusterStructure,
    compute_mean_interval,
    compute_paired_difference,
)
from benchmarks.tables import render_markdown_table
from datasets_build.utils.balance import compute_balance_weights
from scripts.studies.coverage import SimulatedRates

VERB_COUNT = 20
ACCURACIES = (0.5, 0.7, 0.9, 0.97)


def simulate_rates(photograph_count: int, accuracy: float, correlation: float, run_count: int = 4000) -> SimulatedRates:
    """Simulate `run_count` models of true `accuracy`. The difficulties of a photograph's rows have `correlation`.

    Verb frequencies follow Zipf's law, and each verb's fraction of larger agents is uniform in 0..1.
    """
    generator = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, VERB_COUNT + 1)
    verbs = generator.choice(VERB_COUNT, photograph_count, p=frequencies / frequencies.sum())
    is_larger = generator.random(photograph_count) < generator.random(VERB_COUNT)[verbs]
    weights = np.repeat(compute_balance_weights(list(map(str, verbs)), list(map(str, is_larger))), 2)
    clusters = ClusterStructure([[row // 2] for row in range(len(weights))])
    shared = np.repeat(generator.standard_normal((run_count, photograph_count)), 2, axis=1)
    difficulties = correlation**0.5 * shared + (1 - correlation) ** 0.5 * generator.standard_normal(shared.shape)
    outcomes = 1.0 * (difficulties < ndtri(accuracy))
    _, low, high = np.array([compute_mean_interval(values, clusters, weights) for values in outcomes]).T
    differences = outcomes - np.roll(outcomes, 1, axis=0)
    p_values = np.array([compute_paired_difference(values, clusters, weights).p for values in differences])
    is_covered = (low <= accuracy) & (accuracy <= high)
    return SimulatedRates(is_covered.mean(), (high - low).mean(), (p_values < 1 - CONFIDENCE_LEVEL).mean())


def main() -> None:
    """Print the coverage in percent, with the mean width in points."""
    table = [["Photographs", "Correlation", *map(str, ACCURACIES), "False positives, at most"]]
    for count, correlation in (50, 1.0), (400, 1.0), (400, 0.0):
        rates = [simulate_rates(count, accuracy, correlation) for accuracy in ACCURACIES]
        cells = [f"{100 * rate.coverage:.1f} ({100 * rate.mean_width:.1f})" for rate in rates]
        false_positive_rate = max(rate.false_positive_rate for rate in rates)
        table.append([str(count), f"{correlation:g}", *cells, f"{100 * false_positive_rate:.1f}"])
    print(render_markdown_table(table))


if __name__ == "__main__":
    main()
