"""Checkpoints of open_clip models, in the layouts that training scripts save."""

import argparse
import collections
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import save, save_file

from baselines.adapters.clip import Clip
from baselines.backbones import Backbone
from baselines.backbones import spec as names
from benchmarks.execution.runtime import Runtime
from datasets_build.utils.errors import (
    CorruptFileError,
    InvalidArgumentError,
    InvalidFileError,
    UnsupportedError,
)
from tests.embedding import assert_embeds_like, create_edge_case_images, embed_with_adapter
from tests.tiny_models import TINY_TEXT, TINY_VISION, create_tiny_open_clip


class Hyperparameters(dict):
    pass


class CallsOnUnpickle:
    """Makes an unrestricted unpickler call `function(*arguments)`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def add_prefix(prefix, state):
    """Return `state` with `prefix` before each key."""
    return {prefix + key: value for key, value in state.items()}


def create_other_weights():
    """Return the state dict of a tiny model with another seed."""
    return create_tiny_open_clip(seed=1)[0].state_dict()


LAYOUTS = {
    "model_state_dict": lambda state: {"epoch": 3, "model_state_dict": state},
    "nested": lambda state: {"run": {"net": state, "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}}}},
    "lightning": lambda state: {"state_dict": add_prefix("model.", state), "hyper_parameters": Hyperparameters(lr=1)},
    "any prefix": lambda state: add_prefix("student.clip.", state) | {"loss.temperature": torch.tensor(0.1)},
    "compiled and distributed": lambda state: add_prefix("_orig_mod.module.", state),
    "one tower compiled": lambda state: {k.replace("visual.", "visual._orig_mod."): v for k, v in state.items()},
    "OpenAI's sizes": lambda state: state | dict.fromkeys(["input_resolution", "vocab_size"], torch.tensor(32)),
    "an average beside state_dict": lambda state: {"ema": create_other_weights(), "state_dict": state},
    "the same twice": lambda state: {"best": state, "last": state},
    "numpy": lambda state: {"state_dict": state, "lr": np.cos(0.3), "losses": np.ones(3), "rng": np.random.get_state()},
    "arguments": lambda state: {"model": state, "args": argparse.Namespace(out=Path("runs"), lr=np.float32(1))},
    "history": lambda state: {"model": state, "history": collections.defaultdict(int, loss=1)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_embeds_as_the_model_that_was_saved(layout, tiny_backbone, tmp_path):
    components = create_tiny_open_clip(seed=2)
    torch.save(LAYOUTS[layout](components[0].state_dict()), tmp_path / "tuned.pt")
    assert_embeds_like(Clip(f"{tiny_backbone}@{tmp_path}/tuned.pt"), *components)


def test_numpy_1_pickles_load_and_torchs_legacy_format_is_rejected(tiny_backbone, tmp_path):
    components = create_tiny_open_clip(seed=2)
    torch.save(LAYOUTS["numpy"](components[0].state_dict()), tmp_path / "new.pt")
    with zipfile.ZipFile(tmp_path / "new.pt") as new, zipfile.ZipFile(tmp_path / "numpy1.pt", "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    torch.save(
        LAYOUTS["arguments"](components[0].state_dict()), tmp_path / "old.pt", _use_new_zipfile_serialization=False
    )
    assert_embeds_like(Clip(f"{tiny_backbone}@{tmp_path}/numpy1.pt"), *components)
    with pytest.raises(CorruptFileError, match=r"torch 1\.6"):
        Clip(f"{tiny_backbone}@{tmp_path}/old.pt").download()


def test_pickled_code_never_runs(tiny_backbone, tmp_path):
    components, marker_path = create_tiny_open_clip(seed=2), tmp_path / "ran"
    torch.save(
        {"model": components[0].state_dict(), "x": CallsOnUnpickle(exec, f"open({str(marker_path)!r}, 'w')")},
        tmp_path / "exec.pt",
    )
    assert_embeds_like(Clip(f"{tiny_backbone}@{tmp_path}/exec.pt"), *components)
    torch.save({"model": create_other_weights(), "x": CallsOnUnpickle(os.mkdir, str(marker_path))}, tmp_path / "os.pt")
    with pytest.raises(CorruptFileError) as error_info:
        Clip(f"{tiny_backbone}@{tmp_path}/os.pt").download()
    assert not marker_path.exists() and "\x1b" not in str(error_info.value)


@pytest.mark.parametrize(
    ("create_checkpoint", "expected_value"),
    [
        (lambda state: {"student": state, "teacher": create_other_weights()}, "'student/', 'teacher/'"),
        (lambda state: state | {"visual.lora_A": torch.ones(2, 4)}, "visual.lora_A"),
        (lambda state: add_prefix("clip.", state) | {"head.weight": torch.ones(2, 4)}, "head.weight"),
        (lambda state: {"model": {"fc.weight": torch.ones(2)}}, "model/fc.weight"),
        (lambda state: {k: v for k, v in state.items() if k.startswith("visual.")}, "positional_embedding"),
        (lambda state: state | {"text_projection": torch.ones(32, 8)}, r"\(32, 8\).*\(32, 16\)"),
        (lambda state: torch.nn.Linear(1, 1), r"model.state_dict\(\)"),
    ],
)
def test_an_invalid_checkpoints_error_names_its_keys_or_shapes(
    create_checkpoint, expected_value, tiny_backbone, tmp_path
):
    torch.save(create_checkpoint(create_tiny_open_clip()[0].state_dict()), tmp_path / "tuned.pt")
    with pytest.raises(InvalidFileError, match=expected_value):
        Clip(f"{tiny_backbone}@{tmp_path}/tuned.pt").download()


def test_a_torchscript_archive_is_rejected_with_conversion_advice(tiny_backbone, tmp_path):
    with zipfile.ZipFile(tmp_path / "scripted.pt", "w") as archive:  # torch can no longer write one
        for name in ("data.pkl", "constants.pkl", "code/__torch__.py"):
            archive.writestr(f"scripted/{name}", b"")
    with pytest.raises(UnsupportedError, match=r"TorchScript.*torch\.jit\.load.*state_dict"):
        Clip(f"{tiny_backbone}@{tmp_path}/scripted.pt").download()


def test_another_image_size_or_text_length_is_rejected_until_it_is_stated(tiny_backbone, tmp_path):
    model = create_tiny_open_clip(vision={"image_size": 64}, text={"context_length": 90})[0]
    torch.save(model.state_dict(), path := tmp_path / "tuned.pt")
    with pytest.raises(InvalidFileError, match=r"90 .*77.*BASE\+90tokens@FILE"):
        Clip(f"{tiny_backbone}@{path}").download()
    with pytest.raises(InvalidFileError, match=r"64 .*32.*BASE\+64px@FILE"):
        Clip(f"{tiny_backbone}+90tokens@{path}").download()
    adapter = Clip(f"{tiny_backbone}+64px+90tokens@{path}")
    assert_embeds_like(
        adapter, model, open_clip.image_transform(64, False), open_clip.SimpleTokenizer(context_length=90)
    )
    assert adapter.describe().config == {"activation": "quick_gelu", "image_size": 64, "context_length": 90}


@pytest.fixture
def trainer_checkpoint(tiny_backbone, tmp_path, monkeypatch):
    """A checkpoint where open_clip's trainer puts it, of an architecture that also has a QuickGELU variant."""
    variant_config = open_clip.get_model_config("Tiny-ViT") | {"quick_gelu": True}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny-ViT-quickgelu", variant_config)
    (path := tmp_path / "checkpoints" / "epoch_1.pt").parent.mkdir()
    torch.save({"epoch": 1, "name": "run", "state_dict": create_tiny_open_clip()[0].state_dict()}, path)
    return path


@pytest.mark.parametrize(
    ("model", "forced", "option", "quick_gelu"),
    [
        ("Tiny-ViT", False, "", False),
        ("Tiny-ViT", True, "", True),
        ("Tiny-ViT-quickgelu", False, "", True),
        ("Tiny-ViT", False, "+quickgelu", True),
        ("Tiny-ViT", True, "+gelu", False),
    ],
)
def test_the_runs_params_or_the_user_decide_the_activation(
    model, forced, option, quick_gelu, trainer_checkpoint, tmp_path
):
    (tmp_path / "params.txt").write_text(f"force_image_size: None\nforce_quick_gelu: {forced}\nmodel: {model}\n")
    adapter = Clip(f"Tiny-ViT:random{option}@{trainer_checkpoint}")
    assert_embeds_like(adapter, *create_tiny_open_clip(quick_gelu=quick_gelu))
    assert adapter.describe().config["activation"] == ("quick_gelu" if quick_gelu else "gelu")
    assert adapter.backbone.architecture == "Tiny-ViT:random" + ("" if quick_gelu else "+gelu")


@pytest.mark.parametrize("file_name", ["script.pt", "script.safetensors"])
def test_a_scripts_checkpoint_is_rejected_until_its_activation_is_named(file_name, trainer_checkpoint, tmp_path):
    components = create_tiny_open_clip(quick_gelu=False)
    path = tmp_path / file_name
    (torch.save if path.suffix == ".pt" else save_file)(components[0].state_dict(), path)
    with pytest.raises(InvalidArgumentError, match=r"random\+gelu@.*random\+quickgelu@"):
        Clip(f"Tiny-ViT:random@{path}").get_cache_fields()
    assert_embeds_like(Clip(f"Tiny-ViT:random+gelu@{path}"), *components)


@pytest.fixture
def squash_tag(tiny_backbone, monkeypatch):
    """Register Tiny-ViT:squash_v1, a tag with non-default preprocessing, and return its transform."""
    preprocess = {"mean": (0.1, 0.2, 0.3), "resize_mode": "squash"}
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED["Tiny-ViT"], "squash_v1", preprocess)
    return open_clip.image_transform(32, False, **preprocess)


@pytest.mark.parametrize("base", ["Tiny-ViT", "Tiny-ViT:random", "Tiny-ViT:squash_v1"])
@pytest.mark.parametrize("pretrained", ["squash_v1", "Squash-V1", "", "/weights/start.pt"])
def test_the_pretrained_value_in_params_decides_the_preprocessing(
    base, pretrained, squash_tag, trainer_checkpoint, tmp_path
):
    (tmp_path / "params.txt").write_text(f"force_quick_gelu: True\nmodel: Tiny-ViT\npretrained: {pretrained}\n")
    model, default_transform, tokenizer = create_tiny_open_clip()
    transform = squash_tag if open_clip.get_pretrained_cfg("Tiny-ViT", pretrained) else default_transform
    assert_embeds_like(Clip(f"{base}@{trainer_checkpoint}"), model, transform, tokenizer)


def test_a_checkpoint_without_a_tag_is_rejected_if_a_tag_has_other_preprocessing(squash_tag, tmp_path):
    model, default_transform, tokenizer = create_tiny_open_clip(quick_gelu=False)
    torch.save(model.state_dict(), path := tmp_path / "tuned.pt")
    with pytest.raises(InvalidArgumentError, match=r"Tiny-ViT:TAG@.*Tiny-ViT\+scratch@"):
        Clip(f"Tiny-ViT@{path}").get_cache_fields()
    assert_embeds_like(Clip(f"Tiny-ViT:squash_v1@{path}"), model, squash_tag, tokenizer)
    assert_embeds_like(Clip(f"Tiny-ViT+scratch@{path}"), model, default_transform, tokenizer)


def test_a_trainers_checkpoint_without_its_params_is_rejected(trainer_checkpoint, tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"Tiny-ViT:random\+gelu@"):
        Clip(f"Tiny-ViT:random@{trainer_checkpoint}").download()
    (tmp_path / "params.txt").write_text("force_quick_gelu: False\nmodel: RN50\n")
    with pytest.raises(InvalidArgumentError, match=r"RN50.*Tiny-ViT"):
        Clip(f"Tiny-ViT:random@{trainer_checkpoint}").download()


def test_the_runs_params_set_its_image_size_and_preprocessing(trainer_checkpoint, tmp_path):
    model = create_tiny_open_clip(vision={"image_size": 64})[0]
    torch.save(model.state_dict(), trainer_checkpoint)
    lines = ["force_image_size: [64]", "force_quick_gelu: True", "image_mean: [0.5, 0.5, 0.5]", "model: Tiny-ViT"]
    (tmp_path / "params.txt").write_text("\r\n".join([*lines, "image_resize_mode: squash", "image_std: None"]))
    transform = open_clip.image_transform(64, False, mean=(0.5, 0.5, 0.5), resize_mode="squash")
    assert_embeds_like(Clip(f"Tiny-ViT:random@{trainer_checkpoint}"), model, transform, open_clip.tokenize)


def test_an_architecture_without_a_tag_takes_a_checkpoint(tiny_backbone, tmp_path):
    components = create_tiny_open_clip(quick_gelu=False)
    torch.save(components[0].state_dict(), tmp_path / "scratch.pt")
    assert_embeds_like(Clip(f"Tiny-ViT@{tmp_path}/scratch.pt"), *components)
    with pytest.raises(InvalidArgumentError, match=r"Tiny-ViT:TAG.*Tiny-ViT@FILE.*random"):
        Clip("Tiny-ViT").download()


def test_every_short_name_stands_for_a_tag_that_open_clip_has():
    for architecture in open_clip.list_pretrained_models_by_tag("openai"):
        assert names.parse_spec(architecture).base == f"{architecture}:openai"
    assert names.parse_spec("ViT-B/16").base == "ViT-B-16:openai"


def save_open_clip_directory(directory, model, preprocess):
    """Save `model` and its `preprocess` config in open_clip's layout, and return `directory`."""
    directory.mkdir(parents=True)
    save_file(model.state_dict(), directory / "open_clip_model.safetensors")
    config = {"embed_dim": 16, "quick_gelu": True, "vision_cfg": TINY_VISION["Tiny-ViT"], "text_cfg": TINY_TEXT}
    (directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocess}))
    return directory


@pytest.mark.parametrize("spec", ["local-dir:{}", "hf:{}", "hf-hub:lab/tuned", "hf:lab/tuned"])
def test_an_open_clip_directory_embeds_as_open_clip_loads_it(spec, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--lab--tuned", "0" * 40
    preprocess = {"mean": [0.1, 0.2, 0.3], "resize_mode": "squash"}
    directory = save_open_clip_directory(
        repository / "snapshots" / commit, create_tiny_open_clip(seed=3)[0], preprocess
    )
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{directory}")
    assert_embeds_like(Clip(spec.format(directory)), model, transform, open_clip.tokenize)


def test_a_directorys_preprocessing_is_part_of_its_cache_key(tmp_path):
    model = create_tiny_open_clip()[0]
    first, second = (
        save_open_clip_directory(tmp_path / mode, model, {"resize_mode": mode}) for mode in ("squash", "longest")
    )
    assert Clip(f"local-dir:{first}").get_cache_fields() != Clip(f"local-dir:{second}").get_cache_fields()


def test_a_checkpoint_replaced_after_it_was_hashed_is_not_scored_under_that_hash(tiny_backbone, tmp_path):
    save_file(create_tiny_open_clip(seed=4)[0].state_dict(), path := tmp_path / "latest.safetensors")
    backbone = Backbone(f"{tiny_backbone}@{path}", Runtime())
    backbone.get_cache_fields()
    save_file(create_other_weights(), path)
    with pytest.raises(CorruptFileError, match=r"latest.safetensors"):
        backbone.load_shared()


def test_loaded_weights_do_not_change_with_their_file(tiny_backbone, tmp_path):
    components = create_tiny_open_clip(seed=5)
    for name in ("latest", "copy"):
        save_file(components[0].state_dict(), tmp_path / f"{name}.safetensors")
    embed_with_adapter(Clip(f"{tiny_backbone}@{tmp_path}/latest.safetensors"), create_edge_case_images())
    with (tmp_path / "latest.safetensors").open("r+b") as file:
        file.write(save(create_other_weights()))
    assert_embeds_like(Clip(f"{tiny_backbone}@{tmp_path}/copy.safetensors"), *components)
