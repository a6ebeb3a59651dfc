"""Converts a cached encoder's outputs to unit vectors and cosine similarities."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.adapter import AdapterOutputError, Pair
from benchmarks.execution.cached_adapters import CachedEncoder
from benchmarks.metrics.recall import Scores
from benchmarks.metrics.stats import Ints
from datasets_build.schema import Caption
from datasets_build.schema.images import ImageRef

COSINE_CHUNK_SIZE = 4096


@dataclass(frozen=True)
class Embeddings:
    """The return value of `compute_embeddings`."""

    captions: Scores  # (caption count, width), unit vectors
    images: Scores  # (image count, width), unit vectors
    pair_cosines: Scores  # (pair count,)
    counts: dict[str, int]  # of distinct inputs and of their flags


def compute_embeddings(
    encoder: CachedEncoder, captions: Sequence[Caption], images: Sequence[ImageRef], pairs: Sequence[Pair] = ()
) -> Embeddings:
    """Compute the unit vectors of `captions` and `images`, and the cosine similarity of each of `pairs`.

    The vectors of the pairs' captions are not kept, so memory does not grow with their number.
    """
    all_images = [*images, *(image for _, image in pairs)]
    image_by_digest = dict(sorted({image.digest: image for image in all_images}.items()))
    row_by_digest = {digest: row for row, digest in enumerate(image_by_digest)}
    all_image_rows = np.array([row_by_digest[image.digest] for image in all_images])
    image_rows, pair_image_rows = np.split(all_image_rows, [len(images)])
    image_outputs = encoder.embed_image_files(list(image_by_digest.values()))
    image_vectors = normalize_in_place(image_outputs.values)
    counts = Counter(image_outputs.count_flags("images"))

    width = image_vectors.shape[1]
    caption_vectors = np.empty((len(captions), width), np.float32)
    cosines = np.empty(len(pairs), np.float32)
    for outputs, indices, rows in encoder.iter_caption_blocks([*captions, *(caption for caption, _ in pairs)]):
        if outputs.values.shape[1] != width:
            raise AdapterOutputError(
                f"The adapter's image and caption embeddings differ in width: {width} and {outputs.values.shape[1]}."
            )
        counts.update(outputs.count_flags("captions"))
        block = normalize_in_place(outputs.values)
        is_paired = indices >= len(captions)
        caption_vectors[indices[~is_paired]] = block[rows[~is_paired]]
        pair_indices = indices[is_paired] - len(captions)
        cosines[pair_indices] = _compute_cosines(block, rows[is_paired], image_vectors, pair_image_rows[pair_indices])
    return Embeddings(caption_vectors, image_vectors[image_rows], cosines, dict(counts))


def normalize_in_place(vectors: Scores) -> Scores:
    """Scale each row of `vectors` to an L2 norm of 1, and return `vectors`."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64)).astype(np.float32)
    if not norms.all():
        raise AdapterOutputError("The adapter returned an embedding of all zeros, which has no cosine.")
    vectors /= norms[:, None]
    return vectors


def _compute_cosines(caption_vectors: Scores, caption_rows: Ints, image_vectors: Scores, image_rows: Ints) -> Scores:
    """Return the dot product of the unit vectors at `caption_rows[i]` and `image_rows[i]`, for each `i`.

    The sums are in double precision, so that equal vectors give equal scores.
    """
    cosines = np.empty(len(caption_rows), np.float32)
    for start in range(0, len(cosines), COSINE_CHUNK_SIZE):
        chunk = slice(start, start + COSINE_CHUNK_SIZE)
        cosines[chunk] = np.einsum(
            "ij,ij->i", caption_vectors[caption_rows[chunk]], image_vectors[image_rows[chunk]], dtype=np.float64
        )
    return cosines
