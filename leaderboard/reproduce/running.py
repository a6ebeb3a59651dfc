"""Runs the papers' experiments. The cache and the checkpoints let an interrupted run resume."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.engine import evaluate
from benchmarks.execution.disk_cache import get_default_cache_directory
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from benchmarks.results.result import Result
from benchmarks.sweep import parse_settings
from datasets_build.resolve import load_splits
from datasets_build.storage.reader import list_built_datasets
from datasets_build.utils.log import logger
from leaderboard.experiments import Experiment, Model


def run_experiments(
    experiments: Sequence[Experiment], data_directory: Path, output_directory: Path, device: str | None
) -> Iterator[tuple[Experiment, Result]]:
    """Evaluate the `experiments` whose datasets are in `data_directory`, and save each result in `output_directory`."""
    available = {directory.name for directory in list_built_datasets(data_directory)}
    if missing := {name for experiment in experiments for name in experiment.datasets} - available:
        logger.warning(
            f"Not built in {data_directory}, so skipped: {', '.join(sorted(missing))}. See `conceptbench build --help`."
        )
    runnable = [experiment for experiment in experiments if experiment.datasets <= available]
    for number, experiment in enumerate(runnable, 1):
        model = experiment.model
        logger.info(f"{number} of {len(runnable)}: {model.label} on {experiment.benchmark}")
        settings = _prepare_settings(model, data_directory, output_directory / "checkpoints", device)
        result = evaluate(model.adapter, experiment.benchmark, settings=settings, data=data_directory, device=device)
        result.save(output_directory)
        yield experiment, result


def _prepare_settings(
    model: Model, data_directory: Path, checkpoint_directory: Path, device: str | None
) -> dict[str, str]:
    """Return the adapter settings of `model`, after training it into `checkpoint_directory` if it needs training."""
    settings = parse_settings([model.setting] if model.setting else [])
    if model.backbone:
        settings["backbone"] = model.backbone
    if not model.trained_on:
        return settings
    adapter: Any = build_adapter(model.adapter, {**settings, "recipe": model.recipe}).adapter
    adapter.setup(Runtime(get_default_cache_directory(), device))
    splits = load_splits(model.trained_on, data_directory)
    adapter.fit(splits["train"], splits.get("validation"), checkpoint_directory)
    return {"checkpoint": str(adapter.required_checkpoint.path)}
