"""A stratified group split of LAVA's pairs: no sentence or image is in two splits, and each has every class."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from datasets_build.utils.hashing import hash_json

SEED = 0
SPLIT_FRACTIONS = {"train": 0.7, "test": 0.2, "validation": 0.1}


def assign_splits(class_by_id: Mapping[str, str], group_keys: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Map pair ids to splits, stratified by `class_by_id`. Pairs that share a key in `group_keys` stay together."""
    totals = Counter(class_by_id.values())
    assigned: dict[str, Counter[str]] = {split: Counter() for split in SPLIT_FRACTIONS}

    def compute_priority(split: str, class_counts: Counter[str]) -> tuple[int, float]:
        """Return how many classes of `class_counts` are absent from `split`, and its deficit below its fraction."""
        absent_count = sum(not assigned[split][name] for name in class_counts)
        deficit = sum(
            count * (SPLIT_FRACTIONS[split] - assigned[split][name] / totals[name])
            for name, count in class_counts.items()
        )
        return absent_count, deficit

    split_by_id = {}
    for group in sorted(_find_connected_groups(group_keys), key=lambda group: (-len(group), hash_json(SEED, group))):
        class_counts = Counter(class_by_id[pair_id] for pair_id in group)
        selected = max(SPLIT_FRACTIONS, key=lambda split: compute_priority(split, class_counts))
        assigned[selected] += class_counts
        split_by_id.update(dict.fromkeys(group, selected))
    return split_by_id


def _find_connected_groups(group_keys: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """Return the connected components of the pair ids, where two pairs are adjacent if they share a group key."""
    first_index_by_key: dict[str, int] = {}
    edges = [
        (index, first_index_by_key.setdefault(key, index))
        for index, keys in enumerate(group_keys.values())
        for key in keys
    ]
    pair_count = len(group_keys)
    graph = coo_array((np.ones(len(edges)), np.array(edges, int).reshape(-1, 2).T), shape=(pair_count, pair_count))
    _, components = connected_components(graph, directed=False)
    groups = defaultdict(list)
    for pair_id, component in zip(group_keys, components, strict=True):
        groups[component].append(pair_id)
    return [sorted(group) for group in groups.values()]
