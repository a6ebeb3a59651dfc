"""Integrated gradients (Sundararajan et al. 2017) on the edges of CLIP-GCN's graph."""

from dataclasses import dataclass

import numpy as np
lazy import torch
lazy from captum.attr import IntegratedGradients
lazy from PIL.Image import Image

from baselines.adapters.clip_gcn import ClipGcn
from baselines.backbones.vectors import Vectors
from benchmarks.execution.hooks import AdapterHooks
from datasets_build.schema import Caption, Graph
lazy from baselines.adapters.clip_gcn.encoder import GraphEncoder

INTEGRATION_STEPS = 256
STEP_CHUNK_SIZE = 64


@dataclass(frozen=True)
class Attribution:
    """Each edge's contribution to `score - baseline`. The baseline is the score with every edge weight at 0."""

    graph: Graph
    edge_values: Vectors  # in the order of `graph.edges`
    score: float
    baseline: float

    @property
    def completeness_error(self) -> float:
        """The sum of `edge_values` minus `score - baseline`: the error of the numerical integration."""
        return float(self.edge_values.sum()) - (self.score - self.baseline)


def compute_edge_attributions(
    adapter: ClipGcn, image: Image, caption: Caption, step_count: int = INTEGRATION_STEPS
) -> Attribution:
    """Attribute the score that `adapter` gives `image` and `caption` to the graph's edges, in `step_count` steps."""
    encoder = adapter.trained_encoder
    assert isinstance(encoder, GraphEncoder)
    [caption] = adapter.convert_captions(AdapterHooks.from_adapter(adapter).normalize_captions([caption]))
    graph = caption.graph
    assert graph
    with torch.no_grad():
        sentence_embedding = encoder.embed_sentences([caption])
    image_output = adapter.runtime.encoder(adapter).images([image], lambda image: image)
    image_embedding = torch.from_numpy(image_output.values).to(encoder.device)

    def compute_scores(edge_weights: torch.Tensor) -> torch.Tensor:
        """Score one copy of the graph for each row of `edge_weights` (copies, edges)."""
        graphs = encoder.collate_graphs([caption] * len(edge_weights))._replace(edge_weight=edge_weights.flatten())
        fused = encoder.fusion(sentence_embedding.expand(len(edge_weights), -1), graphs)
        return torch.cosine_similarity(fused, image_embedding)

    unit_weights = torch.ones(1, len(graph.edges), device=encoder.device)
    with torch.no_grad():
        score = compute_scores(unit_weights).item()
        baseline = compute_scores(torch.zeros_like(unit_weights)).item()
    if not graph.edges:
        return Attribution(graph, np.zeros(0, np.float32), score, baseline)
    [edge_values] = IntegratedGradients(compute_scores).attribute(
        unit_weights, n_steps=step_count, internal_batch_size=STEP_CHUNK_SIZE
    )
    return Attribution(graph, edge_values.detach().float().cpu().numpy(), score, baseline)
