"""The layouts of a model directory in transformers, PEFT, sentence-transformers and open_clip."""

import json
from pathlib import Path
from typing import Any

from datasets_build.utils.errors import InvalidFileError, UnsupportedError

SETTINGS_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
OPEN_CLIP_CONFIG = "open_clip_config.json"
PEFT_CONFIG = "adapter_config.json"
# File patterns, in order of preference.
TRANSFORMERS_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
PEFT_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
OPEN_CLIP_WEIGHTS = ("open_clip*model.safetensors", "open_clip_pytorch_model.bin")
# transformers' defaults for a config that names no activation.
_DEFAULT_ACTIVATIONS = {"clip": "quick_gelu", "siglip": "gelu_pytorch_tanh", "siglip2": "gelu_pytorch_tanh"}


def read_json(path: Path) -> Any:
    """Parse the JSON file `path`. Return an empty dict if it does not exist."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InvalidFileError(f"{path} is not valid JSON: {error}.") from error


def glob_files(directory: Path, *patterns: str) -> list[Path]:
    """Return the sorted paths in `directory` that match any of `patterns`."""
    return sorted({file for pattern in patterns for file in directory.glob(pattern)})


def is_open_clip_only(directory: Path) -> bool:
    """Return whether open_clip can load `directory` and transformers cannot. Many repositories support both."""
    return (directory / OPEN_CLIP_CONFIG).is_file() and "model_type" not in read_json(directory / "config.json")


def find_open_clip_weights(directory: Path) -> Path:
    """Return the preferred weights file in `directory`. Raise if there is none, or if the choice is ambiguous."""
    pattern_groups: list[tuple[str, ...]] = [(pattern,) for pattern in (*OPEN_CLIP_WEIGHTS, "model.safetensors")]
    pattern_groups.append(("*.safetensors", "*.bin", "*.pth", "*.pt"))
    for patterns in pattern_groups:
        files = glob_files(directory, *patterns)
        if len(files) == 1:
            return files[0]
    contents = f"several weights files ({', '.join(file.name for file in files)})" if files else "no weights"
    raise InvalidFileError(
        f"{directory} contains {contents}. Name the file to score, as in local-dir:{directory}@FILE."
    )


def find_peft_base(directory: Path) -> str | None:
    """Return the directory or repository of a PEFT adapter's base model, or `None` if `directory` has full weights."""
    if not (directory / PEFT_CONFIG).is_file() or glob_files(directory, *TRANSFORMERS_WEIGHTS):
        return None
    config = read_json(directory / PEFT_CONFIG)
    base_name = config.get("base_model_name_or_path")
    if not base_name:
        raise InvalidFileError(f"{directory / PEFT_CONFIG} names no base model. Set its base_model_name_or_path.")
    # A relative path starts from the training's working directory, which is usually the adapter's parent directory.
    for path in (directory.parent / base_name, Path(base_name)):
        if path.is_dir():
            return str(path)
    return f"{base_name}@{config['revision']}" if config.get("revision") else str(base_name)


def find_inner_model(directory: Path) -> Path:
    """Return the transformers model inside a sentence-transformers `directory`, or else `directory` itself."""
    modules = read_json(directory / "modules.json")
    if not modules:
        return directory
    settings = read_json(directory / "config_sentence_transformers.json")
    additions = [module["type"] for module in modules[1:] if not module["type"].endswith(".Normalize")]
    if (settings.get("prompts") or {}).get(settings.get("default_prompt_name")):
        additions.append("a default prompt")
    if settings.get("truncate_dim"):
        additions.append("truncate_dim")
    if additions:
        raise UnsupportedError(
            f"{directory} adds {' and '.join(additions)} to its model. Wrap SentenceTransformer in a custom adapter."
        )
    return directory / str(modules[0]["path"])


def read_transformers_settings(directory: Path, base_directory: Path | None) -> dict[str, Any]:
    """Return the settings that a result records. A file that `directory` lacks is read from `base_directory`."""

    def read_config(file_name: str) -> Any:
        return read_json(directory / file_name) or (read_json(base_directory / file_name) if base_directory else {})

    model_config = read_config("config.json")
    default_activation = _DEFAULT_ACTIVATIONS.get(model_config.get("model_type", ""))
    settings = {
        "activation": (model_config.get("vision_config") or {}).get("hidden_act", default_activation),
        "lower_case": read_config("tokenizer_config.json").get("do_lower_case"),
        "peft": read_config(PEFT_CONFIG).get("peft_type"),
    }
    return {key: value for key, value in settings.items() if value}
