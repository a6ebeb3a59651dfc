"""Compares measured values with those that the papers report."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from benchmarks.comparison.pairing import align_results, restrict_to_shared_rows
from benchmarks.estimates import Estimate
from benchmarks.metrics.stats import Difference
from benchmarks.results.contamination import ContaminationLevel
from benchmarks.results.result import Result
from leaderboard.boards import Board, Column
from leaderboard.experiments import Experiment
from leaderboard.overview import is_subset
from leaderboard.reported import ReportedTable, ReportedValue, load_reported_values

type ResultsByExperiment = Mapping[Experiment, Result]

GAIN_TABLES = {("relationclip", 2), ("relationclip", 3)}
NOT_COMPARABLE = {("relationclip", 6)}  # its training pairs are unpublished, and its baselines contradict Table 2


@dataclass(frozen=True)
class ReplicationCheck:
    """A reported value or gain, and the measurement of it."""

    source: ReportedValue
    reported: float  # `source.value`, or its gain over the backbone
    measured: Estimate | Difference | None
    level: ContaminationLevel | None = None  # of the measured result

    @property
    def model_label(self) -> str:
        source = self.source
        return f"{source.adapter} {source.backbone}" + (f" ({source.setting})" if source.setting else "")

    @property
    def column_title(self) -> str:
        return Column(self.source.metric, self.source.type).title

    @property
    def is_comparable(self) -> bool:
        return (self.source.paper, self.source.table) not in NOT_COMPARABLE

    @property
    def is_mismatch(self) -> bool:
        """Whether the reported value is comparable and lies outside the measured interval."""
        if self.measured is None or not self.is_comparable:
            return False
        return not self.measured.low <= self.reported <= self.measured.high

    @property
    def verdict(self) -> str:
        """A phrase that says how the measured interval relates to the reported value."""
        if self.measured is None:
            return "not run"
        if self.is_mismatch:
            return "measured higher" if self.reported < self.measured.low else "measured lower"
        return "within the interval" if self.is_comparable else "not comparable"


def select_comparable(results: Iterable[tuple[Experiment, Result]]) -> dict[Experiment, Result]:
    """Return the `results` that are comparable with a paper's: pair scores of a full test split, not contaminated."""
    return {
        experiment: result
        for experiment, result in results
        if (result.benchmark.split, result.benchmark.protocol) == ("test", "score")
        and not (result.benchmark.subset or result.benchmark.limit)
        and result.contamination.level.is_ranked
    }


def get_verified_results(boards: Sequence[Board]) -> dict[Experiment, Result]:
    """Return the comparable results of the verified built-in entries in `boards`."""
    runs = (entry.run for board in boards if board.is_main and not is_subset(board) for entry in board.entries)
    verified_runs = (run for run in runs if run.verification and run.entry and run.entry.is_built_in)
    return select_comparable((Experiment.from_run(run), run.result) for run in verified_runs)


def check_reported_values(table: ReportedTable, results: ResultsByExperiment) -> list[ReplicationCheck]:
    """Pair each value of `table` with its estimate in `results`, or with `None` if it was not run."""
    checks = []
    for reported in table.values:
        result = results.get(Experiment.from_reported(reported))
        estimate = Column(reported.metric, reported.type).get_estimate(result) if result else None
        level = result.contamination.level if result else None
        checks.append(ReplicationCheck(reported, reported.value, estimate, level))
    return checks


def check_reported_gains(results: ResultsByExperiment) -> list[ReplicationCheck]:
    """Pair RelationCLIP's reported gain over each backbone with the measured gain, where `results` has both runs."""
    reported_by_experiment = {
        Experiment.from_reported(reported): reported
        for reported in load_reported_values()
        if (reported.paper, reported.table) in GAIN_TABLES
    }
    checks = []
    for experiment, reported in reported_by_experiment.items():
        if experiment != experiment.base and {experiment, experiment.base} <= results.keys():
            result = results[experiment]
            aligned = align_results(restrict_to_shared_rows([result.evidence, results[experiment.base].evidence]))
            reported_gain = reported.value - reported_by_experiment[experiment.base].value
            measured_gain = aligned.metrics[0].compute_difference(0, 1)
            checks.append(ReplicationCheck(reported, reported_gain, measured_gain, result.contamination.level))
    return checks
