"""Entries that earlier releases wrote stay readable and verified."""

import json
import shutil
import tomllib
from pathlib import Path

from benchmarks.engine import Options
from benchmarks.results.result import Result
from submissions._tools.entry import OFFICIAL_ROOT, VERIFIED_FILE, VerificationIndex, load_entries, load_entry
from submissions._tools.verifying import verify_entry

RELEASED = Path(__file__).parents[1] / "released"


def test_every_committed_verification_matches_its_files():
    verified_files = {
        (entry.name, path.name)
        for entry in load_entries()
        for path in entry.result_paths
        if entry.get_status(path) == "verified"
    }
    recorded_files = {
        (name, file) for name, files in VerificationIndex.read(OFFICIAL_ROOT).entries.items() for file in files
    }
    assert verified_files == recorded_files and len(recorded_files) >= 227


def test_format_1_opens_with_every_field():
    root = RELEASED / "entries"
    (entry,) = load_entries(root)
    stored_metadata = tomllib.loads((entry.directory / "submission.toml").read_text())
    assert entry.submission.model_dump(exclude_unset=True) == stored_metadata
    assert VerificationIndex.read(root).model_dump(mode="json") == json.loads((root / VERIFIED_FILE).read_text())
    (path,) = entry.result_paths
    assert entry.get_verification(path).release == "0.2.0"
    result = entry.apply_declarations(Result.load(path))
    assert result.metrics["accuracy"].value == 0.5
    assert list(map(str, result.adapter.declarations)) == ["visual-genome", "unknown", "bla-roles/train"]


def test_a_format_1_entry_can_be_verified_again(tmp_path):
    root = shutil.copytree(RELEASED / "entries", tmp_path / "entries")
    metadata = root / "coin" / "submission.toml"
    metadata.write_text(metadata.read_text().replace('"my holiday album", ', ""))
    (finding,) = verify_entry("coin", root, Options(data=RELEASED / "format-2" / "datasets"))
    assert finding.outcome == "verified" and "%" not in finding.reason  # no metric changed
    entry = load_entry("coin", root)
    (path,) = entry.result_paths
    assert entry.get_verification(path).release != "0.2.0"
