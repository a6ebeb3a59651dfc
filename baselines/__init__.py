"""The models: backbones, localizers, the adapters built on them, and their training."""

from collections.abc import Callable
from typing import Any

from datasets_build.utils.packages import extend_package_path
lazy from baselines.backbones.clip_encoder import Clip
lazy from baselines.backbones.open_clip_towers import OpenClipTowers
lazy from baselines.backbones.transformers_towers import TransformersTowers

extend_package_path(__package__)


def from_open_clip(model: Any, preprocess: Callable[..., Any], tokenizer: Callable[..., Any]) -> Clip:
    """Wrap an in-memory open_clip `model` in an adapter, which uses the model's current device and weights."""
    return Clip.from_towers(OpenClipTowers(model, preprocess, tokenizer))


def from_transformers(model: Any, processor: Any) -> Clip:
    """Wrap an in-memory transformers dual encoder in an adapter, which uses the model's current device and weights."""
    return Clip.from_towers(TransformersTowers(model, processor))
