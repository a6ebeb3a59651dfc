"""Finds location data in the metadata of an image file, and removes it without changing the decoded pixels."""

import re
import struct
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

from PIL import ExifTags, Image, ImageFile, ImageSequence, IptcImagePlugin

from datasets_build.schema import Draft
from datasets_build.schema.decoding import open_image, open_image_file
from datasets_build.schema.images import ImageRef

GPS_TAGS = {ExifTags.GPS[name] for name in ("GPSLatitude", "GPSLongitude", "GPSDestLatitude", "GPSAreaInformation")}
GEOTIFF_TAGS = {33922, 34264, 34735, 50844}  # tie points, transformation, key directory, RPC coefficients
IPTC_DATASETS = (27, 90, 92, 95, 101)  # of record 2: content location, city, sublocation, state, country
# Lowercase property names of XMP, GML, text chunks and comments.
PROPERTY_NAMES = (
    b"latitude", b"longitude", b"gpsposition", b"gpscoordinates", b"iso6709", b"opengis.net/gml",
    b"photoshop:city", b"photoshop:state", b"photoshop:country", b"iptc4xmpcore:location", b"iptc4xmpext:location",
)  # fmt: skip
VIDEO_LOCATION = re.compile(rb"\xa9xyz....[+-]\d\d", re.DOTALL)  # in the MP4 clip appended to a motion photo
EXIF_HEADER = re.compile(rb"II\*\x00\x08\x00\x00\x00|MM\x00\*\x00\x00\x00\x08")
MAX_EXIF_BYTES = 2**16  # the size of a JPEG segment


def has_location(path: Path) -> bool:
    """Return whether the image at `path` has coordinates or a location name. Malformed metadata counts as one."""
    with open_image_file(path) as stream:
        content = stream.read()
    with open_image(path, content) as file, warnings.catch_warnings(action="ignore"):
        try:
            return _has_embedded_location(content) or _has_png_text_location(file) or _has_tagged_location(file)
        except OSError, SyntaxError, ValueError, TypeError, struct.error:
            return True


def strip_locations(draft: Draft, output_directory: Path) -> Draft:
    """Replace each image of `draft` that has location data with a PNG of its pixels in `output_directory`."""

    @cache
    def strip_location(source: ImageRef) -> ImageRef:
        """Return `source`, or a PNG copy without metadata if it has location data."""
        if not has_location(source.path):
            return source
        path = output_directory / f"{source.content_hash}.png"
        source.open().save(path)
        return ImageRef.from_file(path)

    rows = [
        replace(row, images=tuple(image.with_file(strip_location(image.uncropped)) for image in row.images))
        for row in draft.rows
    ]
    return replace(draft, rows=rows)


def _has_png_text_location(file: ImageFile.ImageFile) -> bool:
    """Return whether a decompressed PNG text chunk of `file` has location data."""
    # ImageMagick stores a profile as its name, its length and hex digits.
    for key, text in getattr(file, "text", {}).items():
        content = bytes.fromhex("".join(text.split()[2:])) if key.startswith("Raw profile type") else text.encode()
        if key.endswith(("iptc", "8bim")) and any(bytes([0x1C, 2, number]) in content for number in IPTC_DATASETS):
            return True
        if _has_embedded_location(content):
            return True
    return False


def _has_embedded_location(content: bytes) -> bool:
    """Return whether the raw bytes `content` have location data.

    This covers what Pillow skips: further frames and segments, thumbnails and trailers.
    """
    text = content.replace(b"\0", b"").lower()  # without NUL bytes, UTF-16 matches too
    if any(name in text for name in PROPERTY_NAMES) or VIDEO_LOCATION.search(content):
        return True
    for header in EXIF_HEADER.finditer(content):
        exif = Image.Exif()
        exif.load(content[header.start() : header.start() + MAX_EXIF_BYTES])
        if _has_coordinates(exif):
            return True
    return False


def _has_tagged_location(file: ImageFile.ImageFile) -> bool:
    """Return whether the IPTC record of `file`, or the EXIF of any frame, has location data."""
    iptc = IptcImagePlugin.getiptcinfo(file) or {}
    if any(iptc.get((2, number)) for number in IPTC_DATASETS):
        return True
    frames = ImageSequence.Iterator(file) if file.format in ("TIFF", "MPO") else [file]
    return any(_has_coordinates(frame.getexif()) for frame in frames)


def _has_coordinates(exif: Image.Exif) -> bool:
    """Return whether `exif` has a GPS position or GeoTIFF tags."""
    return not (GEOTIFF_TAGS.isdisjoint(exif) and GPS_TAGS.isdisjoint(exif.get_ifd(ExifTags.IFD.GPSInfo)))
