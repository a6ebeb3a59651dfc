"""`aro-relation`: "the horse is eating the grass" against "the grass is eating the horse"."""

from pathlib import Path

from datasets_build.builders.aro import crops, sources
from datasets_build.builders.listed import Table, illustrated
from datasets_build.builders.upstream import read_packaged_lines
from datasets_build.schema import Draft
from datasets_build.schema.manifest import DatasetInfo, TaskType

INFO = DatasetInfo(
    name="aro-relation",
    version="1.0.0",
    shape=TaskType.CHOOSE_CAPTION,
    description="ARO's VG-Relation: a crop of a photograph, a caption, and the same caption with the two sides of "
    "its relation exchanged. Papers report the mean over relations, without the symmetric and the rare ones.",
    licence=crops.LICENCE,
    citation=crops.CITATION,
    republish="everything",
    macro_excludes=tuple(read_packaged_lines(__file__, "excluded_relations.txt")),
)


def build(source: Path | None, work: Path) -> Draft:
    """Build `aro-relation` from the files in `source`, or download them into `work`."""
    return illustrated(read_table(source, work))


def read_table(source: Path | None, work_dir: Path) -> Table:
    """Read the table of `aro-relation` from `source`, or download it into `work_dir`."""
    return crops.read_table(INFO, sources.RELATION_TABLE, source, work_dir)
