"""Resolves a `--backbone` value to weights, settings and a loaded model."""

from dataclasses import asdict
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from baselines.backbones import model_directory, open_clip_settings
from baselines.backbones.integrity import (
    count_bytes_to_hash,
    create_modified_error,
    hash_weights,
    prefetch_weights_hash,
    stat_model_files,
    verify_unmodified,
)
from baselines.backbones.json_cache import cache_json
from baselines.backbones.model_cache import convert_loading_errors, list_cached_models, load_cached_model
from baselines.backbones.open_clip_settings import OpenClipSettings
from baselines.backbones.provenance import get_training_collections
from baselines.backbones.spec import parse_spec
from baselines.backbones.startup import import_model_library
from baselines.backbones.weights import cache_download_path, find_base_directory, resolve_model_directory
from benchmarks.execution.runtime import Runtime
from datasets_build.utils.errors import ConceptBenchError, NotFoundError
from datasets_build.utils.hashing import hash_json
lazy from baselines.backbones import open_clip_loading, slip, transformers_towers
lazy from baselines.backbones.kernels import cast_linear_weights
lazy from baselines.backbones.towers import Towers

DEFAULT_BACKBONE = "ViT-B-32"
MIN_OVERLAPPED_BYTES = 64 * 2**20  # smaller weights are hashed too quickly to overlap with the imports


class SharedModelModifiedError(ConceptBenchError):
    """The loaded copy of a backbone that all adapters share no longer matches its files."""


class Backbone:
    """The backbone that `spec` names. Each member is evaluated on first use, and cached runs do not import torch."""

    def __init__(self, spec: str, runtime: Runtime) -> None:
        self.spec = spec
        self._parsed_spec = parse_spec(spec)
        self._runtime = runtime

    @property
    def architecture(self) -> str:
        """The spec without any path (ARCH:TAG, ARCH or a scheme such as `hf`), plus an overridden activation."""
        name = self._parsed_spec.scheme or self._parsed_spec.base
        settings = self.open_clip_settings
        base_settings = self._open_clip_base_settings
        if settings and base_settings and settings.quick_gelu != base_settings.quick_gelu:
            return f"{name}+{'quickgelu' if settings.quick_gelu else 'gelu'}"
        return name

    @property
    def trained_on(self) -> tuple[str, ...]:
        """The collections that the backbone was trained on."""
        return get_training_collections(self.spec)

    @cached_property
    def path(self) -> Path:
        """The weights file or model directory, which is downloaded on first use if it is not on disk."""
        spec = self._parsed_spec
        if spec.checkpoint:
            checkpoint_path = Path(spec.checkpoint).expanduser()
            if not checkpoint_path.is_file():
                raise NotFoundError(f"The checkpoint {spec.checkpoint} does not exist.")
            return checkpoint_path
        if self._directory and self.open_clip_settings:
            return model_directory.find_open_clip_weights(self._directory)
        if self._directory:
            return self._directory
        if spec.scheme == "slip" and Path(spec.base).expanduser().is_file():
            return Path(spec.base).expanduser()
        return cache_download_path([spec.scheme, spec.base], spec.commit, self._download_weights, self._runtime)

    @cached_property
    def weights(self) -> str:
        """The hash of the weights. If the cache has not seen their files, torch is imported meanwhile."""

        def import_while_hashing() -> bool:
            prefetch_weights_hash(self.path)
            with convert_loading_errors(self.spec):
                import_module("torch")
            return True

        # The entry only predicts that the outputs are cached too, in which case the run must not import torch.
        if count_bytes_to_hash(self.path) >= MIN_OVERLAPPED_BYTES and self._runtime.cache_directory:
            cache_json(["hashed weights", stat_model_files(self.path)], import_while_hashing, self._runtime)
        return hash_weights(self.path)

    @cached_property
    def config(self) -> dict[str, Any]:
        """The settings that a result records beside the hash of the weights, such as the activation."""
        if self.open_clip_settings:
            return self.open_clip_settings.to_result_config()
        if self._directory:
            return model_directory.read_transformers_settings(self._directory, find_base_directory(self._directory))
        return {}

    def get_cache_fields(self) -> list[object]:
        """Return the architecture, weights hash and settings. Raise if the shared loaded copy has been modified."""
        for (digest, _, _), (towers, stamp) in list_cached_models("backbone"):
            if digest == self._digest and towers.get_mutation_stamp() != stamp:
                raise SharedModelModifiedError(
                    f"The loaded copy of {self.spec}, which all adapters share, has been modified. Restart the "
                    "process, and score a modified model with from_open_clip or from_transformers."
                )
        return self._identity

    def get_tokenizer_fields(self) -> list[object]:
        """Return the values that determine the token ids of a text. The checkpoints of one run have equal values."""
        settings = self.open_clip_settings
        if settings is None or "tokenizer_type" in (settings.config.get("text_cfg") or {}):
            return self._identity  # `settings.files` does not cover tiktoken's vocabulary
        name = None if self._parsed_spec.scheme == "local-dir" else self._parsed_spec.base
        return [name, settings.config, settings.context_length, settings.files]

    def load(self) -> Towers:
        """Load a private copy of the model, which the caller may modify, in fp32 on the runtime's device."""
        device = self._runtime.device
        with verify_unmodified(self.path, self.weights), convert_loading_errors(self.spec):
            import_model_library(self._uses_open_clip, device)
            towers = self._load_towers(device)
            towers.model.to(device).eval()
        return towers

    def load_shared(self) -> Towers:
        """Return the read-only copy of the model from the model cache, so that a sweep loads it once."""

        def load_with_stamp() -> tuple[Towers, object]:
            """Load the towers, and return them with the stamp that later reveals a modification."""
            towers = self.load()
            cast_linear_weights(towers.model, self._runtime.precision)
            return towers, towers.get_mutation_stamp()

        key = (self._digest, self._runtime.device, self._runtime.precision)
        return load_cached_model("backbone", key, load_with_stamp)[0]

    def download(self) -> None:
        """Download the weights and every other file that loading needs, such as a tokenizer."""
        self.load_shared()

    @property
    def _identity(self) -> list[object]:
        """The values that determine the model's outputs."""
        return [self.architecture, self.weights, self.open_clip_settings and asdict(self.open_clip_settings)]

    @property
    def _uses_open_clip(self) -> bool:
        """Whether open_clip builds the model, rather than transformers."""
        return bool(self.open_clip_settings or not self._directory)

    @cached_property
    def _digest(self) -> str:
        """The hash of `_identity`."""
        return hash_json(self._identity)

    @cached_property
    def _directory(self) -> Path | None:
        """The model directory, if the spec names a directory or a Hub repository."""
        spec = self._parsed_spec
        if spec.scheme == "local-dir" and not Path(spec.base).expanduser().is_dir():
            raise NotFoundError(f"The directory {spec.base} does not exist.")
        if spec.scheme in ("", "slip"):
            return None
        name = f"{spec.base}@{spec.commit}" if spec.commit else spec.base
        return resolve_model_directory(name, self._runtime, for_open_clip=spec.scheme != "hf")

    @cached_property
    def _open_clip_base_settings(self) -> OpenClipSettings | None:
        """The settings before a checkpoint's overrides, or `None` if open_clip does not build the model."""
        scheme = self._parsed_spec.scheme
        if not scheme:
            return open_clip_settings.get_architecture_settings(self._parsed_spec, self._runtime)
        if self._directory and (scheme != "hf" or model_directory.is_open_clip_only(self._directory)):
            return open_clip_settings.read_directory_settings(self._directory)
        return None

    @cached_property
    def open_clip_settings(self) -> OpenClipSettings | None:
        """The settings after a checkpoint's overrides, or `None` if open_clip does not build the model."""
        base = self._open_clip_base_settings
        if base and self._parsed_spec.checkpoint:
            return open_clip_settings.resolve_checkpoint_settings(base, self._parsed_spec, self.path, self._runtime)
        return base

    def _download_weights(self) -> Path:
        """Download the weights file of an open_clip tag or a SLIP model, and return its path."""
        if self._open_clip_base_settings:
            return open_clip_settings.download_weights(self._parsed_spec, self._runtime)
        return slip.download_weights(self._parsed_spec.base)

    def _load_towers(self, device: str) -> Towers:
        """Load the model with the loader for its format, which may already put the weights on `device`."""
        directory = self._directory
        if settings := self.open_clip_settings:
            tokenizer_key = hash_json(self.get_tokenizer_fields())
            towers = open_clip_loading.load_towers(
                self._parsed_spec, directory, settings, self.path, device, tokenizer_key
            )
            if directory and open_clip_settings.read_directory_settings(directory).files != settings.files:
                raise create_modified_error(directory)
            return towers
        return transformers_towers.load_towers(self.path) if directory else slip.load_towers(self.path)
