"""RelationCLIP, its sub-images and its localizers, on tiny random models."""

from itertools import product

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from typer.testing import CliRunner

from baselines import from_open_clip, localized
from baselines.adapters.relationclip import RelationClip, compute_composed_score, compute_entity_weights
from baselines.adapters.relationclip.sub_images import compute_view_key, get_entity_views, render_sub_image
from baselines.localizers import Region, create_localizer, hash_images, lseg
from baselines.localizers.masks import mask_path
from benchmarks import evaluate
from benchmarks.execution.runtime import Runtime
from datasets_build.schema import Caption, Draft, Row, Triplet
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.storage.reader import read_split
from datasets_build.storage.writer import write_dataset
from datasets_build.utils.errors import InvalidFileError
from tests.tiny_models import create_tiny_open_clip, save_tiny_transformers_model
from tests.toy_data import make_colour_caption, make_toy_split, write_colour_image, write_toy_dataset

TRIPLET = Triplet("dog", "hold", "ball")


def make_noise_image(seed=0, size=(48, 36)):
    return Image.fromarray(np.random.default_rng(seed).integers(1, 256, (size[1], size[0], 3), np.uint8))


def save_mask(directory, image, triplet, labels):
    path = mask_path(directory, image, triplet)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(labels.astype(np.uint8)).save(path)


@pytest.fixture(scope="module")
def owlvit(tmp_path_factory):
    return save_tiny_transformers_model("owlvit", tmp_path_factory.mktemp("owlvit"))


def test_equations_5_to_7_by_hand():
    entities, words = np.array([[[2.0, 0], [0, 3], [0, -1]]]), np.array([[[5.0, 0], [1, 0], [0, 1]]])
    weights = compute_entity_weights(entities, words)  # cosines 1, 0 and -1
    np.testing.assert_allclose(weights, [[0.66524, 0.24473, 0.09003]], atol=1e-5)
    # V = (1, 1) + (1.33048, 0.73419 - 0.09003) = (2.33048, 1.64416), of length 2.85209
    score = compute_composed_score(np.array([[1.0, 1]]), entities, weights, np.array([[7.0, 0]]))
    np.testing.assert_allclose(score, [2.33048 / 2.85209], atol=1e-5)


@pytest.mark.parametrize("entities", ["all", "subject", "predicate", "object"])
@pytest.mark.parametrize("is_object_detected", [True, False])
def test_scores_match_a_plain_loop_over_the_papers_steps(entities, is_object_detected, tmp_path):
    model, preprocess, tokenizer = create_tiny_open_clip()
    image, labels = make_noise_image(), np.zeros((36, 48), int)
    labels[2:20, 3:15] = np.tri(18, 12)
    labels[10:30, 25:45] = 2 * is_object_detected
    save_mask(tmp_path, image, TRIPLET, labels)
    subject, object_ = labels == 1, labels == 2 if is_object_detected else labels >= 0
    parts = {"subject": (subject, "dog"), "predicate": (subject | object_, "hold"), "object": (object_, "ball")}
    with torch.no_grad():
        embed_masked_image = lambda mask: model.encode_image(preprocess(Image.fromarray(image * mask[..., None]))[None])  # noqa: E731
        embed_text = lambda text: model.encode_text(tokenizer([text]))  # noqa: E731
        used = [
            (embed_masked_image(mask), embed_text(word))
            for name, (mask, word) in parts.items()
            if entities in ("all", name)
        ]
        weights = torch.cat([torch.cosine_similarity(*pair) for pair in used]).softmax(0)
        composed = embed_masked_image(labels >= 0) + sum(
            weight * embedding for weight, (embedding, _) in zip(weights, used, strict=True)
        )
        expected = torch.cosine_similarity(composed, embed_text("a dog holds a ball"))

    adapter = RelationClip(from_open_clip(model, preprocess, tokenizer), f"masks:{tmp_path}", entities=entities)
    adapter.setup(Runtime())
    output = adapter.score_pairs([image], [Caption("a dog holds a ball", TRIPLET)])
    np.testing.assert_allclose(output.values, expected, atol=1e-5)
    assert output.flags["object_not_found"] == [not is_object_detected]


def test_a_crop_is_the_box_around_its_regions_padded_square():
    image = make_noise_image()
    view = get_entity_views((Region((4, 10, 10, 14)), Region((8, 12, 14, 16))))[1]
    crop = np.asarray(render_sub_image(image, view, "crop"))
    assert crop.shape == (10, 10, 3)
    assert np.array_equal(crop[2:8], np.asarray(image)[10:16, 4:14])
    assert not crop[:2].any() and not crop[8:].any()


def test_views_have_equal_keys_exactly_if_they_have_equal_pixels():
    size = (13, 5)  # a row does not fill its last byte
    images = hash_images([make_noise_image(seed, size) for seed in range(2)], Runtime())
    masks = [np.tri(5, 13, dtype=bool), ~np.tri(5, 13, dtype=bool), np.eye(5, 13, dtype=bool)]
    regions = [*map(Region.from_mask, masks), Region((2, 1, 11, 4)), Region((3, 2, 9, 3))]
    masks += [np.pad(np.ones((3, 9), bool), ((1, 1), (2, 2))), np.pad(np.ones((1, 6), bool), ((2, 2), (3, 4)))]
    keys_and_pixels = {(hashed.digest, hashed.image.tobytes()) for hashed in images}
    for hashed, first, second in product(images, range(5), range(5)):
        view = (regions[first], regions[second])
        pixels = render_sub_image(hashed.image, view, "black").tobytes()
        assert pixels == (np.asarray(hashed.image) * (masks[first] | masks[second])[..., None]).tobytes()
        keys_and_pixels.add((compute_view_key(hashed, view, "black"), pixels))
        keys_and_pixels.add(
            (compute_view_key(hashed, view, "crop"), render_sub_image(hashed.image, view, "crop").tobytes())
        )
    keys, all_pixels = zip(*keys_and_pixels, strict=True)
    assert len(set(keys)) == len(set(all_pixels)) == len(keys_and_pixels)


@pytest.mark.parametrize(
    ("corners", "box"),
    [((-5, -1, 900, 20.4), (0, 0, 48, 20)), ((5, 5, 5.2, 9), None), ((9, 9, 3, 3), None), ((60, 0, 70, 9), None)],
)
def test_boxes_are_clipped_or_count_as_undetected(corners, box):
    assert Region.from_box(corners, (48, 36)) == (box and Region(box))


def test_owlvit_gives_the_librarys_best_box(owlvit):
    model = transformers.OwlViTForObjectDetection.from_pretrained(owlvit)
    processor, image = transformers.AutoProcessor.from_pretrained(owlvit), make_noise_image()
    with torch.no_grad():
        output = model(**processor(text=[["a photo of a dog", "a photo of a ball"]], images=image, return_tensors="pt"))
    boxes = transformers.image_transforms.center_to_corners_format(output.pred_boxes[0])
    confidence, best = output.logits[0].sigmoid().max(dim=0)
    detections = create_localizer(f"owlvit:{owlvit}", Runtime()).detect_words(
        hash_images([image, image], Runtime()), ["dog", "ball"]
    )
    np.testing.assert_allclose(detections, torch.cat([confidence[:, None], boxes[best]], dim=1), atol=1e-5)


def test_detections_are_computed_once_per_image_and_shared_by_backbones(owlvit, tiny_backbone, tmp_path, monkeypatch):
    passes, embed = [], transformers.OwlViTForObjectDetection.image_embedder
    monkeypatch.setattr(
        transformers.OwlViTForObjectDetection, "image_embedder", lambda *args: passes.append(1) or embed(*args)
    )
    split, settings = make_toy_split(tmp_path), {"localizer": f"owlvit:{owlvit}"}
    first = evaluate("relationclip", split, backbone=tiny_backbone, settings=settings, rerank=6)
    assert len(passes) == 12
    assert "text_to_image_recall@5" in first.metrics and "text_to_image_recall@10" not in first.metrics
    second = evaluate("relationclip", split, backbone="Tiny-RN:random", settings=settings)
    assert len(passes) == 12
    assert second.run.computed["pairs"] == second.counts["pairs"]


def test_a_localizer_that_finds_nothing_is_counted_and_gives_clips_scores(owlvit, tiny_backbone, tmp_path):
    split = make_toy_split(tmp_path)
    plain = evaluate("clip", split, backbone=tiny_backbone)
    undetected = evaluate(
        "relationclip", split, backbone=tiny_backbone, settings={"localizer": f"owlvit:{owlvit}", "threshold": 1}
    )
    assert undetected.counts["pairs_nothing_found"] == undetected.counts["pairs"] == 48
    assert "images" not in undetected.run.computed
    np.testing.assert_allclose(undetected.evidence.rows.scores, plain.evidence.rows.scores, atol=1e-6)


def test_clipseg_on_a_tiny_random_model_marks_its_most_likely_pixels(tmp_path):
    directory, image = save_tiny_transformers_model("clipseg", tmp_path), make_noise_image(size=(8, 8))
    model = transformers.CLIPSegForImageSegmentation.from_pretrained(directory)
    with torch.no_grad():
        logits = model(
            **transformers.AutoProcessor.from_pretrained(directory)(text=["dog"], images=[image], return_tensors="pt")
        ).logits
    likelihood = logits.sigmoid().reshape(8, 4, 8, 4).mean(dim=(1, 3)).numpy()
    threshold = float(np.median(likelihood))
    ((subject, _),) = create_localizer(f"clipseg:{directory}", Runtime(), threshold).locate(
        hash_images([image], Runtime()), [TRIPLET]
    )
    assert np.array_equal(np.asarray(render_sub_image(image, (subject,), "black")).any(axis=2), likelihood > threshold)


def test_lseg_maps_become_masks_and_a_missing_mask_is_an_error(tmp_path):
    image_refs = tuple(write_colour_image(tmp_path / "source", colour) for colour in ("red", "blue"))
    info = DatasetInfo(name="one", version="1", shape=TaskType.CHOOSE_IMAGE)
    write_dataset(Draft(info, [Row("1", (make_colour_caption("red"),), image_refs)]), tmp_path)
    np.save(tmp_path / "pos_0.npy", np.array([[[0, 1], [3, 2]]]))
    np.save(tmp_path / "neg_0.npy", np.full((2, 2), 3))
    command = [str(tmp_path), "--benchmark", str(tmp_path / "one"), "--out", str(tmp_path / "masks")]
    assert "--offset" in str(CliRunner().invoke(lseg.app, command).exception)
    assert CliRunner().invoke(lseg.app, [*command, "--offset", "-1"]).exit_code == 0

    masks = create_localizer(f"masks:{tmp_path}/masks", Runtime())
    images = hash_images([image_ref.open() for image_ref in image_refs], Runtime())
    (subject, object_), no_regions = masks.locate(images, [make_colour_caption("red").triplet] * 2)
    assert (subject.box, object_.box, no_regions) == ((0, 0, 20, 15), (20, 15, 40, 30), (None, None))
    with pytest.raises(InvalidFileError, match=r"\.png"):
        masks.locate(images[:1], [TRIPLET])


def test_the_papers_filter_keeps_rows_with_both_entities_in_the_positive_image(tmp_path):
    rows = read_split(write_toy_dataset(tmp_path, rows=4)).rows
    for row, labels in zip(rows, ([[1, 2]], [[1, 0]], [[0, 0]], [[3, 0]]), strict=True):
        save_mask(tmp_path / "masks", row.images[0].open(), row.captions[0].triplet, np.array(labels))
    command = f"--benchmark {tmp_path}/toy --localizer masks:{tmp_path}/masks --out {tmp_path}/keep.txt"
    assert CliRunner().invoke(localized.app, command.split()).exit_code == 0
    assert (tmp_path / "keep.txt").read_text() == "test-0\ntest-3\n"
