import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from baselines.adapters.relationclip import RelationClip, sub_images
from baselines.backbones import Backbone
from baselines.language import reference_prompts
from baselines.localizers import Region, create_localizer, hash_images, patches
from baselines.localizers.dense import DenseLocalizer
from benchmarks import evaluate
from benchmarks.execution.runtime import Runtime
from datasets_build.utils.errors import (
    UnsupportedError,
)
from tests.tiny_models import save_tiny_transformers_model
from tests.toy_data import make_toy_split


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return save_tiny_transformers_model("siglip", tmp_path_factory.mktemp("siglip"))


def create_noise_image(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (36, 48, 3), np.uint8))


@torch.no_grad()
def test_a_wide_window_pools_as_the_model_does_and_a_narrow_one_sees_one_patch(siglip):
    head = transformers.AutoModel.from_pretrained(siglip).vision_model.head
    tokens = torch.randn(2, 16, 32, generator=torch.Generator().manual_seed(0))
    global_pooled, single_patch = (
        head(tokens)[:, None].expand(-1, 16, -1),
        head(tokens.reshape(32, 1, 32)).reshape(2, 16, 32),
    )
    torch.testing.assert_close(patches.pool_in_windows(head, tokens, 1e4), global_pooled)
    torch.testing.assert_close(patches.pool_in_windows(head, tokens, 1e-2), single_patch)


@torch.no_grad()
def test_detections_match_a_plain_softmax_over_the_reference_nouns(siglip):
    model, processor = (
        transformers.AutoModel.from_pretrained(siglip),
        transformers.AutoProcessor.from_pretrained(siglip),
    )
    images, words = (
        [create_noise_image(0), create_noise_image(1), create_noise_image(0)],
        ["dog", "kettle", "kettle"],
    )  # only the first is a reference noun
    localizer = DenseLocalizer(Runtime(), str(siglip))
    unpacked = localizer.unpack_detections(localizer.detect_words(hash_images(images, Runtime()), words))
    for index, (image, word) in enumerate(zip(images, words, strict=True)):
        prompts = [f"a photo of a {noun}" for noun in dict.fromkeys([word, *reference_prompts.NOUNS])]
        output = model(**processor(text=prompts, images=[image], padding="max_length", return_tensors="pt"))
        tokens = output.vision_model_output.last_hidden_state
        grid = torch.nn.functional.normalize(patches.pool_in_windows(model.vision_model.head, tokens, 0.5)[0], dim=1)
        expected = (50 * grid @ output.text_embeds.T).softmax(dim=1)[:, 0]
        np.testing.assert_allclose(unpacked.maps[index].ravel(), expected, rtol=1e-3)
        np.testing.assert_allclose(
            unpacked.region_embeddings[index], expected**2 @ grid / (expected**2).sum(), atol=1e-4
        )
        np.testing.assert_allclose(unpacked.image_embeddings[index], output.image_embeds[0], atol=1e-4)
        assert unpacked.log_confidence[index] == pytest.approx(expected.topk(4).values.log().mean().item(), abs=1e-3)


def test_a_mask_matches_hand_computed_values():
    probabilities = [
        [0.8, 0.2, 0.01],
        [0.4, 0.4, 0.01],
        [0.01, 0.01, 0.01],
    ]  # the best four have a geometric mean of 0.4
    detection = np.array([9, *np.ravel(probabilities), 1, 0], np.float32)
    region = DenseLocalizer.extract_region(detection, (3, 3), threshold=0.39)
    assert (region.box, list(region.mask)) == ((0, 0, 2, 2), [0b1000_0000, 0b1100_0000, 0])
    assert DenseLocalizer.extract_region(detection, (3, 3), threshold=0.41) is None


def test_worker_processes_give_the_scores_of_threads(siglip, tiny_backbone, tmp_path, monkeypatch):
    split = make_toy_split(tmp_path, rows=4)
    options = {"backbone": tiny_backbone, "settings": {"localizer": f"dense:{siglip}", "threshold": 0}, "cache": False}
    expected = evaluate("relationclip", split, **options)
    for module in ("baselines.localizers.prompted", "benchmarks.execution.cached_images"):
        monkeypatch.setattr(f"{module}.MIN_ITEMS_FOR_PROCESSES", 1)
    # A worker process imports its copy of the module, so only a fallback to this process would fail.
    monkeypatch.setattr(Region, "from_mask", None)
    monkeypatch.setattr(sub_images, "render_sub_image", None)
    actual = evaluate("relationclip", split, **options)
    assert np.array_equal(actual.evidence.rows.scores, expected.evidence.rows.scores)


def test_images_are_batched_and_processed_once_for_every_threshold_and_each_model_loads_once(
    tiny_backbone, tmp_path, monkeypatch
):
    batches, loads, embed, load = [], [], patches.embed_images_and_patches, Backbone.load
    monkeypatch.setattr(patches, "embed_images_and_patches", lambda *args: batches.append(len(args[1])) or embed(*args))
    monkeypatch.setattr(Backbone, "load", lambda self: loads.append(self.spec) or load(self))
    split, localizer = make_toy_split(tmp_path), f"dense:{save_tiny_transformers_model('siglip', tmp_path / 'siglip')}"
    low_threshold, high_threshold = (
        evaluate(
            "relationclip", split, backbone=tiny_backbone, settings={"localizer": localizer, "threshold": threshold}
        )
        for threshold in (0, 1)
    )
    assert batches == [8, 4]
    assert len(loads) == len(set(loads))
    assert (low_threshold.counts.get("pairs_nothing_found", 0), high_threshold.counts["pairs_nothing_found"]) == (0, 48)


def test_a_model_of_another_architecture_is_rejected(tmp_path):
    localizer = create_localizer(f"dense:{save_tiny_transformers_model('clip', tmp_path)}", Runtime())
    with pytest.raises(UnsupportedError):
        localizer.detect_words(hash_images([create_noise_image(0)], Runtime()), ["dog"])


@pytest.mark.parametrize(("localizer", "uses_visual_genome"), [("dense", False), ("owlvit", True), ("clipseg", True)])
def test_a_result_records_what_its_localizer_was_trained_on(
    localizer, uses_visual_genome, siglip, tiny_backbone, monkeypatch
):
    for module in ("baselines.backbones.backbone", "baselines.backbones.model_cache"):
        monkeypatch.setattr(f"{module}.resolve_model_directory", lambda *args, **options: siglip)
    adapter = RelationClip(tiny_backbone, localizer)
    adapter.setup(Runtime())
    trained_on = adapter.describe().trained_on
    assert ("visual-genome" in trained_on, "webli" in trained_on) == (uses_visual_genome, not uses_visual_genome)
