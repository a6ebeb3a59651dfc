"""Resolves an open_clip model's activation, sizes and preprocessing, which its weights file does not record."""

import os
import sys
from ast import literal_eval
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

lazy import open_clip

from baselines.backbones import model_directory
from baselines.backbones.integrity import hash_weights
from baselines.backbones.json_cache import cache_json
from baselines.backbones.open_clip_registry import read_architecture
from baselines.backbones.spec import SPEC_USAGE, BackboneSpec
from baselines.backbones.weights import create_download_error, download_open_clip_file
from benchmarks.execution.runtime import Runtime
from datasets_build.utils.errors import InvalidArgumentError, InvalidFileError, NotFoundError
from datasets_build.utils.version import get_version

_PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode")


@dataclass(frozen=True)
class OpenClipSettings:
    """Everything except the weights that determines an open_clip model's outputs."""

    config: dict[str, Any]  # the architecture, as open_clip describes it
    preprocess: dict[str, Any]
    quick_gelu: bool
    activation_from: str = "base"  # or "name", or "params.txt"
    image_size: Any = None  # these two are set only if they differ from the architecture's
    context_length: int | None = None
    files: dict[str, str] = field(default_factory=dict)  # the hashes of a model directory's config and tokenizer

    def to_result_config(self) -> dict[str, Any]:
        """Return the settings that a result records."""
        config = {
            "activation": "quick_gelu" if self.quick_gelu else "gelu",
            "activation_from": None if self.activation_from == "base" else self.activation_from,
            "image_size": self.image_size,
            "context_length": self.context_length,
            "preprocess": self.preprocess if self.activation_from == "params.txt" else None,
        }
        return {key: value for key, value in config.items() if value}


def get_architecture_settings(spec: BackboneSpec, runtime: Runtime) -> OpenClipSettings:
    """Return the settings of the ARCH or ARCH:TAG in `spec`, from open_clip's registry."""
    architecture, _, tag = spec.base.partition(":")
    registered = _get_architecture(architecture, runtime)
    if registered is None:
        raise NotFoundError(
            f"There is no backbone {spec.base!r}: open_clip has no architecture of that name. {SPEC_USAGE}"
        )
    tag_config = registered.get_tag_config(tag)
    if tag and not tag_config:
        raise NotFoundError(f"open_clip has no weights {tag!r} for {architecture}. {_format_tags(architecture)}")
    quick_gelu = bool(registered.config.get("quick_gelu") or tag_config.get("quick_gelu"))
    return OpenClipSettings(registered.config, _select_preprocessing(tag_config), quick_gelu)


@dataclass(frozen=True)
class _Architecture:
    """An entry of open_clip's registry."""

    config: dict[str, Any]
    config_by_tag: dict[str, Any]
    default_preprocess: dict[str, Any]

    def get_tag_config(self, tag: str) -> dict[str, Any]:
        """Return the pretrained config of `tag`, or an empty dict if there is no such tag."""
        config: dict[str, Any] = self.config_by_tag.get(tag.lower().replace("-", "_"), {})
        return config


def _get_architecture(architecture: str, runtime: Runtime) -> _Architecture | None:
    """Return open_clip's registry entry of `architecture`, or `None`. It is cached on disk."""

    def query_registry() -> list[Any]:
        """Read the architecture's config, tags and defaults from open_clip, or from its files until it is imported."""
        if "open_clip" not in sys.modules and (fields := read_architecture(architecture)):
            return fields
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        return [
            open_clip.get_model_config(architecture),
            {tag: open_clip.get_pretrained_cfg(architecture, tag) for tag in tags},
            _select_preprocessing(asdict(open_clip.transform.PreprocessCfg())),
        ]

    # Once open_clip is imported, a query is free, and a program may have registered custom architectures.
    key = ["open_clip architecture", get_version("open_clip_torch"), architecture]
    fields = cache_json(key, query_registry, runtime, refresh="open_clip" in sys.modules)
    return _Architecture(*fields) if fields[0] else None


def _select_preprocessing(config: dict[str, Any]) -> dict[str, Any]:
    """Return the image preprocessing fields of `config`."""
    return {key: config[key] for key in _PREPROCESSING_KEYS if key in config}


def download_weights(spec: BackboneSpec, runtime: Runtime) -> Path:
    """Download the weights of the ARCH:TAG in `spec`, at `spec.commit` if that is set. Return their path."""
    architecture, _, tag = spec.base.partition(":")
    registered = _get_architecture(architecture, runtime)
    tag_config = registered.get_tag_config(tag) if registered else {}
    if not tag_config:
        raise InvalidArgumentError(
            f"{spec.base} names no weights. Give {spec.base}:TAG or {spec.base}@FILE. {_format_tags(spec.base)}"
        )
    repository, file_name = os.path.split(tag_config.get("hf_hub", ""))
    if spec.commit and not repository:
        raise InvalidArgumentError(f"The weights of {spec.base} are not on the Hub. Remove @{spec.commit}.")
    if spec.commit or (repository and "file" not in tag_config):
        return download_open_clip_file(spec.base, repository, file_name, spec.commit)
    try:
        return Path(open_clip.download_pretrained(tag_config))  # a tag that the program registered
    except OSError as error:
        raise create_download_error(spec.base, error) from error


def _format_tags(architecture: str) -> str:
    """Return a sentence that lists the pretrained tags of `architecture`."""
    return f"It has: {', '.join(open_clip.list_pretrained_tags_by_model(architecture)) or 'no tags'}."


def read_directory_settings(directory: Path) -> OpenClipSettings:
    """Read the settings of the open_clip model in `directory`."""
    contents = model_directory.read_json(directory / model_directory.OPEN_CLIP_CONFIG)
    if "model_cfg" not in contents:
        raise InvalidFileError(
            f"{directory} has no {model_directory.OPEN_CLIP_CONFIG} with a model_cfg. "
            "For a transformers model, begin with hf:."
        )
    paths = model_directory.glob_files(directory, *model_directory.SETTINGS_FILES)
    files = {path.name: hash_weights(path) for path in paths}
    config = contents["model_cfg"]
    return OpenClipSettings(config, contents.get("preprocess_cfg", {}), bool(config.get("quick_gelu")), files=files)


def resolve_checkpoint_settings(
    base: OpenClipSettings, spec: BackboneSpec, checkpoint: Path, runtime: Runtime
) -> OpenClipSettings:
    """Return `base`, overridden by the training run's `params.txt` and then by the options in `spec`."""
    directory = checkpoint.absolute().parent
    params_path = (directory.parent if directory.name == "checkpoints" else directory) / "params.txt"
    settings = _apply_params(base, spec, params_path, runtime) if params_path.is_file() else base
    if settings is base and not spec.scheme:
        _require_unambiguous(base, spec, runtime)
    if spec.quick_gelu is not None:
        settings = replace(settings, quick_gelu=spec.quick_gelu, activation_from="name")
    return replace(
        settings,
        image_size=spec.image_size or settings.image_size,
        context_length=spec.context_length or settings.context_length,
    )


def _require_unambiguous(base: OpenClipSettings, spec: BackboneSpec, runtime: Runtime) -> None:
    """Raise if a training script can have built `spec.base` with either of two activations or preprocessings."""
    architecture, _, tag = spec.base.partition(":")
    if spec.quick_gelu is None and base.quick_gelu and _get_architecture(f"{architecture}-quickgelu", runtime):
        raise InvalidArgumentError(
            f"{spec.checkpoint} has no params.txt that states its activation. {spec.base} was pretrained with "
            f"QuickGELU, but open_clip builds {architecture} with GELU unless force_quick_gelu is set. "
            f"Give {spec.base}+gelu@{spec.checkpoint}, or {spec.base}+quickgelu@{spec.checkpoint}."
        )
    registered = _get_architecture(architecture, runtime)
    if tag or spec.from_scratch or registered is None:
        return
    default = registered.default_preprocess
    tags = [
        tag for tag, config in registered.config_by_tag.items() if default | _select_preprocessing(config) != default
    ]
    if tags:
        raise InvalidArgumentError(
            f"{spec.checkpoint} has no params.txt that states its preprocessing, and {architecture}:{tags[0]} does not "
            f"use open_clip's default. Give {architecture}:TAG@{spec.checkpoint} for a fine-tuned model, or "
            f"{architecture}+scratch@{spec.checkpoint} for the default. {_format_tags(architecture)}"
        )


def _apply_params(base: OpenClipSettings, spec: BackboneSpec, path: Path, runtime: Runtime) -> OpenClipSettings:
    """Return `base`, overridden by the `key: value` arguments that open_clip's trainer wrote to `path`."""
    lines = (line.partition(":") for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines())
    params = {key.strip(): _parse_param_value(value.strip()) for key, _, value in lines}
    if not {"model", "force_quick_gelu"} <= params.keys():
        return base  # another program's file
    model = str(params["model"]).replace("/", "-")
    architecture = spec.base.partition(":")[0]
    quick_gelu = base.quick_gelu
    preprocess = base.preprocess
    if ":" not in model:  # otherwise a directory or a repository, which states both settings as the base does
        if not spec.scheme and model.removesuffix("-quickgelu") != architecture.removesuffix("-quickgelu"):
            raise InvalidArgumentError(
                f"{path} says that this run trained {model}, not {architecture}. Name that base."
            )
        registered = _get_architecture(model, runtime)
        quick_gelu = bool(registered.config.get("quick_gelu")) if registered else model.endswith("-quickgelu")
        if registered and "pretrained" in params:  # a file or an empty value gives open_clip's default preprocessing
            preprocess = _select_preprocessing(registered.get_tag_config(str(params["pretrained"])))
    size = params.get("force_image_size")
    return replace(
        base,
        preprocess=preprocess
        | {key: params[f"image_{key}"] for key in _PREPROCESSING_KEYS if params.get(f"image_{key}")},
        quick_gelu=quick_gelu or params["force_quick_gelu"] is True,
        activation_from="params.txt",
        image_size=size[0] if isinstance(size, list | tuple) and len(size) == 1 else size,
        context_length=params.get("force_context_length"),
    )


def _parse_param_value(text: str) -> Any:
    """Parse `text` as a Python literal. Return it unchanged if it is not one."""
    try:
        return literal_eval(text)
    except ValueError, SyntaxError:
        return text
