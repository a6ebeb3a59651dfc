"""Selects the rows that one of two models gets right and the other wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from benchmarks.comparison.grouping import LabelledResult, group_runs_by_label, make_table_titles
from benchmarks.observations import compute_row_metrics
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError, NotFoundError
from datasets_build.utils.hashing import hash_json

MAX_EXAMPLES = 12  # for each benchmark and direction


@dataclass(frozen=True)
class Example:
    """A dataset row, whose first `true_count` candidates are true, and two models' accuracy on it."""

    id: str
    type: str | None
    captions: Sequence[str]
    images: Sequence[ImageRef]
    true_count: int
    accuracies: dict[str, float]  # by label, the mean over runs


@dataclass(frozen=True)
class Disagreement:
    """The `row_count` rows that `correct_label` gets right and `incorrect_label` wrong, with a sample of them."""

    benchmark_title: str
    task_type: TaskType
    correct_label: str
    incorrect_label: str
    row_count: int
    examples: list[Example]


def find_disagreements(tables: Sequence[Sequence[LabelledResult]], data_dir: Path) -> list[Disagreement]:
    """Return both directions of disagreement in each of `tables` that has two models. Datasets are in `data_dir`."""
    labels = dict.fromkeys(entry.label for table in tables for entry in table)
    if len(labels) != 2:
        raise InvalidArgumentError(
            f"--failures needs 2 models, and these results have {len(labels)}: {', '.join(labels)}. "
            "Pass the results of two, or add --group-seeds."
        )
    disagreements = [
        disagreement
        for title, table in zip(make_table_titles(tables), tables, strict=True)
        if len(group_runs_by_label(table)) == 2 and table[0].predictions.task_type is not TaskType.RETRIEVE
        for disagreement in _iter_table_disagreements(title, table, data_dir)
    ]
    if not disagreements:
        raise InvalidArgumentError(
            "--failures needs both models on the same rows, under one protocol, of a benchmark other than retrieval."
        )
    return disagreements


def _iter_table_disagreements(title: str, table: Sequence[LabelledResult], data_dir: Path) -> Iterator[Disagreement]:
    """Yield both directions of `table`. A model is right if its mean accuracy is over 1/2, and wrong if it is under."""
    result = table[0].result
    frame = result.to_pandas(data=data_dir, with_images=True).set_index("id")
    if "images" not in frame:
        raise NotFoundError(f"--failures needs the dataset {result.benchmark.name}. Pass its location as --data.")
    rows = table[0].predictions.rows
    type_by_id = dict(zip(rows.id, rows.type, strict=True))
    accuracies = {
        label: _average_row_accuracies([table[index] for index in indices])
        for label, indices in group_runs_by_label(table).items()
    }

    def build_example(row_id: str) -> Example:
        """Return the row `row_id` with each model's accuracy."""
        (record,) = frame.loc[[row_id]].to_dict("records")
        accuracy_by_label = {label: values[row_id] for label, values in accuracies.items()}
        return Example(
            row_id, type_by_id[row_id], record["sentences"], record["images"], record["true_count"], accuracy_by_label
        )

    for correct, incorrect in permutations(accuracies):
        row_ids = [row_id for row_id in rows.id if accuracies[correct][row_id] > 0.5 > accuracies[incorrect][row_id]]
        # Hash order gives a repeatable sample that does not depend on the scores or on the row order.
        examples = [build_example(row_id) for row_id in sorted(row_ids, key=hash_json)[:MAX_EXAMPLES]]
        yield Disagreement(title, result.benchmark.shape, correct, incorrect, len(row_ids), examples)


def _average_row_accuracies(runs: Sequence[LabelledResult]) -> dict[str, float]:
    """Return each row's mean accuracy over `runs`, by row id. A tie is wrong."""
    totals = dict.fromkeys(runs[0].predictions.rows.id, 0.0)
    for run in runs:
        for row_id, value in zip(
            run.predictions.rows.id, compute_row_metrics(run.predictions)["accuracy"], strict=True
        ):
            totals[row_id] += float(value)
    return {row_id: round(total / len(runs), 9) for row_id, total in totals.items()}
