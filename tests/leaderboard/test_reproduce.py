from dataclasses import replace

import pytest

from benchmarks.estimates import Estimate
from leaderboard.experiments import Experiment, Model
from leaderboard.replication import ReplicationCheck, select_comparable
from leaderboard.reported import load_reported_values
from leaderboard.reproduce import report, running
from leaderboard.reproduce.__main__ import reproduce_papers
from tests.leaderboard.factories import make_hashed_rows, make_result, make_scores, write_entry
from tests.toy_data import write_toy_dataset


def make_concept_result(adapter, correct_count, trained_on=("laion",), **fields):
    """Return a result on 400 synthetic rows named vg-concept, of which the first `correct_count` are correct."""
    scores = make_scores([index < correct_count for index in range(400)])
    model = {"backbone": "ViT-B-32", "trained_on": trained_on}
    return make_result(adapter, make_hashed_rows(400, 400, 400), scores, model=model, name="vg-concept", **fields)


def get_comparable(*results):
    return select_comparable(
        (Experiment("vg-concept", Model(result.adapter.name, "ViT-B-32")), result) for result in results
    )


def render_page(entries, directory):
    reproduce_papers(page=directory / "results.md", committed=True, entries=entries)
    return (directory / "results.md").read_text(encoding="utf-8")


def find_line(page, prefix):
    return next(line for line in page.splitlines() if line.startswith(prefix))


@pytest.mark.parametrize(
    ("reported", "expected"), [(0.69, "measured higher"), (0.7, "within the interval"), (0.91, "measured lower")]
)
def test_the_verdict_compares_the_reported_value_with_the_interval(reported, expected):
    assert (
        ReplicationCheck(load_reported_values()[0], reported, Estimate(value=0.8, low=0.7, high=0.9)).verdict
        == expected
    )


def test_the_page_pairs_reported_and_measured_values_and_summarizes_those_not_run(tmp_path):
    leaky = make_concept_result("relationclip", 400, ("visual-genome",), settings={"localizer": "owlvit"})
    for name, result in {
        "plain": make_concept_result("clip", 200),
        "method": make_concept_result("relationclip", 328),
        "owl": leaky,
    }.items():
        write_entry(tmp_path, name, [result], adapter=result.adapter.name)
    page = render_page(tmp_path, tmp_path)
    assert find_line(page, "| clip ViT-B-32 | vg-concept | accuracy | 82.41 | 50.00 [").endswith("| measured lower |")
    assert find_line(page, "| relationclip ViT-B-32 | vg-concept | accuracy | 84.33 | 82.00 [").endswith("interval |")
    assert find_line(page, "| relationclip ViT-B-32 | vg-concept | accuracy | +1.92 | +32.00").endswith("higher |")
    assert find_line(page, "| method | +32.00 [")
    assert find_line(page, "| ↳ owl | +50.00 [").endswith("]† |")
    assert len(page.partition("### Not run")[2].strip().splitlines()) == 2 + 4


def test_the_page_has_every_verified_entry_and_no_other(site, tmp_path):
    page = render_page(site.entries, tmp_path)
    assert find_line(page, "| best | **90.00 [")
    assert find_line(page, "| tuned | **100.00 [").endswith("**‡ |")
    assert "| Entry | active, looking verbs (7 rows) | active, other verbs (1 rows) |" in page
    assert "| Entry | vg-concept, subject | vg-concept, verb | vg-concept, object |" in page
    assert "| Entry | coco-240, image→text R@1 |\n| --- | --: |\n| best | 75.00 [" in page
    assert "forged" not in page
    assert "<b id" not in page.replace(r"\<", "")


def test_the_page_is_written_with_no_entry_at_all(tmp_path):
    assert "No entry is verified yet." in render_page(tmp_path, tmp_path)


def test_neither_a_subset_nor_a_contaminated_result_is_compared_with_a_paper():
    assert (
        get_comparable(make_concept_result("clip", 200, subset=True), make_concept_result("clip", 200, ("vg-concept",)))
        == {}
    )


def test_a_value_beside_a_papers_has_its_training_data_mark(tmp_path):
    write_entry(tmp_path, "plain", [make_concept_result("clip", 200, ("coco",))], adapter="clip")
    assert "]† | measured lower |" in find_line(
        render_page(tmp_path, tmp_path), "| clip ViT-B-32 | vg-concept | accuracy"
    )


def test_a_new_score_that_differs_from_the_leaderboard_is_named():
    committed = get_comparable(make_concept_result("clip", 200), make_concept_result("relationclip", 328))
    new = get_comparable(make_concept_result("clip", 200), make_concept_result("relationclip", 327))
    assert list(report.compare_with_committed(new, committed)) == [
        "relationclip ViT-B-32 on vg-concept: 81.75 here, and 82.00 on the leaderboard.",
        "1 of the 2 runs that the leaderboard has on the same data give its scores.",
    ]


def test_it_runs_what_the_data_allows_and_repeats_no_work(tiny_backbone, tmp_path, capsys):
    name = write_toy_dataset(tmp_path, splits=("train", "validation", "test")).name
    tuned = Model("finetuned-clip", tiny_backbone, None, name, "default,epochs=1")
    planned = [Experiment(name, model) for model in (Model("clip", tiny_backbone), tuned)]
    planned.append(Experiment(name, replace(tuned, trained_on="lava")))
    experiments, first = zip(*running.run_experiments(planned, tmp_path, tmp_path / "out", "cpu"), strict=True)
    assert list(experiments) == planned[:2]
    assert [result.adapter.training and result.adapter.training.recipe for result in first] == [None, tuned.recipe]
    assert "skipped: lava" in capsys.readouterr().err
    second = [result for _, result in running.run_experiments(planned, tmp_path, tmp_path / "out", "cpu")]
    assert "Already trained" in capsys.readouterr().err
    assert [(result.metrics, result.run.computed) for result in second] == [(result.metrics, {}) for result in first]
