"""A build hook that puts the verified entries in the wheel, so that a draft in the checkout never ships.

The results of one benchmark have identical columns of ids and hashes. A wheel compresses each file alone, so the
entries go in as one Zstandard archive, which stores those columns once. `open_official_entries` extracts it.
"""

import json
import tarfile
from compression.zstd import CompressionParameter
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ARCHIVE_FILE = "entries.tar.zst"
COMPRESSION_OPTIONS = {
    CompressionParameter.compression_level: 12,
    CompressionParameter.enable_long_distance_matching: 1,
    CompressionParameter.window_log: 27,  # 128 MiB, the largest window that a decompressor accepts by default
}


def write_archive(root, archive_path):
    """Write verified.json and the verified entries of `root` to `archive_path`, with no timestamp or owner."""
    index_path = root / "verified.json"
    paths = [path for name in json.loads(index_path.read_bytes())["entries"] for path in (root / name).rglob("*")]
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.relative_to(root).parts]
    with tarfile.open(archive_path, "w:zst", options=COMPRESSION_OPTIONS) as archive:
        # A result's name starts with its benchmark, so this order keeps similar files within the window.
        for path in sorted([index_path, *files], key=lambda path: (path.name, path)):
            content = path.read_bytes()
            member = tarfile.TarInfo(path.relative_to(root).as_posix())
            member.size = len(content)
            archive.addfile(member, BytesIO(content))


class VerifiedEntries(BuildHookInterface):
    def initialize(self, version, build_data):
        """Add the archive of the verified entries to `build_data`, unless `version` is an editable install."""
        root = Path(self.root, "submissions")
        self.staging_directory = TemporaryDirectory()
        if version != "editable" and (root / "verified.json").exists():
            archive_path = Path(self.staging_directory.name, ARCHIVE_FILE)
            write_archive(root, archive_path)
            build_data["force_include"][str(archive_path)] = f"submissions/{ARCHIVE_FILE}"

    def finalize(self, version, build_data, artifact_path):
        """Delete the staged archive."""
        self.staging_directory.cleanup()
