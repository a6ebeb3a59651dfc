"""The audit's cross-validated check for a text prior, on synthetic tables."""

import random
from pathlib import Path

import pytest
from scipy.stats import binomtest

from datasets_build.audit import run_audit, text_prior
from datasets_build.schema import Caption, Row, Split
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, TaskType

INFO = DatasetInfo(name="t", version="1", shape=TaskType.CHOOSE_CAPTION)
ADULTS = ["man", "woman", "nurse", "father"]
CHILDREN = ["boy", "girl", "baby"]
VERBS = ["holding", "feeding", "pushing", "watching"]


def make_split(caption_lists, rows_per_image=1, true_count=1):
    rows = [
        Row(str(i), tuple(map(Caption, texts)), (ImageRef(Path(), str(i // rows_per_image)),), true_count=true_count)
        for i, texts in enumerate(caption_lists)
    ]
    return Split(INFO, "test", tuple(rows))


def make_swaps(count, is_adult_agent, seed=0):
    """Return `count` pairs of a sentence and its reverse. `is_adult_agent(verb, generator)` decides which is true."""
    generator = random.Random(seed)
    pairs = []
    for _ in range(count):
        adult, child, verb = map(generator.choice, (ADULTS, CHILDREN, VERBS))
        pair = [f"the {adult} is {verb} the {child}", f"the {child} is {verb} the {adult}"]
        pairs.append(pair if is_adult_agent(verb, generator) else pair[::-1])
    return pairs


def test_a_table_that_a_blind_rule_solves_is_reported_with_a_wilson_interval_of_half_its_size():
    audit = run_audit({"test": make_split(make_swaps(60, lambda *_: True))})
    (prior,) = audit.text_priors
    assert (audit.length_cues, prior.accuracy) == ([], 1)
    assert prior.low == pytest.approx(binomtest(30, 30).proportion_ci(0.99, "wilson").low, abs=1e-4)
    assert "The text predicts the answer: a blind model orders 100.0%" in audit.format_report()


@pytest.mark.parametrize(
    "caption_lists",
    [
        make_swaps(200, lambda verb, _: verb in VERBS[:2]),
        make_swaps(300, lambda _, generator: generator.random() < 0.8),
        [[f"word{i}", f"other{i}.", f"third{i}."] for i in range(40)],
    ],
    ids=["direction depends on the verb", "mostly one direction", "punctuation"],
)
def test_other_kinds_of_prior_are_found(caption_lists):
    assert text_prior.estimate_text_prior(make_split(caption_lists)).is_significant


def test_tables_without_a_prior_are_rarely_reported_even_if_each_image_repeats_its_row():
    alarm_count = 0
    for seed in range(50):
        pairs = make_swaps(40, lambda _, generator: generator.random() < 0.5, seed)
        split = make_split([pair for pair in pairs for _ in range(3)], rows_per_image=3)
        alarm_count += text_prior.estimate_text_prior(split).is_significant
    assert alarm_count <= 1


def test_a_mirrored_table_gets_exactly_chance_also_when_it_is_sampled(monkeypatch):
    monkeypatch.setattr(text_prior, "MAX_CHARACTERS", 2000)
    pairs = [pair[::step] for pair in make_swaps(100, lambda *_: True) for step in (1, -1)]
    prior = text_prior.estimate_text_prior(make_split(pairs, rows_per_image=2))
    assert prior.accuracy == 0.5 and prior.rows < 40


def test_a_single_image_with_several_true_captions_shows_no_prior():
    assert text_prior.estimate_text_prior(make_split([["a", "b", "", "d"]], true_count=2)).accuracy == 0.5
