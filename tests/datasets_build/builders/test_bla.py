import random
from collections import Counter

import pytest

from benchmarks import evaluate
from datasets_build.builders import aro, build_dataset, build_draft, get_breakdown, upstream, vg_concept
from datasets_build.builders.bla import active_passive, roles, tables
from datasets_build.download.downloader import DownloadError
from datasets_build.storage.reader import read_split
from datasets_build.utils.errors import InvalidFileError, NotFoundError
from tests.loopback import make_jpeg
from tests.upstream_files import to_bytes, write_files

UNRESERVED_ID = 9_000_000  # ids from here on are in no benchmark


def make_record(image_id, subject="elk", target="old heron", verb="looks at", participle="looked at"):
    """Return an upstream active/passive record in which `subject` does `verb` to `target`."""
    sentences = {"predicate": verb}
    for truth, (agent, patient) in {"True": (subject, target), "False": (target, subject)}.items():
        sentences[f"{truth}1"] = f"the {agent} {verb} the {patient}"
        sentences[f"{truth}2"] = f"the {patient} is {participle} by the {agent}"
    return {"image_id": str(image_id), "caption_group": [sentences]}


def write_source(directory, records):
    """Write a BLA source with `records` and their images into `directory`, and return it."""
    images = {f"images/{record['image_id']}.jpg": make_jpeg(record["image_id"]) for record in records}
    return write_files(directory, {f"annotations/{active_passive.TABLE}": records, **images})


def test_a_row_has_two_true_and_two_false_captions_and_a_modified_image_changes_the_version(tmp_path):
    split = read_split(
        build_dataset("bla-active-passive", tmp_path, write_source(tmp_path / "source", [make_record(411)]))
    )
    [row] = split.rows
    assert [caption.text.split()[1] for caption in row.captions] == ["elk", "old", "old", "elk"]
    assert (row.id, row.true_count, split.info.sentence_accuracy) == ("411", 2, True)
    assert (split.info.version, split.info.subset) == ("1.0.0+edited", True)


def test_a_download_rejects_an_image_with_the_wrong_checksum(web, tmp_path, monkeypatch):
    source = write_source(tmp_path / "source", [make_record(1)])
    monkeypatch.setattr(tables, "URL", web.url)
    monkeypatch.setattr(tables, "IMAGE_BASE_URLS", (f"{web.url}/images",))
    monkeypatch.setattr(
        tables, "load_checksums", lambda: {"1.jpg": upstream.compute_git_blob_hash(source / "images/1.jpg")[:12]}
    )
    web.files = {
        f"/annotations/{active_passive.TABLE}": to_bytes([make_record(1)]),
        "/images/1.jpg": make_jpeg("other"),
    }
    with pytest.raises(DownloadError, match=r"1\.jpg"):
        build_dataset("bla-active-passive", tmp_path)
    web.files["/images/1.jpg"] = make_jpeg("1")
    assert read_split(build_dataset("bla-active-passive", tmp_path)).info.version == "1.0.0"


@pytest.fixture
def served_source(web, tmp_path, monkeypatch):
    """A source of two images that `web` serves: one in each of Visual Genome's directories, and both in BLA's copy."""
    records = [make_record(1, "elk", "ox"), make_record(2, "ox", "elk")]
    source = write_source(tmp_path / "source", records)
    checksums = {path.name: tables.compute_checksum(path) for path in (source / "images").iterdir()}
    base_urls = tuple(f"{web.url}/{url.rpartition('/')[2]}" for url in tables.IMAGE_BASE_URLS)
    monkeypatch.setattr(tables, "URL", web.url)
    monkeypatch.setattr(tables, "IMAGE_BASE_URLS", base_urls)
    monkeypatch.setattr(tables, "load_checksums", lambda: checksums)
    web.files = {f"/annotations/{active_passive.TABLE}": to_bytes(records)}
    web.files |= {f"/images/{image_id}.jpg": make_jpeg(image_id) for image_id in "12"}
    web.files |= {"/VG_100K/1.jpg": make_jpeg("1"), "/VG_100K_2/2.jpg": make_jpeg("2")}
    return source


def test_blas_copy_is_requested_only_if_visual_genome_lacks_the_pinned_image(served_source, web, tmp_path):
    web.files["/VG_100K/1.jpg"] = make_jpeg("encoded again")
    split = read_split(build_dataset("bla-active-passive", tmp_path))
    assert (
        split.fingerprint == read_split(build_dataset(split.info.name, tmp_path / "local", served_source)).fingerprint
    )
    assert [path for path in web.requests if path.startswith("/images")] == ["/images/1.jpg"]


def test_roles_reuses_the_intact_images_of_a_built_dataset(served_source, web, tmp_path):
    _, second = read_split(build_dataset("bla-active-passive", tmp_path)).rows
    second.images[0].path.write_bytes(make_jpeg("edited"))
    web.requests.clear()
    split = read_split(build_dataset("bla-roles", tmp_path))
    assert split.fingerprint == read_split(build_dataset("bla-roles", tmp_path / "local", served_source)).fingerprint
    assert web.requests[1:] == ["/VG_100K/2.jpg", "/VG_100K_2/2.jpg"]


def test_a_duplicate_image_id_is_an_error(tmp_path):
    with pytest.raises(InvalidFileError, match=r"(?s)active_passive_captions\.json.*\n  1"):
        build_draft("bla-roles", write_source(tmp_path, [make_record(1), make_record(1, "ox")]), tmp_path)


@pytest.mark.parametrize(
    ("verb", "lemma"), [("carries", "carry"), ("kisses", "kiss"), ("gazes at", "gaze at"), ("watches", "watch")]
)
def test_triplets_are_in_logical_order_in_both_voices(tmp_path, verb, lemma):
    rows = build_draft("bla-roles", write_source(tmp_path, [make_record(UNRESERVED_ID, verb=verb)]), tmp_path).rows
    assert [row.type for row in rows] == ["active", "passive"]
    for row in rows:
        assert [c.triplet for c in row.captions] == [("elk", lemma, "old heron"), ("old heron", lemma, "elk")]
        assert row.extra["verb_kind"] == ("looking" if lemma in ("gaze at", "watch") else "other")


@pytest.mark.parametrize("seed", range(5))
def test_each_test_caption_pair_occurs_as_often_as_its_reverse_and_never_in_training(tmp_path, seed):
    rng = random.Random(seed)
    records = [make_record(UNRESERVED_ID + n, *rng.sample(["elk", "ox", "heron", "fox", "owl"], 2)) for n in range(30)]
    reserved = [min(vg_concept.load_image_ids()), min(aro.load_image_ids())]
    records += [make_record(image_id, "yak") for image_id in (*reserved, UNRESERVED_ID + 99)]
    draft = build_draft("bla-roles", write_source(tmp_path, records), tmp_path)
    test = draft.get_splits()["test"].rows
    assert Counter(row.captions for row in test) == Counter(row.captions[::-1] for row in test)
    others = [row for row in draft.rows if row.split != "test"]
    assert {row.captions for row in others}.isdisjoint(row.captions for row in test)
    assert {row.extra["image_id"] for row in others} & {*reserved, UNRESERVED_ID + 99} == {UNRESERVED_ID + 99}
    assert len(draft.rows) / 2 + len(draft.dropped) == len(records)


def test_roles_rejects_a_source_with_a_missing_image(tmp_path):
    source = write_source(tmp_path, [make_record(1, "elk", "ox"), make_record(2, "ox", "elk")])
    (source / "images/2.jpg").unlink()
    with pytest.raises(NotFoundError, match=r"2\.jpg"):
        build_draft("bla-roles", source, tmp_path)


def test_the_real_files_are_the_official_versions(real_data, tmp_path):
    draft = build_draft("bla-roles", real_data / "bla", tmp_path)
    assert draft.info == roles.INFO
    sizes = {name: len(split.images) for name, split in draft.get_splits().items()}
    assert sizes == {"test": 126, "train": 317, "validation": 101}
    assert len({row.images for row in draft.rows}) == sum(sizes.values())
    assert build_draft("bla-active-passive", real_data / "bla", tmp_path).info == active_passive.INFO
    for name, row_count in {"bla-coordination": 654, "bla-relative-clause": 672}.items():
        draft = build_draft(name, real_data / "bla", tmp_path)
        assert (draft.info.version, len(draft.rows) + len(draft.dropped)) == ("1.0.0", row_count)


def test_the_breakdown_by_row_id_equals_the_built_column(real_data, tmp_path):
    breakdown = get_breakdown("bla-roles")
    rows = build_draft("bla-roles", real_data / "bla", tmp_path).get_splits()["test"].rows
    assert [breakdown.get_label(row.id) for row in rows] == [f"{row.extra[breakdown.column]} verbs" for row in rows]


def test_a_blind_scorer_gets_exactly_half_for_every_verb(tmp_path):
    class Blind:
        def score_pairs(self, images, captions):
            return [float(caption.text.index("elk")) for caption in captions]

    pairs = [("elk", "ox")] * 3 + [("ox", "elk")] * 2
    records = [make_record(UNRESERVED_ID + n, *pair) for n, pair in enumerate(pairs)]
    records += [make_record(UNRESERVED_ID + 9 + n, *pair, "holds", "held") for n, pair in enumerate(pairs[2:])]
    result = evaluate(
        Blind(), build_dataset("bla-roles", tmp_path, write_source(tmp_path / "source", records)), by="verb"
    )
    accuracies = {verb: (group.n, group.metrics["accuracy"].value) for verb, group in result.by.items()}
    assert accuracies == {"look at": (8, 0.5), "hold": (4, 0.5)}
