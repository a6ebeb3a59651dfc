"""The per-row scores and per-query ranks from which every metric can be recomputed.

Predictions hold short hashes of images and sentences, never their content, so they can be shared under any dataset
licence.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from sys import intern
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from datasets_build.schema import Row
from datasets_build.schema.manifest import DatasetInfo, PairedDesign, TaskType
from datasets_build.schema.pairs import get_design_labels
from datasets_build.utils.errors import LimitExceededError
from datasets_build.utils.record import Record

DIRECTIONS = ("text_to_image", "image_to_text")
SHORT_HASH_LENGTH = 16
MAX_PADDED_CELLS = 2**26  # of a score table that is mostly padding

type Strings = Sequence[str]
type RowKey = tuple[str | int, ...]


def hash_sentence(text: str) -> str:
    """Return the truncated SHA-256 of `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:SHORT_HASH_LENGTH]


def get_image_hashes(row: Row) -> list[str]:
    """Return the truncated digests of the images of `row`, interned because many rows share an image."""
    return [intern(image.digest[:SHORT_HASH_LENGTH]) for image in row.images]


def get_sentence_hashes(row: Row) -> list[str]:
    """Return the truncated hashes of the captions of `row`."""
    return [hash_sentence(caption.text) for caption in row.captions]


def get_row_key(row: Row) -> RowKey:
    """Return the key that `RowPredictions.get_keys` gives the dataset row `row`."""
    return _make_row_key(row.id, get_image_hashes(row), get_sentence_hashes(row), row.true_count)


def _make_row_key(row_id: str, image_hashes: Strings, sentence_hashes: Strings, true_count: int) -> RowKey:
    """Join a row's id and hashes into one tuple. `true_count` is appended unless it is 1."""
    key = (row_id, *image_hashes, *sentence_hashes)
    return key if true_count == 1 else (*key, true_count)


class ScoringRules(Record):
    """The dataset options that determine its metrics, apart from its task type."""

    sentence_accuracy: bool = False
    macro_excludes: tuple[str, ...] = ()
    macro_min_rows: int = 0
    classes: int = 0  # class count
    # If true, a caption's score is the number of rotations that chose it. The default is not stored.
    multiple_choice: bool = Field(default=False, exclude_if=lambda value: not value)
    design: PairedDesign | None = Field(default=None, exclude_if=lambda value: value is None)

    @classmethod
    def from_dataset_info(cls, info: DatasetInfo) -> ScoringRules:
        """Copy the scoring options of `info`."""
        return cls(
            **info.model_dump(include=set(cls.model_fields) - {"classes", "multiple_choice"}), classes=len(info.classes)
        )


@dataclass(frozen=True)
class RowPredictions:
    """Columns with one entry for each dataset row."""

    id: Strings
    type: Sequence[str | None]
    group: Sequence[str | None]  # the value of the `--by` column
    images: Sequence[Strings]
    sentences: Sequence[Strings]
    # Shape (rows, captions × images), in caption-major order and padded with NaN. Retrieval has shape (rows, 0).
    # Classification has the target class's score, and then the highest scores of other classes.
    scores: NDArray[np.float32]
    true_count: Sequence[int] = ()  # default: 1 in every row
    source_images: Sequence[Strings] = ()  # the files that `images` were cropped from; default: `images`
    labels: Sequence[Strings] = ()  # in a paired design, the pair's hash and then the values of its `label_columns`

    def __post_init__(self) -> None:
        """Fill in the default `true_count`, `source_images` and `labels`."""
        object.__setattr__(self, "true_count", self.true_count or [1] * len(self.id))
        object.__setattr__(self, "source_images", self.source_images or self.images)
        object.__setattr__(self, "labels", self.labels or [()] * len(self.id))

    @classmethod
    def from_rows(
        cls,
        rows: Sequence[Row],
        groups: Sequence[str | None],
        scores: NDArray[np.float32],
        design: PairedDesign | None = None,
    ) -> RowPredictions:
        """Combine the ids and hashes of the dataset's `rows` with their `--by` labels `groups` and their `scores`."""
        source_images = []
        if any(image.digest != image.content_hash for row in rows for image in row.images):
            source_images = [[image.content_hash[:SHORT_HASH_LENGTH] for image in row.images] for row in rows]
        label_lists = [get_design_labels(row, design) for row in rows] if design else []
        return cls(
            id=[row.id for row in rows],
            type=[row.type for row in rows],
            group=groups,
            images=[get_image_hashes(row) for row in rows],
            sentences=[get_sentence_hashes(row) for row in rows],
            scores=scores,
            true_count=[row.true_count for row in rows],
            source_images=source_images,
            labels=[[hash_sentence(pair), *labels] for pair, *labels in label_lists],
        )

    @property
    def unscored_columns(self) -> list[Sequence[object]]:
        """Every column but `scores`."""
        return [column for name, column in vars(self).items() if name != "scores"]

    def get_keys(self) -> list[RowKey]:
        """Return a key for each row. Two results scored the same row if and only if its keys are equal."""
        return list(map(_make_row_key, self.id, self.images, self.sentences, self.true_count, strict=True))

    def select_rows(self, indices: Sequence[int]) -> RowPredictions:
        """Return a copy that has only the rows at `indices`."""
        columns: dict[str, Any] = {
            name: [column[index] for index in indices] for name, column in vars(self).items() if name != "scores"
        }
        return RowPredictions(**columns, scores=self.scores[list(indices)])


@dataclass(frozen=True)
class QueryRanks:
    """Columns with one entry for each recall query of one direction."""

    id: Strings
    types: Sequence[Strings]  # of the rows that the query occurs in
    groups: Sequence[Strings]  # the `--by` labels of those rows
    clusters: Sequence[Strings]  # queries that share one of these covary
    above: NDArray[np.int64]  # candidates that outscore the query's best true match
    tied: NDArray[np.int64]  # false candidates tied with that match
    tied_true: NDArray[np.int64]  # true candidates tied with that match, including itself


@dataclass(frozen=True)
class Predictions:
    """An adapter's scores and ranks on one split, with the rules for computing metrics from them."""

    task_type: TaskType
    rows: RowPredictions
    queries: dict[str, QueryRanks] = field(default_factory=dict)  # by direction
    depth: int | None = None  # after re-ranking the top N, ranks are known only for K < N
    rules: ScoringRules = field(default_factory=ScoringRules)
    gallery: dict[str, int] = field(default_factory=dict)  # sizes by direction; format 1 has none, so keeps every K
    source_rows: Sequence[Row] = field(default=(), repr=False, compare=False)  # never stored

    def count_row_scores(self) -> NDArray[np.int64]:
        """Return the number of scores in each row, excluding padding."""
        if self.task_type in (TaskType.RETRIEVE, TaskType.CLASSIFY):
            return np.full(len(self.rows.id), self.rows.scores.shape[1])
        return count_items(self.rows.images) * count_items(self.rows.sentences)

    def get_design_columns(self) -> dict[str, Strings]:
        """Return each row's value in each column of `rules.design`, by column name. The pair column is hashed."""
        design = self.rules.design
        if design is None:
            return {}
        return dict(zip((design.pair, *design.label_columns), zip(*self.rows.labels, strict=True), strict=True))

    def get_row_scores(self) -> list[list[float]]:
        """Return each row's scores without padding."""
        score_counts = self.count_row_scores().tolist()
        return [scores[:count].tolist() for scores, count in zip(self.rows.scores, score_counts, strict=True)]

    def compute_digest(self) -> str:
        """Return the SHA-256 of the row scores and the query rank counts."""
        hasher = hashlib.sha256(self.rows.scores.tobytes())
        for queries in self.queries.values():
            hasher.update(np.stack([queries.above, queries.tied, queries.tied_true]).tobytes())
        return hasher.hexdigest()


def count_items(column: Sequence[Sequence[object]]) -> NDArray[np.int64]:
    """Return the length of each entry of `column`."""
    return np.fromiter(map(len, column), np.int64, len(column))


def pad_scores(scores: NDArray[np.float32], score_counts: NDArray[np.int64]) -> NDArray[np.float32]:
    """Split the flat array `scores` into rows of `score_counts` entries, padded with NaN to equal length."""
    row_count = len(score_counts)
    width = int(score_counts.max())
    if row_count * width > max(MAX_PADDED_CELLS, 8 * len(scores)):
        raise LimitExceededError(
            f"The widest row has {width:,} scores and the median row {np.median(score_counts):,.0f}: "
            f"{row_count:,} rows of that width exceed the limit of {MAX_PADDED_CELLS:,} cells. "
            "Move the widest rows to another table."
        )
    table = np.full((row_count, width), np.nan, np.float32)
    table[np.arange(width) < score_counts[:, None]] = scores
    return table
