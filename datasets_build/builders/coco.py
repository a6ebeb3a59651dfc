"""COCO retrieval, from the Karpathy test list or a COCO captions file. Captions are not normalized."""

import hashlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, TypeAdapter

from datasets_build.builders import coco_images
from datasets_build.builders.listed import AnnotationRow, ImageResolver, Table, compute_rows_digest, illustrated
from datasets_build.builders.upstream import describe_source, index_files, read_json
from datasets_build.schema import Draft
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.utils.errors import InvalidFileError, NotFoundError, format_error_list
from datasets_build.utils.log import logger
lazy from datasets_build.download.archives import download_members
lazy from datasets_build.download.downloader import Download, download_required_files, download_with_fallback

KARPATHY = "coco_karpathy_test.json"
KARPATHY_URL = f"https://storage.googleapis.com/sfr-vision-language-research/datasets/{KARPATHY}"
KARPATHY_MD5 = "3ff34b0ef2db02d01c37399f6a2a6cd1"  # as published in salesforce/LAVIS
KARPATHY_SPLITS = "dataset_coco.json"
KARPATHY_SPLITS_URL = "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip"
VAL2017 = "captions_val2017.json"
FULL_ROW_COUNTS = {"karpathy": 25_010, "val2017": 25_014}
INFO = DatasetInfo(
    name="coco",
    version="1.0.0-karpathy",
    shape=TaskType.RETRIEVE,
    description="COCO retrieval in both directions.",
    licence=f"Captions: CC BY 4.0. {coco_images.LICENCE}",
    citation=coco_images.CITATION,
    republish="annotations",
)


class CaptionedImage(BaseModel):
    """An element of the Karpathy test list."""

    image: str
    caption: list[str]


class CocoImage(BaseModel):
    id: int
    file_name: str
    coco_url: str = ""


class CocoAnnotation(BaseModel):
    id: int
    image_id: int
    caption: str


class CocoCaptionsFile(BaseModel):
    images: list[CocoImage]
    annotations: list[CocoAnnotation]


class KarpathySentence(BaseModel):
    raw: str


class KarpathyImage(BaseModel):
    filename: str
    split: Annotated[
        Literal["train", "restval", "val", "test"], BeforeValidator(lambda name: str(name).strip().lower())
    ]
    sentences: list[KarpathySentence]


class KarpathySplitsFile(BaseModel):
    """Karpathy's original `dataset_coco.json`, which contains every split."""

    images: list[KarpathyImage]


def build(source: Path | None, work: Path) -> Draft:
    """Build `coco` from the files in `source`, or download them into `work`."""
    return illustrated(read_table(source, work))


def read_table(source: Path | None, work_dir: Path) -> Table:
    """Read the captions table in `source`, or download the Karpathy test list into `work_dir`."""
    if source:
        return _select_local_table(source, (KARPATHY, KARPATHY_SPLITS, VAL2017), work_dir)
    path, url = download_with_fallback(
        lambda: _download_test_list(work_dir), lambda: _download_splits_file(work_dir), f"Karpathy's {KARPATHY_SPLITS}"
    )
    return _load_table(path, coco_images.make_resolver(None, work_dir), url)


def read_val2017_table(source: Path | None, work_dir: Path) -> Table:
    """Read the val2017 captions in `source`, or download them into `work_dir`."""
    if source:
        return _select_local_table(source, (VAL2017,), work_dir)
    url = f"{coco_images.HOST}/annotations/annotations_trainval2017.zip"
    path = download_members(url, [VAL2017], work_dir / "annotations", "COCO's annotations")[VAL2017]
    return _load_table(path, coco_images.make_resolver(None, work_dir), url)


def read_rows(path: Path) -> list[AnnotationRow]:
    """Read one row per caption from `path`: a Karpathy-style list, `dataset_coco.json` or a COCO captions file."""
    content = path.read_bytes()
    if content[:100].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
        return _flatten_captions(read_json(path, TypeAdapter(list[CaptionedImage])))
    if b'"sentences":' in content:
        return _flatten_captions(_read_karpathy_test_split(path))
    return _read_coco_captions(path)


def _download_test_list(work_dir: Path) -> tuple[Path, str]:
    """Download the Karpathy test list into `work_dir`, and return its path and URL."""
    path = work_dir / KARPATHY
    download_required_files([Download(path, (KARPATHY_URL,), validator=_get_checksum_error)], "the Karpathy test list")
    return path, KARPATHY_URL


def _download_splits_file(work_dir: Path) -> tuple[Path, str]:
    """Download the file from which the Karpathy test list was derived into `work_dir`, and return its path and URL."""
    paths = download_members(KARPATHY_SPLITS_URL, [KARPATHY_SPLITS], work_dir / "splits", "Karpathy's splits")
    return paths[KARPATHY_SPLITS], KARPATHY_SPLITS_URL


def _read_karpathy_test_split(path: Path) -> list[CaptionedImage]:
    """Return the test images, with their captions, of the `dataset_coco.json` at `path`."""
    return [
        CaptionedImage(
            image=coco_images.get_host_path(image.filename), caption=[sentence.raw for sentence in image.sentences]
        )
        for image in read_json(path, TypeAdapter(KarpathySplitsFile)).images
        if image.split == "test"
    ]


def _read_coco_captions(path: Path) -> list[AnnotationRow]:
    """Return one row per annotation of the COCO captions file at `path`."""
    table = read_json(path, TypeAdapter(CocoCaptionsFile))
    host_paths = {
        image.id: coco_images.get_host_path(image.file_name, PurePosixPath(image.coco_url).parent.name or "val2017")
        for image in table.images
    }
    if orphans := [annotation for annotation in table.annotations if annotation.image_id not in host_paths]:
        heading = f"{path} does not list these images. Add them, or remove their captions:"
        messages = [f"caption {annotation.id}: image {annotation.image_id}" for annotation in orphans]
        raise InvalidFileError(format_error_list(heading, messages))
    return [
        _make_row(str(annotation.id), annotation.caption, host_paths[annotation.image_id])
        for annotation in table.annotations
    ]


def _flatten_captions(records: Sequence[CaptionedImage]) -> list[AnnotationRow]:
    """Return one row per caption of `records`, with the id `IMAGE_STEM-INDEX`."""
    return [
        _make_row(f"{PurePosixPath(record.image).stem}-{index}", caption, record.image)
        for record in records
        for index, caption in enumerate(record.caption)
    ]


def _make_row(row_id: str, caption: str, host_path: str) -> AnnotationRow:
    """Return the retrieval row that pairs `caption` with the COCO image at `host_path`."""
    return AnnotationRow(row_id, (caption,), host_path, extra=coco_images.make_url_column(host_path))


def _get_checksum_error(path: Path) -> str | None:
    """Return an error message if the file at `path` is not the official Karpathy test list."""
    checksum = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    return None if checksum == KARPATHY_MD5 else "differs from the pinned hash"


def _load_table(path: Path, resolver: ImageResolver, url: str | None = None) -> Table:
    """Read the table at `path`. Its version ends in `karpathy`, `val2017` or, for any other table, a content hash."""
    rows = read_rows(path)
    file_name = path.name.lower()
    is_official = not _get_checksum_error(path)
    if is_official or file_name in (KARPATHY, KARPATHY_SPLITS):
        variant = "karpathy"
    elif "val2017" in file_name and all(row.image.startswith("val2017/") for row in rows):
        variant = "val2017"
    else:
        variant = f"table-{compute_rows_digest(rows)[:8]}"
    full_row_count = FULL_ROW_COUNTS.get(variant, len(rows))
    is_modified = file_name == KARPATHY and not is_official and len(rows) == full_row_count
    description = f"{INFO.description.removesuffix('.')} ({variant})."
    info = INFO.model_copy(update={"version": f"1.0.0-{variant}", "description": description})
    modifications = [f"{path} differs from the official table"] if is_modified else []
    return Table(info, rows, resolver, [describe_source(path, url)], full_row_count, modifications=modifications)


def _select_local_table(source: Path, file_names: Sequence[str], work_dir: Path) -> Table:
    """Read `source` if it is a file, and otherwise the first of its `file_names` with the highest image coverage."""
    if source.is_file():
        paths = [source]
        directory = source.resolve().parent
        image_root = directory.parent if directory.name == "annotations" else directory
    else:
        available = index_files(source, [".", "annotations"])
        paths = [available[name] for name in file_names if name in available]
        image_root = source
    if not paths:
        raise NotFoundError(
            f"{source} does not contain {' or '.join(file_names)}. To use another table, set --source to that file."
        )
    resolver = coco_images.make_resolver(image_root, work_dir)
    tables = {path: _load_table(path, resolver) for path in paths}

    def compute_image_coverage(path: Path) -> float:
        image_names = list({row.image for row in tables[path].rows})
        return len(resolver(image_names)) / max(len(image_names), 1)

    selected = max(paths, key=compute_image_coverage)
    if len(paths) > 1:
        logger.info(f"Using {selected}. To use another table, set --source to that file.")
    return tables[selected]
