"""SigLIP's dense features: patch embeddings in the space of its text embeddings, and per-word probability maps."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from baselines.backbones.optimized.fast_siglip import iter_patch_tokens

WINDOW_STD = 0.5  # the standard deviation of the Gaussian window around a patch, in patches
LOGIT_SCALE = 50  # multiplies a cosine before the softmax over words


def embed_images_and_patches(tower: Any, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit embeddings of the images (images, width) and of their patches, from one pass of `tower`."""
    images, patches = [], []
    for tokens in iter_patch_tokens(tower, pixels):
        images.append(tower.head(tokens))
        patches.append(pool_in_windows(tower.head, tokens, WINDOW_STD))
    return F.normalize(torch.cat(images).float(), dim=-1), F.normalize(torch.cat(patches).float(), dim=-1)


def pool_in_windows(head: Any, tokens: Tensor, window_std: float) -> Tensor:
    """Apply the attention pooling `head` to `tokens` once per patch, weighted by a Gaussian window around it."""
    attention = head.attention
    axis = torch.arange(math.isqrt(tokens.shape[1]), device=tokens.device)
    coordinates = torch.cartesian_prod(axis, axis)
    log_window = -(coordinates[:, None] - coordinates).square().sum(dim=-1) / (2 * window_std**2)
    inputs = head.probe.expand(len(tokens), -1, -1), tokens, tokens
    projections = zip(inputs, attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True)
    query, keys, values = (
        torch.unflatten(F.linear(x, weight, bias), -1, (attention.num_heads, -1)).transpose(1, 2)
        for x, weight, bias in projections
    )
    # Distant patches get exactly zero weight. It would otherwise be denormal, which is very slow on a CPU.
    logits = query @ keys.mT / math.sqrt(keys.shape[-1]) + log_window.masked_fill(log_window < -30, -math.inf)
    pooled = attention.out_proj((logits.softmax(dim=-1) @ values).transpose(1, 2).flatten(2))
    return torch.add(pooled, head.mlp(head.layernorm(pooled)))


def compute_word_maps(patches: Tensor, words: Tensor, references: Tensor, is_reference: Tensor) -> Tensor:
    """Return each word's softmax probability against the reference nouns at each patch: (words, patches).

    `patches`, `words` and `references` are unit embeddings. `is_reference` marks the words that are reference nouns,
    which the denominator counts once. A word's map does not depend on the other `words`.
    """
    word_weights = (LOGIT_SCALE * words @ patches.T).exp()
    reference_sums = (LOGIT_SCALE * references @ patches.T).exp().sum(dim=0)
    return word_weights / (reference_sums + word_weights * ~is_reference[:, None])


def embed_regions(patches: Tensor, maps: Tensor) -> Tensor:
    """Return the mean of `patches` for each word, weighted by its squared probability in `maps`: (words, width)."""
    return F.normalize((maps / maps.amax(dim=1, keepdim=True)).square(), p=1, dim=1) @ patches
