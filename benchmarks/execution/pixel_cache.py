"""Decodes and transforms image files in workers, and keeps the pixels in memory for the later runs of this process."""

import math
import os
import time
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

lazy from PIL.Image import Image

from benchmarks.execution.usage import charge_cpu_seconds
from benchmarks.execution.workers import CHUNK_SIZE, MIN_ITEMS_FOR_PROCESSES, map_in_workers
from datasets_build.schema.images import ImageRef, hash_pixels
from datasets_build.utils.errors import InvalidArgumentError

DEFAULT_MAX_GIGABYTES = 2
PREFETCH_BYTES_PER_WORKER = 64 * 2**20  # several seconds of decoding, which covers the import of a model's libraries


class Pixels(NamedTuple):
    """The output of a transform for one image file."""

    values: Any
    source_digest: str  # the hash of the pixels before the transform
    cpu_seconds: float


class PixelCache:
    """Holds `Pixels` by transform and image digest, up to `$CONCEPTBENCH_PIXEL_CACHE_GB`.

    When it is full, it evicts only the entries of other transforms. A sweep reads its images in a cycle, so evicting
    the least recently used image would always evict the one that is needed next.
    """

    def __init__(self) -> None:
        self.is_enabled = True  # false if no later run can use the pixels
        self._entries: dict[Hashable, dict[str, Pixels]] = {}
        self._byte_count = 0.0

    @contextmanager
    def set_enabled(self, is_enabled: bool) -> Iterator[None]:
        """Set whether new pixels are stored, for the duration of the block."""
        was_enabled = self.is_enabled
        self.is_enabled = is_enabled
        try:
            yield
        finally:
            self.is_enabled = was_enabled

    def load(
        self, transform: Callable[[Image], Any], images: Sequence[ImageRef], worker_count: int, key: str | None = None
    ) -> Generator[Pixels]:
        """Start decoding those of `images` that are not cached, and return a generator of the pixels of all.

        Without a `key`, `transform` is a `PixelTransform`, which is its own key and may run in worker processes. With
        one, it is any function, and runs in threads.
        """
        max_bytes = _read_max_bytes()
        transform_id = key or transform
        entries = self._entries.get(transform_id, {})
        cached = [entries.get(image.digest) for image in images]
        missing = [image for image, pixels in zip(images, cached, strict=True) if pixels is None]
        decode = partial(_decode_pixels, transform)
        first_pixels = list(map(decode, missing[:1]))  # in this thread, because the first call may load a model
        bytes_per_image = _count_bytes(first_pixels[0].values) if missing else math.inf
        prefetch_count = int(worker_count * PREFETCH_BYTES_PER_WORKER // max(bytes_per_image, 1))
        use_processes = key is None and len(missing) >= MIN_ITEMS_FOR_PROCESSES
        other_pixels = map_in_workers(decode, missing[1:], worker_count, CHUNK_SIZE, prefetch_count, use_processes)
        decoded = chain(first_pixels, other_pixels)

        def generate_pixels() -> Generator[Pixels]:
            """Merge the cached and the decoded pixels, and store the decoded ones."""
            with closing(other_pixels):
                for image, pixels in zip(images, cached, strict=True):
                    if pixels is None:
                        pixels = next(decoded)
                        if self.is_enabled:
                            self._store(transform_id, image.digest, pixels, max_bytes)
                    else:
                        charge_cpu_seconds(pixels.cpu_seconds)
                    # An adapter must not be able to modify what a later run receives.
                    if key is None:
                        pixels.values.flags.writeable = False
                    yield pixels if key is None else deepcopy(pixels)

        return generate_pixels()

    def _store(self, transform_id: Hashable, digest: str, pixels: Pixels, max_bytes: float) -> None:
        """Add `pixels` if they fit in `max_bytes`, after evicting other transforms as needed, the oldest first."""
        size = _count_bytes(pixels.values)
        for other_id in list(self._entries):
            if size <= max_bytes < self._byte_count + size and other_id != transform_id:
                self._byte_count -= sum(_count_bytes(entry.values) for entry in self._entries.pop(other_id).values())
        if self._byte_count + size <= max_bytes and digest not in self._entries.setdefault(transform_id, {}):
            self._entries[transform_id][digest] = pixels
            self._byte_count += size


PIXEL_CACHE = PixelCache()


def _decode_pixels(transform: Callable[[Image], Any], image: ImageRef) -> Pixels:
    """Decode, verify, hash and transform the file that `image` refers to."""
    start_time = time.thread_time()
    decoded = image.open()
    return Pixels(transform(decoded), hash_pixels(decoded), time.thread_time() - start_time)


def _count_bytes(value: object) -> float:
    """Return the size of an array, a tensor or a mapping of those. Any other `value` is infinite, so is not cached."""
    if isinstance(value, Mapping):
        return sum(map(_count_bytes, value.values()))
    return getattr(value, "nbytes", math.inf)


def _read_max_bytes() -> float:
    """Return the size bound of the pixel cache in bytes, from `$CONCEPTBENCH_PIXEL_CACHE_GB`."""
    text = os.environ.get("CONCEPTBENCH_PIXEL_CACHE_GB") or str(DEFAULT_MAX_GIGABYTES)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 1e9
    raise InvalidArgumentError(f"CONCEPTBENCH_PIXEL_CACHE_GB is {text!r}; expected 0 or more gigabytes.")
