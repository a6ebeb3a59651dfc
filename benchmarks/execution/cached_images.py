"""Embeds images through the cache: each distinct file is decoded once, and equal pixels are embedded once."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from PIL.Image import Image

from benchmarks.execution.batch_cache import CacheFactory, Outputs
from benchmarks.execution.batching import StreamLoader, prefetch_map
from benchmarks.execution.cache_keys import get_decoder_digest
from benchmarks.execution.hooks import AdapterHooks, PixelTransform
from benchmarks.execution.loading import ImageDecoder, LoadedImage, encode_loaded_images, matches_preprocess
from benchmarks.execution.pixel_cache import PIXEL_CACHE, Pixels
from benchmarks.execution.workers import CHUNK_SIZE, MIN_ITEMS_FOR_PROCESSES, map_in_workers
from datasets_build.schema.images import ImageRef, hash_pixels
from datasets_build.utils.hashing import hash_json

DRAWN_IMAGE = "a drawn image"
DRAWN_IMAGE_PREFETCH_COUNT = 512


class _KeyedImage(NamedTuple):
    name: str  # for error messages
    pixel_digest: str
    loaded: LoadedImage


class CachedImageEncoder:
    """The image methods of `CachedEncoder`."""

    def __init__(
        self,
        hooks: AdapterHooks,
        image_hooks: AdapterHooks,
        batch_size: int,
        worker_count: int,
        get_cache: CacheFactory,
    ) -> None:
        self._hooks = hooks
        self._image_hooks = image_hooks
        self._batch_size = batch_size
        self._worker_count = worker_count
        self._embedding_cache = get_cache("images", hooks.image_encoder, _format_image)

    def images[T](self, items: Sequence[T], draw: Callable[[T], Image], keys: Sequence[str] | None = None) -> Outputs:
        """Embed the image `draw(item)`, such as a sub-image, for each of `items`. Equal pixels are embedded once.

        `keys`, if given, replace the hashes of the pixels, so that a cached image is not drawn. `draw` and `items` must
        then be picklable, for worker processes.
        """
        if keys is not None:
            encode = partial(encode_loaded_images, self._hooks.image_encoder)
            loader = StreamLoader(partial(self._draw_images, draw))
            return self._embedding_cache.get_or_compute(keys, items, encode, self._batch_size, loader)
        decoders = [partial(draw, item) for item in items]
        loaded = prefetch_map(partial(self._load_image, name=DRAWN_IMAGE), decoders, self._worker_count)
        return self._embed_loaded_images(list(loaded))

    def embed_image_files(self, images: Sequence[ImageRef]) -> Outputs:
        """Embed the files that `images` refer to. A file whose embedding is cached is not decoded."""
        if not self._image_hooks.reads_images:
            return self._embed_loaded_images([_KeyedImage("an image", "any", LoadedImage(None))] * len(images))
        keys = [get_decoder_digest() + image.digest for image in images]
        return self._embedding_cache.get_or_compute(
            keys,
            images,
            self._encode_batch,
            self._batch_size,
            StreamLoader(self._load_files),
            is_top_level=True,
            get_content_key=attrgetter("pixel_digest"),
        )

    def _load_files(self, images: Sequence[ImageRef]) -> Generator[_KeyedImage]:
        """Decode, hash and preprocess the files that `images` refer to, ahead of the consumer."""
        if transform := self._transform:
            # The workers start first, so that they decode while the comparison with `preprocess` loads the model.
            with closing(PIXEL_CACHE.load(transform, images, self._worker_count)) as all_pixels:
                if self._is_transform_exact:
                    yield from _attach_references(images, all_pixels)
                    return
        hooks = self._image_hooks
        if hooks.preprocess and (declared_key := hooks.get_preprocess_key()) is not None:
            key = hash_json(type(self._hooks.image_encoder).__qualname__, declared_key)
            with closing(PIXEL_CACHE.load(hooks.preprocess, images, self._worker_count, key)) as all_pixels:
                yield from _attach_references(images, all_pixels)
            return
        yield from self._map_in_threads(lambda image: self._load_image(image.open, f"the image {image.path}"), images)

    def _draw_images[T](self, draw: Callable[[T], Image], items: Sequence[T]) -> Generator[LoadedImage]:
        """Draw and preprocess each of `items`, ahead of the consumer."""
        decoders = [partial(draw, item) for item in items]
        if transform := self._transform:
            arrays = map_in_workers(
                partial(_draw_and_transform, draw, transform),
                items,
                self._worker_count,
                prefetch_count=DRAWN_IMAGE_PREFETCH_COUNT,
                use_processes=len(items) >= MIN_ITEMS_FOR_PROCESSES,
            )
            with closing(arrays):
                if self._is_transform_exact:
                    yield from (LoadedImage(array, decode) for array, decode in zip(arrays, decoders, strict=True))
                    return
        hooks = self._image_hooks
        yield from self._map_in_threads(lambda decode: LoadedImage.from_image(decode(), decode, hooks), decoders)

    @cached_property
    def _transform(self) -> PixelTransform | None:
        """The transform that the image encoder declares."""
        return self._image_hooks.get_pixel_transform()

    @cached_property
    def _is_transform_exact(self) -> bool:
        """Whether `_transform` can replace the image encoder's `preprocess`."""
        return self._transform is not None and matches_preprocess(self._transform, self._image_hooks)

    def _map_in_threads[T, U](self, load: Callable[[T], U], items: Sequence[T]) -> Generator[U]:
        """Yield `load(item)` for each of `items`, and prefetch in threads. The first call may load a model."""
        yield load(items[0])
        chunk_size = min(self._batch_size, CHUNK_SIZE)
        yield from map_in_workers(
            load, items[1:], self._worker_count, chunk_size, 2 * self._batch_size, use_processes=False
        )

    def _load_image(self, decode: ImageDecoder, name: str) -> _KeyedImage:
        """Call `decode`, hash the pixels and preprocess the image."""
        image = decode()
        return _KeyedImage(name, hash_pixels(image), LoadedImage.from_image(image, decode, self._image_hooks))

    def _embed_loaded_images(self, images: Sequence[_KeyedImage]) -> Outputs:
        """Embed `images` through the cache, under their pixel hashes."""
        keys = [image.pixel_digest for image in images]
        return self._embedding_cache.get_or_compute(keys, images, self._encode_batch, self._batch_size)

    def _encode_batch(self, images: Sequence[_KeyedImage]) -> object:
        """Call the image encoder on `images`."""
        return encode_loaded_images(self._hooks.image_encoder, [image.loaded for image in images])


def _attach_references(images: Sequence[ImageRef], all_pixels: Iterable[Pixels]) -> Iterator[_KeyedImage]:
    """Combine each of `images` with its entry of `all_pixels`."""
    for image, pixels in zip(images, all_pixels, strict=True):
        yield _KeyedImage(f"the image {image.path}", pixels.source_digest, LoadedImage(pixels.values, image.open))


def _draw_and_transform[T](draw: Callable[[T], Image], transform: PixelTransform, item: T) -> NDArray[np.uint8]:
    return transform(draw(item))


def _format_image(image: object) -> str:
    """Name `image` in an error message."""
    return image.name if isinstance(image, _KeyedImage) else DRAWN_IMAGE
