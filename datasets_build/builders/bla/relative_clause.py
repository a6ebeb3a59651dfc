"""`bla-relative-clause`: which person a clause with "who" belongs to."""

from pathlib import Path

from datasets_build.builders.bla import tables
from datasets_build.schema import Draft

TABLE = "relative_clause_captions.json"
ROWS_DIGEST = "50c7bf6b37b07142cd2aa58b3d40c88df3cae130cf3fd69d2175fef67388206a"
FULL_ROW_COUNT = 672
INFO = tables.make_info("bla-relative-clause", "with a relative clause about a person")


def build(source: Path | None, work: Path) -> Draft:
    """Build `bla-relative-clause` from the files in `source`, or download them into `work`."""
    return tables.build_from_table(INFO, TABLE, FULL_ROW_COUNT, ROWS_DIGEST, source, work)
