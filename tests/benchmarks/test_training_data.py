"""Declarations of training data, and the level that they give."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from benchmarks import Description, Result, evaluate
from benchmarks.adapter import Training
from benchmarks.results.contamination import ContaminationLevel, assess_contamination
from benchmarks.results.declarations import parse_declarations
from benchmarks.results.schema import AdapterRecord, BenchmarkRecord
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError
from tests.toy_data import ColourEncoder, make_toy_split, write_colour_image

CLEAN, UNKNOWN, TRAIN_SPLIT, IMAGE_OVERLAP, CONTAMINATED = ContaminationLevel


def make_adapter(**description):
    """Return a toy adapter whose `describe()` has the fields `description`."""
    adapter = ColourEncoder()
    adapter.describe = lambda: Description(**description)
    return adapter


def make_split(directory, name, **extra):
    """Return a toy split that has the dataset name `name` and the columns `extra` in every row."""
    split = make_toy_split(directory, TaskType.CHOOSE_CAPTION)
    rows = tuple(replace(row, extra=extra) for row in split.rows)
    return replace(split, rows=rows, info=split.info.model_copy(update={"name": name}))


def make_training(dataset):
    """Return the record of a checkpoint that was trained on `dataset`."""
    return Training(checkpoint="c", recipe="r", seed=0, dataset=dataset, version="2.0.0", fingerprint="f")


@pytest.mark.parametrize(
    ("benchmark_name", "trained_on", "expected"),
    [
        ("vg-concept", ["openai-web"], CLEAN),
        ("vg-concept", ["custom:my-crawl"], CLEAN),
        ("vg-concept", ["none"], CLEAN),
        ("vg-concept", ["openai-web", "unknown"], UNKNOWN),
        ("vg-concept", ["VisualGenome"], IMAGE_OVERLAP),
        ("vg-concept", ["custom:Visual Genome"], IMAGE_OVERLAP),
        ("vg-concept", ["COCO 2017", "unknown"], IMAGE_OVERLAP),
        ("vg-concept", ["coco-captions"], IMAGE_OVERLAP),
        ("vg-concept", ["the-cauldron"], IMAGE_OVERLAP),
        ("vg-concept", ["visual-genome-relationships"], CONTAMINATED),
        ("vg-concept", ["vg-concept"], CONTAMINATED),
        ("vg-concept", ["vg-concept-clean/test"], CONTAMINATED),
        ("vg-concept", ["bla-roles/train"], CLEAN),
        ("vg-concept", ["bla-roles"], IMAGE_OVERLAP),
        ("vg-concept", ["vg-mined/train"], IMAGE_OVERLAP),
        ("aro-relation", ["bla-roles/train"], IMAGE_OVERLAP),
        ("aro-relation-151", ["aro-relation"], CONTAMINATED),
        ("bla-roles", ["bla-roles/train", "unknown"], TRAIN_SPLIT),
        ("bla-roles", ["bla-roles/train", "coco"], IMAGE_OVERLAP),
        ("bla-roles", ["bla-active-passive"], CONTAMINATED),
        ("bla-active-passive", ["bla-roles/validation"], CONTAMINATED),
        ("roles-focus-control", ["roles-position/train"], TRAIN_SPLIT),
        ("roles-position", ["roles-focus/validation", "webli"], TRAIN_SPLIT),
        ("roles-position", ["roles-focus/test"], CONTAMINATED),
        ("roles-position", ["roles-focus-control"], CONTAMINATED),
        ("roles-focus", ["flickr30k"], IMAGE_OVERLAP),
        ("roles-focus", ["coco-captions"], IMAGE_OVERLAP),
        ("sugarcrepe", ["roles-focus/train"], CLEAN),
        ("bla-roles", ["roles-focus/train"], CLEAN),
        ("aro-relation", ["roles-focus/train"], IMAGE_OVERLAP),
        ("coco", ["MS COCO"], IMAGE_OVERLAP),
        ("coco", ["coco/train"], IMAGE_OVERLAP),
        ("coco", ["coco/test"], CONTAMINATED),
        ("sugarcrepe", ["coco-captions"], CONTAMINATED),
        ("sugarcrepe-124", ["SugarCrepe++"], CONTAMINATED),
        ("svo-probes-localized", ["svo-probes"], CONTAMINATED),
        ("scenes", ["visual-genome", "scenes-ambiguous"], CLEAN),
        ("whatsup", ["bla-roles"], CLEAN),
        ("mine", ["mine"], CONTAMINATED),
        ("mine", ["custom:Mine/train"], TRAIN_SPLIT),
    ],
)
def test_declarations_give_the_level(benchmark_name, trained_on, expected):
    benchmark = BenchmarkRecord(name=benchmark_name, version="1", split="test", fingerprint="", shape="match")
    adapter = AdapterRecord(name="any", declarations=parse_declarations(trained_on, benchmark_name))
    actual = assess_contamination(adapter, benchmark).level
    assert (actual, actual.is_ranked) == (expected, expected is not CONTAMINATED)


@pytest.mark.parametrize(
    "value", ["vg-concept/all", "vg-concept/train", "coco/", "laion/test", "genome", "", "custom:", "none/train"]
)
def test_an_invalid_value_is_rejected_from_the_user_and_the_adapter(value, tmp_path):
    split = make_toy_split(tmp_path)
    with pytest.raises(InvalidArgumentError, match="trained_on="):
        evaluate("random", split, trained_on=[value])
    with pytest.raises(InvalidArgumentError, match="trained_on="):
        evaluate(make_adapter(trained_on=(value,)), split)
    assert evaluate("random", split).with_trained_on([value]).contamination.level is UNKNOWN


def test_no_declaration_is_unknown_and_a_control_without_weights_is_clean(tmp_path):
    split = make_toy_split(tmp_path)
    assert evaluate(ColourEncoder(), split, name="random").contamination.level is UNKNOWN
    assert evaluate(ColourEncoder(), split, trained_on=["none"]).contamination.level is CLEAN
    assert evaluate("random", split, name="mine").contamination.level is CLEAN
    with pytest.raises(InvalidArgumentError, match="none"):
        evaluate(make_adapter(weights="abc"), split, trained_on=["none"])


def test_a_users_declaration_replaces_unknown_and_nothing_else(tmp_path):
    split = make_split(tmp_path, "vg-concept")
    result = evaluate(make_adapter(trained_on=("webli", "unknown")), split, trained_on="laion")
    assert (result.adapter.trained_on, result.contamination.level) == (("webli", "laion"), CLEAN)
    result = evaluate(make_adapter(trained_on=("coco",)), split, trained_on=["laion"])
    assert result.contamination.level is IMAGE_OVERLAP


def test_the_file_states_the_level_and_the_command_but_a_stated_level_is_not_trusted(tmp_path):
    path = evaluate("random", make_split(tmp_path, "vg-concept"), trained_on=["vg-concept"]).save(tmp_path)
    stored = json.loads(path.read_text())
    assert stored["contamination"]["level"] == "contaminated"
    assert stored["run"]["command"][-2:] == ["--trained-on", "vg-concept"]
    path.write_text(json.dumps(stored | {"contamination": {"level": "clean", "reason": ""}}))
    assert Result.load(path).contamination.level is CONTAMINATED


COCO_COLUMNS = {"image_url": "http://images.cocodataset.org/val2014/COCO_val2014_000000000042.jpg"}


@pytest.mark.parametrize(
    ("benchmark_name", "columns", "seen", "expected"),
    [
        ("aro-relation", {"image_id": 7}, ["visual-genome:8"], CLEAN),
        ("aro-relation", {"image_id": 7}, ["visual-genome:7"], IMAGE_OVERLAP),
        ("aro-relation", {}, ["visual-genome:8"], IMAGE_OVERLAP),
        ("aro-relation", {"image_id": 7}, ["0123abcd"], IMAGE_OVERLAP),
        ("sugarcrepe", COCO_COLUMNS, ["visual-genome:8"], IMAGE_OVERLAP),
        ("sugarcrepe", COCO_COLUMNS, ["visual-genome:8", "coco:43"], CLEAN),
        ("sugarcrepe", COCO_COLUMNS, ["visual-genome:8", "coco:42"], IMAGE_OVERLAP),
    ],
)
def test_a_checkpoint_is_cleared_by_its_image_ids_alone(benchmark_name, columns, seen, expected, tmp_path):
    adapter = make_adapter(trained_on=("webli", "vg-mined"), training=make_training("vg-mined"), seen=seen)
    split = make_split(tmp_path, benchmark_name, **columns)
    assert {evaluate(adapter, split, name=name).contamination.level for name in (None, "mine")} == {expected}


def test_an_adapters_image_ids_do_not_clear_a_users_declaration(tmp_path):
    adapter = make_adapter(trained_on=("vg-mined/train",), seen=["visual-genome:8"])
    split = make_split(tmp_path, "aro-relation", image_id=7)
    assert evaluate(adapter, split).contamination.level is CLEAN
    assert evaluate(adapter, split, trained_on=["vg-mined/train"]).contamination.level is IMAGE_OVERLAP


@pytest.mark.parametrize(
    ("image_path", "expected"),
    [
        ("val2017/000000000139.jpg", IMAGE_OVERLAP),
        ("images/COCO_val2014_000000000042.jpg", IMAGE_OVERLAP),
        ("VG_100K_2/7.jpg", IMAGE_OVERLAP),
        ("images/000000000139.jpg", CLEAN),
    ],
)
def test_a_users_table_belongs_to_the_collection_that_its_paths_name(image_path, expected, tmp_path):
    (tmp_path / image_path).parent.mkdir()
    Image.new("RGB", (8, 8), "red").save(tmp_path / image_path)
    (tmp_path / "mine.csv").write_text(f"image,caption,negative_caption\n{image_path},red,blue\n")
    assert evaluate(ColourEncoder(), tmp_path / "mine.csv", trained_on=["coco"]).contamination.level is expected


class FittedAdapter(ColourEncoder):
    needs_fit = True

    def fit(self, train, validation):
        self.needs_fit = False


@pytest.mark.parametrize(
    ("train_row", "split", "expected"),
    [
        ("green-0.png,green", "test", TRAIN_SPLIT),
        ("red-0.png,dark red", "test", IMAGE_OVERLAP),
        ("red-0.png,red", "test", CONTAMINATED),
        ("green-0.png,green", "train", CONTAMINATED),
    ],
)
def test_the_engines_fit_is_recorded(train_row, split, expected, tmp_path):
    for colour in ("red", "green"):
        write_colour_image(tmp_path, colour)
    table = tmp_path / "mine.csv"
    table.write_text(f"image,caption,negative_caption,split\n{train_row},blue,train\nred-0.png,red,blue,test\n")
    result = evaluate(FittedAdapter(), table, split=split)
    assert (result.contamination.level, result.trained_on_train_split) == (expected, split == "test")
    assert "not declared" in result.contamination.reason


@pytest.mark.parametrize(
    ("entry", "benchmark_name", "expected"),
    [
        ("random", "bla-roles", CLEAN),
        ("clip-vit-b-32", "bla-roles", CLEAN),
        ("vqascore-smolvlm-256m", "bla-roles", IMAGE_OVERLAP),
        ("clip-gcn-vit-b-32", "bla-roles", TRAIN_SPLIT),
        ("clip-gcn-vit-b-32", "bla-active-passive", CONTAMINATED),
        ("clip-gcn-vit-b-32", "aro-relation-151", CLEAN),
        ("clip-gcn-vit-b-32", "sugarcrepe-pp", IMAGE_OVERLAP),
        ("relationclip-plus-vit-b-32", "bla-roles", IMAGE_OVERLAP),
    ],
)
def test_a_committed_result_has_its_level(entry, benchmark_name, expected):
    [path] = Path(__file__).parents[2].glob(f"submissions/{entry}/results/{benchmark_name}-*.json")
    assert Result.load(path).contamination.level is expected


@pytest.mark.parametrize(
    ("adapter_spec", "adapter_fields", "expected"),
    [
        ("relationclip-plus", {"name": "mine", "trained_on": ("webli", "bla-roles/train")}, CLEAN),
        ("clip", {"name": "relationclip-plus", "trained_on": ("webli", "bla-roles/train")}, IMAGE_OVERLAP),
        ("clip", {"name": "random"}, UNKNOWN),
        ("clip", {"trained_on": ("my private images",)}, UNKNOWN),
        ("clip", {"trained_on": ("COCO 2017",)}, IMAGE_OVERLAP),
    ],
)
def test_format_2_gets_its_level_from_the_adapter_and_not_its_display_name(
    adapter_spec, adapter_fields, expected, tmp_path
):
    path = evaluate("random", make_split(tmp_path, "aro-relation")).save(tmp_path)
    stored = json.loads(path.read_text()) | {"format": 2}
    stored["adapter"] |= adapter_fields
    stored["run"]["command"] = ["--adapter", adapter_spec]
    path.write_text(json.dumps(stored))
    assert Result.load(path).contamination.level is expected


def test_an_overwritten_checkpoint_file_is_another_model(tmp_path):
    class FileBackedEncoder(ColourEncoder):
        def __init__(self, checkpoint):
            super().__init__()
            self.checkpoint = checkpoint

    checkpoint = tmp_path / "latest.npy"
    identities = []
    for content in (b"first", b"first", b"second"):
        checkpoint.write_bytes(content)
        identities.append(evaluate(FileBackedEncoder(str(checkpoint)), make_toy_split(tmp_path)).adapter.get_identity())
    assert identities[0] == identities[1] != identities[2]


def test_a_later_run_of_the_same_object_records_its_earlier_fit(tmp_path):
    for colour in ("red", "green"):
        write_colour_image(tmp_path, colour)
    table = tmp_path / "mine.csv"
    table.write_text("image,caption,negative_caption,split\ngreen-0.png,green,blue,train\nred-0.png,red,blue,test\n")
    adapter = FittedAdapter()
    levels = [evaluate(adapter, table, split=split).contamination.level for split in ("test", "train")]
    assert levels == [TRAIN_SPLIT, CONTAMINATED]
