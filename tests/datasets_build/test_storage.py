import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
lazy import datasets

from conceptbench import decode_images
from datasets_build.resolve import load_split
from datasets_build.schema import Caption, Draft, Graph, Row, Triplet
from datasets_build.schema.decoding import ImageDecodeError
from datasets_build.schema.images import ImageRef, hash_pixels
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.storage import writer
from datasets_build.storage.columns import get_row_columns
from datasets_build.storage.reader import list_built_datasets, read_split
from datasets_build.storage.writer import write_dataset
from datasets_build.utils.errors import (
    InvalidFileError,
    NotFoundError,
    OutputExistsError,
)
from tests.loopback import make_jpeg
from tests.toy_data import make_multi_choice_draft, write_toy_dataset
from tests.upstream_files import run_command, write_coco_source, write_files, write_user_table

RELEASED = Path(__file__).parents[1] / "released/format"
CAPTION = Caption("a heron wades", Triplet("heron", "wade", ""), "(S a heron wades)", Graph(("wade", "0"), ((0, 1),)))


def make_draft(directory, task_type=TaskType.CHOOSE_IMAGE):
    write_files(directory, {f"{n}.jpg": make_jpeg(n) for n in range(4)})
    images = [ImageRef.from_file(directory / f"{n}.jpg") for n in range(4)]
    captions = (CAPTION, Caption("an elk swims"))[: len(task_type.caption_columns)]
    rows = [
        Row(str(n), captions, tuple(images[n : n + len(task_type.image_columns)]), "verb", extra={"depth": n})
        for n in range(3)
    ]
    return Draft(DatasetInfo(name=task_type.value, version="1", shape=task_type), rows)


@pytest.fixture
def draft(tmp_path):
    return make_draft(tmp_path / "source")


@pytest.fixture
def directory(draft, tmp_path):
    return write_dataset(draft, tmp_path / "data")


def edit_table(directory, change):
    """Rewrite the test table in `directory` with the records that `change(records)` returns."""
    records = pq.read_table(path := directory / "test/metadata.parquet").to_pylist()
    pq.write_table(pa.Table.from_pylist(change(records)), path)


@pytest.mark.parametrize("task_type", TaskType)
def test_every_task_type_reads_back_as_written_with_each_image_once(tmp_path, task_type):
    draft = make_draft(tmp_path / "source", task_type)
    split = read_split(directory := write_dataset(draft, tmp_path))
    assert [replace(row, images=()) for row in split.rows] == [replace(row, images=()) for row in draft.rows]
    assert (split.info, split.fingerprint) == (draft.info, draft.get_splits()["test"].fingerprint)
    stored = sorted(path.read_bytes() for path in (directory / "test/images").iterdir())
    assert stored == sorted(make_jpeg(n) for n in range(2 + len(task_type.image_columns)))


@pytest.mark.parametrize("column", ["id", "type", "sentence", "verb", "tree", "depth", "pos_image_file_name"])
def test_an_edited_cell_changes_the_fingerprint_and_the_version(directory, column):
    before = read_split(directory)
    changed = {"depth": 9, "pos_image_file_name": f"images/{before.rows[2].images[0].path.name}"}.get(column, "new")
    edit_table(directory, lambda records: [records[0] | {column: changed}, *records[1:]])
    after = read_split(directory)
    assert after.fingerprint != before.fingerprint and after.info.version == "1+edited"


def test_a_removed_row_or_replaced_image_is_an_edit_and_a_new_order_is_not(directory):
    original = read_split(directory)
    edit_table(directory, lambda records: records[::-1])
    assert read_split(directory).fingerprint == original.fingerprint
    edit_table(directory, lambda records: records[:2])
    shorter = read_split(directory)
    shorter.images[0].path.write_bytes(make_jpeg(99))
    assert len({original.fingerprint, shorter.fingerprint, read_split(directory).fingerprint}) == 3


def test_a_missing_image_stops_the_read_and_is_named(directory):
    (missing_path := read_split(directory).images[1].path).unlink()
    with pytest.raises(ImageDecodeError, match=missing_path.name):
        read_split(directory)


def test_a_stored_path_cannot_leave_the_directory(directory, tmp_path):
    for name in ("../../../source/0.jpg", str(tmp_path / "source/0.jpg")):
        edit_table(directory, lambda records, name=name: [record | {"pos_image_file_name": name} for record in records])
        with pytest.raises(InvalidFileError, match=re.escape(repr(name))):
            read_split(directory)


@pytest.mark.parametrize("name", ["../elsewhere", "/elsewhere", "..", "a\\b"])
def test_a_manifest_cannot_name_a_path_outside_the_directory(directory, name):
    manifest = json.loads((directory / "manifest.json").read_text())
    manifest["info"]["name"] = name
    write_files(directory, {"manifest.json": manifest})
    with pytest.raises(InvalidFileError, match=re.escape(repr(name))):
        read_split(directory)


def test_all_invalid_images_are_listed_and_nothing_is_written(draft, tmp_path):
    write_files(tmp_path / "source", {"0.jpg": b"", "3.jpg": make_jpeg(3)[:-200]})
    with pytest.raises(InvalidFileError, match=r"(?s)0\.jpg.*3\.jpg"):
        write_dataset(draft, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_a_write_that_fails_keeps_the_earlier_build(draft, directory, monkeypatch):
    def raise_disk_full(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(pq.ParquetWriter, "write_table", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        write_dataset(replace(draft, rows=draft.rows[:1]), directory.parent)
    assert len(read_split(directory).rows) == 3 and list(directory.parent.iterdir()) == [directory]


def test_a_directory_that_is_no_dataset_is_never_replaced(draft, tmp_path):
    write_files(tmp_path / draft.info.name, {"thesis.tex": b"mine"})
    with pytest.raises(OutputExistsError):
        write_dataset(draft, tmp_path)
    assert (tmp_path / draft.info.name / "thesis.tex").read_bytes() == b"mine"


@pytest.mark.parametrize("origin", ["this release", "format 1"])
def test_a_rebuild_replaces_what_a_build_wrote_and_nothing_else(draft, tmp_path, origin):
    directory = tmp_path / "data/toy"
    if origin == "format 1":
        shutil.copytree(RELEASED / "choose-image", directory)
    else:
        write_toy_dataset(directory.parent, splits=("train", "test"))
    names = ".git/HEAD", "notes.txt", "test/notes.csv", "test/images/0123456789abcdef.jpg", "train/images/mine.png"
    write_files(directory, dict.fromkeys(names, b"mine"))
    draft = replace(draft, info=draft.info.model_copy(update={"name": "toy"}))
    write_dataset(draft, directory.parent)

    def read_files(root):
        return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}

    assert read_files(directory) == read_files(write_dataset(draft, tmp_path / "fresh")) | dict.fromkeys(names, b"mine")


def test_a_rebuild_does_not_overwrite_a_table_that_it_did_not_write(draft, directory):
    write_files(directory, {"train/metadata.parquet": b"mine"})
    with pytest.raises(OutputExistsError, match=r"train/metadata\.parquet"):
        write_dataset(replace(draft, rows=[replace(row, split="train") for row in draft.rows]), directory.parent)
    assert (directory / "train/metadata.parquet").read_bytes() == b"mine" and len(read_split(directory).rows) == 3


@pytest.mark.parametrize("name", ["choose-image", "choose-caption", "match", "retrieve"])
def test_a_format_1_directory_opens_with_all_rows_and_its_fingerprint(name):
    stored = json.loads((RELEASED / name / "manifest.json").read_text())
    assert stored["format"] == 1
    for split_name, split_info in stored["splits"].items():
        split = read_split(RELEASED / name, split_name)
        assert (len(split.rows), split.fingerprint, split.info.version) == (2, split_info["fingerprint"], "1")
        assert split.rows[0].captions[0] == CAPTION and split.rows[0].images[0].open().size == (4, 3)
        assert split.rows[0].extra == {"negative_caption_2": "spare", "image_box": "spare"}


def test_a_synthetic_image_is_hashed_from_its_pixels_and_not_from_the_manifest(tmp_path):
    directory = shutil.copytree(RELEASED / "match", tmp_path / "match")
    original = read_split(directory)
    first, second = original.rows[0].images
    manifest = json.loads((directory / "manifest.json").read_text())
    Image.new("RGB", (4, 3), "pink").save(first.path)
    manifest["pixel_digests"][ImageRef.from_file(first.path).digest] = first.digest
    write_files(directory, {"manifest.json": manifest})
    forged = read_split(directory)
    assert forged.rows[0].images[0].digest == hash_pixels(Image.new("RGB", (4, 3), "pink"))
    assert (forged.rows[0].images[1], forged.info.version) == (second, "1+edited")


def test_no_directory_gets_more_images_than_the_hub_allows(draft, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_FILES_PER_DIRECTORY", 3)
    directory = write_dataset(draft, tmp_path)
    assert all(path.is_dir() for path in (directory / "test/images").iterdir())
    assert read_split(directory).fingerprint == draft.get_splits()["test"].fingerprint
    write_dataset(replace(draft, rows=draft.rows[:1]), tmp_path)
    assert [path.is_file() for path in (directory / "test/images").iterdir()] == [True, True]


def test_two_builds_agree_under_different_hash_seeds(tmp_path):
    source = write_coco_source(tmp_path / "source")
    for seed in "12":
        build = [sys.executable, "-m", "datasets_build", "coco", "--source", source, "--data", tmp_path / seed]
        subprocess.run(build, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    for name in ("manifest.json", "README.md", "test/metadata.parquet"):
        assert (tmp_path / "1/coco" / name).read_bytes() == (tmp_path / "2/coco" / name).read_bytes()


def test_load_dataset_opens_every_task_type_offline_with_pil_images(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.chdir(tmp_path)
    for task_type in TaskType:
        draft = make_draft(tmp_path / "source", task_type)
        write_dataset(draft, tmp_path)
        row = datasets.load_dataset(task_type.value, cache_dir=tmp_path / "cache")["test"][1]
        assert row[task_type.caption_columns[0]] == CAPTION.text
        assert [row[c].tobytes() for c in task_type.image_columns] == [p.open().tobytes() for p in draft.rows[1].images]


@pytest.mark.parametrize("task_type", [TaskType.CHOOSE_CAPTION, TaskType.CHOOSE_IMAGE])
def test_choices_of_any_size_and_boxes_read_back_and_open_with_load_dataset(tmp_path, task_type):
    draft = make_multi_choice_draft(tmp_path / "source", task_type)
    split = read_split(directory := write_dataset(draft, tmp_path))
    assert [replace(row, images=()) for row in split.rows] == [replace(row, images=()) for row in draft.rows]
    assert (split.info, split.fingerprint) == (draft.info, draft.get_splits()["test"].fingerprint)
    assert [row.images[0].open().size for row in split.rows[:2]] == [(40, 30), (18, 22)]
    assert len(list((directory / "test/images").iterdir())) == len({p.content_hash for p in split.images})
    loaded = datasets.load_dataset(str(directory), cache_dir=tmp_path / "cache")["test"]
    last = "negative_caption_4" if task_type is TaskType.CHOOSE_CAPTION else "neg_image_4"
    assert [row[last] is not None for row in loaded] == [False, True, False, False] * 3
    for record, row in zip(decode_images(decode_images(loaded)), split.rows, strict=True):
        actual = [record[column].tobytes() for column in get_row_columns(row, task_type).images]
        assert actual == [image.open().tobytes() for image in row.images]


def test_decode_images_applies_the_decoding_rule_to_every_split(tmp_path):
    table = write_user_table(tmp_path / "source")
    Image.new("RGBA", (2, 2), (255, 0, 0, 51)).save(table.with_name("0.jpg"), "PNG")
    run_command("table", table, "--name", "herons", "--data", tmp_path)
    loaded = decode_images(datasets.load_dataset(str(tmp_path / "herons"), cache_dir=tmp_path / "cache"))
    assert loaded["test"]["pos_image"][0].getpixel((0, 0)) == (255, 204, 204)


def test_the_box_and_the_number_of_true_candidates_count_in_the_fingerprint(tmp_path):
    split = make_multi_choice_draft(tmp_path, sizes=[(2, 2)], rows=1).get_splits()["test"]
    (row,) = split.rows
    crops = [replace(row, images=(row.images[0].crop((0, 0, 9, height)),)) for height in (8, 9)]
    assert len({replace(split, rows=(r,)).fingerprint for r in (row, replace(row, true_count=1), *crops)}) == 4


def test_a_table_and_its_built_directory_give_the_same_rows_and_pixels(tmp_path):
    table = write_user_table(tmp_path / "source")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.linear_gradient("L").resize((20, 10)).save(table.with_name("0.jpg"), exif=exif)
    direct = load_split(table, data_dir=tmp_path / "data")
    assert not (tmp_path / "data").exists()
    run_command("table", table, "--name", "herons", "--data", tmp_path / "data")
    assert list_built_datasets(tmp_path / "data") == [tmp_path / "data/herons"]
    for built in (load_split("herons", data_dir=tmp_path / "data"), load_split(tmp_path / "data/herons")):
        assert built.fingerprint == direct.fingerprint
        assert built.images[0].open() == direct.images[0].open()
    assert direct.images[0].open().size == (10, 20)


@pytest.mark.parametrize(
    ("benchmark", "split", "message"),
    [
        ("vg-konzept", "test", "vg-concept.*choose-image"),
        ("some/deep/directory", "test", "ORG/NAME@VERSION"),
        ("absent.csv", "test", "absent.csv"),
        ("svo-probes-localized", "test", "--localized"),
        ("choose-image", "train", "'train'.*test"),
    ],
)
def test_an_unknown_benchmark_or_split_is_reported_with_the_alternatives(directory, benchmark, split, message):
    with pytest.raises(NotFoundError, match=message):
        load_split(benchmark, split, directory.parent)


def test_columns_are_mapped_and_the_audit_prints_json(tmp_path):
    table = write_user_table(tmp_path / "source")
    table.write_text(table.read_text().replace("sentence", "Text"))
    run_command("table", table, "--name", "herons", "--columns", "sentence=Text", "--data", tmp_path)
    assert (
        json.loads(run_command("audit", "herons", "--json", "--data", tmp_path).stdout)["counts"]["test"]["rows"] == 3
    )


def test_a_relative_path_takes_precedence_over_the_same_name_in_the_data_directory(tmp_path, monkeypatch):
    write_toy_dataset(tmp_path, rows=6)
    write_toy_dataset(tmp_path / "data", rows=12)
    monkeypatch.chdir(tmp_path)
    assert [len(load_split(name, data_dir="data").rows) for name in ("./toy", "toy")] == [6, 12]
