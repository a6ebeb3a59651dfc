"""Networks that fuse a graph with its sentence's embedding. All are built on Equation 1, `GraphConv`.

Attribute names of the modules are tensor keys in checkpoints, and must not change.
"""

from itertools import pairwise, zip_longest
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.adapters.clip_gcn.geometric import GraphConv, global_add_pool, scatter
from baselines.training.encoder import Correction, add_residual, compute_whitening
from baselines.training.recipes import GraphRecipe

PRODUCTS_PER_FEATURE = 4
POOLED_SCALE = 0.01  # keeps the correction's updates small relative to a unit vector
REWEIGHT_SCALE = 0.1  # the same, for the weight that moves between arguments
RIDGE_PENALTY = 1e-4
PROBE_GAIN = 2.0  # a word counts fully as an argument once the probe's output is half of its target


class GraphBatch(NamedTuple):
    """Several graphs, stored as one disconnected graph."""

    word_embeddings: Tensor  # (distinct words, embedding_dim), by CLIP
    word_index: Tensor  # (nodes,): each node's row of `word_embeddings`
    edge_index: Tensor  # (2, edges): source and target
    edge_weight: Tensor  # (edges,): e in Equation 1. All are 1, except on the path of integrated gradients
    graph_index: Tensor  # (nodes,)
    is_argument: Tensor  # (nodes,): whether each node fills a role
    known_word_fraction: Tensor  # (graphs,): the fraction of each graph's words that occurred in training

    @property
    def graph_count(self) -> int:
        """The number of graphs in the batch."""
        return len(self.known_word_fraction)

    @property
    def incoming_weight(self) -> Tensor:
        """The total weight of the edges into each node, clamped to 1: (nodes,)."""
        total: Tensor = scatter(self.edge_weight, self.edge_index[1], dim_size=len(self.word_index))
        return total.clamp(max=1)


class ConcatenateFusion(nn.Module):
    """The paper's fusion: the normalized embeddings of the graph and the sentence, concatenated and projected."""

    def __init__(self, embedding_dim: int, recipe: GraphRecipe) -> None:
        super().__init__()
        hidden_dim = recipe.width
        layer_dims = [embedding_dim, *[hidden_dim] * recipe.layers]
        self.layers = nn.ModuleList(GraphConv(*dims) for dims in pairwise(layer_dims))
        self.head = nn.Sequential(
            nn.Linear(hidden_dim, hidden_dim),
            nn.ReLU(),
            nn.Dropout(recipe.dropout),
            nn.Linear(hidden_dim, embedding_dim),
        )
        self.projection = nn.Linear(2 * embedding_dim, embedding_dim)

    def forward(self, sentences: Tensor, graphs: GraphBatch) -> Tensor:
        """Fuse `sentences` (graphs, embedding_dim) with the pooled node features of `graphs`."""
        x = graphs.word_embeddings[graphs.word_index]
        for layer in self.layers:
            x = layer(x, graphs.edge_index, graphs.edge_weight, graphs.graph_index).relu()
        pooled = self.head(global_add_pool(x, graphs.graph_index, graphs.graph_count))
        fused: Tensor = self.projection(torch.cat([F.normalize(pooled), F.normalize(sentences)], dim=1))
        return fused


class RoleNetwork(nn.Module):
    """Gated graph convolutions that propagate each predicate through its role node to its argument."""

    def __init__(self, embedding_dim: int, recipe: GraphRecipe) -> None:
        super().__init__()
        hidden_dim = recipe.width
        self._dropout = recipe.dropout
        self.embed = nn.Linear(embedding_dim, hidden_dim)
        self.layers = nn.ModuleList(GraphConv(hidden_dim, hidden_dim, bias=False) for _ in range(recipe.layers))
        self.gates = nn.ModuleList(_create_linear(hidden_dim, hidden_dim, gain=0.5) for _ in range(recipe.layers - 1))
        for name, weight in self.layers.named_parameters():  # at first a node holds only its neighbours' messages
            nn.init.normal_(weight, std=0 if "root" in name else hidden_dim**-0.5)

    @torch.no_grad()
    def initialize_embedding(self, word_embeddings: Tensor) -> None:
        """Initialize `embed` to centre and whiten `word_embeddings`, those of the training words.

        CLIP embeds single words close together, and colours closest.
        """
        words = F.normalize(word_embeddings)
        self.embed.weight.copy_(torch.randn_like(self.embed.weight) @ compute_whitening(words, shrinkage=0.1))
        self.embed.weight /= F.linear(words - words.mean(dim=0), self.embed.weight).std() + 1e-3
        self.embed.bias.copy_(-self.embed.weight @ words.mean(dim=0))

    def propagate_messages(self, graphs: GraphBatch) -> tuple[Tensor, Tensor]:
        """Return the node features of `graphs` after and before message passing. Both are (nodes, hidden_dim)."""
        words = F.rms_norm(self.embed(F.normalize(graphs.word_embeddings)), [self.embed.out_features])
        x = input_features = words[graphs.word_index]
        for layer, gate in zip_longest(self.layers, self.gates):
            x = layer(x, graphs.edge_index, graphs.edge_weight, graphs.graph_index)
            if gate:
                x = x * (1 + gate(words)[graphs.word_index])
        return x, input_features


class ResidualFusion(RoleNetwork):
    """CLIP's embedding plus a learned residual, which is zero before training and for a graph without edges.

    At each argument, a bilinear product binds the incoming messages ("red", "holds") to each other and to the node's
    word. Sums and ReLUs alone stay at chance on such pairs for many epochs.
    """

    def __init__(self, embedding_dim: int, recipe: GraphRecipe) -> None:
        super().__init__(embedding_dim, recipe)
        product_dim = PRODUCTS_PER_FEATURE * recipe.width
        self._oov_exponent = recipe.caution
        self.left = _create_linear(recipe.width, product_dim)
        self.right = _create_linear(2 * recipe.width, product_dim)
        self.correction = Correction(product_dim, embedding_dim)

    def forward(self, sentences: Tensor, graphs: GraphBatch) -> Tensor:
        """Add a residual from `graphs` to `sentences`, scaled down for graphs with out-of-vocabulary words."""
        x, input_features = self.propagate_messages(graphs)
        products = self.left(x) * self.right(torch.cat([x, input_features], dim=1)) * graphs.incoming_weight[:, None]
        pooled = global_add_pool(products, graphs.graph_index, graphs.graph_count)
        pooled = F.dropout(pooled, self._dropout, self.training)
        residual_scale = graphs.known_word_fraction[:, None] ** self._oov_exponent
        return add_residual(sentences, residual_scale * self.correction(POOLED_SCALE * pooled))


class ReweighFusion(RoleNetwork):
    """CLIP's embedding, with weight moved from one argument's word embedding to the other's.

    The network learns only how much weight to move for each verb, for which a few hundred images suffice. The word
    embeddings remain CLIP's.
    """

    mean_picture: Tensor  # (embedding_dim,): the mean normalized embedding of the training images
    probe: Tensor  # (embedding_dim + 1,): weights and bias that separate the training arguments from other nouns

    def __init__(self, embedding_dim: int, recipe: GraphRecipe) -> None:
        super().__init__(embedding_dim, recipe)
        self.readout = _create_linear(recipe.width, 1, gain=0)
        self.register_buffer("mean_picture", torch.zeros(embedding_dim))
        self.register_buffer("probe", torch.zeros(embedding_dim + 1))

    def fit_buffers(self, arguments: Tensor, other_nouns: Tensor, image_embeddings: Tensor | None) -> None:
        """Fit `probe` by class-balanced ridge regression, and set the mean of `image_embeddings` if they are given.

        The targets are +1 for the embeddings `arguments` and -1 for `other_nouns`.
        """
        features = F.pad(F.normalize(torch.cat([arguments, other_nouns])), (0, 1), value=1).cpu().double()
        targets = features.new_tensor([1] * len(arguments) + [-1] * len(other_nouns))
        sample_weights = features.new_tensor([1 / len(group) for group in (arguments, other_nouns) for _ in group])
        weighted = features.T * sample_weights
        gram_matrix = weighted @ features + RIDGE_PENALTY * torch.eye(len(weighted))
        self.probe.copy_(torch.linalg.solve(gram_matrix, weighted @ targets))
        if image_embeddings is not None:
            self.mean_picture.copy_(F.normalize(image_embeddings).mean(dim=0))

    def forward(self, sentences: Tensor, graphs: GraphBatch) -> Tensor:
        """Add to `sentences` a zero-sum weighting of the argument embeddings of `graphs`."""
        words = F.normalize(graphs.word_embeddings)[graphs.word_index][graphs.is_argument]
        graph_index = graphs.graph_index[graphs.is_argument]
        x, _ = self.propagate_messages(graphs)
        weights = self.readout(F.dropout(x, self._dropout, self.training))[:, 0].float()
        weights = (REWEIGHT_SCALE * weights * graphs.incoming_weight)[graphs.is_argument]
        weights = weights - scatter(weights, graph_index, dim_size=graphs.graph_count, reduce="mean")[graph_index]
        # Roles can be exchanged only between similar arguments. In "a man rides a horse" the nouns determine them.
        probe_scores = (PROBE_GAIN * (words @ self.probe[:-1] + self.probe[-1])).clamp(0, 1).float()
        gate = scatter(probe_scores, graph_index, dim_size=graphs.graph_count, reduce="min")
        residual = gate[:, None] * global_add_pool(weights[:, None] * words, graph_index, graphs.graph_count)
        # The residual must not change the mean image's score, or it could favour a sentence regardless of the image.
        sentence_axis = F.normalize(sentences)
        mean_image_axis = F.normalize(_project_out(self.mean_picture.expand_as(sentence_axis), sentence_axis))
        return add_residual(sentences, _project_out(_project_out(residual, sentence_axis), mean_image_axis))


def _project_out(vectors: Tensor, directions: Tensor) -> Tensor:
    """Subtract from each row of `vectors` its component along the same row of `directions`, a unit vector."""
    return vectors - (vectors * directions).sum(dim=1, keepdim=True) * directions


def _create_linear(in_features: int, out_features: int, gain: float = 1.0) -> nn.Linear:
    """Create a linear layer without bias, initialized to multiply the standard deviation of its input by `gain`."""
    layer = nn.Linear(in_features, out_features, bias=False)
    nn.init.normal_(layer.weight, std=gain * in_features**-0.5)
    return layer
