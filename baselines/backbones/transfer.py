"""Copies inputs to a device without waiting for the work that is queued on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Return `tensor` on `device`. Only a copy from pinned memory to a CUDA device is asynchronous."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)  # torch keeps the buffer until the copy has finished
    return tensor.to(device)


def stack_on_device(arrays: Sequence[NDArray[Any]], device: torch.device) -> Tensor:
    """Stack the uint8 `arrays` on `device`, with one copy on the host."""
    batch = torch.empty(
        len(arrays), *arrays[0].shape, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda"
    )
    np.stack(arrays, out=batch.numpy())
    return copy_to_device(batch, device)
