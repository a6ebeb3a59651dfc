"""The conformance test and the spot check of an entry under the multiple-choice protocol.

A caption's score is the number of rotations that chose it. That is an integer, so scores are compared for equality.
"""

from collections.abc import Callable, Sequence
from random import Random

from benchmarks.adapter import CaptionChooser
from benchmarks.execution.multiple_choice import check_multiple_choice, compute_choice_predictions
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.task import EvaluationTask
from benchmarks.registry import ConfiguredAdapter
from benchmarks.results.result import Result
from datasets_build.schema import Row, Split
from submissions._tools.conformance import NonconformingAdapterError
from submissions._tools.outcomes import SubmissionRejectedError
from submissions._tools.spot_check import MIN_ROWS, iter_sample_sizes

TARGET_ROW_COUNT = 16  # an answer has few possible values, so one row rarely reveals a dependence
MAX_RELATED_ROWS = 4  # for each target row
ROWS_PER_OUTLIER = 50  # rounding may change a near tie between options in one row of this many

type VotesById = dict[str, list[float]]


def check_choice_conformance(
    build_adapter: Callable[[], ConfiguredAdapter], split: Split, rng: Random, device: str | None = None
) -> ConfiguredAdapter:
    """Test an adapter from `build_adapter` on rows that `rng` samples from `split`, and return it.

    Raises `NonconformingAdapterError` if an answer depends on its batch, on other rows, or on randomness.
    """
    rows = rng.sample(split.rows, len(split.rows))
    targets = _select_unrelated_rows(rows)
    expected = _count_votes(build_adapter(), split, targets, device, batch_size=1)
    related = {row.id: row for target in targets for row in _find_related_rows(rows, target)}
    context_rows = [*targets, *related.values()]
    question_count = sum(len(row.captions) for row in context_rows)
    configured = build_adapter()
    trials = (
        ("Its weights or its answers are random", "a second time", targets, 1),
        ("It uses other rows", "among related rows", context_rows, 1),
        ("It depends on its batch", "in one batch with related rows", context_rows, question_count),
    )
    for diagnosis, context, trial_rows, batch_size in trials:
        actual = _count_votes(configured, split, trial_rows, device, batch_size)
        for row in targets:
            if actual[row.id] != expected[row.id]:
                raise NonconformingAdapterError(
                    f"{diagnosis}: row {row.id} gets the votes {expected[row.id]} alone and {actual[row.id]} {context}."
                )
    return configured


def check_votes(
    configured: ConfiguredAdapter,
    result: Result,
    split: Split,
    rng: Random,
    seconds: float,
    device: str | None = None,
) -> int:
    """Ask `configured` a sample of the rows of `split`, compare its votes with `result`, and return the row count.

    `rng` draws the sample, which grows for about `seconds`.
    """
    stored = dict(zip(result.evidence.rows.id, result.evidence.get_row_scores(), strict=True))
    rows = rng.sample(split.rows, len(split.rows))
    actual: VotesById = {}
    for size in iter_sample_sizes(MIN_ROWS, len(rows), seconds):
        actual |= _count_votes(configured, split, rows[len(actual) : size], device)
        changed_ids = [row_id for row_id, votes in actual.items() if votes != stored[row_id]]
        if len(changed_ids) > min(size // ROWS_PER_OUTLIER + 1, len(rows) // ROWS_PER_OUTLIER):
            row_id = changed_ids[0]
            raise SubmissionRejectedError(
                f"Its per-row scores are edited or stale: {len(changed_ids):,} of {size:,} sampled rows are not the "
                f"adapter's. Row {row_id} is stored as {stored[row_id]}; expected {actual[row_id]}."
            )
    return len(actual)


def _count_votes(
    configured: ConfiguredAdapter, split: Split, rows: Sequence[Row], device: str | None, batch_size: int | None = None
) -> VotesById:
    """Ask `configured` each rotation of `rows` of `split`, without a cache, and return each caption's vote count."""
    if not isinstance(configured.adapter, CaptionChooser):
        raise SubmissionRejectedError('The protocol is "multiple-choice", but the adapter has no `choose_captions`.')
    info = split.info.model_copy(update={"design": None})  # `rows` need not be complete pairs
    task = EvaluationTask(Split(info, split.name, tuple(rows)), limit=None, seed=0, by=None)
    check_multiple_choice(task)
    runtime = Runtime(None, device, batch_size=batch_size, show_progress=False, protocol="multiple-choice")
    with runtime.prepare_scoring(configured.adapter):
        predictions, _ = compute_choice_predictions(configured.adapter, runtime, task)
    return dict(zip(predictions.rows.id, predictions.get_row_scores(), strict=True))


def _get_units(row: Row) -> set[str]:
    """Return the caption texts of `row` and the hashes of its image files, before any crop or transform."""
    return {*(caption.text for caption in row.captions), *(image.content_hash for image in row.images)}


def _select_unrelated_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the first `TARGET_ROW_COUNT` of `rows` that share no caption text and no image file with each other."""
    selected: list[Row] = []
    used_units: set[str] = set()
    for row in rows:
        if len(selected) < TARGET_ROW_COUNT and used_units.isdisjoint(_get_units(row)):
            selected.append(row)
            used_units |= _get_units(row)
    return selected


def _find_related_rows(rows: Sequence[Row], target: Row) -> list[Row]:
    """Return the `MAX_RELATED_ROWS` other `rows` that share the most captions and image files with `target`."""
    units = _get_units(target)
    related = [row for row in rows if row is not target and not units.isdisjoint(_get_units(row))]
    return sorted(related, key=lambda row: -len(units & _get_units(row)))[:MAX_RELATED_ROWS]
