from typer.testing import CliRunner

from benchmarks import Result, run
from benchmarks.sweep import Job
from datasets_build.storage.writer import write_dataset
from tests.toy_data import make_toy_draft


def test_name_fields_are_replaced_once_and_other_braces_are_kept():
    job = Job("clip", {"backbone": "RN50:openai@runs/{adapter}_seed1.pt"})
    assert job.format_name("{adapter} {stem} {x}") == "clip {adapter}_seed1 {x}"


def test_each_job_of_a_sweep_gets_its_name(tmp_path):
    dataset_dir = write_dataset(make_toy_draft(tmp_path / "images"), tmp_path / "data")
    arguments = ["--adapter", "random", "--adapter", "text-only", "--name", "my {adapter}"]
    arguments += ["--benchmark", str(dataset_dir), "--out", str(tmp_path / "results")]
    CliRunner().invoke(run.app, arguments, catch_exceptions=False)
    assert {Result.load(path).label for path in tmp_path.glob("results/*.json")} == {"my random", "my text-only"}
