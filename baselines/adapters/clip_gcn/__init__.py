"""CLIP-GCN: the caption's embedding, fused with that of its predicate-argument graph."""

from collections.abc import Sequence

from baselines import language
from baselines.adapters.trainable import TrainableAdapter
from baselines.training.recipes import GraphRecipe
from datasets_build.schema import Caption, CaptionField, Graph, Triplet
lazy from baselines.adapters.clip_gcn.encoder import GraphEncoder


def build_clause_graph(triplet: Triplet) -> Graph:
    """Return the graph of the verb of `triplet` and its two arguments. An incomplete triplet has no edges."""
    return Graph.from_predicates(triplet, [(1, [0, 2])] if all(triplet) else [])


class ClipGcn(TrainableAdapter[GraphRecipe]):
    """Trains a graph network whose output modifies CLIP's embedding of the caption."""

    name = "clip-gcn"
    default_benchmark = "scenes-ambiguous"
    recipes = {
        "default": GraphRecipe(
            epochs=20,
            patience=10,
            batch=32,
            learning_rate=1e-2,
            contrast=0.1,
            choice=1,
            text_blocks=0,
            fusion="residual",
            layers=2,
            width=64,
            dropout=0.1,
            caution=4,  # the smallest value at which a model trained on drawings matches CLIP on real images
        ),
        "roles": GraphRecipe(
            epochs=5,
            batch=32,
            learning_rate=1e-2,
            contrast=0,
            choice=1,
            blind=0.1,
            scale=30,
            text_blocks=0,
            fusion="reweigh",
            layers=2,
            width=8,
            dropout=0.1,
            clause=True,
            prompt="a photo of a",
        ),
        "paper": GraphRecipe(
            epochs=1000, batch=8, learning_rate=1e-5, fusion="concatenate", layers=5, width=512, dropout=0.5
        ),
    }

    @property
    def structure_fields(self) -> tuple[CaptionField, ...]:
        """The triplet if the recipe uses only the main clause, else the graph."""
        return ("triplet",) if self.recipe.clause else ("graph",)

    def convert_captions(self, captions: Sequence[Caption]) -> list[Caption]:
        """Attach a graph to each of `captions`: that of its main clause, or the full predicate-argument graph."""
        if not self.recipe.clause:
            return language.annotate(captions, "graph")
        pairs = zip(captions, language.get_triplets(captions), strict=True)
        return [Caption(caption.text, graph=build_clause_graph(triplet)) for caption, triplet in pairs]

    def create_encoder(self) -> GraphEncoder:
        """Create an untrained graph encoder, with tuned towers only if the recipe trains a tower."""
        towers = self.create_tuned_towers() if self.recipe.text_blocks or self.recipe.vision else None
        return GraphEncoder(self.recipe, self.runtime.encoder(self.clip), towers)
