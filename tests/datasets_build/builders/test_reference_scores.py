"""OpenAI's ViT-B-32 on the real files, against the scores of a plain open_clip script, to within one row."""

import pytest

from benchmarks import evaluate
from datasets_build.builders import build_dataset


@pytest.mark.parametrize(
    ("name", "source_name", "expected"),
    [
        ("bla-active-passive", "bla", {"accuracy": 6.36, "sentence_accuracy": 50.24}),
        ("aro-relation-151", "aro", {"accuracy": 52.58}),
        ("aro-attribution-62", "aro", {"accuracy": 63.53}),
    ],
)
def test_clip_matches_the_reference_scores(real_data, tmp_path, name, source_name, expected):
    result = evaluate("clip", build_dataset(name, tmp_path, real_data / source_name), backbone="ViT-B-32")
    actual = {metric: 100 * result.metrics[metric].value for metric in expected}
    assert actual == pytest.approx(expected, abs=100 / result.n + 0.005)
