import numpy as np
import open_clip
import pytest
import torch
from cachetools import LRUCache
from safetensors.torch import save_file

from baselines import from_open_clip
from baselines.adapters.clip import Clip
from baselines.backbones import Backbone, kernels, model_cache
from baselines.backbones.backbone import SharedModelModifiedError
from baselines.backbones.optimized import blocks, fast_open_clip
from baselines.backbones.weights import ModelDownloadError
from benchmarks import evaluate
from benchmarks.execution.runtime import Runtime
from datasets_build.schema import Caption
from datasets_build.utils.errors import (
    CorruptFileError,
    InvalidArgumentError,
    InvalidFileError,
    NotFoundError,
)
from tests.embedding import TEXTS, assert_embeds_like, create_edge_case_images, embed_with_adapter, embed_with_open_clip
from tests.tiny_models import create_tiny_open_clip, save_tiny_transformers_model
from tests.toy_data import make_toy_split


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize(
    ("architecture", "text", "vision", "fast"),
    [
        ("Tiny-ViT", {}, {}, (True, True)),
        (
            "Tiny-ViT",
            {"ls_init_value": 0.5, "proj_bias": True},
            {"ls_init_value": 0.5, "no_ln_pre": True},
            (True, True),
        ),
        ("Tiny-ViT", {"no_causal_mask": True}, {"pool_type": "avg"}, (False, False)),
        ("Tiny-ViT", {"pool_type": "last"}, {"qk_norm": True}, (False, False)),
        ("Tiny-RN", {}, {}, (False, True)),
    ],
)
def test_every_path_matches_open_clips_forward_pass(architecture, text, vision, fast, onednn, monkeypatch):
    monkeypatch.setattr(kernels, "is_onednn_faster", lambda: onednn and torch.backends.mkldnn.is_available())
    monkeypatch.setattr(blocks, "CPU_CHUNK_TOKEN_COUNT", 40)
    components = create_tiny_open_clip(architecture, text=text, vision=vision)
    assert (
        fast_open_clip.supports_image_tower(components[0]),
        fast_open_clip.supports_text_tower(components[0]),
    ) == fast
    adapter = from_open_clip(*components)
    assert_embeds_like(adapter, *components)
    assert adapter.towers.image_fast_path.is_enabled and adapter.towers.text_fast_path.is_enabled


def test_pixels_are_exactly_those_of_the_models_preprocessing():
    model, preprocess, tokenizer = create_tiny_open_clip()
    towers = from_open_clip(model, preprocess, tokenizer).towers
    actual = towers.collate_pixels([towers.preprocess(image) for image in create_edge_case_images()])
    assert torch.equal(actual, torch.stack(list(map(preprocess, create_edge_case_images()))))


@pytest.mark.parametrize("architecture", ["Tiny-ViT", "Tiny-RN"])
def test_embeddings_agree_at_any_batch_size_and_order_even_in_train_mode(architecture):
    model, *rest = create_tiny_open_clip(architecture)
    adapter, images = from_open_clip(model.train(), *rest), create_edge_case_images(64)
    full_batch = embed_with_adapter(adapter, images)[0]
    for size in (1, 7):
        torch.testing.assert_close(
            embed_with_adapter(adapter, images[:size][::-1])[0], full_batch[:size].flip(0), atol=1e-5, rtol=1e-5
        )
    assert all(module.training for module in model.modules())


def test_a_long_caption_keeps_its_end_token_and_is_counted():
    adapter = from_open_clip(*create_tiny_open_clip())
    output = adapter.encode_captions([Caption("word " * count) for count in (75, 76, 200)])
    assert output.flags["truncated"] == [False, True, True]
    assert torch.equal(output.values[0], output.values[2])


def test_a_tag_sets_the_activation_and_a_saved_copy_scores_the_same(tiny_backbone, tmp_path):
    model, *rest = create_tiny_open_clip()
    expected = embed_with_open_clip(model, *rest, create_edge_case_images())
    state = model.state_dict()
    torch.save({"epoch": 1, "state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "epoch_1.pt")
    torch.save({f"_orig_mod.{k}": v for k, v in state.items()}, tmp_path / "compiled.pt")
    for spec in (tiny_backbone, f"{tiny_backbone}@{tmp_path}/epoch_1.pt", f"{tiny_backbone}@{tmp_path}/compiled.pt"):
        torch.testing.assert_close(
            embed_with_adapter(Clip(spec), create_edge_case_images()), expected, atol=2e-5, rtol=1e-4
        )


def test_new_weights_at_the_same_path_miss_the_cache(tiny_backbone, tmp_path):
    split, path, scores = make_toy_split(tmp_path), tmp_path / "tuned.safetensors", []
    for seed in (1, 2, 2):
        path.unlink(missing_ok=True)
        save_file(create_tiny_open_clip(seed=seed)[0].state_dict(), path)
        scores.append(evaluate("clip", split, backbone=f"{tiny_backbone}@{path}"))
    assert not np.allclose(scores[0].evidence.rows.scores, scores[1].evidence.rows.scores)
    assert [result.run.computed.get("images") for result in scores] == [12, 12, None]


def test_an_invalid_backbone_raises_a_typed_error_that_names_the_value(tiny_backbone, tmp_path):
    state = create_tiny_open_clip()[0].state_dict()
    del state["ln_final.weight"]
    save_file(state, tmp_path / "part.safetensors")
    (tmp_path / "junk.pt").write_text("not weights")
    for spec, error_type, expected_value in [
        ("ViT-Z", NotFoundError, "'ViT-Z'"),
        ("hf:./absent", NotFoundError, r"\./absent"),
        ("ViT-Z:openai", NotFoundError, "ViT-Z:openai"),
        ("ViT-B-32:nobody", NotFoundError, "'nobody'.*openai"),
        (f"{tmp_path}/junk.pt", InvalidArgumentError, r"ViT-B-32:openai\+quickgelu@"),
        (f"{tiny_backbone}@{tmp_path}/absent.pt", NotFoundError, "absent.pt"),
        (f"{tiny_backbone}@{tmp_path}/junk.pt", CorruptFileError, "junk.pt"),
        (f"{tiny_backbone}@{tmp_path}/part.safetensors", InvalidFileError, "ln_final.weight"),
    ]:
        with pytest.raises(error_type, match=expected_value):
            Backbone(spec, Runtime()).load()


def test_a_model_that_cannot_be_fetched_names_download_only(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ModelDownloadError, match="--download-only"):
        Backbone("hf:nobody/nothing", Runtime()).load()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_is_close_recorded_and_compared_in_fp32(tiny_backbone, precision, tmp_path):
    split = make_toy_split(tmp_path)
    full, half = (evaluate("clip", split, backbone=tiny_backbone, precision=p) for p in ("fp32", precision))
    assert (half.run.precision, half.ties, half.evidence.rows.scores.dtype) == (precision, 0, np.float32)
    assert 0 < np.abs(full.evidence.rows.scores - half.evidence.rows.scores).max() < 0.05


def test_evaluating_inside_a_training_loop_changes_no_loss_and_sees_each_step(tmp_path):
    split = make_toy_split(tmp_path)

    def run_training(evaluating):
        model, preprocess, tokenizer = create_tiny_open_clip("Tiny-RN")
        adapter, optimiser = from_open_clip(model, preprocess, tokenizer), torch.optim.SGD(model.parameters(), 0.01)
        torch.manual_seed(0)
        losses, scores = [], []
        for _ in range(3):
            loss = open_clip.ClipLoss()(*model(torch.rand(4, 3, 32, 32), tokenizer(TEXTS[:4])))
            if evaluating:
                scores.append(evaluate(adapter, split).evidence.rows.scores)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses, scores

    losses, scores = run_training(evaluating=True)
    assert losses == run_training(evaluating=False)[0]
    assert not np.allclose(scores[0], scores[1])


@pytest.mark.parametrize("change", ["weights", "method"])
def test_a_change_to_the_shared_model_is_not_scored_under_the_backbones_name(change, tmp_path, monkeypatch):
    monkeypatch.setitem(model_cache._MODELS_BY_ROLE, "backbone", LRUCache(2))
    name, split = f"hf:{save_tiny_transformers_model('clip', tmp_path / 'clip')}", make_toy_split(tmp_path, rows=4)
    adapter = Clip(name)
    evaluate(adapter, split)
    model = adapter.towers.model
    if change == "weights":
        model.load_state_dict({key: 2 * tensor for key, tensor in model.state_dict().items()})
    else:
        model.get_text_features = lambda **inputs: torch.ones(len(inputs["input_ids"]), 1)
    for scored in (adapter, Clip(name)):
        with pytest.raises(SharedModelModifiedError):
            evaluate(scored, split)


def test_captions_have_equal_keys_exactly_if_their_tokens_are_equal(tiny_backbone, tmp_path):
    texts = ["a  Dog", "a dog", "word " * 99 + "dog", "word " * 99 + "cat", "a dog!"]
    for backbone in (tiny_backbone, f"hf:{save_tiny_transformers_model('clip', tmp_path)}"):
        keys = Clip(backbone).get_caption_keys([Caption(text) for text in texts])
        assert [keys.index(key) for key in keys] == [0, 0, 2, 2, 4]
