"""The Jinja environment of the pages. Everything that a template prints is escaped."""

import json

from jinja2 import Environment, PackageLoader, StrictUndefined

from benchmarks.results.contamination import ContaminationLevel
from benchmarks.results.declarations import format_declarations
from benchmarks.results.formatting import BALANCE_NOTE, format_benchmark_title, format_group_label, format_metric_title
from leaderboard import overview, published, questions, replication
from leaderboard.boards import Column
from leaderboard.runs import Section
from leaderboard.site import columns, payloads, plots


def create_environment(**template_globals: object) -> Environment:
    """Return the Jinja environment with the site's filters and helper modules, and `template_globals`."""
    environment = Environment(
        loader=PackageLoader("leaderboard.site"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    for module in (overview, published, questions, replication, payloads, plots, columns):
        environment.globals[module.__name__.rpartition(".")[2]] = module
    environment.globals.update(template_globals, Column=Column, ContaminationLevel=ContaminationLevel, Section=Section)
    environment.globals.update(BALANCE_NOTE=BALANCE_NOTE)
    environment.filters.update(
        format_percent=lambda fraction, digits=1: f"{100 * fraction:.{digits}f}",
        format_points=lambda fraction, digits=1: f"{100 * fraction:+.{digits}f}".replace("-", "−"),
        format_p_value=lambda p: "p < 0.001" if p < 0.001 else f"p = {p:.3f}",
        format_count="{:,}".format,
        count_distinct=lambda rows: len({item for row in rows for item in row}),
        format_seconds=lambda seconds: f"{seconds:,.{int(seconds < 10)}f}",
        format_setting=lambda value: value if isinstance(value, str) else json.dumps(value),
        format_metric_title=format_metric_title,
        format_group_label=format_group_label,
        format_declarations=format_declarations,
        format_benchmark_title=format_benchmark_title,
    )
    return environment
