from dataclasses import replace

import numpy as np
import pytest

from benchmarks import evaluate
from benchmarks.predictions import RowPredictions
from benchmarks.registry import ConfiguredAdapter, build_adapter
from datasets_build.resolve import load_split
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.writer import write_dataset
from submissions._tools import result_checks, spot_check
from submissions._tools.outcomes import SubmissionRejectedError
from submissions._tools.scorer import UncachedScorer
from tests.toy_data import make_toy_draft, write_toy_dataset
from tests.toy_entries import DUAL_ENCODER, PAIR_SCORER, RERANKER


def replace_columns(predictions, **columns):
    return replace(predictions, rows=replace(predictions.rows, **columns))


def drop_rows(predictions, count):
    return replace(
        predictions,
        rows=RowPredictions(**{name: column[count:] for name, column in vars(predictions.rows).items()}),
    )


@pytest.mark.parametrize("shape", [shape for shape in TaskType if shape is not TaskType.CLASSIFY])
@pytest.mark.parametrize(
    "source", [None, DUAL_ENCODER, PAIR_SCORER, RERANKER], ids=["template", "dual", "pairs", "reranker"]
)
def test_an_honest_entry_is_spot_checked(repository, source, shape):
    options = ["--rerank", 6] if source is RERANKER else []
    verdict, reasons = repository.submit(source, *options, benchmark=shape.value).check()
    assert verdict == "spot-checked", reasons
    assert ("24 of 24 rows" in reasons) == (shape is not TaskType.RETRIEVE)


@pytest.mark.parametrize("source", [DUAL_ENCODER, PAIR_SCORER], ids=["dual", "pairs"])
def test_rows_of_any_size_are_checked(repository, source):
    assert repository.submit(source, benchmark="wide").check() == (
        "spot-checked",
        "  wide: spot-checked. Recomputed 12 of 12 rows.\n",
    )
    repository.forge_result(replace_columns(repository.result.evidence, true_count=[1] * 12))
    assert "other images or captions" in repository.get_rejection()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda record: record["metrics"]["accuracy"].update(value=0.99), "metrics.accuracy.value is 0.99"),
        (
            lambda record: record["by_type"]["verb"]["metrics"]["accuracy"].update(low=0.9),
            "by_type.verb.metrics.accuracy.low",
        ),
        (lambda record: record["by_type"].pop("verb"), "by_type.verb.n is None"),
        (lambda record: record["metrics"].update(extra=record["metrics"]["accuracy"]), "metrics.extra"),
        (lambda record: record["benchmark"].update(version="2.0.0"), "benchmark.version is 2.0.0"),
        (lambda record: record["benchmark"].update(fingerprint="0" * 64), "benchmark.fingerprint is 0000"),
        (lambda record: record["benchmark"].update(synthetic=False), "synthetic"),
        (lambda record: record["benchmark"].update(name="../toy"), "not the name of a benchmark"),
        (lambda record: record["benchmark"]["gallery"].update(text_to_image=5000), "benchmark.gallery"),
        (lambda record: record["adapter"].update(backbone="RN50"), "adapter.backbone is 'RN50'"),
        (lambda record: record["run"]["command"].append("; echo"), "command"),
        (lambda record: record["benchmark"].update(fingerprint="0" * 64, subset=True), "benchmark.subset"),
        (lambda record: record.pop("run"), "not a result"),
    ],
)
def test_an_edited_record_is_rejected(repository, change, reason):
    repository.submit(DUAL_ENCODER).edit_result(change)
    assert reason in repository.get_rejection()


@pytest.mark.parametrize(
    ("forgery", "reason"),
    [
        (
            lambda predictions: replace_columns(predictions, scores=np.sort(predictions.rows.scores)[:, ::-1].copy()),
            "per-row scores are edited",
        ),
        (
            lambda predictions: replace_columns(predictions, scores=predictions.rows.scores / 2),
            "per-row scores are edited",
        ),
        (lambda predictions: drop_rows(predictions, 3), "3 of the 30 rows are missing"),
        (lambda predictions: replace_columns(predictions, type=predictions.rows.type[::-1]), "(type, group)"),
        (lambda predictions: replace_columns(predictions, images=predictions.rows.images[::-1]), "other images"),
        (
            lambda predictions: replace(predictions, queries={"text_to_image": predictions.queries["text_to_image"]}),
            "both directions",
        ),
    ],
)
def test_forged_predictions_are_rejected_although_the_metrics_match_them(repository, forgery, reason):
    repository.submit(DUAL_ENCODER).forge_result(forgery(repository.result.evidence))
    assert reason in repository.get_rejection("--seconds", 0)


def test_ties_nudged_within_the_tolerance_are_rejected(repository):
    blind = PAIR_SCORER.replace("np.asarray(image).mean()", "1")
    scores = repository.submit(blind).result.evidence.rows.scores.copy()
    scores[:, 0] += 1e-6
    repository.forge_result(replace_columns(repository.result.evidence, scores=scores))
    assert "30 of 30 sampled rows are correct by the stored scores, and 0 by" in repository.get_rejection()


@pytest.mark.parametrize(
    ("image_count", "amount", "verdict"), [(2, 3e-3, "spot-checked"), (3, 3e-3, "rejected"), (1, 0.05, "rejected")]
)
def test_all_scores_of_a_few_images_may_differ_slightly(repository, monkeypatch, image_count, amount, verdict):
    predictions = repository.submit(PAIR_SCORER).result.evidence
    monkeypatch.setattr(spot_check, "IMAGES_PER_OUTLIER", len(np.unique(predictions.rows.images)) // 2)
    is_outlier = np.isin(predictions.rows.images, np.unique(predictions.rows.images)[:image_count])
    repository.forge_result(
        replace_columns(predictions, scores=predictions.rows.scores + np.float32(amount) * is_outlier)
    )
    assert repository.check()[0] == verdict


def test_scores_shrunk_into_the_tolerance_are_still_compared(repository):
    predictions = repository.submit(PAIR_SCORER.replace("return scores", "return scores * 1e-9")).result.evidence
    assert repository.check()[0] == "spot-checked"
    repository.forge_result(replace_columns(predictions, scores=predictions.rows.scores / 2))
    assert "edited" in repository.get_rejection()


def test_a_limit_run_is_rejected_whatever_it_calls_itself(repository, monkeypatch):
    (full_path,) = repository.submit(DUAL_ENCODER).entry.result_paths
    command = repository.result.run.command
    monkeypatch.chdir(repository.home)
    full_path.unlink(), full_path.with_suffix(".parquet").unlink()
    evaluate(command[1], "toy", data=repository.data, limit=10, progress=False).save(full_path.parent)
    assert "--limit" in repository.get_rejection()
    repository.edit_result(lambda record: record["benchmark"].update(limit=None, seed=None, subset=False, coverage=1.0))
    repository.edit_result(lambda record: record["run"].update(command=command))
    assert "20 of the 30 rows are missing" in repository.get_rejection()


def test_a_multiple_choice_result_of_a_pair_score_entry_is_rejected(repository):
    repository.submit(DUAL_ENCODER)
    repository.edit_result(lambda record: record["benchmark"].update(protocol="multiple-choice"))
    assert "--protocol multiple-choice" in repository.get_rejection()


def test_a_real_run_on_an_older_version_is_rejected(repository, tmp_path):
    draft = make_toy_draft(tmp_path / "images")
    write_dataset(replace(draft, info=draft.info.model_copy(update={"version": "0.9.0"})), tmp_path / "old")
    replace(repository, data=tmp_path / "old").submit(DUAL_ENCODER)
    assert "benchmark.version is 0.9.0" in repository.get_rejection()


def test_with_dead_links_the_shared_rows_are_checked_but_not_verified(repository, tmp_path):
    draft = make_toy_draft(tmp_path / "images", rows=30)
    for name, rows in ("submitter", draft.rows[1:]), ("local", draft.rows[:-2]):
        write_dataset(replace(draft, rows=rows, full_rows={"test": 30}), tmp_path / name)
    replace(repository, data=tmp_path / "submitter").submit(DUAL_ENCODER)
    local = replace(repository, data=tmp_path / "local")
    assert local.check() == ("spot-checked", "  toy: spot-checked. Recomputed 27 of 29 rows.\n")
    assert local.run_command("verify", "mine").exit_code == 1


def test_the_sample_differs_each_time_whatever_the_adapter_seeds(repository, monkeypatch):
    repository.submit(
        "import random\nrandom.seed(0)\n" + PAIR_SCORER.replace("return scores", "random.seed(0); return scores")
    )
    samples, scores = [], UncachedScorer.score_pairs
    monkeypatch.setattr(spot_check, "MIN_ROWS", 2)
    monkeypatch.setattr(
        UncachedScorer, "score_pairs", lambda self, pairs: samples.append(frozenset(pairs)) or scores(self, pairs)
    )
    for _ in range(5):
        assert repository.check("--seconds", 0)[0] == "spot-checked"
    assert len(set(samples)) > 1


def test_a_check_bypasses_the_cache(repository, monkeypatch):
    source = "import os\n" + PAIR_SCORER.replace("return scores", "return scores * int(os.environ['SIGN'])")
    monkeypatch.setenv("SIGN", "1")
    repository.submit(source + "    def get_cache_key(self): return 'constant'\n")
    monkeypatch.setenv("SIGN", "-1")
    assert "edited or stale" in repository.get_rejection()


def test_a_pair_with_two_scores_is_rejected_without_a_model(tmp_path):
    split = load_split(write_toy_dataset(tmp_path, rows=61))  # the last row repeats the first
    result = evaluate(ConfiguredAdapter(build_adapter("random", {}).adapter), split, progress=False)
    result_checks.check_against_dataset(result, split)
    result.evidence.rows.scores[60, 0] += 0.5
    with pytest.raises(SubmissionRejectedError, match="test-60"):
        result_checks.check_against_dataset(result, split)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"api_keys": ["ABSENT_KEY"]}, "the variable ABSENT_KEY"),
        ({"requirements": ["numpy<1", "pytest"]}, "needs the package numpy<1."),
        ({"needs_gpu": True}, "a GPU"),
    ],
)
def test_a_missing_requirement_is_not_runnable_but_metrics_are_still_checked(repository, monkeypatch, fields, reason):
    monkeypatch.setattr("torch.accelerator.is_available", lambda: False)
    repository.submit().set_fields(**fields)
    verdict, reasons = repository.check()
    assert verdict == "not runnable here" and reason in reasons
    repository.edit_result(lambda record: record["metrics"]["accuracy"].update(value=0.99))
    assert "0.99" in repository.get_rejection()


def test_a_missing_dataset_or_checkpoint_is_not_runnable(repository, tmp_path):
    repository.run_command("new", "mine", "--train-command", "python train.py")
    directory = repository.root / "mine"
    (directory / "adapter.py").write_text(
        DUAL_ENCODER + "    def __init__(self, checkpoint): open(checkpoint).close()\n"
    )
    with (directory / "submission.toml").open("a") as file:
        file.write('checkpoint = "trained.pt"\n')
    (repository.home / "trained.pt").touch()
    repository.run_command("run", "mine", "--benchmark", "toy")
    assert repository.check()[0] == "spot-checked"
    verdict, reasons = replace(repository, data=tmp_path).check()
    assert verdict == "not runnable here" and "toy is not built" in reasons
    (repository.home / "trained.pt").unlink()
    verdict, reasons = repository.check()
    assert verdict == "not runnable here" and "train it: python train.py" in reasons


@pytest.mark.parametrize("source", ["raise SystemExit(0)", "import undeclared_package", "1 / 0", "def ("])
def test_an_adapter_that_fails_or_exits_is_rejected(repository, source):
    (repository.submit().entry.directory / "adapter.py").write_text(source)
    assert repository.get_rejection().startswith("  adapter: rejected")
