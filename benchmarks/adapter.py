"""The adapter protocols, and the values that an adapter returns to the engine."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from numpy.typing import ArrayLike
lazy from PIL.Image import Image

from datasets_build.schema import Caption
from datasets_build.schema.images import ImageRef
from datasets_build.utils.errors import ConceptBenchError
from datasets_build.utils.record import Record


class AdapterError(ConceptBenchError):
    """An adapter cannot be loaded, or does not follow the adapter protocol."""


class AdapterOutputError(AdapterError):
    """An adapter returned values that cannot be scored, such as NaN or an array of the wrong shape."""


@dataclass(frozen=True)
class Flagged:
    """An output with named boolean flags for each input, such as "truncated". The result counts each flag."""

    values: ArrayLike
    flags: Mapping[str, ArrayLike]
    tokens: Mapping[str, int] = field(default_factory=dict)  # those that a server counted for the whole call, by kind


class Training(Record):
    """The checkpoint of a trained adapter, and the dataset that it was trained on."""

    checkpoint: str  # its hash
    recipe: str
    seed: int
    dataset: str
    version: str
    fingerprint: str
    pictures_seen: int = 0  # the number of the benchmark's images that it was trained or validated on


@dataclass(frozen=True)
class Description:
    """The metadata of an adapter that a result records."""

    backbone: str | None = None
    weights: str | None = None  # a hash of the weights
    config: Mapping[str, Any] = field(default_factory=dict)
    training: Training | None = None
    seen: Collection[str] = ()  # the digests of the images that it was trained or validated on
    trained_on: tuple[str, ...] = ()  # the collections or benchmarks that any of its components was trained on
    precision: str | None = None  # set only if it differs from the runtime's, as for a model in memory
    device: str | None = None  # likewise
    checkpoint: bytes | None = field(default=None, repr=False)  # saved next to the result if the run called `fit`
    omitted_settings: Collection[str] = ()  # those that change no score, and so do not identify the model


@runtime_checkable
class DualEncoder(Protocol):
    """Embeds images and captions separately. The score of a pair is the cosine similarity of its embeddings."""

    def encode_images(self, images: Sequence[Image]) -> ArrayLike | Flagged:
        """Embed `images` as an array or tensor of shape (batch, width)."""

    def encode_captions(self, captions: Sequence[Caption]) -> ArrayLike | Flagged:
        """Embed `captions` as an array or tensor of shape (batch, width)."""


@runtime_checkable
class PairScorer(Protocol):
    """Scores an image and a caption jointly. A score may depend only on that image and that caption."""

    def score_pairs(self, images: Sequence[Image], captions: Sequence[Caption]) -> ArrayLike | Flagged:
        """Score `images[i]` with `captions[i]`. A higher score is a better match."""


@runtime_checkable
class CaptionChooser(Protocol):
    """Answers multiple-choice questions about images."""

    def choose_captions(
        self, images: Sequence[Image], options: Sequence[Sequence[Caption]]
    ) -> Sequence[int | None] | ArrayLike | Flagged:
        """Return the index of the caption in `options[i]` that describes `images[i]`, or `None` or -1 for no answer."""


type Adapter = DualEncoder | PairScorer | CaptionChooser
type EvaluationProtocol = Literal["score", "multiple-choice"]
type Pair = tuple[Caption, ImageRef]
