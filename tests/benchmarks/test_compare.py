import csv
import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from benchmarks import Result, evaluate
from benchmarks import compare as command
from benchmarks.comparison.comparisons import compare_results
from benchmarks.comparison.matrix import build_matrix
from benchmarks.reporting.catalogue import render_catalogue
from benchmarks.reporting.latex import render_latex_table
from benchmarks.reporting.plot import find_sweeps
from benchmarks.summary import summarize
from benchmarks.tables import Cell, make_natural_sort_key
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.writer import write_dataset
from datasets_build.utils.errors import InvalidArgumentError, InvalidFileError
from tests.toy_data import ColourEncoder, ColourPairScorer, make_toy_draft, make_toy_split, write_colour_image


def run_compare(*arguments):
    """Run the command with `arguments`, and return its standard output."""
    return CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_differences_are_paired_and_corrected_for_the_full_table(tmp_path):
    split = make_toy_split(tmp_path)
    results = [
        evaluate(ColourEncoder(), split),
        *(evaluate("random", split, settings={"seed": seed}) for seed in (1, 2)),
    ]
    (table,) = compare_results(results)
    assert [row.label for row in table.lines] == ["ColourEncoder", "random seed=1", "random seed=2"]
    differences = [row.gaps["accuracy"] for row in table.lines[1:]]
    assert [difference.value for difference in differences] == pytest.approx(
        [result.metrics["accuracy"].value - 1 for result in results[1:]]
    )
    smallest = min(differences, key=lambda difference: difference.p)
    assert smallest.p_holm == pytest.approx(min(1, 2 * smallest.p))


def test_a_result_does_not_differ_from_itself_in_another_row_order(tmp_path):
    split = make_toy_split(tmp_path)
    (table,) = compare_results([evaluate("random", split), evaluate("random", replace(split, rows=split.rows[::-1]))])
    difference = table.lines[1].gaps["accuracy"]
    assert (difference.value, difference.p, difference.p_holm) == (0, 1, 1) and difference.low == -difference.high < 0


def test_runs_on_different_rows_are_compared_on_shared_rows_without_recall(tmp_path):
    split = make_toy_split(tmp_path)
    changed_row = replace(split.rows[4], images=(write_colour_image(tmp_path, "red", 9), split.rows[4].images[1]))
    partial = replace(split, rows=(changed_row, *split.rows[5:]))
    (table,) = compare_results([evaluate("random", split), evaluate("random", partial)])
    assert (table.n, table.rows_left_out, table.lines[1].gaps["accuracy"].value) == (19, 5, 0)
    assert list(table.lines[0].metrics) == ["accuracy"]


def test_versions_subsets_and_galleries_are_never_ranked_together(tmp_path):
    split, gallery = make_toy_split(tmp_path), make_toy_split(tmp_path, TaskType.RETRIEVE)
    changed = [
        replace(split, info=split.info.model_copy(update=fields)) for fields in ({"version": "2"}, {"subset": True})
    ]
    splits = [split, *changed, gallery, replace(gallery, rows=gallery.rows[1:])]
    assert (
        len(compare_results([*(evaluate("random", variant) for variant in splits), evaluate("random", split, limit=9)]))
        == 6
    )


def test_names_are_escaped_in_every_format(tmp_path):
    split = make_toy_split(tmp_path / "images")
    adapter = ColourEncoder()
    adapter.name = "=1+1 | <b>\\input{x}\x1b[2J\n100%"
    evaluate(adapter, split).save(tmp_path)
    baseline = evaluate("random", split).save(tmp_path)
    table = {
        output_format: run_compare(tmp_path, "--baseline", baseline, "--format", output_format)
        for output_format in command.OutputFormat
    }
    assert json.loads(table["json"])[0]["baseline"] == "random" and len(json.loads(table["json"])[0]["lines"]) == 2
    assert list(csv.DictReader(table["csv"].splitlines()))[-1]["adapter"].startswith("'=1+1")
    assert r"\textbackslash{}input\{x\}" in table["latex"] and r"100\%" in table["latex"]
    assert r"\| \<b\>" in table["md"] and "\x1b" not in table["table"]


def test_a_corrupt_result_is_reported(tmp_path):
    path = evaluate("random", make_toy_split(tmp_path / "images")).save(tmp_path)
    path.with_suffix(".parquet").write_text("cut off")
    with pytest.raises(InvalidFileError, match=path.stem):
        run_compare(path)


def replace_adapter_fields(result, **fields):
    """Return a copy of `result` whose adapter record has `fields` replaced."""
    return result.model_copy(update={"adapter": result.adapter.model_copy(update=fields)})


def make_named_split(directory, name, task_type=TaskType.CHOOSE_CAPTION):
    """Return the test split of a toy dataset called `name`, with its images in `directory`."""
    return make_toy_draft(directory, task_type, name=name).get_splits()["test"]


def make_result(correct_count, split, name):
    """Return a result of the model `name` on independent rows of `split`, the first `correct_count` correct."""
    result = evaluate("random", split)
    scores = np.float32([[index < correct_count, 0.5] for index in range(result.n)])
    image_ids = [[str(index)] for index in range(result.n)]
    rows = replace(
        result.evidence.rows,
        scores=scores,
        source_images=image_ids,
        sentences=[[f"y{i}", f"n{i}"] for (i,) in image_ids],
    )
    evidence = replace(result.evidence, rows=rows)
    return replace_adapter_fields(
        result.model_copy(update=dict(summarize(evidence))), name=name, config={}
    ).with_evidence(evidence)


def test_a_repeat_with_by_counts_once(tmp_path):
    split = make_toy_split(tmp_path)
    results = [evaluate(ColourEncoder(), split), evaluate("random", split), evaluate("random", split, by="colour")]
    (table,) = compare_results(results)
    assert [row.label for row in table.lines] == ["ColourEncoder", "random"]
    assert table.lines[1].gaps["accuracy"].p_holm == table.lines[1].gaps["accuracy"].p


def test_results_of_other_code_or_other_predictions_never_share_a_label(tmp_path):
    split = make_named_split(tmp_path, "toy")
    codes = {3: "aaaaaaaa11", 4: "bbbbbbbb22", 5: "bbbbbbbb22"}
    (table,) = compare_results(
        [replace_adapter_fields(make_result(count, split, "Mine"), code=code) for count, code in codes.items()]
    )
    assert [row.label for row in table.lines] == [
        "Mine code=aaaaaaaa",
        "Mine code=bbbbbbbb",
        "Mine code=bbbbbbbb (2)",
    ]


def test_builds_that_share_no_rows_get_a_table_each(tmp_path):
    split = make_toy_split(tmp_path / "images")
    for rows in (split.rows[:12], split.rows[12:]):
        evaluate("random", replace(split, rows=rows)).save(tmp_path)
    titles = [line for line in run_compare(tmp_path).splitlines() if "12 rows" in line]
    assert len(set(titles)) == 2 and all("build" in title for title in titles)


@pytest.mark.parametrize("missing_suffix", [".json", ".parquet"])
def test_a_result_with_a_missing_file_is_reported_and_the_rest_are_compared(tmp_path, missing_suffix):
    split = make_toy_split(tmp_path / "images")
    evaluate(ColourEncoder(), split).save(tmp_path)
    path = evaluate("random", split).save(tmp_path)
    path.with_suffix(missing_suffix).unlink()
    (tmp_path / "notes.json").write_text("{}")
    outcome = CliRunner().invoke(command.app, [str(tmp_path)])
    assert outcome.exit_code == 1 and "ColourEncoder" in outcome.stdout
    assert path.stem in str(outcome.exception) and "notes" not in str(outcome.exception)


def test_types_are_tested_as_a_family_of_separate_tests(tmp_path):
    split = make_named_split(tmp_path, "toy")
    (table,) = compare_results([make_result(0, split, "a"), make_result(22, split, "b")])
    differences = table.lines[1].type_gaps
    assert {name: difference.value for name, difference in differences.items()} == {
        "object": 7 / 8,
        "subject": 1,
        "verb": 7 / 8,
    }
    assert differences["verb"].p == pytest.approx(2 / 2**7)
    assert [difference.p_holm for difference in differences.values()] == pytest.approx([3 * 2 / 2**7] * 3)


@pytest.fixture
def results_dir(tmp_path):
    """A directory with three models on two benchmarks. The best on the second is contaminated."""
    one, two = (make_named_split(tmp_path / "images", name) for name in ("one", "two"))
    make_result(10, one, "a base").save(tmp_path)
    make_result(10, two, "a base").save(tmp_path)
    make_result(16, one, "b tuned").save(tmp_path)  # six wins: p = 0.031 alone, but not once it is corrected
    make_result(15, two, "b tuned").with_trained_on(["two/train"]).save(tmp_path)
    make_result(24, two, "c leaky").with_trained_on(["two"]).save(tmp_path)
    return tmp_path


def test_the_matrix_marks_the_best_that_is_not_contaminated_and_corrects_over_every_cell(results_dir):
    markdown = run_compare(results_dir, "--matrix", "--format", "md")
    assert markdown.splitlines()[:6] == [
        "| model | one (synthetic) | two (synthetic) |",
        "| --- | --: | --: |",
        "| a base | 41.67 | 41.67 |",
        "| b tuned | **66.67** | **62.50**‡ |",
        "| c leaky | – | 100.00\\*\N{MULTIPLICATION SIGN} |",
        "| chance | 50.00 | 50.00 |",
    ]
    assert "two (synthetic): the best with clean training data is a base." in markdown
    first = json.loads(run_compare(results_dir, "--matrix", "--format", "json"))["columns"][0]["cells"]["b tuned"]
    assert (first["best"], first["gap"]["p"], first["gap"]["p_holm"]) == (
        True,
        pytest.approx(1 / 32),
        pytest.approx(1 / 16),
    )
    csv_rows = list(csv.DictReader(run_compare(results_dir, "--matrix", "--format", "csv").splitlines()))
    assert csv_rows[2]["two (synthetic) marks"].startswith("significant; contaminated: ")
    assert r"\textbf{66.67}" in run_compare(results_dir, "--matrix", "--format", "latex")
    assert "[66.67]" in run_compare(results_dir, "--matrix")


def render_every_format(directory):
    """Return each format of `compare`, with and without --matrix, and the text of the plot."""
    options = [
        ["--format", output_format, *matrix] for output_format in command.OutputFormat for matrix in ([], ["--matrix"])
    ]
    outputs = [run_compare(directory, *arguments) for arguments in options]
    run_compare(directory, "--plot", directory / "plot.svg")
    return [*outputs, " ".join(re.findall("<!-- (.*) -->", (directory / "plot.svg").read_text(encoding="utf-8")))]


def test_every_format_shows_the_training_data_level(results_dir):
    for output in render_every_format(results_dir):
        assert all(level in output.lower() for level in ("clean", "train split", "contaminated"))


def test_every_format_states_the_rows_left_out(tmp_path):
    split = make_named_split(tmp_path / "images", "toy")
    make_result(7, split, "full").save(tmp_path)
    make_result(7, replace(split, rows=split.rows[:7]), "partial").save(tmp_path)
    for output in render_every_format(tmp_path):
        assert re.search(r'7 rows \(17 more are not|"rows_left_out": 17|,7,17$', output, re.MULTILINE), output


@pytest.mark.parametrize("metric", ["accuracy", "accuracy_ties_half"])
def test_clip_does_not_beat_a_control_that_ties(metric):
    submissions = Path(__file__).parents[2] / "submissions"
    patterns = ("*/results/bla-roles-bag-of-words-ViT-B-32-*.json", "*/results/bla-roles-clip-ViT-B-32-*.json")
    results = [Result.load(next(submissions.glob(pattern))) for pattern in patterns]
    (table,) = compare_results(results, metrics=[metric])
    difference = table.lines[1].gaps[metric]
    assert difference.value == pytest.approx(112 / 252 - 1 / 2) and not difference.significant
    assert table.lines[0].metrics["accuracy"].value == pytest.approx(2 / 252)
    assert table.lines[1].metrics["accuracy"] == summarize(results[1].evidence).metrics["accuracy"]
    control, clip = build_matrix([table]).columns[0].cells.values()
    assert (control.value, control.best, clip.best) == (pytest.approx(0.5), True, False)


def test_a_requested_metric_is_tested_or_reported_as_missing(tmp_path, caplog):
    splits = [make_named_split(tmp_path, "pairs", TaskType.MATCH), make_named_split(tmp_path, "plain")]
    results = [evaluate("random", split) for split in splits]
    tables = compare_results(results, metrics=["group_score"])
    assert [(t.tested, t.missing_metrics) for t in tables] == [(["group_score"], []), (["accuracy"], ["group_score"])]
    assert "group_score is not tested on plain" in caplog.text
    assert [table.tested for table in compare_results(results, metrics=["accuracy_ties_half"])] == [
        ["accuracy_ties_half"]
    ] * 2
    with pytest.raises(InvalidArgumentError, match="accuracy, text_score"):
        compare_results(results, metrics=["grup_score"])
    split = make_toy_split(tmp_path)
    with pytest.raises(InvalidArgumentError, match="text_to_image_recall@1"):
        compare_results(
            [evaluate(ColourEncoder(), split), evaluate(ColourPairScorer(), split)], metrics=["text_to_image_recall@1"]
        )


def test_builds_that_give_rows_other_types_get_a_table_each(tmp_path):
    split = make_named_split(tmp_path, "toy")
    retyped = replace(split, rows=(replace(split.rows[0], type="other"), *split.rows[1:]))
    tables = compare_results([make_result(9, split, "a"), make_result(9, retyped, "b")])
    assert [[row.label for row in table.lines] for table in tables] == [["a"], ["b"]]


def test_a_row_of_the_matrix_never_holds_two_models(tmp_path):
    one, two = (make_named_split(tmp_path, name) for name in ("one", "two"))
    results = []
    for run_id, split, count in (("epoch 1", one, 24), ("epoch 2", one, 0), ("epoch 2", two, 0)):
        result = replace_adapter_fields(make_result(count, split, "Mine"), code="aaaaaaaa")
        results.append(result.model_copy(update={"run": result.run.model_copy(update={"id": run_id})}))
    columns = build_matrix(compare_results(results)).columns
    values = [{model: cell.value for model, cell in column.cells.items()} for column in columns]
    assert values == [{"Mine": 1, "Mine (2)": 0}, {"Mine (2)": 0}]


def test_the_catalogue_separates_the_longest_name_from_its_status(tmp_path):
    name = "a-benchmark-with-a-very-long-name"
    write_dataset(make_toy_draft(tmp_path / "images", name=name), tmp_path)
    assert f"  {name}  built" in render_catalogue(tmp_path)


def test_a_sweep_is_sorted_by_its_numbers_and_drawn(tmp_path):
    split = make_named_split(tmp_path / "images", "toy")
    for epoch in (10, 2, 1):
        make_result(10 + epoch, split, f"epoch {epoch} $x^{{$").save(tmp_path)
    table = json.loads(run_compare(tmp_path, "--matrix", "--format", "json", "--plot", tmp_path / "new" / "sweep.png"))
    assert [model.split()[1] for model in table["models"]] == ["1", "2", "10"]
    assert [column["type"] for column in table["columns"]] == [None, "object", "subject", "verb"]
    assert (tmp_path / "new" / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert sorted(["w=0.5", "w=10", "w=0.25", "w=2"], key=make_natural_sort_key) == ["w=0.25", "w=0.5", "w=2", "w=10"]
    with pytest.raises(InvalidArgumentError, match=r"\.pdf, \.png, \.svg"):
        run_compare(tmp_path, "--plot", "sweep.docx")


def test_a_sweep_is_three_labels_or_more_that_differ_in_one_number():
    models = [f"ViT-B-32@epoch_{n}.pt lr={lr}" for lr in (1, 2) for n in (1, 2, 10)] + ["ViT-B-16", "ViT-B-32"]
    actual = {name: [x for x, _ in points] for name, points in find_sweeps(models).items()}
    assert actual == {"ViT-B-32@epoch_N.pt lr=1": [1, 2, 10], "ViT-B-32@epoch_N.pt lr=2": [1, 2, 10]}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("layer=-3 layer=-2 layer=1", [[-3, -2, 1]]),
        ("weight=.1 weight=.25 weight=1.0", [[0.1, 0.25, 1]]),
        ("lr=1E-5 lr=1e-4 lr=1e2", [[1e-5, 1e-4, 100]]),
        ("epoch-1 epoch-2 epoch-10", [[1, 2, 10]]),
        ("model.1.pt model.2.pt model.10.pt", [[1, 2, 10]]),
        ("v1.8 v1.9 v1.11", []),
        ("release=1.8 release=1.9 release=1.10", []),
        ("0.1.8 0.1.9 0.1.10", []),
    ],
)
def test_a_sweep_is_drawn_at_the_values_of_its_numbers(labels, expected):
    assert [[x for x, _ in points] for points in find_sweeps(labels.split()).values()] == expected


def test_a_long_latex_label_wraps_and_keeps_its_value_on_the_first_line():
    assert f"{'a' * 40} & 1 \\\\\n... {'b' * 40} \\\\\n" in render_latex_table(
        [["model", "x"], [f"{'a' * 40} {'b' * 40}", "1"]]
    )


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{booktabs,graphicx}"])
def test_latex_compiles_and_fits_a_plain_article(results_dir, preamble):
    names = ["W" * 60, "m" * 45, "/a/long_path/" * 9, "猫 é ß 😀 ~^\\{#&%", "[x] *y", "OOO@@@+++===" * 4]
    wide = [["model", *(names[n % 6][: 3 + 2 * n] for n in range(30))]]
    wide += [[names[n % 6], *[Cell("100.00", True, "*†"), "-10.00 [-12.0, -8.0]"] * 15] for n in range(90)]
    tables = [
        render_latex_table(wide),
        run_compare(results_dir, "--format", "latex"),
        run_compare(results_dir, "--matrix", "--format", "latex"),
    ]
    page = "\n\n".join([rf"\documentclass{{article}}{preamble}\begin{{document}}", *tables, r"\end{document}"])
    (results_dir / "paper.tex").write_text(page, encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=results_dir, capture_output=True, check=False
    )
    assert process.returncode == 0 and b"Overfull" not in process.stdout, process.stdout.decode(errors="replace")
