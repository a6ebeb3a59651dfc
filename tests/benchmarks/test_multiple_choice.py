"""The multiple-choice protocol, with adapters whose accuracy is known."""

import numpy as np
import pytest

from benchmarks import Flagged, Result, evaluate
from benchmarks.adapter import AdapterOutputError
from benchmarks.comparison.grouping import build_tables, make_table_titles
from benchmarks.summary import misstatement
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError, UnsupportedError
from tests.toy_data import COLOURS, ColourEncoder, make_multi_choice_draft, make_toy_split

QUESTION_COUNT = 6 * 2 + 6 * 5


class Chooser:
    def __init__(self, choose):
        self.choose = choose

    def choose_captions(self, images, options):
        return list(map(self.choose, images, options, strict=True))


def choose_correctly(image, captions):
    mean_pixel = np.asarray(image).mean(axis=(0, 1))
    colour = min(COLOURS, key=lambda name: np.abs(mean_pixel - COLOURS[name]).sum())
    return next(index for index, caption in enumerate(captions) if f" {colour} " in caption.text)


@pytest.fixture
def split(tmp_path):
    """Six rows of 2 captions, and six of 5."""
    return make_multi_choice_draft(tmp_path, sizes=((1, 1), (1, 4))).get_splits()["test"]


def run_choice(adapter, split, **options):
    return evaluate(adapter, split, protocol="multiple-choice", cache=False, **options)


def test_correct_answers_get_100(split):
    result = run_choice(Chooser(choose_correctly), split)
    assert result.metrics["accuracy"].value == 1
    assert result.evidence.get_row_scores()[:2] == [[2, 0], [5, 0, 0, 0, 0]]


@pytest.mark.parametrize("index", [0, 1])
def test_a_preference_for_one_letter_gets_chance(index, split):
    result = run_choice(Chooser(lambda image, captions: index), split)
    assert result.metrics["accuracy"].value == pytest.approx((1 / 2 + 1 / 5) / 2)
    assert result.chance["accuracy"] == pytest.approx((1 / 2 + 1 / 5) / 2)


def test_a_missing_answer_is_counted_shown_and_wrong(split):
    result = run_choice(Chooser(lambda image, captions: choose_correctly(image, captions) or None), split)
    assert result.metrics["accuracy"].value == pytest.approx((1 / 2 + 4 / 5) / 2)
    assert result.counts["questions_unparsed"] * QUESTION_COUNT == result.counts["questions"] * 12
    assert f"questions unparsed: {result.counts['questions_unparsed']}" in str(result)


def test_a_refusal_is_wrong_whatever_its_index(split):
    class Refuser:
        def choose_captions(self, images, options):
            return Flagged([0] * len(images), {"refused": [True] * len(images)})

    result = run_choice(Refuser(), split)
    assert result.metrics["accuracy"].value == 0
    assert (result.counts["questions_refused"], result.counts["questions_unparsed"]) == (result.counts["questions"], 0)


@pytest.mark.parametrize("answer", [5, -2, 0.5, "A", float("nan")])
def test_an_invalid_index_is_an_error(answer, split):
    with pytest.raises(AdapterOutputError):
        run_choice(Chooser(lambda image, captions: answer), split)


def test_a_saved_result_is_recomputed_and_never_compared_with_scores(split, tmp_path):
    result = Result.load(run_choice(Chooser(lambda image, captions: 0), split).save(tmp_path / "results"))
    assert result.run.protocol == "multiple-choice"
    assert misstatement(result, result.evidence) is None
    tables = build_tables([result, evaluate(ColourEncoder(), split)])
    assert ["multiple choice" in title for title in make_table_titles(tables)] == [True, False]


@pytest.mark.parametrize("shape", [TaskType.CHOOSE_IMAGE, TaskType.MATCH, TaskType.RETRIEVE])
def test_another_task_is_refused_by_name(shape, tmp_path):
    with pytest.raises(UnsupportedError, match=f"toy is {shape}"):
        run_choice(Chooser(choose_correctly), make_toy_split(tmp_path, shape))


def test_a_row_with_several_true_captions_is_refused_by_name(tmp_path):
    split = make_multi_choice_draft(tmp_path).get_splits()["test"]
    with pytest.raises(UnsupportedError, match=split.rows[2].id):
        run_choice(Chooser(choose_correctly), split)


def test_an_adapter_or_option_of_the_other_protocol_is_refused(split):
    with pytest.raises(UnsupportedError, match="choose_captions"):
        run_choice(ColourEncoder(), split)
    with pytest.raises(UnsupportedError, match="multiple-choice"):
        evaluate(Chooser(choose_correctly), split)
    with pytest.raises(InvalidArgumentError, match="--rerank"):
        run_choice(Chooser(choose_correctly), split, rerank=4)
    with pytest.raises(InvalidArgumentError, match="'choice'"):
        evaluate(Chooser(choose_correctly), split, protocol="choice")
