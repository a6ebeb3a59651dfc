"""RelationCLIP: CLIP's image embedding, plus the embeddings of the image regions that show the caption's entities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
lazy from PIL.Image import Image

from baselines.adapters.clip import Clip
from baselines.adapters.relationclip.sub_images import FULL_IMAGE, SubImageStyle, embed_views, get_entity_views
from baselines.backbones import DEFAULT_BACKBONE
from baselines.backbones.vectors import Vectors, compute_cosine
from baselines.language import get_triplets
from baselines.localizers import (
    DEFAULT_LOCALIZER,
    EntityRegions,
    create_fallback_flags,
    create_localizer,
    hash_images,
    merge_descriptions,
)
from benchmarks.adapter import Description, Flagged
from benchmarks.execution.runtime import Runtime
from datasets_build.schema import Caption, Triplet

ENTITIES = ("subject", "predicate", "object")  # in the order of a triplet's fields


def compute_entity_weights(entity_embeddings: Vectors, word_embeddings: Vectors) -> Vectors:
    """Return the softmax over entities of the cosine of `entity_embeddings` and `word_embeddings` (Equation 5).

    Both are (pairs, entities, embedding_dim).
    """
    exponentials = np.exp(compute_cosine(entity_embeddings, word_embeddings))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


def compute_composed_score(
    image_embeddings: Vectors, entity_embeddings: Vectors, weights: Vectors, caption_embeddings: Vectors
) -> Vectors:
    """Add `entity_embeddings` by `weights` to `image_embeddings`; return the cosine with `caption_embeddings`.

    These are Equations 6 and 7. The embeddings are summed without normalization.
    """
    return compute_cosine(image_embeddings + (weights[..., None] * entity_embeddings).sum(axis=1), caption_embeddings)


@dataclass(frozen=True)
class Composition:
    """The scores of a batch of pairs, with the intermediate values that `conceptbench explain` plots."""

    triplets: list[Triplet]
    detections: list[EntityRegions]
    weights: Vectors  # (pairs, selected entities)
    scores: Vectors
    truncated: Sequence[bool]


class RelationClip:
    """Scores a pair by the cosine of its caption with the image's embedding plus those of its sub-images."""

    name = "relationclip"

    def __init__(
        self,
        backbone: str | Clip = DEFAULT_BACKBONE,
        localizer: str = DEFAULT_LOCALIZER,
        threshold: float | None = None,
        entities: Literal["all", "subject", "predicate", "object"] = "all",
        sub_image: SubImageStyle = "black",
        parse: bool = False,
    ) -> None:
        self.encoder = Clip(backbone) if isinstance(backbone, str) else backbone
        self.reads = ("text",) if parse else ("text", "triplet")
        self.entity_indices = [index for index, entity in enumerate(ENTITIES) if entities in ("all", entity)]
        self.style = sub_image
        self._settings = {"localizer": localizer, "entities": entities, "sub_image": sub_image, "parse": parse}
        self._localizer_spec = localizer
        self._threshold = threshold

    def setup(self, runtime: Runtime) -> None:
        """Create the localizer and the cached encoder on `runtime`."""
        self._runtime = runtime
        self._localizer = create_localizer(self._localizer_spec, runtime, self._threshold)
        self._cached_encoder = runtime.encoder(self.encoder)

    def get_cache_fields(self) -> object:
        """Return the values that determine the scores, or `None` if the backbone cannot be cached."""
        encoder_fields = self.encoder.get_cache_fields()
        return encoder_fields and [encoder_fields, self._settings, self._threshold, self._localizer.get_cache_fields()]

    def get_caption_keys(self, captions: Sequence[Caption]) -> list[object]:
        """Return a deduplication key for each of `captions`: the encoder's key and the triplet."""
        triplets = get_triplets(captions)
        return list(zip(self._cached_encoder.get_caption_keys(captions), triplets, strict=True))

    def describe(self) -> Description:
        """Return the merged metadata of the backbone and the localizer."""
        return merge_descriptions(self.encoder.describe(), self._localizer.describe(), self._settings)

    def download(self) -> None:
        """Download the weights of the backbone and the localizer."""
        self.encoder.download()
        self._localizer.download()

    def compute_composition(self, images: Sequence[Image], captions: Sequence[Caption]) -> Composition:
        """Score `images[i]` with `captions[i]`, and return the scores with their regions and entity weights."""
        triplets = get_triplets(captions)
        hashed_images = hash_images(images, self._runtime)
        detections = self._localizer.locate(hashed_images, triplets)
        # Along axis 1 of both embeddings, index 0 is the full image or caption, and the entities follow.
        views = [
            [FULL_IMAGE, *(entity_views[index] for index in self.entity_indices)]
            for entity_views in map(get_entity_views, detections)
        ]
        texts = [
            Caption(text)
            for caption, triplet in zip(captions, triplets, strict=True)
            for text in (caption.text, *(triplet[index] or caption.text for index in self.entity_indices))
        ]
        image_embeddings = embed_views(self._cached_encoder, hashed_images, views, self.style)
        text_output = self._cached_encoder.captions(texts)
        text_embeddings = text_output.values.reshape(image_embeddings.shape)
        weights = compute_entity_weights(image_embeddings[:, 1:], text_embeddings[:, 1:])
        scores = compute_composed_score(image_embeddings[:, 0], image_embeddings[:, 1:], weights, text_embeddings[:, 0])
        truncated = text_output.flags["truncated"][:: image_embeddings.shape[1]].tolist()
        return Composition(triplets, detections, weights, scores, truncated)

    def score_pairs(self, images: Sequence[Image], captions: Sequence[Caption]) -> Flagged:
        """Score `images[i]` with `captions[i]`, and flag truncated captions and undetected entities."""
        composition = self.compute_composition(images, captions)
        flags = {"truncated": composition.truncated, **create_fallback_flags(composition.detections)}
        return Flagged(composition.scores, flags)
