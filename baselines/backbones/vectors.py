"""Normalisation and cosine similarity of embeddings, as NumPy arrays."""

import numpy as np
from numpy.typing import NDArray

type Vectors = NDArray[np.float32]


def l2_normalize(vectors: Vectors) -> Vectors:
    """Scale `vectors` to unit length along the last axis."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def compute_cosine(first: Vectors, second: Vectors) -> Vectors:
    """Return the cosine similarity of `first` and `second` along the last axis."""
    return np.asarray((l2_normalize(first) * l2_normalize(second)).sum(axis=-1))
