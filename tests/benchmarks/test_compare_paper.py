import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import evaluate
from benchmarks.adapter import Training
from benchmarks.comparison.disagreements import MAX_EXAMPLES, find_disagreements
from benchmarks.comparison.grouping import build_tables
from benchmarks.comparison.renaming import map_labels
from benchmarks.comparison.seeds import remove_seed
from benchmarks.reporting.failures import draw_page, save_failures
from benchmarks.reporting.latex import render_latex_table
from benchmarks.reporting.plot import find_sweeps
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError, NotFoundError
from tests.benchmarks.test_compare import make_named_split, make_result, replace_adapter_fields, run_compare


@pytest.fixture
def split(tmp_path):
    return make_named_split(tmp_path / "images", "toy")


@pytest.fixture
def seeds_dir(tmp_path, split):
    """A directory with three seeds of two methods on 24 rows."""
    for method, correct_counts in {"base": (5, 6, 7), "a tuned": (21, 21, 24)}.items():
        for seed, correct_count in enumerate(correct_counts):
            make_result(correct_count, split, f"{method} seed {seed}").save(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("random seed=12", "random"),
        ("ours (seed 1)", "ours"),
        ("ours (lr 3, Seed 1)", "ours (lr 3)"),
        ("clip RN50@ft_seed0.pt", "clip RN50@ft.pt"),
        ("clip RN50@runs/seed-3/last.pt", "clip RN50@runs/last.pt"),
        ("Seed1.5-VL", "Seed1.5-VL"),
        ("linseed 2", "linseed 2"),
    ],
)
def test_a_method_is_its_label_without_the_seed(label, expected):
    assert remove_seed(label) == expected


def test_seeds_are_not_a_sweep():
    assert find_sweeps([f"ft_seed{seed}.pt" for seed in range(3)]) == {}
    labels = [f"epoch {epoch} seed={seed}" for epoch in range(3) for seed in range(4)]
    assert list(find_sweeps(labels)) == [f"epoch N seed={seed}" for seed in range(4)]


def test_renames_allow_equals_signs_and_wildcards_and_the_first_applies():
    labels = ["clip layer=1", "clip [x]", "other"]
    names = map_labels(labels, ["clip layer=1=k=1", "clip *=B"], group_seeds=False)
    assert list(names.values()) == ["k=1", "B", "other"]


@pytest.mark.parametrize(
    "options", [["--rename", "base"], ["--rename", "absent=x"], ["--rename", "base*=x"], ["--baseline", "absent"]]
)
def test_an_invalid_label_option_is_an_error_that_lists_labels(seeds_dir, options):
    with pytest.raises(InvalidArgumentError, match="base seed 0"):
        run_compare(seeds_dir, *options)


def test_grouped_seeds_give_mean_sd_and_a_statement(seeds_dir):
    options = [seeds_dir, "--group-seeds", "--rename", "a tuned==Ours", "--baseline", "base", "--statements"]
    for layout in ([], ["--matrix"]):
        text = run_compare(*options, *layout)
        assert "25.00 ± 4.17" in text and "91.67 ± 7.22" in text and "base: 3; =Ours: 3" in text
        assert "=Ours is significantly better than base: +66.67" in text and "gains at least" in text
    assert "25.00 ± 4.17 [" in run_compare(*options, "--matrix", "--intervals")

    row = json.loads(run_compare(*options, "--format", "json"))[0]["lines"][1]
    assert row["metrics"]["accuracy"]["sd"] == pytest.approx(3**0.5 / 24)
    assert row["gaps"]["accuracy"]["low"] < row["lower_bounds"]["accuracy"] < 2 / 3
    _, record = csv.DictReader(run_compare(*options, "--matrix", "--format", "csv").splitlines())
    assert (record["model"], record["toy (synthetic) seeds"]) == ("'=Ours", "3")
    assert float(record["toy (synthetic) lower_bound"]) == pytest.approx(row["lower_bounds"]["accuracy"], abs=1e-6)
    assert float(next(csv.DictReader(run_compare(*options, "--format", "csv").splitlines()))["sd"]) == 0.0416667


def test_equal_models_get_the_exact_one_sided_bound(tmp_path, split):
    for name in "ab":
        make_result(9, split, name).save(tmp_path)
    assert f"loses at most {100 * (1 - 0.05 ** (1 / 24)):.2f} points" in run_compare(tmp_path, "--statements")


def test_a_baseline_label_applies_when_the_first_benchmark_lacks_it(tmp_path, split):
    make_result(9, make_named_split(tmp_path / "images", "first"), "a").save(tmp_path)
    for name in "ab":
        make_result(9, split, name).save(tmp_path)
    assert json.loads(run_compare(tmp_path, "--baseline", "b", "--matrix", "--format", "json"))["baseline"] == "b"


def test_a_method_has_the_most_severe_training_data_level_of_its_runs(tmp_path, split):
    make_result(9, split, "a seed 0").save(tmp_path)
    make_result(9, split, "a seed 1").with_trained_on(["toy"]).save(tmp_path)
    assert "Contaminated" in run_compare(tmp_path, "--group-seeds")


def test_runs_with_different_training_data_are_not_grouped(split):
    results = []
    for seed in range(2):
        training = Training(checkpoint="c", recipe="r", seed=seed, dataset="d", version="1", fingerprint=str(seed))
        results.append(replace_adapter_fields(make_result(9, split, f"a seed {seed}"), training=training))
    with pytest.raises(InvalidArgumentError):
        build_tables(results, group_seeds=True)


class AlphabeticalChooser:
    """Chooses the option whose text is the first or, if `is_reversed`, the last in sorted order."""

    def __init__(self, is_reversed):
        self.is_reversed = is_reversed

    def choose_captions(self, images, options):
        texts = [[caption.text for caption in captions] for captions in options]
        return [row.index(sorted(row, reverse=self.is_reversed)[0]) for row in texts]


def test_results_of_different_protocols_are_never_compared(tmp_path, split):
    evaluate("random", split, name="a seed 0").save(tmp_path)
    evaluate(AlphabeticalChooser(False), split, name="a seed 1", protocol="multiple-choice").save(tmp_path)
    columns = json.loads(run_compare(tmp_path, "--matrix", "--group-seeds", "--format", "json"))["columns"]
    assert sorted("multiple choice" in column["title"] for column in columns) == [False, True]
    assert [column["cells"]["a"]["seeds"] for column in columns] == [1, 1]
    with pytest.raises(InvalidArgumentError, match="protocol"):
        run_compare(tmp_path, "--failures", tmp_path / "failures.pdf")


def test_failures_apply_to_multiple_choice(tmp_path, split):
    results = [
        evaluate(AlphabeticalChooser(is_reversed), split, name=str(is_reversed), protocol="multiple-choice")
        for is_reversed in (False, True)
    ]
    first_count = sum(row.captions[0].text < row.captions[1].text for row in split.rows)
    disagreements = find_disagreements(build_tables(results), tmp_path)
    assert [entry.row_count for entry in disagreements] == [first_count, len(split.rows) - first_count]


def test_a_long_latex_table_is_not_split():
    assert render_latex_table([["model", "x"], *[["a", "1"]] * 90]).count(r"\begin{tabular}") == 1


def test_failures_are_the_rows_of_a_majority_of_seeds_up_to_the_limit(tmp_path, split):
    counts = {"a seed 0": 2, "a seed 1": 4, "a seed 2": 9, "b": 20}
    results = [make_result(count, split, name) for name, count in counts.items()]
    only_a, only_b = find_disagreements(build_tables(results, group_seeds=True), tmp_path)
    assert (only_a.row_count, only_b.correct_label, only_b.row_count, len(only_b.examples)) == (
        0,
        "b",
        16,
        MAX_EXAMPLES,
    )
    assert {example.id for example in only_b.examples} <= {row.id for row in split.rows[4:20]}
    with pytest.raises(InvalidArgumentError):
        find_disagreements(build_tables(results), tmp_path)


def test_failures_show_crops_and_treat_labels_as_text(tmp_path, split):
    rows = tuple(replace(row, images=tuple(image.crop((0, 0, 3, 2)) for image in row.images)) for row in split.rows)
    cropped = replace(split, rows=rows)
    results = [make_result(1, cropped, r"$\invalid{$"), make_result(0, cropped, "b")]
    disagreements = find_disagreements(build_tables(results), tmp_path)
    figure = draw_page(disagreements[0], disagreements[0].examples)
    assert np.array_equal(figure.axes[0].images[0].get_array(), rows[0].images[0].open())
    save_failures(disagreements, tmp_path / "failures.pdf")
    assert b"/Count 2" in (tmp_path / "failures.pdf").read_bytes()


@pytest.mark.parametrize("task_type", [TaskType.CHOOSE_IMAGE, TaskType.MATCH])
def test_failures_show_every_image_of_a_row(tmp_path, task_type):
    split = make_named_split(tmp_path, "toy", task_type)
    results = [evaluate("random", split, settings={"seed": seed}) for seed in range(2)]
    disagreement = max(find_disagreements(build_tables(results), tmp_path), key=lambda entry: entry.row_count)
    titles = [axes.get_title() for axes in draw_page(disagreement, disagreement.examples[:1]).axes]
    assert titles == (["pair 1", "pair 2"] if task_type is TaskType.MATCH else ["true", "false"])


def test_failures_without_the_dataset_name_the_data_option(seeds_dir):
    with pytest.raises(NotFoundError, match="--data"):
        run_compare(seeds_dir, "--group-seeds", "--failures", seeds_dir / "failures.pdf", "--data", seeds_dir)
