"""Loads the metadata and rows of a dataset that the site may show."""

from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.predictions import RowKey, get_row_key
from datasets_build.builders import BUILDERS, RESERVED_NAMES, get_built_in, load_builder
from datasets_build.schema import Row
from datasets_build.schema.manifest import DatasetInfo, Manifest
from datasets_build.storage.reader import list_built_datasets, read_manifest, read_split
from leaderboard.boards import Board


@dataclass
class Dataset:
    """A dataset's metadata and, if it is built, its files."""

    name: str
    info: DatasetInfo | None
    manifest: Manifest | None = None  # if it is built
    directory: Path | None = None
    _rows_by_split: dict[str, dict[RowKey, Row]] = field(default_factory=dict)

    @property
    def is_private(self) -> bool:
        """Whether it is a user's dataset that was built without `--show-on-site`."""
        return self.info is not None and not (self.info.name in RESERVED_NAMES or self.info.show_on_site)

    @property
    def summary(self) -> str:
        return BUILDERS.get(self.name) or self.description

    @property
    def description(self) -> str:
        return self.info.description if self.info and not self.is_private else ""

    @property
    def build_command(self) -> str | None:
        source_option = " --source DIR" if get_built_in(self.name).requires_source else ""
        return f"conceptbench build {self.name}{source_option}" if self.name in BUILDERS else None

    def get_fingerprint(self, board: Board | None) -> str | None:
        """Return the fingerprint that a build prints, if the local build has the rows of `board`."""
        if self.manifest is None or board is None:
            return None
        split = self.manifest.splits.get(board.benchmark.split)
        return self.manifest.fingerprint if split and split.fingerprint == board.benchmark.fingerprint else None

    def load_rows(self, split: str) -> dict[RowKey, Row]:
        """Return the rows of `split` by key. Empty if the dataset is not built, is private, or may show only ids."""
        if not (self.directory and self.manifest) or split not in self.manifest.splits:
            return {}
        if self.is_private or self.manifest.info.republish == "ids":
            return {}
        if split not in self._rows_by_split:
            self._rows_by_split[split] = {get_row_key(row): row for row in read_split(self.directory, split).rows}
        return self._rows_by_split[split]


def find_dataset(name: str, data_directory: Path | None) -> Dataset:
    """Return the dataset `name` as built in `data_directory` or, if it is not there, as its builder describes it."""
    for directory in list_built_datasets(data_directory) if data_directory else []:
        if directory.name == name:
            manifest = read_manifest(directory)
            return Dataset(name, manifest.info, manifest, directory)
    return Dataset(name, load_builder(name).INFO if name in BUILDERS else None)
