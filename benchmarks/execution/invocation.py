"""Calls a model on one batch, and converts and validates its return value."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.adapter import AdapterError, AdapterOutputError, Flagged
from benchmarks.execution.batching import BatchFunction
from benchmarks.execution.torch_state import (
    DeviceError,
    find_torch_modules,
    get_autocast_precision,
    get_half_precision,
    get_torch_random_state,
    is_out_of_memory,
    record_cuda_event,
    use_eval_mode,
)


@dataclass(frozen=True, slots=True)
class Output:
    """The output of one call. `device` and `half_precision` are `None` unless the model's tensors show them."""

    buffer: NDArray[np.float32]  # (input count, width); a CUDA stream may still be writing it, so read `values`
    flags: Mapping[str, NDArray[np.bool_]]
    device: str | None
    half_precision: str | None
    is_from_accelerator: bool
    call_seconds: float  # the wall time until the call returned
    cuda_events: tuple[Any, Any] | None  # recorded before the call, and after the copy to `buffer`
    tokens: Mapping[str, int]  # see `Flagged`

    @property
    def is_ready(self) -> bool:
        """Whether `values` and `seconds` can be read without waiting."""
        return self.cuda_events is None or bool(self.cuda_events[1].query())

    @property
    def values(self) -> NDArray[np.float32]:
        """The array of shape (input count, width). Reading it waits for the device."""
        if self.cuda_events is None:
            return self.buffer
        self.cuda_events[1].synchronize()
        return self.buffer.copy()  # a cache must not hold on to pinned memory

    @property
    def seconds(self) -> float:
        """The time from the start of the call's work to its end. Reading it waits for the device."""
        if self.cuda_events is None:
            return self.call_seconds
        start_event, end_event = self.cuda_events
        end_event.synchronize()
        return float(start_event.elapsed_time(end_event)) / 1000


class ModelCaller:
    """Calls one batch function without gradients. The torch modules of `user_adapter`, if given, run in eval mode."""

    def __init__(self, label: str, user_adapter: object | None) -> None:
        self._label = label
        self._user_adapter = user_adapter
        self._max_batch_size = sys.maxsize
        self._modules: list[Any] | None = None
        self._weights: list[Any] = []
        self._cuda_device: Any = None  # that of the last output, if it was a CUDA tensor

    def submit(self, compute: BatchFunction, inputs: Sequence[Any]) -> list[Output]:
        """Return the outputs of `compute` on consecutive parts of `inputs`, without waiting for a CUDA device.

        There is one part until the device runs out of memory. Each such error halves the size of the parts.
        """
        if len(inputs) <= self._max_batch_size:
            try:
                return [self._call_once(compute, inputs)]
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(inputs) == 1:
                    raise DeviceError(
                        "The device is out of memory, even for one input. Try --precision bf16 or --device cpu. "
                        "With vqascore or language-prior, --set device_map=auto uses all GPUs."
                    ) from error
                self._max_batch_size = len(inputs) // 2
        batches = batched(inputs, self._max_batch_size, strict=False)
        return [output for batch in batches for output in self.submit(compute, list(batch))]

    def _call_in_eval_mode(self, compute: BatchFunction, inputs: Sequence[Any]) -> object:
        """Return `compute(inputs)`. Repeat the call if it created modules, since those ran in train mode."""
        if self._user_adapter is None:
            return _call_without_gradients(compute, inputs)
        is_first_call = self._modules is None
        modules = find_torch_modules(self._user_adapter) if self._modules is None else self._modules
        random_state = get_torch_random_state()
        with use_eval_mode(modules):
            output = _call_without_gradients(compute, inputs)
            # Initialising weights advances the generator, so this also detects a model that a later call loads.
            if not is_first_call and get_torch_random_state() == random_state:
                return output
            self._modules = find_torch_modules(self._user_adapter)
            self._weights = _list_weights(self._user_adapter)
            training_modules = [module for module in self._modules if getattr(module, "training", False)]
            if not training_modules:
                return output
            if any(getattr(module, "track_running_stats", False) for module in training_modules):
                raise AdapterError(
                    "The adapter created a batch norm layer and ran it in train mode, which changed its "
                    "statistics. Call `.eval()` on the model where it is created."
                )
            with use_eval_mode(training_modules):
                return _call_without_gradients(compute, inputs)

    def _call_once(self, compute: BatchFunction, inputs: Sequence[Any]) -> Output:
        """Call `compute(inputs)`, check the shape of its return value and copy it, since the adapter may reuse it."""
        start_time = time.perf_counter()
        start_event = None if self._cuda_device is None else record_cuda_event(self._cuda_device)
        output = self._call_in_eval_mode(compute, inputs)
        values, flags = (output.values, output.flags) if isinstance(output, Flagged) else (output, {})
        dtypes = [getattr(values, "dtype", None), *(weight.dtype for weight in self._weights)]
        autocast_precision = None if self._user_adapter is None else get_autocast_precision()
        tensor_device = getattr(values, "device", None)
        device_type = getattr(tensor_device, "type", "cpu")
        # The first output on a device has no start event, so it is copied synchronously and timed on the host.
        is_deferred = start_event is not None and tensor_device == self._cuda_device
        self._cuda_device = tensor_device if device_type == "cuda" else None
        buffer = _convert_values(values, len(inputs), self._label, is_deferred)
        return Output(
            buffer,
            flags={name: _convert_flag(name, flag, len(inputs)) for name, flag in flags.items()},
            device="+".join(sorted(map(str, {weight.device for weight in self._weights}))) or None,
            half_precision=get_half_precision(dtypes) or autocast_precision,
            is_from_accelerator=device_type != "cpu",
            call_seconds=time.perf_counter() - start_time,
            cuda_events=(start_event, record_cuda_event(tensor_device)) if is_deferred else None,
            tokens=output.tokens if isinstance(output, Flagged) else {},
        )


def _call_without_gradients(compute: BatchFunction, inputs: Sequence[Any]) -> object:
    """Return `compute(inputs)`, under `torch.no_grad` if torch is imported."""
    torch = sys.modules.get("torch")
    with torch.no_grad() if torch else nullcontext():
        return compute(inputs)


def _list_weights(adapter: object) -> list[Any]:
    """Return the parameters of the torch modules that `adapter` holds, not counting those in global variables."""
    modules = find_torch_modules(adapter, include_globals=False)
    return [weight for module in modules for weight in module.parameters(recurse=False)]


def _convert_values(values: Any, input_count: int, label: str, is_deferred: bool) -> NDArray[np.float32]:
    """Copy `values` to a host array of shape (input_count, width). The width is 1 if `label` is "pairs".

    If `is_deferred`, the copy is only queued on the CUDA stream, ahead of any later call that overwrites `values`.
    """
    is_scalar = label == "pairs"
    expected_shape = f"({input_count},)" if is_scalar else f"({input_count}, width)"
    try:
        if is_deferred:  # torch allocates pinned memory for a non-blocking copy; a contiguous one reshapes as a view
            array: NDArray[np.float32] = values.detach().float().contiguous().to("cpu", non_blocking=True).numpy()
        else:
            array = np.array(values.detach().float().cpu().numpy() if hasattr(values, "detach") else values, np.float32)
    except (TypeError, ValueError) as error:
        raise AdapterOutputError(
            f"The adapter returned a {type(values).__name__} for {input_count} {label}; "
            f"expected numbers of shape {expected_shape}."
        ) from error
    has_wrong_size = array.size != input_count if is_scalar else array.size == 0
    if array.ndim not in (1, 2) or len(array) != input_count or has_wrong_size:
        raise AdapterOutputError(
            f"The adapter returned shape {array.shape} for {input_count} {label}; expected {expected_shape}."
        )
    return array.reshape(input_count, -1)


def _convert_flag(name: str, flag: object, input_count: int) -> NDArray[np.bool_]:
    """Copy the flag `name` to a boolean array of shape (input_count,)."""
    array = np.asarray(flag, bool).copy()
    if array.shape != (input_count,):
        raise AdapterOutputError(f"The flag {name!r} has shape {array.shape}; expected ({input_count},).")
    return array
