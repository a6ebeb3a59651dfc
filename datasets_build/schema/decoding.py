"""Decodes image files to 8-bit RGB. Every image that an adapter receives passes through this module."""

import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO
from pathlib import Path

lazy import numpy as np
lazy from PIL import Image, PngImagePlugin, UnidentifiedImageError
lazy from PIL.ImageFile import ImageFile

from datasets_build.utils.errors import InvalidFileError

MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 256 * 2**20  # holds MAX_PIXELS of uncompressed RGBA
MAX_METADATA_BYTES = 16 * 2**20  # one colour profile or text block of a PNG, unpacked
MIN_PEAK_INTENSITY = 16  # of 255; a high-bit-depth image that scales to less uses another value range
BITS_PER_SAMPLE = 0x0102
PHOTOMETRIC_INTERPRETATION = 0x0106
ORIENTATION = 0x0112
TRANSPOSE_BY_ORIENTATION = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


class ImageDecodeError(InvalidFileError):
    """An image file is unusable. `reason` is `summary` followed by the decoder's or the system's `detail`.

    Manifests store both as the reasons of dropped rows, so their wording is part of the format.
    """

    def __init__(self, path: Path, summary: str, detail: object = None) -> None:
        self.summary = summary
        self.reason = f"{summary} ({detail})" if detail else summary
        super().__init__(f"{path}: {self.reason}. Replace the file, or build the dataset again.")


def open_image_file(path: Path) -> BufferedReader:
    """Open `path` for reading, if it is a regular file of at most `MAX_FILE_BYTES`."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ImageDecodeError(path, "not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            limit = f"over the limit of {MAX_FILE_BYTES // 2**20} MB for an image file"
            raise ImageDecodeError(path, limit, f"{status.st_size:,} bytes")
        return path.open("rb")
    except OSError as error:
        raise ImageDecodeError(path, "cannot be read", error.strerror) from error


@contextmanager
def open_image(path: Path, content: bytes | None = None) -> Iterator[ImageFile]:
    """Open the image at `path`, or its bytes `content`, reading only the header.

    A decoding error, here or inside the block, is raised as `ImageDecodeError`.
    """
    PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MAX_METADATA_BYTES)  # Pillow's is 1 MB
    try:
        with open_image_file(path) if content is None else BytesIO(content) as stream, Image.open(stream) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ImageDecodeError(path, f"{file.width} × {file.height} is over the limit of {MAX_PIXELS:,} pixels")
            yield file
    except UnidentifiedImageError as error:
        raise ImageDecodeError(path, "not a picture") from error
    except Image.DecompressionBombError as error:
        raise ImageDecodeError(path, f"over the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError, struct.error) as error:
        if "MAX_TEXT" in str(error):
            limit = f"{MAX_METADATA_BYTES // 2**20} MB"
            raise ImageDecodeError(path, f"has over {limit} of colour profile or text: save it without") from error
        raise ImageDecodeError(path, "cannot be decoded", error) from error


def decode_image(path: Path, content: bytes | None = None) -> Image.Image:
    """Decode the first frame of `path`, or of its bytes `content`, to 8-bit RGB without metadata.

    The EXIF orientation is applied, and transparent pixels are composited on white.
    """
    with open_image(path, content) as file:
        file.load()
        # Not `exif_transpose`: it writes the other EXIF fields back, and fails on a malformed one.
        transpose_method = TRANSPOSE_BY_ORIENTATION.get(_read_orientation(file))
        image = file.transpose(Image.Transpose[transpose_method]) if transpose_method else file.copy()
        if image.mode == "F" or image.mode.startswith("I"):
            image = _scale_to_8_bits(path, image, file)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        if image.mode != "RGB":
            image = image.convert("RGB")
    image.info = {}
    return image


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the width and height of the image at `path` after EXIF rotation, from its header if possible."""
    with open_image(path) as file:
        swaps_axes = file.format != "TIFF" and _read_orientation(file) in (5, 6, 7, 8)  # Pillow rotates TIFFs
        return (file.height, file.width) if swaps_axes else file.size


def _read_orientation(file: Image.Image) -> int:
    """Return the EXIF orientation of `file`, or 1 (unrotated, as in image viewers) if its EXIF is malformed."""
    try:
        return int(file.getexif().get(ORIENTATION, 1))
    except SyntaxError, ValueError, TypeError, struct.error:
        return 1


def _scale_to_8_bits(path: Path, image: Image.Image, file: Image.Image) -> Image.Image:
    """Scale the 16-bit, 32-bit or float grey `image`, decoded from `file`, to 0-255. Raise on an unknown range."""
    if file.format == "FITS":  # Pillow ignores its byte order, offset and scale
        raise ImageDecodeError(path, "is a FITS file of more than 8 bits: save it with 8 bits")
    values = np.asarray(image)
    low, high = values.min(), values.max()
    tiff_tags = getattr(file, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode == "I" and file.format == "PPM"):
        white = 4095 if tiff_tags.get(BITS_PER_SAMPLE) == (12,) else 65535
    else:  # a 32-bit file does not state its range
        white = 1 if high <= 1 else 255
    if not 0 <= low <= high <= white or 0 < high < white * MIN_PEAK_INTENSITY / 255:
        raise ImageDecodeError(path, f"has values from {low:g} to {high:g}, in an unknown range: save it with 8 bits")
    scaled = values // 257 if white == 65535 else np.rint(values * (255 / white))
    if tiff_tags.get(PHOTOMETRIC_INTERPRETATION) == 0:  # zero is white; Pillow inverts only up to 8 bits
        scaled = 255 - scaled
    if "transparency" in image.info:
        scaled = np.where(values == image.info["transparency"], 255, scaled)
    return Image.fromarray(scaled.astype(np.uint8))
