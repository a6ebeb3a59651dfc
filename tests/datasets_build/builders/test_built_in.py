"""The registry of built-in datasets, the named subsets, and concurrent builds."""

import subprocess
import sys

import pytest

from datasets_build.builders import (
    BUILDERS,
    CORE_SUITE,
    NAMED_SUBSETS,
    build_dataset,
    build_draft,
    coco_images,
    get_image_collections,
    load_builder,
    subsets,
)
from datasets_build.storage.reader import read_split
from datasets_build.utils.errors import NotFoundError
from tests.loopback import make_jpeg
from tests.upstream_files import make_zip, write_coco_source, write_files


def test_every_name_has_a_builder_and_every_real_dataset_declares_its_image_collections():
    for name in {*BUILDERS, *CORE_SUITE}:
        info = load_builder(name).INFO
        assert (info.name, bool(get_image_collections(name))) == (name, not info.synthetic)
    assert "coco" in get_image_collections("bla-roles") and get_image_collections("my-table") == ()


@pytest.fixture
def subset_source(web, tmp_path, monkeypatch):
    """A source of three images, and the fingerprint of a subset with the four rows of the first."""
    monkeypatch.setattr(coco_images, "HOST", web.url)
    part = build_draft("coco", write_coco_source(tmp_path / "part", (4,)), tmp_path).get_splits()["test"]
    monkeypatch.setattr(subsets, "read_packaged_lines", lambda *_: [part.fingerprint, *(row.id for row in part.rows)])
    return write_coco_source(tmp_path / "full"), part.fingerprint


def test_a_subset_is_the_same_from_a_download_a_full_source_and_a_partial_source(subset_source, web, tmp_path):
    source, fingerprint = subset_source
    table = "annotations/captions_val2017.json"
    web.files = {f"/val2017/{path.name}": path.read_bytes() for path in (source / "val2017").iterdir()}
    web.files["/annotations/annotations_trainval2017.zip"] = make_zip({table: (source / table).read_bytes()})
    for origin in (None, source, tmp_path / "part"):
        split = read_split(build_dataset("coco-240", tmp_path, origin))
        assert (split.fingerprint, split.info) == (fingerprint, load_builder("coco-240").INFO)
    assert len(web.requests) == 2


def test_a_subset_detects_modified_images_and_missing_images_or_rows(subset_source, tmp_path):
    source, _ = subset_source
    write_files(source, {"val2017/000000000000.jpg": make_jpeg("encoded again")})
    assert build_draft("coco-240", source, tmp_path).info.version == "1.0.0+edited"
    (source / "val2017/000000000000.jpg").unlink()
    with pytest.raises(NotFoundError, match=r"000000000000\.jpg"):
        build_draft("coco-240", source, tmp_path)
    with pytest.raises(NotFoundError, match=r"\n  3"):
        build_draft("coco-240", write_coco_source(source, (3,)), tmp_path)


def test_the_work_directory_lock_is_exclusive_although_its_file_is_deleted(tmp_path):
    script = """
import pathlib, sys, time
from datasets_build.builders import lock_work_directory
for _ in range(10):
    with lock_work_directory(pathlib.Path(sys.argv[1])) as work_dir:
        work_dir.mkdir()  # fails if another process is inside
        time.sleep(0.02)
"""
    processes = [subprocess.Popen([sys.executable, "-c", script, tmp_path / ".set.partial"]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", NAMED_SUBSETS)
def test_the_real_files_give_each_named_subset_its_pinned_fingerprint(real_data, tmp_path, name):
    draft = build_draft(name, real_data / ("aro" if name.startswith("aro") else "coco"), tmp_path)
    assert draft.info == load_builder(name).INFO
    assert len({row.images[0].content_hash for row in draft.rows}) == int(name.rpartition("-")[2])
