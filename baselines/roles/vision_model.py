"""The base class of the role term's two pretrained models."""

from typing import Any, ClassVar

from baselines.backbones.model_cache import PretrainedModel, Role
from benchmarks.execution.runtime import Runtime
lazy from baselines.backbones.pretrained import load_architecture


class VisionModel:
    """A transformers model without a text tower, named by a directory or a repository."""

    architecture: ClassVar[str]  # the name of the model class in transformers
    cache_role: ClassVar[Role]

    def __init__(self, model_name: str, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pretrained = PretrainedModel(model_name, runtime)

    def get_cache_fields(self) -> str:
        """Return the hash of the model's files."""
        return self._pretrained.weights

    def download(self) -> None:
        """Download the model's files."""
        self._pretrained.directory  # noqa: B018

    def _load(self) -> tuple[Any, Any]:
        """Return the model and its processor, which are loaded on first use."""
        return self._pretrained.load(self.cache_role, load_architecture, self.architecture)
