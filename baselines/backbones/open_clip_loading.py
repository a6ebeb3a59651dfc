"""Creates an open_clip model and loads a weights file into it."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import torch
from cachetools import LRUCache
from open_clip.transform import PreprocessCfg, image_transform_v2

from baselines.backbones.checkpoints import StateDict, extract_state_dict
from baselines.backbones.kernels import SkipInit
from baselines.backbones.library_logging import silence_logger
from baselines.backbones.open_clip_settings import OpenClipSettings
from baselines.backbones.open_clip_towers import OpenClipTowers
from baselines.backbones.spec import BackboneSpec
from baselines.backbones.tensor_files import read_tensors
from baselines.backbones.towers import require_vocabulary
from datasets_build.utils.errors import InvalidFileError

_tokenizer_by_key: LRUCache[str, Any] = LRUCache(2)


def load_towers(
    spec: BackboneSpec, directory: Path | None, settings: OpenClipSettings, path: Path, device: str, tokenizer_key: str
) -> OpenClipTowers:
    """Load the weights file `path` onto `device`. The architecture is that in `directory`, or else that of `spec`.

    Models with equal `tokenizer_key` share a tokenizer, and so its cached tokens.
    """
    architecture = f"local-dir:{directory}" if directory else spec.base.partition(":")[0]
    model = _create_uninitialised_model(architecture, settings)
    if path.suffix == ".npz" and not spec.checkpoint:  # a few tags publish big_vision's arrays
        open_clip.load_checkpoint(model, str(path))
    else:
        state = extract_state_dict(read_tensors(path), model, path, partial(_convert_legacy_keys, model=model))
        _validate_shapes(state, model, path)
        for parameter in model.parameters():  # so that the weights are copied from the file straight to the device
            parameter.data = torch.empty_like(parameter, device=device)
        model.load_state_dict(state)  # copies the tensors, so that the model does not change with the file
    # open_clip reads hf-hub: from the main branch, so a commit takes its tokenizer from the snapshot directory.
    tokenizer_name = f"hf-hub:{spec.base}" if spec.scheme == "hf-hub" and not spec.commit else architecture
    if tokenizer_key not in _tokenizer_by_key:
        _tokenizer_by_key[tokenizer_key] = open_clip.get_tokenizer(tokenizer_name, settings.context_length)
    tokenizer = _tokenizer_by_key[tokenizer_key]
    if isinstance(tokenizer, open_clip.tokenizer.HFTokenizer):
        require_vocabulary(tokenizer.tokenizer)
    transform = image_transform_v2(PreprocessCfg(**model.visual.preprocess_cfg), is_train=False)
    return OpenClipTowers(model, transform, tokenizer, is_mutable=False)


def _create_uninitialised_model(architecture: str, settings: OpenClipSettings) -> Any:
    """Create `architecture` with `settings`, without initialising or loading its weights."""
    preprocess = settings.preprocess | ({"size": settings.image_size} if settings.image_size else {})
    with silence_logger("open_clip.factory"), SkipInit():  # open_clip would warn about random weights
        return open_clip.create_model(
            architecture,
            load_weights=False,
            pretrained_text=False,
            quick_gelu=settings.quick_gelu,
            force_image_size=settings.image_size,
            force_context_length=settings.context_length,
            force_preprocess_cfg=preprocess,
        )


def _convert_legacy_keys(state: StateDict, model: Any) -> StateDict:
    """Convert `state` from an older or third-party layout to the layout of `model`."""
    state = open_clip.convert.convert_state_dict(model, state)
    state = open_clip.naflex_convert.convert_naflex_state_dict(model, state)
    if "positional_embedding" in state and not hasattr(model, "positional_embedding"):
        state = open_clip.model.convert_to_custom_text_state_dict(state)
    return state


def _validate_shapes(state: StateDict, model: Any, path: Path) -> None:
    """Raise if a tensor of `state` has another shape than in `model`.

    open_clip would resize position embeddings to fit, and so score a model that was never trained.
    """
    for key, expected in model.state_dict().items():
        actual = state[key]
        if actual.shape == expected.shape:
            continue
        advice = "Check the architecture."
        if key.endswith(("positional_embedding", "pos_embed")) and actual.shape[-1] == expected.shape[-1]:
            advice = _suggest_size_option(key, actual.shape[-2], expected.shape[-2], model)
        raise InvalidFileError(
            f"{path}: {key} has the shape {tuple(actual.shape)}; expected {tuple(expected.shape)}. {advice}"
        )


def _suggest_size_option(key: str, actual_length: int, expected_length: int, model: Any) -> str:
    """Return advice on the spec option with which the position embedding `key` has `actual_length` positions."""
    if not key.startswith("visual."):
        return (
            f"That fits texts of {actual_length} tokens, not {expected_length}. Give BASE+{actual_length}tokens@FILE."
        )
    size = model.visual.image_size
    size = size if isinstance(size, int) else size[0]
    trained_size = size * math.isqrt(actual_length) // math.isqrt(expected_length)
    return f"That fits images of {trained_size} pixels, not {size}. Give BASE+{trained_size}px@FILE."
