"""The fast path for transformers' SigLIP. Its text tower attends to its padding, so no padding can be skipped."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
lazy import transformers

from baselines.backbones.kernels import apply_linear_gelu
from baselines.backbones.optimized.blocks import Block, run_blocks, run_blocks_pooled, split_batch
from baselines.backbones.optimized.fast_path import is_patched


def supports_model(model: Any) -> bool:
    """Return whether `model` is an unpatched `SiglipModel`."""
    return type(model) is transformers.SiglipModel and not is_patched(model)


def iter_patch_tokens(tower: Any, pixels: Tensor) -> Iterator[Tensor]:
    """Yield the image tower's tokens before pooling, for each chunk of `pixels`: (images, patches, width)."""
    blocks = _get_blocks(tower.encoder)
    for chunk in split_batch(pixels, tower.embeddings.num_patches):
        yield tower.post_layernorm(run_blocks(blocks, tower.embeddings(chunk).contiguous()))


def embed_images(tower: Any, pixels: Tensor) -> Tensor:
    """Embed `pixels` with the image `tower`."""
    return torch.cat([tower.head(tokens) for tokens in iter_patch_tokens(tower, pixels)])


def embed_tokens(tower: Any, tokens: Tensor) -> Tensor:
    """Embed `tokens`, (texts, length), with the text `tower`. The last block computes only the last token."""
    blocks = _get_blocks(tower.encoder)
    length = tokens.shape[1]
    pooled = []
    for chunk in split_batch(tokens, length):
        last_token_indices = torch.full((len(chunk), 1), length - 1, device=chunk.device)
        pooled.append(run_blocks_pooled(blocks, tower.embeddings(chunk), last_token_indices)[:, 0])
    embeddings: Tensor = tower.head(tower.final_layer_norm(torch.cat(pooled)))
    return embeddings


def _get_blocks(encoder: Any) -> list[Block]:
    """Return the layers of a SigLIP `encoder` as `Block`s."""
    return [
        Block(layer.layer_norm1, partial(_attend, layer.self_attn), partial(_add_mlp, layer))
        for layer in encoder.layers
    ]


def _attend(attention: Any, queries: Tensor, context: Tensor | None, mask: Tensor | None) -> Tensor:
    """Apply `attention` from `queries` to `context`, or to `queries` if `context` is `None`."""
    context = queries if context is None else context
    projected = attention.q_proj(queries), attention.k_proj(context), attention.v_proj(context)
    q, k, v = (x.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2) for x in projected)
    attended: Tensor = attention.out_proj(F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2))
    return attended


def _add_mlp(layer: Any, x: Tensor) -> Tensor:
    """Add the MLP branch of `layer` to `x`, which may be overwritten."""
    mlp = layer.mlp
    normed = layer.layer_norm2(x)
    if mlp.config.hidden_act != "gelu_pytorch_tanh" or type(mlp.fc1) is not torch.nn.Linear or torch.is_grad_enabled():
        return torch.add(x, mlp(normed))
    return x.add_(mlp.fc2(apply_linear_gelu(normed, mlp.fc1.weight, mlp.fc1.bias)))
