"""Times a forward and backward pass of one text block of ViT-B-32, with torch's default kernel and with oneDNN's.

python -m scripts.timing.training_kernels
"""

import time
from contextlib import nullcontext

import torch
from open_clip.transformer import ResidualAttentionBlock

from baselines.training.matmul import DifferentiableOneDnn


def measure_cpu_seconds(kernel_context, block, tokens):
    """Return the CPU time of one forward pass of `block` inside `kernel_context()`, and its backward pass."""
    start_time = time.process_time()
    with kernel_context():
        loss = block(tokens).sum()
    loss.backward()
    return time.process_time() - start_time


if __name__ == "__main__":
    block = ResidualAttentionBlock(512, 8)
    tokens = torch.randn(32, 24, 512)
    for name, kernel_context in {"torch": nullcontext, "oneDNN": DifferentiableOneDnn}.items():
        seconds = min(measure_cpu_seconds(kernel_context, block, tokens) for _ in range(8))
        print(f"{name}: {1000 * seconds:.0f} ms of CPU")
