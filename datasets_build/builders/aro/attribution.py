"""`aro-attribution`: "the red door and the old wall" against "the old door and the red wall"."""

from pathlib import Path

from datasets_build.builders.aro import crops, sources
from datasets_build.builders.listed import Table, illustrated
from datasets_build.schema import Draft
from datasets_build.schema.manifest import DatasetInfo, TaskType

INFO = DatasetInfo(
    name="aro-attribution",
    version="1.0.0",
    shape=TaskType.CHOOSE_CAPTION,
    description="ARO's VG-Attribution: a crop of a photograph, a caption, and the same caption with its two "
    "attributes exchanged. Papers report the mean over the pairs of attributes that have at least 25 rows.",
    licence=crops.LICENCE,
    citation=crops.CITATION,
    republish="everything",
    macro_min_rows=25,
)


def build(source: Path | None, work: Path) -> Draft:
    """Build `aro-attribution` from the files in `source`, or download them into `work`."""
    return illustrated(read_table(source, work))


def read_table(source: Path | None, work_dir: Path) -> Table:
    """Read the table of `aro-attribution` from `source`, or download it into `work_dir`."""
    return crops.read_table(INFO, sources.ATTRIBUTION_TABLE, source, work_dir)
