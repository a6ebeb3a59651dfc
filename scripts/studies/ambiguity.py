"""Train on `scenes-ambiguous` with three seeds and with a swapped-structure control, and print the accuracies.

    python -m scripts.studies.ambiguity --data DIR --checkpoints DIR --out RESULTS [ADAPTER:RECIPE ...]

Completed training runs are not repeated.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from baselines.adapters.clip import Clip
from benchmarks import evaluate
from benchmarks.execution.disk_cache import get_default_cache_directory
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from datasets_build.resolve import load_splits
from datasets_build.schema import Split
from scripts.studies.probe import evaluate_probe

CANDIDATES = ["clip-gcn:default", "tree-as-text:default,rank=0,tower_rate=1e-4"]
GROUPS = [("people", 1), ("people", 2), ("people", 3), ("trees_differ", True), ("trees_differ", False)]


def swap_structures(split: Split, seed: int) -> Split:
    """Return `split` with the trees and graphs of each row's two readings swapped with probability 0.5."""
    rng = Random(f"{seed} {split.name}")
    rows = [replace(row, captions=row.captions[:: rng.choice((1, -1))]) for row in split.rows]
    return replace(split, info=split.info.model_copy(update={"name": f"{split.info.name}-swapped"}), rows=tuple(rows))


def print_table_row(label: str, cells: list[str]) -> None:
    """Print `label` and `cells` as one row of a Markdown table."""
    print("|", " | ".join([label, *cells]), "|", flush=True)


def report_accuracy(label: str, adapter_name: str, settings: dict[str, str], options: argparse.Namespace) -> None:
    """Evaluate `adapter_name` with `settings`, save the results, and print the accuracy overall and in `GROUPS`."""
    results = {
        column: evaluate(adapter_name, "scenes-ambiguous", settings=settings, by=column, data=options.data)
        for column in dict(GROUPS)
    }
    for result in results.values():
        result.save(options.out)
    summaries = [results["people"], *(results[column].by[str(value)] for column, value in GROUPS)]
    accuracies = [summary.metrics["accuracy"] for summary in summaries]
    cells = [
        f"{100 * estimate.value:.1f} ({100 * estimate.low:.0f}–{100 * estimate.high:.0f})" for estimate in accuracies
    ]
    print_table_row(label, cells)


def main() -> None:
    """Print one table row for `clip`, one for the supervised probe, and four for each candidate."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", nargs="*", default=CANDIDATES, metavar="ADAPTER:RECIPE")
    for name, default in {"data": ".", "checkpoints": "checkpoints", "out": "results"}.items():
        parser.add_argument(f"--{name}", type=Path, default=Path(default))
    options = parser.parse_args()
    splits = load_splits("scenes-ambiguous", options.data)
    runtime = Runtime(get_default_cache_directory())
    masks = {
        f"{column}={value}": np.array([row.extra[column] == value for row in splits["test"].rows])
        for column, value in GROUPS
    }

    print_table_row("Model", ["All", *(f"{name} ({mask.sum()})" for name, mask in masks.items())])
    print_table_row("---", ["---"] * (1 + len(GROUPS)))
    report_accuracy("`clip`", "clip", {}, options)
    is_correct = evaluate_probe(splits, runtime.encoder(Clip()))
    probe_accuracies = [is_correct.mean(), *(is_correct[mask].mean() for mask in masks.values())]
    print_table_row("Supervised probe", [f"{100 * accuracy:.1f}" for accuracy in probe_accuracies])
    for candidate in options.candidates:
        name, _, recipe = candidate.partition(":")
        for seed, is_control in ((0, False), (1, False), (2, False), (0, True)):
            adapter = build_adapter(name, {"recipe": recipe, "seed": seed}).adapter
            adapter.setup(runtime)
            training_splits = [splits["train"], splits["validation"]]
            if is_control:
                training_splits = [swap_structures(split, seed) for split in training_splits]
            adapter.fit(*training_splits, options.checkpoints)
            label = f"`{name}`, {'swapped' if is_control else f'seed {seed}'}"
            report_accuracy(label, name, {"checkpoint": str(adapter.checkpoint.path)}, options)


if __name__ == "__main__":
    main()
