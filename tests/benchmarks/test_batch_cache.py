"""The batch cache: deferred device outputs, content keys, buffered writes and cost."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import evaluate
from benchmarks.adapter import AdapterOutputError, Description, Flagged
from benchmarks.execution import disk_cache, invocation, usage
from benchmarks.execution.batch_cache import MAX_PENDING_BATCHES
from benchmarks.execution.runtime import Runtime
from benchmarks.provenance import describe_hardware
from tests.toy_data import ColourEncoder, make_toy_split

DEVICE_MILLISECONDS_PER_INPUT = 250


class FakeStream:
    """Runs its queued operations only when the host waits, and advances a clock by their duration."""

    def __init__(self):
        self.operations = []
        self.completed_count = 0
        self.milliseconds = 0

    def run_until(self, operation_count):
        while self.completed_count < operation_count:
            self.operations[self.completed_count]()
            self.completed_count += 1


class FakeEvent:
    def __init__(self, stream):
        self.stream = stream
        stream.operations.append(lambda: setattr(self, "milliseconds", stream.milliseconds))
        self.operation_count = len(stream.operations)

    def query(self):
        return self.stream.completed_count >= self.operation_count

    def synchronize(self):
        self.stream.run_until(self.operation_count)

    def elapsed_time(self, other):
        return other.milliseconds - self.milliseconds


class FakeCudaTensor:
    device = SimpleNamespace(type="cuda")

    def __init__(self, stream, array):
        self.stream, self.array = stream, array

    def detach(self):
        return self

    float = contiguous = detach

    def to(self, device, non_blocking):
        host_array = np.full_like(self.array, -1)
        self.stream.operations.append(lambda: np.copyto(host_array, self.array))
        if not non_blocking:
            self.stream.run_until(len(self.stream.operations))
        return SimpleNamespace(numpy=lambda: host_array)

    def cpu(self):
        return self.to("cpu", non_blocking=False)


class AsynchronousModel:
    """Maps x to (x, 2x) and flags odd inputs. Every call reuses the same output buffers."""

    def __init__(self, stream, max_batch_size=8):
        self.stream, self.max_batch_size = stream, max_batch_size
        self.buffer, self.flag_buffer = np.zeros((8, 2), np.float32), np.zeros(8, bool)
        self.inputs, self.unfinished_counts = [], []
        self.finished_count = 0

    def get_cache_key(self):
        return "v1"

    def __call__(self, inputs):
        if len(inputs) > self.max_batch_size:
            raise RuntimeError("CUDA out of memory")
        self.unfinished_counts.append(len(self.unfinished_counts) - self.finished_count)
        self.inputs += inputs

        def run_kernel():
            self.buffer[: len(inputs)] = np.outer(inputs, [1, 2])
            self.stream.milliseconds += DEVICE_MILLISECONDS_PER_INPUT * len(inputs)
            self.finished_count += 1

        self.stream.operations.append(run_kernel)
        self.flag_buffer[: len(inputs)] = [value % 2 == 1 for value in inputs]
        values = FakeCudaTensor(self.stream, self.buffer[: len(inputs)])
        return Flagged(values, {"odd": self.flag_buffer[: len(inputs)]})


@pytest.fixture
def stream(monkeypatch):
    stream = FakeStream()
    monkeypatch.setattr(invocation, "record_cuda_event", lambda device: FakeEvent(stream))
    return stream


def compute_outputs(runtime, model, inputs, keys=None, batch_size=4, **options):
    cache = runtime.memo("numbers", model, lambda value: f"input {value}")
    return cache.get_or_compute(keys or list(map(str, inputs)), inputs, model, batch_size, is_top_level=True, **options)


@pytest.mark.parametrize("max_batch_size", [8, 3])
def test_deferred_outputs_are_correct_with_reused_buffers_and_halved_batches(max_batch_size, stream, tmp_path):
    inputs = random.Random(0).sample(range(100), 30)
    for expected_inputs in (inputs, []):
        model = AsynchronousModel(stream, max_batch_size)
        outputs = compute_outputs(Runtime(tmp_path), model, inputs)
        assert outputs.values.tolist() == [[value, 2 * value] for value in inputs]
        assert outputs.flags["odd"].tolist() == [value % 2 == 1 for value in inputs]
        assert model.inputs == expected_inputs


@pytest.mark.parametrize("options", [{}, {"get_content_key": hex}])
def test_a_bounded_number_of_batches_is_queued_before_an_output_is_read(options, stream):
    model = AsynchronousModel(stream)
    compute_outputs(Runtime(), model, list(range(28)), **options)
    assert model.unfinished_counts == [0, 0, 1] + [MAX_PENDING_BATCHES] * 4


@pytest.mark.parametrize("max_batch_size", [8, 2])
def test_an_invalid_deferred_output_names_its_input_and_is_not_stored(max_batch_size, stream, tmp_path):
    with pytest.raises(AdapterOutputError, match="input inf"):
        compute_outputs(Runtime(tmp_path), AsynchronousModel(stream, max_batch_size), [*range(11), np.inf, 12, 13])
    model = AsynchronousModel(stream)
    compute_outputs(Runtime(tmp_path), model, list(range(11)))
    assert model.inputs == [8, 9, 10]


@pytest.mark.parametrize("seed", range(5))
def test_each_content_key_is_computed_once_whether_cached_pending_or_in_the_same_batch(seed, stream, tmp_path):
    generator = random.Random(seed)
    computed_inputs, requested_inputs = [], set()
    for run_index in range(3):
        inputs = generator.choices(range(40), k=30)
        keys = [f"file {run_index} {index}" for index in range(30)]
        for prepare in (list, lambda items: pytest.fail("A cached file was loaded.")):
            model = AsynchronousModel(stream)
            outputs = compute_outputs(Runtime(tmp_path), model, inputs, keys, prepare=prepare, get_content_key=hex)
            assert outputs.values[:, 0].tolist() == inputs
            computed_inputs += model.inputs
        requested_inputs.update(inputs)
    assert sorted(computed_inputs) == sorted(requested_inputs)


def test_the_cost_has_device_time_and_charged_cpu_time_whether_cached_or_not(stream, tmp_path, monkeypatch):
    monkeypatch.setattr(usage, "time", SimpleNamespace(process_time=lambda: 0.0))
    monkeypatch.setattr(invocation, "time", SimpleNamespace(perf_counter=lambda: stream.milliseconds / 1000))

    def load_in_workers(items):
        usage.charge_cpu_seconds(3 * len(items))
        return items

    for input_count in (20, 20, 6):
        runtime = Runtime(tmp_path)
        compute_outputs(runtime, AsynchronousModel(stream), list(range(input_count)), prepare=load_in_workers)
        assert runtime.get_usage().device_seconds == pytest.approx(0.25 * input_count)
        assert input_count < 20 or runtime.get_usage().cpu_seconds == pytest.approx(60)


def test_a_result_records_device_time_and_names_the_device_whether_cached_or_not(stream, tmp_path):
    class CudaEncoder(ColourEncoder):
        get_cache_key = ColourEncoder.get_cache_key

        def describe(self):
            return Description(device="cuda")

        def encode_images(self, images):
            start_milliseconds = stream.milliseconds
            stream.operations.append(lambda: setattr(stream, "milliseconds", start_milliseconds + 1000))
            return FakeCudaTensor(stream, np.array(super().encode_images(images), np.float32))

    split = make_toy_split(tmp_path)
    cold, warm = (evaluate(CudaEncoder(), split, batch_size=6).run for _ in range(2))
    assert cold.device_seconds == warm.device_seconds >= 1 and not warm.computed
    assert not warm.hardware.startswith(describe_hardware("cpu"))
    assert evaluate(ColourEncoder(), split).run.device_seconds is None


def test_writes_are_committed_once_per_flush_interval(tmp_path, monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(disk_cache, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    keys = list("abcdefg")
    stored_counts = []

    class SlowModel:
        def get_cache_key(self):
            return "v1"

        def __call__(self, inputs):
            reader = disk_cache.DiskCache(tmp_path)
            stored_counts.append(sum(len(reader.read(file.stem, "numbers", keys)) for file in tmp_path.iterdir()))
            clock.seconds += 0.4 * disk_cache.FLUSH_INTERVAL_SECONDS
            return [[1.0]]

    compute_outputs(Runtime(tmp_path), SlowModel(), keys, batch_size=1)
    assert stored_counts == [0, 0, 0, 3, 3, 3, 6]


def test_keys_with_equal_index_hashes_are_distinct(stream, tmp_path):
    for value, key in enumerate(["plumless", "buckeroo"]):  # their CRC-32 is equal
        assert compute_outputs(Runtime(tmp_path), AsynchronousModel(stream), [value], [key]).values[0, 0] == value
