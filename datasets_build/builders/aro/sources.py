"""Downloads ARO's two Visual Genome tables and their images, from Google Drive or else from a mirror."""

from collections.abc import Collection
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Self

from pydantic import AliasPath, BaseModel, BeforeValidator, Field, TypeAdapter, model_validator
lazy from filelock import FileLock

from datasets_build.builders import upstream
from datasets_build.builders.mirrors import EmbeddedImage, Mirror, Sourced
from datasets_build.utils.errors import InvalidFileError, NotFoundError, format_error_list
lazy from datasets_build.download.archives import download_members

RELATION_TABLE = "visual_genome_relation.json"
ATTRIBUTION_TABLE = "visual_genome_attribution.json"
DRIVE_IDS = {
    RELATION_TABLE: "1kX2iCHEv0CADL8dSO1nMdW-V0NqIAiP3",
    ATTRIBUTION_TABLE: "13tWvOrNOLHxl3Rm9cR3geAdHx2qR3-Tw",
}
ARCHIVE_ID = "1qaPlrwhGNMrR3a11iopZUT_GPP_LrgP9"
# The revisions that mteb used. Its own later copies are not known to have the boxes or the file names.
MIRRORS = {
    RELATION_TABLE: Mirror("gowitheflow/ARO-Visual-Relation", "3867ad4f46a1ac2e63be034d1fc77dd8c2ef7209"),
    ATTRIBUTION_TABLE: Mirror("gowitheflow/ARO-Visual-Attribution", "18f7e01358d91df599d723f00e16a18640e19398"),
}
CACHE_DIRECTORY_NAME = ".aro-images"  # in the data directory; the two datasets and their subsets share it

type FileName = Annotated[str, BeforeValidator(lambda path: path and PurePosixPath(path).name)]
type ImageId = Annotated[int, BeforeValidator(lambda path: path and PurePosixPath(path).stem)]


class UpstreamRecord(BaseModel):
    image_id: int
    image_path: str
    true_caption: str
    false_caption: str
    bbox_x: int
    bbox_y: int
    bbox_w: int
    bbox_h: int
    relation_name: str = ""
    attributes: tuple[str, ...] = ()


class MirroredRecord(UpstreamRecord):
    """A row of a mirror. The box is required, because an uncropped image would give other scores than ARO's."""

    image_id: ImageId = Field(validation_alias=AliasPath("image", "path"))
    image_path: FileName = Field(validation_alias=AliasPath("image", "path"))
    bbox_x: int = Field(validation_alias=AliasPath("bbox", "x"))
    bbox_y: int = Field(validation_alias=AliasPath("bbox", "y"))
    bbox_w: int = Field(validation_alias=AliasPath("bbox", "w"))
    bbox_h: int = Field(validation_alias=AliasPath("bbox", "h"))

    @model_validator(mode="after")
    def _check_row_type(self) -> Self:
        """Require the row's type, on which the filtered mean depends."""
        if not (self.relation_name or self.attributes):
            raise ValueError("expected relation_name or attributes")
        return self


class MirroredImage(BaseModel):
    """The image of a row of a mirror."""

    image_id: ImageId = Field(validation_alias=AliasPath("image", "path"))
    file_name: FileName = Field(validation_alias=AliasPath("image", "path"))
    image: EmbeddedImage


def read_records(file_name: str, source: Path | None, work_dir: Path) -> Sourced[list[UpstreamRecord]]:
    """Read the table `file_name` in `source`, or download it from Google Drive into `work_dir`."""
    urls = {file_name: upstream.GOOGLE_DRIVE_URL + DRIVE_IDS[file_name]}
    paths, sources = upstream.resolve_json_tables(urls, ["aro", "data", "."], source, work_dir)
    return upstream.read_json(paths[file_name], TypeAdapter(list[UpstreamRecord])), sources


def download_records(file_name: str, work_dir: Path) -> Sourced[list[UpstreamRecord]]:
    """Download the table `file_name` from Google Drive into `work_dir`, or else read it from its mirror."""
    mirror = MIRRORS[file_name]

    def download_mirrored() -> Sourced[list[UpstreamRecord]]:
        records, sources = mirror.download_records(MirroredRecord)
        return list(records), sources

    return mirror.use_as_fallback(partial(read_records, file_name, None, work_dir), download_mirrored)


def download_image_ids(file_name: str, work_dir: Path) -> set[int]:
    """Return the Visual Genome ids in the table `file_name`, downloaded into `work_dir` or else from its mirror."""
    mirror = MIRRORS[file_name]
    return mirror.use_as_fallback(
        lambda: {record.image_id for record in read_records(file_name, None, work_dir)[0]},
        lambda: {record.image_id for record in mirror.download_records(MirroredImage)[0]},
    )


def download_images(file_name: str, names: Collection[str], work_dir: Path) -> Sourced[dict[str, Path]]:
    """Map the image `names` of the table `file_name` to files, from ARO's archive or else from the table's mirror."""
    mirror = MIRRORS[file_name]
    return mirror.use_as_fallback(
        partial(_download_archived_images, names, work_dir.parent / CACHE_DIRECTORY_NAME),
        partial(_download_mirrored_images, mirror, names, work_dir / "images"),
    )


def _download_archived_images(names: Collection[str], cache_dir: Path) -> Sourced[dict[str, Path]]:
    """Map `names` to files in `cache_dir`. If one is missing, download ARO's archive and extract all of it there."""
    url = upstream.GOOGLE_DRIVE_URL + ARCHIVE_ID
    with FileLock(cache_dir / ".lock"):
        return download_members(url, names, cache_dir / "images", "ARO's images", extract_all=True), []


def _download_mirrored_images(mirror: Mirror, names: Collection[str], output_dir: Path) -> Sourced[dict[str, Path]]:
    """Write the images of `mirror` into `output_dir`, and map each of `names` to its file."""
    records, sources = mirror.download_records(MirroredImage)
    paths: dict[str, Path] = {}
    for record in records:
        path = record.image.save(output_dir)
        if paths.setdefault(record.file_name, path) != path:
            raise InvalidFileError(f"{mirror.repo} has several images named {record.file_name}, so they may be crops.")
    if missing := [name for name in names if name not in paths]:
        raise NotFoundError(format_error_list(f"{mirror.repo} lacks these images:", missing))
    return {name: paths[name] for name in names}, sources
