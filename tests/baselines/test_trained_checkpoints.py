"""Checkpoints: their pins, snapshot semantics, declared training images and format 1."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from baselines.training.checkpoint import Checkpoint
from benchmarks import evaluate
from benchmarks.registry import build_adapter
from tests.released_checkpoints import CAPTIONS, register_base
from tests.toy_ambiguity import SPLITS, fit_adapter
from tests.toy_data import make_toy_draft

RELEASED_DIR = Path(__file__).parents[1] / "released" / "checkpoints"
OFFICIAL_DIR = Path(__file__).parents[2] / "checkpoints" / "official"
QUICK_RECIPE = "default,epochs=1,batch=8,tower_rate=1e-3"


def assign_image_ids(split, name, first_id):
    """Return `split` as part of the Visual Genome dataset `name`, with image ids counted from `first_id`."""
    ids = {image: first_id + index for index, image in enumerate(split.images)}
    rows = [
        replace(row, extra=dict(zip(("pos_image_id", "neg_image_id"), map(ids.get, row.images), strict=True)))
        for row in split.rows
    ]
    return replace(split, info=split.info.model_copy(update={"name": name}), rows=tuple(rows))


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    return make_toy_draft(tmp_path_factory.mktemp("colours"), splits=SPLITS).get_splits()


@pytest.fixture(scope="module")
def checkpoint(tiny_backbone, splits, tmp_path_factory):
    mined = {"train": assign_image_ids(splits["train"], "vg-mined", 10**8)}
    return fit_adapter("finetuned-clip", tiny_backbone, QUICK_RECIPE, mined, tmp_path_factory.mktemp("out")).checkpoint


def rewrite_checkpoint(checkpoint, path, tensors=None, record=None, **plan):
    """Write a copy of `checkpoint` to `path`, with `tensors` and with the updates `record` and `plan`."""
    changes = {"plan": checkpoint.record.plan.model_copy(update=plan), **(record or {})}
    return Checkpoint.write(path, checkpoint.record.model_copy(update=changes), tensors or checkpoint.load_tensors())


def test_the_pin_covers_the_tensors_and_the_recipe_alone(checkpoint, tmp_path):
    path, settings = tmp_path / "copy.safetensors", checkpoint.record.plan.settings
    assert rewrite_checkpoint(checkpoint, path, code="moved", record={"history": []}).pin == checkpoint.pin
    assert rewrite_checkpoint(checkpoint, path, settings=settings | {"a_later_field": 0}).pin == checkpoint.pin
    assert rewrite_checkpoint(checkpoint, path, settings=settings | {"scale": 10}).pin != checkpoint.pin
    tensors = checkpoint.load_tensors()
    tensors[min(tensors)].view(-1)[0] += 1e-3
    assert rewrite_checkpoint(checkpoint, path, tensors).pin != checkpoint.pin


@pytest.mark.parametrize("loaded", [False, True], ids=["before loading", "after loading"])
def test_overwriting_the_file_changes_neither_the_scores_nor_the_cache(loaded, checkpoint, splits, tmp_path):
    def compute_scores(adapter, cache=True, **settings):
        return evaluate(adapter, splits["test"], settings=settings, cache=cache, progress=False).evidence.rows.scores

    expected = compute_scores("finetuned-clip", cache=False, checkpoint=str(checkpoint.path))
    later = rewrite_checkpoint(
        checkpoint, tmp_path / "later", {name: 2 * t for name, t in checkpoint.load_tensors().items()}
    )
    latest = shutil.copyfile(checkpoint.path, tmp_path / "latest.safetensors")
    adapter = build_adapter("finetuned-clip", {"checkpoint": str(latest)}).adapter
    if loaded:
        adapter.encode_captions(CAPTIONS)
    with latest.open("r+b") as file:
        file.write(later.content)
    np.testing.assert_array_equal(compute_scores(adapter), expected)
    np.testing.assert_array_equal(compute_scores("finetuned-clip", checkpoint=str(checkpoint.path)), expected)
    assert not np.allclose(compute_scores("finetuned-clip", checkpoint=str(latest)), expected)


def test_contamination_is_detected_by_image_id_regardless_of_file_hash(checkpoint, splits, tmp_path):
    def evaluate_with_ids(first_id, path=checkpoint.path):
        split = assign_image_ids(splits["test"], "vg-concept", first_id)
        return evaluate("finetuned-clip", split, settings={"checkpoint": str(path)}, progress=False)

    assert evaluate_with_ids(0).leak is None
    assert "vg-mined" in evaluate_with_ids(0).adapter.trained_on
    assert "2 of this benchmark's images" in evaluate_with_ids(10**8 + len(splits["train"].images) - 2).leak
    without_ids = rewrite_checkpoint(checkpoint, tmp_path / "old.safetensors", record={"format": 1, "seen": []})
    assert "visual-genome" in evaluate_with_ids(0, without_ids.path).leak


@pytest.mark.parametrize("name", ["clip-gcn", "tree-as-text", "finetuned-clip"])
def test_a_format_1_checkpoint_keeps_its_pin_and_its_embeddings(name, tmp_path):
    register_base(tmp_path)
    expected = json.loads((RELEASED_DIR / "expected.json").read_text())[name]
    adapter = build_adapter(name, {"checkpoint": str(RELEASED_DIR / f"{name}.safetensors")}).adapter
    assert adapter.describe().training.checkpoint == expected["pin"]
    np.testing.assert_allclose(adapter.encode_captions(CAPTIONS).values, expected["embeddings"], atol=1e-5)


@pytest.mark.parametrize("path", sorted(OFFICIAL_DIR.glob("*.safetensors")), ids=lambda path: path.stem)
def test_an_official_checkpoint_has_the_recipe_that_its_command_names(path):
    plan = Checkpoint.read(path).record.plan
    stored = build_adapter(plan.adapter, {"checkpoint": str(path)}).adapter.recipe
    assert stored == build_adapter(plan.adapter, {"recipe": plan.recipe}).adapter.recipe
    assert path.stem == f"{plan.adapter}-{plan.data.name}"
