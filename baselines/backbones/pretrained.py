"""Loads a transformers model strictly. The library would initialise missing weights, with a warning at most."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
lazy import peft

from baselines.backbones import model_directory
from baselines.backbones.kernels import cast_linear_weights
from baselines.backbones.library_logging import silence_transformers
from baselines.backbones.towers import create_missing_tokenizer_error, require_vocabulary
from baselines.backbones.weights import find_base_directory
from benchmarks.execution.runtime import Precision
from datasets_build.utils.errors import ConceptBenchError, InvalidFileError, LibraryImportError, UnsupportedError

_IMAGE_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_TOKENIZER_FILES = ("tokenizer.json", "vocab.*", "*.model")


class RemoteCodeError(ConceptBenchError):
    """The model can be loaded only with `trust_remote_code=True`."""


@silence_transformers()
def load_pretrained(
    model_class: Any, directory: Path, dtype: torch.dtype = torch.float32, device_map: str | None = None
) -> tuple[Any, Any]:
    """Load a `model_class` from `directory` and merge any PEFT adapter into it. Return it and its processor.

    Each weight is read directly into `dtype` on its device. `device_map` is a device, "auto", or `None` for the CPU.
    """
    directory = model_directory.find_inner_model(directory)
    base = find_base_directory(directory) or directory
    config = model_directory.read_json(base / "config.json")
    _reject_quantized_weights(config, base)
    with _hide_peft_config(base) as load_directory, _convert_remote_code_errors(base):
        model, report = model_class.from_pretrained(
            load_directory, dtype=dtype, device_map=device_map, output_loading_info=True, trust_remote_code=False
        )
    _reject_disk_offload(model)
    if "auto_map" in config and (report["missing_keys"] or report["unexpected_keys"]):
        raise _create_remote_code_error(base)  # transformers' class for the same model_type is another model
    if missing_keys := sorted(report["missing_keys"]):
        raise InvalidFileError(f"{base} lacks {len(missing_keys)} of its model's weights, such as {missing_keys[0]}.")
    if lora_keys := sorted(key for key in report["unexpected_keys"] if "lora_" in key):
        raise InvalidFileError(
            f"{base} contains LoRA weights, such as {lora_keys[0]}. Save it after merge_and_unload()."
        )
    for tensor in chain(model.parameters(), model.buffers()):
        if tensor.is_cpu:
            tensor.data = tensor.data.clone()  # a memory-mapped tensor would change with its file
    if model_directory.glob_files(directory, model_directory.PEFT_CONFIG, *model_directory.PEFT_WEIGHTS):
        model = _merge_peft_adapter(model, directory)
    return model.eval(), load_processor(directory)


def load_architecture(directory: Path, device: str, precision: Precision, architecture: str) -> tuple[Any, Any]:
    """Load the transformers class `architecture` from `directory` on `device`. Return it and its processor."""
    model, processor = load_pretrained(getattr(transformers, architecture), directory)
    cast_linear_weights(model.to(device), precision)
    return model, processor


def _reject_quantized_weights(config: dict[str, Any], directory: Path) -> None:
    """Raise if `config` declares quantized weights. transformers loads those of an unknown method as plain values."""
    if any(section.get("quantization_config") for section in (config, config.get("text_config") or {})):
        raise UnsupportedError(
            f"{directory} has quantized weights (quantization_config), which are not supported locally. "
            "Name the unquantized model, or serve this one and use --adapter openai."
        )


def _reject_disk_offload(model: Any) -> None:
    """Raise `MemoryError` if weights of `model` stayed on disk, where they could change after they were hashed."""
    if "disk" in (getattr(model, "hf_device_map", None) or {}).values():
        raise MemoryError("its weights exceed the free memory of the accelerators and the host")


@contextmanager
def _convert_remote_code_errors(directory: Path) -> Iterator[None]:
    """Raise `RemoteCodeError` if the block fails because the model in `directory` needs `trust_remote_code`."""
    try:
        yield
    except ValueError as error:  # transformers has no exception type for this case
        if "trust_remote_code" in str(error):
            raise _create_remote_code_error(directory) from error
        raise


def _create_remote_code_error(directory: Path) -> RemoteCodeError:
    """Return the error for the model in `directory`, which needs `trust_remote_code`."""
    return RemoteCodeError(
        f"{directory} needs the Python code in its repository (auto_map), which ConceptBench never runs. Name a port "
        "to transformers, often a repository that ends in -hf, or load the model in a custom adapter."
    )


@contextmanager
def _hide_peft_config(directory: Path) -> Iterator[Path]:
    """Yield a view of `directory` without a PEFT config, with which transformers would not report missing weights."""
    if not (directory / model_directory.PEFT_CONFIG).is_file():
        yield directory
        return
    with TemporaryDirectory() as link_directory:
        for file in directory.iterdir():
            if file.name != model_directory.PEFT_CONFIG:
                Path(link_directory, file.name).symlink_to(file.absolute())
        yield Path(link_directory)


def _merge_peft_adapter(model: Any, directory: Path) -> Any:
    """Return `model` with the PEFT adapter in `directory` merged into its weights."""
    if not (
        (directory / model_directory.PEFT_CONFIG).is_file()
        and model_directory.glob_files(directory, *model_directory.PEFT_WEIGHTS)
    ):
        raise InvalidFileError(
            f"{directory} contains an incomplete PEFT adapter. "
            f"It needs both {model_directory.PEFT_CONFIG} and {model_directory.PEFT_WEIGHTS[0]}."
        )
    if not find_spec("peft"):
        raise LibraryImportError(f"{directory} contains a PEFT adapter. To apply it, run: pip install peft")
    if any(parameter.is_meta for parameter in model.parameters()):
        raise UnsupportedError(
            f"The PEFT adapter in {directory} cannot be merged into weights that are offloaded to host memory. "
            "Save it after merge_and_unload(), or use more GPUs."
        )
    wrapped = peft.PeftModel(model, peft.PeftConfig.from_pretrained(str(directory)))
    report = wrapped.load_adapter(str(directory), "default", torch_device="cpu")
    if mismatched_keys := [*report.unexpected_keys, *report.missing_keys]:
        raise InvalidFileError(
            f"The adapter in {directory} does not match its base model at {mismatched_keys[0]}. Check the base."
        )
    return wrapped.merge_and_unload().requires_grad_()


@silence_transformers()
def load_processor(directory: Path) -> Any:
    """Load the processor in `directory`. A PEFT adapter's directory may override the image processor or tokenizer."""
    directory = model_directory.find_inner_model(directory)
    base = find_base_directory(directory) or directory
    image_directory = directory if model_directory.glob_files(directory, *_IMAGE_PROCESSOR_FILES) else base
    text_directory = directory if model_directory.glob_files(directory, *_TOKENIZER_FILES) else base
    source = image_directory if image_directory == text_directory else base
    with _convert_remote_code_errors(directory):
        try:
            processor = transformers.AutoProcessor.from_pretrained(source, trust_remote_code=False)
        except TypeError as error:  # such as from opening a vocabulary whose path is None
            if model_directory.glob_files(source, *_TOKENIZER_FILES):
                raise
            raise create_missing_tokenizer_error(source) from error
        if image_directory != text_directory:
            processor.image_processor = transformers.AutoImageProcessor.from_pretrained(
                image_directory, trust_remote_code=False
            )
            processor.tokenizer = transformers.AutoTokenizer.from_pretrained(text_directory, trust_remote_code=False)
    if not isinstance(processor, transformers.ImageProcessingMixin):  # that of a model without a text tower
        require_vocabulary(getattr(processor, "tokenizer", processor))
    return processor
