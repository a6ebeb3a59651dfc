"""Zero-shot classification, compared with a direct NumPy computation."""

import zlib

import numpy as np
import pytest

from benchmarks import Result, evaluate
from benchmarks.execution import scoring
from benchmarks.metrics import ranking
from benchmarks.summary import misstatement
from datasets_build.schema import Caption, Row, Split
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.utils.errors import LimitExceededError
from tests.toy_data import COLOURS, write_colour_image

TEMPLATES = ("a {}", "the {} thing", "{}, drawn")


def hash_to_vector(content):
    rng = np.random.default_rng(zlib.crc32(content))
    return rng.normal(size=8) * rng.uniform(0.1, 10)


class HashEncoder:
    def encode_images(self, images):
        return np.array([hash_to_vector(image.tobytes()) for image in images])

    def encode_captions(self, captions):
        return np.array([hash_to_vector(caption.text.encode()) for caption in captions])


class HashPairScorer:
    def score_pairs(self, images, captions):
        return (HashEncoder().encode_images(images) * HashEncoder().encode_captions(captions)).sum(axis=1)


def make_classification_split(directory, class_count):
    classes = tuple(f"class {number}" for number in range(class_count))
    images = [write_colour_image(directory, colour, variant) for colour in COLOURS for variant in range(8)]
    rows = tuple(Row(str(n), (Caption(classes[n % class_count]),), (image,)) for n, image in enumerate(images))
    info = DatasetInfo(name="drawn", version="1", shape=TaskType.CLASSIFY, classes=classes, templates=TEMPLATES)
    return Split(info, "test", rows)


def l2_normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("adapter", [HashEncoder, HashPairScorer])
def test_top_1_and_top_5_match_a_full_sort(tmp_path, monkeypatch, adapter):
    monkeypatch.setattr(ranking, "SCORES_PER_BLOCK", 100)
    monkeypatch.setattr(ranking, "MIN_QUERIES_PER_BLOCK", 1)
    monkeypatch.setattr(scoring, "PAIR_CHUNK_SIZE", 200)
    split = make_classification_split(tmp_path, 9)
    images = HashEncoder().encode_images([row.images[0].open() for row in split.rows])
    prompts = np.array([[hash_to_vector(t.format(name).encode()) for t in TEMPLATES] for name in split.info.classes])
    classes = l2_normalize(l2_normalize(prompts).mean(axis=1)) if adapter is HashEncoder else prompts.mean(axis=1)
    hits = (-images @ classes.T).argsort() == (np.arange(48) % 9)[:, None]
    result = Result.load(evaluate(adapter(), split).save(tmp_path))
    assert result.to_pandas(split)["correct"].tolist() == hits[:, 0].tolist()
    assert result.metrics["top5_accuracy"].value == pytest.approx(hits[:, :5].any(axis=1).mean())
    assert result.chance == pytest.approx({"accuracy": 1 / 9, "top5_accuracy": 5 / 9})
    assert result.evidence.rows.scores.shape == (48, 6) and misstatement(result, result.evidence) is None


def test_five_classes_have_no_top_5(tmp_path):
    assert list(evaluate(HashEncoder(), make_classification_split(tmp_path, 5)).metrics) == ["accuracy"]


def test_classes_with_equal_embeddings_tie_and_are_wrong(tmp_path):
    class ConstantCaptionEncoder(HashEncoder):
        def encode_captions(self, captions):
            return np.ones((len(captions), 8))

    result = evaluate(ConstantCaptionEncoder(), make_classification_split(tmp_path, 9))
    assert ([estimate.value for estimate in result.metrics.values()], result.ties) == ([0, 0], 48)


def test_a_pair_scorer_is_refused_too_many_pairs_before_it_scores_any(tmp_path):
    split = make_classification_split(tmp_path, 7000)
    with pytest.raises(LimitExceededError, match="1,008,000"):
        evaluate(HashPairScorer(), split)
