"""Checks a result against its per-row scores, its entry and its dataset. No model runs here."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from benchmarks.adapter import Pair
from benchmarks.execution.retrieval import RetrievalTask
from benchmarks.execution.scoring import DEFAULT_RERANK_DEPTH
from benchmarks.predictions import DIRECTIONS, RowPredictions, ScoringRules, get_row_key
from benchmarks.results.declarations import NO_TRAINING, UNKNOWN
from benchmarks.results.result import Result
from benchmarks.summary import misstatement
from datasets_build.builders import NAMED_SUBSETS
from datasets_build.schema import Row, Split
from datasets_build.schema.manifest import DatasetInfo, TaskType
from submissions._tools.entry import METADATA_FILE, NO_WEIGHTS, SubmissionDirectory
from submissions._tools.outcomes import NotRunnableError, SubmissionRejectedError
from submissions._tools.rules import build_command, format_rerun_command
from submissions._tools.weights import get_weights_pin

# Of the rows built here, for a dataset with dead image links. No two builds of it have exactly the same rows.
MAX_MISSING_FRACTION = 0.1


def check_against_entry(result: Result, entry: SubmissionDirectory) -> None:
    """Raise `SubmissionRejectedError` unless `result` is a full test run of the command and weights of `entry`."""
    submission = entry.submission
    benchmark = result.benchmark
    remedy = f"Run: {format_rerun_command(entry, benchmark.name)}"
    scoring_protocol = "multiple-choice" if result.evidence.rules.multiple_choice else "score"
    if other_protocols := {benchmark.protocol, result.run.protocol, scoring_protocol} - {submission.protocol}:
        raise SubmissionRejectedError(
            f"The result is from --protocol {other_protocols.pop()}; expected {submission.protocol}, as in "
            f"{METADATA_FILE}. {remedy}"
        )
    if benchmark.limit or benchmark.seed is not None:
        raise SubmissionRejectedError(f"The result is from a --limit run; an entry needs every row. {remedy}")
    if (benchmark.split, benchmark.by, result.run.precision or "fp32") != ("test", None, "fp32"):
        raise SubmissionRejectedError(f"An entry is scored on the test split, in fp32, without --by. {remedy}")
    if benchmark.shape is TaskType.CLASSIFY:
        raise SubmissionRejectedError("The leaderboard does not accept classification results. Remove this one.")
    if benchmark.version.endswith("+edited"):
        raise SubmissionRejectedError(f"The result is from an edited dataset. Rebuild the dataset. {remedy}")
    rerank_depths = [result.run.rerank] if result.run.rerank else [None, DEFAULT_RERANK_DEPTH]
    if result.run.command not in [build_command(entry, benchmark.name, depth) for depth in rerank_depths]:
        raise SubmissionRejectedError(f"run.command is not the command that {METADATA_FILE} describes. {remedy}")
    if not submission.weights:
        raise SubmissionRejectedError(f"The weights are not pinned in {METADATA_FILE}. {remedy}")
    if (actual_pin := get_weights_pin(result.adapter)) != submission.weights:
        raise SubmissionRejectedError(
            f"The result has the weights {actual_pin}; expected {submission.weights}, as in {METADATA_FILE}. {remedy}"
        )
    if submission.weights != NO_WEIGHTS:
        declarations = result.adapter.declarations
        if NO_TRAINING in declarations:
            raise SubmissionRejectedError(
                f"trained_on is 'none', but the adapter has weights. Name their training data. {remedy}"
            )
        if UNKNOWN in declarations and not (submission.training_text or submission.trained_on):
            raise SubmissionRejectedError(
                f"The adapter has weights, so {METADATA_FILE} must give training_data or trained_on."
            )


def check_metrics(result: Result) -> None:
    """Raise `SubmissionRejectedError` unless the counts and metrics of `result` follow from its predictions."""
    predictions = result.evidence
    row_ids = predictions.rows.id
    if not result.n == len(row_ids) == len(set(row_ids)):
        raise SubmissionRejectedError(
            f"n is {result.n:,}, but the result has {len(row_ids):,} rows with {len(set(row_ids)):,} distinct ids."
        )
    if result.benchmark.gallery != predictions.gallery:
        raise SubmissionRejectedError(
            f"benchmark.gallery is {result.benchmark.gallery}; expected {predictions.gallery}."
        )
    if result.run.rerank != predictions.depth:
        raise SubmissionRejectedError(f"run.rerank is {result.run.rerank}; expected {predictions.depth}.")
    for direction, ranks in predictions.queries.items():
        if (ranks.above < 0).any() or (ranks.tied < 0).any() or (ranks.tied_true < 1).any():
            raise SubmissionRejectedError(f"Some {direction} ranks are out of range.")
    if predictions.rules.multiple_choice:
        votes = np.nan_to_num(predictions.rows.scores)
        if (votes < 0).any() or (votes % 1).any() or (votes.sum(axis=1) > predictions.count_row_scores()).any():
            raise SubmissionRejectedError("Some rows' scores are not counts of the rotations that chose each caption.")
    if mismatch := misstatement(result, predictions):
        raise SubmissionRejectedError(mismatch)


def check_against_dataset(result: Result, split: Split) -> list[Row]:
    """Check that `result` scored the rows of `split`, and return the rows that are identical in both.

    Those are all rows, unless the dataset has dead image links. Raises `SubmissionRejectedError` on a mismatch, and
    `NotRunnableError` if `split` is itself edited or partial.
    """
    _check_dataset_info(result, split.info)
    rows = _match_rows(result, split)
    full_row_count = split.full_rows or (None if split.info.subset else len(split.rows))
    actual = result.benchmark.subset, result.benchmark.coverage
    expected = split.info.subset, result.n / full_row_count if full_row_count else None
    if actual != expected:
        raise SubmissionRejectedError(f"benchmark (subset, coverage) is {actual}; expected {expected}.")
    if result.benchmark.fingerprint == split.fingerprint:
        _check_queries(result, split)
    if not result.evidence.rules.multiple_choice:  # a caption's vote count depends on the other options
        get_stored_scores(result, rows)
    return rows


def _check_dataset_info(result: Result, info: DatasetInfo) -> None:
    """Raise unless `result` has the version, task type and scoring rules of `info`, and both can be rebuilt."""
    benchmark = result.benchmark
    if info.version.endswith("+edited"):
        raise NotRunnableError(f"The local {info.name} was edited after its build. Rebuild it.")
    if benchmark.version != info.version:
        raise SubmissionRejectedError(f"benchmark.version is {benchmark.version}; expected {info.version}.")
    actual = benchmark.name, benchmark.shape.value, benchmark.synthetic
    expected = info.name, info.shape.value, info.synthetic
    if actual != expected:
        raise SubmissionRejectedError(f"benchmark (name, shape, synthetic) is {actual}; expected {expected}.")
    expected_rules = ScoringRules.from_dataset_info(info)
    if benchmark.protocol == "multiple-choice":
        expected_rules = expected_rules.model_copy(update={"multiple_choice": True, "sentence_accuracy": False})
    if result.evidence.rules != expected_rules:
        raise SubmissionRejectedError(f"The result does not use the scoring rules of {info.name}.")
    if info.name not in NAMED_SUBSETS and benchmark.subset:
        raise SubmissionRejectedError(
            f"benchmark.subset is true, and that subset cannot be rebuilt. Use all of {info.name}, or a named subset."
        )
    if info.name not in NAMED_SUBSETS and info.subset:
        raise NotRunnableError(f"The local {info.name} is only a subset.")


def _match_rows(result: Result, split: Split) -> list[Row]:
    """Return the rows of `split` that `result` has with equal content. Raises if too many are missing or differ."""
    stored = result.evidence.rows
    is_same_build = result.benchmark.fingerprint == split.fingerprint
    has_dead_links = (split.full_rows or 0) > len(split.rows)
    index_by_id = {row_id: index for index, row_id in enumerate(stored.id)}
    shared_rows = [row for row in split.rows if row.id in index_by_id]

    missing_ids = [row.id for row in split.rows if row.id not in index_by_id]
    if len(missing_ids) > (MAX_MISSING_FRACTION * len(split.rows) if has_dead_links and not is_same_build else 0):
        raise SubmissionRejectedError(
            f"{len(missing_ids):,} of the {len(split.rows):,} rows are missing, such as {missing_ids[0]}."
        )
    if not is_same_build and not has_dead_links:
        raise SubmissionRejectedError(
            f"benchmark.fingerprint is {result.benchmark.fingerprint}; expected {split.fingerprint}, "
            f"that of {split.info.name} {split.info.version}."
        )
    if is_same_build and len(index_by_id) > len(shared_rows):
        raise SubmissionRejectedError(f"{len(index_by_id) - len(shared_rows):,} rows are not in the dataset.")

    keys = stored.get_keys()
    equal_rows = [row for row in shared_rows if keys[index_by_id[row.id]] == get_row_key(row)]
    changed_count = len(shared_rows) - len(equal_rows)
    if changed_count > (0 if is_same_build else MAX_MISSING_FRACTION * len(shared_rows)):
        raise SubmissionRejectedError(f"{changed_count:,} rows have other images or captions than the dataset's.")
    for row in shared_rows:
        index = index_by_id[row.id]
        actual = stored.type[index], stored.group[index]
        if actual != (row.type, None):
            raise SubmissionRejectedError(f"Row {row.id} has the (type, group) {actual}; expected {row.type, None}.")
    expected = RowPredictions.from_rows(equal_rows, [None] * len(equal_rows), stored.scores, split.info.design)
    for row, source_images, labels in zip(equal_rows, expected.source_images, expected.labels, strict=True):
        if stored.source_images[index_by_id[row.id]] != source_images:
            raise SubmissionRejectedError(f"Row {row.id} has other source images than the dataset's.")
        if stored.labels[index_by_id[row.id]] != labels:
            raise SubmissionRejectedError(f"Row {row.id} has other design labels than the dataset's.")
    return equal_rows


def _check_queries(result: Result, split: Split) -> None:
    """Raise unless the retrieval queries and gallery sizes of `result`, where present or required, match `split`."""
    queries = result.evidence.queries
    if not queries and not result.benchmark.gallery and split.info.shape is not TaskType.RETRIEVE:
        return
    task = RetrievalTask(split.info.shape, split.rows, [None] * len(split.rows))
    if result.benchmark.gallery != task.get_gallery_sizes() or set(queries) != set(DIRECTIONS):
        raise SubmissionRejectedError("The result's recall is not over the dataset's galleries, in both directions.")
    for direction, stored in queries.items():
        expected = task.build_queries(direction, np.stack([stored.above, stored.tied, stored.tied_true]))
        if any(getattr(stored, field) != getattr(expected, field) for field in ("id", "types", "groups", "clusters")):
            raise SubmissionRejectedError(f"The result's {direction} queries are missing, added or relabelled.")


def get_row_pairs(row: Row) -> list[Pair]:
    """Return the (caption, image) pairs of `row`, in the order of its scores."""
    return list(product(row.captions, row.images))


def get_stored_scores(result: Result, rows: Sequence[Row]) -> dict[Pair, float]:
    """Return the score that `result` stores for each pair of `rows`.

    The engine scores each distinct pair once, so two scores for one pair raise `SubmissionRejectedError`.
    """
    scores_by_id = dict(zip(result.evidence.rows.id, result.evidence.get_row_scores(), strict=True))
    score_by_pair: dict[Pair, float] = {}
    for row in rows:
        for pair, score in zip(get_row_pairs(row), scores_by_id[row.id], strict=False):  # a retrieval row has no scores
            if score_by_pair.setdefault(pair, score) != score:
                raise SubmissionRejectedError(
                    f"Row {row.id} has the score {score:.7g} for a pair that scores {score_by_pair[pair]:.7g} in "
                    "another row."
                )
    return score_by_pair
