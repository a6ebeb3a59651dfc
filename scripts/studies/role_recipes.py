"""Choose a recipe for each trainable adapter on the role probes, by the headline on the validation split.

    python -m scripts.studies.role_recipes --data DIR

It trains on the train split, and never reads the test split. A tie goes to the earlier candidate.
"""

import argparse
from pathlib import Path

from benchmarks import evaluate
from benchmarks.execution.disk_cache import get_default_cache_directory
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from datasets_build.resolve import load_split

PROBES = ("roles-position", "roles-focus")
# Rank 4 keeps a checkpoint under 0.5 MB, which the residual fusion exceeds. A probe has no text prior to penalize.
TOWER_RECIPES = ("roles,rank=4", "roles,rank=4,blind=0,contrast=0,tower_rate=0.003")
CANDIDATES = {
    "clip-gcn": ("roles", "roles,blind=0,prompt=", "roles,epochs=10,width=16"),
    "tree-as-text": TOWER_RECIPES,
    "finetuned-clip": TOWER_RECIPES,
}
METRICS = ("accuracy", "unweighted_accuracy", "summed_margin")


def score_candidate(name, recipe, train_split, validation_split, runtime):
    """Train the adapter `name` with `recipe` on `train_split`, and return its estimates on `validation_split`."""
    adapter = build_adapter(name, {"recipe": recipe}).adapter
    adapter.setup(runtime)
    adapter.fit(train_split, validation_split)
    return evaluate(name, validation_split, settings={"checkpoint": str(adapter.checkpoint.path)}).metrics


def main():
    """Print a Markdown table with one row per probe, adapter and candidate. The chosen recipes are in bold."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("probes", nargs="*", default=PROBES)
    parser.add_argument("--data", type=Path, default=Path())
    options = parser.parse_args()
    runtime = Runtime(get_default_cache_directory(), show_progress=False)
    print("| Probe | Adapter | Recipe |", " | ".join(METRICS), "|\n" + "|---" * (len(METRICS) + 3) + "|")
    for probe in options.probes:
        splits = [load_split(probe, name, options.data) for name in ("train", "validation")]
        for name, recipes in CANDIDATES.items():
            estimates = {recipe: score_candidate(name, recipe, *splits, runtime) for recipe in recipes}
            chosen = max(recipes, key=lambda recipe: round(estimates[recipe]["accuracy"].value, 9))
            for recipe in recipes:
                label = f"**`{recipe}`**" if recipe == chosen else f"`{recipe}`"
                values = " | ".join(f"{100 * estimates[recipe][metric].value:.1f}" for metric in METRICS)
                print(f"| `{probe}` | `{name}` | {label} | {values} |", flush=True)


if __name__ == "__main__":
    main()
