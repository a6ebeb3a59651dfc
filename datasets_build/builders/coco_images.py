"""Locates and downloads COCO images, which several datasets use."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from datasets_build.builders.listed import ImageResolver, make_local_resolver
from datasets_build.schema import Cell
from datasets_build.schema.images import get_image_error
lazy from datasets_build.download.downloader import Download, download_required_files

HOST = "http://images.cocodataset.org"
SUBDIRECTORIES = ("val2017", "val2014", "train2017", "train2014", "images", "images/val2017", "images/val2014", ".")
LICENCE = "Each photograph keeps the Flickr licence that COCO's annotations name."
CITATION = "Lin et al. 2014, Microsoft COCO: Common Objects in Context."


def get_host_path(file_name: str, directory: str = "val2017") -> str:
    """Return the path of `file_name` on COCO's host. A 2014 name contains its directory; others use `directory`."""
    name = PurePosixPath(file_name).name
    return f"{name.split('_')[1] if name.startswith('COCO_') else directory}/{name}"


def make_url_column(host_path: str) -> dict[str, Cell]:
    """Return the `image_url` column of the image at `host_path`, from which a published dataset is restored."""
    return {"image_url": f"{HOST}/{host_path}"}


def make_resolver(source: Path | None, work_dir: Path) -> ImageResolver:
    """Return a resolver that reads COCO images from `source`, or downloads them into `work_dir` if it is None."""
    return make_local_resolver(source, SUBDIRECTORIES) if source else partial(download_images, work_dir=work_dir)


def download_images(host_paths: Sequence[str], work_dir: Path) -> Mapping[str, Path]:
    """Download the images at `host_paths` into `work_dir` one by one, and map each host path to its file."""
    paths = {name: work_dir / "images" / PurePosixPath(name).name for name in host_paths}
    downloads = [Download(path, (f"{HOST}/{name}",), validator=get_image_error) for name, path in paths.items()]
    download_required_files(downloads, "COCO's images")
    return paths
