"""Runs the blocks of a pre-norm transformer, and skips the work in the last block that a pooled output does not use."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

CPU_CHUNK_TOKEN_COUNT = 2048  # the activations of about this many tokens stay in a CPU's cache


class Block(NamedTuple):
    """One transformer block, independent of its library."""

    norm: Callable[[Tensor], Tensor]
    attend: Callable[[Tensor, Tensor | None, Tensor | None], Tensor]  # queries, context (None: the queries), mask
    add_mlp: Callable[[Tensor], Tensor]  # may overwrite its input


def run_blocks(blocks: Sequence[Block], x: Tensor, attention_mask: Tensor | None = None) -> Tensor:
    """Apply `blocks` to `x`, (batch, length, width).

    `attention_mask` is (batch, 1, length, length), and true where the row's token attends to the column's.
    """
    for block in blocks:
        x = block.add_mlp(x + block.attend(block.norm(x), None, attention_mask))
    return x


def run_blocks_pooled(
    blocks: Sequence[Block], x: Tensor, pooled_indices: Tensor, attention_mask: Tensor | None = None
) -> Tensor:
    """Apply `blocks` to `x`, and return only the tokens at `pooled_indices`, (batch, count): (batch, count, width)."""
    x = run_blocks(blocks[:-1], x, attention_mask)
    # In the last block, only the pooled tokens need a query and an MLP.
    last_block = blocks[-1]
    index = (torch.arange(len(x), device=x.device)[:, None], pooled_indices)
    context = last_block.norm(x)
    pooled_mask = None if attention_mask is None else attention_mask[:, 0][index][:, None]
    return last_block.add_mlp(x[index] + last_block.attend(context[index], context, pooled_mask))


def split_batch(batch: Tensor, sequence_length: int) -> Sequence[Tensor]:
    """Split `batch` into chunks that fit a CPU's cache, given its `sequence_length`. Other devices get one chunk."""
    return torch.split(batch, max(1, CPU_CHUNK_TOKEN_COUNT // sequence_length)) if batch.is_cpu else [batch]
