"""References to image files, identified by content hash, transform and crop box."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

lazy from PIL.Image import Image

from datasets_build.schema.decoding import MAX_PIXELS, ImageDecodeError, decode_image, open_image_file
from datasets_build.schema.transforms import Box, Transform
from datasets_build.utils.hashing import hash_json

__all__ = ["MAX_PIXELS", "Box", "ImageDecodeError", "ImageRef", "get_image_error", "hash_pixels", "load_image"]


@dataclass(frozen=True, slots=True)
class ImageRef:
    """A reference to an image file, with an optional transform and crop box, which are applied in that order."""

    path: Path
    content_hash: str  # of the file's bytes or, for a generated file, of its pixels; the same for every crop
    box: Box | None = None
    transform: Transform | None = None
    digest: str = field(init=False, compare=False)  # the hash of `content_hash`, `transform` and `box`

    def __post_init__(self) -> None:
        digest = hash_json(self.content_hash, self.transform.to_json()) if self.transform else self.content_hash
        object.__setattr__(self, "digest", hash_json(digest, self.box) if self.box else digest)

    @classmethod
    def from_file(cls, path: Path) -> ImageRef:
        """Hash the bytes of the file at `path`, without decoding it."""
        with open_image_file(path) as file:
            return cls(path, hashlib.file_digest(file, "sha256").hexdigest())

    @classmethod
    def from_pixels(cls, image: Image, output_dir: Path) -> ImageRef:
        """Save `image` as a PNG in `output_dir`. Its pixels are hashed, because PNG bytes depend on the compressor."""
        image = image.convert("RGB")
        pixel_hash = hash_pixels(image)
        path = output_dir / f"{pixel_hash[:16]}.png"
        image.save(path, compress_level=3)
        return cls(path, pixel_hash)

    def crop(self, box: Sequence[float]) -> ImageRef:
        """Return a reference to the `box` (left, top, right, bottom) of the file. Pixels outside it are black."""
        left, top, right, bottom = map(round, box)
        if right <= left or bottom <= top or (right - left) * (bottom - top) > MAX_PIXELS:
            raise ImageDecodeError(self.path, f"the box {tuple(box)} is empty or over {MAX_PIXELS:,} pixels")
        return replace(self, box=(left, top, right, bottom))

    @property
    def uncropped(self) -> ImageRef:
        """The same file without the crop box and the transform."""
        return replace(self, box=None, transform=None) if self.box or self.transform else self

    def with_file(self, file: ImageRef) -> ImageRef:
        """Return a reference to `file` with this image's transform and crop box."""
        return replace(self, path=file.path, content_hash=file.content_hash)

    def open(self) -> Image:
        """Decode, transform and crop the image. `content_hash` is verified, so that no cache key is stale."""
        with open_image_file(self.path) as file:
            content = file.read()
        image = decode_image(self.path, content)
        if self.content_hash != hashlib.sha256(content).hexdigest() and self.content_hash != hash_pixels(image):
            raise ImageDecodeError(self.path, "changed after the dataset was read")
        if self.transform:
            image = self.transform.apply(image)
        return image.crop(self.box) if self.box else image


def hash_pixels(image: Image) -> str:
    """Return the SHA-256 of the mode, size and pixels of `image`."""
    hasher = hashlib.sha256(f"{image.mode}{image.size}".encode())
    hasher.update(image.tobytes())
    return hasher.hexdigest()


def load_image(path: Path) -> Image:
    """Decode the file at `path` without verifying a hash. For a dataset's image, use `ImageRef.open`."""
    return decode_image(path)


def get_image_error(path: Path) -> str | None:
    """Return the reason why the file at `path` cannot be decoded, or None if it can."""
    try:
        decode_image(path)
    except ImageDecodeError as error:
        return error.reason
    return None
