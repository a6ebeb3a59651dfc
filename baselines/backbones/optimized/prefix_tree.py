"""Prefix trees of token sequences, with which a causal model computes each shared prefix once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

PACK_TOKEN_COUNT = 128  # attention costs more in a longer pack, and padding in a shorter one


class TokenTree:
    """A prefix tree laid out as one sequence without padding, in which each token attends only to its ancestors."""

    def __init__(self) -> None:
        self._index_by_edge: dict[tuple[int, int], int] = {}  # by (index of the parent or -1, token)
        self.paths: list[list[int]] = []  # the node indices of each added sequence

    def __len__(self) -> int:
        """Return the number of nodes."""
        return len(self._index_by_edge)

    @property
    def tokens(self) -> Tensor:
        """The token id of each node."""
        return torch.tensor([token for _, token in self._index_by_edge], dtype=torch.long)

    def add(self, tokens: Sequence[int]) -> None:
        """Add the sequence `tokens`, and append its node indices to `paths`."""
        path = [-1]
        for token in tokens:
            path.append(self._index_by_edge.setdefault((path[-1], token), len(self._index_by_edge)))
        self.paths.append(path[1:])

    def build_mask(self) -> Tensor:
        """Return (nodes, nodes), true where the row's node attends to the column's: itself and its ancestors."""
        mask = np.eye(len(self), dtype=bool)
        for (parent, _), index in self._index_by_edge.items():
            if parent >= 0:
                mask[index] |= mask[parent]
        return torch.from_numpy(mask)


class PackedBatch(NamedTuple):
    """A batch of prefix trees, laid out like `TokenTree`s and padded to one length."""

    tokens: Tensor  # (packs, nodes)
    positions: Tensor  # (packs, nodes): of each token in its sequence
    attention_mask: Tensor  # (packs, 1, nodes, nodes)
    end_indices: Tensor  # (packs, sequences): the index of each sequence's last token, padded with -1


def pack_sequences(tokens: NDArray[np.int64], lengths: NDArray[np.int64]) -> PackedBatch:
    """Pack the first `lengths[i]` of each `tokens[i]` into prefix trees of bounded size, in order.

    A sequence shares the nodes of its common prefix with the previous one, so sorted sequences share the most.
    """
    depths = np.arange(lengths.max())
    tokens = tokens[:, : len(depths)]
    is_token = depths < lengths[:, None]  # (sequences, depths)
    is_shared = np.zeros_like(is_token)
    is_shared[1:] = np.logical_and.accumulate((tokens[1:] == tokens[:-1]) & is_token[1:] & is_token[:-1], axis=1)
    pack_indices = _assign_packs(lengths, is_shared.sum(axis=1), max(PACK_TOKEN_COUNT, 3 * len(depths)))
    first_rows = np.flatnonzero(np.diff(pack_indices, prepend=-1))
    is_shared[first_rows] = False

    # Nodes are numbered depth-first across the batch, so the descendants of a node directly follow it.
    is_new = is_token & ~is_shared
    node_ids = np.cumsum(is_new).reshape(is_new.shape) - 1
    paths = np.maximum.accumulate(np.where(is_new, node_ids, -1), axis=0)
    offsets = node_ids[first_rows, 0][pack_indices]  # the id of the root of each sequence's pack
    last_descendants = np.zeros(node_ids[-1, -1] + 1, np.int64)
    np.maximum.at(last_descendants, paths[is_token], np.repeat(node_ids[:, -1] - offsets, lengths))

    node_rows, node_depths = np.nonzero(is_new)
    node_indices = np.arange(len(node_rows)) - offsets[node_rows]
    columns = np.arange(node_indices.max() + 1, dtype=np.int32)
    packed_tokens, positions = np.zeros((2, len(first_rows), len(columns)), np.int64)
    last_rows = np.tile(columns, (len(first_rows), 1))  # of the mask; a padding node attends only to itself
    nodes = pack_indices[node_rows], node_indices
    packed_tokens[nodes] = tokens[is_new]
    positions[nodes] = node_depths
    last_rows[nodes] = last_descendants
    attention_mask = (columns[:, None] <= last_rows[:, None, None]) & np.tri(len(columns), dtype=bool)

    rows = np.arange(len(tokens))
    indices_in_pack = rows - first_rows[pack_indices]
    end_indices = np.full((len(first_rows), indices_in_pack.max() + 1), -1)
    end_indices[pack_indices, indices_in_pack] = paths[rows, lengths - 1] - offsets
    return PackedBatch(*map(torch.from_numpy, (packed_tokens, positions, attention_mask, end_indices)))


def _assign_packs(lengths: NDArray[np.int64], shared_counts: NDArray[np.int64], max_size: int) -> NDArray[np.int64]:
    """Return the pack index of each sequence, filling each pack up to `max_size` nodes.

    A sequence adds its `lengths` less its `shared_counts`, or all of its length if it starts a pack.
    """
    pack_indices = []
    pack_index = 0
    size = 0
    for length, shared_count in zip(lengths.tolist(), shared_counts.tolist(), strict=True):
        size += length - shared_count
        if size > max_size:
            pack_index += 1
            size = length
        pack_indices.append(pack_index)
    return np.array(pack_indices)
