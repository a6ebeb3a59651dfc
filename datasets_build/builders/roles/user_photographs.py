"""Builds the four role probes from a user's annotated photographs."""

from collections.abc import Mapping
from pathlib import Path

from datasets_build.builders.roles.annotations import UserAnnotation, read_annotations
from datasets_build.builders.roles.probes import PROBES, Photograph
from datasets_build.builders.upstream import describe_source
from datasets_build.builders.user_table import validate_dataset_name
from datasets_build.schema import Draft
from datasets_build.schema.decoding import ImageDecodeError
from datasets_build.schema.images import ImageRef
from datasets_build.storage.geotags import has_location
from datasets_build.tables.rows import ImageFinder
from datasets_build.utils.errors import InvalidFileError, format_error_list
from datasets_build.utils.hashing import hash_json

MAX_SIDE = 1536  # pixels; a larger photograph is reduced, because every run decodes and blurs it


def build_user_probes(path: Path, name: str, work_dir: Path) -> list[Draft]:
    """Return each probe of the annotations at `path`, named `name-position` and so on. A probe may have no rows.

    Photographs that are reduced, or that hold location data, are written to `work_dir` without metadata.
    """
    for probe in PROBES:
        validate_dataset_name(probe.create_info(name, "").name)
    photographs = _load_photographs(path, read_annotations(path, UserAnnotation), work_dir)
    annotation_by_id = {photograph.id: photograph.annotation for photograph in photographs}
    drafts = []
    for probe in PROBES:
        rows = probe.create_rows(photographs)
        splits = Draft(probe.create_info(name, ""), rows).get_splits()
        digest = hash_json({split_name: split.fingerprint for split_name, split in splits.items()})
        info = probe.create_info(name, f"roles-{digest[:8]}").model_copy(update={"republish": "everything"})
        drafts.append(Draft(info, rows, probe.list_dropped(annotation_by_id), [describe_source(path)]))
    return drafts


def _load_photographs(path: Path, annotations: Mapping[str, UserAnnotation], work_dir: Path) -> list[Photograph]:
    """Attach its image to each of `annotations`, whose keys are locations in `path`. Report all errors in one."""
    finder = ImageFinder(path.parent)
    photographs = []
    errors = []
    location_by_hash: dict[str, str] = {}
    for location, annotation in annotations.items():
        prefix = f"{location}: image: {annotation.image[:200]!r}"
        image = finder.find(annotation.image)
        if isinstance(image, str):
            errors.append(f"{prefix} {image}")
        elif (first_location := location_by_hash.setdefault(image.content_hash, location)) != location:
            errors.append(f"{prefix} is the photograph of {first_location}; expected one action per photograph")
        else:
            photograph_id = f"{image.path.stem}-{image.content_hash[:8]}"
            try:
                photographs.append(Photograph(photograph_id, annotation, _prepare_image(image, work_dir), {}))
            except ImageDecodeError as error:
                errors.append(f"{prefix} cannot be used: {error.reason}")
    if errors:
        raise InvalidFileError(format_error_list(f"{path} has invalid annotations. Fix these:", errors))
    return photographs


def _prepare_image(image: ImageRef, work_dir: Path) -> ImageRef:
    """Return `image`, or a PNG of its pixels in `work_dir` if it is over `MAX_SIDE` or holds location data."""
    pixels = image.open()
    if max(pixels.size) <= MAX_SIDE and not has_location(image.path):
        return image
    pixels.thumbnail((MAX_SIDE, MAX_SIDE))
    return ImageRef.from_pixels(pixels, work_dir)
