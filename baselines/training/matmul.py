"""Matrix multiplication for training: the oneDNN kernel used for inference, with a backward pass.

oneDNN's linear layer has no autograd support. `scripts/timing/training_kernels.py` measures the speed-up.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from baselines.backbones.kernels import DTYPES, OneDnnLinear, is_onednn_faster
from benchmarks.execution.runtime import Precision


class _Linear(torch.autograd.Function):
    """`F.linear` with oneDNN in the forward and the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Return `x @ weight.T + bias`, and save `x` and `weight` for the backward pass."""
        ctx.save_for_backward(x, weight)
        with OneDnnLinear():
            return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of `x`, `weight` and `bias` that are needed, given the output's `gradients`."""
        x, weight = ctx.saved_tensors
        needs_x_grad, needs_weight_grad, needs_bias_grad = ctx.needs_input_grad
        output_grad = gradients[0].flatten(end_dim=-2)
        with OneDnnLinear():
            return (
                F.linear(output_grad, weight.T).view(x.shape) if needs_x_grad else None,
                F.linear(output_grad.T, x.flatten(end_dim=-2).T) if needs_weight_grad else None,
                output_grad.sum(dim=0) if needs_bias_grad else None,
            )


class DifferentiableOneDnn(TorchFunctionMode):
    """A torch function mode that dispatches `F.linear` to oneDNN, with gradients."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.linear and not kwargs and len(args) == 3 and args[0].dim() > 1 and args[0].numel():
            return _Linear.apply(*args)
        return func(*args, **(kwargs or {}))


def use_training_kernels(device: torch.device, precision: Precision) -> AbstractContextManager[object]:
    """Return the context for a forward pass on `device`: autocast for a half `precision`, else oneDNN if faster."""
    if precision != "fp32":
        return torch.autocast(device.type, DTYPES[precision])
    return DifferentiableOneDnn() if device.type == "cpu" and is_onednn_faster() else nullcontext()
