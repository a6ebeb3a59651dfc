"""Converts a result's rows to a pandas DataFrame."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import pandas as pd

from benchmarks.observations import compute_observations, compute_row_metrics
from benchmarks.predictions import Predictions, RowKey, get_row_key
from benchmarks.results.record import ResultRecord
from datasets_build.resolve import find_dataset_directory, load_split
from datasets_build.schema import Row, Split
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.log import logger


def build_dataframe(
    record: ResultRecord,
    predictions: Predictions,
    benchmark: str | Path | Split | None,
    data_dir: Path,
    with_images: bool,
) -> pd.DataFrame:
    """Return the rows of `predictions` as a DataFrame. `Result.to_pandas` documents the columns and the options."""
    rows = predictions.rows
    frame = pd.DataFrame({"id": rows.id, "type": rows.type})
    if record.benchmark.by and record.benchmark.by not in frame:
        frame[record.benchmark.by] = rows.group
    if source_rows := predictions.source_rows or _load_source_rows(record, rows.get_keys(), benchmark, data_dir):
        frame["sentences"] = [[caption.text for caption in row.captions] for row in source_rows]
        frame["pictures"] = [[str(image.path) for image in row.images] for row in source_rows]
        if any(image.box for row in source_rows for image in row.images):
            frame["boxes"] = [[image.box for image in row.images] for row in source_rows]
        if any(image.transform for row in source_rows for image in row.images):
            frame["transforms"] = [
                [image.transform.to_json() if image.transform else None for image in row.images] for row in source_rows
            ]
        if with_images:
            frame["images"] = [list(row.images) for row in source_rows]
    frame.attrs["contamination"] = record.contamination.model_dump(mode="json")
    if predictions.task_type is TaskType.RETRIEVE:
        queries = predictions.queries["text_to_image"]
        ranks = frame["id"].map(dict(zip(queries.id, 1 + queries.above + queries.tied, strict=True)))
        return frame.assign(rank=ranks, correct=ranks == 1)
    if design := predictions.rules.design:
        columns = predictions.get_design_columns()
        frame = frame.assign(**{name: columns[name] for name in design.label_columns})
        if design.balance:
            weights = compute_observations(predictions)[0].compute_weights(range(len(frame)))
            frame["weight"] = 1.0 if weights is None else weights
    metrics = compute_row_metrics(predictions)
    is_correct = metrics["accuracy"] == 1
    return frame.assign(true_count=rows.true_count, scores=predictions.get_row_scores(), **metrics, correct=is_correct)


def _load_source_rows(
    record: ResultRecord, row_keys: Sequence[RowKey], benchmark: str | Path | Split | None, data_dir: Path
) -> Sequence[Row]:
    """Return the dataset rows with `row_keys`, from `benchmark` or else from the dataset of `record` if it is local."""
    scored = record.benchmark
    if benchmark is None:
        benchmark = _find_local_dataset(record, data_dir)
    if benchmark is None:
        logger.warning(
            f"{scored.name} is not in {data_dir}, so there are no sentences. Pass to_pandas(BENCHMARK) or data=."
        )
        return ()
    if isinstance(benchmark, Split):
        split = benchmark
    else:
        split = load_split(benchmark, scored.split, data_dir, scored.columns, scored.templates)
    row_by_key = {get_row_key(row): row for row in split.rows}
    if missing_ids := [key[0] for key in row_keys if key not in row_by_key]:
        raise InvalidArgumentError(
            f"{split.info.name} is not the dataset that was scored: {len(missing_ids):,} rows differ, such as "
            f"{missing_ids[0]}. Pass the scored dataset to to_pandas()."
        )
    return [row_by_key[key] for key in row_keys]


def _find_local_dataset(record: ResultRecord, data_dir: Path) -> str | Path | None:
    """Return the directory of the dataset of `record` in `data_dir`, or else its `--benchmark` path if that exists."""
    if directory := find_dataset_directory(record.benchmark.name, data_dir):
        return directory
    argument = dict(pairwise(record.run.command)).get("--benchmark")
    return argument if argument and Path(argument).exists() else None
