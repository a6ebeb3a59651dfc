from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from benchmarks import Result, evaluate
from benchmarks.comparison.comparisons import compare_results
from benchmarks.execution import cached_adapters
from benchmarks.metrics import choices
from benchmarks.predictions import Predictions, RowPredictions, ScoringRules, pad_scores
from benchmarks.summary import misstatement, summarize
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError
from tests.toy_data import ColourEncoder, ColourPairScorer, make_multi_choice_draft, make_toy_split


def make_scores(*rows):
    """Return the score lists `rows` as one array, padded with NaN."""
    return pad_scores(np.float32([score for row in rows for score in row]), np.array([len(row) for row in rows]))


def replace_info(split, **fields):
    """Return a copy of `split` whose dataset info has `fields` replaced."""
    return replace(split, info=split.info.model_copy(update=fields))


def test_every_true_candidate_must_beat_every_false_one():
    scores = make_scores([2, 1], [1, 1], [5, 1, 2, 6], [5, 4, 3], [5, 3, 4], [-1, -2])
    true_counts = np.array([1, 1, 1, 2, 2, 1])
    assert choices.compute_accuracy(scores, true_counts).tolist() == [1, 0, 0, 1, 0, 1]
    assert choices.compute_expected_accuracy(scores, true_counts).tolist() == [1, 0.5, 0, 1, 0, 1]


def test_sentence_accuracy_matches_hand_computed_values():
    scores = make_scores([4, 3, 2, 1], [4, 2, 3, 1], [1, 2, 3, 4], [1, 1, 1, 1], [4, 4, 1, 1], [4, 2, 2, 1], [3, 1, 2])
    assert choices.compute_sentence_accuracy(scores, np.full(7, 2)) == pytest.approx([1, 0.5, 0, 0, 1, 0.5, 1 / 3])


@pytest.mark.parametrize(("true_count", "false_count"), [(1, 1), (1, 4), (2, 1), (2, 2), (3, 2)])
def test_chance_is_the_mean_over_every_order(true_count, false_count):
    scores = np.float32(list(permutations(range(true_count + false_count))))
    counts = np.full(len(scores), true_count)
    assert choices.compute_accuracy(scores, counts).mean() == pytest.approx(
        choices.compute_chance_accuracy(true_count, false_count)
    )
    assert choices.compute_sentence_accuracy(scores, counts).mean() == pytest.approx(
        choices.compute_chance_sentence_accuracy(true_count, false_count)
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_tie_counts_as_the_worst_order_and_its_expected_value_as_the_mean_one(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 3, (1, 5)).astype(np.float32)
    true_counts = rng.integers(1, 5, 1)
    untied_scores = scores + np.float32(list(permutations(range(5)))) / 10
    counts = np.repeat(true_counts, 120)
    for metric in (choices.compute_accuracy, choices.compute_sentence_accuracy):
        assert metric(scores, true_counts)[0] == pytest.approx(metric(untied_scores, counts).min())
    assert choices.compute_expected_accuracy(scores, true_counts)[0] == pytest.approx(
        choices.compute_accuracy(untied_scores, counts).mean()
    )
    expected = choices.compute_sentence_accuracy(untied_scores, counts).mean()
    assert choices.compute_expected_sentence_accuracy(scores, true_counts)[0] == pytest.approx(expected)
    for k in (1, 3):
        top_scores = choices.select_target_and_top_k(scores, np.zeros(1, int))
        expected = choices.compute_top_k_accuracy(untied_scores, k).mean()
        assert choices.compute_expected_top_k_accuracy(top_scores, k, 5)[0] == pytest.approx(expected)


def test_constant_scores_have_the_expected_value_of_chance():
    expected = choices.compute_expected_match_metrics(np.zeros((1, 4), np.float32))
    assert {name: values[0] for name, values in expected.items()} == pytest.approx(choices.MATCH_CHANCE)
    assert choices.compute_expected_top_k_accuracy(np.zeros((1, 6), np.float32), 5, 100) == pytest.approx([0.05])


def test_match_metrics_match_hand_computed_values():
    # caption 0 with images 0 and 1, then caption 1 with images 0 and 1
    scores = np.float32([[9, 1, 2, 8], [5, 6, 1, 7], [5, 1, 6, 7], [3, 1, 3, 1]])
    assert {name: values.tolist() for name, values in choices.compute_match_metrics(scores).items()} == {
        "accuracy": [1, 0.5, 1, 0.5],
        "text_score": [1, 1, 0, 0],
        "image_score": [1, 0, 1, 0],
        "group_score": [1, 0, 0, 0],
    }
    every_order = choices.compute_match_metrics(np.float32(list(permutations(range(4)))))
    assert {name: values.mean() for name, values in every_order.items()} == pytest.approx(choices.MATCH_CHANCE)


@pytest.mark.parametrize("task_type", [TaskType.CHOOSE_CAPTION, TaskType.CHOOSE_IMAGE])
@pytest.mark.parametrize("adapter", [ColourEncoder, ColourPairScorer])
def test_rows_of_different_sizes_are_scored_and_stored(tmp_path, task_type, adapter):
    split = replace_info(make_multi_choice_draft(tmp_path, task_type).get_splits()["test"], sentence_accuracy=True)
    result = Result.load(evaluate(adapter(), split).save(tmp_path))
    assert result.metrics["accuracy"].value == result.metrics["sentence_accuracy"].value == 1
    chances = {name: group.chance["accuracy"] for name, group in result.by_type.items()}
    assert chances == pytest.approx({"1-1": 1 / 2, "1-4": 1 / 5, "2-2": 1 / 6, "3-1": 1 / 4})
    assert result.chance["accuracy"] == pytest.approx(np.mean(list(chances.values())))
    assert [len(scores) for scores in result.evidence.get_row_scores()[:4]] == [2, 5, 4, 4]
    assert misstatement(result, result.evidence) is None
    assert "16.67" in next(line for line in str(result).splitlines() if line.startswith("2-2"))


def test_a_constant_scorer_never_beats_chance(tmp_path):
    class ConstantScorer:
        def score_pairs(self, images, captions):
            return [0.0] * len(images)

    result = evaluate(ConstantScorer(), make_multi_choice_draft(tmp_path).get_splits()["test"])
    assert (result.metrics["accuracy"].value, result.ties) == (0, 12)
    assert result.metrics["accuracy_ties_random"].value == pytest.approx(result.chance["accuracy"])


def test_every_true_image_of_a_row_is_a_match_for_recall(tmp_path):
    split = make_multi_choice_draft(tmp_path, TaskType.CHOOSE_IMAGE, sizes=((2, 2),), rows=3).get_splits()["test"]
    assert len(evaluate(ColourEncoder(), split).evidence.queries["image_to_text"].id) == 6


def test_crops_of_one_source_image_covary(tmp_path):
    split = make_toy_split(tmp_path, TaskType.CHOOSE_CAPTION)
    rows = [replace(row, images=(row.images[0].crop((0, 0, 9, 5 + n)),)) for n, row in enumerate(split.rows)]
    stored = Result.load(evaluate(ColourEncoder(), replace(split, rows=tuple(rows))).save(tmp_path)).evidence.rows
    assert [len({hashes[0] for hashes in column}) for column in (stored.images, stored.source_images)] == [24, 12]


def test_the_filtered_mean_drops_excluded_and_small_types():
    outcomes_by_type = {"on": [1, 1, 1, 0], "under": [1, 0], "near": [0] * 5, "rare": [1]}
    types = [name for name, outcomes in outcomes_by_type.items() for _ in outcomes]
    ids = [str(index) for index in range(len(types))]
    scores = make_scores(*([score, 0.5] for outcomes in outcomes_by_type.values() for score in outcomes))
    rows = RowPredictions(ids, types, [None] * 12, [[i] for i in ids], [[f"y{i}", f"n{i}"] for i in ids], scores)
    predictions = Predictions(
        TaskType.CHOOSE_CAPTION, rows, rules=ScoringRules(macro_excludes=("near",), macro_min_rows=2)
    )
    summary = summarize(predictions)
    assert (summary.filtered_mean.types, summary.filtered_mean.n) == (2, 6)
    assert summary.filtered_mean.metrics["accuracy"].value == pytest.approx((3 / 4 + 1 / 2) / 2)
    assert summary.mean_over_types["accuracy"].value == pytest.approx((3 / 4 + 1 / 2 + 0 + 1) / 4)
    assert summary.metrics["accuracy"].value == pytest.approx(5 / 12)
    assert summarize(replace(predictions, rules=ScoringRules())).filtered_mean is None


def test_the_filtered_mean_is_stored_and_tested(tmp_path):
    split = replace_info(make_toy_split(tmp_path, TaskType.CHOOSE_CAPTION), macro_excludes=("verb",))
    results = [Result.load(evaluate(adapter, split).save(tmp_path)) for adapter in (ColourEncoder(), "random")]
    filtered_mean = results[1].flat()["toy/filtered_mean/accuracy"]
    assert compare_results(results)[0].lines[1].filtered_gap.value == pytest.approx(filtered_mean - 1)
    assert misstatement(results[1], results[1].evidence) is None and "filtered mean over 2 types" in str(results[1])


def test_no_k_reaches_the_size_of_its_gallery(tmp_path):
    split = make_toy_split(tmp_path, TaskType.RETRIEVE)
    result = evaluate("random", replace(split, rows=split.rows[:5] + split.rows[12:15]))
    assert result.benchmark.gallery == {"text_to_image": 5, "image_to_text": 8}
    assert list(result.metrics) == ["text_to_image_recall@1", "image_to_text_recall@1", "image_to_text_recall@5"]
    assert result.chance["text_to_image_recall@1"] == result.chance["image_to_text_recall@1"] == pytest.approx(1 / 5)
    with pytest.raises(InvalidArgumentError):
        evaluate("random", split, limit=1)


def test_scoring_captions_in_blocks_changes_nothing(tmp_path, monkeypatch):
    split = make_multi_choice_draft(tmp_path).get_splits()["test"]
    adapter = ColourEncoder()
    single_block = evaluate(ColourEncoder(), split, cache=False)
    monkeypatch.setattr(cached_adapters, "CAPTION_BLOCK_SIZE", 4)
    blocks = evaluate(adapter, split, cache=False)
    assert (blocks.evidence.get_row_scores(), blocks.counts) == (
        single_block.evidence.get_row_scores(),
        single_block.counts,
    )
    assert len(adapter.captions) == len(set(adapter.captions)) == single_block.counts["captions"]
