"""The commands that the site prints give the scores that it prints, in a clean copy of the project."""

import shutil
from pathlib import Path

import pytest

from datasets_build.builders import build_dataset
from datasets_build.utils.packages import PACKAGES
from scripts.repeat import read_printed_results, recompute_score
from submissions._tools.entry import load_entries

PROJECT = Path(__file__).parents[2]
SOURCES = {"bla-roles": "bla", "vg-concept": "vg-concept", "aro-relation-151": "aro"}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The code and the verified controls that have no weights, with an empty cache."""
    directory = tmp_path_factory.mktemp("clone")
    weightless_names = set()
    entries = load_entries()
    for entry in entries:
        if entry.is_built_in and entry.submission.weights == "none" and entry.verifications:
            weightless_names.add(entry.name)
    ignored = shutil.ignore_patterns("__pycache__", *{entry.name for entry in entries} - weightless_names)
    for package in {"conceptbench", *PACKAGES}:
        shutil.copytree(PROJECT / package, directory / package, ignore=ignored if package == "submissions" else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(directory))
        patch.setenv("CONCEPTBENCH_CACHE", str(directory / "cache"))
        yield directory


@pytest.fixture(scope="module")
def printed(clone):
    return read_printed_results(clone)


def assert_scores_reproduce(clone, printed, benchmark):
    results = [result for result in printed if result.benchmark == benchmark]
    assert results
    assert [recompute_score(result, clone) for result in results] == [result.score for result in results]


@pytest.mark.parametrize("benchmark", ["scenes", "scenes-ambiguous"])
def test_printed_commands_reproduce_on_synthetic_datasets(clone, printed, benchmark):
    assert_scores_reproduce(clone, printed, benchmark)


@pytest.mark.parametrize("benchmark", SOURCES)
def test_printed_commands_reproduce_on_real_datasets(real_data, clone, printed, benchmark):
    build_dataset(benchmark, clone, real_data / SOURCES[benchmark])  # so that the command downloads nothing
    assert_scores_reproduce(clone, printed, benchmark)
