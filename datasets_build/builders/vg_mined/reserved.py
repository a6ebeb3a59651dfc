"""The Visual Genome images that are in a built-in benchmark's test split, and so must be excluded from training."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from datasets_build.builders import aro, vg_concept
from datasets_build.builders.aro import sources as aro_sources
from datasets_build.builders.bla import tables as bla
from datasets_build.builders.upstream import index_files, read_json, read_packaged_lines
from datasets_build.schema.images import ImageRef
from datasets_build.utils.errors import NotFoundError
from datasets_build.utils.hashing import hash_file
from datasets_build.utils.log import logger
lazy from datasets_build.download.archives import download_members

IMAGE_DATA = "image_data.json"
# Needed to identify every reserved image, but too large to package.
ID_TABLES = (IMAGE_DATA, *aro_sources.DRIVE_IDS)


class ImageData(BaseModel):
    image_id: int
    coco_id: int | None = None
    url: str | None = None


@dataclass(frozen=True)
class IdTables:
    """The records of `image_data.json`, and the image ids in ARO's tables. A table that is absent adds nothing."""

    images: Sequence[ImageData] = ()
    aro_ids: Set[int] = frozenset()


NO_ID_TABLES = IdTables()


def read_id_tables(source: Path, *, required: bool) -> IdTables:
    """Read the `ID_TABLES` in `source`. If one is missing, raise if `required`, and otherwise warn."""
    paths = index_files(source, [".", "aro"])
    if missing := [name for name in ID_TABLES if name not in paths]:
        message = f"{source} does not contain {', '.join(missing)}, which identify COCO's and ARO's test images"
        if required:
            raise NotFoundError(f"{message}. Add them from Visual Genome and ARO, or omit --source.")
        logger.warning(f"{message}: only the images in the packaged id lists are excluded.")
    aro_ids = set()
    for name in paths.keys() & aro_sources.DRIVE_IDS.keys():
        aro_ids |= {record.image_id for record in read_json(paths[name], TypeAdapter(list[aro_sources.UpstreamRecord]))}
    return IdTables(_read_image_data(paths[IMAGE_DATA]) if IMAGE_DATA in paths else [], aro_ids)


def download_id_tables(base_url: str, work_dir: Path) -> IdTables:
    """Download the `ID_TABLES` into `work_dir` and read them. `base_url` hosts `image_data.json.zip`."""
    paths = download_members(f"{base_url}/{IMAGE_DATA}.zip", [IMAGE_DATA], work_dir / "lists", "COCO's ids")
    aro_ids = set()
    for name in aro_sources.DRIVE_IDS:
        aro_ids |= aro_sources.download_image_ids(name, work_dir)
    return IdTables(_read_image_data(paths[IMAGE_DATA]), aro_ids)


def get_reserved_ids(id_tables: IdTables = NO_ID_TABLES) -> dict[int, str]:
    """Map the Visual Genome id of each test image to its benchmark, from `id_tables` and the packaged lists."""
    coco_test_ids = set(_read_packaged_ids("coco_ids.txt"))
    ids_by_benchmark: dict[str, Iterable[int]] = {
        "a benchmark on COCO": (image.image_id for image in id_tables.images if image.coco_id in coco_test_ids),
        "VALSE": _read_packaged_ids("visual7w_ids.txt"),
        "ARO": aro.load_image_ids() | id_tables.aro_ids,
        "BLA": (int(Path(name).stem) for name in bla.load_checksums()),
        "vg-concept": vg_concept.load_image_ids(),
    }
    return {image_id: benchmark for benchmark, ids in ids_by_benchmark.items() for image_id in ids}


def find_reserved_duplicates(images: Mapping[int, ImageRef], reserved_paths: Iterable[Path]) -> set[int]:
    """Return the ids of the `images` that have the same bytes as a pinned test image or a file in `reserved_paths`."""
    sha256_hashes = {*vg_concept.load_checksums().values(), *map(hash_file, reserved_paths)}
    blob_hashes = set(bla.load_checksums().values())
    return {
        image_id
        for image_id, image in images.items()
        if image.content_hash in sha256_hashes or bla.compute_checksum(image.path) in blob_hashes
    }


def _read_image_data(path: Path) -> list[ImageData]:
    """Read the `image_data.json` at `path`."""
    return read_json(path, TypeAdapter(list[ImageData]))


def _read_packaged_ids(name: str) -> list[int]:
    """Return the whitespace-separated integers in the packaged file `name`."""
    return [int(word) for line in read_packaged_lines(__file__, name) for word in line.split()]
