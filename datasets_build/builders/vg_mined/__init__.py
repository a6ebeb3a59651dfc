"""Rows like vg-concept's, mined from Visual Genome's relationships, with a training split."""

import codecs
import zipfile
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import ijson

from datasets_build.builders.upstream import describe_source, index_files
from datasets_build.builders.vg_concept import IMAGE_SUBDIRECTORIES, VISUAL_GENOME_URLS
from datasets_build.builders.vg_mined.pairs import ContrastivePair, mine_pairs
from datasets_build.builders.vg_mined.reserved import (
    IdTables,
    download_id_tables,
    find_reserved_duplicates,
    get_reserved_ids,
    read_id_tables,
)
from datasets_build.builders.vg_mined.vocabulary import Relationship, make_caption, parse_relationship
from datasets_build.schema import Draft, Row
from datasets_build.schema.images import ImageRef, get_image_error
from datasets_build.schema.manifest import DatasetInfo, DroppedRow, TaskType
from datasets_build.storage.writer import find_invalid_images
from datasets_build.utils.errors import InvalidFileError, NotFoundError
from datasets_build.utils.hashing import hash_json
from datasets_build.utils.log import logger
lazy from datasets_build.download.archives import download_archive
lazy from datasets_build.download.downloader import Download, create_download_error, download_files

TABLE = "relationships.json"
TABLES_URL = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset"
FULL_IMAGE_COUNT = 108_077
CORRUPT_IMAGE_IDS = (1592, 1722, 4616, 4617)  # as Visual Genome lists them
MAX_MISSING_FRACTION = 0.01  # of the images, that may be missing or invalid on the host
SEED = 39  # the same in every version, so that an image never changes its split
SPLIT_BY_HASH = ("train", "train", "train", "validation", "test")
MAX_ROW_COUNTS = {"train": 150_000, "validation": 15_000, "test": 15_000}
INFO = DatasetInfo(
    name="vg-mined",
    version="2.1.0",
    shape=TaskType.CHOOSE_IMAGE,
    description="A sentence written from a Visual Genome relationship, its photograph, and one whose relationship "
    "differs in subject, verb or object. Mined by a program with model-labelled word lists: no person checked the "
    "rows, and a negative may show the sentence in a part that was not annotated.",
    licence="Visual Genome, CC BY 4.0.",
    citation="Krishna et al. 2017, Visual Genome: Connecting Language and Vision Using Crowdsourced Dense Image "
    "Annotations.",
    republish="everything",
)


def build(source: Path | None, work: Path) -> Draft:
    """Mine `vg-mined` from the Visual Genome files in `source`, or download them into `work`."""
    table_path = _find_table(source) if source else _download_table(work)
    logger.info(f"Reading {table_path}")
    relationships = read_relationships(table_path)
    image_count = len(relationships)
    local_paths = _index_images_by_id(source) if source else {}
    missing_ids = [image_id for image_id in relationships if source and image_id not in local_paths]
    is_subset = image_count < FULL_IMAGE_COUNT or len(missing_ids) > MAX_MISSING_FRACTION * image_count

    id_tables = read_id_tables(source, required=not is_subset) if source else download_id_tables(TABLES_URL, work)
    coco_ids = {image.image_id: image.coco_id for image in id_tables.images}
    reserved = get_reserved_ids(id_tables)
    reasons = dict.fromkeys(missing_ids, "the photograph is not in the source")
    reasons |= dict.fromkeys(CORRUPT_IMAGE_IDS, "Visual Genome lists the photograph as corrupt")
    reasons |= {image_id: f"the photograph is in {benchmark}" for image_id, benchmark in reserved.items()}
    excluded_ids = [image_id for image_id in relationships if image_id in reasons]
    for image_id in excluded_ids:
        del relationships[image_id]
    if not relationships:
        raise NotFoundError(f"No image of {table_path} is usable. Put the images in its directory, as images/<id>.jpg.")

    pairs = mine_splits(relationships)
    del relationships  # frees its memory before the images are decoded
    used_ids = sorted({image_id for _, pair in pairs for image_id in (pair.positive_id, pair.negative_id)})
    if source:
        paths = {image_id: local_paths[image_id] for image_id in used_ids}
    else:
        paths = _download_images(used_ids, id_tables, work)
    if not coco_ids.keys() >= set(used_ids):
        coco_ids = {}  # an incomplete list would clear a checkpoint on COCO images that it was trained on
    reserved_paths = [local_paths[image_id] for image_id in reserved if image_id in local_paths]
    rows, dropped_pairs = _make_rows(pairs, paths, reserved_paths, coco_ids)

    if is_subset:
        available_count = image_count - len(missing_ids)
        logger.warning(f"The source has {available_count:,} of {FULL_IMAGE_COUNT:,} images: it is labelled a subset.")
    dropped_images = [DroppedRow(id=str(image_id), reason=reasons[image_id]) for image_id in excluded_ids]
    sources = [describe_source(table_path, None if source else f"{TABLES_URL}/{table_path.name}")]
    return Draft(INFO.model_copy(update={"subset": is_subset}), rows, [*dropped_images, *dropped_pairs], sources)


def read_relationships(path: Path) -> dict[int, tuple[Relationship, ...]]:
    """Stream the `relationships.json`, or its zip archive, at `path` and return the relationships by image id."""
    parse_interned = cache(parse_relationship)  # stores a relationship once, however many images have it
    relationships: dict[int, tuple[Relationship, ...]] = {}
    record_number = 1
    try:
        with (zipfile.Path(path, TABLE) if path.suffix.lower() == ".zip" else path).open("rb") as file:
            if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
                file.seek(0)
            for record in ijson.items(file, "item", use_float=True):
                parsed = [
                    parse_interned(subject, annotation["predicate"], object_name)
                    for annotation in record["relationships"]
                    for subject in _get_names(annotation["subject"])
                    for object_name in _get_names(annotation["object"])
                ]
                image_id = int(record["image_id"])
                relationships[image_id] = tuple(dict.fromkeys([*relationships.get(image_id, ()), *parsed]))
                record_number += 1
    except (ijson.JSONError, zipfile.BadZipFile, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidFileError(
            f"{path}, record {record_number}: does not match Visual Genome's schema ({str(error).splitlines()[0]}). "
            "Download it again."
        ) from error
    return relationships


def mine_splits(relationships: Mapping[int, Sequence[Relationship]]) -> list[tuple[str, ContrastivePair]]:
    """Assign the images of `relationships` to splits, and return (split, pair) for the pairs mined within each.

    The split depends only on the image id, so a model trained on one subset has seen no test image of another.
    """
    hashes = {image_id: int(hash_json(SEED, image_id), 16) for image_id in relationships}
    shuffled_ids = sorted(relationships, key=hashes.__getitem__)
    pairs = []
    for split, max_row_count in MAX_ROW_COUNTS.items():
        split_relationships = {
            image_id: relationships[image_id]
            for image_id in shuffled_ids
            if SPLIT_BY_HASH[hashes[image_id] % len(SPLIT_BY_HASH)] == split
        }
        pairs += [(split, pair) for pair in islice(mine_pairs(split_relationships), max_row_count)]
    return pairs


def _get_names(entity: dict[str, Any]) -> list[str]:
    """Return the names of an upstream subject or object `entity`, which has either `names` or `name`."""
    return entity.get("names") or [entity.get("name", "")]


def _make_rows(
    pairs: Sequence[tuple[str, ContrastivePair]],
    paths: Mapping[int, Path],
    reserved_paths: Sequence[Path],
    coco_ids: Mapping[int, int | None],
) -> tuple[list[Row], list[DroppedRow]]:
    """Convert `pairs` to rows with the images in `paths`. Drop those with a missing, invalid or duplicate image."""
    images = {image_id: ImageRef.from_file(path) for image_id, path in paths.items()}
    reasons = _find_unusable_images(images, reserved_paths)
    rows, dropped = [], []
    for split, (slot, positive_id, positive, negative_id, negative) in pairs:
        caption = make_caption(positive)
        row_id = f"{positive_id}-{negative_id}-{hash_json(caption.text)[:8]}"
        if positive_id not in images or negative_id not in images:
            dropped.append(DroppedRow(id=row_id, reason="a photograph is gone from its host, or broken"))
            continue
        if reason := reasons.get(positive_id) or reasons.get(negative_id):
            dropped.append(DroppedRow(id=row_id, reason=reason))
            continue
        extra: dict[str, str | int] = {"pos_image_id": positive_id, "neg_image_id": negative_id}
        for column, image_id in (("pos_coco_id", positive_id), ("neg_coco_id", negative_id)):
            if (coco_id := coco_ids.get(image_id)) is not None:
                extra[column] = coco_id
        extra.update(zip(("neg_subject", "neg_verb", "neg_object"), make_caption(negative).triplet or (), strict=True))
        rows.append(Row(row_id, (caption,), (images[positive_id], images[negative_id]), slot, split, extra))
    return rows, dropped


def _find_unusable_images(images: Mapping[int, ImageRef], reserved_paths: Sequence[Path]) -> dict[int, str]:
    """Return a drop reason, by id, for each of `images` that is undecodable or duplicates a test or earlier image."""
    invalid = find_invalid_images(list(images.values()))
    reserved_duplicates = find_reserved_duplicates(images, reserved_paths)
    reasons = dict.fromkeys(reserved_duplicates, "a photograph is a copy of a test photograph")
    seen_digests = set()
    for image_id, image in images.items():
        if image in invalid:
            reasons[image_id] = "a photograph cannot be decoded"
        elif image.digest in seen_digests:  # the two ids could be in different splits
            reasons.setdefault(image_id, "a photograph is a copy of another")
        else:
            seen_digests.add(image.digest)
    return reasons


def _find_table(source: Path) -> Path:
    """Return the path of `relationships.json`, or of its zip archive, in `source`."""
    paths = index_files(source, ["."])
    if path := paths.get(TABLE) or paths.get(f"{TABLE}.zip"):
        return path
    raise NotFoundError(f"{source} does not contain {TABLE} or {TABLE}.zip. Set --source to the directory that does.")


def _index_images_by_id(source: Path) -> dict[int, Path]:
    """Map Visual Genome ids to the files named `<id>.jpg` in the image directories of `source`."""
    paths = index_files(source, IMAGE_SUBDIRECTORIES)
    return {int(path.stem): path for name, path in paths.items() if name.endswith(".jpg") and path.stem.isdecimal()}


def _get_directory_name(url: str) -> str:
    """Return the name of the directory that contains the file at `url`."""
    return PurePosixPath(url).parent.name


def _download_table(work_dir: Path) -> Path:
    """Download the zip archive of `relationships.json` into `work_dir`, and return its path."""
    return download_archive(f"{TABLES_URL}/{TABLE}.zip", work_dir / f"{TABLE}.zip", "Visual Genome's relationships")


def _download_images(image_ids: Sequence[int], id_tables: IdTables, work_dir: Path) -> dict[int, Path]:
    """Download the images `image_ids` into `work_dir`, and return the available ones by id.

    The official directory that `id_tables` lists for an image is tried first.
    Up to `MAX_MISSING_FRACTION` may fail permanently. Any other failure raises, so that a retry can resume.
    """
    label = "Visual Genome's images"
    listed_directories = {image.image_id: _get_directory_name(image.url or "") for image in id_tables.images}
    downloads = {}
    for image_id in image_ids:
        urls = [f"{base_url}/{image_id}.jpg" for base_url in VISUAL_GENOME_URLS]
        urls.sort(key=lambda url: _get_directory_name(url) != listed_directories.get(image_id))
        downloads[image_id] = Download(work_dir / f"{image_id}.jpg", tuple(urls), validator=get_image_error)
    failures = download_files(list(downloads.values()), label)
    are_permanent = all(failure.is_permanent for failure in failures.values())
    if not are_permanent or len(failures) > MAX_MISSING_FRACTION * len(image_ids):
        raise create_download_error(failures, label)
    return {image_id: download.path for image_id, download in downloads.items() if download not in failures}
