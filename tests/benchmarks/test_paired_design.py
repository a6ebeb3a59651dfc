import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError
from scipy.stats import binomtest

from benchmarks import evaluate
from benchmarks.comparison.comparisons import compare_results
from benchmarks.comparison.pairing import IncomparableResultsError, align_results, restrict_to_shared_rows
from benchmarks.reporting.comparison_tables import render_comparisons
from benchmarks.results.predictions_file import read_predictions, write_predictions
from benchmarks.results.result import Result
from benchmarks.summary import misstatement, summarize
from datasets_build.schema.manifest import Balance, DatasetInfo, PairedDesign, TaskType
from datasets_build.storage.reader import read_split
from datasets_build.storage.writer import write_dataset
from datasets_build.utils.balance import compute_balance_weights
from datasets_build.utils.errors import CorruptFileError, InvalidFileError
from scripts.studies.paired_coverage import simulate_rates
from tests.toy_data import write_toy_dataset
from tests.toy_pairs import DESIGN, PHOTOGRAPHS, make_paired_draft, make_paired_predictions

CONTROL_DESIGN = PairedDesign(pair="photograph")
WEIGHTED_DESIGN = PairedDesign(pair="photograph", balance=Balance(stratum="action", level="agent_size", weight="base"))
BASE_WEIGHTS = [1, 2, 3, 2, 1, 4, 5]
# "feed" has the totals 6 and 2, and "watch" has 1 and 4.
EXPECTED_WEIGHTS = [1 * 2 / 8, 2 * 2 / 8, 3 * 2 / 8, 2 * 6 / 8, 1 * 4 / 5, 4 * 1 / 5, 0]
MARGINS = [(1, 1), (3, -1), (1, -1), (-1, -1), (1, 0), (2, 2), (1, 1)]


class BlindScorer:
    def score_pairs(self, images, captions):
        return np.array([np.sin(sum(caption.text.encode()) + len(caption.text.split()[0])) for caption in captions])


class SizeRule:
    """Is correct if and only if the agent is the larger participant, under either protocol."""

    def __init__(self, split):
        self.answers = {
            row.images[0].open().tobytes(): row.captions[row.type == "smaller-agent"].text for row in split.rows
        }

    def score_pairs(self, images, captions):
        pairs = zip(images, captions, strict=True)
        return np.array([float(self.answers[image.tobytes()] == caption.text) for image, caption in pairs])

    def choose_captions(self, images, options):
        questions = zip(images, options, strict=True)
        return [int(self.answers[image.tobytes()] == captions[1].text) for image, captions in questions]


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    directory = tmp_path_factory.mktemp("paired")
    return read_split(write_dataset(make_paired_draft(directory / ".images"), directory))


def get_values(group):
    return {name: estimate.value for name, estimate in group.metrics.items()}


def add_base_weights(split, base_weights):
    cells = [cell for cell in base_weights for _ in range(2)]
    rows = [replace(row, extra={**row.extra, "base": cell}) for row, cell in zip(split.rows, cells, strict=True)]
    return replace(split, rows=tuple(rows), info=split.info.model_copy(update={"design": WEIGHTED_DESIGN}))


def draw_photographs(rng, count):
    actions = rng.integers(6, size=count)
    sizes = np.where(rng.random(count) < rng.random(6)[actions], "larger", "smaller")
    return list(zip(map(str, actions), map(str, sizes), map(str, rng.choice(["same", "older"], count)), strict=True))


def test_overlap_weights_by_hand():
    strata, levels, _ = zip(*PHOTOGRAPHS, strict=True)
    assert compute_balance_weights(strata, levels).tolist() == [0.25, 0.25, 0.25, 0.75, 0.5, 0.5, 0]
    assert compute_balance_weights(strata, levels, BASE_WEIGHTS) == pytest.approx(EXPECTED_WEIGHTS)


def test_base_weights_are_saved_with_a_result(split, tmp_path):
    weighted_split = add_base_weights(split, BASE_WEIGHTS)
    result = Result.load(evaluate(SizeRule(split), weighted_split).save(tmp_path))
    assert result.metrics["accuracy"].value == pytest.approx(0.5)
    assert result.to_pandas(weighted_split)["weight"].tolist()[::2] == pytest.approx(EXPECTED_WEIGHTS)


@pytest.mark.parametrize("cell", [0, -1.0, float("inf"), float("nan"), "heavy", True])
def test_invalid_base_weights_are_rejected(split, cell, tmp_path):
    with pytest.raises(InvalidFileError, match=r"Row 0-0 has base = .*; expected a finite positive number"):
        evaluate(BlindScorer(), add_base_weights(split, [cell, *BASE_WEIGHTS[1:]]))
    predictions = make_paired_predictions([(1, 1)], [("feed", "larger", str(cell))], WEIGHTED_DESIGN)
    write_predictions(predictions, tmp_path / "result.parquet")
    with pytest.raises(CorruptFileError, match="a value of base is not a finite positive number"):
        read_predictions(tmp_path / "result.parquet", TaskType.CHOOSE_CAPTION)


def test_summary_by_hand():
    summary = summarize(make_paired_predictions(MARGINS))
    assert get_values(summary) == pytest.approx(
        {
            "accuracy": (0.25 + 0.125 + 0.125 + 0 + 0.25 + 0.5) / 2.5,
            "accuracy_ties_half": (0.25 + 0.125 + 0.125 + 0 + 0.375 + 0.5) / 2.5,
            "unweighted_accuracy": 9 / 14,
            "summed_margin": (0.25 + 0.25 + 0 + 0 + 0.5 + 0.5) / 2.5,
            "summed_margin_ties_half": (0.25 + 0.25 + 0.125 + 0 + 0.5 + 0.5) / 2.5,
        }
    )
    assert summary.chance == {"accuracy": 0.5, "unweighted_accuracy": 0.5, "summed_margin": 0.5}
    assert (summary.n, summary.balanced, summary.mean_over_types) == (14, True, {})
    groups = summary.by_type | summary.breakdowns["ages"]
    assert {name: (group.balanced, group.metrics["accuracy"].value) for name, group in groups.items()} == {
        "larger-agent": (False, 0.7),
        "smaller-agent": (False, 0.5),
        "same": (True, 0.5),  # only "feed" has both sizes among these rows
        "older": (False, pytest.approx(4 / 6)),
        "younger": (False, 1.0),
    }
    adjusted = get_values(summarize(make_paired_predictions(MARGINS), tie_adjusted=True))
    assert (adjusted["accuracy"], adjusted["summed_margin"]) == pytest.approx((0.55, 0.65))


def test_design_without_balance_has_equal_weights():
    summary = summarize(make_paired_predictions(MARGINS, design=CONTROL_DESIGN))
    assert (summary.balanced, summary.breakdowns) == (None, {})
    assert "unweighted_accuracy" not in summary.metrics
    assert (summary.metrics["accuracy"].value, summary.metrics["summed_margin"].value) == pytest.approx((9 / 14, 5 / 7))


@pytest.mark.parametrize("seed", range(10))
def test_size_and_verb_rules_and_blind_scorers_get_chance(seed):
    rng = np.random.default_rng(seed)
    photographs = draw_photographs(rng, 80)
    larger_margins = rng.normal(size=6)  # for each action, the margin of "the larger one is the agent"
    margins = [[larger_margins[int(action)] * (1 if size == "larger" else -1)] * 2 for action, size, _ in photographs]
    rule = summarize(make_paired_predictions(margins, photographs))
    for group in rule, *rule.breakdowns["ages"].values():
        values = get_values(group)
        assert (values["accuracy"], values["summed_margin"]) == pytest.approx((0.5, 0.5), abs=1e-12)

    blind = summarize(make_paired_predictions(np.outer(rng.normal(size=80), [1, -1]), photographs))
    for group in blind, *blind.by_type.values(), *blind.breakdowns["ages"].values():
        expected = {"accuracy": 0.5, "unweighted_accuracy": 0.5, "summed_margin": 0, "summed_margin_ties_half": 0.5}
        assert get_values(group) == pytest.approx(expected, abs=1e-12)


def test_interval_is_clopper_pearson_over_pairs():
    photographs = [(str(index // 4), "larger", "same") for index in range(40)]  # each caption is in a tenth of the rows
    margins = [(1, 1)] * 28 + [(-1, -1)] * 12
    estimate = summarize(make_paired_predictions(margins, photographs, CONTROL_DESIGN)).metrics["accuracy"]
    assert (estimate.low, estimate.high) == pytest.approx(tuple(binomtest(28, 40).proportion_ci()))


def test_weighted_interval_coverage():
    rates = simulate_rates(photograph_count=100, accuracy=0.7, correlation=1.0, run_count=400)
    assert rates.coverage >= 0.93
    assert rates.false_positive_rate <= 0.07


@pytest.mark.parametrize("protocol", ["score", "multiple-choice"])
def test_size_rule_gets_chance_after_saving(split, protocol, tmp_path):
    assert split.info.design == DESIGN
    result = Result.load(evaluate(SizeRule(split), split, protocol=protocol).save(tmp_path))
    assert get_values(result) == pytest.approx({"accuracy": 0.5, "unweighted_accuracy": 5 / 7, "summed_margin": 0.5})
    assert misstatement(result, result.evidence) is None
    assert result.flat()["paired/ages=same/accuracy"] == 0.5
    labels = [line.split("  ")[0] for line in str(result).splitlines()]
    assert {"all rows", "smaller-agent (unweighted)", "ages = same", "ages = older (unweighted)"} <= set(labels)
    assert "mean over types" not in labels


def test_dataset_without_a_balanced_stratum_is_marked(split):
    result = evaluate(SizeRule(split), replace(split, rows=split.rows[:6]))
    assert (result.balanced, result.metrics["accuracy"].value) == (False, 1)
    assert "all rows (unweighted)" in str(result)


@pytest.mark.parametrize("seed", range(4))
def test_limit_samples_complete_pairs(split, seed):
    result = evaluate(SizeRule(split), split, limit=11, seed=seed)
    assert list(Counter(row_id[0] for row_id in result.evidence.rows.id).values()) == [2] * 5
    assert result.metrics["accuracy"].value == pytest.approx(0.5)


def test_comparison_uses_the_weights(split):
    results = [evaluate(BlindScorer(), split), evaluate(SizeRule(split), replace(split, rows=split.rows[::-1]))]
    (comparison,) = compare_results(results, ["accuracy", "unweighted_accuracy", "summed_margin"])
    differences = {name: difference.value for name, difference in comparison.lines[1].gaps.items()}
    assert differences == pytest.approx({"accuracy": 0, "unweighted_accuracy": 3 / 14, "summed_margin": 0})
    assert "no stratum has both levels: larger-agent, smaller-agent." in render_comparisons([comparison], "table")


def test_shared_rows_are_complete_pairs_with_new_weights():
    predictions = make_paired_predictions(MARGINS)
    subset = replace(predictions, rows=predictions.rows.select_rows(range(1, 14)))
    weights = align_results(restrict_to_shared_rows([predictions, subset])).metrics[0].weights
    assert weights == pytest.approx(np.repeat([1 / 3, 1 / 3, 2 / 3, 0.5, 0.5, 0], 2))
    with pytest.raises(IncomparableResultsError, match="different paired designs"):
        restrict_to_shared_rows([predictions, make_paired_predictions(MARGINS, design=CONTROL_DESIGN)])


@pytest.mark.parametrize(
    ("extra", "row_count", "message"),
    [
        ({"photograph": "other"}, 1, "must be 2 rows"),
        ({"ages": "older"}, 1, "must be equal in type, action, agent_size, ages"),
        ({"action": None}, 1, "no value in action"),
        ({"agent_size": "equal"}, 2, "agent_size has 3 distinct values"),
    ],
)
def test_rows_that_violate_the_design_are_rejected(split, extra, row_count, message):
    edited = [replace(row, extra={**row.extra, **extra}) for row in split.rows[:row_count]]
    with pytest.raises(InvalidFileError, match=message):
        evaluate(BlindScorer(), replace(split, rows=(*edited, *split.rows[row_count:])))


def test_design_requires_choose_caption():
    with pytest.raises(ValidationError, match="design requires"):
        DatasetInfo(name="paired", version="1", shape=TaskType.MATCH, design=DESIGN)


def test_files_without_a_design_have_no_new_fields(tmp_path):
    directory = write_toy_dataset(tmp_path)
    path = evaluate("random", directory).save(tmp_path)
    assert "design" not in json.loads((directory / "manifest.json").read_text())["info"]
    assert not {"balanced", "breakdowns"} & set(json.loads(path.read_text()))
    schema = pq.read_schema(path.with_suffix(".parquet"))
    assert "labels" not in schema.names
    assert b"design" not in schema.metadata[b"header"]
