"""Verifies a fast path against the model's reference forward pass, on the inputs of the run."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from benchmarks.execution.torch_state import is_out_of_memory
from datasets_build.utils.log import logger

type BatchFunction[T] = Callable[[Sequence[T]], Tensor]  # returns one row for each input

VERIFIED_INPUT_COUNT = 2
RELATIVE_TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}  # of a row's L2 norm


class FastPath:
    """Chooses between a fast function and its reference. The first mismatch disables the fast one permanently.

    Only the first inputs are verified, unless `verify_every_batch` is set for a model that can change between calls.
    """

    def __init__(self, label: str, verify_every_batch: bool = False) -> None:
        self.is_enabled = True
        self._label = label
        self._verify_every_batch = verify_every_batch
        self._verified_count = 0

    def __call__[T](self, inputs: Sequence[T], fast: BatchFunction[T], reference: BatchFunction[T]) -> Tensor:
        """Return `fast(inputs)`, or `reference(inputs)` if `fast` has raised or differed during verification."""
        if not self.is_enabled:
            return reference(inputs)
        if self._verified_count >= VERIFIED_INPUT_COUNT and not self._verify_every_batch:
            return fast(inputs)
        # Later inputs are the stricter test, since they may share work with those before them.
        sample_indices = sorted({len(inputs) // 2 - 1 if len(inputs) > 1 else 0, len(inputs) - 1})
        with torch.no_grad():
            expected = reference([inputs[index] for index in sample_indices])
        try:
            outputs = fast(inputs)
            if are_outputs_close(outputs[sample_indices], expected):
                self._verified_count += len(sample_indices)
                return outputs
            reason = "returns different values"
        except Exception as error:  # `reference` accepted these inputs, so the error is specific to `fast`
            if is_out_of_memory(error):
                raise
            reason = f"raises {type(error).__name__}"
        self.is_enabled = False
        logger.warning(f"The fast path for {self._label} {reason}, so the model's standard forward pass is used.")
        return reference(inputs)

    def verify[T](self, probe_inputs: Sequence[T], fast: BatchFunction[T], reference: BatchFunction[T]) -> bool:
        """Verify `fast` on a pair of `probe_inputs`, unless that is already decided. Return whether it is enabled."""
        if self.is_enabled and self._verified_count < VERIFIED_INPUT_COUNT:
            self(probe_inputs, fast, reference)
        return self.is_enabled


def are_outputs_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether each row of `actual` equals that of `expected`, within the tolerance of the active precision."""
    if actual.shape != expected.shape:
        return False
    device = expected.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else expected.dtype
    tolerance = RELATIVE_TOLERANCES.get(dtype, RELATIVE_TOLERANCES[torch.float32])
    actual_rows, expected_rows = (rows.detach().float().cpu().reshape(len(rows), -1) for rows in (actual, expected))
    return bool(((actual_rows - expected_rows).norm(dim=1) <= tolerance * expected_rows.norm(dim=1)).all())


def is_patched(model: nn.Module) -> bool:
    """Return whether a submodule of `model` has a hook or a replaced method.

    A patch may affect only rare inputs, which verification would miss.
    """
    return any(
        module._forward_hooks
        or module._forward_pre_hooks
        or any(callable(value) and callable(getattr(type(module), name, None)) for name, value in vars(module).items())
        for module in model.modules()
    )
