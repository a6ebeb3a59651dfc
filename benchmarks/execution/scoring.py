"""Computes the scores of a split's rows and the ranks of its queries, with either kind of adapter."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks.adapter import Adapter, AdapterOutputError, CaptionChooser, DualEncoder, Pair, PairScorer
from benchmarks.execution.batching import BatchFunction
from benchmarks.execution.device_ranking import rank_gallery_on_device
from benchmarks.execution.embeddings import Embeddings, compute_embeddings, normalize_in_place
from benchmarks.execution.invocation import ModelCaller
from benchmarks.execution.loading import encode_loaded_images, load_pairs, score_loaded_pairs
from benchmarks.execution.multiple_choice import check_multiple_choice, compute_choice_predictions
from benchmarks.execution.retrieval import RetrievalTask
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.task import EvaluationTask
from benchmarks.metrics.choices import select_target_and_top_k
from benchmarks.metrics.ranking import iter_score_blocks, rank_candidates, rank_gallery, select_top_candidates
from benchmarks.metrics.recall import Scores
from benchmarks.metrics.stats import Floats, Ints
from benchmarks.predictions import Predictions, ScoringRules, pad_scores
from datasets_build.schema import Caption, Row, index_classes
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.utils.errors import InvalidArgumentError, LimitExceededError, UnsupportedError

DEFAULT_RERANK_DEPTH = 16
MAX_PAIRS_WITHOUT_ENCODER = 1_000_000
MIN_DEVICE_SCORES = 2**24  # queries × gallery; below this, the CPU ranks in a fraction of a second
PAIR_CHUNK_SIZE = 100_000  # of a classification


@dataclass(frozen=True)
class ScoringOutput:
    """The scores and ranks of one adapter on one split."""

    scores: Scores  # one for each pair, or a row for each image of a classification
    ranks: dict[str, Ints]  # by direction of recall
    counts: dict[str, int]  # of distinct inputs and of their flags
    rerank_depth: int | None = None


@dataclass(frozen=True)
class ClassificationTask:
    """The inputs of a zero-shot classification."""

    prompts: Sequence[Caption]  # class by class, with one for each template
    class_count: int  # the number of distinct class names
    images: Sequence[ImageRef]
    labels: Ints  # the class index of each image
    repeated_classes: Sequence[int]  # for each class that repeats a name, the index of the first with that name

    @classmethod
    def from_rows(cls, info: DatasetInfo, rows: Sequence[Row]) -> ClassificationTask:
        """Create the task for `rows`, with the classes and templates of `info`."""
        names, repeated_classes, labels = index_classes(info, rows)
        prompts = [Caption(prompt) for name in names for prompt in info.format_prompts(name)]
        return cls(prompts, len(names), [row.images[0] for row in rows], np.array(labels), repeated_classes)

    def select_scores(self, class_scores: Scores, start: int) -> Scores:
        """Keep the scores of the true class and the best false ones, for the images from index `start`.

        A class that repeats a name ranks just below the first class of that name, as under argmax.
        """
        repeated_scores = np.nextafter(class_scores[:, self.repeated_classes], np.float32(-np.inf))
        labels = self.labels[start : start + len(class_scores)]
        return select_target_and_top_k(np.column_stack([class_scores, repeated_scores]), labels)


def compute_predictions(
    adapter: Adapter, runtime: Runtime, task: EvaluationTask, rerank_depth: int | None
) -> tuple[Predictions, dict[str, int]]:
    """Score `task` with `adapter`. Return the predictions, and the counts of distinct inputs and of their flags.

    `rerank_depth` is the value of `--rerank`.
    """
    if runtime.protocol == "multiple-choice":
        if not isinstance(adapter, CaptionChooser):
            raise UnsupportedError(
                "--protocol multiple-choice needs an adapter with `choose_captions`, such as openai or vqascore. "
                "Use --protocol score."
            )
        if rerank_depth is not None:
            raise InvalidArgumentError("--rerank needs --protocol score: multiple choice has no recall.")
        check_multiple_choice(task)
        return compute_choice_predictions(adapter, runtime, task)
    adapter = _require_scorer(adapter)
    if rerank_depth is not None and rerank_depth < 2:
        raise InvalidArgumentError(f"--rerank is {rerank_depth}; expected 2 or more: only K below it is reported.")
    # A pair scorer pays for each pair of a gallery, so on a choice task its recall has to be requested.
    has_optional_recall = not isinstance(adapter, PairScorer) or rerank_depth is not None
    has_optional_gallery = task.type in (TaskType.CHOOSE_IMAGE, TaskType.MATCH)
    is_retrieval = task.type is TaskType.RETRIEVE
    retrieval = task.retrieval if is_retrieval or (has_optional_gallery and has_optional_recall) else None

    if task.type is TaskType.CLASSIFY:
        classification = ClassificationTask.from_rows(task.split.info, task.rows)
        if isinstance(adapter, PairScorer):
            output = classify_with_pair_scorer(adapter, runtime, classification)
        else:
            output = classify_with_encoder(adapter, runtime, classification)
        scores = output.scores
    else:
        if isinstance(adapter, PairScorer):
            depth = rerank_depth or DEFAULT_RERANK_DEPTH
            output = score_with_pair_scorer(adapter, runtime, task.pairs, retrieval, depth)
        else:
            output = score_with_encoder(adapter, runtime, task.pairs, retrieval)
        pair_counts = [0 if is_retrieval else len(row.captions) * len(row.images) for row in task.rows]
        scores = pad_scores(output.scores, np.array(pair_counts))

    queries = {name: retrieval.build_queries(name, ranks) for name, ranks in output.ranks.items()} if retrieval else {}
    gallery_sizes = retrieval.get_gallery_sizes() if retrieval else {}
    rows = replace(task.unscored_rows, scores=scores)
    rules = ScoringRules.from_dataset_info(task.split.info)
    return Predictions(task.type, rows, queries, output.rerank_depth, rules, gallery_sizes, task.rows), output.counts


def _require_scorer(adapter: Adapter) -> DualEncoder | PairScorer:
    """Return `adapter`. Raise `UnsupportedError` if it only chooses captions."""
    if not isinstance(adapter, DualEncoder | PairScorer):
        raise UnsupportedError("This adapter has only `choose_captions`. Use --protocol multiple-choice.")
    return adapter


def score_with_encoder(
    adapter: DualEncoder, runtime: Runtime, pairs: Sequence[Pair], retrieval: RetrievalTask | None
) -> ScoringOutput:
    """Compute the cosine similarity of each of `pairs`, and the rank of each query of `retrieval` in its gallery."""
    captions, images = (retrieval.captions, retrieval.images) if retrieval else ([], [])
    embeddings = compute_embeddings(runtime.encoder(adapter), captions, images, pairs)
    device, _ = runtime.get_applied_settings()
    ranks = _rank_galleries(embeddings, retrieval, device) if retrieval else {}
    return ScoringOutput(embeddings.pair_cosines, ranks, embeddings.counts)


def _rank_galleries(embeddings: Embeddings, retrieval: RetrievalTask, device: str | None) -> dict[str, Ints]:
    """Return the rank counts of both directions, from one thread each or, for a large gallery, from a CUDA `device`."""
    arguments = {
        direction: (queries, gallery, retrieval.ground_truth[direction])
        for direction, (queries, gallery) in _get_query_and_gallery_vectors(embeddings, retrieval).items()
    }
    if device and device.startswith("cuda") and len(retrieval.captions) * len(retrieval.images) >= MIN_DEVICE_SCORES:
        return {direction: rank_gallery_on_device(*values, device) for direction, values in arguments.items()}
    with ThreadPoolExecutor() as pool:
        futures = {direction: pool.submit(rank_gallery, *values) for direction, values in arguments.items()}
    return {direction: future.result() for direction, future in futures.items()}


def score_with_pair_scorer(
    adapter: PairScorer,
    runtime: Runtime,
    pairs: Sequence[Pair],
    retrieval: RetrievalTask | None = None,
    rerank_depth: int = DEFAULT_RERANK_DEPTH,
) -> ScoringOutput:
    """Score `pairs`, and rank each query of `retrieval` among the `rerank_depth` candidates that its encoder selects.

    All pairs go to the adapter in one request, so that each image is decoded once.
    """
    encoder = runtime.set_up_adapter(adapter).encoder
    if retrieval is None:
        scores, counts = runtime.create_scorer(adapter).score_pairs(pairs)
        return ScoringOutput(scores, {}, counts)
    candidates_by_direction = _select_candidates(encoder, runtime, retrieval, rerank_depth)
    all_pairs = list(pairs)
    for direction, candidates in candidates_by_direction.items():
        all_pairs += _list_candidate_pairs(retrieval, direction, candidates)
    scores, counts = runtime.create_scorer(adapter).score_pairs(all_pairs)
    ranks = {}
    start = len(pairs)
    for direction, candidates in candidates_by_direction.items():
        candidate_scores = scores[start : start + candidates.size].reshape(candidates.shape)
        ranks[direction] = rank_candidates(candidate_scores, candidates, retrieval.ground_truth[direction])
        start += candidates.size
    return ScoringOutput(scores[: len(pairs)], ranks, counts, None if encoder is None else rerank_depth)


def classify_with_encoder(adapter: DualEncoder, runtime: Runtime, task: ClassificationTask) -> ScoringOutput:
    """Score each image of `task` against each class's vector: the normalized mean of its prompts' unit vectors."""
    embeddings = compute_embeddings(runtime.encoder(adapter), task.prompts, task.images)
    prompt_vectors = embeddings.captions.reshape(task.class_count, -1, embeddings.captions.shape[1])
    class_vectors = normalize_in_place(prompt_vectors.mean(axis=1))
    blocks = [task.select_scores(block, start) for start, block in iter_score_blocks(embeddings.images, class_vectors)]
    return ScoringOutput(np.concatenate(blocks), {}, embeddings.counts)


def classify_with_pair_scorer(adapter: PairScorer, runtime: Runtime, task: ClassificationTask) -> ScoringOutput:
    """Score each image of `task` against each class, as the mean of the scores of that class's prompts."""
    pair_count = len(task.prompts) * len(task.images)
    if pair_count > MAX_PAIRS_WITHOUT_ENCODER:
        raise LimitExceededError(
            f"This adapter would score {pair_count:,} pairs of an image and a prompt; the limit is "
            f"{MAX_PAIRS_WITHOUT_ENCODER:,}. Use --limit, or fewer templates."
        )
    blocks = []
    counts = Counter[str]()
    images_per_chunk = max(1, PAIR_CHUNK_SIZE // len(task.prompts))
    for start in range(0, len(task.images), images_per_chunk):
        images = task.images[start : start + images_per_chunk]
        output = score_with_pair_scorer(adapter, runtime, [(text, image) for image in images for text in task.prompts])
        class_scores = output.scores.reshape(len(images), task.class_count, -1).mean(axis=2)
        blocks.append(task.select_scores(class_scores, start))
        counts.update(output.counts)
    return ScoringOutput(np.concatenate(blocks), {}, dict(counts))


def score_single_batch(adapter: Adapter, runtime: Runtime, pairs: Sequence[Pair]) -> Floats:
    """Score `pairs` with one uncached call of each method, in the given order and without deduplication."""

    def call_model(label: str, compute: BatchFunction, inputs: Sequence[Any]) -> Scores:
        """Return `compute(inputs)` as one array. Raise unless every value is finite."""
        values = np.concatenate([output.values for output in ModelCaller(label, adapter).submit(compute, inputs)])
        if not np.isfinite(values).all():
            raise AdapterOutputError(f"The adapter returned NaN or infinity for a batch of {len(inputs)} {label}.")
        return values

    adapter = _require_scorer(adapter)
    with runtime.prepare_scoring(adapter):
        hooks = runtime.set_up_adapter(adapter)
        captions = hooks.normalize_captions([caption for caption, _ in pairs])
        image_reader = adapter if isinstance(adapter, PairScorer) else hooks.image_encoder
        images = [image for _, image in load_pairs(runtime.set_up_adapter(image_reader), pairs)]
        if isinstance(adapter, PairScorer):
            loaded_pairs = list(zip(captions, images, strict=True))
            return call_model("pairs", partial(score_loaded_pairs, adapter), loaded_pairs)[:, 0].astype(np.float64)
        image_vectors = call_model("images", partial(encode_loaded_images, image_reader), images)
        caption_vectors = call_model("captions", adapter.encode_captions, captions)
    unit_vectors = normalize_in_place(image_vectors), normalize_in_place(caption_vectors)
    return np.asarray(np.einsum("ij,ij->i", *unit_vectors, dtype=np.float64))


def _get_query_and_gallery_vectors(
    embeddings: Embeddings, retrieval: RetrievalTask
) -> dict[str, tuple[Scores, Scores]]:
    """Return the query and gallery vectors of each direction, from the `embeddings` of `retrieval`'s inputs."""
    image_queries = embeddings.images[retrieval.ground_truth["image_to_text"].queries]
    return {
        "text_to_image": (embeddings.captions, embeddings.images),
        "image_to_text": (image_queries, embeddings.captions),
    }


def _select_candidates(
    encoder: DualEncoder | None, runtime: Runtime, retrieval: RetrievalTask, depth: int
) -> dict[str, Ints]:
    """Return the gallery indices to re-rank for each query, by direction: the top `depth` of `encoder`, or else all."""
    if encoder is not None:
        embeddings = compute_embeddings(runtime.encoder(encoder), retrieval.captions, retrieval.images)
        vectors = _get_query_and_gallery_vectors(embeddings, retrieval)
        return {name: select_top_candidates(queries, gallery, depth) for name, (queries, gallery) in vectors.items()}
    pair_count = len(retrieval.captions) * len(retrieval.images)
    if pair_count > MAX_PAIRS_WITHOUT_ENCODER:
        raise LimitExceededError(
            f"Recall would score {pair_count:,} pairs; the limit is {MAX_PAIRS_WITHOUT_ENCODER:,}. "
            "Give the adapter an `encoder` whose best candidates it can re-rank, or use --limit."
        )
    gallery_sizes = retrieval.get_gallery_sizes()
    return {
        direction: np.tile(np.arange(gallery_sizes[direction]), (len(truth.queries), 1))
        for direction, truth in retrieval.ground_truth.items()
    }


def _list_candidate_pairs(retrieval: RetrievalTask, direction: str, candidates: Ints) -> list[Pair]:
    """Pair each query of `direction` with each gallery item in its row of `candidates`."""
    queries = np.repeat(retrieval.ground_truth[direction].queries, candidates.shape[1]).tolist()
    items = candidates.ravel().tolist()
    caption_indices, image_indices = (queries, items) if direction == "text_to_image" else (items, queries)
    return [
        (retrieval.captions[caption_index], retrieval.images[image_index])
        for caption_index, image_index in zip(caption_indices, image_indices, strict=True)
    ]
