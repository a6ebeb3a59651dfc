"""The hash by which an entry pins its weights."""

import hashlib
import sys
from types import ModuleType
from typing import Any

lazy import torch

from benchmarks.results.schema import AdapterRecord
from datasets_build.utils.hashing import hash_json
from submissions._tools.entry import NO_WEIGHTS
from submissions._tools.outcomes import SubmissionRejectedError


def get_weights_pin(record: AdapterRecord) -> str:
    """Return the `weights` value for `record`: the backbone's hash and, for a trained adapter, the checkpoint's."""
    checkpoint = record.training.checkpoint if record.training else None
    return "+".join(filter(None, [record.weights, checkpoint])) or NO_WEIGHTS


def add_weights_hash(record: AdapterRecord, adapter: object) -> AdapterRecord:
    """Return `record` with a hash of the torch modules of a submitter's `adapter`, unless it already has one.

    Raises `SubmissionRejectedError` if those modules are untrained.
    """
    models = _find_torch_modules(adapter)
    if not models:
        return record
    norms = [module for model in models for module in model.modules() if "Norm" in type(module).__name__]
    gains = [norm.weight for norm in norms if getattr(norm, "weight", None) is not None]
    if gains and all(bool((gain == 1).all()) for gain in gains):
        raise SubmissionRejectedError(
            "The adapter's weights are random: every normalization gain is 1. Load trained weights."
        )
    if record.weights:
        return record
    hashes = {
        hashlib.sha256(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()).hexdigest()
        for model in models
        for tensor in model.parameters()
    }
    return record.model_copy(update={"weights": hash_json(sorted(hashes))}) if hashes else record


def _find_torch_modules(adapter: object) -> list[Any]:
    """Return the torch modules among `adapter`, its instance, class and module attributes, and their members."""
    if sys.modules.get("torch") is None:  # then there are none, and importing torch is slow
        return []
    namespaces = adapter, type(adapter), sys.modules.get(type(adapter).__module__)
    attributes = [value for namespace in namespaces for value in getattr(namespace, "__dict__", {}).values()]
    candidates = [adapter, *attributes]
    for value in attributes:
        if isinstance(value, list | tuple | dict):
            candidates += value.values() if isinstance(value, dict) else value
        elif not isinstance(value, type | ModuleType):
            candidates += getattr(value, "__dict__", {}).values()
    return list({id(value): value for value in candidates if issubclass(type(value), torch.nn.Module)}.values())
