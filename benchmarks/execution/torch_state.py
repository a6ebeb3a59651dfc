"""Scoped changes to a user's torch modules and random generators. Nothing here imports torch."""

import gc
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from benchmarks.execution.sources import is_user_namespace
from datasets_build.utils.errors import ConceptBenchError

_HALF_PRECISIONS = {"torch.bfloat16": "bf16", "bfloat16": "bf16", "torch.float16": "fp16", "float16": "fp16"}
_ENGINE_CLASS_NAMES = ("Runtime", "BatchCache")  # they refer to every adapter and cached output of a run


class DeviceError(ConceptBenchError):
    """The torch device is unavailable or out of memory."""


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation. torch has no one exception type for all devices."""
    text = f"{type(error).__name__}: {error}"
    return any(phrase in text for phrase in ("MemoryError", "out of memory", "allocate memory"))


def find_torch_modules(adapter: object, include_globals: bool = True) -> list[Any]:
    """Return the torch modules that `adapter` refers to, at any depth of attributes, containers and closures.

    With `include_globals`, the search continues through the globals of its class's module and of the user's modules.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    visited = {id(adapter): adapter}
    frontier = [adapter]
    while frontier:
        referents = {id(value): value for value in gc.get_referents(*frontier) if gc.is_tracked(value)}
        frontier = []
        for key, value in referents.items():
            if key in visited or _is_engine_object(value):
                continue
            visited[key] = value
            if not (type(value) is dict and "__spec__" in value):
                frontier.append(value)
            elif include_globals and (is_user_namespace(value) or value.get("__name__") == type(adapter).__module__):
                frontier.append(_list_global_values(value))
    return [value for value in visited.values() if issubclass(type(value), torch.nn.Module)]


def _is_engine_object(value: object) -> bool:
    return type(value).__name__ in _ENGINE_CLASS_NAMES and type(value).__module__.startswith("benchmarks.")


def _list_global_values(namespace: dict[str, object]) -> list[object]:
    """Return the values in a module's `namespace`, except its loader and spec, which can refer to any object."""
    return [value for name, value in namespace.items() if name not in ("__loader__", "__spec__")]


@contextmanager
def use_eval_mode(modules: Iterable[Any]) -> Iterator[None]:
    """Put `modules` in eval mode for the block. In train mode, a score is random and depends on its batch."""
    training_modules = [module for module in modules if getattr(module, "training", False)]
    try:
        for module in training_modules:
            module.training = False
        yield
    finally:
        for module in training_modules:
            module.training = True


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and, if it is imported, torch after the block."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch = sys.modules.get("torch")
    gpus = range(torch.cuda.device_count()) if torch and torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus) if torch else nullcontext():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def get_torch_random_state() -> bytes | None:
    """Return the state of torch's CPU generator, or `None` if torch is not imported."""
    torch = sys.modules.get("torch")
    return bytes(torch.get_rng_state().numpy()) if torch else None


def get_half_precision(dtypes: Iterable[object]) -> str | None:
    """Return "bf16" or "fp16" if one of `dtypes`, of torch or NumPy, is that type."""
    return min(filter(None, (_HALF_PRECISIONS.get(str(dtype)) for dtype in set(dtypes))), default=None)


def get_autocast_precision() -> str | None:
    """Return the precision of the autocast block that the calling thread is in, if any."""
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    devices = filter(torch.is_autocast_enabled, ("cpu", "cuda", "xpu", "mps"))
    return get_half_precision(map(torch.get_autocast_dtype, devices))


def record_cuda_event(device: Any) -> Any:
    """Return a timing event that completes after the work now queued on the current stream of the CUDA `device`."""
    cuda = sys.modules["torch"].cuda
    event = cuda.Event(enable_timing=True, blocking=True)  # a busy wait would count as CPU time
    event.record(cuda.current_stream(device))
    return event
