import hashlib
import json
import os
import random
import subprocess
import sys
from itertools import combinations, product

import pytest
from PIL import Image

from datasets_build.audit import run_audit
from datasets_build.builders import aro, upstream, vg_concept, vg_mined
from datasets_build.builders.aro import sources as aro_sources
from datasets_build.builders.bla import tables as bla
from datasets_build.builders.vg_concept import load_image_ids
from datasets_build.builders.vg_mined.pairs import mine_pairs
from datasets_build.builders.vg_mined.vocabulary import (
    INTRANSITIVE,
    TRANSITIVE,
    make_caption,
    parse_predicate,
    parse_relationship,
)
from datasets_build.download.downloader import DownloadError
from datasets_build.image_identity import get_image_identifiers
from datasets_build.storage.reader import read_manifest
from datasets_build.utils.errors import InvalidFileError, NotFoundError
from tests.upstream_files import make_zip, to_bytes, write_files


def parse_relationships(text):
    """Parse `text` of the form `subject,predicate,object;...`."""
    return [parse_relationship(*triplet.split(",")) for triplet in text.split(";")]


def mine_captions(positive, negative):
    """Return the (slot, caption) pairs mined for an image annotated `positive` against one annotated `negative`."""
    pairs = mine_pairs({1: parse_relationships(positive), 2: parse_relationships(negative)})
    return [(pair.slot, make_caption(pair.positive).text) for pair in pairs if pair.positive_id == 1]


@pytest.mark.parametrize(
    ("triplet", "sentence"),
    [
        ("Man,WEARS,an apron", "a man is wearing an apron."),
        ("children,are sitting on a,grass", "children are sitting on grass."),
        ("elephant,ON TOP OF,ground", "an elephant is on the ground."),
        ("buses,parked on,city street", "buses are parked on a city street."),
        ("cat,laying on,teddy bears", "a cat is lying on teddy bears."),
        ("people,has,uniform", "people have a uniform."),
        ("girl,with,glasses", "a girl has glasses."),
        ("boys,play,baseball", "boys are playing baseball."),
    ],
)
def test_sentences_are_grammatical(triplet, sentence):
    assert make_caption(*parse_relationships(triplet)).text == sentence


def test_every_listed_verb_has_its_participle():
    for name in (*TRANSITIVE, *(f"{verb} on" for verb in INTRANSITIVE)):
        assert parse_predicate(name).phrase.split()[0].endswith("ing"), name


@pytest.mark.parametrize("name", ["ridden by", "worn by", "held in", "eaten", "sit", "lay down", "of", ""])
def test_a_passive_or_incomplete_predicate_is_rejected(name):
    assert parse_predicate(name) is None


@pytest.mark.parametrize(
    ("negative", "expected"),
    [
        ("dog,sits on,benches", ("subject", "a man is sitting on a bench.")),
        ("man,standing on,bench", ("verb", "a man is sitting on a bench.")),
        ("guy,sit on,horse", ("object", "a man is sitting on a bench.")),
        ("girl,sit on,horse", ("object", "a person is sitting on a bench.")),
    ],
)
def test_triplets_that_differ_in_one_slot_are_paired(negative, expected):
    assert mine_captions("man,sit on,bench", negative) == [expected]


@pytest.mark.parametrize(
    ("positive", "negative"),
    [
        ("man,wear,hat", "man,wear,cap"),
        ("man,play,music", "man,play,guitar"),
        ("man,ride,horse", "person,ride,horse"),
        ("person,ride,horse", "man,ride,horse"),
        ("man,ride,horse", "tennis player,ride,horse"),
        ("man,feed,animal", "man,feed,duck"),
        ("man,hold,ball", "man,hold,tennis balls"),
        ("man,ride,horse", "man,on,horse"),
        ("man,hold,bat", "man,swing,bat"),
        ("man,ride,horse", "woman,ride,horse;man,ride,horse"),
        ("man,ride,horse", "woman,ride,horse;jockey,ride,horse"),
        ("man,ride,horse", "man,ride,bike;pony,near,tree"),
        ("man,sit on,bench", "man,stand on,bench;people,on,bench"),
        ("man,wear,shirt", "man,wear,hat"),
        ("man,wear,shirt", "woman,wear,shirt"),
        ("man,on,street", "man,on,skateboard"),
        ("dog,sit on,bench", "cat,sit on,couch"),
    ],
)
def test_a_negative_that_may_be_true_or_differs_in_two_slots_is_rejected(positive, negative):
    assert mine_captions(positive, negative) == []


def test_two_spellings_of_one_relationship_give_one_row():
    assert len(mine_captions("dog,sits on,bench;Dog,SITTING ON,a bench", "cat,sit on,bench")) == 1


UNRESERVED_ID = 9_000_000  # ids from here on are in no benchmark


def write_source(directory, ids):
    """Write a Visual Genome source with two random relationships for each of `ids` into `directory`."""
    rng = random.Random(0)
    triplets = list(product(["man", "dog", "cat"], ["sits on", "STANDING ON"], ["bench", "horse", "boat"]))
    records = []
    (directory / "images").mkdir(parents=True)
    for image_id in ids:
        annotations = [
            {"predicate": p, "subject": {"name": s}, "object": {"names": [o]}} for s, p, o in rng.sample(triplets, 2)
        ]
        records.append({"image_id": image_id, "relationships": annotations})
        Image.frombytes("L", (8, 8), rng.randbytes(64)).save(directory / "images" / f"{image_id}.jpg")
    (directory / "relationships.json").write_text(json.dumps(records))
    return directory


def get_image_ids(rows):
    """Return the ids of the positive and negative images of `rows`."""
    return {row.extra[column] for row in rows for column in ("pos_image_id", "neg_image_id")}


def test_missing_empty_duplicate_and_reserved_images_are_dropped_and_splits_are_disjoint(tmp_path):
    reserved = max(load_image_ids())
    source = write_source(tmp_path, [*range(UNRESERVED_ID, UNRESERVED_ID + 60), reserved])
    (source / "images" / f"{UNRESERVED_ID}.jpg").unlink()
    (source / "images" / f"{UNRESERVED_ID + 1}.jpg").write_bytes(b"")
    (source / "images" / f"{UNRESERVED_ID + 3}.jpg").write_bytes(
        (source / "images" / f"{UNRESERVED_ID + 2}.jpg").read_bytes()
    )
    draft = vg_mined.build(source, tmp_path)
    assert draft.info.subset and get_image_ids(draft.rows).isdisjoint(
        [UNRESERVED_ID, UNRESERVED_ID + 1, UNRESERVED_ID + 3, reserved]
    )
    assert len({dropped.reason for dropped in draft.dropped}) == 4
    assert len(draft.get_splits()) == 3
    for first, second in combinations(draft.get_splits().values(), 2):
        assert get_image_ids(first.rows).isdisjoint(get_image_ids(second.rows))


def test_two_builds_agree_under_different_hash_seeds_without_torch(tmp_path):
    source = write_source(tmp_path / "source", range(1, 40))
    script = (
        "import sys, pathlib; from datasets_build.builders import build_dataset;"
        "build_dataset('vg-mined', *map(pathlib.Path, sys.argv[1:])); assert 'torch' not in sys.modules"
    )
    for seed in "12":
        env = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, tmp_path / seed, source], env=env, check=True)
    assert read_manifest(tmp_path / "1/vg-mined") == read_manifest(tmp_path / "2/vg-mined")


ARO_ROW = {"image_path": "", "true_caption": "a", "false_caption": "b"} | {f"bbox_{side}": 1 for side in "xywh"}
ID_TABLES = {
    "image_data.json": [
        {"image_id": UNRESERVED_ID, "coco_id": 139},
        {"image_id": UNRESERVED_ID + 1, "coco_id": None},
    ],  # of val2017
    aro_sources.RELATION_TABLE: [ARO_ROW | {"image_id": str(UNRESERVED_ID + 2)}],
    aro_sources.ATTRIBUTION_TABLE: [],
}


def test_the_images_of_every_benchmark_are_excluded_by_id_and_by_hash(tmp_path, monkeypatch):
    in_bla, in_valse, in_aro = 411, 2371044, min(aro.load_image_ids() - load_image_ids())
    source = write_source(tmp_path, [*range(UNRESERVED_ID, UNRESERVED_ID + 60), in_bla, in_valse, in_aro, 1592])
    duplicate_id, sha256_id, blob_id = sorted(
        get_image_ids(vg_mined.build(write_files(source, ID_TABLES), tmp_path).rows)
    )[-3:]
    image_dir = source / "images"
    (image_dir / f"{duplicate_id}.jpg").write_bytes((image_dir / f"{in_bla}.jpg").read_bytes())
    sha256_hashes = vg_concept.load_checksums() | {
        "5.jpg": hashlib.sha256((image_dir / f"{sha256_id}.jpg").read_bytes()).hexdigest()
    }
    blob_hashes = bla.load_checksums() | {
        "6.jpg": upstream.compute_git_blob_hash(image_dir / f"{blob_id}.jpg")[: bla.CHECKSUM_LENGTH]
    }
    monkeypatch.setattr(vg_concept, "load_checksums", lambda: sha256_hashes)
    monkeypatch.setattr(bla, "load_checksums", lambda: blob_hashes)
    draft = vg_mined.build(source, tmp_path)
    by_id = {UNRESERVED_ID, UNRESERVED_ID + 2, in_bla, in_valse, in_aro, 1592}
    assert {int(row.id) for row in draft.dropped if row.id.isdecimal()} == by_id
    assert draft.rows and get_image_ids(draft.rows).isdisjoint({*by_id, duplicate_id, sha256_id, blob_id})


@pytest.mark.parametrize("listed_count", [60, 30, 0])
def test_images_get_coco_ids_only_from_a_complete_list(tmp_path, listed_count):
    source = write_source(tmp_path, range(UNRESERVED_ID, UNRESERVED_ID + 60))
    image_data = [{"image_id": UNRESERVED_ID + index, "coco_id": 1_000_000 + index} for index in range(listed_count)]
    train = vg_mined.build(write_files(source, {"image_data.json": image_data}), tmp_path).get_splits()["train"]
    actual = {name for names in get_image_identifiers(train).values() for name in names if name.startswith("coco:")}
    expected = {f"coco:{1_000_000 + image_id - UNRESERVED_ID}" for image_id in get_image_ids(train.rows)}
    assert actual == (expected if listed_count == 60 else set())


def test_a_full_source_requires_the_id_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(vg_mined, "FULL_IMAGE_COUNT", 20)
    with pytest.raises(NotFoundError, match=r"image_data\.json"):
        vg_mined.build(write_source(tmp_path, range(UNRESERVED_ID, UNRESERVED_ID + 20)), tmp_path)


@pytest.fixture
def local_draft(web, tmp_path, monkeypatch):
    source = write_files(write_source(tmp_path / "source", range(UNRESERVED_ID, UNRESERVED_ID + 30)), ID_TABLES)
    web.files = {f"/images/{path.name}": path.read_bytes() for path in (source / "images").iterdir()}
    web.files |= {f"/{path.name}.zip": make_zip({path.name: path.read_bytes()}) for path in source.glob("*.json")}
    web.files |= {f"/{drive_id}": to_bytes(ID_TABLES[name]) for name, drive_id in aro_sources.DRIVE_IDS.items()}
    monkeypatch.setattr(vg_mined, "TABLES_URL", web.url)
    monkeypatch.setattr(vg_mined, "VISUAL_GENOME_URLS", (f"{web.url}/elsewhere", f"{web.url}/images"))
    monkeypatch.setattr(upstream, "GOOGLE_DRIVE_URL", f"{web.url}/")
    return vg_mined.build(source, tmp_path)


def test_a_download_gives_the_same_rows_as_a_local_source(local_draft, tmp_path):
    downloaded = vg_mined.build(None, tmp_path / "work")
    assert downloaded.get_splits()["train"].fingerprint == local_draft.get_splits()["train"].fingerprint


def test_an_image_is_requested_first_from_the_directory_that_image_data_lists(local_draft, web, tmp_path):
    unlisted_id, *listed_ids = sorted(get_image_ids(local_draft.rows))
    listed = [{"image_id": image_id, "url": f"{web.url}/old/images/{image_id}.jpg"} for image_id in listed_ids]
    web.files["/image_data.json.zip"] = make_zip({"image_data.json": listed + ID_TABLES["image_data.json"]})
    assert get_image_ids(vg_mined.build(None, tmp_path / "work").rows) == {unlisted_id, *listed_ids}
    assert [path for path in web.requests if path.startswith(("/elsewhere", "/old"))] == [
        f"/elsewhere/{unlisted_id}.jpg"
    ]


def test_a_few_missing_images_drop_their_rows_and_a_server_error_stops_the_build(
    local_draft, web, tmp_path, monkeypatch
):
    missing_id, corrupt_id = sorted(get_image_ids(local_draft.rows))[:2]
    web.files |= {f"/images/{missing_id}.jpg": (404,), f"/images/{corrupt_id}.jpg": b"corrupt"}
    with pytest.raises(DownloadError, match=rf"{missing_id}\.jpg"):
        vg_mined.build(None, tmp_path / "work")
    monkeypatch.setattr(vg_mined, "MAX_MISSING_FRACTION", 0.2)
    kept = [row.id for row in local_draft.rows if get_image_ids([row]).isdisjoint([missing_id, corrupt_id])]
    assert [row.id for row in vg_mined.build(None, tmp_path / "work").rows] == kept
    web.files[f"/images/{missing_id}.jpg"] = (503,)
    with pytest.raises(DownloadError, match="HTTP 503"):
        vg_mined.build(None, tmp_path / "work")


@pytest.mark.parametrize("second", ['{"image_id": 2, "relat', '{"id": 2}]'])
def test_the_error_for_a_corrupt_table_names_the_record(tmp_path, second):
    (tmp_path / "relationships.json").write_text('[{"image_id": 1, "relationships": []}, ' + second)
    with pytest.raises(InvalidFileError, match="record 2:"):
        vg_mined.build(tmp_path, tmp_path)


def test_real_upstream_records_are_read(real_data):
    relationships = vg_mined.read_relationships(real_data / "vg-sample/relationships_upstream_excerpt.json")
    assert len(relationships) == 3
    assert parse_relationship("man", "wear", "glasses") in relationships[1]


def test_the_real_sample_has_no_test_image_and_a_clean_audit(real_data, tmp_path):
    draft = vg_mined.build(real_data / "vg-sample", tmp_path)
    test_image_ids = {
        int(path.stem) for name in ("vg-concept", "bla", "aro") for path in (real_data / name).glob("images/*")
    }
    assert draft.rows and get_image_ids(draft.rows).isdisjoint(test_image_ids)
    audit = run_audit(draft.get_splits())
    assert audit.repeats == audit.contradictions == audit.triplet_mismatches == []
    assert not any(leak.images for leak in audit.leaks)
