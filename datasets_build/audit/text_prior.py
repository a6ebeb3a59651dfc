"""Finds a text prior: whether a linear model of the captions alone, cross-validated by image, finds the true ones."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

lazy import numpy as np
lazy from numpy.typing import NDArray
lazy from scipy import sparse
lazy from scipy.sparse.linalg import lsqr

from datasets_build.schema import Row, Split
from datasets_build.utils.hashing import hash_json
from datasets_build.utils.record import Record

FOLD_COUNT = 5
MAX_CHARACTERS = 2_000_000  # of the captions in the sample; about 20,000 rows of two short sentences
MAX_NGRAM_LENGTH = 3
MAX_ITERATIONS = 30
RIDGE_DAMPING = 1.0
Z_SCORE = 2.576  # of a 99% interval
# Each of two images is in the other's training set, which can double the variance of a cross-validated mean.
VARIANCE_INFLATION = 2
TOKEN = re.compile(r"\w+|\S")


class TextPrior(Record):
    """The held-out fraction of (true, false) caption pairs in the right order, with its 99% interval. Chance is 0.5."""

    split: str
    rows: int
    accuracy: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        """Whether the interval is above chance."""
        return self.low > 0.5


def estimate_text_prior(split: Split) -> TextPrior:
    """Cross-validate a ridge regression on the captions of `split`, whose task is to choose a caption."""
    rows = _sample_rows(split.rows)
    _, groups = np.unique([row.images[0].content_hash for row in rows], return_inverse=True)
    features = _extract_features([caption.text for row in rows for caption in row.captions])
    offsets = np.cumsum([0, *(len(row.captions) for row in rows)])
    signs = [sign for row in rows for sign in _list_signs(row)]
    contrasts = sparse.csr_array((signs, np.arange(offsets[-1]), offsets)) @ features  # (rows, features)
    credits = np.empty(len(rows))
    for fold in range(FOLD_COUNT):
        is_held_out = groups % FOLD_COUNT == fold
        training = contrasts[~is_held_out]
        coefficients = lsqr(training, np.ones(training.shape[0]), damp=RIDGE_DAMPING, iter_lim=MAX_ITERATIONS)[0]
        scores = (features @ coefficients).round(9)  # so that rounding errors do not break ties
        for index in np.flatnonzero(is_held_out):
            row_scores = scores[offsets[index] : offsets[index + 1]]
            true_count = rows[index].true_count
            credits[index] = (1 + np.sign(row_scores[:true_count, None] - row_scores[true_count:]).mean()) / 2
    low, high = _compute_interval(credits, groups)
    return TextPrior(split=split.name, rows=len(rows), accuracy=credits.mean(), low=low, high=high)


def _sample_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the `rows` of whole images, in the order of their hashes, until they have `MAX_CHARACTERS`."""
    rows_by_image = defaultdict(list)
    for row in rows:
        rows_by_image[row.images[0].content_hash].append(row)
    sample: list[Row] = []
    character_count = 0
    for content_hash in sorted(rows_by_image, key=hash_json):
        if character_count >= MAX_CHARACTERS:
            break
        sample += rows_by_image[content_hash]
        character_count += sum(len(caption.text) for row in rows_by_image[content_hash] for caption in row.captions)
    return sample


def _list_signs(row: Row) -> list[float]:
    """Return the coefficients of the captions of `row` that give the true ones' mean minus the false ones' mean."""
    return [1 / row.true_count] * row.true_count + [-1 / row.false_count] * row.false_count


def _extract_features(texts: Sequence[str]) -> sparse.csr_array:
    """Return a (texts, features) matrix: the counts of token n-grams, and the relative position of each token.

    Letter case and punctuation are kept, because a model sees them.
    """
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    sequences = [[vocabulary[token] for token in ("", *TOKEN.findall(text), "")] for text in texts]
    lengths = np.array([len(sequence) for sequence in sequences])
    tokens = np.concatenate(sequences)
    text_indices = np.repeat(np.arange(len(texts)), lengths)
    positions = np.arange(len(tokens)) - (lengths.cumsum() - lengths)[text_indices]
    relative_positions = 2 * positions / (lengths[text_indices] - 1) - 1
    blocks = [sparse.csr_array((relative_positions, (text_indices, tokens)))]
    ngrams = np.zeros_like(tokens)  # the id of the n-gram that ends at each token
    for length in range(1, MAX_NGRAM_LENGTH + 1):
        _, ngrams = np.unique(np.roll(ngrams, 1) * len(vocabulary) + tokens, return_inverse=True)
        is_complete = positions >= length - 1
        coordinates = text_indices[is_complete], ngrams[is_complete]
        blocks.append(sparse.csr_array((np.ones(is_complete.sum()), coordinates), shape=(len(texts), ngrams.max() + 1)))
    return sparse.hstack(blocks, format="csr")


def _compute_interval(credits: NDArray[np.float64], groups: NDArray[np.intp]) -> tuple[float, float]:
    """Return the Wilson interval of the mean of `credits`, with a sample size that allows for their `groups`."""
    accuracy = float(credits.mean())
    null_variance = (np.bincount(groups, credits - 0.5) ** 2).sum() / len(credits) ** 2
    sample_size = 0.25 / (VARIANCE_INFLATION * null_variance) if null_variance else math.inf
    ratio = Z_SCORE**2 / min(sample_size, len(credits))
    centre = accuracy + ratio / 2
    margin = math.sqrt(ratio * accuracy * (1 - accuracy) + ratio**2 / 4)
    return max((centre - margin) / (1 + ratio), 0), min((centre + margin) / (1 + ratio), 1)
