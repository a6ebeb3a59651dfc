"""Token log-probabilities of many continuations under a causal model, with each shared prefix computed once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.overrides import TorchFunctionMode

from baselines.backbones.kernels import get_execution_device
from baselines.backbones.optimized.prefix_tree import TokenTree

TREE_TOKEN_COUNT = 512  # attention costs more in a larger tree, and matrix products are less efficient in a smaller one
SCORED_TOKEN_COUNT = 256  # an accelerator scores this many tokens in one call; it bounds the copies of their logits
_MASKABLE_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}


class Continuation(NamedTuple):
    """A token sequence whose tokens from index `start` on are scored, each conditioned on all earlier tokens."""

    tokens: tuple[int, ...]
    start: int

    @property
    def scored_tokens(self) -> tuple[int, ...]:
        """The tokens from index `start` on."""
        return self.tokens[self.start :]


class Prefix(NamedTuple):
    """The tokens that the model has already processed, such as those of an image, for each row of a batch."""

    cache: Mapping[str, Any] = {}  # transformers' keys and values, under the name by which the model takes them
    lengths: Sequence[int] = (0,)  # `cache` is padded on the right to the greatest
    next_positions: Sequence[int] = (0,)  # less than `lengths` where an image's tokens share rotary positions


class _ContinuationTree(NamedTuple):
    """A prefix tree, and for each of its continuations the nodes whose logits predict the scored tokens."""

    tree: TokenTree
    output_nodes: dict[Continuation, list[int]]


type TokenScorer = Callable[[Tensor, tuple[int, ...]], Tensor]  # logits (tokens, vocabulary) and ids to (tokens,)


def compute_log_probabilities(logits: Tensor, token_ids: tuple[int, ...]) -> Tensor:
    """Return the log-probability of each token in float32, in which a probability above 1 - 1e-7 rounds to 1."""
    return logits.float().log_softmax(dim=-1)[range(len(logits)), token_ids].cpu()


def compute_unsaturated_log_probabilities(logits: Tensor, token_ids: tuple[int, ...]) -> Tensor:
    """Return the log-probability of each token in float64, from its log-odds, so that 1 - p stays accurate."""
    indices = torch.tensor(token_ids, device=logits.device)[:, None]
    other_logits = logits.float().scatter(1, indices, -torch.inf).logsumexp(dim=1)
    return F.logsigmoid(logits.gather(1, indices)[:, 0].cpu().double() - other_logits.cpu().double())


class _DoubleAttention(TorchFunctionMode):
    """Runs fp32 attention on a CPU in float64. Its rounding would depend on the other sequences in the tree."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Call `func`, in float64 if it is fp32 attention on a CPU."""
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and args[0].is_cpu and not torch.is_autocast_enabled("cpu"):
            return func(
                *map(_cast_to_double, args), **{name: _cast_to_double(value) for name, value in kwargs.items()}
            ).to(args[0].dtype)
        return func(*args, **kwargs)


def _cast_to_double(value: Any) -> Any:
    """Cast `value` to float64 if it is a floating-point tensor."""
    return value.double() if isinstance(value, Tensor) and value.is_floating_point() else value


def score_with_prefix_tree(
    model: Any, rows: Sequence[Sequence[Continuation]], score_tokens: TokenScorer, prefix: Prefix | None = None
) -> Tensor:
    """Return the log-probability of each scored token in `rows`, padded with zeros: (continuations, tokens).

    The continuations of `rows[i]` follow row i of `prefix`, whose cache is modified and cannot be reused.
    """
    prefix = prefix or Prefix()
    batches = list(zip_longest(*map(_build_trees, rows), fillvalue=_ContinuationTree(TokenTree(), {})))
    scores: dict[tuple[int, Continuation], Tensor] = {}
    for trees in batches:
        batch_prefix = prefix if trees is batches[-1] else deepcopy(prefix)  # the model appends to the cache
        scores |= _score_trees(model, trees, score_tokens, batch_prefix)
    ordered = [scores[row, continuation] for row, continuations in enumerate(rows) for continuation in continuations]
    return pad_sequence(ordered, batch_first=True)


def score_separately(
    model: Any, continuations: Sequence[Continuation], score_tokens: TokenScorer, inputs: Iterable[Any]
) -> Tensor:
    """Return what `score_with_prefix_tree` does, from one forward pass on the full `inputs` of each continuation."""
    scores = []
    for continuation, model_inputs in zip(continuations, inputs, strict=True):
        output = model(**model_inputs.to(get_execution_device(model)), use_cache=False)
        logits = output.logits[0, -len(continuation.scored_tokens) - 1 : -1]
        scores.append(score_tokens(logits, continuation.scored_tokens))
    return pad_sequence(scores, batch_first=True)


def supports_prefix_tree(model: Any, length: int) -> bool:
    """Return whether every layer of `model` attends to all of `length` tokens. A tree's mask needs such layers."""
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    windows = (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size", "window_size"))
    return layer_types <= _MASKABLE_LAYER_TYPES and all(length < window for window in windows if window)


def _build_trees(continuations: Sequence[Continuation]) -> Iterator[_ContinuationTree]:
    """Yield prefix trees of about `TREE_TOKEN_COUNT` nodes, which hold the distinct `continuations` in sorted order."""
    current = _ContinuationTree(TokenTree(), {})
    for continuation in sorted(set(continuations)):
        if len(current.tree) >= TREE_TOKEN_COUNT:
            yield current
            current = _ContinuationTree(TokenTree(), {})
        current.tree.add(continuation.tokens[:-1])  # the last token predicts nothing that is scored
        current.output_nodes[continuation] = current.tree.paths[-1][continuation.start - 1 :]
    yield current


def _score_trees(
    model: Any, trees: Sequence[_ContinuationTree], score_tokens: TokenScorer, prefix: Prefix
) -> dict[tuple[int, Continuation], Tensor]:
    """Return the token scores by (row, continuation), from one forward pass with one of `trees` in each row."""
    nodes_by_key = {
        (row, continuation): nodes
        for row, tree in enumerate(trees)
        for continuation, nodes in tree.output_nodes.items()
    }
    rows, nodes = np.transpose([(row, node) for (row, _), path in nodes_by_key.items() for node in path])
    token_ids = torch.tensor([token for _, continuation in nodes_by_key for token in continuation.scored_tokens])
    output_indices, columns = np.unique(nodes, return_inverse=True)
    logits = _compute_logits(model, [tree for tree, _ in trees], output_indices, prefix).flatten(0, 1)
    logit_indices = torch.from_numpy(rows * len(output_indices) + columns).to(logits.device)
    lengths = [len(path) for path in nodes_by_key.values()]
    # Each call waits for the device. On a CPU that is free, and one continuation's logits stay in its cache.
    chunk_sizes = lengths if logits.is_cpu else SCORED_TOKEN_COUNT
    chunks = zip(torch.split(logit_indices, chunk_sizes), torch.split(token_ids, chunk_sizes), strict=True)
    scores = torch.cat([score_tokens(logits[indices], tuple(ids.tolist())) for indices, ids in chunks])
    return dict(zip(nodes_by_key, torch.split(scores, lengths), strict=True))


def _compute_logits(
    model: Any, trees: Sequence[TokenTree], output_indices: NDArray[np.int64], prefix: Prefix
) -> Tensor:
    """Return the logits at `output_indices` of each of `trees`: (trees, indices, vocabulary)."""
    node_count = max(map(len, trees))
    is_visible = torch.eye(node_count, dtype=torch.bool).repeat(len(trees), 1, 1)  # no padding node's row is empty
    for row, tree in enumerate(trees):
        is_visible[row, : len(tree), : len(tree)] = tree.build_mask()
    is_in_prefix = torch.arange(max(prefix.lengths)) < torch.tensor(prefix.lengths)[:, None, None]
    is_attended = torch.cat([is_in_prefix.expand(-1, node_count, -1), is_visible], dim=2)
    mask = torch.zeros(is_attended.shape, dtype=model.dtype).masked_fill_(~is_attended, -torch.inf)
    tokens = [tree.tokens for tree in trees]
    padding_id = int(torch.cat(tokens)[-1])  # a text token: a fixed id could be an image's placeholder
    inputs = {
        "input_ids": pad_sequence(tokens, batch_first=True, padding_value=padding_id),
        "position_ids": torch.tensor(prefix.next_positions)[:, None] + is_visible.sum(dim=2) - 1,
        "attention_mask": mask[:, None],
        "logits_to_keep": torch.from_numpy(output_indices),
    }
    device = get_execution_device(model)
    inputs = {name: tensor.to(device) for name, tensor in inputs.items()}
    with _DoubleAttention():
        logits: Tensor = model(**inputs, **prefix.cache, use_cache=bool(prefix.cache)).logits
    return logits
