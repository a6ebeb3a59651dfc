import hashlib
from collections import Counter

import pytest

from datasets_build.builders import build_dataset, build_draft, vg_concept
from datasets_build.download.downloader import DownloadError
from datasets_build.resolve import load_split
from datasets_build.storage.reader import read_split
from datasets_build.utils.errors import InvalidFileError, NotFoundError
from tests.loopback import make_jpeg
from tests.upstream_files import write_files

TABLE = """id,sentence,pos_triplet,neg_triplet,pos_image_id,neg_image_id,neg_value,sentence_id
7,a elk is are next to a pond,"elk,nextto,pond","('elk', 'laying in', 'pond')",1,2,verb,1
9,A heron holds teddy bears.,"heron,hold,teddybears","('ox', 'hold', 'teddy bears')",3,1,subject,2
"""
FILES = {"ComVG.csv": TABLE.encode(), **{f"{n}.jpg": make_jpeg(n) for n in (1, 2, 3)}}


@pytest.fixture
def source(tmp_path, monkeypatch, web):
    """A source of two rows, pinned as the official dataset and served on loopback."""
    directory = write_files(tmp_path / "source", FILES)
    monkeypatch.setattr(
        vg_concept, "load_checksums", lambda: {n: hashlib.sha256(c).hexdigest() for n, c in FILES.items()}
    )
    monkeypatch.setattr(
        vg_concept, "FINGERPRINT", vg_concept.build(directory, tmp_path).get_splits()["test"].fingerprint
    )
    monkeypatch.setattr(vg_concept, "FULL_ROW_COUNT", 2)
    monkeypatch.setattr(vg_concept, "TABLE_URL", f"{web.url}/mirror/ComVG.csv")
    monkeypatch.setattr(vg_concept, "IMAGE_BASE_URLS", (f"{web.url}/official", f"{web.url}/mirror"))
    web.files = {f"/mirror/{name}": content for name, content in FILES.items()}
    return directory


def test_ids_and_sentences_are_kept_and_concatenated_phrases_are_split(source, tmp_path):
    first, second = read_split(build_dataset("vg-concept", tmp_path, source)).rows
    assert (first.id, first.type, first.extra["neg_verb"]) == ("7", "verb", "laying in")
    assert first.captions[0][:2] == ("a elk is are next to a pond", ("elk", "next to", "pond"))
    assert second.captions[0].triplet.object == "teddy bears"


def test_a_download_falls_back_from_the_official_url_to_the_mirror(source, web, tmp_path):
    web.files |= {"/official/1.jpg": FILES["1.jpg"], "/official/2.jpg": make_jpeg("encoded again")}
    split = load_split("vg-concept", data_dir=tmp_path / "data")
    assert (split.info, split.fingerprint) == (vg_concept.INFO, vg_concept.FINGERPRINT)
    assert {path for path in web.requests if "mirror" in path} == {
        "/mirror/ComVG.csv",
        "/mirror/2.jpg",
        "/mirror/3.jpg",
    }
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["vg-concept"]


def test_a_failed_download_suggests_source_writes_no_dataset_and_resumes(source, web, tmp_path):
    withheld = web.files.pop("/mirror/3.jpg")
    with pytest.raises(DownloadError, match=r"(?s)--source.*3\.jpg"):
        build_dataset("vg-concept", tmp_path)
    assert not (tmp_path / "vg-concept").exists()
    web.files, web.requests = {"/official/3.jpg": withheld}, []
    assert len(read_split(build_dataset("vg-concept", tmp_path)).rows) == 2
    assert web.requests == ["/official/3.jpg"]


@pytest.mark.parametrize(
    ("changed", "version", "subset"),
    [
        ({"ComVG.csv": TABLE.replace("a elk is are", "an elk is").encode()}, "1.0.0+edited", False),
        ({"2.jpg": make_jpeg("another")}, "1.0.0+edited", False),
        ({"ComVG.csv": TABLE[: TABLE.index("9,A")].encode()}, "1.0.0", True),
        ({"ComVG.csv": TABLE.replace("id,sentence", "Export\n\nID,Sentence").encode("utf-8-sig")}, "1.0.0", False),
    ],
)
def test_only_the_pinned_rows_and_images_are_official(source, tmp_path, changed, version, subset):
    info = build_draft("vg-concept", write_files(source, changed), tmp_path).info
    assert (info.version, info.subset) == (version, subset)


def test_missing_images_and_invalid_rows_are_listed_and_nothing_is_downloaded(source, web, tmp_path):
    (source / "2.jpg").unlink()
    with pytest.raises(NotFoundError, match=r"2\.jpg"):
        build_dataset("vg-concept", tmp_path / "data", source)
    write_files(source, {"ComVG.csv": TABLE.replace(",1,2,", ",../1,2,").replace("subject", "noun").encode()})
    with pytest.raises(InvalidFileError, match=r"(?s)line 2: pos_image_id.*line 3: neg_value"):
        build_dataset("vg-concept", tmp_path / "data", source)
    assert not web.requests and not list((tmp_path / "data").iterdir())


def test_the_real_files_are_the_official_version(real_data, tmp_path):
    draft = build_draft("vg-concept", real_data / "vg-concept", tmp_path)
    assert draft.info == vg_concept.INFO
    assert Counter(row.type for row in draft.rows) == {"subject": 1536, "verb": 1280, "object": 2584}
    assert {
        row.extra[column] for row in draft.rows for column in vg_concept.IMAGE_ID_COLUMNS
    } == vg_concept.load_image_ids()
    assert len(vg_concept.load_image_ids()) == 524
