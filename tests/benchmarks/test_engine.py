"""`evaluate`: tasks, deduplication, options and invalid outputs."""

import inspect
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import Flagged, Result, evaluate
from benchmarks.adapter import AdapterOutputError
from benchmarks.execution import scoring
from benchmarks.summary import summarize
from datasets_build.schema import Caption, Row, Split, Triplet
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.utils.errors import ConceptBenchError, InvalidArgumentError, LimitExceededError
from tests.toy_data import ColourEncoder, ColourPairScorer, make_toy_split, write_colour_image, write_toy_dataset


class ConstantEncoder:
    def encode_images(self, images):
        return np.ones((len(images), 4))

    encode_captions = encode_images


def make_split(shape, rows):
    return Split(DatasetInfo(name="made", version="1", shape=shape), "test", tuple(rows))


def get_metric_values(result):
    return {name: estimate.value for name, estimate in result.metrics.items()}


@pytest.mark.parametrize("shape", TaskType)
def test_both_protocols_give_the_same_metrics_for_every_task_type(shape, tmp_path):
    split = make_toy_split(tmp_path, shape)
    encoder, pairs = evaluate(ColourEncoder(), split), evaluate(ColourPairScorer(), split, rerank=20)
    assert get_metric_values(encoder) == pytest.approx(get_metric_values(pairs))
    assert shape is TaskType.RETRIEVE or encoder.metrics["accuracy"].value == 1
    assert any("recall" in name for name in encoder.metrics) == (
        shape not in (TaskType.CHOOSE_CAPTION, TaskType.CLASSIFY)
    )


def test_a_pair_scorer_reports_recall_only_on_retrieval_or_when_asked(tmp_path):
    assert list(evaluate(ColourPairScorer(), make_toy_split(tmp_path)).metrics) == ["accuracy"]
    assert (
        "image_to_text_recall@10" in evaluate(ColourPairScorer(), make_toy_split(tmp_path, TaskType.RETRIEVE)).metrics
    )


def test_recall_without_an_encoder_is_refused_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_PAIRS_WITHOUT_ENCODER", 100)
    with pytest.raises(LimitExceededError, match="288"):
        evaluate(ColourPairScorer(), make_toy_split(tmp_path, TaskType.RETRIEVE))


def test_each_distinct_input_is_computed_once_and_reveals_no_row_metadata(tmp_path):
    split = make_toy_split(tmp_path, rows=120)
    encoder, scorer = ColourEncoder(), ColourPairScorer()
    evaluate(encoder, split)
    assert (len(encoder.images), len(encoder.captions)) == (12, 30)
    assert all(caption.triplet is None for caption in encoder.captions)
    assert not any(getattr(image, "filename", "") or image.info for image in encoder.images)
    evaluate(scorer, split)
    assert len(scorer.pairs) == len({(row.captions, image) for row in split.rows for image in row.images})
    assert len({id(image) for image, _ in scorer.pairs}) == 12


def test_captions_are_deduplicated_by_the_fields_that_the_adapter_reads(tmp_path):
    images = (write_colour_image(tmp_path, "red"), write_colour_image(tmp_path, "blue"))
    rows = [Row(verb, (Caption("red", Triplet("a", verb, "b")),), images) for verb in ("hold", "throw")]
    plain, structured = ColourEncoder(), ColourEncoder()
    structured.reads = ("text", "triplet")
    results = [
        evaluate(adapter, make_split(TaskType.CHOOSE_IMAGE, rows), cache=False) for adapter in (plain, structured)
    ]
    assert (len(plain.captions), len(structured.captions)) == (1, 2)
    assert results[0].benchmark.gallery == results[1].benchmark.gallery == {"text_to_image": 2, "image_to_text": 1}


def test_a_constant_model_never_beats_chance(tmp_path):
    result = evaluate(ConstantEncoder(), make_toy_split(tmp_path))
    assert (get_metric_values(result)["accuracy"], get_metric_values(result)["accuracy_ties_half"], result.ties) == (
        0,
        0.5,
        24,
    )
    assert get_metric_values(result)["text_to_image_recall@1"] == pytest.approx(1 / 12)


@pytest.mark.parametrize("shape", TaskType)
def test_the_order_of_rows_changes_nothing(shape, tmp_path):
    split = make_toy_split(tmp_path, shape)
    shuffled = replace(split, rows=tuple(random.Random(0).sample(split.rows, 24)))
    original, other = (evaluate("random", variant, limit=20, cache=False) for variant in (split, shuffled))
    assert original.benchmark == other.benchmark
    for name, estimate in original.metrics.items():
        assert other.metrics[name].model_dump() == pytest.approx(estimate.model_dump())


def test_retrieval_by_hand_with_four_five_and_seven_captions(tmp_path):
    red, green, blue = (write_colour_image(tmp_path, colour) for colour in ("red", "green", "blue"))
    # The blue image's captions all say "red", so they retrieve the wrong image and tie with the red image's captions.
    captions = [(red, "red")] * 4 + [(green, "green")] * 5 + [(blue, "red")] * 7
    rows = [Row(str(i), (Caption(text),), (image,)) for i, (image, text) in enumerate(captions)]
    result = evaluate(ColourEncoder(), make_split(TaskType.RETRIEVE, rows))
    assert result.benchmark.gallery == {"text_to_image": 3, "image_to_text": 16}
    assert get_metric_values(result)["text_to_image_recall@1"] == 9 / 16
    # Blue is nearer to "green" than to "red", so its five best are all false.
    assert get_metric_values(result)["image_to_text_recall@1"] == pytest.approx((4 / 11 + 1 + 0) / 3)


def test_a_sentence_matches_every_positive_of_its_triplet(tmp_path):
    red, green, blue = (write_colour_image(tmp_path, colour) for colour in ("red", "green", "blue"))
    triplet = Triplet("dog", "hold", "ball")
    rows = [Row("1", (Caption("green", triplet),), (red, blue)), Row("2", (Caption("blue", triplet),), (green, blue))]
    result = evaluate(ColourEncoder(), make_split(TaskType.CHOOSE_IMAGE, rows))
    assert get_metric_values(result)["text_to_image_recall@1"] == 0.5  # "green" retrieves the other row's positive


def test_means_over_rows_over_types_and_by_a_column(tmp_path):
    red, blue = write_colour_image(tmp_path, "red"), write_colour_image(tmp_path, "blue")
    typed_texts = [("easy", "red")] * 3 + [("hard", "blue")]
    rows = [
        Row(str(i), (Caption(text),), (red, blue), row_type, extra={"Odd": i % 2})
        for i, (row_type, text) in enumerate(typed_texts)
    ]
    result = evaluate(ColourEncoder(), make_split(TaskType.CHOOSE_IMAGE, rows), by="odd")
    assert (result.metrics["accuracy"].value, result.mean_over_types["accuracy"].value) == (0.75, 0.5)
    assert {name: group.n for name, group in result.by_type.items()} == {"easy": 3, "hard": 1}
    assert {name: group.metrics["accuracy"].value for name, group in result.by.items()} == {"0": 1, "1": 0.5}
    with pytest.raises(ConceptBenchError, match="Odd"):
        evaluate(ColourEncoder(), make_split(TaskType.CHOOSE_IMAGE, rows), by="even")


def test_a_limit_is_a_seeded_subset(tmp_path):
    split = make_toy_split(tmp_path)
    first, again, other = (evaluate(ColourEncoder(), split, limit=6, seed=seed) for seed in (1, 1, 2))
    assert first.evidence.rows.id == again.evidence.rows.id != other.evidence.rows.id
    assert (first.n, first.benchmark.subset, first.benchmark.coverage) == (6, True, 0.25)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda n: np.full((n, 4), np.nan), r"NaN.*\.png"),
        (lambda n: np.ones((n + 1, 4)), r"\(13, 4\).*\(12, width\)"),
        (lambda n: np.ones((n, 7, 4)), r"\(12, 7, 4\).*\(12, width\)"),
        (lambda n: {"pooled": np.ones((n, 4))}, r"dict.*\(12, width\)"),
        (lambda n: Flagged(np.ones((n, 4)), {"cut": [True]}), r"'cut'.*\(1,\).*\(12,\)"),
        (lambda n: np.zeros((n, 4)), "zeros"),
        (lambda n: np.ones((n, 5)), "5 and 4"),
    ],
)
def test_invalid_embeddings_raise(output, message, tmp_path):
    adapter = ConstantEncoder()
    adapter.encode_images = lambda images: output(len(images))
    with pytest.raises(AdapterOutputError, match=message):
        evaluate(adapter, make_toy_split(tmp_path))


def test_an_invalid_pair_score_names_its_inputs_and_the_expected_shape(tmp_path):
    adapter, split = ColourPairScorer(), make_toy_split(tmp_path)
    adapter.score_pairs = lambda images, captions: [np.nan if "red" in caption.text else 0 for caption in captions]
    with pytest.raises(AdapterOutputError, match=r"NaN.*'.*red.*'.*\.png"):
        evaluate(adapter, split)
    adapter.score_pairs = lambda images, captions: np.ones((len(images), 2))
    with pytest.raises(AdapterOutputError, match=r"\((\d+), 2\).*\(\1,\)"):
        evaluate(adapter, split)


def test_evaluate_shows_its_options_as_keywords_and_refuses_others(tmp_path):
    parameters = inspect.signature(evaluate).parameters
    assert list(parameters)[:2] == ["adapter", "benchmark"] and {"backbone", "trained_on"} < parameters.keys()
    assert (parameters["split"].default, parameters["split"].kind) == ("test", inspect.Parameter.KEYWORD_ONLY)
    with pytest.raises(TypeError, match="limt"):
        evaluate("random", make_toy_split(tmp_path), limt=3)


def test_a_corrupt_image_is_named_and_stops_the_run(tmp_path):
    image = sorted((write_toy_dataset(tmp_path) / "test/images").iterdir())[3]
    image.write_bytes(image.read_bytes()[:200])
    with pytest.raises(ConceptBenchError, match=image.name):
        evaluate(ColourEncoder(), "toy", data=tmp_path, batch_size=2)


def test_a_batch_is_halved_when_the_device_runs_out_of_memory(tmp_path):
    class MemoryLimitedEncoder(ColourEncoder):
        def encode_images(self, images):
            if len(images) > 3:
                raise RuntimeError("CUDA out of memory")
            return super().encode_images(images)

    adapter = MemoryLimitedEncoder()
    assert evaluate(adapter, make_toy_split(tmp_path)).metrics["accuracy"].value == 1
    assert len(adapter.images) == 12


def test_flags_are_counted_from_the_cache_too(tmp_path):
    class FlaggingEncoder(ColourEncoder):
        get_cache_key = ColourEncoder.get_cache_key

        def encode_captions(self, captions):
            return Flagged(super().encode_captions(captions), {"truncated": ["red" in c.text for c in captions]})

    results = [evaluate(FlaggingEncoder(), make_toy_split(tmp_path)) for _ in range(2)]
    assert results[0].counts == results[1].counts == {"images": 12, "captions": 24, "captions_truncated": 4}
    assert results[1].run.computed == {} and results[1].run.cpu_seconds == results[0].run.cpu_seconds


def test_the_callers_random_state_is_kept_and_no_result_is_written(tmp_path, monkeypatch):
    class RandomEncoder(ConstantEncoder):
        def encode_captions(self, captions):
            return np.random.rand(len(captions), 4) + random.random()

    split = make_toy_split(tmp_path / "images")
    monkeypatch.chdir(tmp_path)
    random.seed(1)
    np.random.seed(1)
    evaluate(RandomEncoder(), split)
    assert (random.random(), np.random.rand()) == (random.Random(1).random(), np.random.RandomState(1).rand())
    assert [path.name for path in tmp_path.iterdir()] == ["images"]


def test_fit_gets_train_and_validation_rows_only(tmp_path):
    class Learner(ColourEncoder):
        name, needs_fit = "learner", True

        def fit(self, train, validation):
            self.needs_fit = False
            self.splits = {row.split for row in (*train.rows, *validation.rows)}

    adapter = Learner()
    evaluate(adapter, write_toy_dataset(tmp_path, splits=("train", "validation", "test")))
    assert adapter.splits == {"train", "validation"}
    assert evaluate(adapter, tmp_path / "toy", split="validation").contamination.level == "contaminated"
    with pytest.raises(InvalidArgumentError, match="conceptbench train learner"):
        evaluate(Learner(), write_toy_dataset(tmp_path, name="test-only"))


@pytest.mark.parametrize("shape", TaskType)
def test_every_metric_follows_from_the_saved_files_alone(shape, tmp_path):
    result = evaluate("random", make_toy_split(tmp_path / "images", shape), by="colour")
    path = result.save(tmp_path)
    shutil.rmtree(tmp_path / "images")
    loaded = Result.load(path)
    assert loaded.model_dump() == result.model_dump() | {"evidence_sha256": loaded.evidence_sha256}
    assert all(getattr(result, name) == value for name, value in summarize(loaded.evidence))


def test_no_run_overwrites_a_different_run(tmp_path):
    split = make_toy_split(tmp_path)
    runs = [{}, {}, {"limit": 5}, {"settings": {"seed": 1}}, {"by": "colour"}]
    paths = [evaluate("random", split, **options).save(tmp_path) for options in runs]
    paths += [evaluate(ColourEncoder(blur), split).save(tmp_path) for blur in (0, 1)]  # same name, other scores
    assert paths[0] == paths[1] and len(set(paths)) == len(paths) - 1
