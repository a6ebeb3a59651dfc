"""`bla-active-passive`: who does it to whom, said in the active and the passive voice."""

from pathlib import Path

from datasets_build.builders.bla import tables
from datasets_build.schema import Draft

TABLE = "active_passive_captions.json"
ROWS_DIGEST = "3a163765dcea81347960917ef0f62aa9239cc7f3f8ffba5da8d11bed392c12ed"
FULL_ROW_COUNT = 613
INFO = tables.make_info("bla-active-passive", "in the active and the passive voice")


def build(source: Path | None, work: Path) -> Draft:
    """Build `bla-active-passive` from the files in `source`, or download them into `work`."""
    return tables.build_from_table(INFO, TABLE, FULL_ROW_COUNT, ROWS_DIGEST, source, work)
