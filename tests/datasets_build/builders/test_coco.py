import hashlib
import json
from collections import Counter

import pytest

from datasets_build.builders import build_dataset, build_draft, coco, coco_images, coco_val2017, sugarcrepe
from datasets_build.builders.listed import compute_rows_digest
from datasets_build.download.downloader import DownloadError
from datasets_build.storage.reader import read_split
from datasets_build.utils.errors import InvalidArgumentError, InvalidFileError
from tests.loopback import make_jpeg
from tests.upstream_files import make_zip, write_coco_source, write_files

KARPATHY_RECORDS = [
    {"image": f"val2014/COCO_val2014_{n:012}.jpg", "caption": ["A heron. ", "A heron. "]} for n in range(2)
]
KARPATHY_IMAGES = {record["image"]: make_jpeg(record["image"]) for record in KARPATHY_RECORDS}
SUGARCREPE_RECORD = {
    "filename": "000000000000.jpg",
    "caption": "An elk by an ox.",
    "negative_caption": "An ox by an elk.",
}


def test_any_number_of_captions_are_kept_verbatim_and_a_partial_source_is_a_subset(tmp_path):
    split = read_split(build_dataset("coco", tmp_path, write_coco_source(tmp_path / "source")))
    assert list(Counter(row.images for row in split.rows).values()) == [4, 5, 7]
    assert split.rows[0].captions[0].text == " Heron 0,  view 0. \n"
    assert (split.info.version, split.info.subset, split.full_rows) == ("1.0.0-val2017", True, 25_014)


def test_different_tables_are_different_versions(tmp_path):
    source = write_files(
        write_coco_source(tmp_path), {coco.KARPATHY: KARPATHY_RECORDS, "custom.json": KARPATHY_RECORDS[:1]}
    )
    assert build_draft("coco", source, tmp_path).info.version == "1.0.0-val2017"
    write_files(source, KARPATHY_IMAGES)
    assert build_draft("coco", source, tmp_path).info.version == "1.0.0-karpathy"
    assert build_draft("coco", source / "annotations" / coco.VAL2017, tmp_path).info.version == "1.0.0-val2017"
    assert build_draft("coco", source / "custom.json", tmp_path).info.version.startswith("1.0.0-table-")


def test_rows_without_an_image_are_dropped_and_an_image_name_is_never_used_as_a_path(tmp_path):
    records = [KARPATHY_RECORDS[0], {"image": "../outside.jpg", "caption": ["An ox."]}]
    write_files(tmp_path, {"outside.jpg": make_jpeg(0)})
    draft = build_draft(
        "coco", write_files(tmp_path / "source", {"custom.json": records, **KARPATHY_IMAGES}) / "custom.json", tmp_path
    )
    assert (len(draft.rows), [row.id for row in draft.dropped], draft.info.subset) == (2, ["outside-0"], True)


def test_an_empty_caption_is_dropped_with_its_reason(tmp_path):
    write_files(tmp_path, {coco.KARPATHY: [KARPATHY_RECORDS[0] | {"caption": ["An ox.", " "]}], **KARPATHY_IMAGES})
    assert [row.reason for row in build_draft("coco", tmp_path, tmp_path).dropped] == ["a caption is empty"]


def test_a_build_never_replaces_its_source(tmp_path):
    directory = build_dataset("coco", tmp_path, write_coco_source(tmp_path / "source"))
    with pytest.raises(InvalidArgumentError, match="--source"):
        build_dataset("coco", tmp_path, write_coco_source(directory / "upstream"))
    assert (directory / "upstream/val2017").is_dir()


@pytest.mark.parametrize("content", [b"", b"[{", b'{"images": []}', b'[{"image": "a.jpg"}]', b"\xff\xfe["])
def test_the_error_names_a_file_with_another_schema(tmp_path, content):
    with pytest.raises(InvalidFileError, match=coco.KARPATHY):
        build_draft("coco", write_files(tmp_path, {coco.KARPATHY: content}), tmp_path)


def test_coco_and_sugarcrepe_download_only_what_they_use(web, tmp_path, monkeypatch):
    table = json.dumps(KARPATHY_RECORDS).encode()
    monkeypatch.setattr(coco_images, "HOST", web.url)
    monkeypatch.setattr(coco, "KARPATHY_URL", f"{web.url}/list")
    monkeypatch.setattr(coco, "KARPATHY_MD5", hashlib.md5(table).hexdigest())
    monkeypatch.setattr(sugarcrepe, "URL", web.url)
    web.files = {"/list": table, **{f"/{name}": content for name, content in KARPATHY_IMAGES.items()}}
    web.files |= {f"/{row_type}.json": json.dumps({"0": SUGARCREPE_RECORD}).encode() for row_type in sugarcrepe.TYPES}
    web.files[f"/val2017/{SUGARCREPE_RECORD['filename']}"] = b"<html>Try later</html>"
    assert len(read_split(build_dataset("coco", tmp_path)).rows) == 4
    with pytest.raises(DownloadError, match=r"(?s)--source.*000000000000\.jpg"):
        build_dataset("sugarcrepe", tmp_path)
    web.files[f"/val2017/{SUGARCREPE_RECORD['filename']}"] = make_jpeg(0)
    split = read_split(build_dataset("sugarcrepe", tmp_path))
    assert [(row.id, row.type) for row in split.rows] == [(f"{row_type}-0", row_type) for row_type in sugarcrepe.TYPES]
    assert [caption.text for caption in split.rows[0].captions] == [
        SUGARCREPE_RECORD["caption"],
        SUGARCREPE_RECORD["negative_caption"],
    ]
    assert len(web.requests) == len(web.files) + 1


def test_a_full_sugarcrepe_with_other_captions_is_marked_edited(tmp_path, monkeypatch):
    monkeypatch.setattr(sugarcrepe, "FULL_ROW_COUNT", 1)
    info = build_draft(
        "sugarcrepe",
        write_files(write_coco_source(tmp_path), {"data/swap_obj.json": {"0": SUGARCREPE_RECORD}}),
        tmp_path,
    ).info
    assert (info.version, info.subset) == ("1.0.0+edited", False)


def test_the_karpathy_splits_file_gives_its_test_split(tmp_path):
    images = [
        {
            "filename": record["image"].split("/")[1],
            "split": split,
            "sentences": [{"raw": c} for c in record["caption"]],
        }
        for record, split in zip(KARPATHY_RECORDS, ["Test ", "restval"], strict=True)
    ]
    write_files(
        tmp_path, {"dataset_coco.json": {"images": images}, "custom.json": KARPATHY_RECORDS[:1], **KARPATHY_IMAGES}
    )
    draft = build_draft("coco", tmp_path, tmp_path)
    assert (draft.rows, draft.info.version) == (
        build_draft("coco", tmp_path / "custom.json", tmp_path).rows,
        "1.0.0-karpathy",
    )


@pytest.mark.parametrize("list_response", [(403,), b"[]"])
def test_the_splits_file_replaces_an_unavailable_or_modified_karpathy_list(web, tmp_path, monkeypatch, list_response):
    images = [
        {"filename": record["image"].split("/")[1], "split": "test", "sentences": [{"raw": "A heron. "}] * 2}
        for record in KARPATHY_RECORDS
    ]
    monkeypatch.setattr(coco_images, "HOST", web.url)
    monkeypatch.setattr(coco, "KARPATHY_URL", f"{web.url}/list")
    monkeypatch.setattr(coco, "KARPATHY_SPLITS_URL", f"{web.url}/splits")
    web.files = {"/list": list_response, "/splits": make_zip({coco.KARPATHY_SPLITS: {"images": images}})}
    web.files |= {f"/{name}": content for name, content in KARPATHY_IMAGES.items()}
    source = write_files(tmp_path / "source", {coco.KARPATHY: KARPATHY_RECORDS, **KARPATHY_IMAGES})
    expected, actual = (build_draft("coco", origin, tmp_path / "work") for origin in (source, None))
    assert actual.get_splits()["test"].fingerprint == expected.get_splits()["test"].fingerprint
    assert (actual.info, actual.sources[0].url) == (expected.info, f"{web.url}/splits")


def test_val2017_has_its_own_name_and_ignores_a_karpathy_list_in_its_source(tmp_path):
    source = write_files(write_coco_source(tmp_path / "source"), {coco.KARPATHY: KARPATHY_RECORDS, **KARPATHY_IMAGES})
    split = read_split(build_dataset("coco-val2017", tmp_path, source))
    assert (split.info.name, split.info.version, split.info.subset) == ("coco-val2017", "1.0.0", True)
    assert (len(split.rows), split.full_rows) == (16, 25_014)


def test_val2017_is_official_only_with_the_pinned_rows(web, tmp_path, monkeypatch):
    source = write_coco_source(tmp_path / "source")
    table_path = source / "annotations" / coco.VAL2017
    monkeypatch.setitem(coco.FULL_ROW_COUNTS, "val2017", 16)
    monkeypatch.setattr(coco_val2017, "ROWS_DIGEST", compute_rows_digest(coco.read_rows(table_path)))
    monkeypatch.setattr(coco_images, "HOST", web.url)
    web.files = {f"/val2017/{path.name}": path.read_bytes() for path in (source / "val2017").iterdir()}
    web.files["/annotations/annotations_trainval2017.zip"] = make_zip({coco.VAL2017: table_path.read_bytes()})
    local, downloaded = (read_split(build_dataset("coco-val2017", tmp_path, origin)) for origin in (source, None))
    assert (downloaded.fingerprint, downloaded.info) == (local.fingerprint, coco_val2017.INFO)
    table_path.write_text(table_path.read_text().replace("Heron 2", "Elk 2"))
    assert build_draft("coco-val2017", source, tmp_path).info.version == "1.0.0+edited"


def test_the_real_val2017_sample_has_the_rows_of_coco_240(real_data, tmp_path):
    draft, subset = (build_draft(name, real_data / "coco", tmp_path) for name in ("coco-val2017", "coco-240"))
    assert (draft.rows, draft.info.version, draft.info.subset) == (subset.rows, "1.0.0", True)


def test_a_full_karpathy_list_with_another_checksum_is_marked_edited(tmp_path, monkeypatch):
    monkeypatch.setitem(coco.FULL_ROW_COUNTS, "karpathy", 4)
    source = write_files(tmp_path, {coco.KARPATHY: KARPATHY_RECORDS, **KARPATHY_IMAGES})
    assert build_draft("coco", source, tmp_path).info.version == "1.0.0-karpathy+edited"


def test_the_real_full_sugarcrepe_has_the_pinned_digest(real_data, tmp_path):
    rows = sugarcrepe.read_table(real_data / "coco/sugarcrepe-full", tmp_path).rows
    assert (len({row.id for row in rows}), compute_rows_digest(rows)) == (7_511, sugarcrepe.ROWS_DIGEST)
