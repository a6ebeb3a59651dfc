"""Produces the checkpoint of a training job. Reusing an existing checkpoint does not import torch."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

lazy import torch

from baselines.training.checkpoint import Checkpoint, CheckpointRecord, TrainingConfig
from baselines.training.examples import CaptionConverter, ExampleSet, list_distinct_inputs
from baselines.training.recipes import Recipe
from benchmarks.adapter import DualEncoder
from benchmarks.execution.disk_cache import FITTED_DIRECTORY
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.torch_state import preserve_random_state
from datasets_build.image_identity import get_image_identifiers
from datasets_build.schema import Split
from datasets_build.schema.images import ImageRef
from datasets_build.utils.errors import ConceptBenchError, OutputExistsError, UnsupportedError
from datasets_build.utils.hashing import hash_json
from datasets_build.utils.log import logger
lazy from baselines.training.encoder import TrainableEncoder
lazy from baselines.training.loop import Trainer, TrainingState

type EncoderFactory = Callable[[], TrainableEncoder]  # an alias, because a dataclass field would resolve the import


@dataclass(frozen=True)
class TrainingJob:
    """The inputs of one training run."""

    config: TrainingConfig
    recipe: Recipe
    train: Split
    validation: Split | None
    runtime: Runtime
    frozen_encoder: DualEncoder  # embeds the images, unless the recipe trains the vision tower
    create_encoder: EncoderFactory
    convert_captions: CaptionConverter


def fit_checkpoint(job: TrainingJob, output_path: Path | None) -> Checkpoint:
    """Run `job` and write its checkpoint, or reuse the checkpoint at `output_path` if it has the same config.

    `output_path` is a .safetensors file, a directory, or `None` for the cache.
    """
    config_hash = hash_json(job.config.model_dump())[:12]
    path = output_path or _get_default_directory(job.runtime)
    if path.suffix != ".safetensors":
        path /= f"{job.config.adapter}-{config_hash}.safetensors"
    if checkpoint := _find_matching_checkpoint(path, job.config):
        logger.info(f"Already trained: {path}")
        if output_path is None:
            with suppress(OSError):
                path.touch()  # the cache evicts the least recently used files
        return checkpoint
    if output_path and path.exists():
        raise OutputExistsError(
            f"{path} exists, and is not the result of this training: its data, settings or code differ. "
            "Delete it, or change --out."
        )
    return _train_and_save(job, path, resume_file=path.with_name(f"{path.stem}.{config_hash}.resume"))


def _get_default_directory(runtime: Runtime) -> Path:
    """Return the cache's checkpoint directory, or a new temporary directory if the disk cache is off."""
    if runtime.caches_built_ins and runtime.cache_directory:
        return runtime.cache_directory / FITTED_DIRECTORY
    return Path(mkdtemp())


def _find_matching_checkpoint(path: Path, config: TrainingConfig) -> Checkpoint | None:
    """Return the checkpoint at `path` if it is readable and was trained with `config`."""
    try:
        checkpoint = Checkpoint.read(path)
    except ConceptBenchError:
        return None
    return checkpoint if checkpoint.record.plan == config else None


def _train_and_save(job: TrainingJob, path: Path, resume_file: Path) -> Checkpoint:
    """Run `job`, saving its progress to `resume_file`, and write the checkpoint to `path`."""
    start_time = time.perf_counter()
    path.parent.mkdir(parents=True, exist_ok=True)
    resume_file.touch()  # an unwritable directory must fail before the training
    try:
        state, tensors = _train_encoder(job, resume_file)
    finally:
        if not resume_file.stat().st_size:
            resume_file.unlink()
    record = CheckpointRecord(
        plan=job.config, history=state.history, kept_epoch=state.kept_epoch, seen=_list_seen_images(job)
    )
    checkpoint = Checkpoint.write(path, record, tensors)
    resume_file.unlink(missing_ok=True)
    seconds = time.perf_counter() - start_time
    logger.info(f"Kept epoch {state.kept_epoch} of {len(state.history)}, after {seconds:.0f} s. Wrote {path}")
    return checkpoint


def _list_seen_images(job: TrainingJob) -> list[str]:
    """Return the sorted hashes and collection ids of the images in the train and validation splits of `job`."""
    splits = filter(None, (job.train, job.validation))
    return sorted({name for split in splits for names in get_image_identifiers(split).values() for name in names})


def _build_examples(job: TrainingJob) -> tuple[ExampleSet, ExampleSet | None]:
    """Return the training examples of `job`, and its validation examples if it has any."""
    train = ExampleSet(job.train, job.convert_captions, keep_negatives=job.recipe.choice > 0)
    if not train.items:
        raise UnsupportedError(
            f"{job.config.adapter} gets identical inputs for both captions of every training row of "
            f"{job.train.info.name}. Only the dataset's trees or graphs distinguish them: use tree-as-text or "
            "clip-gcn, with `parse` off."
        )
    if job.validation:
        validation = ExampleSet(job.validation, job.convert_captions, keep_negatives=True)
        if validation.items:
            return train, validation
    logger.warning("There are no validation examples, so every epoch runs and the last is kept.")
    return train, None


def _embed_frozen_images(job: TrainingJob, images: Sequence[ImageRef]) -> dict[ImageRef, torch.Tensor]:
    """Map each of `images` to its embedding by the frozen vision tower, on the training device."""
    embeddings = job.runtime.encoder(job.frozen_encoder).embed_image_files(images).values
    return dict(zip(images, torch.from_numpy(embeddings).to(job.runtime.device), strict=True))


def _train_encoder(job: TrainingJob, resume_file: Path) -> tuple[TrainingState, dict[str, torch.Tensor]]:
    """Create the encoder of `job` and train it. Return the final training state and the trained tensors."""
    train, validation = _build_examples(job)
    train_captions, train_images = list_distinct_inputs(train.items)
    _, all_images = list_distinct_inputs([*train.items, *(validation.items if validation else [])])
    frozen_embeddings = {} if job.recipe.vision else _embed_frozen_images(job, all_images)

    def embed_images(images: Sequence[ImageRef]) -> torch.Tensor:
        """Look up the frozen embeddings of `images`, or run the vision tower if it is being trained."""
        if frozen_embeddings:
            return torch.stack([frozen_embeddings[image] for image in images])
        assert encoder.towers
        towers = encoder.towers.base
        return towers.embed_images([towers.preprocess(image.open()) for image in images])

    # The order matters: the guard covers torch's generator only if torch is already imported.
    with torch.enable_grad(), preserve_random_state():
        torch.manual_seed(job.config.seed)
        encoder = job.create_encoder().to(job.runtime.device)
        encoder.prepare_training(train_captions, embed_images(train_images) if frozen_embeddings else None)
        trainer = Trainer(
            encoder,
            embed_images,
            job.recipe,
            job.config.seed,
            train,
            validation,
            resume_file,
            job.runtime.show_progress,
        )
        state = trainer.run()
    return state, encoder.get_trainable_state()
