import io
import zipfile
from pathlib import PurePosixPath
from urllib.parse import parse_qs

import datasets
import pytest
from huggingface_hub import constants
from PIL import Image

from datasets_build.resolve import load_split
from datasets_build.schema.manifest import TaskType
from datasets_build.tables.hf_datasets import DatasetLoadError
from datasets_build.utils.errors import (
    InvalidArgumentError,
    InvalidFileError,
    NotFoundError,
)
from tests.fake_hub import FakeHub, Repo, make_json_response, patch_endpoint
from tests.loopback import run_server
from tests.upstream_files import run_command, write_files

RED, BLUE, GREEN = (Image.new("RGB", (4, 3), colour) for colour in ("red", "blue", "green"))
LAYOUTS = {
    "winoground": {"id": 0, "image_0": RED, "image_1": BLUE, "caption_0": "a", "caption_1": "b", "collapsed_tag": "x"},
    "colorswap": {"id": 1, "image_1": RED, "image_2": BLUE, "caption_1": "a", "caption_2": "b", "image_source": "x"},
    "bivlc": {"image": RED, "caption": "a", "negative_caption": "b", "negative_image": BLUE, "type": "x"},
}


class BrowsableHub(FakeHub):
    """Adds the per-directory listings and range requests that `datasets` uses."""

    def handle_repo_request(self, request, name, action, revision="main", *path):
        if action == "resolve" and (byte_range := request.headers.get("Range")):
            first, last = map(int, byte_range.removeprefix("bytes=").split("-"))
            return 206, self.repos[name].get_files(revision)["/".join(path)][first : last + 1]
        if action not in ("tree", "paths-info"):
            return super().handle_repo_request(request, name, action, revision, *path)
        files = self.repos[name].get_files(revision)
        listed_directory = PurePosixPath(*path)
        directories = {str(parent) for file in files for parent in PurePosixPath(file).parents} - {"."}
        entries = [{"type": "directory", "path": directory, "oid": "0"} for directory in directories]
        entries += [{"type": "file", "path": f, "size": len(content), "oid": "0"} for f, content in files.items()]
        if action == "paths-info":
            return make_json_response(
                [entry for entry in entries if entry["path"] in parse_qs(request.body.decode())["paths"]]
            )
        depth = None if "recursive=true" in request.path.lower() else 1
        return make_json_response(
            [entry for entry in entries if listed_directory in PurePosixPath(entry["path"]).parents[:depth]]
        )


def encode_parquet(*records, features=None):
    datasets.Dataset.from_list(list(records), features=features).to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def get_contents(row):
    """Return the caption texts and the decoded pixels of `row`."""
    return [caption.text for caption in row.captions], [image.open().tobytes() for image in row.images]


@pytest.fixture(autouse=True)
def hub(web, tmp_path, monkeypatch):
    """Yield a function that adds a dataset to a fake Hub on loopback, and returns the server's request log."""
    with run_server(fake_hub := BrowsableHub()) as server:
        patch_endpoint(server.url, monkeypatch)
        for name, value in {"HF_HUB_OFFLINE": False, "HF_HUB_CACHE": str(tmp_path / "hub")}.items():
            monkeypatch.setattr(constants, name, value)
        settings = {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": False, "HF_UPDATE_DOWNLOAD_COUNTS": False}
        for name, value in (settings | {"HF_DATASETS_CACHE": tmp_path / "hf", "USE_PARQUET_EXPORT": False}).items():
            monkeypatch.setattr(datasets.config, name, value)
        monkeypatch.chdir(tmp_path)

        def add_repo(name, files):
            fake_hub.repos[name] = Repo(commits={"1" * 40: files}, refs={"main": "1" * 40, "v1": "1" * 40})
            return server.requests

        yield add_repo


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_match_layout_is_read_from_a_file_a_directory_the_hub_and_a_build(hub, tmp_path, name):
    files = {"data/test-00000-of-00001.parquet": encode_parquet(LAYOUTS[name])}
    write_files(tmp_path / "clone", files)
    hub(f"lab/{name}", files)
    datasets.Dataset.from_list([LAYOUTS[name]]).save_to_disk(tmp_path / "saved")
    run_command("table", f"lab/{name}", "--name", "kept")
    sources = f"clone/{next(iter(files))}", "clone", "saved", f"lab/{name}", f"hf:lab/{name}@v1", "kept"
    splits = [load_split(source) for source in sources]
    for split in splits:
        assert (split.info.shape, get_contents(split.rows[0])) == (
            TaskType.MATCH,
            (["a", "b"], [RED.tobytes(), BLUE.tobytes()]),
        )
    assert len({split.fingerprint for split in splits}) == 1
    assert (splits[3].info.name, splits[-1].info.republish) == (name, "ids")


def test_columns_are_mapped_and_only_the_requested_split_is_downloaded(hub):
    record = {"photo": RED, "good": "a", "bad": ["b", "c"]}
    requests = hub(
        "lab/probes", {f"data/{split}-00000-of-00001.parquet": encode_parquet(record) for split in ("dev", "test")}
    )
    columns = "image=photo,caption=good,negative_caption=bad"
    split = load_split("lab/probes", columns=columns)
    assert get_contents(split.rows[0]) == (["a", "b", "c"], [RED.tobytes()])
    assert not [request for request in requests if "dev-0" in request]
    run_command("table", "lab/probes", "--name", "kept", "--columns", columns)
    assert load_split("kept").fingerprint == split.fingerprint
    with pytest.raises(InvalidFileError, match="photo, good, bad"):
        load_split("lab/probes")
    with pytest.raises(NotFoundError, match="'train'"):
        load_split("lab/probes", "train", columns=columns)


def test_a_split_column_divides_a_dataset_that_is_stored_as_one_split(hub):
    hub(
        "lab/one",
        {"train.parquet": encode_parquet(*({"image": RED, "caption": s, "split": s} for s in ("train", "test")))},
    )
    assert [row.captions[0].text for row in load_split("lab/one").rows] == ["test"]


def test_a_stored_list_of_classes_gives_the_names_and_the_classes_that_no_row_has(hub, tmp_path):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["sky", "wall", "cat"]))
    files = {"test.parquet": encode_parquet({"image": RED, "label": 1}, {"image": BLUE, "label": 0}, features=features)}
    write_files(tmp_path, files)
    hub("lab/things", files)
    for split in load_split("test.parquet"), load_split("lab/things"):
        assert ([row.captions[0].text for row in split.rows], split.info.classes) == (
            ["wall", "sky"],
            ("cat", "sky", "wall"),
        )


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_repository_of_image_files_is_read(hub, is_zipped):
    RED.save(buffer := io.BytesIO(), "PNG")
    files = {"test/1.png": buffer.getvalue(), "test/metadata.csv": b"file_name,caption\n1.png,a wall\n"}
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zip_file:
        for name, content in files.items():
            zip_file.writestr(name, content)
    hub(name := f"lab/walls-{is_zipped}", {"test.zip": archive.getvalue()} if is_zipped else files)
    assert get_contents(load_split(name).rows[0]) == (["a wall"], [RED.tobytes()])


def test_a_dataset_that_was_read_once_is_read_offline_but_never_for_another_revision(hub, monkeypatch):
    hub(name := "lab/pairs", {"test.parquet": encode_parquet(LAYOUTS["bivlc"])})
    online = load_split(name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    assert load_split(name).fingerprint == load_split(f"hf:{name}@1111111").fingerprint == online.fingerprint
    with pytest.raises(DatasetLoadError, match="@v2"):
        load_split(f"hf:{name}@v2")


def test_a_list_of_stored_images_is_a_list_of_candidates(tmp_path):
    features = datasets.Features(
        sentence=datasets.Value("string"), pos_image=datasets.Image(), neg_image=[datasets.Image()]
    )
    write_files(
        tmp_path,
        {
            "t.parquet": encode_parquet(
                {"sentence": "a", "pos_image": RED, "neg_image": [BLUE, GREEN]}, features=features
            )
        },
    )
    assert get_contents(load_split("t.parquet").rows[0]) == (["a"], [RED.tobytes(), BLUE.tobytes(), GREEN.tobytes()])


def test_a_wrong_name_a_mistyped_path_and_a_published_dataset_raise_distinct_errors(hub, tmp_path):
    requests = hub("lab/published", {"manifest.json": b"{}"})
    (tmp_path / "mine").mkdir()
    with pytest.raises(NotFoundError, match="mine/typo"):
        load_split("mine/typo")
    assert not requests
    with pytest.raises(DatasetLoadError, match="lab/absent"):
        load_split("lab/absent")
    with pytest.raises(InvalidArgumentError, match="lab/published@VERSION"):
        load_split("lab/published")
