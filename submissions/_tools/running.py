"""Runs an entry as its submission.toml specifies, and stores its results."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from dataclasses import replace
from importlib import import_module, metadata
from pathlib import Path

import tomlkit
from packaging.requirements import Requirement
lazy import torch

from benchmarks.adapter import PairScorer
from benchmarks.engine import Evaluator, Options
from benchmarks.execution.scoring import DEFAULT_RERANK_DEPTH
from benchmarks.registry import ConfiguredAdapter, build_adapter
from benchmarks.results.result import Result
from benchmarks.results.schema import AdapterRecord
from datasets_build.schema import Split
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.hashing import hash_file, hash_json
from datasets_build.utils.log import logger
from datasets_build.utils.packages import PACKAGES
from datasets_build.utils.text import read_text
from submissions._tools.entry import METADATA_FILE, NO_WEIGHTS, Submission, SubmissionDirectory, load_entry
from submissions._tools.outcomes import NotRunnableError, SubmissionRejectedError
from submissions._tools.rules import (
    NAME_PATTERN,
    build_command,
    check_directory,
    get_adapter_spec,
    get_api_keys,
    get_settings,
)
from submissions._tools.weights import add_weights_hash, get_weights_pin


class WeightsMismatchError(SubmissionRejectedError):
    """The loaded weights are not those that submission.toml pins."""


@contextmanager
def isolate_entry(entry: SubmissionDirectory) -> Iterator[None]:
    """Run the block in the repository's root, with stdout redirected to stderr.

    On exit, restore the import paths and unload the modules of `entry`, whose names another entry may use.
    """
    directory = entry.directory.resolve()
    search_path = list(sys.path)
    loaded_modules = set(sys.modules)
    package_paths = {name: list(import_module(name).__path__) for name in PACKAGES}
    try:
        with chdir(entry.directory.absolute().parents[1]), redirect_stdout(sys.stderr):
            yield
    finally:
        sys.path[:] = search_path
        for name, path in package_paths.items():
            import_module(name).__path__[:] = path
        for name in set(sys.modules) - loaded_modules:
            if Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "").is_relative_to(directory):
                del sys.modules[name]


def check_requirements(submission: Submission) -> None:
    """Raise `NotRunnableError` if a variable, package, checkpoint or GPU that `submission` needs is missing.

    Call this inside `isolate_entry`, because the checkpoint path is relative to the repository's root.
    """
    missing = [f"the variable {name}" for name in submission.api_keys if not os.environ.get(name)]
    missing += [f"the package {line}" for line in submission.requirements if not _is_installed(Requirement(line))]
    checkpoint = submission.settings.get("checkpoint")
    if submission.train_command and checkpoint and not Path(str(checkpoint)).exists():
        missing.append(f"the checkpoint {checkpoint} (train it: {submission.train_command})")
    if submission.needs_gpu and not torch.accelerator.is_available():
        missing.append("a GPU")
    if missing:
        raise NotRunnableError(f"It needs {', '.join(missing)}.")


def _is_installed(requirement: Requirement) -> bool:
    """Return whether `requirement` is satisfied, or does not apply to this environment."""
    if requirement.marker and not requirement.marker.evaluate():
        return True
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def build_entry_adapter(entry: SubmissionDirectory) -> ConfiguredAdapter:
    """Construct the adapter of `entry`, which must not need training."""
    configured = build_adapter(get_adapter_spec(entry), get_settings(entry.submission))
    if getattr(configured.adapter, "needs_fit", False):
        raise SubmissionRejectedError(
            f"An entry is trained beforehand. Set checkpoint and train_command in {METADATA_FILE}."
        )
    return configured


def redact_text(entry: SubmissionDirectory, text: str) -> str:
    """Remove the API keys of `entry` and the repository's absolute path from `text`."""
    for key in get_api_keys(entry.submission):
        text = text.replace(key, "<hidden>").replace(json.dumps(key)[1:-1], "<hidden>")
    root = entry.directory.resolve().parents[1]
    return text.replace(json.dumps(f"{root}{os.sep}")[1:-1], "") if root.name else text


def make_public_record(
    entry: SubmissionDirectory, configured: ConfiguredAdapter, record: AdapterRecord
) -> AdapterRecord:
    """Return `record` redacted for publication, with the weights hash of `configured` if it is not built in.

    Call this after scoring, when a lazily loaded model is available for hashing.
    """
    record = record if entry.is_built_in else add_weights_hash(record, configured.adapter)
    if not entry.is_built_in and not hasattr(configured.adapter, "name"):
        record = record.model_copy(update={"name": entry.name})  # many entries share a class name
    return AdapterRecord.model_validate_json(redact_text(entry, record.model_dump_json()))


class EntryRunner:
    """Scores one entry on one benchmark after another. A built-in adapter is loaded once."""

    def __init__(self, entry: SubmissionDirectory, options: Options) -> None:
        """Check the files of `entry`, and prepare to run it with `options`."""
        self.entry = entry
        self.options = replace(
            options,
            data=Path(options.data).resolve(),
            trained_on=entry.submission.trained_on,
            protocol=entry.submission.protocol,
        )
        check_directory(entry)
        self._input_digest = _hash_inputs(entry)  # taken before any of the entry's code runs
        self._evaluator: tuple[ConfiguredAdapter, Evaluator] | None = None

    def load_split(self, benchmark: str) -> Split:
        """Return the test split of `benchmark`, unless an entry cannot be scored on it."""
        if not NAME_PATTERN.fullmatch(benchmark):
            raise InvalidArgumentError(
                f"Give --benchmark a name such as vg-concept, not {benchmark!r}. --data gives its directory."
            )
        split = self.options.load_split(benchmark)
        if split.info.version.endswith("+edited"):
            raise NotRunnableError(f"{benchmark} in {self.options.data} was edited after its build. Build it again.")
        return split

    def compute_result(self, benchmark: str) -> Result:
        """Score the test split of `benchmark`. Writes no file of the entry."""
        entry = self.entry
        with isolate_entry(entry):
            check_requirements(entry.submission)
            if not (self._evaluator and entry.is_built_in):  # `isolate_entry` unloads an entry's modules
                configured = build_entry_adapter(entry)
                self._evaluator = configured, Evaluator(configured, self.options)
            configured, evaluator = self._evaluator
            result = evaluator.run(benchmark)
            adapter = make_public_record(entry, configured, result.adapter)
        # Any --rerank makes a pair scorer compute recall, so one command stands for all those with the same result.
        has_optional_recall = isinstance(configured.adapter, PairScorer) and result.evidence.queries
        rerank = result.run.rerank or (DEFAULT_RERANK_DEPTH if has_optional_recall else None)
        run = result.run.model_copy(update={"command": build_command(entry, benchmark, rerank)})
        return result.model_copy(update={"adapter": adapter, "run": run})

    def reload_entry(self) -> SubmissionDirectory:
        """Return the entry as it is now. Raises if anything but `weights` changed during the run."""
        entry = load_entry(self.entry.name, self.entry.directory.parent)
        if _hash_inputs(entry) != self._input_digest:
            raise SubmissionRejectedError(f"The files of {entry.name} changed while it ran, so no result was written.")
        return entry


def _hash_inputs(entry: SubmissionDirectory) -> str:
    """Hash the entry's code and metadata, except `weights`, which a concurrent run may pin."""
    files = {str(path): hash_file(path) for path in entry.code_files if path != entry.directory / METADATA_FILE}
    return hash_json(files, entry.submission.model_dump(exclude={"weights"}))


def pin_weights(entry: SubmissionDirectory, result: Result) -> SubmissionDirectory:
    """Write the hash of the weights of `result` into submission.toml, and return the updated entry."""
    path = entry.directory / METADATA_FILE
    pinned, weights = entry.submission.weights, get_weights_pin(result.adapter)
    if pinned == weights:
        return entry
    if pinned and pinned != NO_WEIGHTS:
        raise WeightsMismatchError(
            f"{path} pins the weights {pinned}, but those loaded are {weights}, so no result was written. "
            'If you meant to change them, set weights = "", update training_data and trained_on, and run every '
            "benchmark again."
        )
    document = tomlkit.parse(read_text(path))
    document["weights"] = weights
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(tomlkit.dumps(document), encoding="utf-8", newline="")
    logger.info(f"Pinned the weights {weights} in {os.path.relpath(path)}")
    return load_entry(entry.name, entry.directory.parent)


def run_entry(name: str, root: Path, benchmarks: Sequence[str], options: Options) -> Iterator[Result]:
    """Score an entry on each of `benchmarks`, and store each result as self-reported."""
    runner = EntryRunner(load_entry(name, root), options)
    for benchmark in benchmarks:
        runner.load_split(benchmark)
        result = runner.compute_result(benchmark)
        save_result(pin_weights(runner.reload_entry(), result), result)
        yield result


def save_result(entry: SubmissionDirectory, result: Result) -> Path:
    """Store `result` over the entry's earlier result for the same benchmark, and return its path."""
    earlier_paths = {path for path in entry.result_paths if _read_benchmark_name(path) == result.benchmark.name}
    path = result.save(entry.directory / "results")
    for earlier_path in earlier_paths - {path}:
        earlier_path.unlink()
        earlier_path.with_suffix(".parquet").unlink(missing_ok=True)
    logger.info(f"Wrote {os.path.relpath(path)}")
    return path


def _read_benchmark_name(path: Path) -> object:
    """Return `benchmark.name` from the result file at `path`, or `None` if the file is malformed."""
    try:
        return json.loads(path.read_bytes())["benchmark"]["name"]
    except ValueError, LookupError, TypeError, RecursionError:
        return None
