"""Thumbnails of dataset images."""

import io

from benchmarks.predictions import SHORT_HASH_LENGTH
from datasets_build.schema.images import ImageRef

MAX_SIDE = 512  # pixels; a card shows about a third of that, and a click shows the full size


def get_thumbnail_name(image: ImageRef) -> str:
    """Return the file name of the thumbnail of `image`, which its content determines."""
    return f"{image.digest[:SHORT_HASH_LENGTH]}-{MAX_SIDE}.jpg"


def encode_thumbnail(image: ImageRef) -> bytes:
    """Return `image` as a JPEG of at most `MAX_SIDE` pixels per side."""
    thumbnail = image.open()
    thumbnail.thumbnail((MAX_SIDE, MAX_SIDE))
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=75)
    return buffer.getvalue()
