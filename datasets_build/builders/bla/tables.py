"""Reads BLA's tables, and locates or downloads their images."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter

from datasets_build.builders import BUILT_IN, vg_concept
from datasets_build.builders.listed import AnnotationRow, ImageResolver, Table, illustrated, make_local_resolver
from datasets_build.builders.upstream import compute_git_blob_hash, read_json, read_packaged_lines, resolve_json_tables
from datasets_build.schema import Draft
from datasets_build.schema.manifest import DatasetInfo, SourceFile, TaskType
from datasets_build.utils.errors import InvalidFileError, format_error_list
lazy from datasets_build.download.downloader import Download, download_required_files

URL = "https://raw.githubusercontent.com/shin-ee-chen/BLA/05009a73b910457c04c7d0f692d028954bbf7dbd/BLA_Benchmark"
# The checksums come from the last URL, BLA's copy, whose host throttles bursts of requests.
IMAGE_BASE_URLS = (*vg_concept.VISUAL_GENOME_URLS, f"{URL}/images")
DATASET_NAMES = tuple(name for name, built_in in BUILT_IN.items() if built_in.module.startswith("bla."))
TABLE_SUBDIRECTORIES = ("annotations", "BLA_Benchmark/annotations", ".")
IMAGE_SUBDIRECTORIES = ("images", "BLA_Benchmark/images", ".")
CHECKSUM_LENGTH = 12
LICENCE = "Table: MIT. Photographs: Visual Genome, CC BY 4.0."
CITATION = (
    "Chen, Fernández and Pezzelle 2023, The BLA Benchmark: Investigating Basic Language Abilities of Pre-Trained "
    "Multimodal Models. Photographs: Krishna et al. 2017, Visual Genome."
)


class CaptionGroup(BaseModel):
    """The four sentences of one image. In the active/passive table, 1 is the active voice and 2 the passive."""

    true_1: str = Field(alias="True1")
    true_2: str = Field(alias="True2")
    false_1: str = Field(alias="False1")
    false_2: str = Field(alias="False2")
    predicate: str = ""


class UpstreamRecord(BaseModel):
    image_id: int
    caption_group: tuple[CaptionGroup]


@cache
def load_checksums() -> dict[str, str]:
    """Map the file name of each BLA image to the first `CHECKSUM_LENGTH` digits of its git blob hash."""
    lines = read_packaged_lines(__file__, "image_checksums.txt")
    return {f"{image_id}.jpg": checksum for image_id, checksum in map(str.split, lines)}


def compute_checksum(path: Path) -> str:
    """Return the checksum of the file at `path`, in the form that `load_checksums` gives."""
    return compute_git_blob_hash(path)[:CHECKSUM_LENGTH]


def make_info(name: str, construction: str) -> DatasetInfo:
    """Return the metadata of the BLA dataset `name`. `construction` describes the grammar of its sentences."""
    return DatasetInfo(
        name=name,
        version="1.0.0",
        shape=TaskType.CHOOSE_CAPTION,
        description=f"BLA: a photograph, and two true and two false sentences {construction}. Accuracy is BLA's set "
        "accuracy: both true sentences must beat both false ones.",
        licence=LICENCE,
        citation=CITATION,
        republish="everything",
        sentence_accuracy=True,
    )


def build_from_table(
    info: DatasetInfo, file_name: str, full_row_count: int, expected_digest: str, source: Path | None, work_dir: Path
) -> Draft:
    """Build the dataset `info` from the BLA table `file_name`, with one row per image, whose id is the image id."""
    groups, sources = read_caption_groups(file_name, source, work_dir)
    rows = []
    for image_id, group in groups.items():
        captions = group.true_1, group.true_2, group.false_1, group.false_2
        rows.append(
            AnnotationRow(str(image_id), captions, f"{image_id}.jpg", extra={"image_id": image_id}, true_count=2)
        )
    resolver = make_resolver(source, work_dir)
    table = Table(info, rows, resolver, sources, full_row_count, expected_digest, get_image_error=_get_checksum_error)
    return illustrated(table)


def read_caption_groups(
    file_name: str, source: Path | None, work_dir: Path
) -> tuple[dict[int, CaptionGroup], list[SourceFile]]:
    """Return the caption groups of the table `file_name` by image id, and the table's provenance record."""
    urls = {file_name: f"{URL}/annotations/{file_name}"}
    paths, sources = resolve_json_tables(urls, TABLE_SUBDIRECTORIES, source, work_dir)
    records = read_json(paths[file_name], TypeAdapter(list[UpstreamRecord]))
    counts = Counter(record.image_id for record in records)
    if duplicates := [str(image_id) for image_id, count in counts.items() if count > 1]:
        heading = f"{paths[file_name]} has duplicate image ids. Download it again:"
        raise InvalidFileError(format_error_list(heading, duplicates))
    return {record.image_id: record.caption_group[0] for record in records}, sources


def make_resolver(source: Path | None, work_dir: Path) -> ImageResolver:
    """Return a resolver that reads BLA images from `source`, or downloads them into `work_dir` if it is None."""
    return make_local_resolver(source, IMAGE_SUBDIRECTORIES) if source else partial(_download_images, work_dir)


def _download_images(work_dir: Path, names: Sequence[str]) -> Mapping[str, Path]:
    """Map each of `names` to a file with its pinned checksum: in a built dataset, or downloaded into `work_dir`."""
    path_by_checksum = _index_built_images(work_dir.parent)
    paths = {}
    downloads = []
    for name in names:
        if built_path := path_by_checksum.get(load_checksums().get(name, "")):
            paths[name] = built_path
        else:
            paths[name] = work_dir / name
            urls = tuple(f"{url}/{name}" for url in IMAGE_BASE_URLS)
            downloads.append(Download(paths[name], urls, validator=partial(_get_checksum_error, name)))
    download_required_files(downloads, "BLA's images")
    return paths


def _index_built_images(data_dir: Path) -> dict[str, Path]:
    """Map checksums to the image files of the BLA datasets that are built in `data_dir`."""
    paths = (path for name in DATASET_NAMES for path in (data_dir / name).glob("[!.]*/images/*.jpg"))
    return {compute_checksum(path): path for path in paths}


def _get_checksum_error(name: str, path: Path) -> str | None:
    """Return an error message if the file at `path` does not have the pinned checksum of the image `name`."""
    return None if compute_checksum(path) == load_checksums().get(name) else "differs from the pinned hash"
