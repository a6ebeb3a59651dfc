"""SugarCrepe++: a caption and its paraphrase must both outscore a false caption that is lexically close to it."""

from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from datasets_build.builders import coco_images
from datasets_build.builders.listed import AnnotationRow, Table, illustrated
from datasets_build.builders.upstream import read_json, resolve_json_tables
from datasets_build.schema import Draft
from datasets_build.schema.manifest import DatasetInfo, TaskType

URL = "https://raw.githubusercontent.com/Sri-Harsha/scpp/c083bbf039a5ca215acaf25e7ee736d2ea6f3864/data"
TYPES = ("replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
ROWS_DIGEST = "37fd9ab3d5f1eee88a58bb89cbf68e2674d2263a4fc0fbff670ca7f404fffdaa"
FULL_ROW_COUNT = 4_757
INFO = DatasetInfo(
    name="sugarcrepe-pp",
    version="1.0.0",
    shape=TaskType.CHOOSE_CAPTION,
    description="SugarCrepe++: a COCO photograph, two true captions in different words, and a false one. Both true "
    "captions must beat it.",
    licence=f"Table: CC BY 4.0. {coco_images.LICENCE}",
    citation="Dumpala et al. 2024, SUGARCREPE++ Dataset: Vision-Language Model Sensitivity to Semantic and Lexical "
    f"Alterations. Photographs: {coco_images.CITATION}",
    republish="annotations",
)


class UpstreamRecord(BaseModel):
    id: int
    filename: str
    caption: str
    caption2: str
    negative_caption: str


def build(source: Path | None, work: Path) -> Draft:
    """Build `sugarcrepe-pp` from the files in `source`, or download them into `work`."""
    return illustrated(read_table(source, work))


def read_table(source: Path | None, work_dir: Path) -> Table:
    """Read the table of each type from `source`, or download the tables into `work_dir`."""
    urls = {f"{row_type}.json": f"{URL}/{row_type}.json" for row_type in TYPES}
    paths, sources = resolve_json_tables(urls, ["sugarcrepe-pp", "data", "."], source, work_dir)
    rows = []
    for file_name, path in paths.items():
        row_type = file_name.removesuffix(".json")
        for record in read_json(path, TypeAdapter(list[UpstreamRecord])):
            row_id = f"{row_type}-{record.id}"  # upstream ids repeat across files
            captions = record.caption, record.caption2, record.negative_caption
            image = f"val2017/{record.filename}"
            extra = coco_images.make_url_column(image)
            rows.append(AnnotationRow(row_id, captions, image, row_type, extra, true_count=2))
    return Table(INFO, rows, coco_images.make_resolver(source, work_dir), sources, FULL_ROW_COUNT, ROWS_DIGEST)
