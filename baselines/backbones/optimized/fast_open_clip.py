"""The fast path for open_clip's standard transformer. It calls the model's layers, and skips unused work."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from open_clip.model import CLIP
from open_clip.transformer import Attention, QuickGELU, ResidualAttentionBlock, Transformer, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.backbones.optimized.blocks import Block, run_blocks_pooled, split_batch
from baselines.backbones.optimized.fast_path import is_patched
from baselines.backbones.optimized.prefix_tree import PackedBatch, pack_sequences
from baselines.backbones.transfer import copy_to_device

QUICK_GELU_SLOPE = 1.702


def supports_image_tower(model: Any) -> bool:
    """Return whether the image tower of `model` is an unpatched standard ViT that pools its class token."""
    visual = model.visual
    if not (type(model) is CLIP and type(visual) is VisionTransformer and _is_standard_transformer(visual.transformer)):
        return False
    has_disjoint_patches = type(visual.conv1) is nn.Conv2d and visual.conv1.stride == visual.conv1.kernel_size
    return has_disjoint_patches and visual.pool_type == "tok" and visual.attn_pool is None and not is_patched(model)


def supports_text_tower(model: Any) -> bool:
    """Return whether the text tower of `model` is unpatched, causal and pools its end token, which sees no padding."""
    if not (type(model) is CLIP and _is_standard_transformer(model.transformer)):
        return False
    return model.attn_mask is not None and model.text_pool_type == "argmax" and not is_patched(model)


def _is_standard_transformer(transformer: Any) -> bool:
    """Return whether `transformer` and its blocks are exactly of open_clip's default classes."""
    return type(transformer) is Transformer and all(
        type(block) is ResidualAttentionBlock and type(block.attn) is Attention for block in transformer.resblocks
    )


def embed_images(visual: Any, pixels: Tensor) -> Tensor:
    """Embed `pixels` with the image tower `visual`. The last block computes only the class token."""
    blocks = get_blocks(visual.transformer)
    pooled = []
    for chunk in split_batch(pixels, len(visual.positional_embedding)):
        class_token_indices = torch.zeros(len(chunk), 1, dtype=torch.long, device=chunk.device)
        pooled.append(run_blocks_pooled(blocks, _embed_patches(visual, chunk), class_token_indices)[:, 0])
    return apply_projection(visual.ln_post(torch.cat(pooled)), visual.proj)


def _embed_patches(visual: Any, pixels: Tensor) -> Tensor:
    """Return the input of the first block of `visual` for `pixels`: (images, 1 + patches, width).

    Patches do not overlap, so their convolution is one matrix product, which is faster on a CPU.
    """
    convolution = visual.conv1
    height, width = convolution.kernel_size
    # (images, rows, columns, height, width, 3). The channels are last in memory, so whole rows of a patch are copied.
    patches = pixels.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 4, 5, 1)
    x = F.linear(patches.flatten(3).flatten(1, 2), convolution.weight.permute(0, 2, 3, 1).flatten(1), convolution.bias)
    x = torch.cat([visual.class_embedding.to(x.dtype).expand(len(x), 1, -1), x], dim=1)
    normed: Tensor = visual.ln_pre(visual.patch_dropout(x + visual.positional_embedding.to(x.dtype)))
    return normed


def embed_tokens(model: Any, tokens: NDArray[np.int64]) -> Tensor:
    """Embed `tokens`, (texts, length), with the text tower. It skips padding and repeated prefixes."""
    device = model.positional_embedding.device
    packed = pack_sequences(tokens, tokens.argmax(axis=1) + 1)
    output_indices = (packed.end_indices.flatten() >= 0).nonzero()[:, 0]  # on the host: a device would synchronise
    field_chunks = [split_batch(copy_to_device(field, device), packed.tokens.shape[1]) for field in packed]
    blocks = get_blocks(model.transformer)
    pooled = []
    for chunk in map(PackedBatch, *field_chunks, strict=True):
        x = model.token_embedding(chunk.tokens) + model.positional_embedding[chunk.positions]
        pooled.append(run_blocks_pooled(blocks, x, chunk.end_indices, chunk.attention_mask))
    outputs = torch.cat(pooled).flatten(0, 1)[copy_to_device(output_indices, device)]
    return apply_projection(model.ln_final(outputs), model.text_projection)


def get_blocks(transformer: Any) -> list[Block]:
    """Return the blocks of open_clip's `transformer` as `Block`s."""
    return [Block(block.ln_1, partial(_attend, block), partial(_add_mlp, block)) for block in transformer.resblocks]


def _attend(block: Any, queries: Tensor, context: Tensor | None, mask: Tensor | None) -> Tensor:
    """Apply the attention of `block` from `queries` to `context`, or to `queries` if `context` is `None`."""
    attended: Tensor = block.ls_1(block.attn(queries, k_x=context, v_x=context, attn_mask=mask))
    return attended


def _add_mlp(block: Any, x: Tensor) -> Tensor:
    """Add the MLP branch of `block` to `x`, which may be overwritten."""
    mlp = block.mlp
    normed = block.ln_2(x)
    if [type(layer) for layer in mlp] != [nn.Linear, QuickGELU, nn.Linear] or torch.is_grad_enabled():
        return torch.add(x, block.ls_2(mlp(normed)))
    # QuickGELU(h) = SiLU(1.702 h) / 1.702: one in-place pass over the wide tensor instead of three.
    slope = QUICK_GELU_SLOPE
    hidden = F.silu(F.linear(normed.mul_(slope), mlp.c_fc.weight, mlp.c_fc.bias * slope), inplace=True)
    return x.add_(block.ls_2(F.linear(hidden, mlp.c_proj.weight, mlp.c_proj.bias * slope)), alpha=1 / slope)


def apply_projection(x: Tensor, projection: Any) -> Tensor:
    """Apply a tower's final `projection` to `x`. open_clip stores it as a matrix, a layer or `None`."""
    if projection is None:
        return x
    projected: Tensor = projection(x) if isinstance(projection, nn.Module) else x @ projection
    return projected
