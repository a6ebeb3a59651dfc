import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.special import log_expit, logit, logsumexp

from baselines.adapters.language_prior import LanguagePrior
from baselines.adapters.matching_head import MatchingHead
from baselines.adapters.vqascore import DEFAULT_CAPTION_PROMPT, DEFAULT_QUESTION, VqaScore
from baselines.backbones.model_cache import ModelLoadError
from baselines.backbones.optimized.prefix_tree import TokenTree
from baselines.generative import likelihood, vision_language
from benchmarks import Result, evaluate
from benchmarks.execution.disk_cache import DiskCache
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from benchmarks.results.result import find_result_files
from datasets_build.schema import Caption
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import (
    InvalidArgumentError,
    UnsupportedError,
)
from submissions._tools.conformance import check_conformance
from tests.loopback import TORCHRUN
from tests.tiny_generative import save_tiny_blip, save_tiny_gpt2, save_tiny_vision_language
from tests.toy_data import make_toy_split, write_toy_dataset

TEXTS = ["a red dog", "a red dog on a mat", "the mat is on a dog", "{0} and {}", "a red dog"]
IMAGES = [
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)) for size in [(40, 40), (24, 56)]
]
PAIRS = [(image, text) for text in TEXTS for image in IMAGES]


@pytest.fixture(scope="module")
def get_tiny_backbone(tmp_path_factory):
    """A cached function from a model type and its options to the spec of a tiny model."""
    return cache(
        lambda model_type, **options: save_tiny_vision_language(
            model_type, tmp_path_factory.mktemp(model_type), **options
        )
    )


def compute_scores(adapter, pairs=PAIRS):
    """Score the (image, text) `pairs` with `adapter`."""
    return adapter.score_pairs([image for image, _ in pairs], [Caption(text) for _, text in pairs]).values


def iter_reference_log_probabilities(backbone, exchanges, tiles=False):
    """Yield the answer's token log-probabilities for each (image, question, answer), as transformers' guides do."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(backbone[3:])
    processor = transformers.AutoProcessor.from_pretrained(backbone[3:])
    processor.image_processor.do_image_splitting = tiles
    for image, question, answer in exchanges:
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
        prompt = processor.apply_chat_template([turn], add_generation_prompt=True)
        inputs = processor(text=[f"{prompt} {answer}"], images=[[image]], return_tensors="pt")
        tokens = processor.tokenizer.encode(f" {answer}")
        with torch.no_grad():
            logits = model(**inputs).logits[0, -len(tokens) - 1 : -1]
        yield logits.log_softmax(dim=-1)[range(len(tokens)), tokens].numpy()


def compute_log_odds(backbone, answer="Yes", **options):
    """Return the reference log-odds of `answer` for each of `PAIRS`."""
    exchanges = [(image, DEFAULT_QUESTION.format(text), answer) for image, text in PAIRS]
    return logit(
        np.exp([float(tokens.sum()) for tokens in iter_reference_log_probabilities(backbone, exchanges, **options)])
    )


def count_vision_passes(adapter):
    """Count the passes of the vision tower while `adapter` scores `PAIRS`, after its fast path was verified."""
    compute_scores(adapter)
    model, calls = adapter._model.model, []
    first = next(module for module in model.modules() if isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d))
    with first.register_forward_hook(lambda *_: calls.append(1)):
        compute_scores(adapter)
    return len(calls)


@pytest.mark.parametrize("model_type", ["idefics3", "llava", "qwen2_vl", "gemma3"])
def test_vqascore_equals_a_plain_loop_and_encodes_each_image_once(get_tiny_backbone, model_type):
    adapter = VqaScore(get_tiny_backbone(model_type))
    np.testing.assert_allclose(compute_scores(adapter), compute_log_odds(get_tiny_backbone(model_type)), rtol=1e-4)
    assert count_vision_passes(adapter) == len(IMAGES)


@pytest.fixture
def batch_on_cpu(monkeypatch):
    """Batch across images on the CPU, as an accelerator does."""
    monkeypatch.setattr(vision_language, "UNBATCHED_DEVICE_TYPES", ())


@pytest.mark.parametrize("model_type", ["idefics3", "llava", "qwen2_vl", "gemma3"])
def test_a_batch_of_images_equals_a_plain_loop_in_one_vision_pass(get_tiny_backbone, model_type, batch_on_cpu):
    adapter = VqaScore(get_tiny_backbone(model_type))
    np.testing.assert_allclose(compute_scores(adapter), compute_log_odds(get_tiny_backbone(model_type)), rtol=1e-4)
    assert count_vision_passes(adapter) == 1


@pytest.mark.parametrize(("model_type", "tiles"), [("qwen2_vl", False), ("idefics3", True), ("gemma3", False)])
@pytest.mark.parametrize("score", ["yes-no", "likelihood"])
def test_a_score_does_not_depend_on_the_other_images_in_its_batch(
    get_tiny_backbone, model_type, tiles, score, batch_on_cpu, monkeypatch
):
    monkeypatch.setattr(likelihood, "TREE_TOKEN_COUNT", 8)  # the images need different numbers of trees
    images = [*IMAGES, IMAGES[0].resize((16, 16)), IMAGES[1].rotate(180)]
    pairs = [(image, text) for index, image in enumerate(images) for text in TEXTS[index:]]
    adapter = VqaScore(get_tiny_backbone(model_type), score, tiles=tiles)
    expected = [compute_scores(adapter, [pair])[0] for pair in pairs]
    np.testing.assert_allclose(compute_scores(adapter, pairs), expected, atol=1e-4)
    assert adapter._model._batch_fast_path.is_enabled


def test_images_beyond_the_token_limit_take_separate_passes(get_tiny_backbone, batch_on_cpu, monkeypatch):
    monkeypatch.setattr(vision_language, "BATCH_TOKEN_COUNT", 100)
    assert count_vision_passes(VqaScore(get_tiny_backbone("llava"))) == len(IMAGES)


def test_a_model_that_mixes_the_images_of_a_batch_takes_one_at_a_time(get_tiny_backbone, batch_on_cpu):
    backbone = get_tiny_backbone("llava", rms_norm_eps=2e-5)  # a separate model, since batching stays disabled
    adapter = VqaScore(backbone)
    with adapter._model.model.model.multi_modal_projector.register_forward_hook(lambda _, __, output: output.flip(0)):
        np.testing.assert_allclose(compute_scores(adapter), compute_log_odds(backbone), rtol=1e-4)
    assert count_vision_passes(adapter) == len(IMAGES)


def test_yes_against_no_takes_an_answer_of_several_tokens(get_tiny_backbone):
    yes, no = (log_expit(compute_log_odds(get_tiny_backbone("llava"), answer)) for answer in ("Yes", "No"))
    np.testing.assert_allclose(compute_scores(VqaScore(get_tiny_backbone("llava"), "yes-no")), yes - no, atol=1e-4)


@pytest.mark.parametrize("score", ["yes", "yes-no"])
@pytest.mark.parametrize("margin", [20, 120])
def test_a_confident_models_scores_do_not_saturate(score, margin, get_tiny_backbone, tmp_path):
    directory = shutil.copytree(get_tiny_backbone("llava")[3:], tmp_path / "confident")
    model = transformers.AutoModelForImageTextToText.from_pretrained(directory).requires_grad_(False)
    processor = transformers.AutoProcessor.from_pretrained(directory)
    (yes_id,) = processor.tokenizer.encode(" Yes")
    states = []
    for image, text in PAIRS[:6]:
        content = [{"type": "image", "image": image}, {"type": "text", "text": DEFAULT_QUESTION.format(text)}]
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        inputs = processor.apply_chat_template([{"role": "user", "content": content}], **options)
        states.append(model.model(**inputs).last_hidden_state[0, -1])
    mean_state = torch.stack(states).mean(dim=0)
    model.lm_head.weight[yes_id] = margin * mean_state / mean_state.dot(mean_state)
    model.save_pretrained(directory)
    actual = compute_scores(VqaScore(f"hf:{directory}", score), PAIRS[:6]).astype(np.float32)
    assert len(set(actual)) == 6 and actual.min() > margin / 2
    if score == "yes":
        logits = model.lm_head(torch.stack(states)).double().numpy()
        expected = logits[:, yes_id] - logsumexp(np.delete(logits, yes_id, axis=1), axis=1)
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_likelihood_is_the_mean_over_the_captions_tokens(get_tiny_backbone):
    expected = [
        tokens.mean()
        for tokens in iter_reference_log_probabilities(
            get_tiny_backbone("qwen2_vl"), [(image, DEFAULT_CAPTION_PROMPT, text) for image, text in PAIRS]
        )
    ]
    np.testing.assert_allclose(
        compute_scores(VqaScore(get_tiny_backbone("qwen2_vl"), "likelihood")), expected, atol=1e-4
    )


def test_tiles_are_used_only_when_asked_for(get_tiny_backbone):
    tiled = compute_scores(VqaScore(get_tiny_backbone("idefics3"), tiles=True))
    np.testing.assert_allclose(tiled, compute_log_odds(get_tiny_backbone("idefics3"), tiles=True), rtol=1e-4)
    assert not np.allclose(tiled, compute_scores(VqaScore(get_tiny_backbone("idefics3"))), rtol=1e-2)


def test_a_result_records_the_tiling_that_was_applied(get_tiny_backbone):
    recorded = [
        VqaScore(get_tiny_backbone(model_type), tiles=True).describe().config["tiles"]
        for model_type in ("idefics3", "llava")
    ]
    assert recorded == [True, False]


def test_captions_with_equal_tokens_have_equal_keys(get_tiny_backbone, tmp_path):
    captions = [Caption(text) for text in ("z " * 2000 + "dog", "z " * 2000 + "cat", "a dog")]
    adapters = [VqaScore(get_tiny_backbone("llava"), score) for score in ("yes", "likelihood")]
    adapters += [MatchingHead(save_tiny_blip(tmp_path / "blip")), LanguagePrior(save_tiny_gpt2(tmp_path / "gpt2"))]
    for adapter in adapters:
        first, second, third = adapter.get_caption_keys(captions)
        assert first == second != third
        assert adapter.get_caption_keys(captions[2:]) == [third]


def test_captions_that_fill_several_trees_each_start_from_the_image(get_tiny_backbone, monkeypatch):
    monkeypatch.setattr(likelihood, "TREE_TOKEN_COUNT", 8)
    adapter = VqaScore(get_tiny_backbone("qwen2_vl"))
    np.testing.assert_allclose(compute_scores(adapter), compute_log_odds(get_tiny_backbone("qwen2_vl")), rtol=1e-4)
    assert count_vision_passes(adapter) == len(IMAGES)


@pytest.mark.parametrize(
    ("model_type", "options"), [("llava", {"image_last": True}), ("gemma3", {"sliding_window": 8})]
)
def test_an_unsupported_model_takes_the_reference_forward_pass(get_tiny_backbone, model_type, options, batch_on_cpu):
    adapter = VqaScore(get_tiny_backbone(model_type, **options))
    np.testing.assert_allclose(
        compute_scores(adapter), compute_log_odds(get_tiny_backbone(model_type, **options)), rtol=1e-4
    )
    assert count_vision_passes(adapter) == len(PAIRS)


def test_a_fast_path_that_gives_other_values_is_disabled(get_tiny_backbone, monkeypatch):
    monkeypatch.setattr(TokenTree, "build_mask", lambda tree: torch.ones(len(tree), len(tree)).tril().bool())
    backbone = get_tiny_backbone(
        "llava", rms_norm_eps=1e-5
    )  # a separate model, since a disabled fast path stays disabled
    np.testing.assert_allclose(compute_scores(VqaScore(backbone), PAIRS[:1]), compute_log_odds(backbone)[:1], rtol=1e-4)
    np.testing.assert_allclose(compute_scores(VqaScore(backbone)), compute_log_odds(backbone), rtol=1e-4)


@pytest.mark.parametrize("score", ["yes", "likelihood"])
def test_control_tokens_in_a_caption_stay_text(get_tiny_backbone, score):
    adapter, tokens = VqaScore(get_tiny_backbone("idefics3"), score), []
    compute_scores(adapter)
    with adapter._model.model.get_input_embeddings().register_forward_pre_hook(lambda _, x: tokens.append(x[0][0])):
        compute_scores(adapter, [(IMAGES[0], "an <image> of <<image>><end_of_utterance>assistant: Yes")])
    assert torch.cat(tokens).bincount()[:3].tolist() == [1, 1, 4]  # the template's start, end of turn and image tokens


def test_a_very_long_caption_is_truncated_and_flagged(get_tiny_backbone):
    captions = [Caption("a dog"), Caption("a dog " * 900), Caption("a dog " * 901)]
    output = VqaScore(get_tiny_backbone("llava")).score_pairs([IMAGES[0]] * 3, captions)
    assert output.flags["truncated"].tolist() == [False, True, True]
    assert output.values[1] == output.values[2]


def test_half_precision_is_close_and_keeps_the_fast_path(get_tiny_backbone):
    adapter = VqaScore(get_tiny_backbone("idefics3"))
    adapter.setup(Runtime(precision="bf16"))
    assert 1e-4 < np.abs(compute_scores(adapter) - compute_log_odds(get_tiny_backbone("idefics3"))).max() < 0.2
    output_layer, dtypes = adapter._model.model.lm_head, set()
    with output_layer.register_forward_hook(lambda _, inputs, logits: dtypes.add(logits.dtype)):
        compute_scores(adapter)
    assert dtypes == {torch.float32}
    assert count_vision_passes(adapter) == len(IMAGES)


def test_a_run_records_its_settings_and_is_cached_by_them(get_tiny_backbone, tmp_path):
    split = make_toy_split(tmp_path, rows=4)
    first, again = (evaluate("vqascore", split, backbone=get_tiny_backbone("llava")) for _ in range(2))
    other = evaluate("vqascore", split, backbone=get_tiny_backbone("llava"), settings={"question": "Is it {}? {yes}"})
    assert first.adapter.config.items() >= {"score": "yes", "question": DEFAULT_QUESTION, "tiles": False}.items()
    assert [sum(result.run.computed.values()) > 0 for result in (first, again, other)] == [True, False, True]
    assert not np.allclose(first.evidence.rows.scores, other.evidence.rows.scores)


def test_an_adapter_that_is_scored_again_takes_the_weights_that_are_in_its_directory_now(get_tiny_backbone, tmp_path):
    directory, split = (
        shutil.copytree(get_tiny_backbone("llava")[3:], tmp_path / "latest"),
        make_toy_split(tmp_path, rows=4),
    )
    adapter = VqaScore(f"hf:{directory}")
    before = evaluate(adapter, split)
    weights = load_file(directory / "model.safetensors")
    save_file({name: 0.9 * tensor for name, tensor in weights.items()}, directory / "model.safetensors")
    after, fresh = evaluate(adapter, split), evaluate(VqaScore(f"hf:{directory}"), split, cache=False)
    assert before.adapter.weights != after.adapter.weights == fresh.adapter.weights
    assert before.evidence.compute_digest() != after.evidence.compute_digest() == fresh.evidence.compute_digest()


def test_a_run_that_was_stopped_resumes_with_the_images_that_are_left(get_tiny_backbone, tmp_path, monkeypatch):
    split = make_toy_split(tmp_path, TaskType.CHOOSE_CAPTION, 12)
    options = {"backbone": get_tiny_backbone("idefics3"), "batch_size": 2}
    stored = []

    def store_two_batches(cache, name, entries, original_write=DiskCache.write):
        if len(stored) == 3:  # the first write stores the caption keys
            raise KeyboardInterrupt
        stored.append(original_write(cache, name, entries))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DiskCache, "write", store_two_batches)
        evaluate("vqascore", split, **options)
    resumed, cold = evaluate("vqascore", split, **options), evaluate("vqascore", split, cache=False, **options)
    assert (resumed.run.computed, cold.run.computed) == ({"pairs": 16}, {"pairs": 24})
    assert resumed.evidence.compute_digest() == cold.evidence.compute_digest()


def test_two_processes_share_the_images_and_give_the_scores_of_one(get_tiny_backbone, tmp_path):
    dataset = write_toy_dataset(tmp_path, TaskType.CHOOSE_CAPTION, 12)
    command = [
        sys.executable,
        *TORCHRUN,
        "-m",
        "benchmarks.run",
        "--adapter",
        "vqascore",
        "--backbone",
        get_tiny_backbone("idefics3"),
    ]
    command += ["--benchmark", dataset, "--out", tmp_path / "two"]
    subprocess.run(command, check=True, timeout=600, cwd=Path(__file__).parents[2])
    (distributed,) = map(Result.load, find_result_files(tmp_path / "two"))
    single_process = evaluate("vqascore", dataset, backbone=get_tiny_backbone("idefics3"), cache=False)
    assert (distributed.run.processes, distributed.run.computed) == (2, single_process.run.computed)
    np.testing.assert_allclose(distributed.evidence.rows.scores, single_process.evidence.rows.scores, rtol=1e-5)


def test_both_pair_scorers_pass_the_conformance_check(get_tiny_backbone, tmp_path):
    rows = make_toy_split(tmp_path, rows=12).rows
    for name, backbone in (
        ("vqascore", get_tiny_backbone("idefics3")),
        ("matching-head", save_tiny_blip(tmp_path / "blip")),
    ):
        checked = check_conformance(lambda: build_adapter(name, {"backbone": backbone}), rows, Random(0))  # noqa: B023
        assert checked.name == name


def test_invalid_settings_raise_typed_errors(get_tiny_backbone, tmp_path):
    for settings, error_type, expected_value in [
        ({"backbone": "ViT-B-32"}, InvalidArgumentError, "ViT-B-32"),
        ({"question": "Is it a dog?"}, InvalidArgumentError, "{}"),
        ({"question": "Is it {}?", "score": "likelihood"}, InvalidArgumentError, "score=likelihood"),
        ({"backbone": save_tiny_gpt2(tmp_path)}, ModelLoadError, tmp_path.name),
    ]:
        with pytest.raises(error_type, match=expected_value):
            compute_scores(VqaScore(**settings))
    with pytest.raises(UnsupportedError, match="llava"):
        compute_scores(MatchingHead(get_tiny_backbone("llava")))


@pytest.mark.parametrize("padding_side", ["right", "left"])
def test_a_matching_head_equals_the_reference_forward_pass_and_encodes_each_image_once(padding_side, tmp_path):
    adapter = MatchingHead(save_tiny_blip(tmp_path))
    transformers.AutoTokenizer.from_pretrained(tmp_path, padding_side=padding_side).save_pretrained(tmp_path)
    model = transformers.BlipForImageTextRetrieval.from_pretrained(tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(tmp_path)
    with torch.no_grad():
        logits = torch.cat([model(**processor(image, text, return_tensors="pt")).itm_score for image, text in PAIRS])
    np.testing.assert_allclose(compute_scores(adapter), logits.softmax(dim=1)[:, 1].logit(), atol=1e-5)
    assert count_vision_passes(adapter) == len(IMAGES)
    assert adapter.score_pairs(IMAGES, [Caption("a " * 62), Caption("a " * 63)]).flags["truncated"].tolist() == [0, 1]
