"""OpenAI's ViT-B-32 on real images, compared with the metrics of other implementations."""

import pytest

from benchmarks import evaluate
from datasets_build.builders import build_dataset


def test_clip_on_vg_concept_matches_a_plain_open_clip_script(real_data, tmp_path):
    result = evaluate("clip", build_dataset("vg-concept", tmp_path, real_data / "vg-concept"))
    assert (result.run.computed["images"], result.run.computed["captions"]) == (524, 279)
    assert result.metrics["accuracy"].value == pytest.approx(0.8206, abs=3 / 5400)
    for row_type, expected in {"subject": 0.8639, "verb": 0.6648, "object": 0.8719}.items():
        group = result.by_type[row_type]
        assert group.metrics["accuracy"].value == pytest.approx(expected, abs=3 / group.n)


def test_clip_on_coco_matches_the_recall_of_clip_benchmark(real_data, tmp_path):
    metrics = evaluate("clip", build_dataset("coco", tmp_path, real_data / "coco")).metrics
    expected = {"text_to_image": (1200, [0.7050, 0.9567, 0.9892]), "image_to_text": (240, [0.8542, 0.9792, 0.9917])}
    for direction, (queries, recalls) in expected.items():
        assert [metrics[f"{direction}_recall@{k}"].value for k in (1, 5, 10)] == pytest.approx(recalls, abs=1 / queries)
