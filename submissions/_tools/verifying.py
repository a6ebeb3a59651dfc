"""Verification: a maintainer computes a result from an empty cache, and that result is stored and recorded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from random import SystemRandom
from tempfile import TemporaryDirectory

from filelock import FileLock

from benchmarks.engine import Options
from benchmarks.execution.scoring import DEFAULT_RERANK_DEPTH
from benchmarks.results.result import Result
from datasets_build.schema import Split
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.version import get_version
from submissions._tools import result_checks
from submissions._tools.checking import (
    check_entry_conformance,
    convert_environment_errors,
    load_submitted,
    load_test_split,
    record_errors,
)
from submissions._tools.entry import (
    VERIFIED_FILE,
    SubmissionDirectory,
    Verification,
    VerificationIndex,
    hash_result,
    load_entry,
)
from submissions._tools.outcomes import Finding, NotRunnableError, Outcome
from submissions._tools.running import (
    EntryRunner,
    build_entry_adapter,
    check_requirements,
    isolate_entry,
    pin_weights,
    save_result,
)

LOCK_FILE = "verified.lock"  # held while a verification is stored


def verify_entry(name: str, root: Path, options: Options) -> list[Finding]:
    """Replace each submitted result of the entry `name` in `root` by a recomputed one, and record it as verified.

    A submitted result selects the benchmark and the re-ranking depth. Nothing else of it is kept. A result that cannot
    be recomputed is left unchanged, with any earlier verification.
    """
    findings: list[Finding] = []
    with record_errors(findings, "entry"), TemporaryDirectory() as cache_directory:
        entry, submitted_results = load_submitted(name, root)
        for benchmark, submitted in submitted_results.items():
            with record_errors(findings, benchmark, entry):
                split = load_test_split(benchmark, Path(options.data))
                if submitted.benchmark.fingerprint != split.fingerprint:
                    raise NotRunnableError(
                        f"The result has the dataset fingerprint {submitted.benchmark.fingerprint[:12]}, and the build "
                        f"in --data has {split.fingerprint[:12]}. Give --data the result's build, or replace the "
                        f"result: conceptbench submit run {name} --benchmark {benchmark} --verify"
                    )
                rerank = submitted.evidence.depth or (DEFAULT_RERANK_DEPTH if submitted.evidence.queries else None)
                runner = EntryRunner(entry, replace(options, cache=cache_directory, rerank=rerank))
                with convert_environment_errors(entry.is_built_in):
                    result = _compute_conforming_result(runner, benchmark, split)
                with FileLock(root / LOCK_FILE):
                    _store_verified(runner.reload_entry(), result, split)
                findings.append(Finding(Outcome.VERIFIED, benchmark, _describe_changes(submitted, result)))
    return findings


def run_verified(benchmarks_by_entry: Mapping[str, Sequence[str]], root: Path, options: Options) -> Iterator[Result]:
    """Score each item of `benchmarks_by_entry` with an empty cache, and record the results as verified.

    Built-in adapters share that cache, for example for one backbone's embeddings. Other entries get separate caches.
    """
    with TemporaryDirectory() as cache_root:
        for name, benchmarks in benchmarks_by_entry.items():
            entry = load_entry(name, root)
            cache_directory = Path(cache_root, "_built-in" if entry.is_built_in else name)
            runner = EntryRunner(entry, replace(options, cache=cache_directory))
            for benchmark in benchmarks:
                split = runner.load_split(benchmark)
                result = _compute_conforming_result(runner, benchmark, split)
                with FileLock(root / LOCK_FILE):
                    _store_verified(pin_weights(runner.reload_entry(), result), result, split)
                yield result


def _compute_conforming_result(runner: EntryRunner, benchmark: str, split: Split) -> Result:
    """Test the conformance of the entry of `runner` on `split`, and then score it on `benchmark`."""
    if not runner.entry.is_built_in:  # the project's tests check the conformance of the built-in adapters
        with isolate_entry(runner.entry):
            check_requirements(runner.entry.submission)
            build_adapter = partial(build_entry_adapter, runner.entry)
            check_entry_conformance(runner.entry, build_adapter, split, SystemRandom(), runner.options.device)
    return runner.compute_result(benchmark)


def _store_verified(entry: SubmissionDirectory, result: Result, split: Split) -> None:
    """Check and save `result`, and add its verification to verified.json. The caller holds `LOCK_FILE`."""
    result_checks.check_against_entry(result, entry)
    result_checks.check_against_dataset(result, split)
    root = entry.directory.parent
    entries = VerificationIndex.read(root).entries
    path = save_result(entry, result)
    verification = Verification(
        code=entry.code_digest,
        result=hash_result(path),
        dataset=result.benchmark.fingerprint,
        on=datetime.now(UTC).date(),
        release=get_version("conceptbench"),
        hardware=result.run.hardware,
    )
    by_file = entries.get(entry.name, {}) | {path.name: verification}
    entries[entry.name] = {file.name: by_file[file.name] for file in entry.result_paths if file.name in by_file}
    with write_atomically(root / VERIFIED_FILE) as temporary_path:
        content = VerificationIndex(entries=dict(sorted(entries.items()))).model_dump_json(indent=1)
        temporary_path.write_text(content + "\n", encoding="utf-8", newline="\n")


def _describe_changes(submitted: Result, recomputed: Result) -> str:
    """Describe how `recomputed` differs from `submitted`: the metric that changed most, and the contamination level."""
    sentences = ["The recomputed result is stored."]
    before, after = submitted.flat(), recomputed.flat()
    differences = {name: abs(after[name] - before[name]) for name in after if name in before}
    if any(differences.values()):
        name = max(differences, key=differences.__getitem__)
        sentences.append(f"{name} is {after[name]:.2%}; submitted {before[name]:.2%}.")
    level, submitted_level = recomputed.contamination.level, submitted.contamination.level
    if level is not submitted_level:
        sentences.append(f"The training-data level is {level}; submitted {submitted_level}.")
    return " ".join(sentences)
