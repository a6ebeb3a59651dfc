"""A private copy of the backbone's towers, partly frozen, with optional LoRA and a cache of frozen activations."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.rnn import pad_sequence

from baselines.backbones.optimized.blocks import Block, run_blocks, run_blocks_pooled
from baselines.backbones.towers import Towers
from baselines.training.recipes import Recipe
from datasets_build.utils.errors import InvalidArgumentError
lazy from baselines.backbones.optimized.fast_open_clip import apply_projection, get_blocks, supports_text_tower

MAX_CACHED_ELEMENTS = 500_000_000  # of the frozen blocks' outputs: 2 GB in fp32
_VISION_PREFIXES = ("visual", "vision_model")  # of tensor names in open_clip and in transformers
_BLOCK_PATTERN = re.compile(r"\.(?:resblocks|layers?)\.(\d+)\.")


class LoRALayer(nn.Module):
    """The low-rank update `up @ down` of the frozen matrix `name` (LoRA, Hu et al. 2022), initialized to zero."""

    def __init__(self, name: str, weight: Tensor, rank: int) -> None:
        super().__init__()
        self.name = name
        out_features, in_features = weight.shape
        self.down = nn.Parameter((torch.randn(rank, in_features) * in_features**-0.5).to(weight))
        self.up = nn.Parameter(weight.new_zeros(out_features, rank))


class TunedTowers(nn.Module):
    """The towers `base`, with every tensor that `recipe` does not train frozen and listed in `frozen_names`."""

    def __init__(self, base: Towers, recipe: Recipe) -> None:
        super().__init__()
        self.base = base
        self.model = base.model
        tensors = self.model.state_dict()
        names = [name for name in tensors if not name.startswith("logit_")]
        vision_names = [name for name in names if recipe.vision and name.startswith(_VISION_PREFIXES)]
        text_names, self._first_trained_block = _select_text_tensors(names, recipe)
        lora_names = sorted(name for name in text_names if recipe.rank and tensors[name].dim() == 2)
        self.changes: Any = nn.ModuleList(LoRALayer(name, tensors[name], recipe.rank) for name in lora_names)
        self.frozen_names = tensors.keys() - {*([] if recipe.rank else text_names), *vision_names}
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad_(name not in self.frozen_names)
        self._blocks: list[Block] = []  # the text tower's, once the activation cache is enabled
        self._activations_by_text: dict[str, Tensor] = {}
        self._cache_capacity = MAX_CACHED_ELEMENTS

    def enable_activation_cache(self) -> None:
        """Cache the frozen text blocks' output for each text from now on, if the tower's layout is supported."""
        if supports_text_tower(self.model):
            blocks = get_blocks(self.model.transformer)
            if 0 < self._first_trained_block < len(blocks):
                self._blocks = blocks

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Embed `texts` in fp32, with the LoRA updates added to their matrices."""
        merged_weights = {
            f"model.{lora.name}": self.model.get_parameter(lora.name) + lora.up @ lora.down for lora in self.changes
        }
        embeddings: Tensor = functional_call(self, merged_weights, (texts,))
        return embeddings.float()

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Embed `texts` with the model's current matrices. Call `embed_texts`, which substitutes the merged ones."""
        if not self._blocks:
            return self.base.embed_texts(texts)
        return self._run_trained_blocks(self._get_frozen_activations(texts))

    def _get_frozen_activations(self, texts: Sequence[str]) -> list[Tensor]:
        """Return the frozen blocks' output for each of `texts`, and cache new ones while there is capacity."""
        uncached = [text for text in dict.fromkeys(texts) if text not in self._activations_by_text]
        computed = dict(zip(uncached, self._run_frozen_blocks(uncached), strict=True)) if uncached else {}
        self._cache_capacity -= sum(tensor.numel() for tensor in computed.values())
        if self._cache_capacity > 0:
            self._activations_by_text |= computed
        return [computed[text] if text in computed else self._activations_by_text[text] for text in texts]

    @torch.no_grad()
    def _run_frozen_blocks(self, texts: Sequence[str]) -> list[Tensor]:
        """Compute the frozen blocks' output for each of `texts`, up to its end token: (tokens, width)."""
        base: Any = self.base
        tokens = base.tokenizer(list(texts)).to(base.device)
        lengths = (tokens.argmax(dim=1) + 1).tolist()
        x = self.model.token_embedding(tokens[:, : max(lengths)]) + self.model.positional_embedding[: max(lengths)]
        x = run_blocks(self._blocks[: self._first_trained_block], x, _create_causal_mask(x))
        return [sequence[:length].clone() for sequence, length in zip(x, lengths, strict=True)]

    def _run_trained_blocks(self, activations: list[Tensor]) -> Tensor:
        """Compute text embeddings from `activations`, the frozen blocks' outputs."""
        x = pad_sequence(activations, batch_first=True)
        end_indices = torch.tensor([[len(sequence) - 1] for sequence in activations], device=x.device)
        pooled = run_blocks_pooled(self._blocks[self._first_trained_block :], x, end_indices, _create_causal_mask(x))
        return apply_projection(self.model.ln_final(pooled[:, 0]), self.model.text_projection)


def _select_text_tensors(names: Sequence[str], recipe: Recipe) -> tuple[list[str], int]:
    """Return those of `names` that `recipe` trains in the text tower, and the index of the first trained block."""
    text_names = [name for name in names if not name.startswith(_VISION_PREFIXES)]
    if recipe.text_blocks == "all" and not recipe.rank:
        return text_names, 0
    matches = filter(None, map(_BLOCK_PATTERN.search, text_names))
    block_by_name = {match.string: int(match[1]) for match in matches}
    if not block_by_name:
        raise InvalidArgumentError(
            "The backbone's text tower has no numbered blocks. Set text_blocks=all,rank=0 in the recipe."
        )
    block_count = max(block_by_name.values()) + 1
    first_block = 0 if recipe.text_blocks == "all" else max(block_count - recipe.text_blocks, 0)
    return [name for name, block in block_by_name.items() if block >= first_block], first_block


def _create_causal_mask(x: Tensor) -> Tensor:
    """Return the causal attention mask for `x` (batch, length, width), as (batch, 1, length, length)."""
    batch_size, length, _ = x.shape
    return torch.ones(length, length, dtype=torch.bool, device=x.device).tril().expand(batch_size, 1, -1, -1)
