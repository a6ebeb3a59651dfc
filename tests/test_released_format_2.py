"""Files of format 2 lose no value. Commit f5648d0 wrote them from synthetic images; never regenerate them."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks import Result, evaluate
from benchmarks.registry import build_adapter
from datasets_build.storage.reader import read_split
from tests.released_checkpoints import CAPTIONS, register_base

RELEASED = Path(__file__).parent / "released" / "format-2"
DATASET_NAMES = ["choose-caption", "classify", "match"]


def contains_all(actual, expected):
    """Return whether `actual` has every value of the nested dict `expected`."""
    if isinstance(expected, dict):
        return all(contains_all(actual[key], value) for key, value in expected.items())
    return actual == expected


def get_result_path(dataset_name):
    [path] = RELEASED.glob(f"results/{dataset_name}-random-*.json")
    return path


@pytest.mark.parametrize("name", DATASET_NAMES)
def test_a_dataset_keeps_its_rows_and_fingerprint(name):
    manifest = json.loads((RELEASED / "datasets" / name / "manifest.json").read_text())
    split = read_split(RELEASED / "datasets" / name)
    assert manifest["format"] == 2
    assert split.fingerprint == manifest["splits"]["test"]["fingerprint"]
    assert len(split.rows) == manifest["splits"]["test"]["rows"]


@pytest.mark.parametrize("name", DATASET_NAMES)
def test_a_result_keeps_every_stored_value_when_loaded_and_saved_again(name, tmp_path):
    path = get_result_path(name)
    stored = json.loads(path.read_text())
    assert stored["format"] == 2
    for result in (Result.load(path), Result.load(Result.load(path).save(tmp_path))):
        assert contains_all(result.model_dump(mode="json"), stored)


@pytest.mark.parametrize("name", DATASET_NAMES)
def test_a_new_run_on_the_dataset_gives_the_stored_rows_and_scores(name):
    expected = Result.load(get_result_path(name)).evidence.rows
    actual = evaluate("random", RELEASED / "datasets" / name, progress=False).evidence.rows
    assert actual.get_keys() == expected.get_keys()
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-6)


@pytest.mark.parametrize("name", ["tree-as-text", "finetuned-clip"])
def test_a_checkpoint_keeps_its_pin_and_its_embeddings(name, tmp_path):
    register_base(tmp_path)
    expected = json.loads((RELEASED / "checkpoints" / "expected.json").read_text())[name]
    adapter = build_adapter(name, {"checkpoint": str(RELEASED / "checkpoints" / f"{name}.safetensors")}).adapter
    assert adapter.describe().training.checkpoint == expected["pin"]
    np.testing.assert_allclose(adapter.encode_captions(CAPTIONS).values, expected["embeddings"], atol=1e-5)
