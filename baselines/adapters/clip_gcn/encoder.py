"""CLIP-GCN's trainable encoder, which maps captions with graphs to embeddings."""

import zlib
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from baselines.adapters.clip_gcn.geometric import scatter
from baselines.adapters.clip_gcn.networks import (
    ConcatenateFusion,
    GraphBatch,
    ResidualFusion,
    ReweighFusion,
    RoleNetwork,
)
from baselines.adapters.clip_gcn.non_person_nouns import NON_PERSON_NOUNS
from baselines.training.encoder import TrainableEncoder
from baselines.training.recipes import GraphRecipe
from baselines.training.tuned_towers import TunedTowers
from benchmarks.execution.runtime import CachedEncoder
from datasets_build.schema import Caption, Graph
from datasets_build.utils.errors import UnsupportedError

VOCABULARY_BUCKETS = 1 << 17
FUSIONS = {"residual": ResidualFusion, "reweigh": ReweighFusion, "concatenate": ConcatenateFusion}


class GraphEncoder(TrainableEncoder):
    """Embeds captions with their graphs. `frozen_encoder` embeds the words and, without `towers`, the sentences."""

    known: Tensor  # (VOCABULARY_BUCKETS,): whether a word of the training graphs hashes to each bucket

    def __init__(self, recipe: GraphRecipe, frozen_encoder: CachedEncoder, towers: TunedTowers | None) -> None:
        super().__init__(towers)
        self._frozen_encoder = frozen_encoder
        self._prompt = recipe.prompt
        self._embedding_by_text: dict[str, Tensor] = {}
        self.register_buffer("known", torch.zeros(VOCABULARY_BUCKETS, dtype=torch.bool))
        embedding_dim = frozen_encoder.captions([Caption("")]).values.shape[1]
        self.fusion = FUSIONS[recipe.fusion](embedding_dim, recipe)

    def forward(self, captions: Sequence[Caption]) -> Tensor:
        """Fuse the sentence embedding of each of `captions` with its graph, as (captions, embedding_dim)."""
        fused: Tensor = self.fusion(self.embed_sentences(captions), self.collate_graphs(captions))
        return fused

    def embed_sentences(self, captions: Sequence[Caption]) -> Tensor:
        """Embed the texts of `captions` with the tuned text tower if there is one, else with the frozen one."""
        texts = [caption.text for caption in captions]
        return self.towers.embed_texts(texts) if self.towers else self._embed_frozen(texts)

    def collate_graphs(self, captions: Sequence[Caption]) -> GraphBatch:
        """Merge the graphs of `captions` into one batch, with all edge weights 1."""
        index_by_word: dict[str, int] = {}
        word_indices: list[int] = []
        edges, graph_indices, is_argument = [], [], []
        for index, caption in enumerate(captions):
            graph = caption.graph
            assert graph
            offset = len(word_indices)
            edges += [(offset + source, offset + target) for source, target in graph.edges]
            word_indices += [index_by_word.setdefault(word, len(index_by_word)) for word in graph.nodes]
            graph_indices += [index] * len(graph.nodes)
            argument_nodes = _find_argument_nodes(graph)
            is_argument += [node in argument_nodes for node in range(len(graph.nodes))]
        word_index = torch.tensor(word_indices, dtype=torch.long, device=self.device)
        graph_index = torch.tensor(graph_indices, dtype=torch.long, device=self.device)
        # Role nodes are labelled with digits, and do not count as words.
        is_word = torch.tensor([not word.isdigit() for word in index_by_word], device=self.device)[word_index]
        is_known = self.known[_hash_words(index_by_word)][word_index].float()
        return GraphBatch(
            word_embeddings=self._embed_words(index_by_word),
            word_index=word_index,
            edge_index=torch.tensor(edges, dtype=torch.long, device=self.device).view(-1, 2).T,
            edge_weight=torch.ones(len(edges), device=self.device),
            graph_index=graph_index,
            is_argument=torch.tensor(is_argument, device=self.device),
            known_word_fraction=scatter(is_known[is_word], graph_index[is_word], dim_size=len(captions), reduce="mean"),
        )

    def detect_truncation(self, captions: Sequence[Caption]) -> Sequence[bool]:
        """Return whether each of `captions` exceeds the text tower's context length."""
        if self.towers:
            return super().detect_truncation(captions)
        return list(self._frozen_encoder.captions(captions).flags["truncated"])

    def prepare_training(self, captions: Sequence[Caption], image_embeddings: Tensor | None) -> None:
        """Record the vocabulary of `captions`, and initialize the fusion network from it and `image_embeddings`."""
        super().prepare_training(captions, image_embeddings)
        graphs = [caption.graph for caption in captions if caption.graph]
        words = sorted({word for graph in graphs for word in graph.nodes})
        # Cache the frozen embeddings now, in large batches and outside the autocast of the training steps.
        word_embeddings = self._embed_words(words)
        if not self.towers:
            self.embed_sentences(captions)
        self.known[_hash_words(words)] = True
        if isinstance(self.fusion, RoleNetwork):
            self.fusion.initialize_embedding(word_embeddings)
        if isinstance(self.fusion, ReweighFusion):
            arguments = sorted({graph.nodes[node] for graph in graphs for node in _find_argument_nodes(graph)})
            if not arguments:
                raise UnsupportedError("No training caption has a subject, a verb and an object. Use --recipe default.")
            nouns = self._embed_words([*arguments, *(noun for noun in NON_PERSON_NOUNS if noun not in arguments)])
            self.fusion.fit_buffers(nouns[: len(arguments)], nouns[len(arguments) :], image_embeddings)

    def _embed_words(self, words: Iterable[str]) -> Tensor:
        """Embed `words`, each after the recipe's prompt, with the frozen text tower."""
        return self._embed_frozen([f"{self._prompt} {word}" if self._prompt else word for word in words])

    def _embed_frozen(self, texts: Sequence[str]) -> Tensor:
        """Embed `texts` with the frozen text tower, and cache the embeddings."""
        if uncached := [text for text in texts if text not in self._embedding_by_text]:
            embeddings = self._frozen_encoder.captions([Caption(text) for text in uncached]).values
            self._embedding_by_text |= zip(uncached, torch.from_numpy(embeddings), strict=True)
        return torch.stack([self._embedding_by_text[text] for text in texts]).to(self.device)


def _find_argument_nodes(graph: Graph) -> set[int]:
    """Return the indices of the nodes of `graph` that a role node points to."""
    return {target for source, target in graph.edges if graph.nodes[source].isdigit()}


def _hash_words(words: Iterable[str]) -> list[int]:
    """Return the vocabulary bucket of each of `words`, ignoring case."""
    return [zlib.crc32(word.casefold().encode()) % VOCABULARY_BUCKETS for word in words]
