"""Trainable caption encoders, which may hold a private copy of the backbone's towers."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from baselines.training.tuned_towers import TunedTowers
from datasets_build.schema import Caption
from datasets_build.utils.errors import CorruptFileError

SHRINKAGE = 0.3  # added to each variance before whitening, as a fraction of the mean variance


class TrainableEncoder(nn.Module):
    """Maps captions to embeddings. Attribute names are tensor keys in checkpoints, and must not change."""

    def __init__(self, towers: TunedTowers | None) -> None:
        super().__init__()
        self.towers = towers

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device

    def prepare_training(self, captions: Sequence[Caption], image_embeddings: Tensor | None) -> None:
        """Initialize caches and data-dependent weights from the training `captions` and `image_embeddings`.

        `image_embeddings` is `None` if the vision tower is trained.
        """
        if self.towers:
            self.towers.enable_activation_cache()
        for module in self.modules():
            if isinstance(module, Correction) and image_embeddings is not None:
                module.whitening.copy_(compute_whitening(F.normalize(image_embeddings), SHRINKAGE))

    def detect_truncation(self, captions: Sequence[Caption]) -> Sequence[bool]:
        """Return whether each of `captions` exceeds the text tower's context length."""
        assert self.towers
        return self.towers.base.detect_truncation([caption.text for caption in captions])

    def get_parameter_groups(self) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
        """Return the trainable parameters of the towers, and those of the new layers."""
        trainable = {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}
        return (
            [parameter for name, parameter in trainable.items() if name.startswith("towers.")],
            [parameter for name, parameter in trainable.items() if not name.startswith("towers.")],
        )

    def get_trainable_state(self) -> dict[str, Tensor]:
        """Return the state dict without the towers' frozen tensors."""
        frozen_names = {f"towers.model.{name}" for name in self.towers.frozen_names} if self.towers else set()
        return {name: tensor for name, tensor in self.state_dict().items() if name not in frozen_names}

    def load_trainable_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Load `tensors`, which must have the names and shapes of `get_trainable_state()`."""
        actual_shapes = {name: tensor.shape for name, tensor in tensors.items()}
        expected_shapes = {name: tensor.shape for name, tensor in self.get_trainable_state().items()}
        if actual_shapes != expected_shapes:
            raise CorruptFileError("The checkpoint's tensor names or shapes do not match its recipe. Train it again.")
        self.load_state_dict(tensors, strict=False)


class Correction(nn.Module):
    """A linear map from features to a residual of a unit embedding. It is zero at first, so training starts at CLIP.

    The images of two readings of a sentence differ along directions of low variance. The output passes through the
    whitening matrix of the training images, so that those directions are learned as fast as any other.
    """

    whitening: Tensor

    def __init__(self, feature_dim: int, embedding_dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(embedding_dim, feature_dim))
        self.register_buffer("whitening", torch.eye(embedding_dim))

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (batch, feature_dim) to residuals (batch, embedding_dim)."""
        return F.linear(F.linear(features, self.weight), self.whitening).float() / math.sqrt(self.weight.shape[1])


def compute_whitening(vectors: Tensor, shrinkage: float) -> Tensor:
    """Return the ZCA whitening matrix of `vectors`, scaled so that directions of zero variance are unchanged.

    `shrinkage` times the mean variance is added to each variance.
    """
    variances, axes = torch.linalg.eigh(vectors.cpu().double().T.cov(correction=0))
    variance_floor = shrinkage * variances.mean() + 1e-12
    whitening: Tensor = axes * (variance_floor / (variances + variance_floor)).sqrt() @ axes.T
    return whitening.to(vectors)


def add_residual(embeddings: Tensor, residual: Tensor) -> Tensor:
    """Add `residual`, scaled by each embedding's norm, to `embeddings`. A zero residual leaves them bit-identical."""
    norms: Tensor = embeddings.norm(dim=-1, keepdim=True)
    return embeddings + norms * residual


class TextEncoder(TrainableEncoder):
    """The backbone's text tower, followed by a `Correction` if `correction_dim` is given."""

    towers: TunedTowers

    def __init__(self, towers: TunedTowers, correction_dim: int | None = None) -> None:
        super().__init__(towers)
        self.correction = Correction(correction_dim, correction_dim) if correction_dim else None

    def forward(self, captions: Sequence[Caption]) -> Tensor:
        """Embed the texts of `captions`, as (captions, embedding_dim)."""
        embeddings = self.towers.embed_texts([caption.text for caption in captions])
        if self.correction is None:
            return embeddings
        return add_residual(embeddings, self.correction(F.layer_norm(embeddings, embeddings.shape[1:])))
