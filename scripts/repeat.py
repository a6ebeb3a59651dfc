"""Runs the "Repeat it" commands that the leaderboard prints, and compares their scores with the printed ones.

python -m scripts.repeat [ENTRY ...] [--benchmark NAME ...]

Run it at the root of a clone, where the commands find or build their datasets. They share the usual cache, so point
CONCEPTBENCH_CACHE at an empty directory to compute everything again. That takes hours on a CPU.
"""

import argparse
import html
import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.summary import get_headline_metrics
from datasets_build.schema.manifest import TaskType

RESULT_PATTERN = re.compile(
    r"<summary>([\w-]+): <b>([\d.]+)</b>( tie-adjusted)?.*?</details>\s*<pre><code>(.*?)</code>", re.DOTALL
)
TIE_METRICS = ("accuracy_ties_half", "accuracy_ties_random")  # a result has one only if it has ties


class PrintedResult(NamedTuple):
    """A score and its command, as an entry's page prints them."""

    entry: str
    benchmark: str
    score: str
    command: str
    is_tie_adjusted: bool


def read_printed_results(clone: Path) -> list[PrintedResult]:
    """Render the site of `clone`, and parse each score and command from its entry pages."""
    with tempfile.TemporaryDirectory() as site:
        _run_module(clone, ["conceptbench", "leaderboard", "--data", site, "--out", f"{site}/site"])
        return [
            PrintedResult(page.stem, benchmark, score, html.unescape(command), bool(suffix))
            for page in sorted(Path(site, "site/entries").glob("*.html"))
            for benchmark, score, suffix, command in RESULT_PATTERN.findall(page.read_text(encoding="utf-8"))
        ]


def recompute_score(printed: PrintedResult, clone: Path) -> str:
    """Run `printed.command` in `clone`, and return its headline score in the site's format."""
    (result,) = json.loads(_run_module(clone, [*shlex.split(printed.command), "--json"]))
    headline = get_headline_metrics(TaskType(result["benchmark"]["shape"]))[0]
    metric = next((name for name in TIE_METRICS if printed.is_tie_adjusted and name in result["metrics"]), headline)
    return f"{100 * result['metrics'][metric]['value']:.2f}"


def _run_module(clone: Path, module_arguments: list[str]) -> bytes:
    """Run `python -m` with `module_arguments` in `clone`, and return its standard output."""
    return subprocess.run(
        [sys.executable, "-m", *module_arguments], cwd=clone, stdout=subprocess.PIPE, check=True
    ).stdout


def main() -> None:
    """Repeat the selected commands, and exit with status 1 if any score differs."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entries", nargs="*", metavar="ENTRY")
    parser.add_argument("--benchmark", nargs="+", action="extend", default=[], metavar="NAME")
    arguments = parser.parse_args()
    printed_results = read_printed_results(Path())
    known_names = {name for printed in printed_results for name in (printed.entry, printed.benchmark)}
    if unknown := {*arguments.entries, *arguments.benchmark} - known_names:
        parser.error(f"the leaderboard has no {', '.join(sorted(unknown))}")
    if arguments.entries:
        printed_results = [printed for printed in printed_results if printed.entry in arguments.entries]
    if arguments.benchmark:
        printed_results = [printed for printed in printed_results if printed.benchmark in arguments.benchmark]
    equal_count = 0
    for printed in printed_results:
        score = recompute_score(printed, Path())
        equal_count += score == printed.score
        print(f"{printed.entry} on {printed.benchmark}: {score} here, {printed.score} printed", flush=True)
    print(f"{equal_count} of {len(printed_results)} commands give the printed score.")
    sys.exit(equal_count < len(printed_results))


if __name__ == "__main__":
    main()
