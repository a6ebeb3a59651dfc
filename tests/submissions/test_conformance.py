from random import Random

import numpy as np
import pytest

from benchmarks.registry import ConfiguredAdapter, build_adapter
from datasets_build.resolve import load_splits
from datasets_build.schema.images import hash_pixels
from submissions._tools.conformance import NonconformingAdapterError, check_conformance
from tests.tiny_generative import save_tiny_gpt2
from tests.tiny_models import save_tiny_transformers_model
from tests.toy_data import ColourEncoder, ColourPairScorer, make_toy_split, write_toy_dataset
from tests.toy_entries import PAIR_SCORER


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return make_toy_split(tmp_path_factory.mktemp("images"), rows=30).rows


def make_pair_scorer(extra):
    """Return an adapter class that adds `extra(digests, texts, index, memory)` to each score, with shared `memory`."""
    memory = set()

    class Adapter(ColourPairScorer):
        def score_pairs(self, images, captions):
            digests, texts = [hash_pixels(image) for image in images], [caption.text for caption in captions]
            added = [extra(digests, texts, index, memory) for index in range(len(texts))]
            memory.update(zip(digests, texts, strict=True))
            return super().score_pairs(images, captions) + 1e-4 * np.array(added)

    return Adapter


class PaddedToTheLongest(ColourEncoder):
    def encode_captions(self, captions):
        return super().encode_captions(captions) + max(len(caption.text) for caption in captions)


class BatchNormalised(ColourEncoder):
    def encode_images(self, images):
        return (vectors := super().encode_images(images)) + vectors.mean(axis=0)


class Unseeded(ColourEncoder):
    def __init__(self):
        super().__init__(blur=np.random.default_rng().uniform(0, 1000))


VIOLATIONS = {
    "size": (make_pair_scorer(lambda digests, texts, index, memory: len(digests) > 1), "depends on its batch"),
    "large batch": (
        make_pair_scorer(lambda digests, texts, index, memory: len(digests) > 32),
        "depends on its batch.*of 64",
    ),
    "position": (make_pair_scorer(lambda digests, texts, index, memory: index > 4), "depends on its batch.*reversed"),
    "batch norm": (BatchNormalised, "depends on its batch"),
    "random": (Unseeded, "random"),
    "other captions": (
        make_pair_scorer(lambda digests, texts, index, memory: digests.count(digests[index]) - 1),
        "uses an image's other captions:",
    ),
    "other images": (
        make_pair_scorer(lambda digests, texts, index, memory: texts.count(texts[index]) - 1),
        "uses a caption's other images:",
    ),
    "remembered captions": (
        make_pair_scorer(
            lambda digests, texts, index, memory: sum(
                seen == digests[index] and text != texts[index] for seen, text in memory
            )
        ),
        "other captions, from earlier calls",
    ),
}


@pytest.mark.parametrize("violation", VIOLATIONS)
def test_a_score_that_depends_on_anything_but_its_pair_is_rejected_with_the_reason(rows, violation):
    adapter, reason = VIOLATIONS[violation]
    with pytest.raises(NonconformingAdapterError, match=reason):
        check_conformance(lambda: ConfiguredAdapter(adapter()), rows, Random(0))


def make_batch_sensitive_builder(affected_images, amount):
    """Return an adapter factory whose batched scores shift by `amount` for `affected_images`, in order of first use."""
    order_by_digest = {}

    def extra(digests, texts, index, memory):
        return (
            1e4
            * amount
            * (order_by_digest.setdefault(digests[index], len(order_by_digest)) in affected_images and len(digests) > 1)
        )

    adapter_class = make_pair_scorer(extra)
    return lambda: ConfiguredAdapter(adapter_class())


def test_a_rounding_difference_on_one_image_passes(rows):
    assert isinstance(
        check_conformance(make_batch_sensitive_builder({0}, 3e-3), rows, Random(0)).adapter, ColourPairScorer
    )


@pytest.mark.parametrize(("affected_images", "amount"), [({0}, 0.1), ({0, 1}, 3e-3), ({0, *range(4, 99)}, 3e-3)])
def test_a_large_or_repeated_outlier_is_rejected(rows, affected_images, amount):
    with pytest.raises(NonconformingAdapterError):
        check_conformance(make_batch_sensitive_builder(affected_images, amount), rows, Random(0))


@pytest.mark.parametrize("seed", range(10))
def test_any_seed_passes_conforming_adapters_and_detects_padding(rows, seed):
    for conforming in ColourEncoder, ColourPairScorer:
        assert isinstance(
            check_conformance(
                lambda adapter_class=conforming: ConfiguredAdapter(adapter_class()), rows, Random(seed)
            ).adapter,
            conforming,
        )
    with pytest.raises(NonconformingAdapterError):
        check_conformance(lambda: ConfiguredAdapter(PaddedToTheLongest()), rows, Random(seed))


@pytest.mark.parametrize("name", ["clip", "image-only", "bag-of-words"])
def test_adapters_on_a_backbone_conform(rows, tiny_backbone, name):
    assert check_conformance(lambda: build_adapter(name, {"backbone": tiny_backbone}), rows, Random(0)).name == name


@pytest.mark.parametrize("name", ["random", "text-only"])
def test_controls_without_weights_conform(rows, name):
    assert check_conformance(lambda: build_adapter(name, {}), rows, Random(0)).name == name


def test_the_language_prior_conforms(rows, tmp_path):
    settings = {"backbone": save_tiny_gpt2(tmp_path)}
    checked = check_conformance(lambda: build_adapter("language-prior", settings), rows, Random(0))
    assert checked.name == "language-prior"


def test_relationclip_conforms(rows, tiny_backbone, tmp_path):
    settings = {"backbone": tiny_backbone, "localizer": f"dense:{save_tiny_transformers_model('siglip', tmp_path)}"}
    settings["threshold"] = 0  # so that random weights find something to cut out
    assert check_conformance(lambda: build_adapter("relationclip", settings), rows, Random(0)).name == "relationclip"


@pytest.mark.parametrize("name", ["finetuned-clip", "tree-as-text", "clip-gcn"])
def test_trained_adapters_conform(rows, tiny_backbone, tmp_path, name):
    splits, checkpoint = (
        load_splits(write_toy_dataset(tmp_path, splits=("train", "validation"))),
        tmp_path / "a.safetensors",
    )
    adapter = build_adapter(name, {"backbone": tiny_backbone, "recipe": "default,epochs=1"}).adapter
    adapter.fit(splits["train"], splits["validation"], checkpoint)
    assert check_conformance(lambda: build_adapter(name, {"checkpoint": str(checkpoint)}), rows, Random(0)).name == name


def test_the_check_scores_few_images(rows):
    image_counts = []
    counting = make_pair_scorer(
        lambda digests, texts, index, memory: (index == 0 and image_counts.append(len(set(digests)))) or 0
    )
    check_conformance(lambda: ConfiguredAdapter(counting()), rows, Random(0))
    assert sum(image_counts) <= 49


@pytest.mark.parametrize(
    ("score", "reason"),
    [
        ("scores - scores.mean()", "depends on its batch"),
        ("scores + [sum(other is image for other in images) for image in images]", "uses an image's other captions"),
    ],
)
def test_check_runs_the_conformance_tests(repository, score, reason):
    assert reason in repository.submit(PAIR_SCORER.replace("return scores", f"return {score}")).get_rejection()
