import io
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hf_xet import XetAuthenticationError
from huggingface_hub import HfApi, constants
from huggingface_hub.errors import XetDownloadError

from datasets_build.builders import build_dataset, coco_images
from datasets_build.download import hub_client
from datasets_build.download.downloader import DownloadError
from datasets_build.download.hub_client import HubError
from datasets_build.hub import publish
from datasets_build.hub.archives import Archive
from datasets_build.hub.restore import restore_dataset
from datasets_build.hub.tags import UnofficialBuildError
from datasets_build.resolve import load_split
from datasets_build.schema.manifest import TaskType
from datasets_build.storage import writer
from datasets_build.storage.reader import read_split
from datasets_build.utils.errors import (
    CorruptFileError,
    InvalidArgumentError,
    InvalidFileError,
    NotFoundError,
    OutputExistsError,
)
from tests.datasets_build.test_geotags import GPS_EXIF, IMAGE
from tests.fake_hub import FakeXetSession, Repo
from tests.loopback import make_jpeg
from tests.toy_data import make_multi_choice_draft, make_toy_draft, write_toy_dataset
from tests.upstream_files import (
    make_svo_record,
    make_zip,
    run_command,
    write_coco_source,
    write_csv,
    write_files,
    write_user_table,
)

TESTS = Path(__file__).parents[1]


def build_herons(tmp_path, rows=3, version="1"):
    run_command(
        "table",
        write_user_table(tmp_path / "source", rows),
        "--name",
        "herons",
        "--version",
        version,
        "--data",
        tmp_path,
    )
    return tmp_path / "herons"


def run_publish(directory, *options):
    return run_command("publish", directory, "--repo", "lab/set", *options)


@pytest.fixture
def herons(tmp_path):
    return build_herons(tmp_path)


@pytest.fixture
def coco(web, tmp_path, monkeypatch):
    """A complete dataset whose images may not be republished, and are served by `web`."""
    monkeypatch.setattr(coco_images, "HOST", web.url)
    monkeypatch.setattr("datasets_build.builders.coco.FULL_ROW_COUNTS", {"val2017": 16})
    source = write_coco_source(tmp_path / "source")
    web.files = {f"/val2017/{path.name}": path.read_bytes() for path in (source / "val2017").iterdir()}
    return build_dataset("coco", tmp_path, source)


def test_a_published_dataset_runs_from_the_hub_and_later_offline(hub, herons, tmp_path, monkeypatch):
    write_files(herons, {"notes.txt": b"mine", "test/images/passport.jpg": make_jpeg("mine")})
    run = [sys.executable, "-m", "datasets_build", "publish", herons, "--repo", "lab/set"]
    subprocess.run(run, check=True, env=os.environ)
    built = read_split(herons)
    images = {f"test/images/{image.path.name}" for image in built.images}
    assert set(hub.repos["lab/set"].get_files("1")) == {
        ".gitattributes",
        "README.md",
        "manifest.json",
        "test/metadata.parquet",
        *images,
    }
    for offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
        fetched = load_split("lab/set@1", data_dir=tmp_path / "elsewhere")
        assert (fetched.info, fetched.fingerprint) == (built.info, built.fingerprint)
    with pytest.raises(HubError, match="HF_HUB_OFFLINE"):
        load_split("lab/set@2")


def test_a_users_table_is_private_unless_public_is_given(hub, herons):
    assert "owner" in run_publish(herons).stderr and hub.repos["lab/set"].private
    hub.repos["lab/set"] = Repo(private=False)
    with pytest.raises(InvalidArgumentError, match="--public"):
        run_publish(herons)
    assert len(hub.repos["lab/set"].commits) == 1
    run_publish(herons, "--public")
    assert "1" in hub.repos["lab/set"].refs


def test_a_dry_run_lists_the_files_and_sends_nothing(hub, coco):
    assert run_publish(coco, "--dry-run").stdout.split() == ["README.md", "test/rows.parquet", "manifest.json"]
    assert not hub.received


def test_a_tag_never_changes_and_a_new_version_leaves_the_old_one_intact(hub, herons, tmp_path):
    run_publish(herons)
    assert "Already published" in run_publish(herons).stderr
    with pytest.raises(OutputExistsError, match="everything"):
        run_publish(herons, "--upload", "ids")
    with pytest.raises(OutputExistsError, match="lab/set@1"):
        run_publish(build_herons(tmp_path, rows=1))
    assert hub.repos["lab/set"].refs["main"] == hub.repos["lab/set"].refs["1"]
    run_publish(build_herons(tmp_path, rows=1, version="2"))
    assert [len(load_split(f"lab/set@{version}").rows) for version in "12"] == [3, 1]
    assert sum("images/" in name for name in hub.repos["lab/set"].get_files("2")) == 2


def test_an_edited_directory_an_unrelated_repository_and_more_than_the_licence_allows_are_rejected(hub, herons, coco):
    read_split(herons).images[0].path.write_bytes(make_jpeg("other"))
    with pytest.raises(InvalidFileError, match="herons"):
        run_publish(herons)
    with pytest.raises(InvalidArgumentError, match="annotations"):
        run_publish(coco, "--upload", "everything")
    assert not hub.received
    hub.repos["lab/set"] = Repo()
    hub.repos["lab/set"].get_files()["README.md"] = b"someone's work"
    with pytest.raises(OutputExistsError, match="lab/set"):
        run_publish(coco)


def test_annotations_are_uploaded_without_images_which_are_restored_by_url_and_hash(hub, coco, web, tmp_path):
    run_publish(coco)
    repo = hub.repos["lab/set"]
    reference = "lab/set@1.0.0-val2017"
    data_dir = tmp_path / "elsewhere"
    assert (
        set(repo.get_files()) == {".gitattributes", "README.md", "manifest.json", "test/rows.parquet"}
        and not repo.private
    )
    name = "/val2017/000000000001.jpg"
    web.files[name] = make_jpeg("replaced")
    with pytest.raises(DownloadError, match=r"(?s)--source.*row 100:"):
        load_split(reference, data_dir=data_dir)
    web.files, web.requests = {name: make_jpeg(1)}, []
    for _ in range(2):
        restored = load_split(reference, data_dir=data_dir)
        assert (restored.info, restored.fingerprint) == (read_split(coco).info, read_split(coco).fingerprint)
    assert web.requests == [name]


def test_images_on_disk_are_matched_by_hash_and_a_part_of_them_is_a_subset(hub, coco, web, tmp_path):
    run_publish(coco)
    reference = "lab/set@1.0.0-val2017"
    data_dir = tmp_path / "elsewhere"
    for number, rows, subset in [(0, 4, True), (1, 9, True), (2, 16, False)]:
        source = write_files(tmp_path / f"disk{number}", {"any/name.JPG": make_jpeg(number)})
        run_command("restore", reference, "--source", source, "--data", data_dir)
        split = load_split(reference, data_dir=data_dir)
        assert (len(split.rows), split.info.subset) == (rows, subset)
    assert not web.requests


def test_dead_links_in_published_svo_probes_lower_its_coverage(hub, web, tmp_path):
    web.files = {f"/{n}": make_jpeg(n) for n in range(3)}
    table = write_csv(tmp_path / "source/svo_probes.csv", [make_svo_record(web.url, n, n + 1) for n in range(3)])
    run_publish(build_dataset("svo-probes", tmp_path, table), "--unofficial")
    del web.files["/2"]
    split = load_split("lab/set@1.0.0+subset", data_dir=tmp_path / "elsewhere")
    assert (len(split.rows), split.full_rows, split.info.version) == (1, 36_841, "1.0.0")


def test_ids_are_uploaded_without_text_and_are_restored_only_from_the_same_data(hub, herons, tmp_path):
    run_publish(herons, "--upload", "ids")
    files = hub.repos["lab/set"].get_files()
    data_dir = tmp_path / "elsewhere"
    table = pq.read_table(io.BytesIO(files["test/rows.parquet"]))
    assert table.column_names == ["id", "split", "row_sha256", "pos_image_sha256", "neg_image_sha256"]
    assert not any(word in content for content in files.values() for word in (b"wades", b"Ida", b"herons.csv", b"JFIF"))
    with pytest.raises(NotFoundError, match="restore lab/set@1 --source"):
        load_split("lab/set@1", data_dir=data_dir)
    other = shutil.copytree(tmp_path / "source", tmp_path / "other") / "herons.csv"
    other.write_text(other.read_text().replace("wades 1", "flies 1"))
    with pytest.raises(NotFoundError, match=r"\n  row 2$"):
        run_command("restore", "lab/set@1", "--source", other, "--data", data_dir)
    run_command("restore", "lab/set@1", "--source", tmp_path / "source/herons.csv", "--data", data_dir)
    assert load_split("lab/set@1", data_dir=data_dir).fingerprint == read_split(herons).fingerprint


def test_ids_of_a_built_in_set_are_restored_by_its_builder(hub, coco, tmp_path):
    run_publish(coco, "--upload", "ids")
    run_command("restore", "lab/set@1.0.0-val2017", "--source", tmp_path / "source", "--data", tmp_path / "elsewhere")
    assert (
        load_split("lab/set@1.0.0-val2017", data_dir=tmp_path / "elsewhere").fingerprint == read_split(coco).fingerprint
    )


@pytest.mark.parametrize(("scope", "column"), [("annotations", "sentence"), ("ids", "row_sha256")])
def test_the_scopes_without_images_open_with_load_dataset(load_hub_dataset, herons, scope, column):
    run_publish(herons, "--upload", scope)
    loaded = load_hub_dataset("lab/set", revision="1")["test"]
    assert list(loaded["id"]) == ["1", "2", "3"] and {column, "pos_image_sha256"} <= set(loaded.column_names)


def test_annotations_that_were_edited_on_the_hub_are_rejected(hub, coco, tmp_path):
    run_publish(coco)
    files = hub.repos["lab/set"].get_files()
    records = pq.read_table(io.BytesIO(files["test/rows.parquet"])).to_pylist()
    pq.write_table(pa.Table.from_pylist([records[0] | {"caption": "Edited."}, *records[1:]]), buffer := io.BytesIO())
    files["test/rows.parquet"] = buffer.getvalue()
    with pytest.raises(CorruptFileError):
        load_split("lab/set@1.0.0-val2017", data_dir=tmp_path)


def test_a_published_name_cannot_write_outside_the_data_directory(hub, coco, tmp_path):
    run_publish(coco)
    files = hub.repos["lab/set"].get_files()
    manifest = json.loads(files["manifest.json"])
    manifest["info"]["name"] = name = "../../../escaped"
    files["manifest.json"] = json.dumps(manifest).encode()
    with pytest.raises(InvalidFileError, match=re.escape(repr(name))):
        load_split("lab/set@1.0.0-val2017", data_dir=tmp_path / "elsewhere")


@pytest.mark.parametrize("reference", ["lab/other@1", "lab/set@9", "lab/set@main"])
def test_an_unknown_repository_version_or_manifest_is_named(hub, reference):
    hub.repos["lab/set"] = Repo()
    with pytest.raises(NotFoundError, match=reference):
        load_split(reference)


@pytest.fixture
def small_limits(hub, monkeypatch):
    hub.max_files_per_directory = 20
    hub.page_size = 7
    monkeypatch.setattr(writer, "MAX_FILES_PER_DIRECTORY", 20)


def test_images_beyond_the_directory_limit_are_published_and_restored(hub, small_limits, tmp_path):
    for version, rows in [("1", 29), ("2", 3)]:
        run_publish(directory := build_herons(tmp_path, rows, version))
        assert load_split(f"lab/set@{version}").fingerprint == read_split(directory).fingerprint
        assert sum("images/" in name for name in hub.repos["lab/set"].get_files(version)) == rows + 1
    assert make_jpeg(29) in hub.large_files.values()


def test_an_interrupted_batched_upload_leaves_no_version_and_resumes(hub, small_limits, tmp_path, monkeypatch):
    directory = build_herons(tmp_path, 29)
    hub.commit_statuses = iter([None, 403])
    with monkeypatch.context() as patch:
        patch.setattr("huggingface_hub.hf_api.is_xet_available", lambda: True)
        patch.setattr("huggingface_hub._upload_pipeline.get_xet_session", lambda: FakeXetSession(hub.large_files))
        patch.setattr("huggingface_hub._upload_pipeline.COMMIT_SIZE_SCALE", [8] * 10)
        with pytest.raises(HubError):
            run_publish(directory)
        repo = hub.repos["lab/set"]
        assert (list(repo.refs), len(repo.get_files())) == (["main"], 1 + 8)
        hub.commit_statuses = iter([429])
        run_publish(directory)
    assert load_split("lab/set@1").fingerprint == read_split(directory).fingerprint


def test_geotags_data_is_rejected_and_can_be_stripped_without_changing_a_pixel(hub, tmp_path):
    table = write_user_table(tmp_path / "source")
    IMAGE.save(table.with_name("0.jpg"), exif=GPS_EXIF)
    build_arguments = "table", table, "--name", "herons", "--version", "1", "--data", tmp_path
    run_command(*build_arguments)
    with pytest.raises(InvalidFileError, match="--strip-location"):
        run_publish(tmp_path / "herons", "--public")
    assert not hub.received
    run_command(*build_arguments, "--strip-location", "--licence", "CC-BY-4.0")
    run_publish(tmp_path / "herons", "--public")
    assert b"Camera maker" not in hub.received
    published = load_split("lab/set@1")
    assert published.fingerprint == read_split(tmp_path / "herons").fingerprint
    assert (published.info.licence, published.info.show_on_site) == ("CC-BY-4.0", False)
    assert [image.open() for image in published.images] == [image.open() for image in load_split(table).images]


@pytest.mark.parametrize("error_type", [RuntimeError, XetDownloadError, XetAuthenticationError])
def test_a_failed_xet_transfer_suggests_disabling_xet(hub, herons, monkeypatch, error_type):
    def raise_transfer_error(*arguments, **options):
        raise error_type("CAS service error")

    monkeypatch.setattr(HfApi, "upload_folder", raise_transfer_error)
    monkeypatch.setattr("datasets_build.hub.snapshot.snapshot_download", raise_transfer_error)
    with pytest.raises(HubError, match="HF_HUB_DISABLE_XET"):
        run_publish(herons)
    with pytest.raises(HubError, match="HF_HUB_DISABLE_XET"):
        load_split("lab/set@1")


@pytest.fixture
def delays(monkeypatch):
    """The seconds that `call_hub` would have slept."""
    seconds = []
    monkeypatch.setattr(hub_client, "time", SimpleNamespace(sleep=seconds.append))
    return seconds


def test_throttled_requests_are_retried_after_the_delay_that_the_hub_states(hub, herons, delays):
    hub.throttled_routes = {
        "/repos/create": {"Retry-After": "7"},
        "/commit/": {"RateLimit": '"api";r=0;t=55'},
        "/tag/": {},
    }
    run_publish(herons)
    hub.throttled_routes = {"/revision/1": {"Retry-After": "9"}}
    assert load_split("lab/set@1").fingerprint == read_split(herons).fingerprint
    assert delays == [7, 55, 60, 9]


def test_a_delay_of_over_an_hour_is_an_error_and_leaves_no_tag(hub, herons, delays):
    hub.throttled_routes = {"/tag/": {"Retry-After": "3601"}}
    with pytest.raises(HubError, match="429"):
        run_publish(herons)
    assert (delays, list(hub.repos["lab/set"].refs)) == ([], ["main"])


@pytest.mark.parametrize(
    ("file_sizes", "expected"),
    [
        ([25_000_000] * 3, "3 files (75.0 MB), about 8 s at 10 MB/s"),
        ([1_500_000_000] * 2, "2 files (3,000.0 MB), about 5 min at 10 MB/s"),
        ([1_000] * 6_500, "6,500 files (6.5 MB), 10 min or more at the Hub's rate limit for anonymous requests"),
    ],
)
def test_the_expected_time_is_that_of_the_bytes_or_of_the_rate_limit(file_sizes, expected):
    assert hub_client.format_transfer(file_sizes) == expected


def test_many_images_are_packed_into_one_archive_per_split(hub, load_hub_dataset, tmp_path, monkeypatch, capsys):
    (tmp_path / "drawn").mkdir()
    draft = make_toy_draft(tmp_path / "drawn", splits=("train", "test"))

    def publish_version(version, max_unpacked_images):
        monkeypatch.setattr(publish, "MAX_UNPACKED_IMAGES", max_unpacked_images)
        info = draft.info.model_copy(update={"republish": "everything", "version": version})
        run_publish(writer.write_dataset(replace(draft, info=info), tmp_path))
        return set(hub.repos["lab/set"].get_files(version)) - {".gitattributes", "README.md", "manifest.json"}

    unpacked_files = publish_version("1", 1_000)
    assert publish_version("2", 1) == {"train/data.zip", "test/data.zip"}
    assert publish_version("3", 1_000) == unpacked_files
    directory = restore_dataset("lab/set@2", tmp_path / "elsewhere")
    assert "Downloading lab/set@2: 5 files" in capsys.readouterr().err
    unpacked, packed = (load_hub_dataset("lab/set", revision=version) for version in "12")
    restored = load_hub_dataset(str(directory))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for name, expected in draft.get_splits().items():
        records = [
            [row | {column: row[column].tobytes() for column in ("pos_image", "neg_image")} for row in loaded[name]]
            for loaded in (unpacked, packed, restored)
        ]
        assert records[0] == records[1] == records[2] and len(records[0]) == len(expected.rows)
        split = load_split("lab/set@2", name, tmp_path / "elsewhere")
        assert (split.info.version, split.fingerprint) == ("2", expected.fingerprint)


def test_an_archive_does_not_depend_on_file_times(tmp_path):
    (member := tmp_path / "0.jpg").write_bytes(make_jpeg(0))
    for year in (20, 30):
        os.utime(member, (0, year * 365 * 86_400))
        Archive({"images/0.jpg": member}).write(tmp_path / f"{year}.zip")
    assert (tmp_path / "20.zip").read_bytes() == (tmp_path / "30.zip").read_bytes()


@pytest.mark.parametrize("damage", ["truncated", "changed", "compressed"])
def test_a_damaged_archive_is_rejected_and_leaves_no_dataset(hub, herons, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(publish, "MAX_UNPACKED_IMAGES", 1)
    run_publish(herons)
    files = hub.repos["lab/set"].get_files()
    files["test/data.zip"] = {
        "truncated": files["test/data.zip"][:-100],
        "changed": files["test/data.zip"].replace(b"JFIF", b"FIFJ"),
        "compressed": make_zip({"metadata.parquet": bytes(100_000)}),
    }[damage]
    with pytest.raises(CorruptFileError, match=r"data\.zip"):
        load_split("lab/set@1", data_dir=tmp_path / "elsewhere")
    assert not any(path.is_file() for path in (tmp_path / "elsewhere").rglob("*"))


@pytest.mark.parametrize(
    ("scope", "directory"),
    [
        ("everything", "released/format/match"),
        ("everything", "released/format-2/datasets/match"),
        ("annotations", "released_hub/annotations"),
        ("ids", "released_hub/ids"),
    ],
)
def test_a_release_of_an_earlier_version_is_restored(hub, tmp_path, scope, directory):
    """Commit f5648d0 published `released_hub/` from `released/format-2/datasets/match`. Never regenerate it."""
    paths = (path for path in (TESTS / directory).rglob("*") if path.is_file())
    files = {path.relative_to(TESTS / directory).as_posix(): path.read_bytes() for path in paths}
    manifest = json.loads(files["manifest.json"])
    manifest["info"]["republish"] = scope  # the format 1 dataset was built with a narrower one
    files["manifest.json"] = json.dumps(manifest).encode()
    hub.repos["lab/set"] = Repo(commits={"1" * 40: files}, refs={"main": "1" * 40, "old": "1" * 40})
    source = None if scope == "everything" else TESTS / "released/format-2/datasets/match"
    split = read_split(restore_dataset("lab/set@old", tmp_path, source))
    assert split.fingerprint == manifest["splits"]["test"]["fingerprint"]


@pytest.mark.parametrize(
    ("update", "tag"),
    [
        ({"subset": True}, "1.0.0+subset"),
        ({"version": "1.0.0+edited"}, "1.0.0+edited"),
        ({"version": "1.0.0+edited", "subset": True}, "1.0.0+edited.subset"),
    ],
)
def test_an_unofficial_build_needs_the_option_and_gets_another_tag(hub, tmp_path, update, tag):
    (tmp_path / "drawn").mkdir()
    draft = make_toy_draft(tmp_path / "drawn", name="vg-concept")
    info = draft.info.model_copy(update={"version": "1.0.0", "republish": "everything"} | update)
    directory = writer.write_dataset(replace(draft, info=info), tmp_path)
    with pytest.raises(UnofficialBuildError, match=re.escape(tag)):
        run_publish(directory)
    assert not hub.received
    run_publish(directory, "--unofficial")
    assert list(hub.repos["lab/set"].refs) == ["main", tag]
    assert load_split(f"lab/set@{tag}").info == info


@pytest.mark.parametrize("scope", ["annotations", "ids"])
@pytest.mark.parametrize("task_type", [TaskType.CHOOSE_CAPTION, TaskType.CHOOSE_IMAGE])
def test_ragged_cropped_rows_are_restored(hub, tmp_path, task_type, scope):
    (tmp_path / "drawn").mkdir()
    draft = make_multi_choice_draft(tmp_path / "drawn", task_type)
    directory = writer.write_dataset(replace(draft, info=draft.info.model_copy(update={"republish": scope})), tmp_path)
    run_publish(directory)
    run_command("restore", f"lab/set@{draft.info.version}", "--source", directory, "--data", tmp_path / "elsewhere")
    restored = load_split(f"lab/set@{draft.info.version}", data_dir=tmp_path / "elsewhere")
    assert restored.fingerprint == read_split(directory).fingerprint


def test_a_classification_cannot_be_published_as_ids(hub, tmp_path):
    with pytest.raises(InvalidArgumentError):
        run_publish(write_toy_dataset(tmp_path, TaskType.CLASSIFY), "--upload", "ids")


def test_only_the_image_missing_from_a_local_build_is_downloaded(hub, coco, web, tmp_path):
    run_publish(coco)
    read_split(coco).images[0].path.unlink()
    assert len(load_split("lab/set@1.0.0-val2017", data_dir=tmp_path).rows) == 16
    assert web.requests == ["/val2017/000000000000.jpg"]
