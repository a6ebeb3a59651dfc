import random

import pytest
from PIL import Image

from datasets_build.builders import build_dataset, build_draft, upstream
from datasets_build.builders.aro import order, sources
from datasets_build.storage.reader import read_split
from tests.loopback import make_jpeg
from tests.upstream_files import make_zip, to_bytes, write_files

ROW = {"image_id": "7", "image_path": "7.jpg", "bbox_x": 2, "bbox_y": 3, "bbox_w": 20, "bbox_h": 5}
NEAR = ROW | {
    "true_caption": "the ox is near the elk",
    "false_caption": "the elk is near the ox",
    "relation_name": "near",
}
OLD = ROW | {
    "true_caption": "an old ox, a red elk",
    "false_caption": "a red ox, an old elk",
    "attributes": ["old", "red"],
}
FILES = {
    sources.RELATION_TABLE: [NEAR | {"bbox_x": 0}, NEAR, NEAR],
    sources.ATTRIBUTION_TABLE: [OLD],
    "images/7.jpg": make_jpeg(7),
}


def test_the_image_equals_pillows_crop_even_if_the_box_exceeds_its_bounds(tmp_path):
    source = write_files(tmp_path / "source", FILES)
    split = read_split(build_dataset("aro-attribution", tmp_path, source))
    [row] = split.rows
    with Image.open(source / "images/7.jpg") as full:
        assert row.images[0].open().tobytes() == full.convert("RGB").crop((2, 3, 22, 8)).tobytes()
    assert (row.type, row.captions[0].text, split.info.macro_min_rows) == ("old_red", OLD["true_caption"], 25)


def test_row_ids_are_unique_and_independent_of_other_rows(tmp_path):
    draft = build_draft("aro-relation", write_files(tmp_path, FILES), tmp_path)
    _, second, duplicate = draft.rows
    assert duplicate.id == f"{second.id}-2"
    assert second.type in draft.info.macro_excludes and len(draft.info.macro_excludes) == 157
    assert build_draft("aro-relation", write_files(tmp_path, {sources.RELATION_TABLE: [NEAR]}), tmp_path).rows == [
        second
    ]


def test_a_download_gives_the_same_rows_as_a_local_source(web, tmp_path, monkeypatch):
    monkeypatch.setattr(upstream, "GOOGLE_DRIVE_URL", f"{web.url}/")
    web.files = {f"/{drive_id}": to_bytes(FILES[name]) for name, drive_id in sources.DRIVE_IDS.items()}
    web.files[f"/{sources.ARCHIVE_ID}"] = make_zip({"images/7.jpg": make_jpeg(7)})
    local = build_draft("aro-relation", write_files(tmp_path / "source", FILES), tmp_path).get_splits()["test"]
    assert read_split(build_dataset("aro-relation", tmp_path)).fingerprint == local.fingerprint


def test_captions_are_normalized_and_truncated_like_upstream():
    assert order.normalize_caption('An "Elk" (old),  by an ox!\n') == "an elk old , by an ox"
    assert order.normalize_caption("elk " * 31).split() == ["elk"] * 30


@pytest.mark.parametrize("seed", range(20))
def test_each_shuffle_permutes_only_its_word_groups(seed):
    tags = random.Random(seed).sample(["NN", "NNS", "JJ", "JJR", "DT", "VBZ"] * 5, 30)
    shuffles = order.make_false_captions([(str(index), tag) for index, tag in enumerate(tags)], f"row {seed}")
    content, others, within, trigrams = ([int(word) for word in caption.split()] for caption in shuffles)
    assert all(sorted(indices) == list(range(30)) for indices in (content, others, within, trigrams))
    for index, tag in enumerate(tags):
        if tag[:2] in ("NN", "JJ"):
            assert (tags[content[index]][:2], others[index]) == (tag[:2], index)
        else:
            assert content[index] == index
        assert (within[index] // 3, trigrams[index]) == (index // 3, trigrams[index - index % 3] + index % 3)


def test_a_shuffle_that_changes_nothing_is_not_a_false_caption():
    assert order.make_false_captions([("ox", "NN"), ("ox", "NN"), (".", ".")], "row") == []


def test_shuffles_are_independent_of_other_rows_and_the_version_names_the_tagger(tmp_path):
    pytest.importorskip(order.TAGGER)
    captions = ["A brown elk chases the small ox across a wide field.", "Two herons stand in a shallow green pond."]
    records = [{"image": f"{n}.jpg", "caption": [caption]} for n, caption in enumerate(captions)]
    write_files(
        tmp_path, {"all.json": records, "subset.json": records[1:], "0.jpg": make_jpeg(0), "1.jpg": make_jpeg(1)}
    )
    full, subset = (build_draft("aro-order", tmp_path / name, tmp_path) for name in ("all.json", "subset.json"))
    assert full.rows[1:] == subset.rows and "-tagger-" in full.info.version
    true_text, *false_texts = (caption.text for caption in full.rows[0].captions)
    assert true_text == "a brown elk chases the small ox across a wide field"
    assert false_texts and all(
        caption != true_text and sorted(caption.split()) == sorted(true_text.split()) for caption in false_texts
    )
