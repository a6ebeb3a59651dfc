"""The archive in which a wheel ships the verified entries."""

import pytest

from leaderboard.site import render_site
from submissions._tools.entry import ARCHIVE_FILE
from tests.leaderboard.factories import make_hashed_rows, make_noisy_scores, make_result, write_entry

wheel_entries = pytest.importorskip("scripts.wheel_entries", reason="hatchling is not installed")


def test_the_archive_stores_shared_columns_once_and_renders_as_verified_without_drafts(tmp_path, monkeypatch):
    rows = make_hashed_rows(2000, 4000, 4000)
    names = [f"model-{index}" for index in range(6)]
    for seed, name in enumerate([*names, "draft"]):
        result = make_result(name, rows, make_noisy_scores(2000, 1, seed))
        write_entry(tmp_path / "clone", name, [result], verified=name != "draft")
    installed = tmp_path / "installed" / "submissions"
    installed.mkdir(parents=True)
    wheel_entries.write_archive(tmp_path / "clone", installed / wheel_entries.ARCHIVE_FILE)
    parquet_bytes = sum(path.stat().st_size for path in tmp_path.glob("clone/model-*/results/*.parquet"))
    assert (installed / ARCHIVE_FILE).stat().st_size < parquet_bytes / 2

    monkeypatch.setattr("submissions._tools.entry.OFFICIAL_ROOT", installed)
    (board,) = render_site(tmp_path / "site", data_directory=tmp_path)
    assert sorted((entry.label, entry.run.status) for entry in board.entries) == [(name, "verified") for name in names]
