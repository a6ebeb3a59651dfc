"""A repository of toy entries, driven through `python -m submissions`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from typer.testing import CliRunner

from benchmarks.results.result import Result
from benchmarks.summary import summarize
from submissions.__main__ import app
from submissions._tools.entry import load_entry

# Correct on about half of the rows, with no ties.
PAIR_SCORER = """
import numpy as np

def compute_score(image, caption):
    return float(np.sin(np.asarray(image).mean() * (1 + sum(caption.text.encode()) % 89)))

class Adapter:
    def score_pairs(self, images, captions):
        scores = np.array([compute_score(image, caption) for image, caption in zip(images, captions)])
        return scores
"""
DUAL_ENCODER = """
import numpy as np

class Adapter:
    def encode_images(self, images):
        return np.array([np.sin(np.asarray(image).mean() * np.arange(1, 9)) for image in images])

    def encode_captions(self, captions):
        return np.array([np.sin(sum(caption.text.encode()) * np.arange(1, 9)) for caption in captions])
"""
RERANKER = DUAL_ENCODER.replace("Adapter", "Encoder") + PAIR_SCORER + "    encoder = Encoder()\n"


@dataclass
class Repository:
    """A clone at `home` with at most one entry, `mine`, and the datasets in `data`."""

    home: Path
    data: Path

    @property
    def root(self):
        return self.home / "submissions"

    @property
    def entry(self):
        return load_entry("mine", self.root)

    def run_command(self, *arguments):
        """Invoke `conceptbench submit` with `arguments` on this repository."""
        path_options = [
            "--root",
            self.root,
            *(["--data", self.data] if arguments[0] in ("run", "check", "verify") else []),
        ]
        return CliRunner().invoke(app, [*map(str, arguments), *map(str, path_options)], catch_exceptions=False)

    def submit(self, source=None, *options, benchmark="toy", **fields):
        """Create the entry with the adapter `source` and metadata `fields`, and run it on `benchmark`."""
        self.run_command("new", "mine")
        if source:
            (self.root / "mine" / "adapter.py").write_text(source)
        self.set_fields(**fields)
        self.run_command("run", "mine", "--benchmark", benchmark, *options)
        return self

    def set_fields(self, **fields):
        """Set `fields` in the entry's submission.toml."""
        path = self.root / "mine" / "submission.toml"
        text = path.read_text()
        for name, value in fields.items():
            text = f"{name} = {json.dumps(value)}\n" + re.sub(rf"(?m)^{name} = .*\n", "", text)
        path.write_text(text)

    def check(self, *options):
        """Run `submit check` with `options`, and return its verdict and reasons."""
        invocation = self.run_command("check", "mine", *options)
        first_line, _, reasons = invocation.stdout.partition("\n")
        assert invocation.exit_code == (first_line == "mine: rejected")
        return first_line.removeprefix("mine: "), reasons

    def get_rejection(self, *options):
        """Assert that `submit check` with `options` rejects the entry, and return the reasons."""
        verdict, reasons = self.check(*options)
        assert verdict == "rejected", reasons
        return reasons

    @property
    def result(self):
        (path,) = self.entry.result_paths
        return Result.load(path)

    def edit_result(self, change):
        """Apply `change` to the parsed JSON of the entry's result, and save it."""
        (path,) = self.entry.result_paths
        change(record := json.loads(path.read_text()))
        path.write_text(json.dumps(record))

    def forge_result(self, predictions):
        """Replace the result's predictions by `predictions`, and recompute its metrics to match."""
        forged = self.result.model_copy(update=dict(summarize(predictions))).with_evidence(predictions)
        for path in self.root.glob("mine/results/*"):
            path.unlink()
        forged.save(self.root / "mine" / "results")
