"""The role probes and multiple choice on the front page, and the boards behind its figures."""

import csv
import html
import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.predictions import Predictions, RowPredictions, ScoringRules
from benchmarks.summary import summarize
from datasets_build.builders import CORE_SUITE, ROLE_DATASETS, load_builder
from datasets_build.schema.manifest import TaskType
from leaderboard.boards import make_boards
from leaderboard.overview import group_rows_by_section
from leaderboard.questions import QUESTIONS
from leaderboard.runs import Section, load_runs
from leaderboard.site import render_site
from tests.leaderboard.factories import get_row_columns, make_hashed_rows, make_result, make_scores, write_entry
from tests.toy_pairs import DESIGN, make_paired_draft, make_paired_predictions

# The weights are 1/4, 1/4, 1/4, 3/4, 1/2 and 1/2, which sum to 5/2.
PHOTOGRAPHS = (
    ("feed", "larger", "same-age"),
    ("feed", "larger", "older-agent"),
    ("feed", "larger", "older-agent"),
    ("feed", "smaller", "same-age"),
    ("watch", "larger", "older-agent"),
    ("watch", "smaller", "same-age"),
)


def attach_predictions(result, predictions, **benchmark_fields):
    """Return `result` with `predictions` and their metrics, and with `benchmark_fields` changed."""
    fields = dict(summarize(predictions)) | {"benchmark": result.benchmark.model_copy(update=benchmark_fields)}
    return result.model_copy(update=fields).with_evidence(predictions)


def make_role_result(directory, name, correct_photographs, **fields):
    """Return a result on the synthetic dataset `name` that is correct on both rows of `correct_photographs`."""
    split = make_paired_draft(directory, PHOTOGRAPHS).get_splits()["test"]
    design = load_builder(name).INFO.design if name.endswith("control") else DESIGN
    scores = make_scores(index // 2 in correct_photographs for index in range(len(split.rows)))
    rows = RowPredictions.from_rows(split.rows, [None] * len(scores), scores, design)
    fields |= {"name": name, "shape": TaskType.CHOOSE_CAPTION, "synthetic": False}
    result = make_result("model", get_row_columns(split), scores, **fields)
    return attach_predictions(result, Predictions(TaskType.CHOOSE_CAPTION, rows, rules=ScoringRules(design=design)))


def find_element(page, tag, attribute):
    """Return the HTML of the first element of `page` with the name `tag` and the text `attribute` in its start tag."""
    return re.search(rf"<{tag} [^>]*{attribute}.*?</{tag}>", page, re.DOTALL)[0]


def get_cell_texts(row):
    """Return the text of each score cell in the HTML `row`."""
    cells = re.findall(r'<td class="score[^>]*>(.*?)</td>', row, re.DOTALL)
    return [" ".join(html.unescape(re.sub("<[^>]+>", " ", cell)).split()) for cell in cells]


@pytest.fixture(scope="module")
def role_site(tmp_path_factory):
    """A site with one entry on the four role datasets, which declares training on COCO."""
    directory = tmp_path_factory.mktemp("roles")
    correct_by_name = dict(zip(ROLE_DATASETS, [{0, 1, 2, 3}, {4, 5}, {0, 1, 2}, {0, 1, 2, 3, 4}], strict=True))
    results = [
        make_role_result(directory / "images", name, correct, model={"trained_on": ("coco",)})
        for name, correct in correct_by_name.items()
    ]
    write_entry(directory / "entries", "model", results)
    render_site(directory / "site", data_directory=directory, entries_root=directory / "entries")
    return directory / "site"


def test_each_probe_stands_beside_its_control_with_its_weighted_accuracy_and_level(role_site):
    table = find_element((role_site / "index.html").read_text(encoding="utf-8"), "table", "questions-table")
    assert re.findall('data-column="(.*?)"', table)[1:] == ["Position", "Position control", "Focus", "Focus control"]
    cells = get_cell_texts(find_element(table, "tr", 'data-key="model"'))
    assert [cell.split()[:2] for cell in cells] == [["60.0", "†"], ["50.0", "†"], ["40.0", "†"], ["83.3", "†"]]


def test_the_shortcut_rules_are_scored_with_the_headlines_weights(role_site):
    front = (role_site / "index.html").read_text(encoding="utf-8")
    size_row, age_row = re.findall(r'<tr class="rule">.*?</tr>', front, re.DOTALL)
    assert [cell.split()[0] for cell in get_cell_texts(size_row)] == ["50.0", "–", "50.0", "–"]
    # The older one acts in photographs of total weight 1, and the rule guesses in the others: (1 + 1.5 / 2) / 2.5.
    assert [cell.split()[0] for cell in get_cell_texts(age_row)] == ["70.0", "–", "70.0", "–"]
    table_page = (role_site / "benchmarks/roles-focus-1-0-0-test/index.html").read_text(encoding="utf-8")
    assert "“the older one acts” gets <b>70.0%</b>" in table_page
    assert "model-labelled" in find_element(table_page, "p", 'id="caveat"')


@pytest.mark.parametrize(("correct_count", "is_named"), [(225, True), (300, False)])
def test_a_lead_that_a_shortcut_rule_could_give_says_so(tmp_path, correct_count, is_named):
    photographs = [("feed", size, ages) for size in ("larger", "smaller") for ages in ("older-agent", "same-age")] * 75
    margins = [[1, 1] if index < correct_count else [-1, -1] for index in range(300)]
    result = make_result("model", make_hashed_rows(2), make_scores([True] * 2), shape=TaskType.CHOOSE_CAPTION)
    write_entry(tmp_path, "model", [attach_predictions(result, make_paired_predictions(margins, photographs))])
    (board,) = make_boards(load_runs(root=tmp_path))
    assert board.ranking.verdict.endswith("But a shortcut, “the older one acts”, scores 75.0%.") == is_named


def test_the_third_question_has_only_role_probes_whose_photographs_are_never_shown(role_site):
    names = {name for probe in QUESTIONS[2].probes for name in (probe.benchmark, probe.control)}
    assert names == set(ROLE_DATASETS) <= set(CORE_SUITE)
    assert {load_builder(name).INFO.republish for name in names} == {"annotations"}
    assert 'id="unbuilt"' not in (role_site / "index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("site_name", ["site", "role_site"])
def test_every_linked_figure_is_on_the_page_that_it_leads_to(request, site_name):
    directory = request.getfixturevalue(site_name)
    directory = directory.out if site_name == "site" else directory
    front = (directory / "index.html").read_text(encoding="utf-8")
    figures = re.findall(r'<a (?:class="figure" tabindex="-1" )?href="([^"#]+)[^>]*>(?:<b[^>]*>)?([\d.]+)[%<]', front)
    assert len(figures) > len(re.findall(r'<td class="score [^>]*data-sort="\d', front)) > 0
    for path, figure in figures:
        with (directory / path).with_name("leaderboard.csv").open(encoding="utf-8") as file:
            records = list(csv.DictReader(file))
        scores = [record.get("accuracy") or record["text_to_image_recall@1"] for record in records]
        is_exported = figure in [f"{100 * float(score):.1f}" for score in scores]
        assert is_exported or f"gets <b>{figure}%</b>" in (directory / path).read_text(encoding="utf-8"), path


@pytest.mark.parametrize(("correct_count", "expected"), [(10, {"base": ["other"]}), (40, {"base": [], "other": []})])
def test_a_checkpoint_for_later_columns_nests_under_its_method_unless_it_leads(tmp_path, correct_count, expected):
    def make_trained_result(checkpoint, benchmark, count):
        scores = make_scores(index < count for index in range(40))
        fields = {"settings": {"checkpoint": checkpoint}, "model": {"backbone": "B", "weights": checkpoint}}
        return make_result("clip-gcn", make_hashed_rows(40), scores, name=benchmark, **fields)

    write_entry(tmp_path, "base", [make_trained_result("a", name, 30) for name in ("a", "b")], adapter="clip-gcn")
    write_entry(tmp_path, "other", [make_trained_result("b", "b", correct_count)], adapter="clip-gcn")
    rankings = [board.ranking for board in make_boards(load_runs(root=tmp_path))]
    rows = group_rows_by_section(rankings)[Section.RANKED]
    assert {row.best.key: [nested.best.key for nested in row.checkpoints] for row in rows} == expected


@pytest.mark.parametrize("has_pair_scores", [True, False])
def test_local_multiple_choice_results_get_their_own_table_and_answer_no_question(tmp_path, has_pair_scores):
    scored = make_role_result(tmp_path / "images", "roles-position", {0, 1, 2, 3})
    votes = np.tile(np.float32([[2, 0], [1, 1]]), (len(PHOTOGRAPHS), 1))
    rules = ScoringRules(design=DESIGN, multiple_choice=True)
    predictions = replace(scored.evidence, rows=replace(scored.evidence.rows, scores=votes), rules=rules)
    attach_predictions(scored, predictions, protocol="multiple-choice").save(tmp_path / "local")
    if has_pair_scores:
        scored.save(tmp_path / "local")
    boards = render_site(tmp_path / "site", [tmp_path / "local"], tmp_path, tmp_path / "images")
    assert [len(board.entries) for board in boards] == [1] * (1 + has_pair_scores)
    assert boards[-1].slug == "roles-position-1-0-0-test-multiple-choice"
    front = (tmp_path / "site/index.html").read_text(encoding="utf-8")
    table = find_element(front, "table", "multiple-choice-table")
    assert get_cell_texts(table)[0].startswith("75.0")
    assert (">75.0<" in front.replace(table, ""), "questions-table" in front) == (False, has_pair_scores)
    for board in boards:
        for page_name in ("index.html", "failures.html"):
            page = (tmp_path / "site/benchmarks" / board.slug / page_name).read_text(encoding="utf-8")
            assert ("tie is wrong" in page) != board.is_multiple_choice
