"""A leaderboard entry, read from its directory. Nothing here runs or imports an entry's code."""

import re
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

import tomlkit
from pydantic import Field, JsonValue, StringConstraints, ValidationError, field_validator
from tomlkit.exceptions import TOMLKitError

from benchmarks.adapter import EvaluationProtocol
from benchmarks.registry import BUILT_IN, SERVED
from benchmarks.results.declarations import format_declarations
from benchmarks.results.result import Result
from datasets_build.utils.errors import CorruptFileError, InvalidFileError, NotFoundError, format_error_list
from datasets_build.utils.hashing import hash_file, hash_json
from datasets_build.utils.record import Record
from datasets_build.utils.text import read_text

OFFICIAL_ROOT = Path(__file__).parents[1]
METADATA_FILE = "submission.toml"
VERIFIED_FILE = "verified.json"  # beside the entries, where a submitter's pull request may not write
ARCHIVE_FILE = "entries.tar.zst"  # in a wheel, in place of the entries' directories
IGNORED_NAMES = frozenset({"__pycache__", ".DS_Store"})  # a pull request may not bring these
NO_WEIGHTS = "none"
_TRAINING_PLACEHOLDERS = ("None: it has no weights.", "Not stated.")  # release 0.2.0 wrote these

type Status = Literal["verified", "self-reported"]
NonEmptyString = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Submission(Record):
    """submission.toml. Its text is untrusted: escape it, and link `url` only through `SubmissionDirectory.link`."""

    format: Literal[1] = 1
    title: NonEmptyString
    authors: list[NonEmptyString] = Field(min_length=1)
    github: list[str] = []  # the accounts whose pull requests may change the entry once it is merged
    url: str = ""
    description: str = ""
    adapter: str  # a built-in name, or adapter.py:CLASS
    protocol: EvaluationProtocol = "score"  # of all its results
    backbone: str | None = None
    settings: dict[str, JsonValue] = {}
    requirements: list[str] = []  # in addition to ConceptBench's, as pip reads them
    weights: str | None = None  # their hash, which `run` fills in; "none" if there are none
    training_data: Annotated[str, StringConstraints(strip_whitespace=True)] = ""  # free text
    trained_on: list[str] = []  # validated by `check_metadata`, since stored files may hold free text
    train_command: str | None = None  # trains the checkpoint that `settings` names
    needs_gpu: bool = False
    api_keys: list[Annotated[str, StringConstraints(pattern=r"^[A-Z_][A-Z0-9_]*$")]] = []  # names of variables
    control: bool = False  # blind to the image, the caption or both

    @field_validator("adapter")
    @classmethod
    def _validate_adapter(cls, adapter: str) -> str:
        """Accept a built-in name or `adapter.py:CLASS` as `adapter`."""
        if adapter in SERVED:
            raise ValueError(f"{adapter} scores a model behind a server, which a maintainer cannot verify")
        if adapter not in BUILT_IN and not re.fullmatch(r"adapter\.py:\w+", adapter):
            raise ValueError(f"give adapter.py:CLASS, or one of: {', '.join(BUILT_IN)}")
        return adapter

    @property
    def training_text(self) -> str:
        """The authors' description of the training data, or "" if they gave none."""
        return "" if self.training_data in _TRAINING_PLACEHOLDERS else self.training_data

    @classmethod
    def read(cls, path: Path) -> Submission:
        """Read and validate the submission.toml at `path`."""
        try:
            return cls.model_validate(tomlkit.parse(read_text(path)).unwrap())
        except TOMLKitError as error:
            raise InvalidFileError(f"{path} is not valid TOML: {error}") from error
        except ValidationError as error:
            messages = [f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()]
            raise InvalidFileError(
                format_error_list(f"{path} is not valid (see docs/submitting.md):", messages)
            ) from error


class Verification(Record):
    """A maintainer computed one result. The record is valid while its hashes match the entry's files."""

    code: str
    result: str
    dataset: str  # the fingerprint of the split that was run, which the result also states
    on: date
    release: str  # of ConceptBench
    hardware: str


class VerificationIndex(Record):
    """verified.json: the verifications by entry name, and then by result file name."""

    format: Literal[1] = 1
    entries: dict[str, dict[str, Verification]] = {}

    @classmethod
    def read(cls, root: Path) -> VerificationIndex:
        """Read verified.json in `root`. A missing file gives an empty index."""
        path = root / VERIFIED_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError as error:
            raise CorruptFileError(f"{path} is corrupt: {error.errors()[0]['msg']}. Restore it from git.") from error


@dataclass(frozen=True)
class SubmissionDirectory:
    """An entry's files, with its metadata and its verifications by result file name."""

    name: str
    directory: Path
    submission: Submission
    verifications: Mapping[str, Verification]

    @property
    def result_paths(self) -> list[Path]:
        """The JSON file of each result."""
        return sorted(self.directory.glob("results/[!.]*.json"))

    @property
    def result_files(self) -> list[Path]:
        """The JSON and Parquet files of all results."""
        return [file for path in self.result_paths for file in (path, path.with_suffix(".parquet")) if file.exists()]

    @property
    def is_built_in(self) -> bool:
        return self.submission.adapter in BUILT_IN

    @property
    def link(self) -> str | None:
        """The entry's `url`, if it is an HTTP or HTTPS URL."""
        return self.submission.url if re.fullmatch(r"https?://[^\s<>\"']+", self.submission.url) else None

    @property
    def code_files(self) -> list[Path]:
        """All files except the results and `IGNORED_NAMES`."""
        files = {path for path in self.directory.rglob("*") if path.is_file()} - set(self.result_files)
        return sorted(path for path in files if IGNORED_NAMES.isdisjoint(path.relative_to(self.directory).parts))

    @cached_property
    def code_digest(self) -> str:
        """A hash of the paths and contents of `code_files`."""
        return hash_json({path.relative_to(self.directory).as_posix(): hash_file(path) for path in self.code_files})

    def get_verification(self, result_path: Path) -> Verification | None:
        """Return the verification of the result at `result_path`, unless it or the entry's code has changed since."""
        verification = self.verifications.get(result_path.name)
        return (
            verification
            if verification and (verification.code, verification.result) == (self.code_digest, hash_result(result_path))
            else None
        )

    def apply_declarations(self, result: Result) -> Result:
        """Return `result` with the entry's `trained_on`, which results in formats 1 and 2 do not store."""
        return result.with_trained_on(self.submission.trained_on)

    def format_training_data(self, result: Result) -> str:
        """Return the authors' text or, without one, the declarations of `result`, which follow its weights."""
        return self.submission.training_text or format_declarations(
            self.apply_declarations(result).adapter.declarations
        )

    def get_status(self, result_path: Path) -> Status:
        """Return whether the result at `result_path` is verified or self-reported."""
        return "verified" if self.get_verification(result_path) else "self-reported"


def hash_result(path: Path) -> str:
    """Hash the result's JSON file at `path` together with its Parquet file."""
    return hash_json([hash_file(file) for file in (path, path.with_suffix(".parquet")) if file.exists()])


def find_checkout_root() -> Path:
    """Return `submissions/` in the user's clone. An installed copy does not count: an upgrade would empty it."""
    for directory in (Path.cwd(), *Path.cwd().parents, OFFICIAL_ROOT.parent):
        if (directory / "submissions" / "_tools").is_dir() and (directory / "pyproject.toml").is_file():
            return directory / "submissions"
    raise NotFoundError(
        "Entries live in a clone of ConceptBench's repository, and this is not one. Fork the repository, "
        "`git clone` your fork, and run this inside it; or name a directory of entries with --root."
    )


@contextmanager
def open_official_entries() -> Iterator[Path]:
    """Yield the directory of the official entries. A wheel's are extracted, and deleted when the block ends."""
    archive_path = OFFICIAL_ROOT / ARCHIVE_FILE
    if not archive_path.exists():
        yield OFFICIAL_ROOT
        return
    with TemporaryDirectory() as directory:
        root = Path(directory, OFFICIAL_ROOT.name)
        with tarfile.open(archive_path, "r|zst") as archive:
            archive.extractall(root, filter="data")
        yield root


def list_entry_names(root: Path = OFFICIAL_ROOT) -> list[str]:
    """Return the sorted names of the entries in `root`."""
    return sorted(path.parent.name for path in root.glob(f"*/{METADATA_FILE}"))


def load_entry(name: str, root: Path = OFFICIAL_ROOT) -> SubmissionDirectory:
    """Read the entry `name` in `root`."""
    if name not in list_entry_names(root):
        raise NotFoundError(f"There is no {root / name / METADATA_FILE}. Create one: conceptbench submit new {name}")
    return _read_entry(root / name, VerificationIndex.read(root))


def load_entries(root: Path = OFFICIAL_ROOT) -> list[SubmissionDirectory]:
    """Read all entries in `root`, sorted by name."""
    index = VerificationIndex.read(root)
    return [_read_entry(root / name, index) for name in list_entry_names(root)]


def _read_entry(directory: Path, index: VerificationIndex) -> SubmissionDirectory:
    """Read the entry in `directory`, with its verifications from `index`."""
    return SubmissionDirectory(
        directory.name, directory, Submission.read(directory / METADATA_FILE), index.entries.get(directory.name, {})
    )
