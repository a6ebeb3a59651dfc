"""Ranks a large gallery on a CUDA device, with the tie rules of `benchmarks.metrics.ranking`."""

import numpy as np
lazy import torch

from benchmarks.metrics.ranking import GroundTruth, find_first_occurrences
from benchmarks.metrics.recall import Scores
from benchmarks.metrics.stats import Ints

SCORES_PER_BLOCK = 2**25


def rank_gallery_on_device(queries: Scores, gallery: Scores, truth: GroundTruth, device: str) -> Ints:
    """Return the counts of `rank_gallery`, computed on the torch device `device`."""
    first_indices = torch.from_numpy(find_first_occurrences(gallery)).to(device)
    # A product in double precision does not depend on torch's TF32 switches.
    gallery_tensor = torch.from_numpy(gallery).to(device).double()
    block_size = max(1, SCORES_PER_BLOCK // len(gallery))
    counts = []
    for start in range(0, len(queries), block_size):
        block = torch.from_numpy(queries[start : start + block_size]).to(device).double()
        scores = (block @ gallery_tensor.T).float()[:, first_indices]  # duplicates must tie
        matches = [truth.get_matches(query) for query in range(start, start + len(block))]
        match_rows = np.repeat(np.arange(len(block)), list(map(len, matches)))
        is_true = torch.zeros_like(scores, dtype=torch.bool)
        is_true[torch.from_numpy(match_rows), torch.from_numpy(np.concatenate(matches))] = True
        best_scores = scores.masked_fill(~is_true, -torch.inf).amax(dim=1, keepdim=True)
        is_tied = scores == best_scores
        masks = scores > best_scores, is_tied & ~is_true, is_tied & is_true
        counts.append(torch.stack([mask.sum(dim=1) for mask in masks]))
    return torch.cat(counts, dim=1).cpu().numpy()
