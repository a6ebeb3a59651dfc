"""Extracts a model's state dict from a checkpoint, however it is nested or prefixed."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from baselines.backbones.tensor_files import SAVE_WEIGHTS_CALL
from datasets_build.utils.errors import InvalidFileError

type StateDict = dict[str, Tensor]

# torch's wrapper modules add these to a key, around the model or any submodule.
_WRAPPER_PATTERN = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_OPTIONAL_KEY_SUFFIXES = ("logit_bias", "num_batches_tracked")  # these do not affect a cosine
_MAX_NESTING_DEPTH = 8  # a pickled dict can contain itself


def extract_state_dict(
    checkpoint: Any, model: nn.Module, path: Path, convert_keys: Callable[[StateDict], StateDict]
) -> StateDict:
    """Return the weights for `model` from `checkpoint`, the contents of `path`. Raise if any is missing or unused.

    `convert_keys` renames the keys of an older layout.
    """
    model_state = model.state_dict()
    model_keys = {_WRAPPER_PATTERN.sub("", key): key for key in model_state}
    tensor_dicts = dict(_iter_tensor_dicts(checkpoint))
    candidates = _find_candidates(tensor_dicts, model_keys)
    if not candidates:
        contents = _format_names([f"{location}{key}" for location, tensors in tensor_dicts.items() for key in tensors])
        raise InvalidFileError(
            f"{path} has none of this model's weights, such as {next(iter(model_state))}. It contains "
            f"{contents or 'no dict of tensors'}. Check the architecture, "
            f"and save the weights with {SAVE_WEIGHTS_CALL}."
        )
    copies = [_select_by_prefix(tensor_dicts[location], prefix) for location, prefix in candidates]
    if not all(_are_state_dicts_equal(copies[0], copy) for copy in copies[1:]):
        locations = _format_names([repr(location + prefix) for location, prefix in candidates])
        raise InvalidFileError(
            f"{path} contains several models, under {locations}. Save the one to score with {SAVE_WEIGHTS_CALL}."
        )

    location, prefix = candidates[0]
    state = {model_keys.get(key, key): tensor for key, tensor in convert_keys(copies[0]).items()}
    prefixes = tuple(other_prefix for other_location, other_prefix in candidates if other_location == location)
    siblings = {key: tensor for key, tensor in tensor_dicts[location].items() if not key.startswith(prefixes)}
    _validate_keys(state, siblings, model, f"{path} (under {location}{prefix})" if location or prefix else str(path))
    return {key: _match_scalar_shape(state.get(key, default), default) for key, default in model_state.items()}


def _iter_tensor_dicts(value: Any, location: str = "") -> Iterator[tuple[str, StateDict]]:
    """Yield the location (as in `run/net/`) and the tensors of each mapping that is nested in `value`."""
    if isinstance(value, Mapping) and location.count("/") < _MAX_NESTING_DEPTH:
        tensors = {_WRAPPER_PATTERN.sub("", str(key)): item for key, item in value.items() if isinstance(item, Tensor)}
        if tensors:
            yield location, tensors
        for key, item in value.items():
            yield from _iter_tensor_dicts(item, f"{location}{key}/")


def _find_candidates(tensor_dicts: dict[str, StateDict], model_keys: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the (location, key prefix) pairs of `tensor_dicts` under which the most of `model_keys` occur."""
    match_counts = Counter(
        (location, key[:start])
        for location, tensors in tensor_dicts.items()
        for key in tensors
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in model_keys
    )
    max_count = max(match_counts.values(), default=0)
    candidates = [candidate for candidate, count in match_counts.items() if count == max_count]
    # In a tie, prefer the dict that open_clip would load.
    return [(location, prefix) for location, prefix in candidates if location == "state_dict/"] or candidates


def _select_by_prefix(tensors: StateDict, prefix: str) -> StateDict:
    """Return the `tensors` whose key starts with `prefix`, with the prefix removed."""
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _are_state_dicts_equal(first: StateDict, second: StateDict) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def _match_scalar_shape(tensor: Tensor, expected: Tensor) -> Tensor:
    """Reshape `tensor` like `expected` if both have one element. A scalar is saved with the shape () or (1,)."""
    return tensor.reshape(expected.shape) if tensor.numel() == expected.numel() == 1 else tensor


def _validate_keys(state: StateDict, siblings: StateDict, model: nn.Module, source: str) -> None:
    """Raise if `state` lacks a weight of `model`, or if `state` or `siblings` has one that `model` would not use."""
    model_state = model.state_dict()
    if missing_keys := [key for key in model_state if key not in state and not key.endswith(_OPTIONAL_KEY_SUFFIXES)]:
        raise InvalidFileError(
            f"{source} lacks {len(missing_keys)} of the model's {len(model_state)} weights: "
            f"{_format_names(missing_keys)}. Check the architecture, and save the full model's state_dict."
        )
    known_keys = model_state.keys() | dict(model.named_buffers()).keys()
    extra = siblings | {key: tensor for key, tensor in state.items() if key not in known_keys}
    if unused_keys := [key for key, tensor in extra.items() if tensor.is_floating_point() and tensor.numel() > 1]:
        raise InvalidFileError(
            f"{source} has weights that the model does not use: {_format_names(unused_keys)}. Merge them into the "
            "model's, save without them, or score the model in memory with baselines.from_open_clip."
        )


def _format_names(names: list[str]) -> str:
    """Join the first three `names`, and count the others."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
