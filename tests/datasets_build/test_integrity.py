"""An interrupted build or a corrupt table never reads as other rows."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from datasets_build.storage import reader
from datasets_build.storage.parquet import DamagedTableError
from datasets_build.storage.reader import read_split
from datasets_build.storage.writer import write_dataset
from datasets_build.utils.errors import (
    ConceptBenchError,
    InvalidFileError,
)
from tests.toy_data import make_multi_choice_draft


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if path.is_file()}


def downgrade_to_format_2(directory):
    manifest = json.loads((directory / "manifest.json").read_text())
    for name, split in manifest["splits"].items():
        del split["table_sha256"]
        pq.write_table(pq.read_table(path := directory / name / "metadata.parquet"), path)
    (directory / "manifest.json").write_text(json.dumps(manifest | {"format": 2}))


@pytest.mark.parametrize("earlier_format", [None, 2, 3])
def test_a_build_killed_at_any_rename_reads_as_either_build_or_an_error(tmp_path, monkeypatch, earlier_format):
    old_draft = make_multi_choice_draft(tmp_path / "images", sizes=[(1, 1)], rows=2)
    new_draft = make_multi_choice_draft(tmp_path / "images", sizes=[(1, 3)], rows=4)
    new_draft = replace(new_draft, rows=[*new_draft.rows[:3], replace(new_draft.rows[3], split="train")])
    data = tmp_path / "data"
    if earlier_format:
        write_dataset(old_draft, data)
    if earlier_format == 2:
        downgrade_to_format_2(data / "wide")
    snapshots = []
    rename = Path.replace

    def snapshot_and_rename(source, target):
        snapshots.append(shutil.copytree(data, tmp_path / f"snapshot-{len(snapshots)}"))
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", snapshot_and_rename)
        expected_files = list_files(write_dataset(new_draft, data))
    assert len(snapshots) == 4 + 2 + 2  # images, tables, card and manifest
    for snapshot in snapshots:
        with suppress(ConceptBenchError):
            assert read_split(snapshot / "wide").fingerprint == old_draft.get_splits()["test"].fingerprint
        rebuilt = write_dataset(new_draft, snapshot)
        assert read_split(rebuilt).fingerprint == new_draft.get_splits()["test"].fingerprint
        assert list_files(rebuilt) == expected_files


def test_a_flipped_bit_gives_the_same_rows_or_names_the_table_as_damaged(tmp_path):
    directory = write_dataset(make_multi_choice_draft(tmp_path / "images", sizes=[(1, 2)], rows=2), tmp_path)
    expected = read_split(directory)
    path = directory / "test/metadata.parquet"
    content = path.read_bytes()
    offsets = range(0, len(content), 7)
    error_count = 0
    for offset in offsets:
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1 << offset % 8]) + content[offset + 1 :])
        try:
            assert read_split(directory) == expected
        except DamagedTableError:
            error_count += 1
    assert error_count > 0.9 * len(offsets)


@pytest.mark.parametrize("library", ["pyarrow", "pandas"])
def test_a_table_that_a_library_rewrote_is_edited_and_not_damaged(tmp_path, library):
    directory = write_dataset(make_multi_choice_draft(tmp_path / "images"), tmp_path)
    table = pq.read_table(path := directory / "test/metadata.parquet").slice(1)
    if library == "pandas":
        table.to_pandas().to_parquet(path)
    else:
        pq.write_table(table, path)
    assert read_split(directory).info.version == "1.0.0+edited"


def test_one_wide_row_adds_no_cells_to_the_other_rows(tmp_path, monkeypatch):
    draft = make_multi_choice_draft(tmp_path / "images", sizes=[(1, 1)], rows=3)
    wide_row = replace(draft.rows[0], captions=draft.rows[0].captions * 50)
    directory = write_dataset(replace(draft, rows=[wide_row, *draft.rows[1:]]), tmp_path)
    cell_counts = []
    record_to_row = reader.record_to_row

    def count_cells(record, *arguments):
        cell_counts.append(len(record))
        return record_to_row(record, *arguments)

    monkeypatch.setattr(reader, "record_to_row", count_cells)
    assert [row.false_count for row in read_split(directory).rows] == [99, 1, 1]
    assert cell_counts == [3 + 4 * 100, 4 + 4 * 2, 3 + 4 * 2]  # id, type, file, box; a caption and its triplet


def test_an_added_candidate_column_is_rejected_and_not_ignored(tmp_path):
    directory = write_dataset(make_multi_choice_draft(tmp_path / "images", sizes=[(1, 1)], rows=2), tmp_path)
    table = pq.read_table(path := directory / "test/metadata.parquet")
    pq.write_table(table.append_column("negative_caption_2", [["a cat", "a cow"]]), path)
    with pytest.raises(InvalidFileError, match="negative_caption_2"):
        read_split(directory)
