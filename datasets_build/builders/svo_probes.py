"""SVO-Probes, filtered to answerable rows with usable images. Its image URLs expire, so builds differ in coverage.

The RelationCLIP paper's further selection, which depends on a localizer, is the dataset `svo-probes-localized`.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from datasets_build.builders.listed import deduplicate_ids
from datasets_build.builders.upstream import (
    compute_git_blob_hash,
    describe_source,
    find_table,
    index_files,
    mark_subset_or_modified,
    parse_int,
    parse_table,
    parse_triplets,
)
from datasets_build.schema import Caption, Cell, Draft, Row
from datasets_build.schema.decoding import ImageDecodeError
from datasets_build.schema.images import ImageRef, load_image
from datasets_build.schema.manifest import DatasetInfo, DroppedRow, TaskType
from datasets_build.storage.columns import IMAGE_SUFFIXES, get_file_column
from datasets_build.storage.reader import METADATA_FILE, read_manifest, read_split
from datasets_build.utils.errors import CorruptFileError, InvalidFileError, NotFoundError, format_error_list
from datasets_build.utils.hashing import hash_file, hash_json
from datasets_build.utils.log import logger
from datasets_build.utils.text import read_text
lazy from datasets_build.download.downloader import (
    THROTTLED_DROP_REASON,
    Download,
    download_files,
    download_required_files,
    format_drop_reason,
)
lazy from datasets_build.download.transfer import CONTACT_VARIABLE

TABLE = "svo_probes.csv"
TABLE_URLS = (
    f"https://storage.googleapis.com/dm-mmt-models/{TABLE}",
    f"https://raw.githubusercontent.com/google-deepmind/svo_probes/main/{TABLE}",
)
TABLE_GIT_BLOB_HASH = "2dbab46af1169c2d6feb8b2cee26fe7140ffda19"
FULL_ROW_COUNT = 36_841
TYPE_BY_FLAG = {"subj_neg": "subject", "verb_neg": "verb", "obj_neg": "object"}
BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
COLUMNS = (
    *("sentence", "pos_triplet", "neg_triplet", "pos_url", "neg_url", "pos_image_id", "neg_image_id"),
    *TYPE_BY_FLAG,
)
COLUMN_PREFIXES = ("pos", "neg")
MIN_PLACEHOLDER_ID_COUNT = 3  # the same bytes under this many image ids are a host's error image
MIN_COVERAGE = 0.5  # a build with a smaller fraction of the answerable rows is a subset, whatever the cause
MIN_IMAGE_SIDE = 8  # pixels; anything smaller is a spacer image
PLACEHOLDER_REASON = "placeholder picture"
INFO = DatasetInfo(
    name="svo-probes",
    version="1.0.0",
    shape=TaskType.CHOOSE_IMAGE,
    description="SVO-Probes, filtered to answerable rows with usable images: a sentence, its photograph, and one "
    "that differs in subject, verb or object.",
    licence="Table: CC BY 4.0. The photographs belong to third parties and must not be republished.",
    citation="Hendricks and Nematzadeh 2021, Probing Image-Language Transformers for Verb Understanding.",
    republish="annotations",
)

type DropReason = str


class ImageLink(NamedTuple):
    image_id: int
    url: str


@dataclass(frozen=True, slots=True)
class Probe:
    """An upstream row without its images. `drop_reason` is set if the annotation alone makes it unanswerable."""

    row: Row
    links: tuple[ImageLink, ...]
    drop_reason: DropReason | None


def build(source: Path | None, work: Path) -> Draft:
    """Build `svo-probes` from the table in `source`. What `source` does not provide is downloaded into `work`."""
    if source is None:
        download = Download(work / TABLE, TABLE_URLS, validator=_get_checksum_error)
        download_required_files([download], "the SVO-Probes table")
    table_path = find_table(source or work, TABLE)
    probes = _deduplicate_probe_ids(parse_table(table_path, COLUMNS, _parse_probe))
    answerable = [probe for probe in probes if not probe.drop_reason]
    links = sorted({link for probe in answerable for link in probe.links})
    local_paths = _index_images_by_id(table_path.parent) if source else {}
    images = _validate_images(_resolve_links(links, local_paths, work))

    rows, dropped = [], []
    for probe in probes:
        outcome = probe.drop_reason or _attach_images(probe.row, [images[link] for link in probe.links])
        if isinstance(outcome, Row):
            rows.append(outcome)
        else:
            dropped.append(DroppedRow(id=probe.row.id, reason=outcome))
    if not rows:
        reason_counts = Counter(row.reason for row in dropped).most_common()
        heading = "All rows were dropped. Check the connection, or put the images in --source as <image_id>.jpg."
        raise NotFoundError(
            format_error_list(heading, [f"{count:,} rows: {reason}" for reason, count in reason_counts])
        )

    is_official = not _get_checksum_error(table_path)
    full_row_count = len(probes) if is_official else FULL_ROW_COUNT
    is_modified = not is_official and len(probes) >= FULL_ROW_COUNT
    modifications = [f"{table_path} differs from the pinned table"] if is_modified else []
    has_enough_images = len(rows) >= MIN_COVERAGE * len(answerable)
    info = mark_subset_or_modified(INFO, len(probes) if has_enough_images else len(rows), full_row_count, modifications)
    sources = [describe_source(table_path, None if source else TABLE_URLS[0])]
    return Draft(info, rows, dropped, sources, {"test": full_row_count})


def build_localized(dataset_dir: Path, keep_path: Path) -> Draft:
    """Build `svo-probes-localized`: the rows of the svo-probes in `dataset_dir` whose ids are listed in `keep_path`."""
    split = read_split(dataset_dir)
    manifest = read_manifest(dataset_dir)
    keep_ids = set(read_text(keep_path).split())
    if not keep_ids:
        raise InvalidFileError(f"{keep_path} is empty. Write one row id per line.")
    # An id that this build dropped is valid: the list may come from a build in which more URLs were alive.
    if unknown := sorted(keep_ids - {row.id for row in split.rows} - {row.id for row in manifest.dropped}):
        heading = f"{keep_path} must contain one row id of {dataset_dir} per line. Unknown ids:"
        raise InvalidFileError(format_error_list(heading, unknown))
    description = f"{INFO.description} Only rows whose subject and object a localizer found in the positive picture."
    info = split.info.model_copy(update={"name": f"{INFO.name}-localized", "description": description})
    rows = [row for row in split.rows if row.id in keep_ids]
    excluded_ids = [row.id for row in split.rows if row.id not in keep_ids]
    dropped = [DroppedRow(id=row_id, reason="not in the list of rows to keep") for row_id in excluded_ids]
    sources = [*manifest.sources, describe_source(keep_path)]
    return Draft(info, rows, [*manifest.dropped, *dropped], sources, {"test": split.full_rows or FULL_ROW_COUNT})


def count_throttled_rows(dropped: Sequence[DroppedRow]) -> int:
    """Return how many of the `dropped` rows lack an image because of a rate limit, which a later build may recover."""
    return sum(row.reason.endswith(THROTTLED_DROP_REASON) for row in dropped)


def _get_checksum_error(path: Path) -> str | None:
    """Return an error message if the file at `path` is not the official table."""
    return None if compute_git_blob_hash(path) == TABLE_GIT_BLOB_HASH else "differs from the pinned hash"


def _parse_probe(record: dict[str, str]) -> Probe:
    """Parse one `record` of the table. Raise `ValueError` if a flag or an image id is invalid."""
    for column in TYPE_BY_FLAG:
        if record[column].lower() not in BOOLEANS:
            raise ValueError(f"{column} is {record[column]!r}; expected True or False")
    types = [row_type for column, row_type in TYPE_BY_FLAG.items() if BOOLEANS[record[column].lower()]]
    positive, negative = (
        ImageLink(parse_int(record, f"{prefix}_image_id"), record[f"{prefix}_url"]) for prefix in COLUMN_PREFIXES
    )
    links = positive, negative
    extra: dict[str, Cell] = {"neg_triplet": "; ".join(map(",".join, parse_triplets(record["neg_triplet"]))) or None}
    for prefix, link in zip(COLUMN_PREFIXES, links, strict=True):
        extra |= {f"{prefix}_image_id": link.image_id, f"{prefix}_image_url": link.url}
    caption = Caption(record["sentence"], next(iter(parse_triplets(record["pos_triplet"])), None))
    # The table has no ids, and a line number would differ between subsets of it.
    row_id = f"{positive.image_id}-{negative.image_id}-{hash_json(caption.text)[:6]}"
    row = Row(row_id, (caption,), (), next(iter(types), None), extra=extra)
    if len(types) != 1:
        return Probe(row, links, "several negative types" if types else "no negative type")
    return Probe(row, links, None if caption.text else "no sentence")


def _deduplicate_probe_ids(probes: Sequence[Probe]) -> list[Probe]:
    """Return copies of `probes` whose row ids are made unique by `deduplicate_ids`."""
    row_ids = deduplicate_ids(probe.row.id for probe in probes)
    return [replace(probe, row=replace(probe.row, id=row_id)) for probe, row_id in zip(probes, row_ids, strict=True)]


def _index_images_by_id(root: Path) -> dict[int, Path]:
    """Map image ids to the files named `<image_id>.<suffix>` in `root` or `root/images`."""
    paths = index_files(root, ["images", "."]).values()
    return {int(path.stem): path for path in paths if path.stem.isdecimal() and path.suffix.lower() in IMAGE_SUFFIXES}


def _resolve_links(
    links: Sequence[ImageLink], local_paths: Mapping[int, Path], work_dir: Path
) -> dict[ImageLink, Path | DropReason]:
    """Map `links` to files from `local_paths` or the previous build. Download only if `local_paths` is empty."""
    previous = _read_previous_images(work_dir.parent / INFO.name)
    if local_paths:
        return {
            link: local_paths.get(link.image_id) or previous.get(link.url, "not in the source folder") for link in links
        }
    urls = dict.fromkeys(link.url for link in links if link.url not in previous)
    downloads = {url: Download(work_dir / "images" / hash_json(url)[:32], (url,)) for url in urls}
    failures = download_files(list(downloads.values()), "SVO-Probes images")
    if throttled_count := sum(failure.is_throttled for failure in failures.values()):
        logger.warning(f"{throttled_count:,} links were throttled. Build again later: only missing images are fetched.")
    if refused_count := sum(failure.is_refused for failure in failures.values()):
        logger.warning(
            f"{refused_count:,} links were refused. Some hosts require a contact in the user agent: set "
            f"{CONTACT_VARIABLE} to your URL or e-mail address."
        )
    outcome_by_url: dict[str, Path | DropReason] = dict(previous)
    for url, download in downloads.items():
        outcome_by_url[url] = format_drop_reason(failures[download]) if download in failures else download.path
    return {link: outcome_by_url[link.url] for link in links}


def _read_previous_images(dataset_dir: Path) -> dict[str, Path]:
    """Map URLs to the intact images of the build in `dataset_dir`, which may be the only remaining copies."""
    split_dir = dataset_dir / "test"
    if not split_dir.exists():
        return {}
    metadata_path = split_dir / METADATA_FILE
    try:
        name_by_url = {
            record[f"{column}_url"]: record[get_file_column(column)]
            for record in pq.ParquetFile(metadata_path).read().to_pylist()
            for column in INFO.shape.image_columns
        }
    except (OSError, KeyError, pa.ArrowException) as error:
        raise CorruptFileError(
            f"{metadata_path} is corrupt, and its images may be the only copies. Move {dataset_dir}, then build again."
        ) from error
    paths = {url: split_dir / name for url, name in name_by_url.items()}
    return {url: path for url, path in paths.items() if path.is_file() and hash_file(path).startswith(path.stem)}


def _validate_images(paths: Mapping[ImageLink, Path | DropReason]) -> dict[ImageLink, ImageRef | DropReason]:
    """Decode the files in `paths` in parallel, and replace each invalid or placeholder image by a drop reason."""
    with ThreadPoolExecutor() as pool:
        images = dict(zip(paths, pool.map(_validate_image, paths.values()), strict=True))
    digests = {link: image.digest for link, image in images.items() if isinstance(image, ImageRef)}
    ids_by_digest = defaultdict(set)
    for link, digest in digests.items():
        ids_by_digest[digest].add(link.image_id)
    for link, digest in digests.items():
        if len(ids_by_digest[digest]) >= MIN_PLACEHOLDER_ID_COUNT:
            images[link] = PLACEHOLDER_REASON
    return images


def _validate_image(path: Path | DropReason) -> ImageRef | DropReason:
    """Return the image at `path`, or a drop reason if it is undecodable or tiny. A drop reason is passed through."""
    if isinstance(path, str):
        return path
    try:
        return ImageRef.from_file(path) if min(load_image(path).size) >= MIN_IMAGE_SIDE else PLACEHOLDER_REASON
    except ImageDecodeError as error:
        return error.summary  # without the decoder's details, so that equal causes are counted together


def _attach_images(row: Row, outcomes: Sequence[ImageRef | DropReason]) -> Row | DropReason:
    """Return `row` with the two images in `outcomes`, or a drop reason if one is unavailable or they are identical."""
    images = []
    for column, outcome in zip(INFO.shape.image_columns, outcomes, strict=True):
        if isinstance(outcome, str):
            return f"{column}: {outcome}"
        images.append(outcome)
    if images[0].digest == images[1].digest:
        return "the two pictures are the same"
    return replace(row, images=tuple(images))
