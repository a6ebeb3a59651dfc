"""Loads the results that a site shows: those of the official entries, and the user's local ones."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import JsonValue

from benchmarks.comparison.model_identity import make_distinct_labels
from benchmarks.observations import ObservationCache
from benchmarks.provenance import format_run_command
from benchmarks.registry import CONTROLS
from benchmarks.results.contamination import Contamination, ContaminationLevel, is_other_split
from benchmarks.results.declarations import format_declarations
from benchmarks.results.predictions_file import ColumnCache
from benchmarks.results.result import Result, find_result_files
from benchmarks.summary import get_headline_metrics, summarize
from datasets_build.utils.errors import InvalidFileError, NotFoundError
from datasets_build.utils.hashing import hash_json
from submissions._tools.entry import Status, SubmissionDirectory, Verification, load_entries, open_official_entries

WEIGHT_SETTINGS = ("backbone", "checkpoint")  # paths and names; `adapter.weights` identifies what they load


class Section(IntEnum):
    """The part of a table that a result belongs in, from the top. Only the first has ranks."""

    RANKED = 0
    ABLATION = 1
    CONTAMINATED = 2
    UNVERIFIED = 3
    CONTROL = 4


@dataclass(frozen=True)
class Caveat:
    """A label that accompanies a result's scores. `style` is its CSS class."""

    kind: Literal["status", "blind", "control", "ablation", "training", "precision"]
    text: str
    style: str = ""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Run:
    """One result. `page` names the entry's page, which lists its results on every benchmark.

    `load_runs` recomputes the metrics of `result` from its per-row scores. A control's metrics are tie-adjusted.
    """

    result: Result
    page: str
    title: str
    entry: SubmissionDirectory | None = None
    verification: Verification | None = None
    ablation_of: str | None = None  # for an ablation, the page of the entry that it varies
    cache: ObservationCache = field(default_factory=ObservationCache, repr=False)  # shared by runs loaded together

    @property
    def status(self) -> Status | Literal["local"]:
        return "verified" if self.verification else "self-reported" if self.entry else "local"

    @property
    def is_control(self) -> bool:
        return _is_control(self.result, self.entry)

    @property
    def is_blind(self) -> bool:
        """Whether it lacks the image or the caption. A bag of words has both, and lacks only the word order."""
        return self.is_control and self.adapter_name != "bag-of-words"

    @property
    def adapter_name(self) -> str:
        return self.entry.submission.adapter if self.entry and self.entry.is_built_in else self.result.adapter.name

    @cached_property
    def contamination(self) -> Contamination:
        return self.result.contamination

    @cached_property
    def section(self) -> Section:
        """The table section that the run belongs in."""
        if not self.verification:
            return Section.UNVERIFIED
        if self.is_control:
            return Section.CONTROL
        if not self.contamination.level.is_ranked:
            return Section.CONTAMINATED
        return Section.ABLATION if self.ablation_of else Section.RANKED

    @cached_property
    def caveats(self) -> list[Caveat]:
        """Short labels that must accompany the run's score wherever it is shown."""
        level = self.contamination.level
        is_fitted = any(is_other_split(source, self.result.benchmark) for source in self.result.adapter.declarations)
        precision = self.result.run.precision
        caveats = []
        if not self.verification:
            caveats.append(Caveat("status", self.status, "warn" if self.entry else "local"))
        if self.is_control:
            caveats.append(Caveat("blind", "blind control") if self.is_blind else Caveat("control", "control"))
        if self.ablation_of:
            caveats.append(Caveat("ablation", "ablation"))
        if level is ContaminationLevel.TRAIN_SPLIT or (level is ContaminationLevel.IMAGE_OVERLAP and is_fitted):
            caveats.append(Caveat("training", "trained on its train split"))
        if level not in (ContaminationLevel.CLEAN, ContaminationLevel.TRAIN_SPLIT):
            text = "training data unknown" if level is ContaminationLevel.UNKNOWN else level.value
            caveats.append(Caveat("training", text, "warn"))
        if precision not in (None, "fp32"):
            caveats.append(Caveat("precision", str(precision)))
        return caveats

    @property
    def training_data(self) -> str:
        """A description of the model's training data."""
        if self.entry:
            return self.entry.format_training_data(self.result)
        return format_declarations(self.result.adapter.declarations)

    @property
    def command(self) -> str | None:
        """The shell command that repeats the run, if there is one."""
        return format_run_command(self.result.run.command) if self.result.run.command else None

    @property
    def checkpoint(self) -> str | None:
        """The checkpoint path in the entry's settings, if there is one."""
        path = self.entry.submission.settings.get("checkpoint") if self.entry else None
        return str(path) if path else None

    @property
    def settings(self) -> Mapping[str, JsonValue]:
        """The settings in the entry's submission.toml, without `WEIGHT_SETTINGS`."""
        settings = self.entry.submission.settings if self.entry else {}
        return {name: value for name, value in settings.items() if name not in WEIGHT_SETTINGS}

    @property
    def has_checkpoint(self) -> bool:
        """Whether the checkpoint that its command names is in the repository that holds the entry."""
        if not (self.entry and self.checkpoint):
            return False
        root = self.entry.directory.resolve().parents[1]
        path = (root / self.checkpoint).resolve()
        return path.is_relative_to(root) and path.is_file()


def slugify(text: str) -> str:
    """Convert `text` to a name that is safe in a URL and as a file name on every system."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:80].strip("-") or "unnamed"


def load_runs(result_paths: Sequence[Path] = (), root: Path | None = None) -> list[Run]:
    """Load the results of every entry in `root` (default: the official ones), then the local `result_paths`."""
    if root and not root.is_dir():
        raise NotFoundError(f"--entries {root} is not a directory. Give a directory like submissions/.")
    loader = _ResultLoader()
    runs = []
    entry_paths = set()
    with nullcontext(root) if root else open_official_entries() as entries_root:
        for entry in load_entries(entries_root):
            slug = slugify(entry.name)
            page = slug if slug == entry.name else f"{slug}-{hash_json(entry.name)[:6]}"
            for path in entry.result_paths:
                entry_paths.add(path.resolve())
                result = entry.apply_declarations(loader.load_result(path, entry))
                runs.append(Run(result, page, entry.submission.title, entry, entry.get_verification(path)))
    runs = _mark_ablations(runs) + _load_local_runs(result_paths, entry_paths, loader)
    return [replace(run, cache=loader.observation_cache) for run in runs]


def _load_local_runs(result_paths: Sequence[Path], excluded_paths: set[Path], loader: _ResultLoader) -> list[Run]:
    """Load the results in or under `result_paths`, except `excluded_paths`. Copies of one result count once."""
    result_by_digest: dict[str, Result] = {}
    for result_path in result_paths:
        files = find_result_files(result_path)
        if not files:
            raise NotFoundError(f"{result_path} has no results. `conceptbench run --out {result_path}` writes some.")
        for path in files:
            if path.resolve() not in excluded_paths:
                result = loader.load_result(path)
                digest = hash_json(_hash_model(result), result.benchmark.model_dump(), result.evidence.compute_digest())
                result_by_digest[digest] = result
    results = list(result_by_digest.values())
    return [
        Run(result, f"local-{slugify(result.label)}-{_hash_model(result)[:6]}", title)
        for result, title in zip(results, make_distinct_labels(results), strict=True)
    ]


def _mark_ablations(runs: Sequence[Run]) -> list[Run]:
    """Set `ablation_of` on `runs` that only add settings to a verified run of one built-in model and protocol."""
    runs_by_model: dict[tuple[str, str | None, str], list[Run]] = defaultdict(list)
    for run in runs:
        if run.entry and run.entry.is_built_in and not run.is_control:
            weights = run.result.adapter.weights or run.result.adapter.backbone
            runs_by_model[run.adapter_name, weights, run.result.benchmark.protocol].append(run)
    base_page_by_run = {}
    for variants in runs_by_model.values():
        settings = {run: {(name, str(value).lower()) for name, value in run.settings.items()} for run in variants}
        verified = sorted((run for run in variants if run.verification), key=lambda run: len(run.settings))
        for run in variants:
            base_page_by_run[run] = next((base.page for base in verified if settings[base] < settings[run]), None)
    return [replace(run, ablation_of=base_page_by_run.get(run)) for run in runs]


def _is_control(result: Result, entry: SubmissionDirectory | None) -> bool:
    """Return whether `result` is from a control, as declared by `entry` or, without one, by its built-in adapter."""
    if entry:
        return entry.submission.control
    adapter = result.adapter
    return adapter.name in CONTROLS and not adapter.named and adapter.code is None


def _hash_model(result: Result) -> str:
    """Return a hash that is equal for one model's results on different benchmarks."""
    return hash_json(result.adapter.get_identity(), result.run.precision)


class _ResultLoader:
    """Loads results. Those with equal rows share one copy of the ids, hashes and cluster structure."""

    def __init__(self) -> None:
        self.observation_cache = ObservationCache()
        self._column_cache = ColumnCache()

    def load_result(self, path: Path, entry: SubmissionDirectory | None = None) -> Result:
        """Read the result at `path`, and replace its stored metrics with those that its per-row scores give."""
        result = Result.load(path, cache=self._column_cache)
        summary = summarize(result.evidence, tie_adjusted=_is_control(result, entry), cache=self.observation_cache)
        if missing := [name for name in get_headline_metrics(result.benchmark.shape) if name not in summary.metrics]:
            raise InvalidFileError(f"{path} has no {missing[0]}, so it cannot be ranked. Run the benchmark again.")
        return result.model_copy(update=dict(summary))
