"""Records the adapter, command, hardware and library versions of a run."""

import inspect
import os
import platform
import re
import shlex
import sys
from annotationlib import Format
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python

from benchmarks.adapter import Description
from benchmarks.execution.hooks import AdapterHooks
from benchmarks.registry import ConfiguredAdapter
from benchmarks.results.credentials import redact_credentials
from benchmarks.results.declarations import (
    NO_TRAINING,
    TRAINING_SPLITS,
    UNKNOWN,
    Declaration,
    parse_declarations,
    to_string_tuple,
)
from benchmarks.results.schema import AdapterRecord
from datasets_build.image_identity import can_compare_by_id, count_seen_images, get_image_identifiers
from datasets_build.schema import Split
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.hashing import hash_file
from datasets_build.utils.version import get_version

LIBRARIES = ("conceptbench", "numpy", "open_clip_torch", "pillow", "torch", "transformers")


def build_adapter_record(
    configured: ConfiguredAdapter,
    split: Split,
    description: Description | None = None,
    name: str | None = None,
    trained_on: Sequence[str] = (),
    fitted_on: Sequence[Split] = (),
) -> AdapterRecord:
    """Record the model `configured` as scored on `split`. Raise `InvalidArgumentError` for an invalid declaration.

    `description` defaults to the adapter's `describe()`. `name` and `trained_on` are the user's options. `fitted_on`
    holds the splits on which the engine called `fit`.
    """
    description = description or AdapterHooks.from_adapter(configured.adapter).describe()
    user_declarations = parse_declarations(trained_on, split.info.name)
    has_no_weights = NO_TRAINING in user_declarations
    if has_no_weights and description.weights:
        raise InvalidArgumentError("trained_on='none' is for a model without weights. Name this model's training data.")
    settings = configured.settings if configured.spec else _get_constructor_attributes(configured.adapter)
    settings = {name: value for name, value in settings.items() if name not in description.omitted_settings}
    config = redact_credentials(to_jsonable_python({**settings, **description.config}, serialize_unknown=True))
    backbone = config.pop("backbone", None)
    activation = config.pop("activation", None) if configured.code_digest is None else None
    seen_count = _count_training_images(split, description, fitted_on)
    record = AdapterRecord(
        name=configured.name if name is None else str(name),
        named=name is not None,
        backbone=redact_credentials(description.backbone or (str(backbone) if backbone else None)),
        weights=description.weights,
        file_hashes=_hash_setting_files(settings) if configured.code_digest and not description.weights else {},
        config=config,
        training=description.training and description.training.model_copy(update={"pictures_seen": seen_count}),
        code=configured.code_digest,
        activation=str(activation) if activation else None,
        trained_on=to_string_tuple(description.trained_on),
        declarations=_get_adapter_declarations(description, split, fitted_on, has_no_weights),
        pictures_seen=seen_count,
    )
    return record.with_user_declarations(to_string_tuple(trained_on), user_declarations)


def _count_training_images(split: Split, description: Description, fitted_on: Sequence[Split]) -> int:
    """Count the images of `split` that are in `description.seen` or in one of the splits `fitted_on`."""
    identifiers = set(description.seen)
    for fitted_split in fitted_on:
        identifiers.update(*get_image_identifiers(fitted_split).values())
    return count_seen_images(split, identifiers) if identifiers else 0


def _get_adapter_declarations(
    description: Description, split: Split, fitted_on: Sequence[Split], has_no_weights: bool
) -> tuple[Declaration, ...]:
    """Return the declarations of `description`, of its checkpoint and of `fitted_on`, for a run on `split`."""
    checkpoint_dataset = description.training and description.training.dataset
    values = [value for value in to_string_tuple(description.trained_on) if value != checkpoint_dataset]
    declarations = list(parse_declarations(values, split.info.name) or [NO_TRAINING if has_no_weights else UNKNOWN])
    if checkpoint_dataset and not fitted_on:
        declarations += [Declaration(kind="dataset", name=checkpoint_dataset, split=name) for name in TRAINING_SPLITS]
    if description.seen and can_compare_by_id(split, description.seen):
        declarations = [
            declaration.model_copy(update={"compared_by_id": declaration.split in TRAINING_SPLITS})
            for declaration in declarations
        ]
    for fitted_split in fitted_on:
        true_pairs = {(row.images[0].digest, row.captions[0].text) for row in fitted_split.rows}
        shared_rows = sum((row.images[0].digest, row.captions[0].text) in true_pairs for row in split.rows)
        fit = Declaration(kind="dataset", name=fitted_split.info.name, split=fitted_split.name, shared_rows=shared_rows)
        declarations = [declaration for declaration in declarations if str(declaration) != str(fit)]
        declarations.append(fit)
    return tuple(declarations)


def _hash_setting_files(settings: Mapping[str, object]) -> dict[str, str]:
    """Hash the files that `settings` name, so that an overwritten checkpoint counts as another model."""
    texts = {name: str(value) for name, value in settings.items() if isinstance(value, str | Path)}
    # Unlike Path.expanduser, this does not raise for a setting such as "~x" that is not a path.
    paths = {name: Path(os.path.expanduser(text)) for name, text in redact_credentials(texts).items()}  # noqa: PTH111
    return {name: hash_file(path) for name, path in paths.items() if path.is_file()}


def _get_constructor_attributes(adapter: object) -> dict[str, object]:
    """Return the string and number attributes of `adapter` that are named after its constructor's parameters."""
    names = inspect.signature(type(adapter).__init__, annotation_format=Format.FORWARDREF).parameters
    attributes = getattr(adapter, "__dict__", {})
    return {name: attributes[name] for name in names if isinstance(attributes.get(name), str | int | float)}


def build_run_arguments(adapter: str, settings: Mapping[str, object], options: Mapping[str, object]) -> list[str]:
    """Return the `conceptbench run` arguments for `adapter`, `settings` and `options`, with credentials redacted.

    An option whose value is `None` is omitted, and one whose value is a list is repeated.
    """
    arguments = ["--adapter", redact_credentials(adapter)]
    for name, value in redact_credentials(settings).items():
        arguments += ["--backbone", str(value)] if name == "backbone" else ["--set", f"{name}={value}"]
    for name, option in options.items():
        if option is not None:
            for value in option if isinstance(option, list) else [option]:
                arguments += [f"--{name}", redact_credentials(str(value))]
    return arguments


def format_run_command(arguments: Sequence[str]) -> str:
    """Return the shell command that calls `conceptbench run` with `arguments`, such as a result's `run.command`."""
    return shlex.join(["conceptbench", "run", *arguments])


def describe_hardware(device: str | None) -> str:
    """Return the CPU model and core count, preceded by the GPU model, or else by `device` unless it is the CPU."""
    cpu_info = Path("/proc/cpuinfo")
    cpu_model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    cpu = f"{cpu_model[1] if cpu_model else platform.machine()}, {os.cpu_count()} cores"
    cuda_device = re.search(r"cuda(:\d+)?", device or "")
    torch = sys.modules.get("torch")  # a cached run must not import it
    if cuda_device and torch and torch.cuda.is_initialized():
        return f"{torch.cuda.get_device_name(cuda_device[0])}; {cpu}"
    return cpu if device in (None, "cpu") else f"{device}; {cpu}"


def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that can affect a score."""
    return {"python": platform.python_version(), **{name: get_version(name) for name in LIBRARIES}}
