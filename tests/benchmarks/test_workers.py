"""Worker processes and the pixel cache."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from baselines.backbones.pixel_transform import SquareTransform
from benchmarks import evaluate
from benchmarks.execution import cached_images, pixel_cache, workers
from benchmarks.execution.pixel_cache import PixelCache
from benchmarks.execution.runtime import Runtime
from benchmarks.execution.workers import WorkerPool, map_in_workers
from datasets_build.schema.images import ImageDecodeError, ImageRef, hash_pixels
from datasets_build.utils.errors import InvalidArgumentError
from tests.toy_data import ColourEncoder, make_toy_split, write_colour_image, write_toy_dataset

TRANSFORM = SquareTransform(10)  # 300 bytes for each image
needs_posix = pytest.mark.skipif(os.name != "posix", reason="other platforms use threads")


@pytest.fixture(autouse=True)
def private_pool(monkeypatch):
    """Give the test a new worker pool and an empty pixel cache."""
    pool = WorkerPool()
    monkeypatch.setattr(workers, "WORKER_POOL", pool)
    monkeypatch.setattr(cached_images, "PIXEL_CACHE", PixelCache())
    yield pool
    pool.close()


@pytest.fixture
def decoded_paths(monkeypatch):
    """The paths of the images that this process decodes."""
    paths = []
    open_image = ImageRef.open
    monkeypatch.setattr(ImageRef, "open", lambda image: paths.append(image.path) or open_image(image))
    return paths


@pytest.fixture
def images(tmp_path):
    return [write_colour_image(tmp_path, "red", variant) for variant in range(5)]


@needs_posix
def test_workers_return_arrays_in_order(capsys):
    arrays = list(map_in_workers(np.arange, range(50), 2, chunk_size=3))
    assert [array.tolist() for array in arrays] == [list(range(length)) for length in range(50)]
    assert list(map_in_workers(eval, ["__import__('os').getppid()"], 1)) == [os.getpid()]
    assert not capsys.readouterr().err


@needs_posix
def test_threads_replace_a_worker_that_cannot_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/missing/python")
    assert list(map_in_workers(abs, [-1, -2], 1)) == [1, 2]


@needs_posix
def test_threads_replace_a_killed_worker():
    (worker_id,) = map_in_workers(eval, ["__import__('os').getpid()"], 1)
    os.kill(worker_id, signal.SIGKILL)
    assert list(map_in_workers(abs, [-1, -2], 1)) == [1, 2]


@needs_posix
def test_a_function_that_no_worker_can_import_runs_in_threads(monkeypatch):
    def negate(value):
        return -value

    negate.__module__ = "__main__"  # as in a notebook
    negate.__qualname__ = "negate"
    monkeypatch.setattr(sys.modules["__main__"], "negate", negate, raising=False)
    assert list(map_in_workers(negate, [1, 2], 1)) == [-1, -2]


def test_workers_decode_the_same_pixels_and_name_a_changed_file(images, monkeypatch):
    monkeypatch.setattr(pixel_cache, "MIN_ITEMS_FOR_PROCESSES", 1)
    images.append(images[0].crop((3, 2, 30, 19)))
    for image, pixels in zip(images, PixelCache().load(TRANSFORM, images, 1), strict=True):
        assert np.array_equal(pixels.values, TRANSFORM(image.open())) and not pixels.values.flags.writeable
        assert pixels.source_digest == hash_pixels(image.open())
    images[2].path.write_bytes(images[1].path.read_bytes())
    with pytest.raises(ImageDecodeError, match=images[2].path.name):
        list(PixelCache().load(TRANSFORM, images, 1))


@pytest.mark.parametrize(("max_bytes", "miss_count"), [(0, 5), (1000, 2), (2000, 0)])
def test_each_cycle_of_a_sweep_hits_all_that_fits(images, decoded_paths, monkeypatch, max_bytes, miss_count):
    monkeypatch.setenv("CONCEPTBENCH_PIXEL_CACHE_GB", str(max_bytes / 1e9))
    cache = PixelCache()
    cycles = [[pixels.values for pixels in cache.load(TRANSFORM, images, 1)] for _ in range(3)]
    assert len(decoded_paths) == 5 + 2 * miss_count
    assert np.array_equal(cycles[0], cycles[2])


def test_another_transform_evicts_and_shares_nothing(images, decoded_paths, monkeypatch):
    monkeypatch.setenv("CONCEPTBENCH_PIXEL_CACHE_GB", str(1600 / 1e9))
    cache = PixelCache()
    bilinear = SquareTransform(10, "bilinear")
    for transform, total_count in [(TRANSFORM, 5), (bilinear, 10), (bilinear, 10), (TRANSFORM, 15)]:
        list(cache.load(transform, images, 1))
        assert len(decoded_paths) == total_count


@pytest.mark.parametrize("value", ["2 GB", "-1", "nan"])
def test_an_invalid_bound_is_rejected(images, monkeypatch, value):
    monkeypatch.setenv("CONCEPTBENCH_PIXEL_CACHE_GB", value)
    with pytest.raises(InvalidArgumentError, match=value):
        PixelCache().load(TRANSFORM, images, 1)


class DeclaringEncoder(ColourEncoder):
    """Declares `TRANSFORM`, and applies `actual_transform`."""

    def __init__(self, actual_transform=TRANSFORM):
        super().__init__()
        self.actual_transform = actual_transform

    def preprocess(self, image):
        return self.actual_transform(image)

    def get_pixel_transform(self):
        return TRANSFORM

    def encode_images(self, images):
        self.images += images
        return [image.mean((0, 1)) for image in images]


def test_a_repeated_evaluation_decodes_nothing(tmp_path, decoded_paths):
    split = make_toy_split(tmp_path)
    first, second = (evaluate(DeclaringEncoder(), split) for _ in range(2))
    assert len(decoded_paths) == len(set(decoded_paths)) == second.run.computed["images"]
    assert np.array_equal(first.evidence.rows.scores, second.evidence.rows.scores)


def test_a_transform_that_differs_from_preprocess_is_not_used(images):
    adapter = DeclaringEncoder(SquareTransform(10, "bilinear"))
    Runtime().encoder(adapter).embed_image_files(images)
    assert np.array_equal(adapter.images, [adapter.preprocess(image.open()) for image in images])


@pytest.mark.parametrize("transform", [TRANSFORM, SquareTransform(8)])
def test_an_image_with_a_cached_key_is_not_drawn(images, decoded_paths, transform):
    encoder = Runtime().encoder(DeclaringEncoder(transform))
    expected = encoder.images(images, ImageRef.open).values
    keys = [image.digest for image in images]
    assert np.array_equal(encoder.images(images, ImageRef.open, keys).values, expected)
    decoded_paths.clear()
    assert np.array_equal(encoder.images(images, ImageRef.open, keys).values, expected) and not decoded_paths


class KeyedEncoder(ColourEncoder):
    """Declares a key for its `preprocess`, and modifies the arrays that it receives."""

    def __init__(self, size):
        super().__init__()
        self.size = size

    def preprocess(self, image):
        return {"pixels": np.array(image.resize((self.size, self.size)), np.float32)}

    def get_preprocess_key(self):
        return str(self.size)

    def encode_images(self, images):
        for image in images:
            image["pixels"] /= 255
        return [image["pixels"].sum((0, 1)) for image in images]


def test_equal_preprocess_keys_share_unmodified_outputs(images, decoded_paths):
    first, second = (Runtime().encoder(KeyedEncoder(4)).embed_image_files(images).values for _ in range(2))
    assert np.array_equal(first, second) and len(decoded_paths) == 5
    Runtime().encoder(KeyedEncoder(6)).embed_image_files(images)
    assert len(decoded_paths) == 10


SCRIPT_WITHOUT_MAIN_GUARD = """
import sys
from benchmarks import evaluate
from benchmarks.execution import pixel_cache
from baselines.backbones.pixel_transform import SquareTransform

pixel_cache.MIN_ITEMS_FOR_PROCESSES = 1

class Adapter:
    preprocess = SquareTransform(10)
    batch_count = 0

    def get_cache_key(self):
        return 1

    def get_pixel_transform(self):
        return self.preprocess

    def encode_images(self, images):
        self.batch_count += 1
        if self.batch_count == int(sys.argv[2]):
            print("paused", flush=True)
            sys.stdin.read()
        __import__("time").sleep(float(sys.argv[3]))
        return [image.mean((0, 1)) for image in images]

    def encode_captions(self, captions):
        return [[1, 2, len(caption.text)] for caption in captions]

print(evaluate(Adapter(), sys.argv[1], batch_size=1).run.computed["images"])
"""


@needs_posix
def test_a_killed_run_leaves_no_worker_or_file_and_resumes(tmp_path, monkeypatch):
    dataset_dir = write_toy_dataset(tmp_path / "data")
    script = tmp_path / "script.py"
    script.write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    temporary_dir = tmp_path / "temporary"
    temporary_dir.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary_dir))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    command = [sys.executable, script, dataset_dir]
    with subprocess.Popen([*command, "10", "0.3"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "paused\n"
        children = psutil.Process(process.pid).children()
        process.kill()
    _, remaining = psutil.wait_procs(children, timeout=10)
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in remaining)
    assert not list(temporary_dir.iterdir())
    assert 0 < int(subprocess.check_output([*command, "0", "0"], timeout=100)) < 12
