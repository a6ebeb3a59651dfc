"""Identifies a source image across datasets, in which it may be cropped or re-encoded."""

import re
from collections import defaultdict
from collections.abc import Collection

from datasets_build.builders import get_built_in, get_image_collections
from datasets_build.schema import Split

VISUAL_GENOME = "visual-genome"
_COLUMN_PREFIXES = {1: ("",), 2: ("pos_", "neg_")}  # by the number of images in a row
_COCO_PATH = re.compile(r"(?:(?:train|val|test)2017/|.*/COCO_[a-z]+201[45]_)(\d{12})\.jpg")
_COCO_URL = re.compile(r"https?://images\.cocodataset\.org/\w+/(?:COCO_\w+_)?(\d{12})\.jpg")


def get_image_identifiers(split: Split) -> dict[str, set[str]]:
    """Map the digest of each image of `split` to its uncropped hash and, if known, its `COLLECTION:ID`s.

    Ids come from a built-in benchmark's id columns, a path as Visual Genome or COCO publishes it, or a COCO URL.
    """
    is_from_visual_genome = get_image_collections(split.info.name)[:1] == (VISUAL_GENOME,)
    id_columns = {VISUAL_GENOME: "image_id", "coco": "coco_id"} if is_from_visual_genome else {}
    identifier_column = get_built_in(split.info.name).identifier_column
    identifiers: dict[str, set[str]] = defaultdict(set)
    for row in split.rows:
        for image in row.images:
            identifiers[image.digest].add(image.content_hash)
            if identifier := row.extra.get(identifier_column):
                identifiers[image.digest].add(str(identifier))
            if image.path.parent.name.startswith("VG_100K"):
                identifiers[image.digest].add(f"{VISUAL_GENOME}:{image.path.stem}")
            elif match := _COCO_PATH.fullmatch(f"{image.path.parent.name}/{image.path.name}"):
                identifiers[image.digest].add(f"coco:{int(match[1])}")
        for image, prefix in zip(row.images, _COLUMN_PREFIXES.get(len(row.images), ()), strict=False):
            if match := _COCO_URL.fullmatch(str(row.extra.get(f"{prefix}image_url"))):
                identifiers[image.digest].add(f"coco:{int(match[1])}")
            for collection, column in id_columns.items():
                if (image_id := row.extra.get(prefix + column)) is not None:
                    identifiers[image.digest].add(f"{collection}:{image_id}")
    return dict(identifiers)


def count_seen_images(split: Split, seen: Collection[str]) -> int:
    """Count the images of `split` that have one of the identifiers in `seen`."""
    seen_set = set(seen)
    return sum(not seen_set.isdisjoint(identifiers) for identifiers in get_image_identifiers(split).values())


def can_compare_by_id(split: Split, seen: Collection[str]) -> bool:
    """Return whether `seen` contains ids of a collection in which every image of `split` has an id."""
    collections = _get_id_collections(seen)
    return bool(collections.intersection(*map(_get_id_collections, get_image_identifiers(split).values())))


def find_image_collections(split: Split) -> tuple[str, ...]:
    """Return the collections in which some image of a user's `split` has an id. A built-in's are in the registry."""
    if get_image_collections(split.info.name):
        return ()
    return tuple(sorted(set().union(*map(_get_id_collections, get_image_identifiers(split).values()))))


def _get_id_collections(identifiers: Collection[str]) -> set[str]:
    """Return the `COLLECTION` prefixes of the `identifiers` that have the form `COLLECTION:ID`."""
    return {identifier.partition(":")[0] for identifier in identifiers if ":" in identifier}
