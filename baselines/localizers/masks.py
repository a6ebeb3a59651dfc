"""The localizer that reads precomputed masks from any segmenter.

Adapters see no row ids or file names, so a mask's path is the hash of its image's pixels, then the triplet.
A mask is a one-channel PNG of any size, in which bit 1 marks the subject and bit 2 the object.
"""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
lazy from PIL import Image

from baselines.backbones.provenance import UNKNOWN
from baselines.localizers.base import EntityRegions, HashedImage, Region
from benchmarks.adapter import Description
from datasets_build.schema import Triplet
from datasets_build.schema.images import hash_pixels
from datasets_build.utils.errors import CorruptFileError, InvalidFileError, NotFoundError
from datasets_build.utils.hashing import hash_file, hash_json

SUBJECT_BIT = 1
OBJECT_BIT = 2


def mask_path(folder: Path, image: Image.Image, triplet: Triplet) -> Path:
    """Return the path of the mask of `triplet` in `image`, under the mask directory `folder`."""
    return _format_mask_path(folder, hash_pixels(image), triplet)


def _format_mask_path(directory: Path, image_digest: str, triplet: Triplet) -> Path:
    """Return the path under `directory` of the mask of `triplet` in the image with `image_digest`."""
    return directory / image_digest[:16] / f"{','.join(quote(word, safe=' ') for word in triplet)}.png"


class MaskDirectory:
    """Reads regions from the masks in `directory`, which are hashed when it is created."""

    def __init__(self, directory: str) -> None:
        self._directory = Path(directory)
        self._digests = {path: hash_file(path) for path in self._directory.glob("*/*.png")}
        if not self._digests:
            raise NotFoundError(
                f"{directory} contains no masks. For LSeg's, run `python -m baselines.localizers.lseg`."
            )

    def get_cache_fields(self) -> str:
        """Return the hash of all masks and their relative paths."""
        return hash_json({path.relative_to(self._directory).as_posix(): value for path, value in self._digests.items()})

    def describe(self) -> Description:
        """Return the metadata that a result records. The segmenter's training data is unknown."""
        return Description(weights=self.get_cache_fields(), config={"threshold": None}, trained_on=(UNKNOWN,))

    def download(self) -> None:
        """Do nothing: the masks are already on disk."""

    def locate(self, images: Sequence[HashedImage], triplets: Sequence[Triplet]) -> list[EntityRegions]:
        """Read the subject and object regions of `triplets[i]` in `images[i]`."""
        return [self._read_regions(image, triplet) for image, triplet in zip(images, triplets, strict=True)]

    def _read_regions(self, hashed: HashedImage, triplet: Triplet) -> EntityRegions:
        """Read and validate the mask of `triplet` in the `hashed` image, and return its subject and object regions."""
        path = _format_mask_path(self._directory, hashed.digest, triplet)
        try:
            with Image.open(path) as file:
                labels = np.asarray(file.resize(hashed.image.size, Image.Resampling.NEAREST))
        except OSError as error:
            raise InvalidFileError(
                f"The mask {path} is missing or unreadable. For an image without the entities, save all zeros."
            ) from error
        if hash_file(path) != self._digests.get(path):
            raise CorruptFileError(f"The mask {path} changed during the run. Run again when the masks are final.")
        if labels.ndim != 2 or labels.max() > SUBJECT_BIT | OBJECT_BIT:
            raise InvalidFileError(f"The mask {path} must have one channel: 1 for the subject, 2 the object, 3 both.")
        return Region.from_mask(labels & SUBJECT_BIT > 0), Region.from_mask(labels & OBJECT_BIT > 0)
