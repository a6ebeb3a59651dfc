"""Loading large models onto their devices. Offloading to disk stands in for the hooks of a multi-GPU device map."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from baselines.adapters.language_prior import LanguagePrior
from baselines.adapters.vqascore import VqaScore
from baselines.backbones import pretrained
from baselines.backbones.model_cache import ModelMemoryError
from baselines.generative.language_model import LanguageModel
from baselines.generative.vision_language import VisionLanguageModel
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from datasets_build.schema import Caption
from datasets_build.utils.errors import InvalidArgumentError, UnsupportedError
from tests.tiny_generative import save_tiny_gpt2, save_tiny_vision_language

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))
CAPTIONS = [Caption("a red dog"), Caption("the mat is on a dog")]
IDEFICS3_MAP = {"model.vision_model": "cpu", "model.connector": "disk", "model.text_model": "disk", "lm_head": "cpu"}


def replace_auto_map(monkeypatch, model_class, device_map):
    """Make `model_class` resolve `device_map="auto"` to `device_map`."""
    load = model_class.from_pretrained

    def load_with_map(directory, **options):
        return load(directory, **options | ({"device_map": device_map} if options["device_map"] == "auto" else {}))

    monkeypatch.setattr(model_class, "from_pretrained", load_with_map)


@pytest.fixture
def allow_disk_offload(monkeypatch):
    """Accept weights on disk, the only target of offloading on a machine without a GPU."""
    monkeypatch.setattr(pretrained, "_reject_disk_offload", lambda model: None)


@pytest.mark.parametrize(
    ("model_type", "precision", "device_map"),
    [
        ("idefics3", "fp32", IDEFICS3_MAP),
        ("qwen2_vl", "bf16", {"model.visual": "cpu", "model.language_model": "disk", "lm_head": "disk"}),
    ],
)
def test_offloading_changes_no_score_or_reply(
    tmp_path, monkeypatch, allow_disk_offload, model_type, precision, device_map
):
    backbone = save_tiny_vision_language(model_type, tmp_path)
    replace_auto_map(monkeypatch, transformers.AutoModelForImageTextToText, device_map)
    scores, replies = [], []
    for settings in ({}, {"device_map": "auto"}):
        adapter = VqaScore(backbone, **settings)
        adapter.setup(Runtime(precision=precision))
        scores.append(adapter.score_pairs([IMAGE] * 2, CAPTIONS).values)
        replies.append(adapter._model.generate_replies([adapter.preprocess(IMAGE)] * 2, ["a dog?", "a mat?"], 3))
    assert any(parameter.is_meta for parameter in adapter._model.model.parameters())
    assert adapter._model._fast_path.is_enabled
    assert adapter._model._generation_fast_path.is_enabled
    np.testing.assert_allclose(scores[1], scores[0], rtol=1e-5)
    assert replies[1] == replies[0]


def test_offloading_changes_no_language_prior(tmp_path, monkeypatch, allow_disk_offload):
    backbone = save_tiny_gpt2(tmp_path)
    device_map = {f"transformer.{name}": "cpu" for name in ("wte", "wpe", "drop", "ln_f")}
    replace_auto_map(
        monkeypatch, transformers.AutoModelForCausalLM, device_map | {"transformer.h": "disk", "lm_head": "cpu"}
    )
    expected = LanguagePrior(backbone).encode_captions(CAPTIONS).values
    actual = LanguagePrior(backbone, device_map="auto").encode_captions(CAPTIONS).values
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("device_map", ["cuda:1", "auto"])
@pytest.mark.parametrize(("loader", "options"), [(VisionLanguageModel, [False]), (LanguageModel, [])])
def test_transformers_receives_the_device_and_the_precision(tmp_path, monkeypatch, loader, options, device_map):
    received = {}

    def record_options(directory, **loading_options):
        received.update(loading_options)
        raise MemoryError

    for model_class in (transformers.AutoModelForImageTextToText, transformers.AutoModelForCausalLM):
        monkeypatch.setattr(model_class, "from_pretrained", record_options)
    save_tiny_gpt2(tmp_path)
    with pytest.raises(MemoryError):
        loader(tmp_path, device_map, "bf16", *options)
    assert (received["device_map"], received["dtype"]) == (device_map, torch.bfloat16)


def test_auto_is_a_setting_and_loads_without_a_gpu(tmp_path):
    backbone = save_tiny_vision_language("llava", tmp_path)
    expected = VqaScore(backbone).score_pairs([IMAGE] * 2, CAPTIONS).values
    adapter = build_adapter("vqascore", {"backbone": backbone, "device_map": "auto"}).adapter
    np.testing.assert_allclose(adapter.score_pairs([IMAGE] * 2, CAPTIONS).values, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("DefaultCPUAllocator: can't allocate memory")],
)
def test_out_of_memory_while_loading_names_the_options(tmp_path, monkeypatch, error):
    def raise_error(directory, **options):
        raise error

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", raise_error)
    with pytest.raises(ModelMemoryError, match=r"--precision bf16.*device_map=auto"):
        LanguagePrior(save_tiny_gpt2(tmp_path)).encode_captions(CAPTIONS)


def test_weights_left_on_disk_are_out_of_memory(tmp_path, monkeypatch):
    replace_auto_map(monkeypatch, transformers.AutoModelForImageTextToText, IDEFICS3_MAP)
    with pytest.raises(ModelMemoryError):
        VqaScore(save_tiny_vision_language("idefics3", tmp_path), device_map="auto").preprocess(IMAGE)


@pytest.mark.parametrize("method", ["awq", "unknown"])
def test_quantized_weights_are_rejected(tmp_path, method):
    backbone = save_tiny_gpt2(tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"quantization_config": {"quant_method": method}}))
    with pytest.raises(UnsupportedError, match="quantization_config"):
        LanguagePrior(backbone).encode_captions(CAPTIONS)


def test_auto_conflicts_with_one_device_and_with_torchrun():
    adapter = VqaScore(device_map="auto")
    with pytest.raises(InvalidArgumentError, match="cuda:1"):
        adapter.setup(Runtime(requested_device="cuda:1"))
    with pytest.raises(InvalidArgumentError, match="torchrun"):
        adapter.setup(Runtime(requested_device="cpu", distributed=SimpleNamespace(world_size=2)))
