"""Plans and executes the runs of one command: adapters × backbones × benchmarks."""

import glob
import json
import os
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryFile

from benchmarks.engine import Evaluator, Options
from benchmarks.execution.distributed import DistributedContext
from benchmarks.execution.pixel_cache import PIXEL_CACHE
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.task import EvaluationTask
from benchmarks.registry import build_adapter, get_adapter_parameters
from benchmarks.results.formatting import render_result_text
from benchmarks.tables import make_natural_sort_key
from datasets_build.builders import CORE_SUITE
from datasets_build.resolve import find_dataset_directory, load_split
from datasets_build.storage.reader import list_built_datasets
from datasets_build.utils.errors import ConceptBenchError, InvalidArgumentError, NotFoundError
from datasets_build.utils.hash_cache import prefetch_file_hash
from datasets_build.utils.log import logger


@dataclass(frozen=True)
class Job:
    """An adapter with its settings, to be run on each benchmark."""

    adapter: str
    settings: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.adapter} {self.settings.get('backbone', '')}".strip()

    def format_name(self, template: str) -> str:
        """Replace `{adapter}`, `{backbone}` and `{stem}` in `template`. The last is the checkpoint file's stem."""
        backbone = self.settings.get("backbone", "")
        fields = {"adapter": self.adapter, "backbone": backbone, "stem": Path(re.split("[@:]", backbone)[-1]).stem}
        return re.sub(r"\{(adapter|backbone|stem)\}", lambda match: fields[match[1]], template).strip()


def parse_settings(assignments: Sequence[str]) -> dict[str, str]:
    """Parse the `KEY=VALUE` arguments of `--set`."""
    settings = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        key = key.strip().replace("-", "_")
        if not separator or key in settings:
            raise InvalidArgumentError(f"--set takes KEY=VALUE, with each key once, not {assignment!r}.")
        settings[key] = value
    return settings


def plan_jobs(adapters: Sequence[str], backbones: Sequence[str], settings: Mapping[str, str]) -> list[Job]:
    """Combine `adapters` with `backbones`, and give each adapter those of `settings` that it accepts.

    The jobs of one backbone are consecutive, so that it is loaded once.
    """
    parameters_by_adapter = {adapter: get_adapter_parameters(adapter) for adapter in adapters}
    expanded_backbones = [match for backbone in backbones for match in _expand_backbone_glob(backbone)]
    variants = [{**settings, "backbone": backbone} for backbone in expanded_backbones] or [dict(settings)]
    accepted_names = dict.fromkeys(name for parameters in parameters_by_adapter.values() for name in parameters)
    if unknown_names := [name for name in variants[0] if name not in accepted_names]:
        raise InvalidArgumentError(
            f"{' and '.join(adapters)}: there is no setting {unknown_names[0]!r}. "
            f"There are: {', '.join(accepted_names) or 'none'}."
        )
    jobs: list[Job] = []
    for variant in variants:
        for adapter, parameters in parameters_by_adapter.items():
            job = Job(adapter, {name: value for name, value in variant.items() if name in parameters})
            if job not in jobs:
                jobs.append(job)
    return jobs


def _expand_backbone_glob(backbone: str) -> list[str]:
    """Return a spec for each file that the glob in `backbone` matches, in natural order: epoch 2 before epoch 10."""
    match = re.fullmatch(r"(.*?@|hf:|slip:|local-dir:)(.*[*?[].*)", backbone)
    if not match or Path(match[2]).exists():
        return [backbone]
    prefix, pattern = match.groups()
    files = glob.glob(os.path.expanduser(pattern))  # noqa: PTH111, PTH207 (the pattern may be absolute)
    if not files:
        raise NotFoundError(f"No file matches {pattern}.")
    return [prefix + file for file in sorted(files, key=make_natural_sort_key)]


def list_default_benchmarks(data_dir: Path, split: str) -> list[str]:
    """Return the names of the datasets in `data_dir` that have `split` or, if there is none, the synthetic scenes."""
    names = [path.name for path in list_built_datasets(data_dir) if (path / split).is_dir()] or ["scenes"]
    if names == ["scenes"]:
        logger.info(
            "Running the synthetic `scenes`. For the real Visual Genome Concept (69 MB), add: --benchmark vg-concept"
        )
    return names


def build_suite(data_dir: Path) -> tuple[list[str], list[str]]:
    """Build the core benchmarks that `data_dir` lacks. Return the names that are built, and the names that failed."""
    built_names = []
    for name in CORE_SUITE:
        try:
            if not find_dataset_directory(name, data_dir):
                load_split(name, "test", data_dir)
            built_names.append(name)
        except (ConceptBenchError, OSError) as error:
            logger.error(f"error: {name} cannot be built, so the suite is incomplete: {error}")
    if not built_names:
        raise NotFoundError("No benchmark of the suite is built, and none can be built here.")
    return built_names, [name for name in CORE_SUITE if name not in built_names]


def download_inputs(jobs: Sequence[Job], benchmarks: Sequence[str], options: Options) -> None:
    """Download the datasets of `benchmarks` and the weights of `jobs`."""
    for benchmark in benchmarks:
        options.load_split(benchmark)
    for job in jobs:
        adapter = build_adapter(job.adapter, job.settings).adapter
        Runtime(options.cache_directory, "cpu").set_up_adapter(adapter).download()
    logger.info("Everything is on disk. The same command now runs with HF_HUB_OFFLINE=1.")


def check_writable(output_dir: Path) -> None:
    """Raise `InvalidArgumentError` if no result could be saved in `output_dir`, which need not exist yet."""
    existing_path = next(path for path in (output_dir, *output_dir.absolute().parents) if os.path.lexists(path))
    try:
        TemporaryFile(dir=existing_path).close()
    except OSError as error:
        raise InvalidArgumentError(
            f"Results cannot be written to {output_dir} ({error.strerror}). Choose another --out."
        ) from error


def run_jobs(
    jobs: Sequence[Job],
    benchmarks: Sequence[str],
    output_dir: Path,
    options: Options,
    distributed: DistributedContext,
    as_json: bool,
    show_recall: bool,
) -> bool:
    """Run each of `jobs` on each of `benchmarks`, and save and print the results. Return whether all succeeded.

    A run that raises is logged, and the remaining runs continue.
    """
    is_main_process = distributed.rank == 0
    records = []
    failed_runs = []
    task_by_benchmark: dict[str, EvaluationTask] | None = {} if len(jobs) > 1 else None
    for job, next_job in zip_longest(jobs, jobs[1:]):
        if next_job:
            _prefetch_checkpoint_hash(next_job)
        evaluator: Evaluator | None = None
        for benchmark in benchmarks:
            try:
                # An adapter's prints must stay out of the output of --json.
                with (
                    distributed.propagate_errors(),
                    redirect_stdout(sys.stderr),
                    PIXEL_CACHE.set_enabled(len(jobs) > 1),
                ):
                    if evaluator is None:
                        configured = build_adapter(job.adapter, job.settings)
                        job_options = replace(options, name=options.name and job.format_name(options.name))
                        evaluator = Evaluator(configured, job_options, distributed, task_by_benchmark)
                    result = evaluator.run(benchmark)
                if is_main_process:
                    path = result.save(output_dir)
                    records.append(result.model_dump(mode="json"))
                    if not as_json:
                        print(render_result_text(result, show_recall), flush=True)
                    logger.info(f"Wrote {path}")
            except Exception as error:
                if not isinstance(error, ConceptBenchError | OSError):
                    traceback.print_exc()  # a bug in the adapter, whose author needs the traceback
                failed_runs.append(f"{job} on {benchmark}")
                if is_main_process:
                    logger.error(f"error: {failed_runs[-1]}: {error}")
            if evaluator and evaluator.has_fitted:
                evaluator = None  # an adapter that was fitted on one benchmark must not be scored on the next
    run_count = len(jobs) * len(benchmarks)
    if is_main_process and as_json:
        print(json.dumps(records, indent=1), flush=True)
    if is_main_process and failed_runs and run_count > 1:
        logger.error(f"{len(failed_runs)} of {run_count} runs failed: {'; '.join(failed_runs)}")
    distributed.wait_for_all()  # torchrun kills all processes once one has failed, so none may exit before rank 0 saves
    return not failed_runs


def _prefetch_checkpoint_hash(job: Job) -> None:
    """Start hashing the checkpoint file of `job` in a thread, if its backbone has the form BASE@FILE."""
    _, separator, file_name = job.settings.get("backbone", "").partition("@")
    if separator:
        prefetch_file_hash(Path(file_name).expanduser())
