"""Ranks a gallery for blocks of queries, so that memory does not grow with queries × gallery."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from benchmarks.metrics.recall import Scores, count_ranks
from benchmarks.metrics.stats import Ints

SCORES_PER_BLOCK = 2**23
MIN_QUERIES_PER_BLOCK = 128  # a matrix product with fewer rows is much slower per score


@dataclass(frozen=True)
class GroundTruth:
    """The true matches of one retrieval direction. Queries share arrays, so memory is linear in the row count."""

    queries: Ints  # indices into the captions, or into the images
    match_sets: Sequence[Sequence[Ints]]  # for each query, sorted gallery indices whose union is its true matches

    def get_matches(self, query: int) -> Ints:
        """Return the sorted gallery indices of the true matches of `queries[query]`."""
        match_sets = self.match_sets[query]
        return match_sets[0] if len(match_sets) == 1 else np.unique(np.concatenate(match_sets))


def iter_score_blocks(queries: Scores, gallery: Scores) -> Iterator[tuple[int, Scores]]:
    """Yield the start index of each block of `queries` and its dot products with `gallery`. The buffer is reused."""
    # A matrix product may round equal columns differently, but duplicates must tie: each copies its first occurrence.
    first_indices = find_first_occurrences(gallery)
    duplicate_indices = np.flatnonzero(first_indices != np.arange(len(gallery)))
    block_size = max(MIN_QUERIES_PER_BLOCK, SCORES_PER_BLOCK // len(gallery))
    buffer = np.empty((min(block_size, len(queries)), len(gallery)), np.float32)
    for start in range(0, len(queries), block_size):
        block_queries = queries[start : start + block_size]
        block = np.matmul(block_queries, gallery.T, out=buffer[: len(block_queries)])
        block[:, duplicate_indices] = block[:, first_indices[duplicate_indices]]
        yield start, block


def find_first_occurrences(vectors: Scores) -> Ints:
    """Return, for each row of `vectors`, the index of the first row with the same bytes."""
    index_by_hash: dict[bytes, int] = {}
    hashes = (sha256(vector.tobytes()).digest() for vector in vectors)
    return np.array([index_by_hash.setdefault(vector_hash, index) for index, vector_hash in enumerate(hashes)])


def rank_gallery(queries: Scores, gallery: Scores, truth: GroundTruth) -> Ints:
    """Return `count_ranks` for the unit vectors `queries` against all of `gallery`, with the matches in `truth`."""
    counts = [
        count_ranks(block, map(truth.get_matches, range(start, start + len(block))))
        for start, block in iter_score_blocks(queries, gallery)
    ]
    return np.concatenate(counts, axis=1)


def select_top_candidates(queries: Scores, gallery: Scores, depth: int) -> Ints:
    """Return the `gallery` indices of the `depth` highest-scoring candidates of each of `queries`, unsorted."""
    depth = min(depth, len(gallery))
    blocks = iter_score_blocks(queries, gallery)
    return np.array([np.argpartition(row, -depth)[-depth:].tolist() for _, block in blocks for row in block])


def rank_candidates(scores: Scores, candidates: Ints, truth: GroundTruth) -> Ints:
    """Return `count_ranks` among `candidates`, each query's gallery indices, whose `scores` have the same shape."""
    matches = (np.flatnonzero(np.isin(row, truth.get_matches(query))) for query, row in enumerate(candidates))
    return count_ranks(scores, matches)
