"""The part of a run that depends on the dataset alone. The models of a sweep share it."""

from functools import cached_property
from itertools import product

import numpy as np

from benchmarks.adapter import Pair
from benchmarks.execution.retrieval import RetrievalTask
from benchmarks.execution.selection import get_group_labels, sample_rows
from benchmarks.observations import ObservationCache
from benchmarks.predictions import RowPredictions
from datasets_build.image_identity import find_image_collections
from datasets_build.schema import Split
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError


class EvaluationTask:
    """The rows of `split` that `limit` and `seed` select, and what is derived from them on first use."""

    def __init__(self, split: Split, limit: int | None, seed: int, by: str | None) -> None:
        self.split = split
        self.type = split.info.shape
        self.rows = sample_rows(split.rows, limit, seed, split.info.design)
        self.groups = get_group_labels(self.rows, self.type, by)
        self.observation_cache = ObservationCache()

    @cached_property
    def retrieval(self) -> RetrievalTask:
        """The queries, galleries and true matches of Recall@K."""
        retrieval = RetrievalTask(self.type, self.rows, self.groups)
        if self.type is TaskType.RETRIEVE and len(retrieval.images) < 2:
            raise InvalidArgumentError("Retrieval needs a gallery of 2 or more images, and these rows have 1.")
        return retrieval

    @cached_property
    def pairs(self) -> list[Pair]:
        """Each caption of each row with each of its images, in the order of the scores. Retrieval has none."""
        if self.type is TaskType.RETRIEVE:
            return []
        return [pair for row in self.rows for pair in product(row.captions, row.images)]

    @cached_property
    def unscored_rows(self) -> RowPredictions:
        """The ids, labels and hashes of the rows, with no scores."""
        scores = np.empty((len(self.rows), 0), np.float32)
        return RowPredictions.from_rows(self.rows, self.groups, scores, self.split.info.design)

    @cached_property
    def collections(self) -> tuple[str, ...]:
        """The image collections of a user's dataset."""
        return find_image_collections(self.split)
