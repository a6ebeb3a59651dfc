"""Tests that an adapter's score depends only on the pair's image and caption.

On vg-concept, the list of captions that an image is paired with reveals most answers without any pixels. So a few
target pairs are scored alone, and then in several kinds of batch. Batches have few images and many captions, because
images dominate the cost.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, product
from random import Random

import numpy as np

from benchmarks.adapter import Pair
from benchmarks.metrics.stats import Floats
from benchmarks.registry import ConfiguredAdapter
from datasets_build.schema import Row
from datasets_build.schema.images import ImageRef
from submissions._tools.outcomes import SubmissionRejectedError
from submissions._tools.result_checks import get_row_pairs
from submissions._tools.scorer import UncachedScorer, compute_outlier_tolerance, compute_tolerance

TOLERANCE = 1e-5
TARGET_PAIR_COUNT = 4
FILLER_IMAGE_COUNT = 3
FILLER_CAPTION_COUNT = 20
MAX_OTHER_CAPTIONS = 8  # for each target image


class NonconformingAdapterError(SubmissionRejectedError):
    """An adapter's score for a pair depends on something other than that pair."""


@dataclass(frozen=True)
class _Trial:
    """The scores of the target pairs in one context."""

    diagnosis: str  # what it means if they differ from the scores in isolation
    context: str
    target_scores: Floats
    batch_scores: Floats | None = None  # of all pairs in the batch, if the targets were not scored one by one


def check_conformance(
    build_adapter: Callable[[], ConfiguredAdapter], rows: Sequence[Row], rng: Random, device: str | None = None
) -> ConfiguredAdapter:
    """Test an adapter from `build_adapter` on pairs that `rng` samples from `rows`, and return it.

    Call this before the adapter scores any other pair, which it could memorize. If a single pair differs slightly, as
    rounding can cause, the test is repeated once without that image.

    Raises `NonconformingAdapterError` if a score depends on its batch, on earlier calls, or on randomness.
    """
    pairs = list(dict.fromkeys(pair for row in rows for pair in get_row_pairs(row)))
    return _check_pairs(build_adapter, pairs, rng, device, may_retry=True)


def _check_pairs(
    build_adapter: Callable[[], ConfiguredAdapter],
    pairs: Sequence[Pair],
    rng: Random,
    device: str | None,
    may_retry: bool,
) -> ConfiguredAdapter:
    """Run one round of `check_conformance` on `pairs`. With `may_retry`, a single small outlier starts another."""
    pairs = rng.sample(pairs, len(pairs))
    targets = _select_disjoint_pairs(pairs, TARGET_PAIR_COUNT)
    expected = _score_individually(UncachedScorer(build_adapter(), device), targets)
    configured = build_adapter()
    trials = list(_run_trials(configured, pairs, targets, rng, device))

    all_scores = np.concatenate([expected, *(trial.batch_scores for trial in trials if trial.batch_scores is not None)])
    tolerance = compute_tolerance(all_scores, TOLERANCE)
    differences = np.abs([trial.target_scores - expected for trial in trials])  # (trials, targets)
    max_differences = differences.max(axis=0)
    has_one_outlier = np.count_nonzero(max_differences > tolerance) == 1
    if may_retry and has_one_outlier and max_differences.max() <= compute_outlier_tolerance(all_scores):
        _, outlier_image = targets[int(np.argmax(max_differences))]
        if remaining := [(caption, image) for caption, image in pairs if image.digest != outlier_image.digest]:
            return _check_pairs(build_adapter, remaining, rng, device, may_retry=False)
    for trial, trial_differences in zip(trials, differences, strict=True):
        index = int(np.argmax(trial_differences))
        if not trial_differences[index] <= tolerance:
            raise NonconformingAdapterError(
                f"{trial.diagnosis}: {targets[index][0].text!r} scores {expected[index]:.7g} alone and "
                f"{trial.target_scores[index]:.7g} {trial.context}."
            )
    return configured


def _run_trials(
    configured: ConfiguredAdapter, pairs: Sequence[Pair], targets: list[Pair], rng: Random, device: str | None
) -> Iterator[_Trial]:
    """Score `targets` with `configured` in each context: again, in unrelated batches, and beside related `pairs`."""

    def score_in_batch(scorer: UncachedScorer, batch: Sequence[Pair], diagnosis: str, context: str) -> _Trial:
        scores = scorer.score_batch(batch)
        return _Trial(diagnosis, context, scores[[batch.index(pair) for pair in targets]], scores)

    repeated_scores = _score_individually(UncachedScorer(configured, device), targets)
    yield _Trial("Its weights or its scores are random", "a second time", repeated_scores)

    fillers = _make_filler_pairs(pairs, targets)
    small, large = ([*targets, *islice(cycle(fillers), size - len(targets))] for size in (7, 64))
    batches = {"of 7": small, "of 7, reversed": small[::-1], "of 64": rng.sample(large, len(large))}
    for name, batch in batches.items():
        yield score_in_batch(UncachedScorer(configured, device), batch, "It depends on its batch", f"in a batch {name}")

    scorer = UncachedScorer(configured, device)  # reused below, because `setup` may reset an adapter's state
    target_texts = {caption.text for caption, _ in targets}
    non_targets = [(caption, image) for caption, image in pairs if caption.text not in target_texts]
    related_pairs = {
        "an image's other captions": [
            pair for _, image in targets for pair in _pair_other_captions(non_targets, image)
        ],
        "a caption's other images": [pair for target in targets for pair in _pair_other_image(pairs, target)],
    }
    for name, related in related_pairs.items():
        batch = rng.sample(targets + related, len(targets) + len(related))
        yield score_in_batch(scorer, batch, f"It uses {name}", "beside them")
        yield _Trial(f"It uses {name}, from earlier calls", "after them", _score_individually(scorer, targets))


def _score_individually(scorer: UncachedScorer, pairs: Sequence[Pair]) -> Floats:
    """Score each of `pairs` in a batch of size 1."""
    return np.concatenate([scorer.score_batch([pair]) for pair in pairs])


def _select_disjoint_pairs(pairs: Sequence[Pair], count: int) -> list[Pair]:
    """Return the first `count` of `pairs` that share no image and no caption text with each other."""
    selected: list[Pair] = []
    for caption, image in pairs:
        if len(selected) < count and all(
            caption.text != other_caption.text and image.digest != other_image.digest
            for other_caption, other_image in selected
        ):
            selected.append((caption, image))
    return selected


def _make_filler_pairs(pairs: Sequence[Pair], targets: Sequence[Pair]) -> list[Pair]:
    """Combine captions and images of `pairs` that `targets` lack. The longest caption is first, to expose padding."""
    target_texts = {caption.text for caption, _ in targets}
    target_digests = {image.digest for _, image in targets}
    captions = list(dict.fromkeys(caption for caption, _ in pairs if caption.text not in target_texts))
    images = list(dict.fromkeys(image for _, image in pairs if image.digest not in target_digests))
    if not (captions and images):
        return list(targets)
    longest = max(captions, key=lambda caption: len(caption.text))
    return list(product([longest, *captions[:FILLER_CAPTION_COUNT]], images[:FILLER_IMAGE_COUNT]))


def _pair_other_captions(pairs: Sequence[Pair], image: ImageRef) -> list[Pair]:
    """Pair `image` with up to `MAX_OTHER_CAPTIONS` of its captions in `pairs`, and with one that it lacks there."""
    paired = [caption for caption, other_image in pairs if other_image == image]
    unpaired = [caption for caption, _ in pairs if caption not in paired][:1]
    return [(caption, image) for caption in [*paired[:MAX_OTHER_CAPTIONS], *unpaired]]


def _pair_other_image(pairs: Sequence[Pair], target: Pair) -> list[Pair]:
    """Return the first of `pairs` that has the caption of `target` and another image, as a list of at most one."""
    return [pair for pair in pairs if pair[0] == target[0] and pair != target][:1]
