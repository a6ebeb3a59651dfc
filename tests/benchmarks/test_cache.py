"""The disk cache: reuse, size bound, corruption and concurrent runs."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks import evaluate
from benchmarks.execution import disk_cache as cache_module
from datasets_build.schema import Caption, Row, Split
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.utils.errors import InvalidArgumentError
from tests.toy_data import ColourEncoder, make_toy_split, write_colour_image, write_toy_dataset


@pytest.fixture
def cache_dir():
    return Path(os.environ["CONCEPTBENCH_CACHE"])


def get_scores(result):
    return result.evidence.rows.scores


def test_a_warm_run_computes_nothing_and_agrees(tmp_path):
    split, warm_adapter = make_toy_split(tmp_path), ColourEncoder()
    cold, warm = evaluate(ColourEncoder(), split), evaluate(warm_adapter, split)
    assert not warm_adapter.images and not warm_adapter.captions and not warm.run.computed
    assert np.array_equal(get_scores(cold), get_scores(warm))


class RandomEncoder:
    """Returns 512 distinct float32 values for each input."""

    def __init__(self, seed):
        self.seed = seed

    def get_cache_key(self):
        return self.seed

    def encode_images(self, images):
        return np.random.default_rng().random((len(images), 512))

    encode_captions = encode_images


def make_distinct_split(directory, row_count):
    rows = []
    for index in range(row_count):
        image = ImageRef.from_pixels(Image.new("RGB", (1, 1), (index % 256, index // 256, 0)), directory)
        rows.append(Row(str(index), (Caption(f"true {index}"), Caption(f"false {index}")), (image,)))
    return Split(DatasetInfo(name="wide", version="1", shape=TaskType.CHOOSE_CAPTION), "test", tuple(rows))


def get_total_bytes(directory):
    return sum(file.stat().st_size for file in directory.glob("*.sqlite"))


def test_storage_is_close_to_the_size_of_the_vectors(tmp_path, cache_dir):
    evaluate(RandomEncoder(0), make_distinct_split(tmp_path, 600))
    assert 1 < get_total_bytes(cache_dir) / (3 * 600 * 512 * 4) < 1.25


def test_the_least_recently_used_model_is_evicted_and_other_files_stay(tmp_path, cache_dir, monkeypatch, capsys):
    split = make_distinct_split(tmp_path, 20)
    evaluate(RandomEncoder(0), split)
    max_bytes = 2.5 * get_total_bytes(cache_dir)
    monkeypatch.setenv("CONCEPTBENCH_CACHE_GB", str(max_bytes / 1e9))
    user_files = [cache_dir / "notes.sqlite", cache_dir / "checkpoints/clip-gcn-0123456789ab.safetensors"]
    for file in user_files:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    was_computed = [bool(evaluate(RandomEncoder(seed), split).run.computed) for seed in (1, 0, 2, 0, 1)]
    assert was_computed == [True, False, True, False, True] and get_total_bytes(cache_dir) <= max_bytes

    monkeypatch.setenv("CONCEPTBENCH_CACHE_GB", "0.00001")
    assert evaluate(RandomEncoder(3), split).n == 20 and get_total_bytes(cache_dir) == 0
    assert capsys.readouterr().err.count("CONCEPTBENCH_CACHE_GB") == 1 and all(map(Path.exists, user_files))
    monkeypatch.setenv("CONCEPTBENCH_CACHE_GB", "10 GB")
    with pytest.raises(InvalidArgumentError, match="'10 GB'"):
        evaluate(RandomEncoder(3), split)


def test_an_overwritten_image_misses_the_cache(tmp_path):
    directory = write_toy_dataset(tmp_path)
    before = evaluate(ColourEncoder(), directory)
    shutil.copy(write_colour_image(tmp_path / "new", "red", 99).path, sorted((directory / "test/images").iterdir())[0])
    after = evaluate(ColourEncoder(), directory)
    assert after.run.computed["images"] == 1
    assert after.benchmark.fingerprint != before.benchmark.fingerprint and after.benchmark.version == "1.0.0+edited"


@pytest.mark.parametrize("damage", ["entry", "garbage", "truncated"])
def test_a_corrupt_entry_or_file_is_recomputed(damage, tmp_path, cache_dir):
    split = make_toy_split(tmp_path)
    cold = evaluate(ColourEncoder(), split)
    for file in cache_dir.glob("*.sqlite"):
        if damage == "entry":
            with closing(sqlite3.connect(file)) as database, database:
                key, data = database.execute("SELECT id, data FROM batches").fetchone()
                database.execute("UPDATE batches SET data = ? WHERE id = ?", [data[:-1] + b"\x01", key])
        else:
            file.write_bytes(b"junk" * 999 if damage == "garbage" else file.read_bytes()[:5000])
    rerun = evaluate(ColourEncoder(), split)
    assert rerun.run.computed and np.array_equal(get_scores(cold), get_scores(rerun))
    assert not evaluate(ColourEncoder(), split).run.computed


def test_the_cache_may_be_deleted_during_a_run(tmp_path, cache_dir):
    class Deleting(ColourEncoder):
        get_cache_key = ColourEncoder.get_cache_key

        def encode_images(self, images):
            shutil.rmtree(cache_dir, ignore_errors=True)
            return super().encode_images(images)

    assert evaluate(Deleting(), make_toy_split(tmp_path), batch_size=2).metrics["accuracy"].value == 1


def test_runs_can_share_a_cache_at_the_same_time(tmp_path):
    split = make_toy_split(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: evaluate(ColourEncoder(), split, batch_size=1, progress=False), range(4)))
    assert all(np.array_equal(get_scores(result), get_scores(results[0])) for result in results)
    assert not evaluate(ColourEncoder(), split).run.computed


@pytest.mark.parametrize("failure", ["locked", "full", "read-only", "a file"])
def test_a_cache_that_cannot_be_written_gives_one_notice_and_correct_scores(
    failure, tmp_path, cache_dir, monkeypatch, capsys
):
    split = make_toy_split(tmp_path)
    connect = sqlite3.connect
    locking_connections = []
    evaluate(ColourEncoder(), split, limit=2)
    monkeypatch.setattr(cache_module, "LOCK_TIMEOUT_SECONDS", 0.01)

    def connect_with_failure(path, **options):
        database = connect(path, **options)
        database.execute("PRAGMA max_page_count = 1" if failure == "full" else "PRAGMA query_only = ON")
        return database

    if failure == "locked":
        locking_connections = [connect(file).execute("BEGIN EXCLUSIVE").connection for file in cache_dir.iterdir()]
    elif failure == "a file":
        shutil.rmtree(cache_dir)
        cache_dir.touch()
    else:
        monkeypatch.setattr(sqlite3, "connect", connect_with_failure)
    results = [evaluate(ColourEncoder(blur), split, batch_size=1) for blur in (0.0, 1.0)]
    assert capsys.readouterr().err.count("nothing is stored") == 1
    assert np.array_equal(get_scores(results[0]), get_scores(evaluate(ColourEncoder(), split, cache=False)))
    for connection in locking_connections:
        connection.close()
