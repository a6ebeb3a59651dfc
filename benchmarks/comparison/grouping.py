"""Groups results into comparable sets, restricts each set to its shared rows, and labels its models."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from benchmarks.comparison.model_identity import get_weights_hash, make_distinct_labels
from benchmarks.comparison.pairing import (
    IncomparableResultsError,
    restrict_to_shared_rows,
)
from benchmarks.comparison.renaming import map_labels
from benchmarks.predictions import Predictions
from benchmarks.results.formatting import make_distinct_titles
from benchmarks.results.result import Result
from benchmarks.results.schema import BenchmarkRecord
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.hashing import hash_json
from datasets_build.utils.log import logger


@dataclass(frozen=True)
class LabelledResult:
    """A result in a table. Those with equal labels are the seeds of one method."""

    label: str
    result: Result
    predictions: Predictions  # restricted to the rows that all results in its table share


def get_comparison_key(benchmark: BenchmarkRecord) -> tuple[object, ...]:
    """Return the grouping key of `benchmark`. Only results with equal keys are ranked together.

    Retrieval and classification scores depend on every candidate, so their key includes the fingerprint.
    """
    fingerprint = benchmark.fingerprint if benchmark.shape in (TaskType.RETRIEVE, TaskType.CLASSIFY) else None
    identity = benchmark.name, benchmark.version, benchmark.split, benchmark.shape, benchmark.protocol
    return *identity, benchmark.subset, benchmark.limit, benchmark.seed, fingerprint


def build_tables(
    results: Sequence[Result], baseline: str | None = None, renames: Sequence[str] = (), group_seeds: bool = False
) -> list[list[LabelledResult]]:
    """Label `results`, and partition them into comparable sets. `map_labels` documents `renames` and `group_seeds`.

    A table starts with the model whose label is `baseline`, by default that of the first result, if it has that model.
    """
    results = _deduplicate_results(results)
    groups = defaultdict(list)
    for label, result in zip(make_distinct_labels(results), results, strict=True):
        groups[get_comparison_key(result.benchmark)].append(LabelledResult(label, result, result.evidence))
    tables = _number_duplicate_labels([table for group in groups.values() for table in _split_into_tables(group)])
    names = map_labels([entry.label for table in tables for entry in table], renames, group_seeds)
    for table in tables:
        _check_shared_names(table, names, group_seeds)
    tables = [[replace(entry, label=names[entry.label]) for entry in table] for table in tables]
    if group_seeds:
        for name in dict.fromkeys(names.values()):
            logger.info(f"The runs of {name}: {'; '.join(label for label in names if names[label] == name)}")

    baseline_name = tables[0][0].label if baseline is None else _find_baseline_name(baseline, names)
    tables = [sorted(table, key=lambda entry: entry.label != baseline_name) for table in tables]
    # The first table determines the baseline of the matrix.
    first_index = next(index for index, table in enumerate(tables) if table[0].label == baseline_name)
    return [tables.pop(first_index), *tables]


def _find_baseline_name(baseline: str, name_by_label: Mapping[str, str]) -> str:
    """Return the name in tables of `baseline`, which is such a name or a label before renaming."""
    if baseline in name_by_label.values():
        return baseline
    if baseline in name_by_label:
        return name_by_label[baseline]
    names = ", ".join(map(repr, dict.fromkeys(name_by_label.values())))
    raise InvalidArgumentError(f"--baseline is {baseline!r}; expected the path of one result, or one of: {names}.")


def _check_shared_names(table: Sequence[LabelledResult], name_by_label: Mapping[str, str], group_seeds: bool) -> None:
    """Raise if entries of `table` share a name, unless `group_seeds` is set and they record the same training."""
    entries_by_name = defaultdict(list)
    for entry in table:
        entries_by_name[name_by_label[entry.label]].append(entry)
    for name, entries in entries_by_name.items():
        labels = ", ".join(repr(entry.label) for entry in entries)
        if len(entries) > 1 and not group_seeds:
            raise InvalidArgumentError(f"--rename calls {labels} all {name!r}. If they are seeds, add --group-seeds.")
        trainings = [entry.result.adapter.training for entry in entries]
        if len({(training.recipe, training.fingerprint) for training in trainings if training}) > 1:
            raise InvalidArgumentError(
                f"--group-seeds: {labels} differ in their recipe or training data. Separate them with --rename."
            )


def group_runs_by_label(table: Sequence[LabelledResult]) -> dict[str, list[int]]:
    """Return the indices in `table` of each model's runs, with the models in order of first occurrence."""
    indices_by_label = defaultdict(list)
    for index, entry in enumerate(table):
        indices_by_label[entry.label].append(index)
    return dict(indices_by_label)


def make_table_titles(tables: Sequence[Sequence[LabelledResult]]) -> list[str]:
    """Return a distinct title for each of `tables`."""
    return make_distinct_titles([table[0].result.benchmark for table in tables])


def _deduplicate_results(results: Sequence[Result]) -> list[Result]:
    """Keep one of `results` for each model and set of predictions: one that reports a leak, or else the latest.

    It takes the position of the first duplicate.
    """
    result_by_key: dict[object, Result] = {}
    for result in results:
        model_hash = hash_json(result.label, result.adapter.config, get_weights_hash(result), result.run.precision)
        benchmark = result.benchmark
        key = get_comparison_key(benchmark), benchmark.fingerprint, model_hash, result.evidence.compute_digest()
        previous = result_by_key.get(key, result)
        result_by_key[key] = max(previous, result, key=lambda candidate: (bool(candidate.leak), candidate.run.finished))
    return list(result_by_key.values())


def _split_into_tables(entries: Sequence[LabelledResult]) -> Iterator[list[LabelledResult]]:
    """Yield `entries` restricted to their shared rows or, if they cannot be paired, one table per dataset build."""
    try:
        restricted = restrict_to_shared_rows([entry.predictions for entry in entries])
    except IncomparableResultsError:
        entries_by_fingerprint = defaultdict(list)
        for entry in entries:
            entries_by_fingerprint[entry.result.benchmark.fingerprint].append(entry)
        groups = list(entries_by_fingerprint.values())
        if len(groups) == 1:
            groups = [[entry] for entry in entries]
        for group in groups:
            yield from _split_into_tables(group)
    else:
        yield [replace(entry, predictions=predictions) for entry, predictions in zip(entries, restricted, strict=True)]


def _number_duplicate_labels(tables: Sequence[Sequence[LabelledResult]]) -> list[list[LabelledResult]]:
    """Number the labels that repeat within one of `tables`, so that a label denotes one model in every table.

    If a user's adapter with no recorded weights gave two sets of predictions, each run counts as a separate model.
    """
    duplicate_labels = {
        label for table in tables for label, count in Counter(entry.label for entry in table).items() if count > 1
    }
    numbers_by_label: dict[str, dict[object, int]] = defaultdict(dict)

    def number_table(table: Sequence[LabelledResult]) -> Iterator[LabelledResult]:
        """Yield the entries of `table`, with a number after the label of each model but the first."""
        occurrences = Counter[object]()
        for entry in table:
            result = entry.result
            is_ambiguous = entry.label in duplicate_labels and result.adapter.code and not get_weights_hash(result)
            run_id = (result.run.id or id(result)) if is_ambiguous else None
            occurrences[entry.label, run_id] += 1
            numbers = numbers_by_label[entry.label]
            number = numbers.setdefault((run_id, occurrences[entry.label, run_id]), len(numbers) + 1)
            yield entry if number == 1 else replace(entry, label=f"{entry.label} ({number})")

    return [list(number_table(table)) for table in tables]
