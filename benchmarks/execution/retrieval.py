"""The queries, galleries and true matches of Recall@K. They depend on the dataset alone, never on the adapter."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from benchmarks.metrics.ranking import GroundTruth
from benchmarks.metrics.stats import Ints
from benchmarks.predictions import SHORT_HASH_LENGTH, QueryRanks, hash_sentence
from datasets_build.schema import Caption, Row, get_distinct_images
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.hashing import hash_json

type _QueryColumns = tuple[list[str], list[list[str]], list[list[str]], list[list[str]]]


class _TruePair(NamedTuple):
    """A caption, an image that it describes, and the row that pairs them."""

    query_id: str  # of the caption
    caption: Caption
    image: ImageRef
    row_index: int


class RetrievalTask:
    """A split's captions and images, ordered by content, and the true pairs among them."""

    def __init__(self, task_type: TaskType, rows: Sequence[Row], groups: Sequence[str | None]) -> None:
        """Collect the true pairs of `rows`. `groups` holds each row's `--by` label."""
        pairs = sorted(_iter_true_pairs(task_type, rows), key=attrgetter("query_id"))
        caption_by_id: dict[str, Caption] = {}
        for query_id, caption, _, _ in pairs:
            if (other := caption_by_id.setdefault(query_id, caption)) != caption:  # one text with two structures
                caption_by_id[query_id] = min(other, caption, key=repr)
        self.captions = list(caption_by_id.values())
        self.images: list[ImageRef] = sorted(get_distinct_images(rows), key=lambda image: image.digest)
        self._caption_ids = list(caption_by_id)
        self._image_ids = [image.digest[:SHORT_HASH_LENGTH] for image in self.images]
        self._row_types = [row.type for row in rows]
        self._row_groups = groups
        self._query_columns: dict[str, _QueryColumns] = {}  # by direction

        # These lists have one entry for each true pair.
        caption_index_by_id = {query_id: index for index, query_id in enumerate(caption_by_id)}
        image_index_by_digest = {image.digest: index for index, image in enumerate(self.images)}
        caption_indices = [caption_index_by_id[pair.query_id] for pair in pairs]
        image_indices = [image_index_by_digest[pair.image.digest] for pair in pairs]
        meaning_ids = _assign_meaning_ids(task_type, pairs)
        self._row_indices = [pair.row_index for pair in pairs]
        self._query_indices = {"text_to_image": caption_indices, "image_to_text": image_indices}

        self.ground_truth = {
            "text_to_image": _build_ground_truth(caption_indices, image_indices, meaning_ids),
            "image_to_text": _build_ground_truth(image_indices, caption_indices, meaning_ids),
        }
        self._image_clusters, self._caption_clusters = self._find_clusters(caption_indices, image_indices, meaning_ids)

    def get_gallery_sizes(self) -> dict[str, int]:
        """Return the number of candidates in each direction."""
        return {"text_to_image": len(self.images), "image_to_text": len(self.captions)}

    def build_queries(self, direction: str, counts: Ints) -> QueryRanks:
        """Return the queries of `direction` with their labels, clusters and `counts`, the output of `count_ranks`."""
        if direction not in self._query_columns:
            self._query_columns[direction] = self._describe_queries(direction)
        return QueryRanks(*self._query_columns[direction], *counts)

    def _describe_queries(self, direction: str) -> _QueryColumns:
        """Return the ids, types, groups and clusters of the queries of `direction`."""
        indices = self.ground_truth[direction].queries.tolist()
        if direction == "text_to_image":
            ids = [self._caption_ids[index] for index in indices]
            clusters = [[self._caption_clusters[index], hash_sentence(self.captions[index].text)] for index in indices]
        else:
            ids = [self._image_ids[index] for index in indices]
            clusters = [[self._image_clusters[index]] for index in indices]
        types = self._collect_query_labels(direction, self._row_types)
        groups = self._collect_query_labels(direction, self._row_groups)
        return ids, types, groups, clusters

    def _collect_query_labels(self, direction: str, row_labels: Sequence[str | None]) -> list[list[str]]:
        """Return, for each query of `direction`, the sorted `row_labels` of the rows that it occurs in."""
        labels_by_query: dict[int, set[str]] = {index: set() for index in self.ground_truth[direction].queries.tolist()}
        for query_index, row_index in zip(self._query_indices[direction], self._row_indices, strict=True):
            if (label := row_labels[row_index]) is not None:
                labels_by_query[query_index].add(label)
        return [sorted(labels) for labels in labels_by_query.values()]

    def _find_clusters(
        self, caption_indices: Sequence[int], image_indices: Sequence[int], meaning_ids: Sequence[int]
    ) -> tuple[list[str], list[str]]:
        """Return the cluster of each image and of each caption: the id of the first image in its connected component.

        The graph's nodes are the images, captions and meanings. Each true pair links its first two to the third.
        """
        caption_offset = len(self.images)
        meaning_offset = caption_offset + len(self.captions)
        node_count = meaning_offset + len(meaning_ids)
        sources = np.concatenate([image_indices, caption_offset + np.array(caption_indices)])
        targets = np.tile(meaning_offset + np.array(meaning_ids), 2)
        edges = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(node_count, node_count))
        _, component_ids = connected_components(edges, directed=False)
        _, first_nodes = np.unique(component_ids, return_index=True)
        clusters = [self._image_ids[node] for node in first_nodes[component_ids[:meaning_offset]].tolist()]
        return clusters[:caption_offset], clusters[caption_offset:]


def _iter_true_pairs(task_type: TaskType, rows: Sequence[Row]) -> Iterator[_TruePair]:
    """Yield each caption of `rows` with each image that its row marks as a true match."""
    for row_index, row in enumerate(rows):
        captions = row.captions * row.true_count if task_type is TaskType.CHOOSE_IMAGE else row.captions
        for caption, image in zip(captions, row.images, strict=False):  # a false image has no caption
            if task_type is TaskType.RETRIEVE:
                query_id = row.id
            elif task_type is TaskType.CHOOSE_IMAGE:
                query_id = hash_sentence(caption.text)
            else:
                query_id = hash_json(caption)[:SHORT_HASH_LENGTH]
            yield _TruePair(query_id, caption, image, row_index)


def _assign_meaning_ids(task_type: TaskType, pairs: Sequence[_TruePair]) -> list[int]:
    """Return an id for each of `pairs`, such that a caption matches every image of the pairs with its id.

    In the choose-image task, captions with the same triplet have the same meaning. Otherwise each query is distinct.
    """
    id_by_meaning: dict[Hashable, int] = {}
    meaning_ids = []
    for pair in pairs:
        triplet = pair.caption.triplet
        has_triplet = task_type is TaskType.CHOOSE_IMAGE and triplet and triplet.subject and triplet.verb
        meaning_ids.append(id_by_meaning.setdefault(triplet if has_triplet else pair.query_id, len(id_by_meaning)))
    return meaning_ids


def _build_ground_truth(queries: Sequence[int], candidates: Sequence[int], meaning_ids: Sequence[int]) -> GroundTruth:
    """Match each query with every candidate that shares a meaning. Each argument has one entry for each true pair."""
    matches_by_meaning = _group_values(meaning_ids, candidates)
    meanings_by_query = _group_values(queries, meaning_ids)
    match_sets = [
        list(map(matches_by_meaning.__getitem__, meanings.tolist())) for meanings in meanings_by_query.values()
    ]
    return GroundTruth(np.array(list(meanings_by_query)), match_sets)


def _group_values(keys: Sequence[int], values: Sequence[int]) -> dict[int, Ints]:
    """Group the non-negative `values` by their corresponding `keys`. Keys and groups are sorted and distinct."""
    stride = max(values) + 1
    sorted_keys, sorted_values = np.divmod(np.unique(np.array(keys) * stride + values), stride)
    distinct_keys, starts = np.unique(sorted_keys, return_index=True)
    groups = (sorted_values[start:end] for start, end in pairwise([*starts.tolist(), None]))
    return dict(zip(distinct_keys.tolist(), groups, strict=True))
