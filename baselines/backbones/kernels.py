"""Inference settings for any torch model: its mode, its precision, and the fastest exact matrix product."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from benchmarks.execution.runtime import Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def apply_onednn_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    """Compute `F.linear` with oneDNN. With `gelu`, fuse GELU's tanh approximation into it."""
    activation, algorithm = ("gelu", "tanh") if gelu else ("none", "")
    output: Tensor = torch.ops.mkldnn._linear_pointwise(input, weight, bias, activation, [], algorithm)
    return output


@cache
def is_onednn_faster() -> bool:
    """Return whether oneDNN's fp32 matrix product is faster than torch's default BLAS on this CPU.

    It is measured, since the default BLAS reaches only half the speed on some processors.
    """
    if not (torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")):  # type: ignore[no-untyped-call]
        return False
    operand = torch.ones(512, 512)

    def measure_seconds(linear: Callable[[Tensor, Tensor], Tensor]) -> float:
        """Return the thread CPU time of one call of `linear`."""
        start_time = time.thread_time()
        linear(operand, operand)
        return time.thread_time() - start_time

    timings = [(measure_seconds(F.linear), measure_seconds(apply_onednn_linear)) for _ in range(6)]
    default_seconds, onednn_seconds = zip(*timings, strict=True)
    return bool(1.1 * min(onednn_seconds) < min(default_seconds))


def apply_linear_gelu(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.linear` and GELU's tanh approximation without gradients, fused by oneDNN if that is faster."""
    if _are_plain_fp32(input, weight) and not torch.is_autocast_enabled("cpu") and is_onednn_faster():
        return apply_onednn_linear(input, weight, bias, gelu=True)
    return F.gelu(F.linear(input, weight, bias), approximate="tanh")


def _are_plain_fp32(*tensors: Tensor | None) -> bool:
    """Return whether each of `tensors` is `None` or an fp32 CPU tensor that is not of a subclass."""
    return all(
        tensor is None or (type(tensor) in (Tensor, nn.Parameter) and tensor.dtype is torch.float32 and tensor.is_cpu)
        for tensor in tensors
    )


class OneDnnLinear(TorchFunctionMode):
    """Dispatches fp32 linear layers on the CPU to oneDNN, in any architecture and without modifying the model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Call `func`, or its oneDNN equivalent if it is a supported `F.linear` call."""
        if func is F.linear and not kwargs and args[0].dim() > 1 and args[1].dim() == 2 and _are_plain_fp32(*args):
            return apply_onednn_linear(*args)
        return func(*args, **(kwargs or {}))


class SkipInit(TorchFunctionMode):
    """Leaves parameters uninitialised, for a model whose every weight is about to be loaded."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Call `func`, unless it randomly initialises a parameter."""
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_", "trunc_normal_", "erfinv_"):
            target = args[0] if args else kwargs["tensor"]
            if isinstance(target, nn.Parameter):
                return target
        return func(*args, **(kwargs or {}))


def get_execution_device(model: nn.Module) -> torch.device:
    """Return the device for the inputs of `model`: that of its first parameter that is not offloaded."""
    return next(parameter.device for parameter in model.parameters() if not parameter.is_meta)


@contextmanager
def inference_context(model: nn.Module, precision: Precision) -> Iterator[None]:
    """Run the block with `model` in eval mode, at `precision` and without gradients. Restore all settings after it."""
    device = get_execution_device(model).type
    with ExitStack() as stack:
        for module in model.modules():
            if module.training:
                module.training = False
                stack.callback(setattr, module, "training", True)
        stack.enter_context(torch.no_grad())
        is_reduced = precision != "fp32"
        stack.enter_context(torch.autocast(device, DTYPES[precision] if is_reduced else None, enabled=is_reduced))
        stack.enter_context(_disable_tf32())
        if device == "cpu" and not is_reduced and is_onednn_faster():
            stack.enter_context(OneDnnLinear())
        yield


@contextmanager
def _disable_tf32() -> Iterator[None]:
    """Disable TF32, which is cuDNN's default and common in training, during the block.

    torch has two sets of flags for it, and raises on reading the older while the two disagree, so both are set.
    """
    cudnn: Any = torch.backends.cudnn
    mkldnn: Any = torch.backends.mkldnn
    backends = (torch.backends.cuda.matmul, mkldnn.matmul, cudnn.conv, cudnn.rnn)
    with ExitStack() as stack:
        # A public getter resolves an inherited value, which writing it back would pin. This private snapshot does not.
        if get_state := getattr(torch.backends, "_get_fp32_precision_state", None):
            stack.callback(torch.backends._set_fp32_precision_state, get_state())
        for backend in backends:
            stack.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            stack.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield


class Float32Linear(nn.Linear):
    """An output layer that ignores autocast. Half-precision logits have 8 or 11 bits, so close captions would tie."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__(layer.in_features, layer.out_features, bias=False, device="meta")
        self.weight = nn.Parameter(layer.weight.detach().float())
        if layer.bias is not None:
            self.bias = nn.Parameter(layer.bias.detach().float())

    def forward(self, input: Tensor) -> Tensor:
        """Apply the linear layer to `input` in fp32. Under a device map, `input` may be on another device."""
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.device, torch.float32))


def cast_linear_weights(model: nn.Module, precision: Precision) -> None:
    """Cast the weights of the linear layers of `model` to `precision`, which autocast would repeat for every batch."""
    for module in model.modules():
        weight = module.weight if isinstance(module, nn.Linear) else getattr(module, "in_proj_weight", None)
        if weight is not None and not isinstance(module, Float32Linear):
            weight.data = weight.data.to(DTYPES[precision])
