"""relationclip-plus: its score by hand, and its signals on tiny random models."""

from random import Random

import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from baselines import from_open_clip
from baselines.adapters.relationclip.plus import RelationClipPlus
from baselines.adapters.relationclip.plus_prompts import Prompts, swap_nouns
from baselines.adapters.relationclip.plus_score import (
    OWLVIT_WEIGHTS,
    Signals,
    Weights,
    compute_log_probability,
    compute_score,
)
from baselines.backbones.vectors import l2_normalize
from baselines.language import reference_prompts
from baselines.localizers import hash_images
from baselines.localizers.dense import DenseLocalizer
from benchmarks import evaluate
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from datasets_build.builders.vg_mined.reserved import get_reserved_ids
from datasets_build.schema import Caption, Row, Split, Triplet
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.utils.errors import InvalidArgumentError
from submissions._tools.conformance import check_conformance
from tests.tiny_models import create_tiny_open_clip, save_tiny_transformers_model
from tests.toy_data import make_toy_split, write_colour_image

WEIGHTS = Weights(backbone=1, localizer=7, joint=2, relation=3, action=4, presence=5, confidence=2, offset=6)
WEIGHTS = WEIGHTS._replace(triplet_backbone=0.5, triplet_localizer=1.5, triplet_shift=10)
DEFAULT_SIGNALS = {"backbone": 5, "is_covered": 1, "localizer": [3, -1], "joint": [9, 5], "relation": [2, -2]}
DEFAULT_SIGNALS |= {"action": [-4, -2], "is_named": [1, 0], "log_confidence": [-3, -7]}


def make_signals(**changes):
    return Signals(**{name: np.array([value]) for name, value in (DEFAULT_SIGNALS | changes).items()})


@pytest.fixture(scope="module")
def localizer(tmp_path_factory):
    return f"dense:{save_tiny_transformers_model('siglip', tmp_path_factory.mktemp('siglip'))}"


@pytest.fixture(scope="module")
def adapter(localizer):
    adapter = RelationClipPlus(from_open_clip(*create_tiny_open_clip()), localizer, roles="off")
    adapter.setup(Runtime(requested_device="cpu"))
    return adapter


def test_the_score_of_a_covered_caption_by_hand():
    # 0.5 × 5 + 1.5 × 1 + 2 × 7 + 3 × 0 - 4 × 3 + 5 × log σ(2 × -3 + 6) + 10. The caption names no object.
    assert compute_score(make_signals(), WEIGHTS) == pytest.approx([(16 + 5 * np.log(0.5)) / 100])


def test_an_uncovered_caption_gets_the_two_models_own_logits():
    assert compute_score(make_signals(is_covered=0), WEIGHTS) == pytest.approx([(5 + 7 * 3) / 100])


@pytest.mark.parametrize(
    ("text", "nouns", "expected"),
    [
        ("An owl is eating the mouse.", ("owl", "mouse"), "The mouse is eating an owl."),
        ("the man is left of the woman", ("woman", "man"), "the woman is left of the man"),
        ("a dog eats a dog biscuit", ("dog", "dog biscuit"), "a dog biscuit eats a dog"),
        ("a dog chases a cat and a dog", ("dog", "cat"), "a dog chases a cat and a dog"),
        ("a dog chases its tail", ("dog", "cat"), "a dog chases its tail"),
        ("a dog sleeps", ("dog", ""), "a dog sleeps"),
    ],
)
def test_nouns_are_swapped_with_their_determiners(text, nouns, expected):
    assert swap_nouns(text, *nouns) == expected


@pytest.mark.parametrize(
    ("text", "triplet", "expected"),
    [
        ("A man is sitting on the park bench.", ("man", "sit", "park bench"), True),
        ("the cup is to the left of the plate", ("cup", "to the left of", "plate"), True),
        ("An old man rides a horse on the beach.", ("man", "ride", "horse"), False),
    ],
)
def test_only_a_covered_caption_is_swapped(text, triplet, expected):
    prompts = Prompts.from_triplet(text, Triplet(*triplet))
    assert prompts.is_covered == expected
    assert (prompts.swapped_text != text) == expected


def test_the_backbone_alone_decides_a_swap_of_the_nouns(adapter, tmp_path):
    image = write_colour_image(tmp_path, "red").open()
    captions = [Caption("The boy is holding a cup."), Caption("A cup is holding the boy.")]
    signals = adapter.compute_signals([image, image], captions)
    margin = np.subtract(*compute_score(signals, WEIGHTS))
    assert margin == pytest.approx(0.5 * np.subtract(*signals.backbone) / 100, abs=1e-5)


def test_log_probability_matches_scipys_log_softmax():
    logits = 100 * np.random.default_rng(0).standard_normal((5, 2, 9))
    np.testing.assert_allclose(
        compute_log_probability(logits[..., 0], logits[..., 1:]), log_softmax(logits, -1)[..., 0], atol=1e-9
    )


@pytest.mark.parametrize(
    ("triplet", "nouns", "action"),
    [
        (("Old Man", "looks at", "spectators"), ("old man", "spectators"), "a person looking"),
        (("man", "look at", "phone"), ("man", "phone"), "a person looking"),
        (("kettle", "up", "shelf"), ("kettle", "shelf"), None),
        (("", "kick", "drum"), ("drum", "drum"), "a person kicking"),
        (("", "", ""), ("text", "text"), None),
    ],
)
def test_prompts_follow_the_triplet(triplet, nouns, action):
    prompts = Prompts.from_triplet("text", Triplet(*triplet))
    assert (prompts.nouns, prompts.action) == (nouns, action)


def test_signals_match_a_plain_computation(adapter, tmp_path):
    model, preprocess, tokenizer = create_tiny_open_clip()
    image, text = write_colour_image(tmp_path, "red").open(), "A boy is watching a girl."
    signals = adapter.compute_signals(
        [image, image], [Caption(text, Triplet("boy", "watch", "girl")), Caption("A kitchen.")]
    )
    with torch.no_grad():
        image_embedding = model.encode_image(preprocess(image)[None], normalize=True)[0]
        full_image = (
            100
            * model.encode_text(tokenizer([text, *reference_prompts.list_captions()]), normalize=True)
            @ image_embedding
        )
    localization = adapter.localizer.unpack_detections(
        adapter.localizer.detect_words(hash_images([image] * 2, Runtime()), ["boy", "girl"])
    )
    boy, girl = localization.region_embeddings

    def compute_logits(region, *texts):
        return 100 * adapter.localizer.embed_texts(texts) @ l2_normalize(region)

    texts = text, "A girl is watching a boy.", "a boy and a girl", *reference_prompts.list_captions()
    joint = compute_logits(boy + girl, *texts)
    localizer_image = compute_logits(localization.image_embeddings[0], *texts)
    actions = [Prompts.from_triplet("", Triplet("", verb, "")).action for verb in reference_prompts.ACTIONS]
    expected = {
        "backbone": full_image[0] - full_image[1:].topk(128).values.mean(),
        "localizer": localizer_image[:2] - np.sort(localizer_image[3:])[-128:].mean(),
        "joint": joint[:2] - np.sort(joint[3:])[-128:].mean(),
        "relation": joint[:2] - joint[2],
        "action": [log_softmax(compute_logits(region, "a person watching", *actions))[0] for region in (boy, girl)],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(signals, name)[0], values, atol=1e-3, err_msg=name)
    assert signals.is_named.tolist() == [[1, 1], [1, 0]]
    assert signals.action[1] == pytest.approx(-np.log(21))  # with no verb, uniform over 21 actions


@pytest.mark.parametrize("parsed", [False, True])
@pytest.mark.parametrize(
    ("verb", "active", "passive"), [("watch", "watches", "is watched"), ("smile at", "smiles at", "is smiled at")]
)
def test_a_passive_scores_as_its_active_and_unlike_its_reverse(adapter, parsed, verb, active, passive, tmp_path):
    triplet, reverse = (None, None) if parsed else (Triplet("boy", verb, "girl"), Triplet("girl", verb, "boy"))
    captions = [
        Caption(f"The boy {active} the girl.", triplet),
        Caption(f"The girl {passive} by the boy.", triplet),
        Caption(f"The boy {passive} by the girl.", reverse),
    ]
    image = write_colour_image(tmp_path, "red").open()
    first, second, third = (adapter.score_pairs([image], [caption]).values[0] for caption in captions)
    assert first == second != third


def test_a_pair_scores_the_same_alone_and_in_a_batch(tiny_backbone, localizer, tmp_path):
    settings = {"backbone": tiny_backbone, "localizer": localizer, "roles": "off"}
    built = check_conformance(
        lambda: build_adapter("relationclip-plus", settings), make_toy_split(tmp_path).rows, Random(0)
    )
    assert built.name == "relationclip-plus"


def test_an_image_that_the_weights_were_fitted_on_is_contamination(adapter, tiny_backbone, localizer, tmp_path):
    fitted_ids = [name.partition(":")[2] for name in adapter.describe().seen if name.startswith("visual-genome:")]
    assert {get_reserved_ids().get(int(image_id), "BLA") for image_id in fitted_ids} == {"BLA"}
    captions, image = (
        (Caption("a boy holds a cup"), Caption("a cup holds a boy")),
        write_colour_image(tmp_path, "red"),
    )
    info = DatasetInfo(name="bla-active-passive", version="1", shape=TaskType.CHOOSE_CAPTION)
    for image_id, expected in ((fitted_ids[0], (1, "contaminated")), ("0", (0, "unknown"))):
        split = Split(info, "test", (Row("1", captions, (image,), extra={"image_id": image_id}),))
        result = evaluate(
            "relationclip-plus", split, backbone=tiny_backbone, settings={"localizer": localizer, "roles": "off"}
        )
        assert (result.adapter.pictures_seen, result.contamination.level) == expected


def test_a_localizer_without_confidences_is_rejected(tiny_backbone, tmp_path):
    with pytest.raises(InvalidArgumentError, match="clipseg"):
        evaluate(
            "relationclip-plus", make_toy_split(tmp_path), backbone=tiny_backbone, settings={"localizer": "clipseg"}
        )


def test_owlvit_gives_presence_and_nothing_else(adapter, localizer, tmp_path, monkeypatch):
    monkeypatch.setattr(DenseLocalizer, "default_model", localizer.removeprefix("dense:"))
    owlvit_adapter = RelationClipPlus(
        adapter.encoder, f"owlvit:{save_tiny_transformers_model('owlvit', tmp_path / 'owlvit')}", roles="off"
    )
    owlvit_adapter.setup(Runtime(requested_device="cpu"))
    image, caption = write_colour_image(tmp_path, "red").open(), Caption("a b", Triplet("boy", "watch", "girl"))
    boxes = owlvit_adapter.detector.detect_words(hash_images([image] * 2, Runtime()), ["boy", "girl"])
    log_confidence = np.log(boxes[None, :, 0].clip(min=0.001))
    expected = adapter.compute_signals([image], [caption])._replace(log_confidence=log_confidence)
    assert owlvit_adapter.score_pairs([image], [caption]).values == pytest.approx(
        compute_score(expected, OWLVIT_WEIGHTS), abs=1e-6
    )
    assert owlvit_adapter.describe().config["localizer_model"] == str(tmp_path / "owlvit")
