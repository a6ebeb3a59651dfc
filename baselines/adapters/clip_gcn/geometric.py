"""The only module that imports torch_geometric, with the workarounds for version 2.8.1.

That version calls `torch.jit.script` on import, which torch 2.16 has removed. Its `MessagePassing` layers, such as
`GraphConv`, cannot be constructed on Python 3.15. `DenseGraphConv` is the same operator with the same tensor names.
"""

from unittest.mock import patch

import torch
from torch import Tensor

with patch.object(torch.jit, "script", lambda scripted: scripted, create=True):
    from torch_geometric.nn import DenseGraphConv, global_add_pool
    from torch_geometric.utils import scatter, to_dense_adj, to_dense_batch

__all__ = ["GraphConv", "global_add_pool", "scatter"]


class GraphConv(DenseGraphConv):  # type: ignore[misc]
    """Equation 1 on a batch of graphs in edge-list form."""

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor, graph_index: Tensor) -> Tensor:
        """Map the node features `x` (nodes, in_channels) to (nodes, out_channels).

        `edge_index` is (2, edges), source first. `graph_index` is (nodes,) and sorted.
        """
        features, is_node = to_dense_batch(x, graph_index)
        adjacency = to_dense_adj(edge_index.flip(0), graph_index, edge_weight)  # (graphs, target, source)
        output: Tensor = super().forward(features, adjacency)
        return output[is_node]
