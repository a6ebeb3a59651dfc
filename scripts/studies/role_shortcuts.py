"""Measures what shortcuts get on a built role probe, and how precise its headline is.

python -m scripts.studies.role_shortcuts roles-position roles-focus --data DIR

No model runs. The rules and the probe are given the annotated boxes, nouns and verb.
"""

import argparse
import json
import math
from itertools import compress
from pathlib import Path

import numpy as np
from scipy.stats import norm

from datasets_build.audit.role_rules import RULES, compute_row_weights, compute_rule_credits
from datasets_build.builders.roles.geometry import compute_differences, expand_by_verb, fit_logistic_regression
from datasets_build.resolve import load_split

FOLD_COUNT = 10
REFERENCE_ACCURACY = 0.7
Z_SCORE = norm.ppf(0.975)


def cross_validate_probe(rows, balance):
    """Return the held-out credit of a logistic regression on geometry and verb for `rows`, one per photograph.

    It is trained with the weights of `balance`, computed within each training set. These must not depend on the
    held-out rows, which would put the probe below chance.
    """
    box_pairs = [[json.loads(row.extra[f"{role}_region"]) for role in ("agent", "patient")] for row in rows]
    differences = compute_differences(box_pairs)
    features = expand_by_verb(differences, differences, [row.extra["action"] for row in rows])
    folds = np.random.default_rng(0).permutation(len(rows)) % FOLD_COUNT
    margins = np.empty(len(rows))
    for fold in range(FOLD_COUNT):
        is_held_out = folds == fold
        weights = compute_row_weights(list(compress(rows, ~is_held_out)), balance)
        coefficients = fit_logistic_regression(features[~is_held_out], weights / weights.mean())
        margins[is_held_out] = features[is_held_out] @ coefficients
    return (1 + np.sign(margins)) / 2


def format_estimate(credits, weights):
    """Return the mean of `credits` with `weights`, its normal 95% interval, and the unweighted mean, in percent."""
    mean = np.average(credits, weights=weights)
    margin = Z_SCORE * np.linalg.norm(weights * (credits - mean)) / weights.sum()
    interval = f"{100 * (mean - margin):.1f} to {100 * (mean + margin):.1f}"
    return f"{100 * mean:.1f} (95% interval {interval}); unweighted {100 * credits.mean():.1f}"


def format_report(split):
    """Return the shortcuts' scores on the role probe `split`, and its effective size, one per line."""
    design = split.info.design
    row_by_photograph = {row.extra[design.pair]: row for row in sorted(split.rows, key=lambda row: row.id)}
    rows = list(row_by_photograph.values())  # each shortcut gives both rows of a photograph the same credit
    weights = compute_row_weights(rows, design.balance)
    effective_count = weights.sum() ** 2 / (weights**2).sum()  # Kish's formula
    half_width = Z_SCORE * math.sqrt(REFERENCE_ACCURACY * (1 - REFERENCE_ACCURACY) / effective_count)
    size_balance = design.balance.model_copy(update={"weight": None})
    probe_credits = cross_validate_probe(rows, size_balance)
    size_weights = compute_row_weights(rows, size_balance)
    lines = [
        f"photographs: {len(rows)}; with a weight: {np.count_nonzero(weights)}; effective: {effective_count:.1f}",
        f"half-width of the 95% interval at accuracy {100 * REFERENCE_ACCURACY:.0f}: {100 * half_width:.1f} "
        f"if a photograph's two rows always agree, {100 * half_width / math.sqrt(2):.1f} if they are independent",
        *(f"{rule}: {format_estimate(compute_rule_credits(rows, rule), weights)}" for rule in RULES),
        f"logistic probe on box geometry and verb: {format_estimate(probe_credits, weights)}",
        f"the same, scored without geometry weights: {format_estimate(probe_credits, size_weights)}",
    ]
    return "\n  ".join([f"{split.info.name}, {split.name}", *lines])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmarks", nargs="+", metavar="NAME")
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    for name in arguments.benchmarks:
        split = load_split(name, arguments.split, arguments.data)
        if not (split.info.design and "agent_region" in split.rows[0].extra):
            parser.error(f"{name} is not a role probe.")
        print(format_report(split))


if __name__ == "__main__":
    main()
