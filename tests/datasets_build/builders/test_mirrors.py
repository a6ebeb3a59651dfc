"""The second source of the datasets on Google Drive, against a mock Drive and a mock Hub on loopback."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from datasets_build.builders import build_dataset, build_draft, subsets, upstream, whatsup
from datasets_build.builders.aro import sources as aro
from datasets_build.download.downloader import DownloadError
from datasets_build.storage.reader import read_manifest, read_split
from tests.fake_hub import FakeHub, Repo, patch_endpoint
from tests.loopback import make_jpeg, run_server
from tests.upstream_files import DRIVE_QUOTA_PAGE, make_tar, make_zip, to_bytes, write_files

COMMIT = "1" * 40
ARO_SHARD = "data/test-00000-of-00001.parquet"
ARO_TYPES = {aro.RELATION_TABLE: {"relation_name": "near"}, aro.ATTRIBUTION_TABLE: {"attributes": ["old", "red"]}}
ARO_IMAGE_IDS = {aro.RELATION_TABLE: 7, aro.ATTRIBUTION_TABLE: 8}
CAPTIONS = {"true_caption": "the ox is near the elk", "false_caption": "the elk is near the ox"}
PREPOSITIONS = ("left_of", "right_of", "on", "under")


@pytest.fixture
def hub():
    return FakeHub()


@pytest.fixture
def add_mirror(hub, web, tmp_path, monkeypatch):
    """Point Google Drive at `web`, and yield a function that adds a Parquet file of `rows` to a mock Hub."""
    with run_server(hub) as server:
        patch_endpoint(server.url, monkeypatch)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(upstream, "GOOGLE_DRIVE_URL", f"{web.url}/")

        def add_file(mirror, name, rows):
            commit = COMMIT if mirror.revision == "main" else mirror.revision
            repo = hub.repos.setdefault(mirror.repo, Repo(commits={commit: {}}, refs={"main": commit}))
            pq.write_table(pa.Table.from_pylist(rows), buffer := io.BytesIO())
            repo.commits[commit][name] = buffer.getvalue()
            return server.requests

        yield add_file


def make_mirrored_aro_row(table_name):
    """Return the row of `table_name` in the layout of its mirror."""
    image_id = ARO_IMAGE_IDS[table_name]
    image = {"bytes": make_jpeg(image_id), "path": f"{image_id}.jpg"}
    return {"image": image, "bbox": {"x": 2, "y": 3, "w": 9, "h": 5}, **CAPTIONS, **ARO_TYPES[table_name]}


@pytest.fixture
def aro_source(web, add_mirror, tmp_path):
    """A source with one row for each of ARO's tables, which the mock Drive and the mock Hub also serve."""
    images = {f"images/{image_id}.jpg": make_jpeg(image_id) for image_id in ARO_IMAGE_IDS.values()}
    tables = {}
    for name, image_id in ARO_IMAGE_IDS.items():
        record = {"image_id": str(image_id), "image_path": f"{image_id}.jpg", **CAPTIONS, **ARO_TYPES[name]}
        tables[name] = [record | {"bbox_x": 2, "bbox_y": 3, "bbox_w": 9, "bbox_h": 5}]
        web.files[f"/{aro.DRIVE_IDS[name]}"] = to_bytes(tables[name])
        add_mirror(aro.MIRRORS[name], ARO_SHARD, [make_mirrored_aro_row(name)])
    web.files[f"/{aro.ARCHIVE_ID}"] = make_zip({"images/": b"", "images/..": b"", **images})
    return write_files(tmp_path / "source", tables | images)


def assert_download_equals_source(name, source, tmp_path):
    """Assert that a download of the dataset `name` equals its build from `source`, and return the manifest."""
    expected = build_draft(name, source, tmp_path).get_splits()["test"]
    actual = read_split(dataset_dir := build_dataset(name, tmp_path / "data"))
    assert (actual.fingerprint, actual.info) == (expected.fingerprint, expected.info)
    return read_manifest(dataset_dir)


def test_aros_datasets_download_their_archive_once(aro_source, web, tmp_path):
    for name in ("aro-relation", "aro-attribution"):
        assert_download_equals_source(name, aro_source, tmp_path)
    assert web.requests.count(f"/{aro.ARCHIVE_ID}") == 1
    cached_names = {path.name for path in (tmp_path / "data" / aro.CACHE_DIRECTORY_NAME).rglob("*.*")}
    assert cached_names - {".lock"} == {"7.jpg", "8.jpg"}


@pytest.mark.parametrize("blocked_ids", [[aro.ARCHIVE_ID], [aro.ARCHIVE_ID, *aro.DRIVE_IDS.values()]])
@pytest.mark.parametrize("name", ["aro-relation", "aro-attribution"])
def test_aro_over_its_quota_comes_from_the_mirror(aro_source, web, tmp_path, caplog, name, blocked_ids):
    web.files |= {f"/{drive_id}": DRIVE_QUOTA_PAGE for drive_id in blocked_ids}
    manifest = assert_download_equals_source(name, aro_source, tmp_path)
    assert sum(source.url.endswith(ARO_SHARD) for source in manifest.sources) == 1
    assert "Google Drive's download quota" in caplog.text


@pytest.mark.parametrize(("content", "version"), [(make_jpeg(7), "1.0.0"), (make_jpeg("other"), "1.0.0+edited")])
def test_a_subset_from_the_mirror_is_checked_against_its_pin(
    aro_source, add_mirror, web, tmp_path, monkeypatch, content, version
):
    pinned = build_draft("aro-relation", aro_source, tmp_path).get_splits()["test"]
    monkeypatch.setattr(subsets, "read_packaged_lines", lambda *_: [pinned.fingerprint, pinned.rows[0].id])
    row = make_mirrored_aro_row(aro.RELATION_TABLE) | {"image": {"bytes": content, "path": "7.jpg"}}
    add_mirror(aro.MIRRORS[aro.RELATION_TABLE], ARO_SHARD, [row])
    web.files.clear()
    assert read_manifest(build_dataset("aro-relation-151", tmp_path)).info.version == version


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([{"bbox": None}], r"bbox\.x"),
        ([{"attributes": []}], "relation_name or attributes"),
        ([{"image": {"bytes": make_jpeg(8), "path": None}}], r"image\.path"),
        ([{}, {"image": {"bytes": make_jpeg("crop"), "path": "8.jpg"}}], r"several images named 8\.jpg"),
    ],
)
def test_a_mirror_that_cannot_give_aros_rows_is_rejected(aro_source, add_mirror, web, tmp_path, changes, message):
    rows = [make_mirrored_aro_row(aro.ATTRIBUTION_TABLE) | change for change in changes]
    add_mirror(aro.MIRRORS[aro.ATTRIBUTION_TABLE], ARO_SHARD, rows)
    web.files = dict.fromkeys(web.files, DRIVE_QUOTA_PAGE)
    with pytest.raises(DownloadError, match=rf"(?s)--source.*quota.*{message}"):
        build_dataset("aro-attribution", tmp_path)


def test_a_mirror_without_boxes_still_gives_the_images_and_their_ids(aro_source, add_mirror, web, tmp_path):
    row = make_mirrored_aro_row(aro.ATTRIBUTION_TABLE)
    add_mirror(aro.MIRRORS[aro.ATTRIBUTION_TABLE], ARO_SHARD, [{"image": row["image"]}])
    web.files[f"/{aro.ARCHIVE_ID}"] = DRIVE_QUOTA_PAGE
    assert_download_equals_source("aro-attribution", aro_source, tmp_path)
    web.files.clear()
    assert aro.download_image_ids(aro.ATTRIBUTION_TABLE, tmp_path / "work") == {8}


def test_the_error_names_both_sources_if_the_mirror_is_absent(add_mirror, tmp_path):
    with pytest.raises(DownloadError, match=r"(?s)HTTP 404.*The Hub refused .*ARO-Visual-Relation"):
        build_dataset("aro-relation", tmp_path)


def serve_whatsup(web, add_mirror, tmp_path, has_file_names):
    """Serve What'sUp from the mock Drive and, in reverse order, the mock Hub. Return a source and the Hub's log."""
    files = {}
    for part_name, part in whatsup.PARTS.items():
        records, mirrored_rows, images = [], [], {}
        for index, preposition in enumerate(PREPOSITIONS):
            file_name = f"mug_{preposition}_bowl.jpeg"
            content = make_jpeg(part_name + file_name)
            options = [f"A mug {word} a bowl" for word in PREPOSITIONS[index:] + PREPOSITIONS[:index]]
            images[f"{part.directory}/{file_name}"] = content
            records.append({"image_path": f"data/{part.directory}/{file_name}", "caption_options": options})
            image = {"bytes": content, "path": file_name if has_file_names else None}
            mirrored_rows.insert(0, {"image_options": image, "caption_options": options})
        files |= {part.table_name: records, **images}
        web.files |= {f"/{part.table_id}": to_bytes(records), f"/{part.archive_id}": make_tar(images)}
        add_mirror(whatsup.MIRRORS[part_name], f"data/Controlled_Images_{part_name}-0.parquet", mirrored_rows)
    requests = add_mirror(whatsup.MIRRORS["A"], "data/VG_Relation-0.parquet", [{"unused": 1}])
    return write_files(tmp_path / "source", files), requests


def test_whatsup_comes_from_its_two_splits_of_the_mirror_and_records_the_commit(web, add_mirror, tmp_path):
    source, hub_requests = serve_whatsup(web, add_mirror, tmp_path, has_file_names=True)
    web.files = dict.fromkeys(web.files, DRIVE_QUOTA_PAGE)
    manifest = assert_download_equals_source("whatsup", source, tmp_path)
    assert [COMMIT in source_file.url for source_file in manifest.sources] == [True, True]
    assert not any("VG_Relation" in path for path in hub_requests)


def test_a_whatsup_mirror_without_file_names_gives_only_the_images(web, add_mirror, tmp_path):
    source, _ = serve_whatsup(web, add_mirror, tmp_path, has_file_names=False)
    web.files |= {f"/{part.archive_id}": DRIVE_QUOTA_PAGE for part in whatsup.PARTS.values()}
    assert_download_equals_source("whatsup", source, tmp_path)
    web.files.clear()
    with pytest.raises(DownloadError, match=r"image_options\.path"):
        build_dataset("whatsup", tmp_path)


def test_a_throttled_request_for_a_mirrors_commit_is_retried(hub, web, add_mirror, tmp_path, caplog):
    source, _ = serve_whatsup(web, add_mirror, tmp_path, has_file_names=True)
    web.files.clear()
    hub.throttled_routes = {"/revision/main": {"Retry-After": "1"}}
    assert_download_equals_source("whatsup", source, tmp_path)
    assert "Retrying in 1 s" in caplog.text
