"""Packs a split's table and images into one zip file, which `load_dataset` reads as it would the directory."""

import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from datasets_build.utils.errors import CorruptFileError


@dataclass(frozen=True)
class Archive:
    """A zip file that is not written yet. `members` maps each member's name to the file with its content."""

    members: Mapping[str, Path]

    def write(self, path: Path) -> None:
        """Write the archive to `path`, uncompressed. Its bytes ignore file times, so a repeated upload deduplicates."""
        with zipfile.ZipFile(path, "w") as archive:
            for name, member_path in self.members.items():
                info = zipfile.ZipInfo(name)
                info.file_size = member_path.stat().st_size  # selects ZIP64 for a large member
                with member_path.open("rb") as source, archive.open(info, "w") as target:
                    shutil.copyfileobj(source, target)


def extract_archive(reference: str, path: Path, output_directory: Path) -> None:
    """Extract the archive at `path`, of the release `reference`, into `output_directory`."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > path.stat().st_size:
                raise zipfile.BadZipFile("it is compressed, so `publish` did not write it")
            archive.extractall(output_directory)  # zipfile keeps every member inside the directory
    except (zipfile.BadZipFile, FileNotFoundError, EOFError) as error:
        raise CorruptFileError(
            f"{reference} is damaged ({path}: {error}). Delete that file and retry, or ask its owner to publish again."
        ) from error
