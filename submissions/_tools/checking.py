"""Checks an entry: first its files, and only if those pass, its code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random, SystemRandom

from benchmarks import provenance
from benchmarks.registry import ConfiguredAdapter, get_adapter_parameters
from benchmarks.results.contamination import assess_contamination
from benchmarks.results.result import Result
from datasets_build.builders import BUILDERS
from datasets_build.resolve import load_split
from datasets_build.schema import Row, Split
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.reader import is_dataset
from datasets_build.utils.errors import ConceptBenchError
from submissions._tools import result_checks
from submissions._tools.choice_checks import check_choice_conformance, check_votes
from submissions._tools.conformance import check_conformance
from submissions._tools.entry import METADATA_FILE, SubmissionDirectory, load_entry
from submissions._tools.outcomes import Finding, NotRunnableError, Outcome, SubmissionRejectedError, get_worst_outcome
from submissions._tools.rules import NAME_PATTERN, check_directory, format_rerun_command, get_adapter_spec, get_settings
from submissions._tools.running import (
    build_entry_adapter,
    check_requirements,
    isolate_entry,
    make_public_record,
    redact_text,
)
from submissions._tools.scorer import UncachedScorer
from submissions._tools.spot_check import check_scores


@dataclass(frozen=True)
class CheckOptions:
    """The options of `conceptbench submit check`."""

    data_directory: Path = Path()
    seconds: float = 60  # time budget for each result's sample, which has a fixed minimum size
    device: str | None = None
    build_missing: bool = False


@dataclass(frozen=True)
class _Case:
    """A result, its dataset split, and the rows that are identical in both."""

    result: Result
    split: Split
    rows: list[Row]

    @property
    def shared_split(self) -> Split:
        """`split` with only `rows`."""
        return replace(self.split, rows=tuple(self.rows))


def check_entry(name: str, root: Path, options: CheckOptions, rng: Random | None = None) -> list[Finding]:
    """Check the entry `name` in `root` with `options`, and return the findings.

    `rng` draws the samples. The default is the system's randomness, which a submitter can neither predict nor seed.
    """
    findings: list[Finding] = []
    with record_errors(findings, "entry"):
        entry, results = load_submitted(name, root)
    if findings:
        return findings
    cases = []
    for benchmark, result in results.items():
        with record_errors(findings, benchmark, entry):
            result_checks.check_against_entry(result, entry)
            result_checks.check_metrics(result)
            split = load_test_split(benchmark, options.data_directory, options.build_missing)
            cases.append(_Case(result, split, result_checks.check_against_dataset(result, split)))
    if cases and not (findings and get_worst_outcome(findings) is Outcome.REJECTED):
        with record_errors(findings, "adapter", entry), isolate_entry(entry):
            findings += _check_adapter(entry, cases, options, rng or SystemRandom())
    return findings


def load_submitted(name: str, root: Path) -> tuple[SubmissionDirectory, dict[str, Result]]:
    """Load the entry `name` in `root`, check its files, and return it with its results by benchmark name."""
    entry = load_entry(name, root)
    check_directory(entry)
    results: dict[str, Result] = {}
    for path in entry.result_paths:
        result = Result.load(path)
        if not NAME_PATTERN.fullmatch(result.benchmark.name):
            raise SubmissionRejectedError(f"{path.name}: {result.benchmark.name!r} is not the name of a benchmark.")
        if results.setdefault(result.benchmark.name, result) is not result:
            raise SubmissionRejectedError(f"{path.name} is a second result for {result.benchmark.name}. Keep one.")
    if not results:
        raise SubmissionRejectedError(f"It has no results. Run: conceptbench submit run {name}")
    return entry, results


@contextmanager
def record_errors(findings: list[Finding], subject: str, entry: SubmissionDirectory | None = None) -> Iterator[None]:
    """Append any exception of the block, including `SystemExit`, to `findings` under `subject`.

    The message is redacted for `entry`, if given.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        reason = str(error) if isinstance(error, ConceptBenchError) else f"It raises {type(error).__name__}: {error}"
        outcome = Outcome.NOT_RUNNABLE if isinstance(error, NotRunnableError) else Outcome.REJECTED
        findings.append(Finding(outcome, subject, redact_text(entry, reason) if entry else reason))


@contextmanager
def convert_environment_errors(enabled: bool = True) -> Iterator[None]:
    """If `enabled`, re-raise the block's errors that this machine causes, and not the entry, as `NotRunnableError`."""
    try:
        yield
    except (ConceptBenchError, OSError) as error:
        if not enabled or isinstance(error, SubmissionRejectedError):
            raise
        raise NotRunnableError(str(error)) from error


def load_test_split(benchmark: str, data_directory: Path, build_missing: bool = False) -> Split:
    """Load the test split of `benchmark` from `data_directory`. With `build_missing`, build it if necessary."""
    if not (is_dataset(data_directory / benchmark) or (build_missing and benchmark in BUILDERS)):
        raise NotRunnableError(f"{benchmark} is not built in {data_directory}. Give --data, or build it.")
    with convert_environment_errors():
        return load_split(benchmark, "test", data_directory.resolve())


def check_entry_conformance(
    entry: SubmissionDirectory,
    build_adapter: Callable[[], ConfiguredAdapter],
    split: Split,
    rng: Random,
    device: str | None,
) -> ConfiguredAdapter:
    """Test an adapter from `build_adapter` on rows of `split` under the protocol of `entry`, and return it."""
    if entry.submission.protocol == "multiple-choice":
        return check_choice_conformance(build_adapter, split, rng, device)
    return check_conformance(build_adapter, split.rows, rng, device)


def _check_adapter(entry: SubmissionDirectory, cases: list[_Case], options: CheckOptions, rng: Random) -> list[Finding]:
    """Load the adapter of `entry`, test its conformance, and spot-check each of `cases` on rows that `rng` draws."""
    check_requirements(entry.submission)
    if unknown := get_settings(entry.submission).keys() - get_adapter_parameters(get_adapter_spec(entry)).keys():
        raise SubmissionRejectedError(f"The adapter has no setting {min(unknown)!r}, which {METADATA_FILE} gives.")

    def load_adapter() -> ConfiguredAdapter:
        with convert_environment_errors():  # for weights that cannot be downloaded here
            configured = build_entry_adapter(entry)
            UncachedScorer(configured, options.device).hooks.download()
        return configured

    findings: list[Finding] = []
    # A built-in adapter's errors come from the environment, such as the parser's model.
    with convert_environment_errors(entry.is_built_in):
        configured = check_entry_conformance(entry, load_adapter, rng.choice(cases).shared_split, rng, options.device)
    for case in cases:
        with record_errors(findings, case.result.benchmark.name, entry), convert_environment_errors(entry.is_built_in):
            _check_adapter_record(entry, configured, case)
            coverage = _check_sample(configured, case, options, rng)
            findings.append(Finding(Outcome.SPOT_CHECKED, case.result.benchmark.name, coverage))
    return findings


def _check_adapter_record(entry: SubmissionDirectory, configured: ConfiguredAdapter, case: _Case) -> None:
    """Raise unless the result of `case` describes the adapter `configured`, by the same rules for every format."""
    stored = case.result.adapter
    record = provenance.build_adapter_record(configured, case.split, trained_on=entry.submission.trained_on)
    expected = make_public_record(entry, configured, record)
    if stored.training and expected.training and stored.training.checkpoint != expected.training.checkpoint:
        raise NotRunnableError("The local checkpoint is not the pinned one.")
    if stored.weights != expected.weights:
        raise SubmissionRejectedError(
            f"The loaded weights hash to {expected.weights}; expected the pinned {stored.weights}."
        )
    contamination = assess_contamination(expected, case.result.benchmark)
    for field, actual_value, expected_value in (
        ("adapter.name", stored.name, expected.name),
        ("adapter.backbone", stored.backbone, expected.backbone),
        ("The training-data level", case.result.contamination.level.value, contamination.level.value),
    ):
        if actual_value != expected_value:
            command = format_rerun_command(entry, case.result.benchmark.name)
            raise SubmissionRejectedError(f"{field} is {actual_value!r}; expected {expected_value!r}. Run: {command}")


def _check_sample(configured: ConfiguredAdapter, case: _Case, options: CheckOptions, rng: Random) -> str:
    """Spot-check the per-row scores of `case` for about `options.seconds`, and describe what was recomputed."""
    result = case.result
    if result.benchmark.protocol == "multiple-choice":
        row_count = check_votes(configured, result, case.shared_split, rng, options.seconds, options.device)
        return f"Recomputed {row_count:,} of {result.n:,} rows."
    scorer = UncachedScorer(configured, options.device)
    if not (result.evidence.queries or scorer.is_pair_scorer or result.benchmark.shape is TaskType.CHOOSE_CAPTION):
        raise SubmissionRejectedError("The result has no recall, which a dual encoder always computes.")
    if result.benchmark.shape is TaskType.RETRIEVE:
        return "It has no per-row scores to sample. Only verification recomputes its recall."
    return f"Recomputed {check_scores(scorer, result, case.rows, rng, options.seconds):,} of {result.n:,} rows."
