"""Computes the metrics of each row or query from predictions, and the clusters by which they covary."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from benchmarks.metrics import choices
from benchmarks.metrics.recall import RECALL_KS, Scores, compute_recall_at_k
from benchmarks.metrics.stats import ClusterStructure, Floats, Ints
from benchmarks.predictions import Predictions, Strings
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.balance import compute_balance_weights
from datasets_build.utils.equality_cache import EqualityCache

# A sentence or candidate image in this fraction of the rows is a fixed part of the task, like a class, not a cluster.
FIXED_SENTENCE_FRACTION = 1 / 5
FIXED_IMAGE_FRACTION = 1 / 2
MIN_FIXED_ROWS = 10
UNWEIGHTED_METRIC = "unweighted_accuracy"  # the only metric to which the row weights of a design do not apply
type Metrics = dict[str, Floats]  # by name, a value for each row or query
type Grouping = dict[str, list[int]]  # by label, the indices of the rows or queries that have it
type Units = tuple[tuple[str, ...], ...]  # for each row or query, the hashes by which it covaries with others


class ObservationCache:
    """Holds what follows from the rows alone, so that results on equal rows compute it once."""

    def __init__(self) -> None:
        self.clusters: dict[tuple[TaskType | None, Units, Units], ClusterStructure] = {}
        self.layouts = EqualityCache[Observations]()  # observations without metrics


@dataclass(frozen=True)
class Observations:
    """The metrics of each row, or of each query of one direction, with the labels and keys that group and pair them."""

    keys: Sequence[object]
    indices_by_type: Grouping
    indices_by_group: Grouping  # by the value of the `--by` column
    images: Units  # for queries, their clusters
    sentences: Units
    task_type: TaskType | None  # `None` for queries
    chance: Metrics  # the metrics' expected values for random scores
    cache: ObservationCache
    metrics: Metrics = field(default_factory=dict)
    expected: Metrics = field(default_factory=dict)  # the same metrics under random tie-breaking
    balance: Sequence[Strings] | None = None  # each row's stratum, level and optional base weight
    breakdowns: dict[str, Grouping] = field(default_factory=dict)  # by column

    def compute_weights(self, indices: Sequence[int], metric: str = "accuracy") -> Floats | None:
        """Return the weights in `metric` that balance the rows at `indices`, or `None` for equal weights.

        Weights are equal without a `balance`, and if no stratum has both levels among these rows.
        """
        if self.balance is None or metric == UNWEIGHTED_METRIC:
            return None
        strata, levels, *base_columns = ([column[index] for index in indices] for column in self.balance)
        weights = compute_balance_weights(strata, levels, [float(cell) for column in base_columns for cell in column])
        return weights if weights.any() else None

    def get_clusters(self, indices: Sequence[int]) -> ClusterStructure:
        """Return the cluster structure of the observations at `indices`, which must be in ascending order."""
        images = self.images
        sentences = self.sentences
        if len(indices) < len(images):
            images = tuple(map(images.__getitem__, indices))
            sentences = tuple(map(sentences.__getitem__, indices))
        key = self.task_type, images, sentences
        return self.cache.clusters.get(key) or self.cache.clusters.setdefault(key, _build_clusters(*key))

    def compute_chance_levels(self, indices: Sequence[int], weights: Floats | None = None) -> dict[str, float]:
        """Return each metric's chance level, averaged with `weights` over the observations at `indices`."""
        index_array = to_index_array(indices)
        means = {name: np.average(values[index_array], weights=weights) for name, values in self.chance.items()}
        return {name: round(float(mean), 12) for name, mean in means.items()}


def to_index_array(indices: Sequence[int]) -> Ints:
    """Convert `indices` to an array, without iterating over a `range`."""
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step)
    return np.array(indices, np.int64)


def compute_observations(predictions: Predictions, cache: ObservationCache | None = None) -> list[Observations]:
    """Return the observations of the rows of `predictions`, except in retrieval, and of each recall direction."""
    cache = cache or ObservationCache()
    observation_sets = []
    if predictions.task_type is not TaskType.RETRIEVE:
        observation_sets.append(_compute_row_observations(predictions, cache))
    observation_sets += [_compute_query_observations(predictions, name, cache) for name in predictions.queries]
    return [observations for observations in observation_sets if observations.metrics]


def _compute_row_observations(predictions: Predictions, cache: ObservationCache) -> Observations:
    """Return the choice metrics of each row of `predictions`, with its labels and cluster units."""
    metrics, expected = _compute_strict_and_expected_metrics(predictions)
    key = predictions.task_type, predictions.rules, predictions.rows.unscored_columns
    layout = cache.layouts.get_or_compute(key, partial(_build_row_layout, predictions, cache))
    return replace(layout, metrics=metrics, expected=expected)


def _build_row_layout(predictions: Predictions, cache: ObservationCache) -> Observations:
    """Return the observations of the rows of `predictions`, without the metrics that depend on their scores."""
    rows = predictions.rows
    design = predictions.rules.design
    columns = predictions.get_design_columns()
    # Class names and a paired design's captions are a fixed part of the task, whereas other sentences are a sample.
    has_fixed_sentences = predictions.task_type is TaskType.CLASSIFY or design is not None
    images = _merge_pair_images(rows.source_images, columns[design.pair]) if design else rows.source_images
    balance = design.balance if design else None
    return Observations(
        keys=rows.get_keys(),
        indices_by_type=group_rows_by_label(rows.type),
        indices_by_group=group_rows_by_label(rows.group),
        images=tuple(map(tuple, images)),
        sentences=((),) * len(rows.id) if has_fixed_sentences else tuple(map(tuple, rows.sentences)),
        task_type=predictions.task_type,
        chance=_compute_row_chance(predictions),
        cache=cache,
        balance=[columns[name] for name in balance.columns] if balance else None,
        breakdowns={name: group_rows_by_label(columns[name]) for name in design.breakdowns} if design else {},
    )


def _merge_pair_images(images: Sequence[Strings], pairs: Strings) -> list[Strings]:
    """Return, for each row, the `images` of both rows of its entry in `pairs`, so that a pair is one cluster."""
    images_by_pair: dict[str, set[str]] = defaultdict(set)
    for pair, row_images in zip(pairs, images, strict=True):
        images_by_pair[pair].update(row_images)
    return [sorted(images_by_pair[pair]) for pair in pairs]


def _compute_query_observations(predictions: Predictions, direction: str, cache: ObservationCache) -> Observations:
    """Return the Recall@K of each query of `direction`, for each K below the gallery size and re-ranking depth."""
    queries = predictions.queries[direction]
    k_limit = min(predictions.depth or np.inf, predictions.gallery.get(direction, np.inf))
    k_by_metric = {f"{direction}_recall@{k}": k for k in RECALL_KS if k < k_limit}
    counts = queries.above, queries.tied, queries.tied_true
    recall = {name: compute_recall_at_k(k, *counts) for name, k in k_by_metric.items()}
    columns = queries.id, queries.types, queries.groups, queries.clusters, predictions.rows.images
    key = direction, predictions.task_type, k_by_metric, columns
    layout = cache.layouts.get_or_compute(key, partial(_build_query_layout, predictions, direction, k_by_metric, cache))
    return replace(layout, metrics=recall, expected=recall)


def _build_query_layout(
    predictions: Predictions, direction: str, k_by_metric: dict[str, int], cache: ObservationCache
) -> Observations:
    """Return the observations of the queries of `direction`, with the chance levels of `k_by_metric` and no metrics."""
    queries = predictions.queries[direction]
    chance = {}
    if predictions.task_type is TaskType.RETRIEVE:
        random_counts = _count_random_ranks(predictions, direction)
        chance = {name: compute_recall_at_k(k, *random_counts) for name, k in k_by_metric.items()}
    return Observations(
        keys=queries.id,
        indices_by_type=group_indices_by_label(queries.types),
        indices_by_group=group_indices_by_label(queries.groups),
        images=tuple(map(tuple, queries.clusters)),
        sentences=((),) * len(queries.id),
        task_type=None,
        chance=chance,
        cache=cache,
    )


def _count_random_ranks(predictions: Predictions, direction: str) -> tuple[Ints, Ints, Ints]:
    """Return the rank counts of `direction` if every candidate ties, which give the recall of random scores."""
    caption_counts = Counter(images[0] for images in predictions.rows.images)
    query_ids = predictions.queries[direction].id
    if direction == "text_to_image":
        gallery_size = len(caption_counts)
        true_counts = np.ones(len(query_ids), np.int64)
    else:
        gallery_size = caption_counts.total()
        true_counts = np.array([caption_counts.get(image_id, 1) for image_id in query_ids])
    return np.zeros_like(true_counts), gallery_size - true_counts, true_counts


def get_tie_metric(predictions: Predictions) -> str:
    """Return the name under which `predictions` report their accuracy with random tie-breaking."""
    is_two_way = predictions.task_type is TaskType.MATCH or predictions.count_row_scores().max() == 2
    return "accuracy_ties_half" if is_two_way else "accuracy_ties_random"


def compute_row_metrics(predictions: Predictions) -> Metrics:
    """Return each choice metric's value for each row of `predictions`. Retrieval has none."""
    return _compute_strict_and_expected_metrics(predictions)[0]


def _compute_strict_and_expected_metrics(predictions: Predictions) -> tuple[Metrics, Metrics]:
    """Return each row's metrics with a tie as wrong, and their expected values under random tie-breaking."""
    metrics, expected = _compute_choice_metrics(predictions)
    if design := predictions.rules.design:
        if design.balance:
            metrics[UNWEIGHTED_METRIC] = metrics["accuracy"]
            expected[UNWEIGHTED_METRIC] = expected["accuracy"]
        margins = choices.compute_summed_margins(predictions.rows.scores, predictions.get_design_columns()[design.pair])
        metrics["summed_margin"] = np.heaviside(margins, 0.0)
        expected["summed_margin"] = np.heaviside(margins, 0.5)
        if not margins.all():
            metrics["summed_margin_ties_half"] = expected["summed_margin_ties_half"] = expected["summed_margin"]
    return metrics, expected


def _compute_choice_metrics(predictions: Predictions) -> tuple[Metrics, Metrics]:
    """Return the strict and the expected values of the metrics that depend on a single row."""
    if predictions.task_type is TaskType.RETRIEVE:
        return {}, {}
    scores = predictions.rows.scores
    if predictions.task_type is TaskType.CLASSIFY:
        class_count = predictions.rules.classes
        k_by_metric = _get_top_k_metrics(class_count)
        return (
            {name: choices.compute_top_k_accuracy(scores, k) for name, k in k_by_metric.items()},
            {name: choices.compute_expected_top_k_accuracy(scores, k, class_count) for name, k in k_by_metric.items()},
        )
    score_counts = predictions.count_row_scores()
    if predictions.rules.multiple_choice:
        accuracy = choices.compute_rotation_accuracy(scores, score_counts)
        return {"accuracy": accuracy}, {"accuracy": accuracy}
    true_counts = np.array(predictions.rows.true_count)

    def apply_by_width(metric: Callable[[Scores, Ints], Floats]) -> Floats:
        """Apply `metric` to each set of rows of equal width, so that one wide row does not slow down the others."""
        values = np.empty(len(score_counts))
        for width in np.unique(score_counts):
            mask = score_counts == width
            values[mask] = metric(scores[mask, :width], true_counts[mask])
        return values

    if predictions.task_type is TaskType.MATCH:
        metrics = choices.compute_match_metrics(scores)
        expected = choices.compute_expected_match_metrics(scores)
    else:
        metrics = {"accuracy": apply_by_width(choices.compute_accuracy)}
        expected = {"accuracy": apply_by_width(choices.compute_expected_accuracy)}
    if predictions.rules.sentence_accuracy:
        metrics["sentence_accuracy"] = apply_by_width(choices.compute_sentence_accuracy)
        expected["sentence_accuracy"] = apply_by_width(choices.compute_expected_sentence_accuracy)
    if (expected["accuracy"] > metrics["accuracy"]).any():
        metrics[get_tie_metric(predictions)] = expected["accuracy"]
    return metrics, expected


def _get_top_k_metrics(class_count: int) -> dict[str, int]:
    """Return K for each top-K accuracy that is reported for `class_count` classes, by metric name."""
    return {"accuracy": 1, "top5_accuracy": choices.TOP_K} if class_count > choices.TOP_K else {"accuracy": 1}


def _compute_row_chance(predictions: Predictions) -> Metrics:
    """Return each choice metric's expected value for random scores, for each row of `predictions`."""
    row_count = len(predictions.rows.id)
    if predictions.task_type is TaskType.MATCH:
        return {name: np.full(row_count, chance) for name, chance in choices.MATCH_CHANCE.items()}
    if predictions.task_type is TaskType.CLASSIFY:
        class_count = predictions.rules.classes
        return {name: np.full(row_count, k / class_count) for name, k in _get_top_k_metrics(class_count).items()}
    true_counts = np.array(predictions.rows.true_count)
    false_counts = predictions.count_row_scores() - true_counts
    chance = {"accuracy": choices.compute_chance_accuracy(true_counts, false_counts)}
    if predictions.rules.sentence_accuracy:
        chance["sentence_accuracy"] = choices.compute_chance_sentence_accuracy(true_counts, false_counts)
    if design := predictions.rules.design:
        names = [UNWEIGHTED_METRIC, "summed_margin"] if design.balance else ["summed_margin"]
        chance |= dict.fromkeys(names, chance["accuracy"])
    return chance


def _build_clusters(task_type: TaskType | None, images: Units, sentences: Units) -> ClusterStructure:
    """Return the structure in which rows covary if they share one of `images` or `sentences` that is not fixed."""
    rows = [(*row_images, *row_sentences) for row_images, row_sentences in zip(images, sentences, strict=True)]
    distinct_rows = set(zip(images, sentences, strict=True))
    fixed_units = _find_fixed_units([row_sentences for _, row_sentences in distinct_rows], FIXED_SENTENCE_FRACTION)
    if task_type is TaskType.CHOOSE_IMAGE:
        fixed_units |= _find_fixed_units([row_images for row_images, _ in distinct_rows], FIXED_IMAGE_FRACTION)
    return ClusterStructure([[unit for unit in row if unit not in fixed_units] or [row] for row in rows])


def _find_fixed_units(rows: Sequence[Strings], min_fraction: float) -> set[str]:
    """Return the units that occur in at least `min_fraction` of `rows`, and in at least `MIN_FIXED_ROWS`."""
    row_counts = Counter(unit for row in rows for unit in set(row))
    return {unit for unit, count in row_counts.items() if count >= max(min_fraction * len(rows), MIN_FIXED_ROWS)}


def group_indices_by_label(label_sets: Sequence[Strings]) -> Grouping:
    """Return the indices of the entries of `label_sets` that contain each label, sorted by label."""
    indices_by_label = defaultdict(list)
    for index, labels in enumerate(label_sets):
        for label in labels:
            indices_by_label[label].append(index)
    return dict(sorted(indices_by_label.items()))


def group_rows_by_label(labels: Sequence[str | None]) -> Grouping:
    """Return the indices at which each of `labels` but `None` occurs, sorted by label."""
    return group_indices_by_label([() if label is None else (label,) for label in labels])
