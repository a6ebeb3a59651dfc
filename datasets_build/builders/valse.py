"""VALSE: a caption and its foil, in eleven types, on images from four collections."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from datasets_build.builders import coco_images
from datasets_build.builders.listed import AnnotationRow, Table, illustrated, make_local_resolver
from datasets_build.builders.upstream import read_json, resolve_json_tables
from datasets_build.schema import Draft
from datasets_build.schema.manifest import DatasetInfo, DroppedRow, TaskType
lazy from datasets_build.download.archives import download_members_by_range

URL = "https://raw.githubusercontent.com/Heidelberg-NLP/VALSE/2152d90d4aecd11f7f74cf03420abcb63efff9c5/data"
TYPES = (
    *("actant-swap", "action-replacement", "coreference-hard", "coreference-standard", "counting-adversarial"),
    *("counting-hard", "counting-small-quant", "existence", "foil-it", "plurals", "relations"),
)
ARCHIVE_URLS = {
    "swig": "https://swig-data-weights.s3.us-east-2.amazonaws.com/images_512.zip",
    "visual7w": "http://vision.stanford.edu/yukezhu/visual7w_images.zip",
    "visdial": "https://www.dropbox.com/s/twmtutniktom7tu/VisualDialog_val2018.zip?dl=1",
}
SUBDIRECTORIES = (
    "images_512",
    "swig",
    "visual7w",
    "visual7w/images",
    "VisualDialog_val2018",
    *coco_images.SUBDIRECTORIES,
)
MIN_VOTES = 2  # of three annotators, for the caption rather than the foil
ROWS_DIGEST = "3bc81580c570151fbec409e3e630a2e395624a38a7c3f19fcbae71458dd545b9"
FULL_ROW_COUNT = 7_702
INFO = DatasetInfo(
    name="valse",
    version="1.0.0",
    shape=TaskType.CHOOSE_CAPTION,
    description="VALSE: a photograph, its caption, and a foil that changes an action, a role, a number, a relation "
    "or a reference. Only the rows that VALSE's annotators validated.",
    licence="Table: MIT. The photographs keep the licences of SWiG, COCO, Visual7W and VisDial.",
    citation="Parcalabescu et al. 2022, VALSE: A Task-Independent Benchmark for Vision and Language Models Centered "
    "on Linguistic Phenomena.",
    republish="annotations",
)


class VoteCounts(BaseModel):
    caption: int


class UpstreamRecord(BaseModel):
    dataset: str
    image_file: str
    caption: str
    foil: str
    mturk: VoteCounts


def build(source: Path | None, work: Path) -> Draft:
    """Build `valse` from the files in `source`, or download them into `work`."""
    return illustrated(read_table(source, work))


def read_table(source: Path | None, work_dir: Path) -> Table:
    """Read the rows with at least `MIN_VOTES` from the tables in `source`, or download those into `work_dir`."""
    urls = {f"{row_type}.json": f"{URL}/{row_type}.json" for row_type in TYPES}
    paths, sources = resolve_json_tables(urls, ["valse", "data", "."], source, work_dir)
    rows, dropped = [], []
    for file_name, path in paths.items():
        row_type = file_name.removesuffix(".json")
        for key, record in read_json(path, TypeAdapter(dict[str, UpstreamRecord])).items():
            row_id = f"{row_type}-{key}"
            if record.mturk.caption < MIN_VOTES:
                dropped.append(DroppedRow(id=row_id, reason="VALSE's annotators did not validate it"))
                continue
            archive = _get_archive_name(record)
            image = f"{archive}/{record.image_file}" if archive else coco_images.get_host_path(record.image_file)
            extra = {} if archive else coco_images.make_url_column(image)
            rows.append(AnnotationRow(row_id, (record.caption, record.foil), image, row_type, extra))
    resolver = make_local_resolver(source, SUBDIRECTORIES) if source else partial(_download_images, work_dir)
    return Table(INFO, rows, resolver, sources, FULL_ROW_COUNT, ROWS_DIGEST, dropped)


def _get_archive_name(record: UpstreamRecord) -> str | None:
    """Return the key in `ARCHIVE_URLS` for the image of `record`, or None for COCO (and most of VisDial)."""
    if record.image_file.startswith("VisualDialog_"):
        return "visdial"
    return record.dataset.lower() if record.dataset.lower() in ARCHIVE_URLS else None


def _download_images(work_dir: Path, names: Sequence[str]) -> dict[str, Path]:
    """Download the images `names` into `work_dir`, from the archive that prefixes each name or else from COCO."""
    coco_names = [name for name in names if name.partition("/")[0] not in ARCHIVE_URLS]
    paths = dict(coco_images.download_images(coco_names, work_dir))
    for archive, url in ARCHIVE_URLS.items():
        members = [name for name in names if name.startswith(f"{archive}/")]
        paths |= download_members_by_range(url, members, work_dir / archive, f"the images of {archive}")
    return paths
