"""Formats estimates, titles and the tables of one result, for the terminal and for Jupyter."""

import html
from collections.abc import Iterator, Sequence

from benchmarks.estimates import Estimate, GroupSummary
from benchmarks.predictions import DIRECTIONS
from benchmarks.results.record import ResultRecord
from benchmarks.results.schema import BenchmarkRecord
from benchmarks.tables import Block, Table, make_natural_sort_key, render_html_table, render_text_table
from datasets_build.utils.markdown import replace_control_characters

MAX_TYPE_ROWS = 24  # ARO has hundreds of types
BALANCE_NOTE = (
    "Rows are weighted so that the dataset's two levels, such as larger and smaller agents, count equally within each "
    "stratum, such as a verb. In a group marked (unweighted), no stratum has both levels, so its rows count equally "
    "and a rule that uses the level can beat chance."
)
# Applied in this order.
_METRIC_TITLE_REPLACEMENTS = {
    "_to_": "→",
    "_recall@": " R@",
    "_ties_half": ", ties as half",
    "_ties_random": ", ties at random",
    "top5": "top-5",
    "_": " ",
}


def format_estimate(estimate: Estimate | None) -> str:
    """Return `estimate` in percent with its interval, such as "61.90 [52.1, 70.8]", or "" for `None`."""
    return f"{100 * estimate.value:.2f} [{100 * estimate.low:.1f}, {100 * estimate.high:.1f}]" if estimate else ""


def format_metric_title(name: str) -> str:
    """Return the column title of the metric `name`, such as "text→image R@1" for `text_to_image_recall@1`."""
    for substring, replacement in _METRIC_TITLE_REPLACEMENTS.items():
        name = name.replace(substring, replacement)
    return name


def format_group_label(label: str, group: GroupSummary) -> str:
    """Return `label`, marked if the dataset has row weights that cannot balance `group`."""
    return f"{label} (unweighted)" if group.balanced is False else label


def format_benchmark_title(benchmark: BenchmarkRecord) -> str:
    """Return the name, version and split of `benchmark`, noting whether it is synthetic, a subset or incomplete."""
    notes = [benchmark.split, *_list_qualifiers(benchmark)]
    if benchmark.coverage is not None and benchmark.coverage < 1:
        notes.append(f"{benchmark.coverage:.1%} of the rows")
    return f"{benchmark.name} {benchmark.version} ({', '.join(notes)})"


def make_distinct_titles(benchmarks: Sequence[BenchmarkRecord]) -> list[str]:
    """Return the title of each of `benchmarks`. Duplicate titles get their sample, and then their fingerprint."""
    titles = [format_benchmark_title(benchmark) for benchmark in benchmarks]
    samples = [f"{benchmark.limit} rows, seed {benchmark.seed}" if benchmark.limit else "" for benchmark in benchmarks]
    builds = [f"build {benchmark.fingerprint[:8]}" for benchmark in benchmarks]
    return _disambiguate_titles(_disambiguate_titles(titles, samples), builds)


def make_short_titles(benchmarks: Sequence[BenchmarkRecord]) -> list[str]:
    """Return each of `benchmarks` as its name and qualifiers, or as its full title if that would be a duplicate."""
    short_titles = []
    for benchmark in benchmarks:
        notes = _list_qualifiers(benchmark)
        if benchmark.split != "test":
            notes.insert(0, benchmark.split)
        short_titles.append(f"{benchmark.name} ({', '.join(notes)})" if notes else benchmark.name)
    return [
        short_title if short_titles.count(short_title) == 1 else full_title
        for short_title, full_title in zip(short_titles, make_distinct_titles(benchmarks), strict=True)
    ]


def _list_qualifiers(benchmark: BenchmarkRecord) -> list[str]:
    """Return those of "synthetic", "subset" and "multiple choice" that apply to `benchmark`."""
    flags = {"synthetic": benchmark.synthetic, "subset": benchmark.subset}
    flags["multiple choice"] = benchmark.protocol == "multiple-choice"
    return [name for name, is_set in flags.items() if is_set]


def _disambiguate_titles(titles: Sequence[str], suffixes: Sequence[str]) -> list[str]:
    """Append to each duplicate in `titles` the corresponding entry of `suffixes`."""
    return [
        f"{title}, {suffix}" if suffix and titles.count(title) > 1 else title
        for title, suffix in zip(titles, suffixes, strict=True)
    ]


def render_result_text(result: ResultRecord, show_recall: bool = False) -> str:
    """Return `result` as plain text. On a choice benchmark, recall takes one line unless `show_recall` is set."""
    texts = (
        replace_control_characters(block) if isinstance(block, str) else render_text_table(block)
        for block in _iter_blocks(result, show_recall)
    )
    return "\n\n".join(texts) + "\n"


def render_result_html(result: ResultRecord) -> str:
    """Return `result` as HTML paragraphs and tables."""
    return "\n".join(
        f"<p>{html.escape(block)}</p>" if isinstance(block, str) else render_html_table(block)
        for block in _iter_blocks(result)
    )


def _iter_blocks(result: ResultRecord, show_recall: bool = False) -> Iterator[Block]:
    """Yield the paragraphs and tables of `result`. `show_recall` adds the recall tables of a choice benchmark."""
    heading = f"{result.label} on {format_benchmark_title(result.benchmark)}"
    yield ", ".join(filter(None, [heading, result.run.precision, result.run.device or "device not recorded"]))
    contamination = result.contamination
    warning = "" if contamination.level.is_ranked else " This result cannot be ranked."
    yield f"Training data: {contamination.level} ({contamination.reason}).{warning}"

    choice_metrics = [name for name in result.metrics if "recall" not in name]
    recall_metrics = [[name for name in result.metrics if name.startswith(direction)] for direction in DIRECTIONS]
    recall_metrics = [names for names in recall_metrics if names]
    if choice_metrics:
        yield _build_metric_table(result, choice_metrics)
    if result.balanced is not None:
        yield BALANCE_NOTE
    if show_recall or not choice_metrics:
        yield from (_build_metric_table(result, names) for names in recall_metrics)
    elif recall_metrics:
        recalls = [f"{format_metric_title(name)} {100 * result.metrics[name].value:.2f}" for name, *_ in recall_metrics]
        yield f"{', '.join(recalls)} (--recall shows all)"

    counts = {**result.counts, "tied rows": result.ties}
    counts |= {f"{direction} gallery": size for direction, size in result.benchmark.gallery.items()}
    if len(result.by_type) > MAX_TYPE_ROWS:
        counts["smaller types that only the result file shows"] = len(result.by_type) - MAX_TYPE_ROWS
    yield "; ".join(f"{format_metric_title(name)}: {count:,}" for name, count in counts.items())


def _iter_groups(result: ResultRecord) -> Iterator[tuple[str, GroupSummary]]:
    """Yield the label and summary of each table row of `result`: overall, macro averages, types and `--by` groups."""
    yield "all rows", result
    if result.filtered_mean:
        yield f"filtered mean over {result.filtered_mean.types:,} types", result.filtered_mean
    if len(result.by_type) > 1 and result.mean_over_types:
        yield "mean over types", GroupSummary(n=0, metrics=result.mean_over_types)
    largest_types = sorted(result.by_type, key=lambda name: -result.by_type[name].n)[:MAX_TYPE_ROWS]
    for name in sorted(largest_types, key=make_natural_sort_key):
        yield name, result.by_type[name]
    for column, label, group in result.list_breakdowns():
        if column != result.benchmark.by:
            yield f"{column} = {label}", group
    for label in sorted(result.by, key=make_natural_sort_key):
        yield f"{result.benchmark.by} = {label}", result.by[label]


def _build_metric_table(result: ResultRecord, metric_names: Sequence[str]) -> Table:
    """Tabulate `metric_names` for each group of `result`. Chance is a column if it varies by group, or else a row."""
    groups = list(_iter_groups(result))
    table = [["% [95% interval]", "rows", *map(format_metric_title, metric_names)]]
    for label, group in groups:
        estimates = [format_estimate(group.metrics.get(name)) for name in metric_names]
        table.append([format_group_label(label, group), f"{group.n:,}" if group.n else "", *estimates])
    first_metric = metric_names[0]
    chance_levels = [_format_chance(group, first_metric) for _, group in groups]
    if len(set(chance_levels) - {""}) > 1 and "recall" not in first_metric:
        for row, text in zip(table, ["chance", *chance_levels], strict=True):
            row.insert(3, text)  # after the first metric
    elif first_metric in result.chance:
        table.append(["chance", "", *(_format_chance(result, name) for name in metric_names)])
    return table


def _format_chance(group: GroupSummary, metric_name: str) -> str:
    """Return the chance level of `metric_name` for `group` in percent, or "" if it has none."""
    return f"{100 * group.chance[metric_name]:.2f}" if metric_name in group.chance else ""
