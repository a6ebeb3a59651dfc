"""The base class of text-prompted localizers, which batches images and caches detections by image and word."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
lazy from PIL.Image import Image
lazy from torch import Tensor

from baselines.localizers.base import EntityRegions, HashedImage, Region
from benchmarks.adapter import Description
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.workers import MIN_ITEMS_FOR_PROCESSES, map_in_workers
from datasets_build.schema import Triplet

type Detection = NDArray[np.float32]  # along the last axis, in a layout that each localizer defines
type ImageQuery = tuple[Any, list[str]]  # a preprocessed image, and the words to detect in it

NOUN_PROMPT = "a photo of a {}"


class PromptedLocalizer(ABC):
    """Localizes words with `model`, or else `default_model`. `threshold` overrides `default_threshold`."""

    default_model: ClassVar[str]
    default_threshold: ClassVar[float]

    def __init__(self, runtime: Runtime, model: str = "", threshold: float | None = None) -> None:
        self._runtime = runtime
        self._model_name = model or self.default_model
        self.threshold = self.default_threshold if threshold is None else threshold
        self._has_started_workers = False

    @abstractmethod
    def get_cache_fields(self) -> object:
        """Return the values that the detections depend on. They exclude the threshold and the scored backbone."""

    @abstractmethod
    def describe(self) -> Description:
        """Return the model metadata that a result records."""

    @abstractmethod
    def download(self) -> None:
        """Download the model's files."""

    @staticmethod
    @abstractmethod
    def extract_region(detection: Detection, size: tuple[int, int], threshold: float) -> Region | None:
        """Return the region of `detection` in an image of `size`, or `None` unless it is above `threshold`."""

    @abstractmethod
    def _preprocess(self, images: Sequence[Image]) -> Sequence[Any]:
        """Convert each of `images` to the model's input. This may run in a worker thread."""

    @abstractmethod
    def _detect_batch(self, queries: Sequence[ImageQuery]) -> Tensor:
        """Return one fixed-width detection for each word of `queries`, independent of the threshold."""

    def detect_words(self, images: Sequence[HashedImage], words: Sequence[str]) -> Detection:
        """Return the detection of `words[i]` in `images[i]`. The model runs once per image, for all its words."""
        image_by_digest = {digest: image for image, digest in images}
        pairs = [(image.digest, word) for image, word in zip(images, words, strict=True)]

        def preprocess_pairs(batch: Sequence[tuple[str, str]]) -> list[tuple[Any, str]]:
            """Replace the image digest of each (digest, word) in `batch` with the preprocessed image."""
            batch_images = {digest: image_by_digest[digest] for digest, _ in batch}
            preprocessed = self._preprocess(list(batch_images.values()))
            input_by_digest = dict(zip(batch_images, preprocessed, strict=True))
            return [(input_by_digest[digest], word) for digest, word in batch]

        keys = [f"{digest[:32]} {word}" for digest, word in pairs]
        cache = self._runtime.memo("localizations", self, lambda pair: f"the word {pair[1]!r}")
        batch_size = self._runtime.batch_size or self._runtime.batch_config.scorer_batch_size
        outputs = cache.get_or_compute(
            keys, pairs, self._detect_pairs, batch_size, preprocess_pairs, group=lambda pair: pair[0]
        )
        return outputs.values

    def _detect_pairs(self, pairs: Sequence[tuple[Any, str]]) -> Tensor:
        """Return the detection of each (preprocessed image, word) pair. The `pairs` of one image are consecutive."""
        groups = [list(group) for _, group in groupby(pairs, key=lambda pair: id(pair[0]))]
        return self._detect_batch([(group[0][0], [word for _, word in group]) for group in groups])

    def locate(self, images: Sequence[HashedImage], triplets: Sequence[Triplet]) -> list[EntityRegions]:
        """Locate the subject and the object of `triplets[i]` in `images[i]`."""
        pairs = list(zip(images, triplets, strict=True))
        image_by_key = {
            (image.digest, word): image
            for image, triplet in pairs
            for word in (triplet.subject, triplet.object)
            if word
        }
        regions = self._locate_words(list(image_by_key.values()), [word for _, word in image_by_key])
        region_by_key = dict(zip(image_by_key, regions, strict=True))
        return [
            (region_by_key.get((image.digest, triplet.subject)), region_by_key.get((image.digest, triplet.object)))
            for image, triplet in pairs
        ]

    def _locate_words(self, images: Sequence[HashedImage], words: Sequence[str]) -> list[Region | None]:
        """Return the region of `words[i]` in `images[i]`, or `None` if it is not detected."""
        if not words:
            return []
        worker_count = self._runtime.batch_config.worker_count
        use_processes = len(words) >= MIN_ITEMS_FOR_PROCESSES
        start_count = worker_count if use_processes and not self._has_started_workers else 0
        self._has_started_workers |= use_processes
        # The worker processes start and import this package while the model loads and runs.
        with closing(map_in_workers(_do_nothing, range(start_count), worker_count, chunk_size=1)):
            detections = self.detect_words(images, words)
        arguments = zip(detections, (hashed.image.size for hashed in images), strict=True)
        extract = partial(_extract_region, self.extract_region, self.threshold)
        chunk_size = math.ceil(len(words) / worker_count)
        return list(map_in_workers(extract, arguments, worker_count, chunk_size, use_processes=use_processes))


def _extract_region(
    extract: Callable[..., Region | None], threshold: float, arguments: tuple[Detection, tuple[int, int]]
) -> Region | None:
    """Call `extract` with a (detection, image size) pair of `arguments` and with `threshold`, in a worker."""
    return extract(*arguments, threshold)


def _do_nothing(item: object) -> None:
    """Ignore `item`. A worker that receives this function imports its module."""
