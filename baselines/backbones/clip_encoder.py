"""A backbone as a dual encoder. The `clip` adapter and the dense localizer both use it, and share cached embeddings."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

lazy from PIL.Image import Image

from baselines.backbones.backbone import DEFAULT_BACKBONE, Backbone
from baselines.backbones.pixel_transform import (
    SquareTransform,
    convert_preprocess_config,
    convert_torchvision_transform,
)
from baselines.backbones.provenance import UNKNOWN
from benchmarks.adapter import Description, Flagged
from benchmarks.execution.runtime import Runtime
from datasets_build.schema import Caption
lazy from baselines.backbones.kernels import inference_context
lazy from baselines.backbones.towers import Towers

DEFAULT_IMAGE_SIZE = 224  # open_clip's
_PRECISION_BY_DTYPE = {"torch.bfloat16": "bf16", "torch.float16": "fp16"}  # both sort before torch.float32


class Clip:
    """Scores the cosine of a backbone's image and caption embeddings."""

    name = "clip"

    def __init__(self, backbone: str = DEFAULT_BACKBONE) -> None:
        self._spec = backbone
        self._in_memory_towers: Towers | None = None
        self.setup(Runtime())

    @classmethod
    def from_towers(cls, towers: Towers) -> Self:
        """Create an adapter on `towers` that are already in memory. Its outputs are not cached on disk."""
        adapter = cls()
        adapter._in_memory_towers = towers
        return adapter

    def setup(self, runtime: Runtime) -> None:
        """Bind the adapter to `runtime`. A new runtime resolves and hashes the weights again."""
        if runtime is not getattr(self, "_runtime", None):
            self._runtime = runtime
            self.backbone = Backbone(self._spec, runtime)

    @property
    def towers(self) -> Towers:
        """The in-memory model, or else the backbone's shared copy, which is loaded on first use."""
        return self._in_memory_towers or self.backbone.load_shared()

    def get_cache_fields(self) -> dict[str, object] | None:
        """Return the backbone's cache fields, or `None` for an in-memory model, whose weights can change."""
        return None if self._in_memory_towers else {"backbone": self.backbone.get_cache_fields()}

    def describe(self) -> Description:
        """Return the model metadata that a result records."""
        if self._in_memory_towers:
            dtypes = sorted({str(parameter.dtype) for parameter in self.towers.model.parameters()})
            config = {"weight_dtypes": dtypes}
            precision = _PRECISION_BY_DTYPE.get(dtypes[0]) if self._runtime.precision == "fp32" else None
            device = str(self.towers.device)
            return Description("in memory", config=config, trained_on=(UNKNOWN,), precision=precision, device=device)
        backbone = self.backbone
        return Description(self._spec, backbone.weights, backbone.config, trained_on=backbone.trained_on)

    def download(self) -> None:
        """Download the backbone's files."""
        self.backbone.download()

    def preprocess(self, image: Image) -> Any:
        """Convert `image` to an input of `encode_images`."""
        return self.towers.preprocess(image)

    def get_pixel_transform(self) -> SquareTransform | None:
        """Return the equivalent of `preprocess` for an open_clip model, without loading it. Otherwise return `None`."""
        if self._in_memory_towers:
            return convert_torchvision_transform(getattr(self._in_memory_towers, "transform", None))
        if self._spec.startswith("slip:"):
            return SquareTransform(DEFAULT_IMAGE_SIZE, "bilinear")
        settings = self.backbone.open_clip_settings
        if settings is None:
            return None
        size = settings.image_size or settings.config.get("vision_cfg", {}).get("image_size", DEFAULT_IMAGE_SIZE)
        return convert_preprocess_config(settings.preprocess, size)

    def get_preprocess_key(self) -> str | None:
        """Return the classes and settings of a transformers model's processor, unless user code is part of it."""
        processor = getattr(self.towers, "processor", None)
        if processor is None:
            return None
        components = [processor, getattr(processor, "image_processor", None)]
        is_library_code = all(type(component).__module__.startswith("transformers.") for component in components)
        if not is_library_code or any(map(inspect.isroutine, vars(processor.image_processor).values())):
            return None
        return f"{list(map(type, components))}{processor.image_processor.to_dict()}"

    def encode_images(self, images: Sequence[Any]) -> Any:
        """Return the unnormalised embedding of each of the preprocessed `images`."""
        with inference_context(self.towers.model, self._runtime.precision):
            return self.towers.embed_images(images)

    def get_tokenizer_fields(self) -> list[object] | None:
        """Return the values that, with the class, determine `get_caption_keys`, or `None` for an in-memory model."""
        return None if self._in_memory_towers else self.backbone.get_tokenizer_fields()

    def get_caption_keys(self, captions: Sequence[Caption]) -> list[list[int]]:
        """Return the token ids of each caption. Captions with equal ids have equal embeddings."""
        return self.towers.tokenize_texts([caption.text for caption in captions])

    def encode_captions(self, captions: Sequence[Caption]) -> Flagged:
        """Return the unnormalised embedding of each caption, and flag the truncated captions."""
        texts = [caption.text for caption in captions]
        with inference_context(self.towers.model, self._runtime.precision):
            return Flagged(self.towers.embed_texts(texts), {"truncated": self.towers.detect_truncation(texts)})
