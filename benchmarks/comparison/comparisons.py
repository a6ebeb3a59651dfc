"""Compares each set of comparable results: their estimates, and their paired differences from a baseline.

The field names of the records are the keys of `compare --format json`, in which a paired difference is a `gap`.
"""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field, SerializeAsAny

from benchmarks.comparison.grouping import LabelledResult, build_tables, group_runs_by_label
from benchmarks.comparison.pairing import (
    PairedDifference,
    align_results,
    compute_baseline_differences,
)
from benchmarks.comparison.seeds import average_estimates
from benchmarks.estimates import Estimate, Summary
from benchmarks.observations import ObservationCache, get_tie_metric
from benchmarks.results.contamination import Contamination, ContaminationLevel
from benchmarks.results.result import Result
from benchmarks.results.schema import BenchmarkRecord
from benchmarks.summary import get_headline_metrics, summarize
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.log import logger
from datasets_build.utils.record import Record


class ResultEstimates(Record):
    """One model's estimates, by metric. Those of several seeds are `SeedEstimate`s."""

    metrics: dict[str, SerializeAsAny[Estimate]]
    filtered_mean: dict[str, SerializeAsAny[Estimate]]
    by_type: dict[str, dict[str, SerializeAsAny[Estimate]]]


class ComparisonRow(ResultEstimates):
    """One model in a comparison. The inherited estimates count a tie as wrong. The baseline has no differences."""

    label: str
    seeds: int  # the run count
    contamination: Contamination
    leak: str | None
    trained_on_train_split: bool
    tie_adjusted: ResultEstimates  # expected values under random tie-breaking, from which differences are computed
    gaps: dict[str, PairedDifference]  # by metric
    lower_bounds: dict[str, float]  # of `gaps`: one-sided 95%, not corrected for multiple tests
    filtered_gap: PairedDifference | None  # in the first tested metric
    type_gaps: dict[str, PairedDifference]  # in the first tested metric, by type


class Comparison(Record):
    """Results with one comparison key, with the baseline first."""

    benchmark: BenchmarkRecord
    n: int  # the count of dataset rows that every result scored
    rows_left_out: int  # the count of those that only some scored
    type_rows: dict[str, int]
    tested: list[str]  # metric names
    missing_metrics: list[str]  # requested, but not tested because a result lacks them
    chance: dict[str, float]  # by metric
    type_chance: dict[str, float]  # in the first tested metric
    # In a design with row weights, the groups that they cannot balance: "all rows" or types.
    unweighted_groups: list[str] = Field(default=[], exclude_if=lambda value: not value)
    baseline: str
    lines: list[ComparisonRow]


def compare_results(results: Sequence[Result], metrics: Sequence[str] = ()) -> list[Comparison]:
    """Compare each comparable set of `results` with the model of the first result, on `metrics`."""
    return compare_tables(build_tables(results), metrics)


def compare_tables(tables: Sequence[Sequence[LabelledResult]], metrics: Sequence[str] = ()) -> list[Comparison]:
    """Compare each of `tables` on those of `metrics` that it has, or else on its headline metrics.

    The baseline is a table's first model. Every value is recomputed from the per-row scores.
    """
    comparisons = [_build_comparison(table, metrics) for table in tables]
    for metric in dict.fromkeys(metrics):
        _check_metric_is_tested(metric, comparisons)
    return comparisons


def _check_metric_is_tested(metric: str, comparisons: Sequence[Comparison]) -> None:
    """Raise `InvalidArgumentError` if none of `comparisons` tests `metric`, and warn if only some do."""
    untested = [comparison for comparison in comparisons if metric in comparison.missing_metrics]
    benchmark_names = ", ".join(dict.fromkeys(comparison.benchmark.name for comparison in untested))
    if len(untested) == len(comparisons):
        available = dict.fromkeys(name for comparison in comparisons for name in _list_shared_metrics(comparison.lines))
        raise InvalidArgumentError(
            f"The results on {benchmark_names} do not all have {metric!r}. They have: {', '.join(available)}."
        )
    if untested:
        logger.warning(f"--metric {metric} is not tested on {benchmark_names}: not every result there has it.")


def _list_shared_metrics(estimate_sets: Sequence[ResultEstimates]) -> list[str]:
    """Return the names of the metrics that all of `estimate_sets` have."""
    return [name for name in estimate_sets[0].metrics if all(name in other.metrics for other in estimate_sets)]


def _collect_estimates(summary: Summary, tie_adjusted: Summary, tie_metric: str | None) -> ResultEstimates:
    """Return the estimates of `summary`, with the accuracy of `tie_adjusted` under the name `tie_metric`."""

    def add_tie_metric(metrics: dict[str, Estimate], adjusted: dict[str, Estimate]) -> dict[str, Estimate]:
        """Return `metrics` with the accuracy in `adjusted`, if there is a `tie_metric`."""
        return metrics | {tie_metric: adjusted["accuracy"]} if tie_metric else metrics

    filtered_mean = {}
    if summary.filtered_mean and tie_adjusted.filtered_mean:
        filtered_mean = add_tie_metric(summary.filtered_mean.metrics, tie_adjusted.filtered_mean.metrics)
    return ResultEstimates(
        metrics=add_tie_metric(summary.metrics, tie_adjusted.metrics),
        filtered_mean=filtered_mean,
        by_type={
            name: add_tie_metric(group.metrics, tie_adjusted.by_type[name].metrics)
            for name, group in summary.by_type.items()
        },
    )


def _average_runs(runs: Sequence[ResultEstimates]) -> ResultEstimates:
    """Return the mean over `runs` of each estimate, or the estimates of a single run."""
    if len(runs) == 1:
        return runs[0]
    return ResultEstimates(
        metrics=average_estimates([run.metrics for run in runs]),
        filtered_mean=average_estimates([run.filtered_mean for run in runs]),
        by_type={name: average_estimates([run.by_type[name] for run in runs]) for name in runs[0].by_type},
    )


def _find_most_contaminated(results: Sequence[Result]) -> Result:
    """Return the one of `results` whose training-data level is the most severe."""
    return max(results, key=lambda result: list(ContaminationLevel).index(result.contamination.level))


def _build_comparison(entries: Sequence[LabelledResult], metrics: Sequence[str]) -> Comparison:
    """Summarize `entries`, which have the same rows, and test each against the first on the requested `metrics`."""
    baseline = entries[0].predictions
    prediction_sets = [replace(entry.predictions, rules=baseline.rules) for entry in entries]
    cache = ObservationCache()
    summaries = [summarize(predictions, cache=cache) for predictions in prediction_sets]
    adjusted = [summarize(predictions, tie_adjusted=True, cache=cache) for predictions in prediction_sets]

    # The tie metric is an alias of the tie-adjusted accuracy. Every result gets it if one has ties or it is requested.
    tie_metric = None if baseline.task_type is TaskType.RETRIEVE else get_tie_metric(baseline)
    if tie_metric not in metrics and not any(summary.ties for summary in summaries):
        tie_metric = None
    estimate_sets = [_collect_estimates(*pair, tie_metric) for pair in zip(summaries, adjusted, strict=True)]
    tested = [name for name in dict.fromkeys(metrics) if name in _list_shared_metrics(estimate_sets)]
    tested = tested or get_headline_metrics(baseline.task_type)
    paired_names = ["accuracy" if name == tie_metric else name for name in tested]

    # Holm's correction has two families: the tested metrics with the filtered mean, and the types.
    aligned = align_results(prediction_sets, paired_names, cache)
    overall_metrics = aligned.metrics[: len(tested)] + ([aligned.filtered_mean] if aligned.filtered_mean else [])
    type_metrics = aligned.metrics[len(tested) :]
    groups = list(group_runs_by_label(entries).values())
    overall_differences = compute_baseline_differences(groups, overall_metrics)
    type_differences = compute_baseline_differences(groups, type_metrics)
    differences_by_metric = dict(zip(tested, overall_differences, strict=False))
    differences_by_type = dict(zip((str(metric.type) for metric in type_metrics), type_differences, strict=True))
    adjusted_sets = [_collect_estimates(summary, summary, tie_metric) for summary in adjusted]

    def build_row(index: int, runs: list[int]) -> ComparisonRow:
        """Return the row at `index`, of the model whose runs are at the indices `runs` of `entries`."""
        results = [entries[run].result for run in runs]
        most_contaminated = _find_most_contaminated(results)
        metric_by_name = dict(zip(tested, overall_metrics, strict=False)) if index else {}
        return ComparisonRow(
            **dict(_average_runs([estimate_sets[run] for run in runs])),
            label=entries[runs[0]].label,
            seeds=len(runs),
            contamination=most_contaminated.contamination,
            leak=most_contaminated.leak,
            trained_on_train_split=any(result.trained_on_train_split for result in results),
            tie_adjusted=_average_runs([adjusted_sets[run] for run in runs]),
            gaps={name: differences[index] for name, differences in differences_by_metric.items() if index},
            lower_bounds={name: metric.compute_lower_bound(runs, groups[0]) for name, metric in metric_by_name.items()},
            filtered_gap=overall_differences[-1].get(index) if aligned.filtered_mean else None,
            type_gaps={name: differences[index] for name, differences in differences_by_type.items() if index},
        )

    rows = [build_row(index, runs) for index, runs in enumerate(groups)]
    summary = summaries[0]
    first_metric = paired_names[0]
    all_row_ids = {row_id for entry in entries for row_id in entry.result.evidence.rows.id}
    return Comparison(
        benchmark=entries[0].result.benchmark,
        n=summary.n,
        rows_left_out=len(all_row_ids) - summary.n,
        type_rows={name: group.n for name, group in summary.by_type.items()},
        tested=tested,
        missing_metrics=[name for name in dict.fromkeys(metrics) if name not in tested],
        chance=summary.chance | ({tie_metric: summary.chance["accuracy"]} if tie_metric else {}),
        type_chance={
            name: group.chance[first_metric] for name, group in summary.by_type.items() if first_metric in group.chance
        },
        unweighted_groups=[
            name for name, group in [("all rows", summary), *summary.by_type.items()] if group.balanced is False
        ],
        baseline=rows[0].label,
        lines=rows,
    )
