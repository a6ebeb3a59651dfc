"""Loads each pretrained model once per process, and converts loading errors. Importing it does not import torch."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from cachetools import LRUCache

from baselines.backbones.integrity import hash_weights, verify_unmodified
from baselines.backbones.weights import resolve_model_directory
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.torch_state import is_out_of_memory
from datasets_build.utils.errors import ConceptBenchError, InvalidArgumentError, convert_import_errors

type DeviceMap = Literal["auto"]
type Role = Literal["backbone", "detector", "generative", "localizer", "regions"]

# Each role has its own capacity, so that the models of one adapter never evict each other.
# An adapter can use two backbones: the scored one and the dense localizer's.
_MODELS_BY_ROLE: dict[Role, LRUCache[Hashable, Any]] = {
    "backbone": LRUCache(2),
    "detector": LRUCache(1),
    "generative": LRUCache(1),
    "localizer": LRUCache(1),
    "regions": LRUCache(1),
}
_lock = threading.Lock()


class ModelLoadError(ConceptBenchError):
    """A model library raised while it loaded a model."""


class ModelMemoryError(ModelLoadError):
    """A model's weights do not fit in the memory of its device."""


def load_cached_model[T](role: Role, key: Hashable, load: Callable[[], T]) -> T:
    """Return the model cached under `key`. On a miss, evict before calling `load`, to bound peak memory."""
    with _lock:
        models = _MODELS_BY_ROLE[role]
        if key not in models:
            if len(models) == models.maxsize:
                models.popitem()
            models[key] = load()
        model: T = models[key]
        return model


def list_cached_models(role: Role) -> list[tuple[Any, Any]]:
    """Return the (key, model) pairs of `role`."""
    with _lock:
        return list(_MODELS_BY_ROLE[role].items())


@contextmanager
def convert_loading_errors(model_name: str) -> Iterator[None]:
    """Raise `ModelLoadError` for any exception of the block. Libraries raise many types for a damaged file."""
    try:
        with convert_import_errors():
            yield
    except ConceptBenchError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        if is_out_of_memory(error):
            raise ModelMemoryError(
                f"{model_name} does not fit in memory: {reason}. Try --precision bf16 or another --device. With "
                "vqascore or language-prior, --set device_map=auto uses all GPUs. "
                "--adapter openai scores a served model."
            ) from error
        raise ModelLoadError(f"{model_name} cannot be loaded: {reason}. Check the name and its files.") from error


class PretrainedModel:
    """A transformers model, named by a directory or by REPOSITORY[@REVISION]. Each member is evaluated on first use.

    A `device_map` replaces the device of `runtime`.
    """

    def __init__(self, name: str, runtime: Runtime, device_map: DeviceMap | None = None) -> None:
        if device_map and runtime.distributed.world_size > 1:
            raise InvalidArgumentError(f"device_map={device_map} uses all GPUs in one process. Run without torchrun.")
        if device_map and runtime.requested_device not in (None, "cuda", "xpu"):
            raise InvalidArgumentError(
                f"device_map={device_map} uses all visible GPUs, so it conflicts with --device "
                f"{runtime.requested_device}. Select the GPUs with CUDA_VISIBLE_DEVICES."
            )
        self._device_map = device_map
        self._name = name
        self._runtime = runtime

    @cached_property
    def directory(self) -> Path:
        """The model directory, which is downloaded on first use if it is not on disk."""
        return resolve_model_directory(self._name, self._runtime)

    @cached_property
    def weights(self) -> str:
        """The hash of the model's files."""
        return hash_weights(self.directory)

    def load[T](self, role: Role, loader: Callable[..., T], *options: Hashable) -> T:
        """Return `loader(directory, device or device map, precision, *options)`, from the model cache if possible."""
        device = self._runtime.device  # the result records the device only if it is read
        arguments = (self.directory, self._device_map or device, self._runtime.precision, *options)

        def load_verified() -> T:
            with verify_unmodified(self.directory, self.weights), convert_loading_errors(self._name):
                return loader(*arguments)

        return load_cached_model(role, (self.weights, loader, arguments), load_verified)
