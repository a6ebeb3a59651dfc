"""Locates or downloads the photographs of the built-in role probes."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

lazy from filelock import FileLock

from datasets_build.builders import coco_images
from datasets_build.builders.bla import tables as bla
from datasets_build.builders.roles.annotations import CollectionAnnotation
from datasets_build.utils.errors import CorruptFileError, NotFoundError, format_error_list
from datasets_build.utils.hashing import hash_file
lazy from datasets_build.download.archives import download_members
lazy from datasets_build.download.downloader import Download, download_required_files

FLICKR8K_URL = "https://github.com/jbrownlee/Datasets/releases/download/Flickr8k/Flickr8k_Dataset.zip"
SOURCE_PATTERNS = ("*.jpg", "*/*.jpg", "*/*/*.jpg", "*/*/*/*.jpg")


def find_photographs(annotations: Collection[CollectionAnnotation], source: Path) -> dict[str, Path]:
    """Map the identifier of each of `annotations` to its file under `source`, preferring a pinned copy."""
    paths_by_name = defaultdict(list)
    for pattern in SOURCE_PATTERNS:
        for path in source.glob(pattern, case_sensitive=False):
            paths_by_name[path.name.lower()].append(path)
    paths = {}
    missing = []
    for annotation in annotations:
        if candidates := sorted(paths_by_name[annotation.file_name.lower()]):
            pinned = (path for path in candidates if hash_file(path) == annotation.sha256)
            paths[annotation.identifier] = next(pinned, candidates[0])
        else:
            missing.append(f"{annotation.file_name} of {annotation.collection}")
    if missing:
        heading = f"Put these photographs in {source} or its subdirectories, or omit --source to download them:"
        raise NotFoundError(format_error_list(heading, missing))
    return paths


def download_photographs(annotations: Collection[CollectionAnnotation], cache_dir: Path) -> dict[str, Path]:
    """Download the photographs of `annotations` that `cache_dir` lacks, and map each identifier to its file."""
    paths = {item.identifier: cache_dir / item.collection / item.file_name for item in annotations}
    archived = [item for item in annotations if item.collection == "flickr8k"]
    downloads = [
        Download(paths[item.identifier], _list_urls(item), item.sha256)
        for item in annotations
        if item.collection != "flickr8k"
    ]
    with FileLock(cache_dir / ".lock"):
        download_required_files(downloads, "the role probes' photographs")
        _delete_modified_files(archived, paths)
        names = [item.file_name for item in archived]
        download_members(FLICKR8K_URL, names, cache_dir / "flickr8k", "Flickr8k's photographs")
        if modified := _delete_modified_files(archived, paths):
            heading = "These files of Flickr8k's archive differ from their pinned hashes. Build with --source instead:"
            raise CorruptFileError(format_error_list(heading, modified))
    return paths


def _list_urls(annotation: CollectionAnnotation) -> tuple[str, ...]:
    """Return the URLs at which the Visual Genome or COCO photograph of `annotation` may be."""
    if annotation.collection == "visual-genome":
        return tuple(f"{url}/{annotation.file_name}" for url in bla.IMAGE_BASE_URLS)  # the pins are of BLA's copy
    return (f"{coco_images.HOST}/{annotation.collection.removeprefix('coco-')}/{annotation.file_name}",)


def _delete_modified_files(annotations: Collection[CollectionAnnotation], paths: Mapping[str, Path]) -> list[str]:
    """Delete each file of `annotations` in `paths` that differs from its pin, and return their names."""
    names = []
    for annotation in annotations:
        path = paths[annotation.identifier]
        if path.is_file() and hash_file(path) != annotation.sha256:
            path.unlink()
            names.append(path.name)
    return names
