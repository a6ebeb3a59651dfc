"""Runs one adapter on one benchmark after another, and assembles each result."""

import time
import uuid
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime

from benchmarks.adapter import Description
from benchmarks.engine.fit_history import get_fitted_splits, record_fit
from benchmarks.engine.options import Benchmark, Options
from benchmarks.execution.distributed import DistributedContext
from benchmarks.execution.hooks import AdapterHooks
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.scoring import compute_predictions
from benchmarks.execution.task import EvaluationTask
from benchmarks.execution.torch_state import preserve_random_state
from benchmarks.execution.usage import Usage
from benchmarks.predictions import Predictions
from benchmarks.provenance import build_adapter_record, build_run_arguments, describe_hardware, get_library_versions
from benchmarks.registry import ConfiguredAdapter
from benchmarks.results.declarations import TRAINING_SPLITS, parse_declarations, to_string_tuple
from benchmarks.results.result import Result
from benchmarks.results.schema import BenchmarkRecord, RunRecord
from benchmarks.summary import summarize
from datasets_build.resolve import load_splits
from datasets_build.schema import Split
from datasets_build.tables.column_mapping import parse_columns
from datasets_build.utils.errors import InvalidArgumentError, convert_import_errors
from datasets_build.utils.log import logger, warn_once


class Evaluator:
    """Scores one adapter on one benchmark after another. The adapter must not be modified in between.

    Its model is loaded once, and an input that two benchmarks share is computed once, even with the disk cache off.
    Evaluators with equal `options` can share `task_by_benchmark`, so that each benchmark is read once.
    """

    def __init__(
        self,
        configured: ConfiguredAdapter,
        options: Options,
        distributed: DistributedContext | None = None,
        task_by_benchmark: dict[str, EvaluationTask] | None = None,
    ) -> None:
        self.has_fitted = False  # if true, the adapter was fitted on a benchmark and must not be scored on another
        self._configured = configured
        self._options = options
        self._distributed = distributed or DistributedContext()
        self._task_by_benchmark = task_by_benchmark
        self._runtime = self._create_runtime()
        self._source_by_column = {column: source for source, column in parse_columns(options.columns).items()}
        self._run_id = uuid.uuid4().hex

    def run(self, benchmark: Benchmark) -> Result:
        """Score the adapter on `benchmark`. If it needs a fit, fit it on that benchmark's train split first."""
        start_time = time.perf_counter()
        options = self._options
        adapter = self._configured.adapter
        with preserve_random_state(), convert_import_errors():
            with self._distributed.main_process_first():
                task = self._load_task(benchmark)
            split = task.split
            parse_declarations(options.trained_on, split.info.name)  # raises for an invalid value before any scoring
            if AdapterHooks.from_adapter(adapter).needs_fit:
                self._fit_adapter(benchmark)
            fitted_splits = get_fitted_splits(adapter)
            earlier_usage = self._runtime.get_usage()
            with self._runtime.prepare_scoring(adapter):
                if self._configured.code_digest is not None:  # likewise for the declarations of a user's adapter
                    build_adapter_record(self._configured, split, fitted_on=fitted_splits)
                predictions, counts = compute_predictions(adapter, self._runtime, task, options.rerank)
            description = AdapterHooks.from_adapter(adapter).describe()
        usage = self._runtime.get_usage() - earlier_usage
        result = Result(
            **dict(summarize(predictions, cache=task.observation_cache)),
            benchmark=self._build_benchmark_record(task, predictions),
            adapter=build_adapter_record(
                self._configured, split, description, options.name, options.trained_on, fitted_splits
            ),
            counts=counts,
            run=self._build_run_record(
                self._build_command(benchmark, split), description, predictions, usage, time.perf_counter() - start_time
            ),
        )
        return result.with_evidence(predictions).with_checkpoint(description.checkpoint if self.has_fitted else None)

    def _load_task(self, benchmark: Benchmark) -> EvaluationTask:
        """Read `benchmark` and select its rows, unless `task_by_benchmark` already holds it."""
        options = self._options
        if self._task_by_benchmark is None or not isinstance(benchmark, str):
            return EvaluationTask(options.load_split(benchmark), options.limit, options.seed, options.by)
        if benchmark not in self._task_by_benchmark:
            self._task_by_benchmark[benchmark] = self._load_task(options.load_split(benchmark))
        return self._task_by_benchmark[benchmark]

    def _create_runtime(self) -> Runtime:
        """Create a runtime whose in-memory caches are empty."""
        options = self._options
        return Runtime(
            options.cache_directory,
            options.device,
            options.precision,
            options.batch_size,
            show_progress=options.progress,
            distributed=self._distributed,
            caches_built_ins=self._configured.is_made_by_name,
            protocol=options.protocol,
        )

    def _fit_adapter(self, benchmark: Benchmark) -> None:
        """Fit the adapter on the train and validation splits of `benchmark`."""
        name = self._configured.name
        options = self._options
        splits: Mapping[str, Split] = {}
        if not isinstance(benchmark, Split):
            splits = load_splits(benchmark, options.data, options.columns, options.templates)
        train = splits.get("train")
        if train is None or self._distributed.world_size > 1:
            reason = "this benchmark has no train split" if train is None else "training runs in a single process"
            raise InvalidArgumentError(
                f"{name} has no checkpoint, and {reason}. Train one with `conceptbench train {name}`, "
                "and pass it with --set checkpoint=FILE."
            )
        logger.warning(f"{name} has no checkpoint: fitting it on the train and validation splits of {train.info.name}.")
        self.has_fitted = True
        adapter = self._configured.adapter
        record_fit(adapter, [splits[split_name] for split_name in TRAINING_SPLITS if split_name in splits])
        # The fit has a separate runtime, so that no output from before or during it is used for scoring.
        self._create_runtime().set_up_adapter(adapter).fit(train, splits.get("validation"))
        self._runtime = self._create_runtime()
        self._run_id = uuid.uuid4().hex

    def _build_benchmark_record(self, task: EvaluationTask, predictions: Predictions) -> BenchmarkRecord:
        """Record which dataset and rows `task` holds."""
        split = task.split
        row_count = len(task.rows)
        options = self._options
        is_limited = row_count < len(split.rows)
        full_row_count = split.full_rows or (None if split.info.subset else len(split.rows))
        return BenchmarkRecord(
            **split.info.model_dump(include={"name", "version", "shape", "synthetic", "templates"}),
            split=split.name,
            protocol=options.protocol,
            fingerprint=split.fingerprint,
            subset=split.info.subset or is_limited,
            coverage=row_count / full_row_count if full_row_count else None,
            limit=options.limit if is_limited else None,
            seed=options.seed if is_limited else None,
            by=options.by,
            columns=self._source_by_column,
            gallery=predictions.gallery,
            collections=task.collections,
        )

    def _build_command(self, benchmark: Benchmark, split: Split) -> list[str]:
        """Return the arguments of `conceptbench run` that repeat this run, or none for an adapter made in memory."""
        options = self._options
        if not self._configured.spec:
            return []
        option_values = {
            "benchmark": split.info.name if isinstance(benchmark, Split) else benchmark,
            "split": None if split.name == "test" else split.name,
            "protocol": None if options.protocol == "score" else options.protocol,
            "columns": ",".join(f"{column}={source}" for column, source in self._source_by_column.items()) or None,
            "template": options.templates and list(split.info.templates),
            "limit": options.limit,
            "seed": options.limit and options.seed,
            "by": options.by,
            "rerank": options.rerank,
            "precision": None if options.precision == "fp32" else options.precision,
            "name": options.name,
            "trained-on": list(to_string_tuple(options.trained_on)),
        }
        return build_run_arguments(self._configured.spec, self._configured.explicit_settings, option_values)

    def _build_run_record(
        self, command: list[str], description: Description, predictions: Predictions, usage: Usage, seconds: float
    ) -> RunRecord:
        """Record the environment and the cost of a run. Warn if the adapter did not apply the requested precision."""
        device = description.device or usage.device
        precision = description.precision or usage.precision
        requested_precision = self._options.precision
        if requested_precision not in ("fp32", precision):
            warn_once(
                f"{self._configured.name} does not apply --precision {requested_precision}: it ran in {precision}."
            )
        return RunRecord(
            command=command,
            protocol=self._options.protocol,
            precision=precision,
            device=device,
            processes=self._distributed.world_size,
            hardware=describe_hardware(device),
            libraries=get_library_versions(),
            finished=datetime.now(UTC).replace(microsecond=0),
            seconds=round(seconds, 3),
            cpu_seconds=round(usage.cpu_seconds, 3),
            device_seconds=round(usage.device_seconds, 3) or None,
            rerank=predictions.depth,
            computed=sum(self._distributed.all_gather(usage.computed_counts), Counter()),
            tokens=usage.tokens,
            id=self._run_id,
            revisions=dict(self._runtime.model_revisions),
        )
