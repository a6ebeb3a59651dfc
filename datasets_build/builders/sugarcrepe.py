"""SugarCrepe: all seven types in one dataset."""

from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from datasets_build.builders import coco_images
from datasets_build.builders.listed import AnnotationRow, Table, illustrated
from datasets_build.builders.upstream import read_json, resolve_json_tables
from datasets_build.schema import Draft
from datasets_build.schema.manifest import DatasetInfo, TaskType

URL = "https://raw.githubusercontent.com/RAIVNLab/sugar-crepe/0047054b243992f0fad63d6f64f7544862daf846/data"
TYPES = ("add_att", "add_obj", "replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
ROWS_DIGEST = "a527bf52ebf7711720b5f7f8fade4ace91ebad1c5ee0585f8b8d608275053006"
FULL_ROW_COUNT = 7_511
INFO = DatasetInfo(
    name="sugarcrepe",
    version="1.0.0",
    shape=TaskType.CHOOSE_CAPTION,
    description="SugarCrepe: a COCO photograph, its caption, and one with something added, replaced or swapped.",
    licence=f"Table: MIT. {coco_images.LICENCE}",
    citation="Hsieh et al. 2023, SugarCrepe: Fixing Hackable Benchmarks for Vision-Language Compositionality. "
    f"Photographs: {coco_images.CITATION}",
    republish="annotations",
)


class UpstreamRecord(BaseModel):
    filename: str
    caption: str
    negative_caption: str


def build(source: Path | None, work: Path) -> Draft:
    """Build `sugarcrepe` from the files in `source`, or download them into `work`."""
    return illustrated(read_table(source, work))


def read_table(source: Path | None, work_dir: Path) -> Table:
    """Read the table of each type from `source`, or download the tables into `work_dir`."""
    urls = {f"{row_type}.json": f"{URL}/{row_type}.json" for row_type in TYPES}
    paths, sources = resolve_json_tables(urls, ["sugarcrepe", "data", "."], source, work_dir)
    rows = []
    for file_name, path in paths.items():
        row_type = file_name.removesuffix(".json")
        for key, record in read_json(path, TypeAdapter(dict[str, UpstreamRecord])).items():
            row_id = f"{row_type}-{key}"  # upstream ids repeat across files
            captions = record.caption, record.negative_caption
            image = f"val2017/{record.filename}"
            extra = coco_images.make_url_column(image)
            rows.append(AnnotationRow(row_id, captions, image, row_type, extra))
    return Table(INFO, rows, coco_images.make_resolver(source, work_dir), sources, FULL_ROW_COUNT, ROWS_DIGEST)
