"""The checkpoint format: one safetensors file with only the trained tensors, and a JSON record in its header."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import JsonValue, ValidationError
from safetensors import SafetensorError, deserialize
lazy from safetensors.torch import load, save
lazy from torch import Tensor

from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.errors import CorruptFileError, NotFoundError, UnsupportedError
from datasets_build.utils.hashing import hash_json
from datasets_build.utils.record import Record

HEADER_KEY = "conceptbench"


class BaseModelInfo(Record):
    """The backbone that training started from."""

    backbone: str  # the value of `--backbone`
    architecture: str  # determines the activation function and the preprocessing
    weights: str  # a hash


class TrainingDataInfo(Record):
    """The training dataset, with the fingerprints of its train and validation splits."""

    name: str
    version: str
    train: str
    validation: str | None


class TrainingConfig(Record):
    """Every input that determines the result of a training run."""

    adapter: str
    base: BaseModelInfo
    data: TrainingDataInfo
    recipe: str  # the value of `--recipe`
    settings: dict[str, JsonValue]  # all recipe fields, so that a later change of a named recipe has no effect
    seed: int
    parse: bool
    code: str  # a hash of the training code, used only to decide whether a run can be skipped or resumed


class EpochMetrics(Record):
    """The losses and the validation accuracy of one epoch."""

    loss: float
    validation_loss: float | None = None
    validation_accuracy: float | None = None  # of the pairwise choices within rows


class CheckpointRecord(Record):
    """The metadata in a checkpoint's header."""

    format: Literal[1, 2] = 2
    plan: TrainingConfig
    history: list[EpochMetrics]
    kept_epoch: int  # counted from 1; 0 is the untrained model
    seen: list[str]  # the train and validation images: file hashes and, from format 2, collection ids


@dataclass(frozen=True)
class Checkpoint:
    """An in-memory snapshot of a checkpoint file. Later changes to the file do not affect it."""

    path: Path
    pin: str  # the hash by which results and submissions identify the checkpoint
    record: CheckpointRecord
    content: bytes = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        """Read and validate the checkpoint file at `path`."""
        if not path.is_file():
            raise NotFoundError(f"The checkpoint {path} does not exist. Pass a file from `conceptbench train`.")
        return cls._from_bytes(path, path.read_bytes())

    @classmethod
    def write(cls, path: Path, record: CheckpointRecord, tensors: Mapping[str, Tensor]) -> Checkpoint:
        """Write `record` and `tensors` to `path` atomically, and return the resulting checkpoint."""
        cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        content = save(cpu_tensors, {HEADER_KEY: record.model_dump_json()})
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
        return cls._from_bytes(path, content)

    @classmethod
    def _from_bytes(cls, path: Path, content: bytes) -> Checkpoint:
        """Parse `content`, the bytes of the file at `path`, and compute its pin."""
        try:
            tensor_hashes = {
                name: (tensor["dtype"], tensor["shape"], hashlib.sha256(tensor["data"]).hexdigest())
                for name, tensor in deserialize(content)  # type: ignore[no-untyped-call]
            }
            # safetensors returns header metadata only for a path, which would read the file a second time.
            header_length = int.from_bytes(content[:8], "little")
            header = json.loads(content[8 : 8 + header_length])
            record = CheckpointRecord.model_validate_json(header["__metadata__"][HEADER_KEY])
        except (SafetensorError, KeyError) as error:
            raise CorruptFileError(
                f"{path} is damaged, or not a ConceptBench checkpoint. Pass a file from `conceptbench train`. "
                f"A model fine-tuned elsewhere runs as --adapter clip --backbone ARCH:TAG@{path}."
            ) from error
        except ValidationError as error:
            raise UnsupportedError(
                f"{path} has a header that this release cannot read. Upgrade ConceptBench."
            ) from error
        if record.format == 1:
            pin = hashlib.sha256(content).hexdigest()
        else:
            pin = hash_json(tensor_hashes, _get_pinned_fields(record.plan))
        return cls(path, pin, record, content)

    def load_tensors(self) -> dict[str, Tensor]:
        """Deserialize the trained tensors, keyed by their state dict names."""
        return load(self.content)


def _get_pinned_fields(config: TrainingConfig) -> list[object]:
    """Return the fields of `config` that the pin covers: those needed to rebuild the model from its tensors.

    Falsy settings are omitted, so that adding a recipe field does not change existing pins.
    """
    settings = {name: value for name, value in config.settings.items() if value}
    return [config.adapter, config.base.architecture, config.base.weights, settings]
