"""Control adapters. Each ignores the image, the caption or word order, to measure how much a benchmark needs it."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
lazy from PIL.Image import Image

from baselines.adapters.clip import Clip
from baselines.backbones import DEFAULT_BACKBONE
from baselines.backbones.vectors import Vectors, l2_normalize
from baselines.language import reference_prompts
from benchmarks.adapter import Description, Flagged
from benchmarks.execution.runtime import Runtime
from datasets_build.schema import Caption
from datasets_build.schema.images import hash_pixels
from datasets_build.utils.hashing import hash_json


def embed_cosines(cosines: ArrayLike) -> Vectors:
    """Return 2-D unit vectors whose cosines with (1, 0), the vector for a cosine of 1, are `cosines`."""
    x = np.asarray(cosines, np.float32)
    return np.stack([x, np.sqrt(1 - x**2)], axis=1)


class Random:
    """Embeds each distinct image and caption as a pseudo-random vector."""

    name = "random"

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed

    def get_cache_fields(self) -> dict[str, object]:
        """Return the seed, which alone determines the outputs."""
        return {"seed": self._seed}

    def describe(self) -> Description:
        """Declare that the adapter has no training data."""
        return Description(trained_on=("none",))

    def encode_images(self, images: Sequence[Image]) -> Vectors:
        """Embed each of `images` by a hash of its pixels."""
        return self._hash_to_vectors([hash_pixels(image) for image in images])

    def encode_captions(self, captions: Sequence[Caption]) -> Vectors:
        """Embed each of `captions` by a hash of its text."""
        return self._hash_to_vectors([caption.text for caption in captions])

    def _hash_to_vectors(self, contents: Sequence[str]) -> Vectors:
        """Return the centred bytes of a seeded hash of each of `contents`, which no library upgrade can change."""
        hashes = [list(bytes.fromhex(hash_json(self._seed, content))) for content in contents]
        return np.array(hashes, np.float32) - np.float32(127.5)


class TextOnly:
    """Scores a caption higher the fewer words it has, and ignores the image."""

    name = "text-only"
    reads_images = False

    def get_cache_fields(self) -> dict[str, object]:
        """Return no fields, because the adapter has no settings."""
        return {}

    def describe(self) -> Description:
        """Declare that the adapter has no training data."""
        return Description(trained_on=("none",))

    def encode_images(self, images: Sequence[Image]) -> Vectors:
        """Return the same vector for all `images`."""
        return embed_cosines([1.0] * len(images))

    def encode_captions(self, captions: Sequence[Caption]) -> Vectors:
        """Embed `captions` so that each scores 1 / (2 + its word count)."""
        return embed_cosines([1 / (2 + len(caption.text.split())) for caption in captions])


class ImageOnly:
    """Scores an image by its mean similarity to the reference captions, and ignores the pair's caption."""

    name = "image-only"

    def __init__(self, backbone: str = DEFAULT_BACKBONE) -> None:
        self._clip = Clip(backbone)

    def setup(self, runtime: Runtime) -> None:
        """Create the backbone's cached encoder on `runtime`."""
        self._encoder = runtime.encoder(self._clip)

    def get_cache_fields(self) -> object:
        """Return the backbone's cache fields."""
        return self._clip.get_cache_fields()

    def describe(self) -> Description:
        """Return the backbone's metadata."""
        return self._clip.describe()

    def download(self) -> None:
        """Download the backbone's weights."""
        self._clip.download()

    def encode_images(self, images: Sequence[Image]) -> Vectors:
        """Embed `images` so that each scores its mean cosine with the reference captions."""
        embeddings = self._encoder.images(images, lambda image: image).values
        return embed_cosines(l2_normalize(embeddings) @ self._mean_caption_embedding)

    def encode_captions(self, captions: Sequence[Caption]) -> Vectors:
        """Return the same vector for all `captions`."""
        return embed_cosines([1.0] * len(captions))

    @cached_property
    def _mean_caption_embedding(self) -> Vectors:
        """The mean normalized embedding of the reference captions."""
        captions = [Caption(text) for text in reference_prompts.list_captions()]
        return np.asarray(l2_normalize(self._encoder.captions(captions).values).mean(axis=0))


class BagOfWords(Clip):
    """A backbone that reads each caption's words in alphabetical order, in lower case and without punctuation."""

    name = "bag-of-words"

    def __init__(self, backbone: str = DEFAULT_BACKBONE) -> None:
        self.image_encoder = Clip(backbone)
        super().__init__(backbone)

    def canonical(self, caption: Caption) -> Caption:
        """Sort the words of `caption`. The engine deduplicates on the result, so permutations tie exactly."""
        words = re.findall(r"\w+(?:['-]\w+)*", caption.text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
        return Caption(" ".join(sorted(words)))

    def get_caption_keys(self, captions: Sequence[Caption]) -> list[list[int]]:
        """Return the token ids of the canonical form of each of `captions`."""
        return super().get_caption_keys([self.canonical(caption) for caption in captions])

    def encode_captions(self, captions: Sequence[Caption]) -> Flagged:
        """Embed the canonical form of each of `captions`."""
        return super().encode_captions([self.canonical(caption) for caption in captions])
