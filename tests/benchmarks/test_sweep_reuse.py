"""The models of a sweep share one reading of each benchmark, and get the results of separate runs."""

import pytest

from benchmarks import Result, evaluate, sweep
from benchmarks.engine import Options
from benchmarks.execution.distributed import DistributedContext
from datasets_build.schema.manifest import TaskType
from tests import toy_data


@pytest.mark.parametrize("task_type", list(TaskType))
def test_a_sweep_reads_a_benchmark_once_and_gives_the_results_of_separate_runs(task_type, tmp_path, monkeypatch):
    benchmark = str(toy_data.write_toy_dataset(tmp_path, task_type))
    expected = {seed: evaluate("random", benchmark, settings={"seed": seed}, cache=False) for seed in (1, 2)}
    loaded_names = []
    load_split = Options.load_split

    def record_load(options, benchmark):
        if isinstance(benchmark, str):
            loaded_names.append(benchmark)
        return load_split(options, benchmark)

    monkeypatch.setattr(Options, "load_split", record_load)
    jobs = [sweep.Job("random", {"seed": str(seed)}) for seed in expected]
    assert sweep.run_jobs(jobs, [benchmark], tmp_path / "out", Options(cache=False), DistributedContext(), False, False)
    actual = {result.adapter.config["seed"]: result for result in map(Result.load, tmp_path.glob("out/*.json"))}
    assert loaded_names == [benchmark]
    for seed, result in expected.items():
        assert actual[seed].flat() == result.flat()
        assert actual[seed].evidence.compute_digest() == result.evidence.compute_digest()
