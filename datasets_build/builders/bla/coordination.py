"""`bla-coordination`: which person two phrases joined by "and" belong to."""

from pathlib import Path

from datasets_build.builders.bla import tables
from datasets_build.schema import Draft

TABLE = "coordination_captions.json"
ROWS_DIGEST = "be5aea1a65f8e006cbd0a7b16bf430afad8a07bcf12e7f95cd817d709798c735"
FULL_ROW_COUNT = 654
INFO = tables.make_info("bla-coordination", "that join two phrases about a person with 'and'")


def build(source: Path | None, work: Path) -> Draft:
    """Build `bla-coordination` from the files in `source`, or download them into `work`."""
    return tables.build_from_table(INFO, TABLE, FULL_ROW_COUNT, ROWS_DIGEST, source, work)
