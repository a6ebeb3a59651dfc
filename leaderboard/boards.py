"""Groups results into boards. The results of one board scored exactly the same rows, so none affects another."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from benchmarks.comparison.grouping import get_comparison_key
from benchmarks.comparison.model_identity import make_distinct_labels
from benchmarks.comparison.pairing import AlignedResults, align_results
from benchmarks.estimates import Estimate, GroupSummary, Summary
from benchmarks.results.formatting import format_benchmark_title, format_metric_title
from benchmarks.results.result import Result
from benchmarks.results.schema import BenchmarkRecord
from benchmarks.summary import get_headline_metrics, summarize
from datasets_build.audit.role_rules import RULES, get_rule_credits
from datasets_build.builders import BUILDERS, get_built_in
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.equality_cache import EqualityCache
from datasets_build.utils.hashing import hash_json
from leaderboard.ranking import LeaderboardEntry, RankedEntry, Ranking, estimate_mean, rank_entries
from leaderboard.runs import Run, slugify

TRIPLET_TYPES = ("subject", "verb", "object")
MAX_TYPES = 7  # row types that a page shows side by side; ARO has hundreds
MIN_TYPE_ROWS = 10  # a smaller type gets no column, because its interval covers most of the scale


@dataclass(frozen=True)
class Column:
    """A table column: one metric on all rows, on the rows of one `type` or `breakdown`, or as the filtered mean."""

    metric: str
    type: str | None = None
    filtered: bool = False
    breakdown: tuple[str, str] | None = None  # a column of a paired design, and one of its values

    @property
    def title(self) -> str:
        if self.breakdown:
            return " = ".join(self.breakdown)
        return "filtered mean" if self.filtered else self.type or format_metric_title(self.metric)

    def get_group(self, summary: Summary) -> GroupSummary | None:
        """Return the part of `summary` that covers this column's rows, or `None` if it has none."""
        if self.filtered:
            return summary.filtered_mean
        if self.breakdown:
            column, label = self.breakdown
            return summary.breakdowns.get(column, {}).get(label)
        return summary if self.type is None else summary.by_type.get(self.type)

    def get_estimate(self, summary: Summary) -> Estimate | None:
        """Return this column's value and interval in `summary`, or `None` if it has none."""
        group = self.get_group(summary)
        return group.metrics.get(self.metric) if group else None

    def get_chance(self, summary: Summary) -> float | None:
        """Return this column's chance level in `summary`, or `None` if it has none."""
        group = self.get_group(summary)
        return group.chance.get(self.metric) if group else None


@dataclass(frozen=True)
class RowSelection:
    """The board that a board's rows were selected from, and a title such as "verb rows"."""

    parent: Board
    title: str


@dataclass(frozen=True, eq=False)
class Board:
    """The results on one set of rows of one benchmark."""

    slug: str
    entries: list[LeaderboardEntry]  # verified entries first
    is_main: bool  # each dataset has one main board for each protocol, which the overviews show
    selection: RowSelection | None = None  # set by `select_rows`

    @property
    def reference(self) -> Result:
        """The result that defines the board's rows, their order and the chance levels."""
        return self.entries[0].run.result

    @property
    def benchmark(self) -> BenchmarkRecord:
        return self.reference.benchmark

    @property
    def title(self) -> str:
        """The benchmark's name, version and split, and the selected rows if they are not all."""
        return format_benchmark_title(self.benchmark) + (f", {self.selection.title}" if self.selection else "")

    @property
    def is_multiple_choice(self) -> bool:
        return self.benchmark.protocol == "multiple-choice"

    @property
    def caveat(self) -> str:
        """The dataset's caveat in the builder registry, or "" if it has none."""
        return get_built_in(self.benchmark.name).caveat

    @property
    def row_count(self) -> int:
        return self.reference.n

    @property
    def metric(self) -> str:
        """The name of the headline metric, by which entries are ranked."""
        return get_headline_metrics(self.benchmark.shape)[0]

    @cached_property
    def aligned(self) -> AlignedResults:
        """The per-row metrics of all entries, in the row order of `reference`."""
        return align_results([entry.run.result.evidence for entry in self.entries], cache=self.entries[0].run.cache)

    @cached_property
    def ranking(self) -> Ranking:
        """The ranking by the headline metric on all rows."""
        scores = [entry.run.result.metrics[self.metric] for entry in self.entries]
        ranking = rank_entries(self.entries, scores, self.aligned.metrics[0], self.reference.chance.get(self.metric))
        return replace(ranking, rule_scores=self.rule_scores)

    @property
    def ranked_entries(self) -> list[RankedEntry]:
        """All entries in display order, including those without a rank."""
        return self.ranking.entries

    def select_rows(self, title: str, predicate: Callable[[str, str | None], bool]) -> Board | None:
        """Return the board, called `title`, of the rows that satisfy `predicate(row_id, row_type)`. It has no recall.

        Returns `None` if no row does, or if the task is retrieval.
        """
        rows = self.reference.evidence.rows
        row_indices = [index for index, row in enumerate(zip(rows.id, rows.type, strict=True)) if predicate(*row)]
        if not row_indices or self.benchmark.shape is TaskType.RETRIEVE:
            return None
        selected_rows = rows.select_rows(row_indices)
        entries = []
        for entry, order in zip(self.entries, self.aligned.orders, strict=True):
            result = entry.run.result
            entry_rows = replace(selected_rows, scores=result.evidence.rows.scores[order[row_indices]])
            predictions = replace(result.evidence, rows=entry_rows, queries={}, gallery={}, source_rows=())
            summary = summarize(predictions, tie_adjusted=entry.run.is_control, cache=entry.run.cache)
            benchmark = result.benchmark.model_copy(update={"gallery": {}})
            selected = result.model_copy(update={**dict(summary), "benchmark": benchmark}).with_evidence(predictions)
            entries.append(replace(entry, run=replace(entry.run, result=selected)))
        return Board(f"{self.slug}-{slugify(title)}", entries, is_main=False, selection=RowSelection(self, title))

    @cached_property
    def row_count_by_type(self) -> dict[str, int]:
        """The number of rows of each type, with `TRIPLET_TYPES` first."""
        groups = self.reference.by_type
        return {name: groups[name].n for name in dict.fromkeys([*TRIPLET_TYPES, *groups]) if name in groups}

    @cached_property
    def largest_types(self) -> list[str]:
        """The `MAX_TYPES` largest row types of at least `MIN_TYPE_ROWS` rows, in the order of `row_count_by_type`."""
        counts = {name: count for name, count in self.row_count_by_type.items() if count >= MIN_TYPE_ROWS}
        largest = sorted(counts, key=lambda name: -counts[name])[:MAX_TYPES]
        return [name for name in counts if name in largest]

    @cached_property
    def columns(self) -> list[Column]:
        """The columns in which any entry has a value: the headline, other metrics, types, breakdowns, then recall."""
        results = [entry.run.result for entry in self.entries]
        metric_names = dict.fromkeys(name for result in results for name in result.metrics if "_ties_" not in name)
        candidates = [
            Column(self.metric),
            Column(self.metric, filtered=True),
            *(Column(name) for name in metric_names if "recall" not in name),
            *(Column(self.metric, row_type) for row_type in self.row_count_by_type),
            *(Column(self.metric, breakdown=(column, label)) for column, label, _ in self.reference.list_breakdowns()),
            *(Column(name) for name in metric_names),
        ]
        return [column for column in dict.fromkeys(candidates) if any(map(column.get_estimate, results))]

    @cached_property
    def shortcuts(self) -> dict[str, RankedEntry]:
        """For each of `largest_types`, the best verified blind control whose interval is above chance, if any."""
        controls = [entry for entry in self.ranked_entries if entry.run.is_blind and entry.run.verification]
        control_by_type = {}
        for row_type in self.largest_types:
            column = Column(self.metric, row_type)
            chance = column.get_chance(self.reference) or 1
            estimates = [(column.get_estimate(control.run.result), control) for control in controls]
            above_chance = [(score.value, control) for score, control in estimates if score and score.low > chance]
            if above_chance:
                control_by_type[row_type] = max(above_chance, key=lambda scored: scored[0])[1]
        return control_by_type

    @cached_property
    def rule_scores(self) -> dict[str, Estimate]:
        """The headline score of each of the audit's shortcut `RULES` that the rows' design labels decide."""
        labels_by_column = self.reference.evidence.get_design_columns()
        score_by_rule = {}
        for rule, (column, _) in RULES.items():
            if column in labels_by_column:
                credits = get_rule_credits(rule, labels_by_column[column])
                score_by_rule[rule] = estimate_mean(credits, self.aligned.metrics[0])
        return score_by_rule

    @cached_property
    def hardware(self) -> list[str]:
        """The hardware descriptions of the board's results, the most common first."""
        counts = Counter(entry.run.result.run.hardware for entry in self.entries)
        return [name for name, _ in counts.most_common()]

    @cached_property
    def digest(self) -> str:
        """A short hash of the entries, their ranks and their scores, for cache busting."""
        content = [(entry.key, entry.rank, entry.run.result.evidence.compute_digest()) for entry in self.ranked_entries]
        return hash_json(content)[:10]


def make_boards(runs: Sequence[Run]) -> list[Board]:
    """Group `runs` into one board for each set of rows, in the order of the built-in benchmarks."""
    runs_by_key: dict[Hashable, list[Run]] = defaultdict(list)
    row_set_cache = EqualityCache[Hashable]()
    for run in sorted(runs, key=lambda run: not run.verification):
        result = run.result
        row_set = _get_row_set(result, row_set_cache)
        runs_by_key[get_comparison_key(result.benchmark), result.evidence.rules.design, row_set].append(run)
    groups = sorted(runs_by_key.values(), key=_get_sort_key)
    main_keys = [(group[0].result.benchmark.name, group[0].result.benchmark.protocol) for group in groups]
    slugs = number_duplicates([_make_board_slug(group[0].result.benchmark) for group in groups], "{}-{}")
    return [
        Board(slugs[index], _make_entries(group), is_main=main_keys.index(main_keys[index]) == index)
        for index, group in enumerate(groups)
    ]


def number_duplicates(names: Sequence[str], template: str) -> list[str]:
    """Make `names` unique by formatting each repeat as `template.format(name, number)`, from number 2."""
    unique_names: dict[str, None] = {}
    for name in names:
        candidate = name
        number = 1
        while candidate in unique_names:
            number += 1
            candidate = template.format(name, number)
        unique_names[candidate] = None
    return list(unique_names)


def _get_row_set(result: Result, cache: EqualityCache[Hashable]) -> Hashable:
    """Return a key of the rows and queries of `result` that ignores their order.

    `cache` memoizes it by the ordered columns, which most results of a benchmark share.
    """
    rows = result.evidence.rows
    is_retrieval = result.benchmark.shape is TaskType.RETRIEVE
    query_ids = [queries.id for queries in result.evidence.queries.values()] if is_retrieval else []

    def build_row_set() -> Hashable:
        source_images, labels = map(tuple, rows.source_images), map(tuple, rows.labels)
        row_keys = frozenset(zip(rows.get_keys(), rows.type, source_images, labels, strict=True))
        return len(rows.id), row_keys, *map(frozenset, query_ids)

    return cache.get_or_compute((rows.unscored_columns, query_ids), build_row_set)


def _get_sort_key(runs: Sequence[Run]) -> tuple[object, ...]:
    """Return the sort key of the board that holds `runs`. A dataset's first board becomes its main board."""
    benchmark = runs[0].result.benchmark
    builder_index = list(BUILDERS).index(benchmark.name) if benchmark.name in BUILDERS else len(BUILDERS)
    verified_count = sum(bool(run.verification) for run in runs)
    has_official_entry = any(run.entry for run in runs)
    return (
        builder_index,
        benchmark.name,
        benchmark.protocol != "score",
        -verified_count,
        benchmark.split != "test",
        benchmark.subset,
        not has_official_entry,
        -runs[0].result.n,
        -len(runs),
    )


def _make_board_slug(benchmark: BenchmarkRecord) -> str:
    """Return the URL path segment of the board of `benchmark`."""
    subset = "subset" if benchmark.subset else ""
    sample = f"{benchmark.limit} seed {benchmark.seed}" if benchmark.limit else ""
    protocol = "" if benchmark.protocol == "score" else benchmark.protocol
    return slugify(f"{benchmark.name} {benchmark.version} {benchmark.split} {subset} {sample} {protocol}")


def _make_entries(runs: Sequence[Run]) -> list[LeaderboardEntry]:
    """Give each of `runs` a key and a label that are unique in the board."""
    run_count_by_page = Counter(run.page for run in runs if run.entry)
    details = make_distinct_labels([run.result for run in runs])
    titles = [
        f"{run.title} ({detail})" if run_count_by_page[run.page] > 1 else run.title
        for run, detail in zip(runs, details, strict=True)
    ]
    keys = number_duplicates([run.page for run in runs], "{}-{}")
    labels = number_duplicates(titles, "{} ({})")
    return [LeaderboardEntry(run, keys[index], labels[index], index) for index, run in enumerate(runs)]
