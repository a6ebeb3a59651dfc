"""A run is saved whatever happens to its standard streams."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import evaluate
from tests.toy_data import ColourEncoder, make_toy_split, write_toy_dataset

ADAPTER = """
import sys

class Noisy:
    def score_pairs(self, images, captions):
        print("Δ" * 10_000)
        print("Δ", file=sys.stderr, flush=True)
        return [len(caption.text) for caption in captions]
"""
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def run_command(directory, redirection="", **options):
    """Run a printing adapter with the shell `redirection`. Return the exit status and the number of result files."""
    (directory / "noisy.py").write_text(ADAPTER)
    arguments = ["--adapter", "noisy.py:Noisy", "--benchmark", write_toy_dataset(directory), "--name", "Δ"]
    command = ["sh", "-c", f'"$@" {redirection}', "sh", sys.executable, "-m", "benchmarks.run", *arguments]
    exit_status = subprocess.run(command, cwd=directory, **options).returncode
    return exit_status, len(list(directory.glob("results/*")))


@pytest.mark.parametrize(
    ("redirection", "expected_status"),
    [
        (">&- 2>&-", 0),
        pytest.param("2>/dev/full", 0, marks=needs_full_device),
        pytest.param(">/dev/full", 1, marks=needs_full_device),
    ],
)
def test_a_closed_or_full_stream_loses_no_result(tmp_path, redirection, expected_status):
    assert run_command(tmp_path, redirection) == (expected_status, 2)


def test_a_broken_pipe_with_a_legacy_encoding_loses_no_result(tmp_path):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end) as pipe:
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        assert run_command(tmp_path, stdout=pipe, stderr=pipe, env=environment) == (0, 2)


class BrokenPipe(io.StringIO):
    def write(self, text):
        raise BrokenPipeError


@pytest.mark.parametrize("stream", [None, BrokenPipe()])
def test_evaluate_returns_when_its_progress_cannot_be_written(tmp_path, monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", stream)
    assert evaluate(ColourEncoder(), make_toy_split(tmp_path)).n == 24
