"""The base class of the trainable adapters: their settings, their checkpoint and `fit`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

from pydantic import ValidationError
lazy from PIL.Image import Image

from baselines.adapters.clip import Clip
from baselines.backbones import DEFAULT_BACKBONE
from baselines.backbones.provenance import get_training_collections
from baselines.training.checkpoint import BaseModelInfo, Checkpoint, TrainingConfig, TrainingDataInfo
from baselines.training.fitting import TrainingJob, fit_checkpoint
from baselines.training.recipes import Recipe, parse_recipe
from benchmarks.adapter import Description, DualEncoder, Flagged, Training
from benchmarks.execution.cache_keys import compute_built_in_key
from benchmarks.execution.hooks import AdapterHooks, PixelTransform
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.sources import compute_user_digest, is_built_in
from benchmarks.execution.torch_state import preserve_random_state
from datasets_build.builders import get_image_collections
from datasets_build.schema import Caption, CaptionField, Split
from datasets_build.utils.errors import InvalidArgumentError, UnsupportedError
from datasets_build.utils.hashing import hash_json
lazy from baselines.backbones.kernels import inference_context
lazy from baselines.training.encoder import TrainableEncoder
lazy from baselines.training.tuned_towers import TunedTowers


class TrainableAdapter[R: Recipe](ABC):
    """A pretrained backbone and a trainable encoder, whose weights come from a checkpoint or from `fit`."""

    name: ClassVar[str]
    recipes: ClassVar[Mapping[str, Recipe]]
    default_benchmark: ClassVar[str]  # of `conceptbench train`

    def __init__(
        self,
        backbone: str | None = None,
        checkpoint: str | None = None,
        recipe: str | None = None,
        seed: int | None = None,
        parse: bool = False,
    ) -> None:
        """Read `checkpoint`, if given. It supplies the defaults of `backbone`, `recipe` and `seed`."""
        self.checkpoint = Checkpoint.read(Path(checkpoint).expanduser()) if checkpoint else None
        if self.checkpoint:
            config = self.checkpoint.record.plan
            for setting, requested in {"adapter": self.name, "recipe": recipe, "seed": seed}.items():
                stored = getattr(config, setting)
                if requested not in (None, stored):
                    raise InvalidArgumentError(
                        f"{checkpoint} was trained with the {setting} {stored}, not {requested}."
                    )
            backbone = backbone or config.base.backbone
            recipe = config.recipe
            seed = config.seed
        self.recipe_name = recipe or "default"
        self.recipe = cast(R, self._resolve_recipe())
        self.seed = seed or 0
        self.parse = parse
        self.reads = ("text",) if parse else ("text", *self.structure_fields)
        self.clip = Clip(backbone or DEFAULT_BACKBONE)
        self.runtime = Runtime()
        self._trained_encoder: TrainableEncoder | None = None

    def _resolve_recipe(self) -> Recipe:
        """Return the checkpoint's recipe or, without a checkpoint, the one that `recipe_name` specifies."""
        if self.checkpoint is None:
            return parse_recipe(self.recipe_name, self.recipes)
        try:
            return self.recipes["default"].model_validate(self.checkpoint.record.plan.settings)
        except ValidationError as error:
            raise UnsupportedError(
                f"{self.checkpoint.path} has recipe fields that this release does not support. Upgrade ConceptBench."
            ) from error

    @property
    def structure_fields(self) -> tuple[CaptionField, ...]:
        """The caption fields that the adapter reads besides the text."""
        return ()

    @abstractmethod
    def create_encoder(self) -> TrainableEncoder:
        """Create an untrained encoder with the architecture that the recipe specifies."""

    @abstractmethod
    def convert_captions(self, captions: Sequence[Caption]) -> list[Caption]:
        """Convert `captions` to the encoder's input format."""

    def setup(self, runtime: Runtime) -> None:
        """Attach `runtime`, and discard the encoder and the weight hash of any previous one."""
        if runtime is not self.runtime:
            self.runtime = runtime
            self._trained_encoder = None
            vars(self).pop("base", None)
            self.clip.setup(runtime)

    @cached_property
    def base(self) -> BaseModelInfo:
        """The identity of the backbone, verified against the checkpoint."""
        return self._verify_base()

    def _verify_base(self) -> BaseModelInfo:
        """Return the backbone's identity. Raise if the checkpoint was trained from another architecture or weights."""
        backbone = self.clip.backbone
        actual = BaseModelInfo(backbone=backbone.spec, architecture=backbone.architecture, weights=backbone.weights)
        if self.checkpoint:
            expected = self.checkpoint.record.plan.base
            if (expected.architecture, expected.weights) != (actual.architecture, actual.weights):
                raise InvalidArgumentError(
                    f"{self.checkpoint.path} was trained from {expected.backbone} (weights {expected.weights[:12]}), "
                    f"not from {actual.backbone} ({actual.weights[:12]}). Omit --backbone, or set it to those weights."
                )
        return actual

    @property
    def image_encoder(self) -> DualEncoder:
        """The adapter that embeds images. A frozen vision tower shares the backbone's cached embeddings."""
        return self if self.recipe.vision else self.clip

    @property
    def needs_fit(self) -> bool:
        """Whether the adapter has no checkpoint yet."""
        return self.checkpoint is None

    @property
    def required_checkpoint(self) -> Checkpoint:
        """The checkpoint. Raises `InvalidArgumentError` if there is none."""
        if self.checkpoint is None:
            raise InvalidArgumentError(
                f"{self.name} has no checkpoint. Train one with `conceptbench train {self.name}`, "
                "and pass it with --set checkpoint=FILE."
            )
        return self.checkpoint

    def get_cache_fields(self) -> list[object]:
        """Return the weight hashes and settings that determine the adapter's outputs."""
        weights = [self.base.weights, self.checkpoint and self.checkpoint.pin]
        return [self.clip.get_cache_fields(), weights, self.recipe.model_dump(), self.seed, self.parse]

    def get_caption_keys(self, captions: Sequence[Caption]) -> list[object]:
        """Return a deduplication key per caption: the token ids of its text and nodes, its node labels and edges."""
        tuned_towers = self.trained_encoder.towers
        tokenize = (tuned_towers.base if tuned_towers else self.clip.towers).tokenize_texts
        keys: list[object] = []
        for caption in self.convert_captions(captions):
            nodes, edges = caption.graph or ((), ())
            keys.append([tokenize([caption.text, *nodes]), [node.casefold() for node in nodes], edges])
        return keys

    def describe(self) -> Description:
        """Return the metadata of the backbone and the checkpoint, including their training data."""
        checkpoint = self.required_checkpoint
        record = checkpoint.record
        dataset = record.plan.data
        training = Training(
            checkpoint=checkpoint.pin,
            recipe=self.recipe_name,
            seed=self.seed,
            dataset=dataset.name,
            version=dataset.version,
            fingerprint=dataset.train,
        )
        config = self.clip.backbone.config | {"recipe": self.recipe_name, "seed": self.seed, "parse": self.parse}
        # Format 1 stores file hashes but no image ids, so report the entire source collection in `trained_on`.
        collections = get_image_collections(dataset.name) if record.format == 1 else ()
        return Description(
            backbone=self.base.backbone,
            weights=self.base.weights,
            config=config,
            training=training,
            seen=record.seen,
            trained_on=(*get_training_collections(record.plan.base.backbone), dataset.name, *collections),
            checkpoint=checkpoint.content,
        )

    def download(self) -> None:
        """Download the backbone's weights."""
        self.clip.download()

    def create_tuned_towers(self) -> TunedTowers:
        """Load a private copy of the backbone's towers, frozen except for the parts that the recipe trains."""
        return TunedTowers(self.clip.backbone.load(), self.recipe)

    @property
    def trained_encoder(self) -> TrainableEncoder:
        """The checkpoint's encoder in evaluation mode, loaded on first use."""
        if self._trained_encoder is None:
            self._trained_encoder = self._load_encoder()
        return self._trained_encoder

    def _load_encoder(self) -> TrainableEncoder:
        """Create the encoder and load the checkpoint's tensors into it, without advancing any random generator."""
        self._verify_base()
        tensors = self.required_checkpoint.load_tensors()  # imports torch, so that the guard covers its generator
        with preserve_random_state():
            encoder = self.create_encoder()
        encoder.load_trainable_state(tensors)
        return encoder.to(self.runtime.device).eval()

    def preprocess(self, image: Image) -> Any:
        """Convert `image` to the input of the trained vision tower."""
        assert self.trained_encoder.towers
        return self.trained_encoder.towers.base.preprocess(image)

    def get_pixel_transform(self) -> PixelTransform | None:
        """Return the backbone's equivalent of `preprocess`, which training does not change."""
        return self.clip.get_pixel_transform()

    def encode_images(self, images: Sequence[Any]) -> Any:
        """Embed the preprocessed `images` with the trained vision tower."""
        encoder = self.trained_encoder
        assert encoder.towers
        with inference_context(encoder, self.runtime.precision):
            return encoder.towers.base.embed_images(images)

    def encode_captions(self, captions: Sequence[Caption]) -> Flagged:
        """Embed `captions` with the trained encoder, and flag those that were truncated."""
        inputs = self.convert_captions(captions)
        encoder = self.trained_encoder
        with inference_context(encoder, self.runtime.precision):
            return Flagged(encoder(inputs), {"truncated": encoder.detect_truncation(inputs)})

    def fit(self, train: Split, validation: Split | None, out: Path | None = None) -> None:
        """Train on `train`, unless `out` (a .safetensors file or a directory) already has the resulting checkpoint."""
        if self.checkpoint:
            raise InvalidArgumentError(f"{self.name} already has the checkpoint {self.checkpoint.path}.")
        normalize_captions = AdapterHooks.from_adapter(self).normalize_captions
        job = TrainingJob(
            config=self._build_training_config(train, validation),
            recipe=self.recipe,
            train=train,
            validation=validation,
            runtime=self.runtime,
            frozen_encoder=self.clip,
            create_encoder=self.create_encoder,
            convert_captions=lambda captions: self.convert_captions(normalize_captions(captions)),
        )
        self.checkpoint = fit_checkpoint(job, out)

    def _build_training_config(self, train: Split, validation: Split | None) -> TrainingConfig:
        """Record every input that determines the result of training on `train` and `validation`."""
        user_code_digest = None if is_built_in(self) else compute_user_digest(self)
        return TrainingConfig(
            adapter=self.name,
            base=self.base,
            data=TrainingDataInfo(
                name=train.info.name,
                version=train.info.version,
                train=train.fingerprint,
                validation=validation.fingerprint if validation else None,
            ),
            recipe=self.recipe_name,
            settings=self.recipe.model_dump(),
            seed=self.seed,
            parse=self.parse,
            code=hash_json(compute_built_in_key(self), user_code_digest, self.runtime.precision),
        )
