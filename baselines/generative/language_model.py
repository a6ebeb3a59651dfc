"""Computes the likelihood of texts under a causal language model."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from baselines.backbones.kernels import DTYPES, cast_linear_weights, inference_context
from baselines.backbones.optimized.fast_path import FastPath
from baselines.backbones.pretrained import load_pretrained
from baselines.generative.likelihood import (
    Continuation,
    compute_log_probabilities,
    score_separately,
    score_with_prefix_tree,
    supports_prefix_tree,
)
from baselines.generative.output_layer import keep_logits_in_fp32
from benchmarks.adapter import Flagged
from benchmarks.execution.runtime import Precision

MAX_TOKENS = 1024


class LanguageModel:
    """The causal language model in `directory`, loaded with `device_map` at `precision`."""

    def __init__(self, directory: Path, device_map: str, precision: Precision) -> None:
        is_cpu = device_map == "cpu"  # there only the linear layers are cast, after loading
        dtype = torch.float32 if is_cpu else DTYPES[precision]
        self.model, self._tokenizer = load_pretrained(transformers.AutoModelForCausalLM, directory, dtype, device_map)
        keep_logits_in_fp32(self.model)
        if is_cpu:
            _replace_conv1d(self.model)
            cast_linear_weights(self.model, precision)
        self._precision = precision
        self._max_length = min(MAX_TOKENS, getattr(self.model.config, "max_position_embeddings", MAX_TOKENS))
        self._fast_path = FastPath("shared token prefixes")

    def tokenize_texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids that are scored for each text, after truncation."""
        return [token_ids[: self._max_length - 1] for token_ids in self._tokenize(texts)]

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the untruncated token ids of each text. An empty text becomes the end token."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return [ids or [self._tokenizer.eos_token_id] for ids in self._tokenizer(list(texts), **options)["input_ids"]]

    def compute_mean_log_likelihoods(self, texts: Sequence[str]) -> Flagged:
        """Return the mean log-probability of each text's tokens after the start token, and flag truncated texts."""
        tokenizer = self._tokenizer
        start_id = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        sequences = self._tokenize(texts)
        continuations = [Continuation((start_id, *sequence[: self._max_length - 1]), 1) for sequence in sequences]
        with inference_context(self.model, self._precision):
            score = self._score_fast if self._can_use_fast_path(continuations) else self._score_reference
            log_probabilities = score(continuations)
        token_counts = [len(continuation.scored_tokens) for continuation in continuations]
        means = log_probabilities.double().sum(dim=1).numpy() / token_counts
        return Flagged(means, {"truncated": [len(sequence) >= self._max_length for sequence in sequences]})

    def _can_use_fast_path(self, continuations: Sequence[Continuation]) -> bool:
        """Return whether a prefix tree supports `continuations` and passes verification."""
        if not supports_prefix_tree(self.model, max(len(continuation.tokens) for continuation in continuations)):
            return False
        first = continuations[0]
        probes = [first, Continuation(first.tokens[::-1], 1)]  # two that diverge, even in a batch of one
        return self._fast_path.verify(probes, self._score_fast, self._score_reference)

    def _score_fast(self, continuations: Sequence[Continuation]) -> Tensor:
        """Return the token log-probabilities of `continuations`, with each shared prefix computed once."""
        return score_with_prefix_tree(self.model, [continuations], compute_log_probabilities)

    def _score_reference(self, continuations: Sequence[Continuation]) -> Tensor:
        """Return the token log-probabilities of `continuations`, from one forward pass each."""
        inputs = (transformers.BatchEncoding({"input_ids": torch.tensor([tokens])}) for tokens, _ in continuations)
        return score_separately(self.model, continuations, compute_log_probabilities, inputs)


def _replace_conv1d(model: nn.Module) -> None:
    """Replace GPT-2's `Conv1D` layers in `model` with `nn.Linear`, which gets the faster matrix product."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            linear = nn.Linear(layer.nx, layer.nf, device="meta")
            linear.weight = nn.Parameter(layer.weight.T.contiguous())
            linear.bias = layer.bias
            model.set_submodule(name, linear)
