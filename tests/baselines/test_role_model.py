"""The role term of relationclip-plus: each part by hand, and the adapter on tiny random models."""

from random import Random

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

from baselines.adapters.relationclip.plus import FITTED_IMAGE_IDS_FILE
from baselines.localizers import HashedImage
from baselines.roles.detector import CATEGORIES, Detector
from baselines.roles.mentions import Mention, Statement, find_statement
from baselines.roles.model import DEFAULT_MODEL_FILE, RoleModel, RoleModelInfo, fit_weights
from baselines.roles.participants import Participants, select_participants
from baselines.roles.regions import RegionEncoder, create_crops
from baselines.roles.scorer import Evidence, compute_role_term
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from datasets_build.builders.roles import ANNOTATIONS_PATH
from datasets_build.builders.roles.annotations import CollectionAnnotation, read_annotations
from datasets_build.schema import Caption, Row, Triplet
from datasets_build.schema.images import ImageRef, hash_pixels
from datasets_build.utils.errors import InvalidFileError
from submissions._tools.conformance import check_conformance
from tests.tiny_models import ROLE_ENCODER_WIDTH, save_tiny_role_model, save_tiny_transformers_model

LEFT, RIGHT, SHARP, BLURRED = (1, 0), (-1, 0), (0, 1), (0, -1)
NO_TRIPLET = Triplet("", "", "")
BOXES = np.array([[0.1, 0.2, 0.4, 0.8], [0.6, 0.2, 0.9, 0.8]], np.float32)
WIDTH = 10 * ROLE_ENCODER_WIDTH  # a class token and nine cells


def create_noise_image(seed=0):
    image = Image.fromarray(np.random.default_rng(seed).integers(256, size=(60, 100, 3), dtype=np.uint8))
    return HashedImage(image, hash_pixels(image))


def create_detections(*items):
    detections = np.zeros((len(items), 4 + len(CATEGORIES)), np.float32)
    for detection, (box, category, probability) in zip(detections, items, strict=True):
        detection[:4] = box
        detection[4 + CATEGORIES.index(category)] = probability
    return detections


@pytest.mark.parametrize(
    ("text", "triplet", "expected"),
    [
        (
            "The person on the right is pointing at the person on the left.",
            NO_TRIPLET,
            Statement(Mention("person", RIGHT), "point", Mention("person", LEFT), "person"),
        ),
        (
            "the blurred puppy chases the dog in focus",
            NO_TRIPLET,
            Statement(Mention("puppy", BLURRED), "chase", Mention("dog", SHARP), "dog"),
        ),
        (
            "the person in focus is a man and the blurred person is an adult",
            NO_TRIPLET,
            Statement(Mention("man", SHARP), "", Mention("adult", BLURRED), "person"),
        ),
        (
            "a boy feeds a girl",
            Triplet("boy", "feed", "girl"),
            Statement(Mention("boy"), "feed", Mention("girl"), "person"),
        ),
        ("a boy feeds a dog", Triplet("boy", "feed", "dog"), None),
        ("a boy near a girl", Triplet("boy", "near", "girl"), None),
        ("a car follows a bus", Triplet("car", "follow", "bus"), None),
        ("the man on the left is behind the man on the right", NO_TRIPLET, None),
        ("", NO_TRIPLET, None),
    ],
)
def test_statements(text, triplet, expected):
    assert find_statement(text, triplet) == expected


def test_the_pair_excludes_duplicates_bystanders_and_other_categories():
    detections = create_detections(
        (BOXES[1], "dog", 0.99),
        (BOXES[1] + 0.01, "dog", 0.95),
        ([0.5, 0.5, 0.52, 0.55], "dog", 0.99),
        ([0, 0, 0.5, 1], "person", 0.99),
        (BOXES[0], "dog", 0.75),
    )
    pair = select_participants(create_noise_image(), detections, "dog")
    assert np.array_equal(pair.boxes, BOXES)
    assert pair.confidence == 0.75


@pytest.mark.parametrize(("sharp_box", "is_left_sharper"), [((0, 0, 50, 60), True), ((50, 0, 100, 60), False)])
def test_the_sharper_participant(sharp_box, is_left_sharper):
    original = create_noise_image().image
    image = original.filter(ImageFilter.GaussianBlur(3))
    image.paste(original.crop(sharp_box), sharp_box)
    detections = create_detections(*((box, "person", 1) for box in BOXES))
    assert select_participants(HashedImage(image, ""), detections, "person").is_left_sharper == is_left_sharper


def test_a_focus_cue_selects_one_sharp_and_one_blurred_participant():
    image = create_noise_image().image
    image.paste("grey", (0, 0, 45, 60))
    sharp_bystander = [0.5, 0, 0.6, 1]
    detections = create_detections((BOXES[0], "dog", 0.5), (BOXES[1], "dog", 1), (sharp_bystander, "dog", 0.7))
    assert select_participants(HashedImage(image, ""), detections, "dog").boxes[0].tolist() == pytest.approx(
        sharp_bystander
    )
    assert np.array_equal(select_participants(HashedImage(image, ""), detections, "dog", True).boxes, BOXES)


def test_a_mirror_image_gives_the_same_crops_in_the_other_order():
    original = create_noise_image()
    mirrored = HashedImage(ImageOps.mirror(original.image), "mirrored")
    crops, mirrored_crops = (
        [crop.render() for crop in create_crops(Participants(image, BOXES))] for image in (original, mirrored)
    )
    assert crops == mirrored_crops[::-1]
    assert crops[0] != crops[1]


def test_weights_equal_those_of_a_primal_ridge_regression():
    generator = np.random.default_rng(0)
    differences = generator.normal(size=(20, 5))
    verb_indices = np.arange(20) % 2
    penalties = generator.uniform(0.5, 2, 20)
    features = np.hstack(
        [0.7**0.5 * differences, *(0.3**0.5 * differences * (verb_indices == i)[:, None] for i in (0, 1))]
    )
    weighted = features.T / (penalties * (differences**2).sum(axis=1).mean())
    shared, *specific = np.linalg.solve(weighted @ features + np.eye(15), weighted.sum(axis=1)).reshape(3, 5)
    expected = 0.7**0.5 * shared + 0.3**0.5 * np.array([*specific, np.zeros(5)])
    assert fit_weights(differences, verb_indices, penalties, 0.3) == pytest.approx(expected, abs=1e-6)


def test_an_unknown_verb_uses_the_shared_weights():
    model = RoleModel(RoleModelInfo(detector="", encoder="", verbs=("watch",)), np.array([[1.0], [2.0]]))
    assert model.compute_logits(np.full((3, 1), 3), ["watch", "look at", "tickle"]).tolist() == [3, 3, 6]


@pytest.mark.parametrize(
    ("cue", "noun", "role", "confidence", "expected_ratio"),
    [
        (50, 0, np.log(3), 1, 1.5),  # the cue is certain, and the role agrees with probability 3/4
        (-50, 0, np.log(3), 1, 0.5),
        (0, np.log(4), np.log(3), 1, 1.3),  # 2 × (4/5 × 3/4 + 1/5 × 1/4)
        (50, 0, np.log(3), 0.2, 1.1),
        (0, 0, 9, 1, 1),  # nothing says who is who
    ],
)
def test_the_role_term_by_hand(cue, noun, role, confidence, expected_ratio):
    evidence = Evidence(*(np.array([value]) for value in (cue, noun, role, confidence)))
    assert compute_role_term(evidence) == pytest.approx([np.log(expected_ratio)], abs=1e-6)


def test_the_packaged_model_saw_no_test_photograph():
    annotations = read_annotations(ANNOTATIONS_PATH, CollectionAnnotation).values()
    split_by_id = {annotation.identifier: annotation.split for annotation in annotations}
    assert "test" not in map(split_by_id.get, FITTED_IMAGE_IDS_FILE.read_text().split())
    assert {split_by_id[name] for name in RoleModel.read(DEFAULT_MODEL_FILE).info.seen} == {"train", "validation"}


def test_a_file_that_is_no_role_model_is_rejected(tmp_path):
    (tmp_path / "text").write_text("hello")
    for name in ("text", "missing"):
        with pytest.raises(InvalidFileError, match="is not a role model"):
            RoleModel.read(tmp_path / name)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    directory = tmp_path_factory.mktemp("roles")
    localizer = f"dense:{save_tiny_transformers_model('siglip', directory / 'siglip')}"
    return {"localizer": localizer, "roles": str(save_tiny_role_model(directory))}


def test_a_pair_scores_the_same_alone_and_in_a_batch(settings, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("baselines.roles.detector.INPUT_SIZE", {"shortest_edge": 32, "longest_edge": 48})
    captions = Caption("a b", Triplet("boy", "feed", "girl")), Caption("b a", Triplet("girl", "feed", "boy"))
    rows = [
        Row(str(seed), captions, (ImageRef.from_pixels(create_noise_image(seed).image, tmp_path),)) for seed in range(3)
    ]
    settings = settings | {"backbone": tiny_backbone}
    built = check_conformance(lambda: build_adapter("relationclip-plus", settings), rows, Random(0))
    assert len(built.adapter.describe().config["role_weights"]) == 3


def test_the_role_term_alone_decides_between_captions_with_cues(settings, tiny_backbone, monkeypatch):
    detections = create_detections(*((box, "person", 1) for box in BOXES))
    monkeypatch.setattr(Detector, "detect", lambda self, images: np.array([detections] * len(images)))
    differences = np.full(WIDTH, np.log(3) / WIDTH)  # the left one acts, at odds of 3 to 1
    monkeypatch.setattr(RegionEncoder, "embed_differences", lambda self, pairs: np.array([differences] * len(pairs)))
    adapter = build_adapter("relationclip-plus", settings | {"backbone": tiny_backbone}).adapter
    adapter.setup(Runtime(requested_device="cpu"))
    captions = [
        Caption(f"the man on the {first} is feeding the man on the {second}", Triplet("man", "feed", "man"))
        for first, second in (("left", "right"), ("right", "left"))
    ]
    left_acts, right_acts = adapter.score_pairs([create_noise_image().image] * 2, captions).values
    assert 100 * (left_acts - right_acts) == pytest.approx(np.log(3), abs=0.03)
    assert adapter.get_caption_keys(captions[:1]) != adapter.get_caption_keys(captions[1:])


def test_the_detector_in_bf16_is_close_to_fp32(settings, monkeypatch):
    monkeypatch.setattr("baselines.roles.detector.INPUT_SIZE", {"shortest_edge": 32, "longest_edge": 48})
    model_name = RoleModel.read(settings["roles"]).info.detector
    expected, actual = (
        Detector(model_name, Runtime(requested_device="cpu", precision=precision)).detect([create_noise_image()])
        for precision in ("fp32", "bf16")
    )
    assert actual == pytest.approx(expected, abs=0.05)
    assert not np.array_equal(actual, expected)
