"""Times `--suite core`, and its benchmarks in separate commands. Each side starts with an empty cache.

python -m scripts.timing.suite DATA [--limit N] [--once]
"""

import argparse
import json
import sys
import tempfile
from functools import partial

from benchmarks.provenance import describe_hardware
from datasets_build.builders import CORE_SUITE
from scripts.timing.processes import Measurement, measure_medians, measure_run


def measure_commands(selections, options):
    """Run `clip` once for each argument list in `selections`, and sum the costs. The output lists the accuracies."""
    with tempfile.TemporaryDirectory() as work_dir:
        arguments = ["--adapter", "clip", "--json", "--data", options.data, "--cache", work_dir, "--out", work_dir]
        arguments += ["--limit", options.limit] if options.limit else []
        runs = [measure_run(*arguments, *selection) for selection in selections]
    accuracies = [record["metrics"]["accuracy"]["value"] for run in runs for record in json.loads(run.output)]
    return Measurement(
        sum(run.seconds for run in runs),
        sum(run.cpu_seconds for run in runs),
        max(run.peak_gigabytes for run in runs),
        json.dumps(accuracies),
    )


def main():
    """Print the cost of both sides, and exit with an error if their accuracies differ."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--once", action="store_true", help="One run of each side, not the median of three.")
    options = parser.parse_args()
    sides = [
        partial(measure_commands, [["--suite", "core"]], options),
        partial(measure_commands, [["--benchmark", name] for name in CORE_SUITE], options),
    ]
    suite, separate = [measure() for measure in sides] if options.once else measure_medians(*sides)
    for label, run in {"--suite core": suite, "separate commands": separate}.items():
        print(f"{label}: {run.seconds:.1f} s, {run.cpu_seconds:.1f} CPU s, {run.peak_gigabytes:.1f} GB, {run.output}")
    print(f"{separate.seconds / suite.seconds:.1f} times as fast, on {describe_hardware('cpu')}")
    if suite.output != separate.output:
        sys.exit("The accuracies differ.")


if __name__ == "__main__":
    main()
