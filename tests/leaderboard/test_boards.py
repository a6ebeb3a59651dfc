"""How results are grouped into boards and ranked."""

import csv
import json
import math
from itertools import combinations

import numpy as np
import pytest

from benchmarks.comparison.comparisons import compare_results
from datasets_build.builders import build_draft
from leaderboard.boards import make_boards
from leaderboard.questions import QUESTIONS
from leaderboard.reported import load_reported_values
from leaderboard.runs import Run, Section, load_runs
from leaderboard.site.exports import build_exports
from leaderboard.site.plots import LABEL_CLEARANCE, make_cost_scatter, make_percent_axis
from tests.leaderboard.factories import make_hashed_rows, make_noisy_scores, make_result, make_scores, write_entry

ROWS = make_hashed_rows(60)


def make_local_boards(*results):
    return make_boards([Run(result, f"page-{index}", result.label) for index, result in enumerate(results)])


def make_partial_result(adapter, indices, scores, **benchmark):
    rows = [[column[index] for index in indices] for column in ROWS]
    return make_result(adapter, rows, scores[list(indices)], **benchmark)


def load_entries_by_label(root, *result_paths):
    return [
        {entry.label: entry for entry in board.ranked_entries} for board in make_boards(load_runs(result_paths, root))
    ]


def test_only_verified_entries_that_are_not_contaminated_are_ranked(site):
    assert [(entry.key[:10], entry.rank, entry.run.section) for entry in site.board.ranked_entries] == [
        ("best", 1, Section.RANKED),
        ("close", 2, Section.RANKED),
        ("border", 3, Section.RANKED),
        ("weak", 4, Section.RANKED),
        ("variant", None, Section.ABLATION),
        ("leaky", None, Section.CONTAMINATED),
        ("forged", None, Section.UNVERIFIED),
        ("local-mine", None, Section.UNVERIFIED),
        ("blind", None, Section.CONTROL),
    ]


def test_gaps_equal_those_of_the_compare_command_on_the_ranked_entries(site):
    ranked = site.board.ranking.ranked
    (comparison,) = compare_results([entry.run.result for entry in ranked])
    assert [entry.difference for entry in ranked] == [line.gaps.get("accuracy") for line in comparison.lines]


def test_no_unverified_entry_changes_a_score_a_rank_a_p_value_or_a_url(tmp_path):
    for name, skill in {"a": 1, "b": 0.8, "c": 0.5}.items():
        write_entry(tmp_path, name, [make_result(name, ROWS, make_noisy_scores(60, skill, ord(name)))])
    write_entry(tmp_path, "blind", [make_result("blind", ROWS, make_noisy_scores(60, 0, 0))], control=True)

    def get_snapshot():
        board = make_boards(load_runs([], tmp_path))[0]
        verified = [
            (entry.label, entry.score, entry.rank, entry.difference)
            for entry in board.ranked_entries
            if entry.run.verification
        ]
        return board.slug, board.row_count, board.ranking.verdict, board.ranking.best_blind.label, verified

    before, perfect = get_snapshot(), make_scores([True] * 60)
    relabelled = make_result("x", (ROWS[0], ["verb"] * 60, *ROWS[2:]), perfect)
    write_entry(tmp_path, "0-relabelled", [relabelled], verified=False)
    write_entry(tmp_path, "0-forged", [make_result("x", ROWS, perfect)], verified=False)
    write_entry(tmp_path, "0-control", [make_result("x", ROWS, perfect)], verified=False, control=True)
    for number in range(5):
        write_entry(
            tmp_path, f"0-few-{number}", [make_partial_result("x", range(7), perfect, fingerprint="g")], verified=False
        )
    assert get_snapshot() == before
    assert [board.row_count for board in make_boards(load_runs([], tmp_path))] == [60, 60, 7]


def test_an_edit_after_verification_takes_the_rank_away(tmp_path):
    write_entry(tmp_path, "one", [make_result("a", ROWS, make_noisy_scores(60, 1, 0))])
    assert load_entries_by_label(tmp_path)[0]["one"].rank == 1
    (tmp_path / "one/adapter.py").write_text("edited")
    assert load_entries_by_label(tmp_path)[0]["one"].rank is None


@pytest.mark.parametrize(
    ("trained_on", "level", "rank", "caveats"),
    [
        ("laion", "clean", 1, []),
        ("bla-roles/train", "train split", 1, ["trained on its train split"]),
        ("visual-genome", "image overlap", 1, ["image overlap"]),
        ("unknown", "unknown", 1, ["training data unknown"]),
        ("bla-roles", "contaminated", None, ["contaminated"]),
    ],
)
def test_each_level_is_ranked_and_exported_alike_whether_declared_or_recorded(
    tmp_path, trained_on, level, rank, caveats
):
    scores = make_noisy_scores(60, 1, 0)
    recorded = make_result("a", ROWS, scores, name="bla-roles", model={"trained_on": (trained_on,)})
    write_entry(tmp_path, "recorded", [recorded])
    write_entry(tmp_path, "declared", [make_result("a", ROWS, scores, name="bla-roles")], trained_on=[trained_on])
    (board,) = make_boards(load_runs([recorded.save(tmp_path / "mine")], tmp_path))
    exports = build_exports(board)
    entries = json.loads(exports["json"].text)["entries"]
    assert {entry["entry"]: (entry["rank"], entry["caveats"]) for entry in entries} == {
        "recorded": (rank, "".join(caveats)),
        "declared": (rank, "".join(caveats)),
        "a": (None, "; ".join(["local", *caveats])),
    }
    assert {row["training_data_level"] for row in csv.DictReader(exports["csv"].text.splitlines())} == {level}
    assert "declared" + "".join(f" ({caveat})" for caveat in caveats) + " &" in exports["tex"].text
    assert bool(board.ranking.best_clean) == (level == "clean")


def test_image_overlap_does_not_hide_training_on_the_train_split(tmp_path):
    result = make_result("a", ROWS, make_noisy_scores(60, 1, 0), name="bla-roles")
    write_entry(tmp_path, "tuned", [result], trained_on=["bla-roles/train", "coco"])
    (board,) = make_boards(load_runs([], tmp_path))
    assert "tuned (trained on its train split, image overlap)" in board.ranking.verdict


@pytest.mark.parametrize(
    ("sources", "sentence"),
    [
        (["visual-genome", "unknown", "laion", "laion"], "The best clean entry is e2, with 80.0%."),
        (["vg-concept", "laion", "unknown"], "The top-ranked entry is also the best clean one."),
        (["visual-genome", "unknown"], "No ranked entry has clean training data."),
    ],
)
def test_a_table_names_its_best_clean_entry(tmp_path, sources, sentence):
    for index, source in enumerate(sources):
        scores = make_scores(row >= 6 * index for row in range(60))
        result = make_result("a", ROWS, scores, name="vg-concept", model={"trained_on": (source,)})
        write_entry(tmp_path, f"e{index}", [result])
    (board,) = make_boards(load_runs([], tmp_path))
    assert board.ranking.verdict.endswith(sentence)
    assert sentence.replace("%", r"\%") in build_exports(board)["tex"].text


@pytest.mark.parametrize("interval_method", ["beta", "wilson"])
def test_stored_metrics_are_replaced_by_those_of_the_scores(tmp_path, interval_method):
    result = make_result("a", ROWS, make_scores(row < 30 for row in range(60)))
    perfect = make_result("a", ROWS, make_scores([True] * 60))
    forged = {"metrics": perfect.metrics, "by_type": perfect.by_type, "chance": {"accuracy": 0.1}, "n": 600}
    write_entry(tmp_path, "one", [result.model_copy(update=forged | {"interval_method": interval_method})])
    actual = load_entries_by_label(tmp_path)[0]["one"].run.result
    assert (actual.n, actual.chance, actual.metrics["accuracy"].value) == (60, {"accuracy": 0.5}, 0.5)
    assert (actual.metrics, actual.by_type) == (result.metrics, result.by_type)


def make_tied_scores(right_count, tied_count):
    """Return scores of 60 rows: `right_count` right ones, then `tied_count` ties, then wrong ones."""
    scores = make_scores(row < right_count for row in range(60))
    scores[right_count : right_count + tied_count] = 0.5
    return scores


def test_ranks_gaps_and_controls_are_tie_adjusted(tmp_path):
    counts = {"decisive": (36, 0), "tying": (30, 30), "constant": (0, 60), "random": (27, 0)}
    for name, (right_count, tied_count) in counts.items():
        result = make_result(name, ROWS, make_tied_scores(right_count, tied_count))
        write_entry(tmp_path, name, [result], control=name in ("constant", "random"))
    (board,) = make_boards(load_runs([], tmp_path))
    for ranking in (board.ranking, board.select_rows("all", lambda *_: True).ranking):
        assert [
            (entry.label, entry.rank, entry.score.value, entry.tie_adjusted.value) for entry in ranking.entries
        ] == [
            ("tying", 1, 0.5, 0.75),
            ("decisive", 2, 0.6, 0.6),
            ("constant", None, 0.5, 0.5),
            ("random", None, 0.45, 0.45),
        ]
        assert ranking.best_blind.label == "constant"
    assert "50.0% (75.0% tie-adjusted)" in board.ranking.verdict
    exports = build_exports(board)
    row = list(csv.DictReader(exports["csv"].text.splitlines()))[2]
    assert (row["accuracy"], row["accuracy_verb"], row["gap"]) == ("0.5", "0.5", "-0.25")
    assert json.loads(exports["json"].text)["entries"][2]["metrics"]["accuracy"]["value"] == 0.5
    assert "constant (blind control) & 50.00" in exports["tex"].text


@pytest.mark.parametrize(
    ("backbone", "weights", "settings", "method"),
    [
        ("hf:./tiny", "hash", {"activation": "gelu", "score": "yes-no"}, "base"),
        ("hf:tiny", "other hash", {"activation": "gelu", "score": "yes-no"}, None),
        ("hf:./tiny", "hash", {"activation": "gelu", "checkpoint": "copy"}, None),
    ],
)
def test_an_ablation_adds_settings_to_the_same_weights_under_any_name(tmp_path, backbone, weights, settings, method):
    scores = make_noisy_scores(60, 1, 0)
    base_model = {"backbone": "hf:tiny", "weights": "hash"}
    base = make_result("vqascore", ROWS, scores, model=base_model, settings={"activation": "gelu"})
    variant = make_result("renamed", ROWS, scores, model={"backbone": backbone, "weights": weights}, settings=settings)
    write_entry(tmp_path, "base", [base], adapter="vqascore")
    write_entry(tmp_path, "variant", [variant], adapter="vqascore")
    assert [run.ablation_of for run in load_runs([], tmp_path)] == [None, method]


@pytest.mark.parametrize(("verified", "rank"), [(True, None), (False, 1)])
def test_only_a_verified_method_makes_another_entry_its_ablation(tmp_path, verified, rank):
    scores = make_noisy_scores(60, 1, 0)
    write_entry(tmp_path, "plain", [make_result("clip", ROWS, scores)], verified, adapter="clip")
    write_entry(tmp_path, "varied", [make_result("clip", ROWS, scores, settings={"a": 1})], adapter="clip")
    assert load_entries_by_label(tmp_path)[0]["varied"].rank == rank


def test_a_bag_of_words_is_a_control_but_not_a_blind_one(tmp_path):
    for name, skill in {"bag-of-words": 2, "random": 0}.items():
        write_entry(tmp_path, name, [make_result(name, ROWS, make_noisy_scores(60, skill, 0))], control=True)
    ranking = make_boards(load_runs([], tmp_path))[0].ranking
    assert (ranking.best_blind.label, ranking.verdict) == ("random", "No entry is ranked here yet.")


@pytest.mark.parametrize("other", [{"version": "2.0.0"}, {"subset": True}, {"split": "train"}, {"version": "1_0_0"}])
def test_incomparable_results_get_separate_boards_and_slugs(other):
    scores = make_noisy_scores(60, 1, 0)
    boards = make_local_boards(make_result("a", ROWS, scores), make_result("b", ROWS, scores, **other))
    assert [(len(board.entries), board.is_main) for board in boards] == [(1, True), (1, False)]
    assert boards[0].slug != boards[1].slug


def test_vg_concept_leads_and_its_full_split_comes_before_a_subset():
    kinds = [("coco", False), ("vg-concept", True), ("vg-concept", False)]
    results = [make_result("a", ROWS, make_noisy_scores(60, 1, 0), name=name, subset=subset) for name, subset in kinds]
    slugs = [board.slug for board in make_local_boards(*results)]
    assert slugs == ["vg-concept-1-0-0-test", "vg-concept-1-0-0-test-subset", "coco-1-0-0-test"]


def test_rows_are_paired_whatever_their_order_and_equal_scores_share_a_rank(tmp_path):
    scores = make_noisy_scores(60, 0.5, 0)
    write_entry(tmp_path, "a", [make_partial_result("a", range(60), scores)])
    write_entry(tmp_path, "b", [make_partial_result("b", range(59, -1, -1), scores)])
    (board,) = load_entries_by_label(tmp_path)
    assert [entry.rank for entry in board.values()] == [1, 1]
    gap = board["b"].difference
    assert (gap.value, gap.p, gap.p_holm) == (0, 1, 1)
    assert gap.low < 0 < gap.high


@pytest.mark.parametrize(("entries", "beats_chance"), [(1, True), (6, False)])
def test_the_best_of_many_must_be_further_above_chance_than_a_lone_entry(tmp_path, entries, beats_chance):
    # 62 of 100 independent rows lie 2.4 standard errors above a half: past 1.98, and short of 2.69.
    ids = [str(row) for row in range(100)]
    rows = ids, [None] * 100, [[f"p{row}", f"q{row}"] for row in ids], [[f"s{row}"] for row in ids]
    for number in range(entries):
        write_entry(
            tmp_path, f"e{number}", [make_result("a", rows, make_scores(index < 62 - number for index in range(100)))]
        )
    ranking = make_boards(load_runs([], tmp_path))[0].ranking
    assert (ranking.beats_chance, "by luck" in ranking.verdict) == (beats_chance, not beats_chance)


@pytest.mark.parametrize(
    ("right", "finding"), [((6, 9), "Every ranked entry is below"), ((6, 29), "No ranked entry is clearly above")]
)
def test_the_verdict_says_when_all_are_below_chance(tmp_path, right, finding):
    for count in right:
        write_entry(tmp_path, f"e{count}", [make_result("a", ROWS, make_scores(index < count for index in range(60)))])
    assert make_boards(load_runs([], tmp_path))[0].ranking.verdict.startswith(f"{finding} chance, which is 50.0%.")


@pytest.mark.parametrize(
    ("second", "expected_names"),
    [
        ("unknown", "a and b (each: training data unknown)"),
        ("laion", "a (training data unknown) and b"),
    ],
)
def test_a_caveat_that_all_leaders_share_is_said_once(tmp_path, second, expected_names):
    for name, trained_on in {"a": "unknown", "b": second}.items():
        result = make_result(name, ROWS, make_scores([True] * 60), model={"trained_on": (trained_on,)})
        write_entry(tmp_path, name, [result])
    assert make_boards(load_runs([], tmp_path))[0].ranking.verdict.count(expected_names) == 1


def test_labels_with_commas_are_separated_by_semicolons(tmp_path):
    for name in "ab":
        result = make_result(name, make_hashed_rows(40), make_scores([True] * 40))
        write_entry(tmp_path, name, [result], title=f"{name}, tuned")
    (board,) = make_boards(load_runs(root=tmp_path))
    assert board.ranking.verdict.startswith("a, tuned; and b, tuned share the lead")


def test_a_ranking_on_one_type_equals_the_results_metrics_for_that_type(site):
    ranking = site.board.select_rows("verb rows", lambda _, row_type: row_type == "verb").ranking
    for entry in ranking.entries:
        assert vars(entry.score) == pytest.approx(vars(entry.run.result.by_type["verb"].metrics["accuracy"]))
    assert (ranking.sample_size, ranking.chance) == (40, 0.5)


def test_the_front_pages_rows_are_in_the_dataset(real_data, tmp_path):
    type_by_id = {row.id: row.type for row in build_draft("vg-concept", real_data / "vg-concept", tmp_path).rows}
    for question in QUESTIONS[:2]:
        assert type_by_id[question.example_id] in question.probes[0].types


def test_a_result_named_twice_or_copied_is_shown_once(tmp_path):
    official, local = (make_result(name, ROWS, make_noisy_scores(60, 1, 0)) for name in "ab")
    write_entry(tmp_path / "entries", "one", [official], verified=False)
    saved = local.save(tmp_path / "mine"), local.save(tmp_path / "copy")
    runs = load_runs([tmp_path, *saved, saved[0].with_suffix(".parquet")], tmp_path / "entries")
    assert [(run.title, run.status) for run in runs] == [("one", "self-reported"), ("b", "local")]


@pytest.mark.parametrize(("checkpoint", "expected"), [("kept", True), ("gone", False), ("../outside", False)])
def test_a_checkpoint_counts_only_inside_the_repository(tmp_path, checkpoint, expected):
    result = make_result("a", ROWS, make_noisy_scores(60, 1, 0), settings={"checkpoint": checkpoint})
    write_entry(tmp_path / "clone/submissions", "one", [result])
    (tmp_path / "clone/kept").touch()
    (tmp_path / "outside").touch()
    assert load_runs([], tmp_path / "clone/submissions")[0].has_checkpoint is expected


def test_the_frontier_holds_the_entries_that_beat_every_cheaper_one(site):
    plot = make_cost_scatter(site.board)
    assert [point.entry.key for point in plot.frontier] == ["close", "best"]
    assert (list(plot.x.ticks.values()), plot.frontier[1].x) == (["1", "10", "100"], 100)


def test_the_cost_axis_includes_device_time(tmp_path):
    for seed, (name, device_seconds) in enumerate({"cpu": None, "gpu": 90.0}.items()):
        result = make_result(name, ROWS, make_noisy_scores(60, 1, seed), cost=10.0)
        run = result.run.model_copy(update={"device_seconds": device_seconds})
        write_entry(tmp_path, name, [result.model_copy(update={"run": run}).with_evidence(result.evidence)])
    plot = make_cost_scatter(make_boards(load_runs([], tmp_path))[0])
    assert list(plot.x.ticks.values()) == ["10", "100"]
    assert {point.entry.key: point.x for point in plot.points} == {"cpu": 0, "gpu": 100}


def test_the_labels_of_coincident_points_do_not_overlap(tmp_path):
    for name in "abcd":
        write_entry(tmp_path, name, [make_result(name, ROWS, make_noisy_scores(60, 1, 0))])
    offsets = make_cost_scatter(make_boards(load_runs([], tmp_path))[0]).label_offsets
    assert min(math.dist(*pair) for pair in combinations(offsets, 2)) >= LABEL_CLEARANCE


def test_an_axis_encloses_its_values_and_has_ticks():
    rng = np.random.default_rng(0)
    for values in [[0], [1], [0, 1], *(rng.uniform(low, low + 0.1, 2) for low in rng.uniform(0, 0.9, 50))]:
        axis = make_percent_axis(values)
        assert all(map(axis.contains, [*values, *axis.ticks]))
        assert 2 <= len(axis.ticks) <= 7


def test_reported_values_cover_the_papers_tables_once_each():
    values = load_reported_values()
    tables = {(reported.paper, reported.table) for reported in values}
    assert tables == {("clip-gcn", 1), *(("relationclip", table) for table in (2, 3, 4, 5, 6, 10))}
    assert len({reported.model_copy(update={"value": 0}) for reported in values}) == len(values)
    assert all(0.1 < reported.value < 1 for reported in values)
