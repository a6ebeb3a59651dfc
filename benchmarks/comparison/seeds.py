"""Finds the seed in a label, and averages estimates over the seeds of one method."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.estimates import Estimate
from benchmarks.metrics.seed_stats import compute_seed_interval

# As in `seed=1`, `ours_seed1.pt` and `ours (seed 1)`, with the separator before it. `Seed1.5` is a version.
SEED_PATTERN = re.compile(r"[ _,/-]{0,2}(?<![a-z])seed[ _=:-]?\d++(?!\.\d)", re.IGNORECASE)


class SeedEstimate(Estimate):
    """A mean over seeds. Its interval allows for both seeds and rows."""

    sd: float  # the sample standard deviation over seeds


def remove_seed(label: str) -> str:
    """Return `label` without its seed, which is the label of the run's method."""
    if not SEED_PATTERN.search(label):
        return label
    return SEED_PATTERN.sub("", label).replace(" ()", "").strip(" _,/-") or "model"


def average_estimates(runs: Sequence[Mapping[str, Estimate]]) -> dict[str, Estimate]:
    """Return the mean over `runs`, which are two or more, of each metric that all of them have."""
    estimates: dict[str, Estimate] = {}
    for name in runs[0]:
        if all(name in run for run in runs):
            values, lows, highs = np.array([(run[name].value, run[name].low, run[name].high) for run in runs]).T
            low, high = compute_seed_interval(values, lows, highs)
            estimates[name] = SeedEstimate(value=values.mean(), low=low, high=high, sd=values.std(ddof=1))
    return estimates
