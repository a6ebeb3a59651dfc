"""SugarCrepe++, VALSE and What'sUp."""

import pytest

from datasets_build.builders import build_dataset, build_draft, coco_images, sugarcrepe_pp, upstream, valse, whatsup
from datasets_build.builders.listed import compute_rows_digest
from datasets_build.storage.reader import read_split
from tests.loopback import make_jpeg
from tests.upstream_files import make_tar, make_zip, to_bytes, write_files


def build_from_source_and_download(name, files, tmp_path):
    """Build the dataset `name` from `files`, assert that a download gives the same rows, and return the draft."""
    draft = build_draft(name, write_files(tmp_path / "source", files), tmp_path)
    assert read_split(build_dataset(name, tmp_path)).fingerprint == draft.get_splits()["test"].fingerprint
    return draft


def test_both_true_captions_of_sugarcrepe_pp_come_first(web, tmp_path, monkeypatch):
    record = {"id": 0, "filename": "1.jpg", "caption": "An elk.", "caption2": "One elk.", "negative_caption": "An ox."}
    files = {f"{row_type}.json": to_bytes([record]) for row_type in sugarcrepe_pp.TYPES} | {
        "val2017/1.jpg": make_jpeg(1)
    }
    web.files = {f"/{name}": content for name, content in files.items()}
    monkeypatch.setattr(sugarcrepe_pp, "URL", web.url)
    monkeypatch.setattr(coco_images, "HOST", web.url)
    row = build_from_source_and_download("sugarcrepe-pp", files, tmp_path).rows[-1]
    assert (row.id, row.true_count) == ("swap_obj-0", 2)
    assert [caption.text for caption in row.captions] == ["An elk.", "One elk.", "An ox."]


def test_valse_keeps_validated_rows_and_resolves_the_images_of_each_collection(web, tmp_path, monkeypatch):
    dataset_by_path = {
        "images_512/wading_1.jpg": "SWiG",
        "images/v7w_2.jpg": "visual7w",
        "VisualDialog_val2018/VisualDialog_val2018_3.jpg": "VisDial_v1.0",
        "train2014/COCO_train2014_4.jpg": "VisDial_v1.0",
        "val2017/5.jpg": "coco_2017",
    }
    pair = {"caption": "An elk.", "foil": "An ox.", "mturk": {"caption": 2}}
    table = {
        str(n): pair | {"dataset": dataset_by_path[p], "image_file": p.split("/")[1]}
        for n, p in enumerate(dataset_by_path)
    }
    table["unvalidated"] = table["0"] | {"mturk": {"caption": 1}}
    images = {path: make_jpeg(path) for path in dataset_by_path}
    files = {f"{row_type}.json": to_bytes(table if row_type == "plurals" else {}) for row_type in valse.TYPES} | images
    web.files = {f"/{name}": content for name, content in files.items()}
    web.files |= {
        f"/{name}": make_zip({p: images[p]}) for name, p in zip(valse.ARCHIVE_URLS, dataset_by_path, strict=False)
    }
    monkeypatch.setattr(valse, "URL", web.url)
    monkeypatch.setattr(valse, "ARCHIVE_URLS", {name: f"{web.url}/{name}" for name in valse.ARCHIVE_URLS})
    monkeypatch.setattr(coco_images, "HOST", web.url)
    draft = build_from_source_and_download("valse", files, tmp_path)
    assert [row.images[0].path.read_bytes() for row in draft.rows] == list(images.values())
    assert [row.id for row in draft.dropped] == ["plurals-unvalidated"]


def test_whatsup_distinguishes_images_with_the_same_file_name_in_its_two_parts(web, tmp_path, monkeypatch):
    options = [f"A mug {preposition} a bowl" for preposition in ("left of", "right of", "on", "under")]
    files = {}
    for row_type, part in whatsup.PARTS.items():
        path = f"{part.directory}/mug_left_of_bowl.jpeg"
        table = to_bytes([{"image_path": f"data/{path}", "caption_options": options}])
        files |= {f"{part.directory}_dataset.json": table, path: make_jpeg(row_type)}
        web.files |= {f"/{part.table_id}": table, f"/{part.archive_id}": make_tar({path: make_jpeg(row_type)})}
    monkeypatch.setattr(upstream, "GOOGLE_DRIVE_URL", f"{web.url}/")
    rows = build_from_source_and_download("whatsup", files, tmp_path).rows
    assert [(row.type, row.images[0].path.read_bytes()) for row in rows] == [(k, make_jpeg(k)) for k in "AB"]
    assert ([c.text for c in rows[0].captions], rows[0].extra["preposition"]) == (options, "left of")


@pytest.mark.parametrize(("module", "row_count"), [(sugarcrepe_pp, 4_757), (valse, 7_702)])
def test_the_real_tables_have_the_pinned_digests(real_data, tmp_path, module, row_count):
    rows = module.read_table(real_data / "coco", tmp_path).rows
    assert (len({row.id for row in rows}), compute_rows_digest(rows)) == (row_count, module.ROWS_DIGEST)
