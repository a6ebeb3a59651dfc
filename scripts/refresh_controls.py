"""Copies the controls' tie-adjusted scores from the entries' results into the table that dataset cards read.

python -m scripts.refresh_controls

Build a dataset again afterwards to put the new scores on its card.
"""

import csv
from pathlib import Path

from benchmarks.results.result import Result
from benchmarks.summary import get_headline_metrics, summarize
from datasets_build.storage.card import CONTROL_SCORES_PATH, CONTROLS
from datasets_build.utils.atomic import write_atomically

COLUMNS = ("benchmark", "fingerprint", "adapter", "model", "metric", "value", "chance")


def refresh_controls(entries_root: Path, table_path: Path) -> int:
    """Write the headline metrics of the controls in `entries_root` to `table_path`. Returns the row count."""
    rows = set()
    for result in map(Result.load, entries_root.glob("*/results/*.json")):
        benchmark, adapter = result.benchmark, result.adapter
        is_full_run = (benchmark.split, benchmark.protocol, benchmark.limit) == ("test", "score", None)
        if adapter.name in CONTROLS and is_full_run:
            estimates = summarize(result.evidence, tie_adjusted=True).metrics
            for metric in get_headline_metrics(benchmark.shape):
                chance = f"{100 * result.chance[metric]:.2f}" if metric in result.chance else ""
                values = (metric, f"{100 * estimates[metric].value:.2f}", chance)
                rows.add((benchmark.name, benchmark.fingerprint, adapter.name, adapter.backbone or "", *values))
    with write_atomically(table_path) as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([COLUMNS, *sorted(rows)])
    return len(rows)


if __name__ == "__main__":
    score_count = refresh_controls(Path(__file__).parents[1] / "submissions", CONTROL_SCORES_PATH)
    print(f"{CONTROL_SCORES_PATH}: {score_count} scores")
