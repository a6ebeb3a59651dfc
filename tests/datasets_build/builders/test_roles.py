"""The role probes, built in and from a user's photographs. All images here are synthetic."""

import hashlib
import json

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
lazy import datasets

from benchmarks import evaluate
from datasets_build.audit import run_audit
from datasets_build.builders import build_dataset, coco_images, roles
from datasets_build.builders.roles import annotations, sources, user_photographs, words
from datasets_build.builders.roles.geometry import compute_geometry_weights
from datasets_build.builders.user_table import read_table
from datasets_build.download.downloader import DownloadError
from datasets_build.hub.publish import prepare_release
from datasets_build.image_identity import count_seen_images
from datasets_build.resolve import load_split
from datasets_build.storage.geotags import has_location
from datasets_build.storage.hf_datasets import decode_images
from datasets_build.storage.reader import read_manifest, read_split
from datasets_build.utils.errors import (
    CorruptFileError,
    InvalidArgumentError,
    InvalidFileError,
    LimitExceededError,
    NotFoundError,
)
from scripts.studies import role_shortcuts
from tests.datasets_build.test_publish import run_publish
from tests.loopback import make_jpeg
from tests.upstream_files import make_zip, run_command, write_files

LARGE_LEFT = [0.1, 0.1, 0.6, 0.9]
SMALL_RIGHT = [0.5, 0.5, 0.9, 0.8]


def make_annotation(agent="man", patient="girl", agent_box=LARGE_LEFT, patient_box=SMALL_RIGHT, **fields):
    participants = {"agent": {"noun": agent, "box": agent_box}, "patient": {"noun": patient, "box": patient_box}}
    return {"verb": "feed", **participants, **fields}


def write_annotations(directory, *records):
    """Write `records` as JSON Lines, with a distinct 200 × 100 image for each that names none."""
    lines = []
    for index, record in enumerate(records):
        write_files(directory, {f"{index}.jpg": make_jpeg(index, (200, 100))})
        lines.append(json.dumps({"image": f"{index}.jpg", **record}))
    (path := directory / "annotations.jsonl").write_text("\n".join(lines))
    return path


def build_probes(directory, *records):
    """Return the drafts of `records` by name, without the prefix."""
    drafts = user_photographs.build_user_probes(write_annotations(directory, *records), "my", directory)
    return {draft.info.name.removeprefix("my-"): draft for draft in drafts}


def run_build(path, data_dir, name="my"):
    run_command("roles", path, "--name", name, "--data", data_dir)


def get_texts(row):
    return [caption.text for caption in row.captions]


def test_the_two_rows_of_a_photograph_have_the_same_captions_with_the_truth_reversed(tmp_path):
    drafts = build_probes(tmp_path, make_annotation(verb="point at"))
    expected = {
        "position": [
            "the person on the left is pointing at the person on the right",
            "the person on the right is pointing at the person on the left",
        ],
        "focus": [
            "the person in focus is pointing at the blurred person",
            "the blurred person is pointing at the person in focus",
        ],
        "position-control": [
            "the person on the left is a man and the person on the right is a girl",
            "the person on the left is a girl and the person on the right is a man",
        ],
        "focus-control": [
            "the person in focus is a man and the blurred person is a girl",
            "the person in focus is a girl and the blurred person is a man",
        ],
    }
    for name, texts in expected.items():
        assert list(map(get_texts, drafts[name].rows)) == [texts, texts[::-1]]
        assert [row.images for row in drafts[name].rows] == [
            row.images for row in drafts[name.removesuffix("-control")].rows
        ]
    assert drafts["focus"].rows[1].captions[0].triplet == ("blurred person", "point at", "person in focus")


def test_the_mirrored_row_has_the_reflected_pixels_and_boxes(tmp_path):
    record = make_annotation("young dog", "dog", SMALL_RIGHT, LARGE_LEFT)
    original, mirrored = build_probes(tmp_path, record)["position"].rows
    assert original.captions[0].text == "the dog on the right is feeding the dog on the left"
    assert np.array_equal(mirrored.images[0].open(), np.asarray(original.images[0].open())[:, ::-1])
    assert json.loads(mirrored.extra["agent_region"]) == [0.1, 0.5, 0.5, 0.8]
    assert (mirrored.type, mirrored.extra["ages"]) == ("smaller-agent", "younger-agent")


@pytest.mark.parametrize("is_agent_larger", [True, False])
def test_only_one_box_is_sharp_and_the_overlap_belongs_to_the_smaller_box(tmp_path, is_agent_larger):
    step = 1 if is_agent_larger else -1
    rows = build_probes(tmp_path, make_annotation("man", "girl", *[LARGE_LEFT, SMALL_RIGHT][::step]))["focus"].rows
    source = np.asarray(Image.open(tmp_path / "0.jpg"))
    blurred = gaussian_filter(source.astype(float), (3, 3, 0), mode="nearest")  # 1.5% of 200 pixels
    small, large = np.zeros((2, 100, 200), bool)
    small[50:80, 100:180] = True
    large[10:90, 20:120] = True
    for row, is_sharp in zip(rows[::step], (large & ~small, small), strict=True):
        pixels = np.asarray(row.images[0].open())
        assert np.array_equal(pixels[is_sharp], source[is_sharp])
        assert np.abs(pixels - blurred)[~is_sharp].mean() < 1


@pytest.mark.parametrize(
    ("record", "kept"),
    [
        (make_annotation(patient_box=[0.35, 0.5, 0.55, 0.8]), "position focus position-control focus-control"),
        (make_annotation(patient_box=[0.34, 0.5, 0.54, 0.8]), "focus focus-control"),
        (make_annotation(patient_box=[0.28, 0.1, 0.68, 0.9]), "position position-control"),  # 36% is left
        (make_annotation(patient_box=[0.5, 0.2, 1.0, 1.0]), ""),
        (make_annotation("adult", "woman"), "position focus"),
    ],
)
def test_a_photograph_is_kept_or_dropped_with_a_reason(tmp_path, record, kept):
    for name, draft in build_probes(tmp_path, record).items():
        assert (len(draft.rows), len(draft.dropped)) == ((2, 0) if name in kept.split() else (0, 1))


@pytest.mark.parametrize(
    ("agent", "patient", "category", "are_exclusive", "ages"),
    [
        ("man", "woman", "person", True, "same-age"),
        ("man", "man", "person", False, "same-age"),
        ("girl", "child", "person", False, "same-age"),
        ("child", "baby", "person", False, "older-agent"),
        ("boy", "adult", "person", True, "younger-agent"),
        ("person", "boy", "person", False, "unknown"),
        ("zebra", "young zebra", "zebra", False, "older-agent"),
        ("doctor", "girl", "one", True, "unknown"),
    ],
)
def test_two_nouns_give_a_category_and_an_age_relation(agent, patient, category, are_exclusive, ages):
    actual = [function(agent, patient) for function in (words.find_category, words.are_exclusive, words.compare_ages)]
    assert actual == [category, are_exclusive, ages]


def test_verbs_get_their_participle_and_nouns_their_article():
    verbs = "hug,hit,kick,chase,tackle,lie on,tie,photograph,interview,jump over,feeds,grabbing,high-fiving"
    expected = "hugging,hitting,kicking,chasing,tackling,lying on,tying,photographing,interviewing,jumping over,feeding"
    actual = ",".join(words.inflect_participle(words.lemmatize_verb(verb)) for verb in verbs.split(","))
    assert actual == f"{expected},grabbing,high-fiving"
    assert list(map(words.add_article, ["adult", "boy", "unicyclist"])) == ["an adult", "a boy", "a unicyclist"]


def test_every_invalid_line_is_reported_with_its_field(tmp_path):
    path = write_annotations(
        tmp_path,
        make_annotation(agent_box=[10, 10, 60, 90]),
        make_annotation(verb="zorb"),
        make_annotation(patient=" ", split="holdout"),
        {"verb": "feed"},
    )
    path.write_text(path.read_text() + "\n{oops")
    with pytest.raises(InvalidFileError) as error:
        run_build(path, tmp_path / "data")
    for part in ("1: agent.box", "2: verb", "3: split", "; patient.noun", "4: agent", "5: not a JSON"):
        assert part in str(error.value)
    assert not (tmp_path / "data").exists()


def test_a_missing_truncated_or_repeated_photograph_is_reported_with_its_line(tmp_path):
    write_files(tmp_path, {"cut.jpg": make_jpeg("cut", (200, 100))[:2000]})
    names = ["0.jpg", "absent.jpg", "cut.jpg", "0.jpg"]
    with pytest.raises(InvalidFileError, match=r"(?s)line 2: image.*line 3: image.*line 4: image.* of line 1"):
        build_probes(tmp_path, *(make_annotation(image=name) for name in names))


def test_a_reserved_name_an_oversized_file_and_a_file_without_a_usable_line_are_refused(tmp_path, monkeypatch):
    path = write_annotations(tmp_path, make_annotation(patient_box=LARGE_LEFT))
    with pytest.raises(InvalidArgumentError):
        run_build(path, tmp_path, "roles")
    with pytest.raises(InvalidFileError, match="No photograph"):
        run_build(path, tmp_path)
    monkeypatch.setattr(annotations, "MAX_FILE_BYTES", 10)
    with pytest.raises(LimitExceededError):
        run_build(path, tmp_path)


def test_letter_case_spacing_and_file_encoding_do_not_change_the_rows(tmp_path):
    expected = build_probes(tmp_path, make_annotation(verb="point at"))["focus-control"].rows
    record = make_annotation("A Man ", "GIRL", verb="Points\xa0at", image="0.jpg", split="Test", note="ignored")
    (path := tmp_path / "saved.json").write_text(json.dumps([record], indent=2), "utf-16", newline="\r\n")
    assert user_photographs.build_user_probes(path, "my", tmp_path)[3].rows == expected


def test_a_rotated_geotagged_photograph_is_stored_upright_without_its_location(tmp_path, monkeypatch):
    monkeypatch.setattr(user_photographs, "MAX_SIDE", 200)
    path = write_annotations(tmp_path, make_annotation(image="phone.png"), make_annotation(image="large.jpg"))
    write_files(tmp_path, {"large.jpg": make_jpeg("large", (400, 200))})
    exif = Image.Exif()
    exif[0x0112] = 6
    exif[0x8825] = {2: (48.0, 51.0, 30.0)}
    upright = Image.open(tmp_path / "0.jpg")
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.png", exif=exif)
    run_build(path, tmp_path / "data")
    split = read_split(tmp_path / "data/my-focus")
    expected = build_probes(tmp_path, make_annotation())["focus"].rows[0].images[0].open()
    assert np.array_equal(split.rows[0].images[0].open(), expected)
    assert split.rows[2].images[0].open().size == (200, 100)
    assert "edited" not in split.info.version
    assert has_location(tmp_path / "phone.png") and not any(has_location(image.path) for image in split.images)


def test_load_dataset_and_the_table_reader_give_the_transformed_pixels(tmp_path):
    run_build(write_annotations(tmp_path, make_annotation()), tmp_path / "data")
    for directory in (tmp_path / "data/my-position", tmp_path / "data/my-focus"):
        expected = [row.images[0].open().tobytes() for row in read_split(directory).rows]
        loaded = datasets.load_dataset(str(directory), cache_dir=tmp_path / "cache")["test"]
        assert [record["image"].tobytes() for record in decode_images(decode_images(loaded))] == expected
        columns = "image=image_file_name,note=agent_region,note_2=patient_region"
        table = read_table(directory / "test/metadata.parquet", columns=columns)
        assert [row.images[0].open().tobytes() for row in table.rows] == expected


def test_the_weights_cancel_the_size_rule_and_not_the_age_rule(tmp_path):
    larger_older, smaller_older = make_annotation(), make_annotation("man", "girl", SMALL_RIGHT, LARGE_LEFT)
    records = [larger_older, larger_older, make_annotation("boy", "girl"), smaller_older, make_annotation(verb="hold")]
    drafts = build_probes(tmp_path, *records)
    size_rule, age_rule = run_audit(drafts["focus"].get_splits()).role_rules
    assert (size_rule.accuracy, size_rule.unweighted_accuracy) == pytest.approx((0.5, 0.8))
    assert (age_rule.accuracy, age_rule.unweighted_accuracy) == pytest.approx((11 / 12, 0.9))
    result = evaluate("text-only", drafts["focus"].get_splits()["test"])
    assert result.metrics["accuracy_ties_half"].value == pytest.approx(0.5)
    weights = result.to_pandas()["weight"][::2]
    assert (weights / weights.sum()).tolist() == pytest.approx([1 / 6, 1 / 6, 1 / 6, 1 / 2, 0])
    assert run_audit(drafts["focus-control"].get_splits()).role_rules == []
    report = role_shortcuts.format_report(drafts["focus"].get_splits()["test"])
    assert "photographs: 5; with a weight: 4; effective: 3.0" in report and "at accuracy 70: 51.9 " in report


def test_geometry_weights_are_computed_within_each_split(tmp_path):
    records = [make_annotation(), make_annotation(), make_annotation("man", "girl", SMALL_RIGHT, LARGE_LEFT)]
    draft = build_probes(tmp_path, *records, *[make_annotation(split="train")] * 3)["focus"]
    expected = compute_geometry_weights([annotations.Annotation.model_validate(record) for record in records])
    assert [row.extra["geometry_weight"] for row in draft.get_splits()["test"].rows[::2]] == expected


def test_without_both_sizes_for_a_verb_the_rows_are_weighted_equally(tmp_path):
    draft = build_probes(tmp_path, make_annotation())["position"]
    assert run_audit(draft.get_splits()).role_rules[0].accuracy == 1


def test_the_geometry_probe_finds_a_rule_that_depends_on_the_verb(tmp_path):
    upper, lower = [0.0, 0.0, 0.4, 0.5], [0.6, 0.5, 1.0, 0.9]
    records = [make_annotation("man", "boy", upper, lower), make_annotation("man", "boy", lower, upper, verb="hold")]
    rows = build_probes(tmp_path, *records * 10)["focus"].rows[::2]
    assert role_shortcuts.cross_validate_probe(rows, None).tolist() == [1] * 20


@pytest.fixture
def photographs(web, tmp_path, monkeypatch):
    """Four built-in annotations, one per collection, served on loopback. Return the photographs by file name."""
    ids = {"visual-genome": "7", "coco-val2017": "000000000139", "coco-train2017": "000000000009", "flickr8k": "1_ab"}
    files = {f"{image_id}.jpg": make_jpeg(image_id, (40, 30)) for image_id in ids.values()}
    records = [
        make_annotation(collection=name, image_id=image_id, sha256=hashlib.sha256(files[f"{image_id}.jpg"]).hexdigest())
        for name, image_id in ids.items()
    ]
    records[2]["split"] = "train"
    records[3]["patient"]["box"] = [0.3, 0.5, 0.4, 0.8]  # only in the focus probes
    (tmp_path / "built-in.jsonl").write_text("\n".join(map(json.dumps, records)))
    monkeypatch.setattr(roles, "ANNOTATIONS_PATH", tmp_path / "built-in.jsonl")
    monkeypatch.setattr(sources.bla, "IMAGE_BASE_URLS", (f"{web.url}/VG_100K", f"{web.url}/VG_100K_2"))
    monkeypatch.setattr(sources, "FLICKR8K_URL", f"{web.url}/flickr.zip")
    monkeypatch.setattr(coco_images, "HOST", web.url)
    for path in ("/VG_100K_2/7.jpg", "/val2017/000000000139.jpg", "/train2017/000000000009.jpg"):
        web.files[path] = files[path.rpartition("/")[2]]
    web.files["/flickr.zip"] = make_zip({"Flicker8k_Dataset/1_ab.jpg": files["1_ab.jpg"]})
    return files


def test_the_four_probes_share_one_download_and_equal_a_build_from_disk(photographs, web, tmp_path):
    write_files(tmp_path / "source", {f"any/directory/{name}": content for name, content in photographs.items()})
    write_files(tmp_path / "source", {"7.jpg": make_jpeg("another copy")})
    for name, builder in roles.BUILDER_BY_NAME.items():
        downloaded = read_manifest(build_dataset(name, tmp_path / "downloaded"))
        local = read_split(build_dataset(name, tmp_path / "local", tmp_path / "source"))
        assert (local.fingerprint, local.info) == (downloaded.splits["test"].fingerprint, builder.INFO)
        assert len(local.rows) == len(local.images) == (6 if "focus" in name else 4)
    assert sorted(web.requests) == sorted([*web.files, "/VG_100K/7.jpg"])
    assert count_seen_images(local, ["coco:139", "flickr8k:1_ab", "visual-genome:000000000139", "coco:7"]) == 4


def test_a_photograph_that_is_missing_or_differs_from_its_pin_is_detected(photographs, web, tmp_path):
    web.files["/flickr.zip"] = make_zip({"1_ab.jpg": make_jpeg("other")})
    with pytest.raises(CorruptFileError, match=r"1_ab\.jpg"):
        build_dataset("roles-focus", tmp_path / "data")
    write_files(tmp_path / "source", photographs | {"7.jpg": make_jpeg("other")})
    assert read_manifest(build_dataset("roles-focus", tmp_path, tmp_path / "source")).info.version == "1.0.0+edited"
    (tmp_path / "source/7.jpg").unlink()
    with pytest.raises(NotFoundError, match=r"7\.jpg of visual-genome"):
        build_dataset("roles-focus", tmp_path, tmp_path / "source")


@pytest.mark.usefixtures("hub")
def test_a_built_in_probe_is_published_without_photographs_and_restored_from_local_ones(photographs, tmp_path):
    directory = build_dataset("roles-focus", tmp_path)
    assert not [name for name in prepare_release(directory).files if "images" in name]
    with pytest.raises(InvalidArgumentError):
        prepare_release(directory, "everything")
    run_publish(directory)
    with pytest.raises(DownloadError, match="build roles-focus first"):
        load_split("lab/set@1.0.0", data_dir=tmp_path / "elsewhere")
    restored, built = load_split("lab/set@1.0.0", data_dir=tmp_path), read_split(directory)
    assert (restored.fingerprint, restored.info) == (built.fingerprint, built.info)
