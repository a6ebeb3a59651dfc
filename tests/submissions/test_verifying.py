from dataclasses import replace

import numpy as np
import pytest

from benchmarks.results.result import Result
from datasets_build.resolve import load_split
from datasets_build.schema.manifest import TaskType
from submissions._tools.entry import load_entries
from submissions._tools.outcomes import SubmissionRejectedError
from submissions._tools.running import EntryRunner
from tests.toy_data import write_toy_dataset
from tests.toy_entries import DUAL_ENCODER, PAIR_SCORER, RERANKER

DECLARING = f"""from benchmarks import Description
{DUAL_ENCODER}
    def describe(self):
        return Description(trained_on=("custom:toy",))
"""


def get_statuses(repository):
    return [entry.get_status(path) for entry in load_entries(repository.root) for path in entry.result_paths]


def test_verification_lapses_with_any_change(repository):
    assert get_statuses(repository.submit(DUAL_ENCODER)) == ["self-reported"]
    assert repository.run_command("verify", "mine").stdout.startswith("mine: verified on toy")
    entry = repository.entry
    assert entry.get_verification(entry.result_paths[0]).dataset == load_split(repository.data / "toy").fingerprint
    for file in entry.code_files + entry.result_files:
        content = file.read_bytes()
        file.write_bytes(content + b"\n")
        assert get_statuses(repository) == ["self-reported"], file
        file.write_bytes(content)
        assert get_statuses(repository) == ["verified"]
    (entry.directory / "more.py").touch()
    assert get_statuses(repository) == ["self-reported"]


@pytest.mark.parametrize(
    ("source", "benchmark", "options"),
    [
        (
            PAIR_SCORER.replace("return scores", "return 0.5 + 1e-5 * scores"),
            "toy",
            [],
        ),  # all within the check's tolerance
        (DUAL_ENCODER, "match", []),
        (DUAL_ENCODER, "retrieve", []),
        (PAIR_SCORER, "toy", ["--rerank", 6]),
        (RERANKER, "toy", ["--rerank", 6]),
    ],
    ids=["near ties", "match", "retrieve", "full gallery", "shortlist"],
)
def test_verify_stores_the_recomputed_scores_and_ranks(repository, source, benchmark, options):
    expected = repository.submit(source, *options, benchmark=benchmark).result
    predictions = expected.evidence
    rows = replace(predictions.rows, scores=np.sort(predictions.rows.scores)[:, ::-1].copy())
    queries = {name: replace(ranks, above=0 * ranks.above) for name, ranks in predictions.queries.items()}
    repository.forge_result(replace(predictions, rows=rows, queries=queries))
    assert repository.result.flat() != expected.flat()
    outcome = repository.run_command("verify", "mine")
    assert outcome.exit_code == 0 and "; submitted" in outcome.stdout, outcome.stdout
    actual = repository.result
    assert (actual.evidence.compute_digest(), actual.flat()) == (predictions.compute_digest(), expected.flat())
    assert actual.run.command == expected.run.command
    assert get_statuses(repository) == ["verified"] and repository.check()[0] == "spot-checked"


@pytest.mark.parametrize("claimed_format", [1, 2, 3])
def test_no_format_hides_training_data_or_cost(repository, claimed_format):
    expected = repository.submit(DECLARING).result
    repository.edit_result(lambda record: record["adapter"].update(trained_on=[], declarations=[{"kind": "none"}]))
    repository.edit_result(lambda record: record["run"].update(cpu_seconds=-1, hardware="abacus"))
    repository.edit_result(lambda record: record.update(format=claimed_format))
    assert "expected 'contaminated'" in repository.get_rejection()
    assert "level is contaminated; submitted" in repository.run_command("verify", "mine").stdout
    actual = repository.result
    assert (actual.format, actual.adapter) == (expected.format, expected.adapter)
    assert actual.run.hardware == expected.run.hardware and actual.run.cpu_seconds >= 0


def test_a_rejected_entry_keeps_its_submitted_result(repository):
    entry = repository.submit(PAIR_SCORER.replace("return scores", "return scores - scores.mean()")).entry
    contents = [file.read_bytes() for file in entry.result_files]
    outcome = repository.run_command("verify", "mine")
    assert outcome.exit_code == 1 and "depends on its batch" in outcome.stdout
    assert [file.read_bytes() for file in entry.result_files] == contents
    assert get_statuses(repository) == ["self-reported"]


@pytest.mark.parametrize("command", [["verify"], ["run", "--verify", "--benchmark", "toy"]])
def test_a_verification_recorded_during_another_one_stays(repository, monkeypatch, command):
    repository.submit(DUAL_ENCODER).run_command("new", "other")
    repository.run_command("run", "other", "--benchmark", "toy")
    compute_result = EntryRunner.compute_result

    def compute_after_other_entry(runner, benchmark):
        if runner.entry.name == "mine":
            repository.run_command(*command, "other")
        return compute_result(runner, benchmark)

    monkeypatch.setattr(EntryRunner, "compute_result", compute_after_other_entry)
    repository.run_command(*command, "mine")
    assert get_statuses(repository) == ["verified", "verified"]


def test_concurrent_first_runs_of_one_entry_are_both_verified(repository, monkeypatch):
    compute_result = EntryRunner.compute_result

    def compute_after_other_benchmark(runner, benchmark):
        if benchmark == "toy":
            repository.run_command("run", "mine", "--verify", "--benchmark", "match")  # pins the weights
        return compute_result(runner, benchmark)

    monkeypatch.setattr(EntryRunner, "compute_result", compute_after_other_benchmark)
    assert get_statuses(repository.submit(DUAL_ENCODER, "--verify")) == ["verified", "verified"]


def test_verify_on_another_build_keeps_every_verification(repository, tmp_path):
    repository.submit(DUAL_ENCODER, "--verify", "--benchmark", "match", "--benchmark", "retrieve")
    fingerprints = [Result.load(path).benchmark.fingerprint for path in repository.entry.result_paths]
    write_toy_dataset(tmp_path / "newer", rows=20)
    write_toy_dataset(tmp_path / "newer", TaskType.MATCH, name="match")
    outcome = replace(repository, data=tmp_path / "newer").run_command("verify", "mine")
    assert outcome.stdout.startswith("mine: verified on match\n")
    assert "toy: not runnable here" in outcome.stdout and "retrieve: not runnable here" in outcome.stdout
    assert get_statuses(repository) == ["verified"] * 3
    assert [Result.load(path).benchmark.fingerprint for path in repository.entry.result_paths] == fingerprints


def test_a_failing_verification_keeps_the_earlier_one(repository, monkeypatch):
    repository.submit("import os\nassert 'BROKEN' not in os.environ\n" + DUAL_ENCODER, "--verify")
    monkeypatch.setenv("BROKEN", "1")
    assert repository.run_command("verify", "mine").exit_code == 1
    assert get_statuses(repository) == ["verified"]


def test_a_hidden_file_among_the_results_is_code(repository):
    (path,) = repository.submit(DUAL_ENCODER, "--verify").entry.result_paths
    assert repository.entry.get_status(path) == "verified"
    (path.parent / ".model.py").touch()
    assert repository.entry.get_status(path) == "self-reported"


def test_a_maintainers_first_run_is_the_verification_and_uses_no_stored_answer(repository):
    assert (
        repository.submit(PAIR_SCORER + "    def get_cache_key(self): return 'constant'\n").result.run.computed["pairs"]
        > 0
    )
    computed = repository.result.run.computed
    repository.run_command("run", "mine", "--benchmark", "toy", "--verify")
    assert repository.result.run.computed == computed
    repository.run_command("run", "mine", "--benchmark", "match", "--benchmark", "retrieve", "--verify")
    assert [repository.entry.get_status(path) for path in repository.entry.result_paths] == ["verified"] * 3


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (PAIR_SCORER.replace("return scores", "return scores - scores.mean()"), "depends on its batch"),
        (PAIR_SCORER + "open(__file__ + '.txt', 'w').close()", "changed while it ran"),
    ],
)
def test_a_first_run_verifies_nothing_that_a_check_would_reject(repository, source, reason):
    with pytest.raises(SubmissionRejectedError, match=reason):
        repository.submit(source, "--verify")
    assert not (repository.root / "verified.json").exists()
