"""The multiple-choice protocol: an adapter chooses among a row's captions, once for each rotation of their order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.adapter import AdapterOutputError, CaptionChooser, Flagged
from benchmarks.execution.cache_keys import get_decoder_digest
from benchmarks.execution.hooks import AdapterHooks
from benchmarks.execution.loading import LoadedImage, call_with_images, load_pairs
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.task import EvaluationTask
from benchmarks.predictions import Predictions, ScoringRules, pad_scores
from datasets_build.schema import Caption
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import LimitExceededError, UnsupportedError
from datasets_build.utils.hashing import hash_json

MAX_OPTIONS = 26  # one for each letter
NO_ANSWER = -1

type Options = tuple[Caption, ...]
type Question = tuple[Options, ImageRef]


class _Rotation(NamedTuple):
    """One order of a row's captions."""

    key: str  # of its question in the cache
    row_index: int
    caption_indices: Sequence[int]  # for each option, its index in the row


def check_multiple_choice(task: EvaluationTask) -> None:
    """Raise unless each row of `task` has one image, one true caption and at most `MAX_OPTIONS` captions."""
    name = task.split.info.name
    if task.type is not TaskType.CHOOSE_CAPTION:
        raise UnsupportedError(
            f"The task of {name} is {task.type}; --protocol multiple-choice needs {TaskType.CHOOSE_CAPTION}, as in "
            "bla-roles. Use --protocol score."
        )
    for row in task.rows:
        if row.true_count != 1:
            raise UnsupportedError(
                f"Row {row.id} of {name} has {row.true_count} true captions; --protocol multiple-choice needs 1. "
                "Use --protocol score."
            )
        if len(row.captions) > MAX_OPTIONS:
            raise LimitExceededError(
                f"Row {row.id} of {name} has {len(row.captions)} captions; --protocol multiple-choice takes at most "
                f"{MAX_OPTIONS}. Use --protocol score."
            )


def compute_choice_predictions(
    adapter: CaptionChooser, runtime: Runtime, task: EvaluationTask
) -> tuple[Predictions, dict[str, int]]:
    """Ask `adapter` each rotation of each row of `task`. A caption's score is the number of rotations that chose it.

    Return the predictions, and the counts of distinct questions and of their flags.
    """
    hooks = runtime.set_up_adapter(adapter)
    rotations, question_by_key = _build_questions(task, hooks)
    keys = sorted(question_by_key)  # by hash, so that the order of the questions does not reveal the answers
    outputs = runtime.memo("questions", adapter).get_or_compute(
        keys,
        [question_by_key[key] for key in keys],
        partial(_ask_questions, adapter),
        runtime.batch_size or hooks.batch_size or runtime.batch_config.scorer_batch_size,
        prepare=partial(load_pairs, hooks),
        group=lambda question: question[1].digest,
        is_top_level=True,
    )
    choice_by_key = dict(zip(keys, outputs.values[:, 0].astype(int).tolist(), strict=True))
    option_counts = np.array([len(row.captions) for row in task.rows])
    votes = pad_scores(np.zeros(option_counts.sum(), np.float32), option_counts)
    for key, row_index, caption_indices in rotations:
        if choice_by_key[key] != NO_ANSWER:
            votes[row_index, caption_indices[choice_by_key[key]]] += 1
    dataset_rules = ScoringRules.from_dataset_info(task.split.info)
    rules = dataset_rules.model_copy(update={"multiple_choice": True, "sentence_accuracy": False})
    rows = replace(task.unscored_rows, scores=votes)
    return Predictions(task.type, rows, rules=rules, source_rows=task.rows), outputs.count_flags("questions")


def _build_questions(task: EvaluationTask, hooks: AdapterHooks) -> tuple[list[_Rotation], dict[str, Question]]:
    """Return every rotation of every row of `task`, and their distinct questions by key."""
    rotations = []
    question_by_key = {}
    for row_index, row in enumerate(task.rows):
        (image,) = row.images
        captions = hooks.normalize_captions(row.captions)
        caption_hashes = [hash_json(caption) for caption in captions]
        order = sorted(range(len(captions)), key=caption_hashes.__getitem__)  # independent of which one is true
        for start in range(len(order)):
            indices = order[start:] + order[:start]
            options_hash = hash_json([caption_hashes[index] for index in indices])
            key = get_decoder_digest() + image.digest[:32] + options_hash[:32]
            question_by_key[key] = tuple(captions[index] for index in indices), image
            rotations.append(_Rotation(key, row_index, indices))
    return rotations, question_by_key


def _ask_questions(adapter: CaptionChooser, questions: Sequence[tuple[Options, LoadedImage]]) -> Flagged:
    """Call `adapter.choose_captions` on `questions`. A missing answer that is not flagged "refused" is "unparsed"."""
    options = [captions for captions, _ in questions]
    images = [image for _, image in questions]
    output = call_with_images(adapter, lambda values: adapter.choose_captions(values, options), images)
    flagged = output if isinstance(output, Flagged) else Flagged(output, {})  # type: ignore[arg-type]
    choices = _convert_choices(flagged.values, options)
    is_refused = np.asarray(flagged.flags.get("refused", np.zeros(len(options))), bool)
    if is_refused.shape != choices.shape:
        raise AdapterOutputError(f"The flag 'refused' has shape {is_refused.shape}; expected {choices.shape}.")
    flags = {**flagged.flags, "refused": is_refused, "unparsed": (choices == NO_ANSWER) & ~is_refused}
    return replace(flagged, values=np.where(is_refused, NO_ANSWER, choices), flags=flags)


def _convert_choices(values: object, options: Sequence[Options]) -> NDArray[np.int64]:
    """Convert `values` to an index into each of `options`, or `NO_ANSWER`. Raise `AdapterOutputError` otherwise."""
    choices = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(choices, Sequence) or len(choices) != len(options):
        raise AdapterOutputError(f"choose_captions must return a sequence of {len(options)} indices, one per image.")
    for choice, captions in zip(choices, options, strict=True):
        if choice is not None and choice not in range(NO_ANSWER, len(captions)):
            raise AdapterOutputError(
                f"choose_captions returned {choice!r} for {len(captions)} options; expected an index, or None."
            )
    return np.array([NO_ANSWER if choice is None else int(choice) for choice in choices])
