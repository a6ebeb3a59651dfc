import csv
from dataclasses import replace

import pytest

from datasets_build.storage.writer import write_dataset
from leaderboard.site import render_site
from tests.toy_entries import DUAL_ENCODER, PAIR_SCORER, Repository
from tests.toy_pairs import make_paired_draft


@pytest.fixture
def repository(tmp_path):
    data_directory = tmp_path / "data"
    write_dataset(make_paired_draft(data_directory / ".images"), data_directory)
    return Repository(tmp_path / "clone", data_directory)


@pytest.mark.parametrize("source", [PAIR_SCORER, DUAL_ENCODER], ids=["pair scorer", "dual encoder"])
def test_paired_result_is_verified_and_ranked_by_its_weighted_accuracy(repository, source, tmp_path):
    repository.submit(source, benchmark="paired")
    verdict, reasons = repository.check()
    assert verdict != "rejected", reasons
    assert repository.run_command("verify", "mine").stdout.startswith("mine: verified on paired")
    result = repository.result
    (board,) = render_site(tmp_path / "site", data_directory=repository.data, entries_root=repository.root)
    accuracy = result.metrics["accuracy"]
    assert accuracy.value != pytest.approx(result.metrics["unweighted_accuracy"].value)
    for ranking in board.ranking, board.select_rows("all", lambda *_: True).ranking:
        assert ranking.entries[0].tie_adjusted.model_dump() == pytest.approx(accuracy.model_dump())

    (csv_path,) = (tmp_path / "site").rglob("leaderboard.csv")
    (record,) = csv.DictReader(csv_path.read_text().splitlines())
    expected = accuracy, result.metrics["summed_margin"], result.breakdowns["ages"]["same"].metrics["accuracy"]
    actual = [float(record[name]) for name in ("accuracy", "summed_margin", "accuracy_ages_same")]
    assert actual == pytest.approx([estimate.value for estimate in expected], abs=1e-6)
    page = csv_path.with_name("index.html").read_text()
    assert all(text in page for text in ("summed margin", "ages = same", "6 rows, unweighted", "Rows are weighted"))


def test_edited_design_labels_are_rejected(repository):
    predictions = repository.submit(PAIR_SCORER, benchmark="paired").result.evidence
    labels = [[pair, "feed", *others] for pair, _, *others in predictions.rows.labels]
    repository.forge_result(replace(predictions, rows=replace(predictions.rows, labels=labels)))
    assert "other design labels" in repository.get_rejection()
