"""What'sUp: images of two objects, each with four captions that differ in the preposition."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pydantic import AliasPath, BaseModel, Field, TypeAdapter

from datasets_build.builders import upstream
from datasets_build.builders.listed import (
    AnnotationRow,
    Table,
    deduplicate_row_ids,
    illustrated,
    make_local_resolver,
    make_mapping_resolver,
)
from datasets_build.builders.mirrors import EmbeddedImage, Mirror, Sourced
from datasets_build.schema import Cell, Draft
from datasets_build.schema.manifest import DatasetInfo, SourceFile, TaskType
from datasets_build.utils.errors import NotFoundError, format_error_list
lazy from datasets_build.download.archives import download_members


class Part(NamedTuple):
    """Subset A or B: its image directory, and the Google Drive ids of its table and image archive."""

    directory: str
    table_id: str
    archive_id: str

    @property
    def table_name(self) -> str:
        """The file name of the annotation table."""
        return f"{self.directory}_dataset.json"


PARTS = {
    "A": Part("controlled_images", "1ap8mmmpQjLIjPGuplkpBgc1hoEHCj4hm", "19KGYVQjrV3syb00GgcavB2nZTW5NXX0H"),
    "B": Part("controlled_clevr", "1unNNosLbdy9NDjgj4l8fsQP3WiAAGA6z", "13jdBpg8t3NqW3jrL6FK8HO93vwsUjDxG"),
}
# No revision is known to pin, so the manifest records the commit that was read.
MIRRORS = {name: Mirror("ServiceNow/whatsup_all", "main", f"data/Controlled_Images_{name}-*.parquet") for name in PARTS}
FULL_ROW_COUNT = 412 + 408
INFO = DatasetInfo(
    name="whatsup",
    version="1.0.0",
    shape=TaskType.CHOOSE_CAPTION,
    description="What'sUp: a photograph of two household objects, and four captions that differ only in the "
    "preposition. Type A has on, under, left and right; type B has in front, behind, left and right. Accuracy "
    "is the paper's individual accuracy. Its pair and set accuracies are not reported.",
    licence="MIT.",
    citation='Kamath, Hessel and Chang 2023, What\'s "up" with vision-language models? Investigating their struggle '
    "with spatial reasoning.",
    republish="annotations",
)


class UpstreamRecord(BaseModel):
    image_path: str
    caption_options: tuple[str, str, str, str]  # the first is true


class MirroredImage(BaseModel):
    caption_options: tuple[str, str, str, str]
    image: EmbeddedImage = Field(alias="image_options")


class MirroredRecord(UpstreamRecord):
    """A row of the mirror. The file name is required, because the row's id and columns are derived from it."""

    image_path: str = Field(validation_alias=AliasPath("image_options", "path"))


def build(source: Path | None, work: Path) -> Draft:
    """Build `whatsup` from the files in `source`, or download them into `work`."""
    table = _read_local_table(source, work) if source else _download_table(work)
    return illustrated(replace(table, rows=deduplicate_row_ids(table.rows)))


def _read_local_table(source: Path, work_dir: Path) -> Table:
    """Read the parts that `source` contains. Each has its own image directory, as file names may collide."""
    row_lists, sources = _read_parts(list(PARTS), source, work_dir)
    paths: dict[str, Path] = {}
    for part_name, rows in row_lists.items():
        directory = PARTS[part_name].directory
        paths |= make_local_resolver(source, [directory, f"data/{directory}"])([row.image for row in rows])
    return Table(INFO, list(chain(*row_lists.values())), make_mapping_resolver(paths), sources, FULL_ROW_COUNT)


def _download_table(work_dir: Path) -> Table:
    """Download the table and the images of each part into `work_dir`."""
    rows: list[AnnotationRow] = []
    paths: dict[str, Path] = {}
    sources: list[SourceFile] = []
    for part_name in PARTS:
        part_rows, table_files = _download_rows(part_name, work_dir)
        part_paths, image_files = _download_images(part_name, part_rows, work_dir)
        rows += part_rows
        paths |= part_paths
        sources += dict.fromkeys([*table_files, *image_files])
    return Table(INFO, rows, make_mapping_resolver(paths), sources, FULL_ROW_COUNT)


def _read_parts(
    part_names: Sequence[str], source: Path | None, work_dir: Path
) -> Sourced[dict[str, list[AnnotationRow]]]:
    """Return the rows of each of `part_names` that `source` has, or download their tables from Google Drive."""
    urls = {PARTS[name].table_name: upstream.GOOGLE_DRIVE_URL + PARTS[name].table_id for name in part_names}
    paths, sources = upstream.resolve_json_tables(urls, ["data", "."], source, work_dir)
    row_lists = {}
    for part_name in part_names:
        if path := paths.get(PARTS[part_name].table_name):
            records = upstream.read_json(path, TypeAdapter(list[UpstreamRecord]))
            row_lists[part_name] = [_convert_record(part_name, record) for record in records]
    return row_lists, sources


def _download_rows(part_name: str, work_dir: Path) -> Sourced[list[AnnotationRow]]:
    """Download the rows of the part `part_name`, from Google Drive into `work_dir` or else from its mirror."""
    mirror = MIRRORS[part_name]

    def download_original() -> Sourced[list[AnnotationRow]]:
        row_lists, sources = _read_parts([part_name], None, work_dir)
        return row_lists[part_name], sources

    def download_mirrored() -> Sourced[list[AnnotationRow]]:
        records, sources = mirror.download_records(MirroredRecord)
        return [_convert_record(part_name, record) for record in records], sources

    return mirror.use_as_fallback(download_original, download_mirrored)


def _download_images(part_name: str, rows: Sequence[AnnotationRow], work_dir: Path) -> Sourced[dict[str, Path]]:
    """Map the image names of `rows` to files in `work_dir`, from the archive of `part_name` or else its mirror."""
    mirror = MIRRORS[part_name]
    output_dir = work_dir / PARTS[part_name].directory

    def download_original() -> Sourced[dict[str, Path]]:
        url = upstream.GOOGLE_DRIVE_URL + PARTS[part_name].archive_id
        return download_members(url, [row.image for row in rows], output_dir, f"the images of What'sUp {part_name}"), []

    def download_mirrored() -> Sourced[dict[str, Path]]:
        # Rows are matched by their captions, because the mirror may have no file names.
        records, sources = mirror.download_records(MirroredImage)
        paths_by_captions: dict[tuple[str, ...], set[Path]] = defaultdict(set)
        for record in records:
            paths_by_captions[record.caption_options].add(record.image.save(output_dir))
        if unmatched := [row.id for row in rows if len(paths_by_captions[row.captions]) != 1]:
            raise NotFoundError(
                format_error_list(f"{mirror.repo} has no image, or several, for these rows:", unmatched)
            )
        return {row.image: min(paths_by_captions[row.captions]) for row in rows}, sources

    return mirror.use_as_fallback(download_original, download_mirrored)


def _convert_record(part_name: str, record: UpstreamRecord) -> AnnotationRow:
    """Convert `record` to a row of type `part_name`, parsing a file name like `beer-bottle_left_of_armchair.jpeg`."""
    path = PurePosixPath(record.image_path)
    words = path.stem.split("_")
    extra: dict[str, Cell] = {"preposition": " ".join(words[1:-1]), "objects": f"{part_name}: {words[0]}, {words[-1]}"}
    image = f"{PARTS[part_name].directory}/{path.name}"
    return AnnotationRow(f"{part_name}-{path.stem}", record.caption_options, image, part_name, extra)
