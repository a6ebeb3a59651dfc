import pytest
import torch

from baselines import from_open_clip
from baselines.backbones import kernels
from baselines.backbones.optimized import fast_open_clip
from baselines.backbones.optimized.fast_path import FastPath
from tests.embedding import assert_embeds_like
from tests.tiny_models import create_tiny_open_clip


def double_values(inputs):
    return 2 * torch.tensor(inputs, dtype=torch.float32)


def test_a_fast_path_that_agrees_is_verified_only_on_the_first_inputs():
    fast_path = FastPath("numbers")
    verified = []

    def record_reference(inputs):
        verified.append(inputs)
        return double_values(inputs)

    assert fast_path([1, 2, 3, 4], double_values, record_reference).tolist() == [2, 4, 6, 8]
    assert fast_path([5, 6], double_values, record_reference).tolist() == [10, 12]
    assert verified == [[2, 4]] and fast_path.is_enabled


@pytest.mark.parametrize(
    "fast",
    [
        lambda x: double_values(x) * 1.001,
        lambda x: double_values(x) * torch.nan,
        lambda x: double_values(x)[:, None],
        lambda x: 1 / 0,
    ],
)
def test_a_fast_path_that_differs_or_fails_is_disabled_with_one_warning(fast, capsys):
    fast_path = FastPath("numbers")
    assert [fast_path(inputs, fast, double_values).tolist() for inputs in ([1, 2], [3])] == [[2, 4], [6]]
    assert capsys.readouterr().err.count("numbers") == 1


def test_verification_is_final_unless_it_runs_out_of_memory():
    def raise_out_of_memory(inputs):
        raise torch.OutOfMemoryError

    matching, mismatching = FastPath("numbers"), FastPath("numbers")
    assert matching.verify([1, 2], double_values, double_values) and matching.verify(
        [1, 2], raise_out_of_memory, raise_out_of_memory
    )
    with pytest.raises(torch.OutOfMemoryError):
        mismatching.verify([1, 2], raise_out_of_memory, double_values)
    assert not mismatching.verify([1, 2], lambda inputs: -double_values(inputs), double_values)
    assert not mismatching.verify([1, 2], double_values, double_values)


def patch_methods(model, monkeypatch):
    texts, images, head = model.encode_text, model.encode_image, torch.randn(16, 16)
    model.encode_text = lambda tokens: texts(tokens) @ head
    model.encode_image = lambda pixels, **options: images(pixels.view(-1).view(pixels.shape), **options) @ head


def patch_class(model, monkeypatch):
    original_forward = type(model.transformer).forward
    monkeypatch.setattr(
        type(model.transformer), "forward", lambda *args, **kwargs: original_forward(*args, **kwargs).flip(-1)
    )


def hook_embeddings(model, monkeypatch):
    model.token_embedding.register_forward_hook(lambda module, inputs, output: output + output[:, 1:2])


def hook_one_word(model, monkeypatch):
    model.token_embedding.register_forward_hook(
        lambda module, inputs, output: output + output * (inputs[0] == 1237)[..., None]
    )


def hook_blocks(model, monkeypatch):
    for tower in (model.visual.transformer, model.transformer):
        tower.resblocks[0].register_forward_hook(lambda module, inputs, output: output.flip(-1))


@pytest.mark.parametrize("change", [patch_methods, patch_class, hook_embeddings, hook_one_word, hook_blocks])
def test_a_model_changed_between_runs_is_scored_by_the_reference_forward_pass(change, monkeypatch):
    components = create_tiny_open_clip()
    adapter = from_open_clip(*components)
    assert_embeds_like(adapter, *components)
    change(components[0], monkeypatch)
    assert_embeds_like(adapter, *components)


@pytest.mark.parametrize("patch_size", [8, 5, 32, (4, 16)])  # 5 does not divide the image size
def test_patches_are_projected_as_by_the_convolution(patch_size):
    components = create_tiny_open_clip(vision={"patch_size": patch_size})
    adapter = from_open_clip(*components)
    assert_embeds_like(adapter, *components)
    assert fast_open_clip.supports_image_tower(components[0]) and adapter.towers.image_fast_path.is_enabled


def test_overlapping_patches_use_the_reference_forward_pass_without_a_warning(capsys):
    components = create_tiny_open_clip()
    components[0].visual.conv1 = torch.nn.Conv2d(3, 32, kernel_size=11, stride=7)
    assert_embeds_like(from_open_clip(*components), *components)
    assert "fast path" not in capsys.readouterr().err


def test_an_inherited_tf32_flag_is_still_inherited_after_scoring(monkeypatch):
    torch.backends.cuda.matmul.fp32_precision = "none"
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    with kernels.inference_context(torch.nn.Linear(1, 1), "fp32"):
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"


def test_running_out_of_memory_on_mps_keeps_the_fast_path():
    def raise_out_of_memory(inputs):
        raise RuntimeError("MPS backend out of memory")

    fast_path = FastPath("images")
    with pytest.raises(RuntimeError):
        fast_path([1.0, 2.0], raise_out_of_memory, torch.tensor)
    assert fast_path.is_enabled


def test_tf32_is_off_and_readable_while_scoring_and_restored_afterwards():
    def get_tf32_flags():
        return (
            torch.backends.cudnn.allow_tf32,
            torch.backends.cuda.matmul.allow_tf32,
            torch.get_float32_matmul_precision(),
        )

    torch.set_float32_matmul_precision("high")
    try:
        with kernels.inference_context(torch.nn.Linear(1, 1), "fp32"):
            assert get_tf32_flags() == (False, False, "highest")
        assert get_tf32_flags() == (True, True, "high")
    finally:
        torch.set_float32_matmul_precision("highest")
