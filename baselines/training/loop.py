"""The training loop: seeded, validated after each epoch, and resumable after an interruption."""

import math
import pickle
import random
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from baselines.training.checkpoint import EpochMetrics
from baselines.training.encoder import TrainableEncoder
from baselines.training.examples import Batch, Example, ExampleSet
from baselines.training.losses import (
    compute_contrastive_loss,
    compute_margins,
    compute_pairwise_loss,
    compute_text_prior_margins,
)
from baselines.training.matmul import use_training_kernels
from baselines.training.recipes import Recipe
from datasets_build.schema.images import ImageRef
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.console import show_progress
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.log import logger

SAVE_INTERVAL_SECONDS = 30.0  # extended where saving would take over 5% of the training time


@dataclass
class TrainingState:
    """The state needed to resume, besides the weights and the optimizer. `step` seeds all random draws."""

    step: int = 0
    losses: list[float] = field(default_factory=list)  # of the current epoch's steps
    history: list[EpochMetrics] = field(default_factory=list)
    kept_epoch: int = 0
    kept_tensors: dict[str, Tensor] = field(default_factory=dict)  # the best weights, under early stopping


@dataclass
class Trainer:
    """Trains `encoder` on `train` with AdamW, as `recipe` specifies."""

    encoder: TrainableEncoder
    embed_images: Callable[[Sequence[ImageRef]], Tensor]
    recipe: Recipe
    seed: int
    train: ExampleSet
    validation: ExampleSet | None
    resume_file: Path
    show_progress: bool = True

    def run(self) -> TrainingState:
        """Run all epochs, or until early stopping, and leave the encoder with the kept epoch's weights."""
        self._optimizer = self._create_optimizer()
        state = self._load_state()
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        patience = self.recipe.patience if self.validation else 0
        while len(state.history) < self.recipe.epochs:
            if patience and len(state.history) - state.kept_epoch >= patience:
                break
            self._run_epoch(state)
            metrics = self._validate_epoch(sum(state.losses) / len(state.losses))
            state.history.append(metrics)
            state.losses = []
            if not patience:
                state.kept_epoch = len(state.history)
            elif _is_last_epoch_best(state):
                state.kept_epoch = len(state.history)
                state.kept_tensors = {
                    name: tensor.clone() for name, tensor in self.encoder.get_trainable_state().items()
                }
            if self.show_progress:
                _log_metrics(metrics)
        if state.kept_tensors:
            self.encoder.load_trainable_state(state.kept_tensors)
        return state

    def _create_optimizer(self) -> torch.optim.AdamW:
        """Create AdamW with two parameter groups: the towers' parameters, then the new ones."""
        groups = self.encoder.get_parameter_groups()
        if not any(groups):
            raise InvalidArgumentError("The recipe has no trainable parameters. Set its text_blocks to 1 or more.")
        return torch.optim.AdamW(
            [{"params": group} for group in groups], weight_decay=self.recipe.weight_decay, fused=True
        )

    def _run_epoch(self, state: TrainingState) -> None:
        """Run the remaining steps of the current epoch, saving `state` periodically."""
        epoch = len(state.history) + 1
        batches = self._shuffle_into_batches(self.train, seed=f"{self.seed} {epoch}")
        label = f"Epoch {epoch} of {self.recipe.epochs}"
        self.encoder.train()
        with show_progress(label, len(batches)) if self.show_progress else nullcontext(lambda count: None) as advance:
            advance(len(state.losses))
            for examples in batches[len(state.losses) :]:
                self._run_step(state, examples, len(batches) * self.recipe.epochs)
                if time.monotonic() >= self._next_save_time:
                    self._save_state(state)
                advance(1)

    def _shuffle_into_batches(self, example_set: ExampleSet, seed: int | str) -> list[tuple[Example, ...]]:
        """Shuffle `example_set` with `seed`, and split it into batches of the recipe's size."""
        examples = list(example_set.items)
        random.Random(seed).shuffle(examples)
        return list(batched(examples, self.recipe.batch, strict=False))

    def _run_step(self, state: TrainingState, examples: Sequence[Example], total_steps: int) -> None:
        """Take one optimizer step on `examples`. The learning rates may decay linearly over `total_steps`."""
        torch.manual_seed(random.Random(f"{self.seed} step {state.step}").getrandbits(63))
        decay_factor = 1 - state.step / total_steps if self.recipe.decay else 1
        tower_group, new_group = self._optimizer.param_groups
        tower_group["lr"] = self.recipe.tower_rate * decay_factor
        new_group["lr"] = self.recipe.learning_rate * decay_factor
        loss, _ = self._compute_loss(self.train.collate_batch(examples))
        loss_value = loss.item()
        if not math.isfinite(loss_value):
            raise InvalidArgumentError(
                f"The loss is {loss_value} at step {state.step + 1}. Lower the recipe's learning_rate or tower_rate."
            )
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        self._optimizer.step()
        state.step += 1
        state.losses.append(loss_value)

    def _compute_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the recipe's weighted loss on `batch`, and each positive pair's margin over its negative."""
        with use_training_kernels(self.encoder.device, self.recipe.precision):
            text_embeddings = self.encoder(batch.captions)
            image_embeddings = self.embed_images(batch.images)
        logits = self.recipe.scale * F.normalize(text_embeddings.float()) @ F.normalize(image_embeddings.float()).T
        positives = torch.tensor(batch.positives, dtype=torch.long).view(-1, 2).T
        negatives = torch.tensor(batch.negatives, dtype=torch.long).view(-1, 2).T
        margins = compute_margins(logits, positives, negatives)
        is_positive = torch.tensor(batch.is_positive, device=logits.device)
        loss = self.recipe.contrast * compute_contrastive_loss(logits, is_positive)
        if self.recipe.blind and len(margins):
            prior_margins = compute_text_prior_margins(logits, positives, negatives)
            margins = margins - prior_margins
            loss = loss + self.recipe.blind * prior_margins.square().mean()
        return loss + self.recipe.choice * compute_pairwise_loss(margins), margins

    def _validate_epoch(self, train_loss: float) -> EpochMetrics:
        """Return `train_loss` with the loss and the pairwise accuracy on the validation examples, if any."""
        if not self.validation:
            return EpochMetrics(loss=train_loss)
        batches = self._shuffle_into_batches(self.validation, seed=0)  # as in training: adjacent rows are correlated
        self.encoder.eval()
        with torch.no_grad():
            outputs = [self._compute_loss(self.validation.collate_batch(examples)) for examples in batches]
        losses, margins = zip(*outputs, strict=True)
        is_correct = torch.cat(margins) > 0
        return EpochMetrics(
            loss=train_loss,
            validation_loss=torch.stack(losses).mean().item(),
            validation_accuracy=int(is_correct.sum()) / len(is_correct) if len(is_correct) else None,
        )

    def _save_state(self, state: TrainingState) -> None:
        """Write `state`, the weights and the optimizer state to `resume_file`, and schedule the next save."""
        start_time = time.monotonic()
        fields = vars(state) | {"history": [metrics.model_dump() for metrics in state.history]}
        with write_atomically(self.resume_file) as temporary_path:
            torch.save((fields, self.encoder.get_trainable_state(), self._optimizer.state_dict()), temporary_path)
        save_seconds = time.monotonic() - start_time
        self._next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS * max(1, save_seconds * 2 / 3)

    def _load_state(self) -> TrainingState:
        """Restore the run from `resume_file`. Return the initial state if that file is missing or damaged."""
        with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            fields, weights, optimizer_state = torch.load(self.resume_file, map_location="cpu", weights_only=True)
            self.encoder.load_trainable_state(weights)
            self._optimizer.load_state_dict(optimizer_state)
            logger.info(f"Resuming after step {fields['step']}, from {self.resume_file}.")
            return TrainingState(**fields | {"history": [EpochMetrics(**metrics) for metrics in fields["history"]]})
        return TrainingState()


def _is_last_epoch_best(state: TrainingState) -> bool:
    """Return whether the last epoch of `state` is its first, or validates better than its kept epoch."""
    if not state.kept_epoch:
        return True
    return _get_validation_key(state.history[-1]) > _get_validation_key(state.history[state.kept_epoch - 1])


def _get_validation_key(metrics: EpochMetrics) -> tuple[float, float]:
    """Return a sort key of `metrics` that prefers higher validation accuracy, then lower validation loss."""
    return metrics.validation_accuracy or 0.0, -(metrics.validation_loss or 0.0)


def _log_metrics(metrics: EpochMetrics) -> None:
    """Log the values of `metrics` that are set, on one line."""
    values = metrics.model_dump(exclude_none=True)
    logger.info("  " + ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in values.items()))
