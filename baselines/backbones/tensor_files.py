"""Reads a safetensors file or a torch pickle, and runs no pickled code.

torch's `weights_only` does the reading. It refuses a file with metadata of any class that it does not know, so each
such class is replaced by an inert stub.
"""

import pickle
import zipfile
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from safetensors.torch import load_file

from datasets_build.utils.errors import CorruptFileError, UnsupportedError

SAVE_WEIGHTS_CALL = "torch.save(model.state_dict(), FILE)"


def read_tensors(path: Path) -> Any:
    """Return the contents of the file `path`. Its tensors may be memory-mapped, so copy those that are kept."""
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":  # safetensors: the length of a header, and then that header
            return load_file(path)
    if not zipfile.is_zipfile(path):
        raise CorruptFileError(
            f"{path} cannot be loaded: it is damaged, or in the format from before torch 1.6, which torch no longer "
            f"reads safely. If you trust it, load it yourself and save the weights only, with {SAVE_WEIGHTS_CALL}."
        )
    try:
        with torch.serialization.safe_globals(_make_archive_stubs(path)):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, EOFError, LookupError, ValueError) as error:
        raise CorruptFileError(
            f"{path} cannot be loaded: it is damaged, or reading it could run code. "
            f"If you trust it, load it yourself and save the weights only, with {SAVE_WEIGHTS_CALL}."
        ) from error


def _make_archive_stubs(path: Path) -> list[Any]:
    """Return a (stub class, name) pair for each global that the pickle in the torch archive `path` refers to."""
    with zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in members:
            raise UnsupportedError(
                f"{path} is a TorchScript archive, which contains code. For OpenAI's weights, give a name such as "
                "ViT-B-32. Otherwise, if you trust the file, take model = torch.jit.load(ARCHIVE) in a torch release "
                f"that has it, save its weights with {SAVE_WEIGHTS_CALL}, and name that file."
            )
        with archive.open(members["data.pkl"]) as file:
            return _GlobalsScanner(file).make_stub_classes()


class _Stub(list[object]):
    """Accepts and discards every operation that unpickling applies to an object."""

    is_dict = False
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: object) -> None:
        pass

    def __call__(self, *arguments: object) -> _Stub:
        """Ignore a call."""
        return self

    def __setstate__(self, state: object) -> None:
        """Discard the pickled `state`."""

    def __setitem__(self, key: object, value: object) -> None:
        """Discard the item, and record that the stubbed class is a mapping."""
        type(self).is_dict = True


class _DictStub:
    """Constructs an `OrderedDict`, since `weights_only` lets a pickle set items only on built-in mappings."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _GlobalsScanner(pickle.Unpickler):
    """Collects the globals that a pickle refers to, without importing or calling any of them."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._stub_by_name: dict[str, type[_Stub]] = {}

    def make_stub_classes(self) -> list[Any]:
        """Return a (stub class, name) pair for each global. torch ignores the stubs of names that it allows itself."""
        self.load()
        return [(_DictStub if stub.is_dict else _Stub, name) for name, stub in self._stub_by_name.items()]

    def find_class(self, module: str, name: str, /) -> Any:
        """Return the stub class for the global `module.name`, instead of importing it."""
        module, name = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))  # from Python 2's
        return self._stub_by_name.setdefault(f"{module}.{name}", type("NamedStub", (_Stub,), {}))

    def persistent_load(self, identifier: Any, /) -> None:
        """Skip the tensor storage that `identifier` refers to."""
