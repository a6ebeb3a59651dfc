"""Tiny models with random weights. They are for tests only."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
lazy import open_clip
lazy import torch
lazy import transformers
lazy from safetensors.torch import save_file

lazy from baselines.roles.detector import CATEGORIES
lazy from baselines.roles.model import RoleModel, RoleModelInfo

ROLE_ENCODER_WIDTH = 384  # that of DINOv2 small, so that the packaged role model applies
TINY_TEXT = {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2}
TINY_VISION = {
    "Tiny-ViT": {"image_size": 32, "layers": 2, "width": 32, "head_width": 16, "patch_size": 8},
    "Tiny-RN": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None},
}


def create_tiny_open_clip(architecture="Tiny-ViT", seed=0, text=None, vision=None, quick_gelu=True):
    """Return (model, preprocess, tokenizer), as open_clip's factory does. `text` and `vision` override the configs."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        vision = TINY_VISION[architecture] | (vision or {})
        model = open_clip.CLIP(16, vision, TINY_TEXT | (text or {}), quick_gelu=quick_gelu)
        with torch.no_grad():  # biases and the last norm of a ResNet block start at zero, which would hide bugs
            for parameter in model.parameters():
                if parameter.dim() == 1:
                    parameter.add_(0.1 * torch.randn_like(parameter))
    return model, open_clip.image_transform(32, is_train=False), open_clip.tokenize


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """Register a tiny architecture with open_clip, and return its spec. Like OpenAI's, its weights need QuickGELU."""
    for architecture, vision in TINY_VISION.items():
        path = tmp_path_factory.mktemp("weights") / "model.safetensors"
        save_file(create_tiny_open_clip(architecture)[0].state_dict(), path)
        open_clip.factory._MODEL_CONFIGS[architecture] = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": TINY_TEXT}
        open_clip.pretrained._PRETRAINED[architecture] = {"random": {"file": str(path), "quick_gelu": True}}
    return "Tiny-ViT:random"


def save_tiny_detr(directory):
    """Save a detector of people and animals, with its processor."""
    backbone = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = transformers.DetrConfig(
        backbone_config=backbone,
        d_model=8,
        num_queries=4,
        init_std=0.5,
        id2label=dict(enumerate(CATEGORIES)),
        label2id={category: index for index, category in enumerate(CATEGORIES)},
        **{f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()},
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        transformers.DetrForObjectDetection(config).save_pretrained(directory)
    transformers.DetrImageProcessor().save_pretrained(directory)
    return directory


def save_tiny_dinov2(directory):
    """Save a one-layer DINOv2, with its processor."""
    config = transformers.Dinov2Config(hidden_size=ROLE_ENCODER_WIDTH, num_hidden_layers=1, mlp_ratio=1)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        transformers.Dinov2Model(config).save_pretrained(directory)
    transformers.BitImageProcessor().save_pretrained(directory)
    return directory


def save_tiny_role_model(directory):
    """Save a role model whose weights are all 1, with its detector and encoder. Return its path."""
    detector, encoder = save_tiny_detr(directory / "detector"), save_tiny_dinov2(directory / "encoder")
    info = RoleModelInfo(detector=str(detector), encoder=str(encoder), verbs=("feed",))
    RoleModel(info, np.ones((2, 10 * ROLE_ENCODER_WIDTH), np.float32)).write(directory / "roles.safetensors")
    return directory / "roles.safetensors"


def save_tiny_transformers_model(model_type, directory):
    """Save a "clip", "siglip", "owlvit" or "clipseg" model with its processor. Its tokens are single letters."""
    letters = [chr(code) for code in range(33, 127)]
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    with TemporaryDirectory() as temporary_directory:
        Path(temporary_directory, "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
        Path(temporary_directory, "merges.txt").write_text("#version: 0.2\n")
        tokenizer = transformers.CLIPTokenizerFast.from_pretrained(temporary_directory, model_max_length=64)
    tower = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    special = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1, "pad_token_id": len(tokens) - 1}
    towers = {
        "text_config": tower | special | {"vocab_size": len(tokens), "max_position_embeddings": 64},
        "vision_config": tower | {"image_size": 32, "patch_size": 8},
    }
    image_options = {"size": {"height": 32, "width": 32}, "do_center_crop": False}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        if model_type == "clip":
            model = transformers.CLIPModel(transformers.CLIPConfig(**towers, projection_dim=16))
            processor = transformers.CLIPProcessor(transformers.CLIPImageProcessor(**image_options), tokenizer)
        elif model_type == "siglip":
            model = transformers.SiglipModel(transformers.SiglipConfig(**towers))
            tokenizer.model_input_names = ["input_ids"]
            processor = transformers.SiglipProcessor(transformers.SiglipImageProcessor(**image_options), tokenizer)
        elif model_type == "owlvit":
            model = transformers.OwlViTForObjectDetection(transformers.OwlViTConfig(**towers, projection_dim=32))
            for head in (model.box_head, model.class_head):  # the default initialisation saturates every box and score
                for parameter in head.parameters():
                    torch.nn.init.normal_(parameter, std=0.05)
            processor = transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(**image_options), tokenizer)
        else:
            config = transformers.CLIPSegConfig(**towers, projection_dim=16, extract_layers=[0, 1], reduce_dim=16)
            model = transformers.CLIPSegForImageSegmentation(config)
            processor = transformers.CLIPSegProcessor(transformers.ViTImageProcessor(**image_options), tokenizer)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory
