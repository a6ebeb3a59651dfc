"""`conceptbench run`: options, errors, sweeps, resuming and multiple processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.torch import save_file
from typer.testing import CliRunner

from baselines.backbones import Backbone
from benchmarks import Result, run, sweep
from benchmarks.registry import build_adapter
from benchmarks.results.result import find_result_files
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import ConceptBenchError, InvalidArgumentError
from tests.loopback import TORCHRUN
from tests.tiny_models import create_tiny_open_clip, save_tiny_transformers_model
from tests.toy_data import write_toy_dataset

ADAPTERS = """
import os, signal, sys
from tests.toy_data import ColourPairScorer, ColourEncoder
from benchmarks.execution import disk_cache

if "killed" in sys.argv:  # not in the process of the tests, which loads this file too
    disk_cache.FLUSH_INTERVAL_SECONDS = 0

class SelfKilling(ColourEncoder):
    def get_cache_key(self):
        return "v1"

    def encode_images(self, images):
        print("chatter")
        if len(self.images) == 6 and "killed" in sys.argv:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().encode_images(images)

class Pairs(ColourPairScorer):
    def __init__(self, api_key="", scale=1):
        super().__init__()
        self.scale = scale

    def score_pairs(self, images, captions):
        if self.scale == 7 and os.environ.get("RANK") == "1":
            raise ValueError("only the second process fails")
        return self.scale * super().score_pairs(images, captions)

class FailsToBuild(ColourEncoder):
    def __init__(self):
        if os.environ["RANK"] == "1":
            raise OSError("the weights cannot be read here")
        super().__init__(50)

class RankDependent(ColourEncoder):
    def __init__(self):
        super().__init__(100 * int(os.environ["RANK"]))
"""


@pytest.fixture
def work_dir(tmp_path, monkeypatch):
    """A working directory with the toy dataset and the adapters of `mine.py`."""
    write_toy_dataset(tmp_path)
    (tmp_path / "mine.py").write_text(ADAPTERS)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def run_command(*arguments, launcher=(), env=None):
    command_line = [sys.executable, *launcher, "-m", "benchmarks.run", *arguments]
    return subprocess.run(command_line, capture_output=True, text=True, timeout=200, env=env)


def invoke_app(*arguments):
    return CliRunner().invoke(run.app, arguments)


def load_results(output_dir):
    return [Result.load(path) for path in find_result_files(Path(output_dir))]


def test_json_is_one_list_with_the_fields_of_the_contract(work_dir):
    (record,) = json.loads(run_command("--adapter", "mine.py:SelfKilling", "--json").stdout)
    assert {"name": "toy", "version": "1.0.0", "split": "test"}.items() <= record["benchmark"].items()
    assert (record["n"], record["ties"], record["by_type"]["verb"]["n"]) == (24, 0, 8)
    assert record["metrics"]["accuracy"].keys() == {"value", "low", "high"}
    assert record["adapter"] | {"name": "SelfKilling", "backbone": None, "config": {"blur": 0}} == record["adapter"]


def test_progress_bars_start_no_resource_tracker(work_dir):
    process = run_command("--adapter", "mine.py:SelfKilling", launcher=["-X", "importtime"])
    assert "tqdm.std" in process.stderr and "multiprocessing.resource_tracker" not in process.stderr


def test_with_nothing_built_it_runs_scenes_and_names_vg_concept(work_dir):
    process = run_command("--adapter", "random", "--data", "empty")
    assert "random on scenes 1.0.0 (test, synthetic)" in process.stdout and "swap" in process.stdout
    assert "--benchmark vg-concept" in process.stderr


def test_a_killed_run_resumes_and_gives_the_same_result(work_dir):
    arguments = ["--adapter", "mine.py:SelfKilling", "--batch-size", "2"]
    assert (
        run_command(*arguments, "--name", "killed").returncode == -signal.SIGKILL
        and not (work_dir / "results").exists()
    )
    run_command(*arguments)
    run_command(*arguments, "--cache", "other", "--out", "cold")
    (resumed,), (cold,) = load_results("results"), load_results("cold")
    assert (resumed.run.computed["images"], cold.run.computed["images"]) == (6, 12)
    assert resumed.evidence.compute_digest() == cold.evidence.compute_digest()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--adapter clip"),
        ("--adapter clap", "relationclip"),
        ("--adapter absent.py:Mine", "absent.py:Mine"),
        ("--adapter mine.py:os", "mine.py:os"),
        ("--adapter random --benchmark vg", "vg-concept"),
        ("--adapter random --benchmark toy --split train", "test"),
        ("--adapter random --backbone RN50", "'backbone'"),
        ("--adapter random --set seed=many", "seed=many"),
        ("--adapter relationclip --set entities=verb", "'predicate'"),
        ("--adapter clip --backbone mine.py", "ViT-B-32:openai+quickgelu@mine.py"),
        ("--adapter clip --backbone RN50@*.pt", "*.pt"),
    ],
)
def test_an_invalid_argument_gives_a_short_message_and_no_result(arguments, message, work_dir):
    process = invoke_app(*arguments.split())
    assert process.exit_code == 1 and isinstance(process.exception, ConceptBenchError | SystemExit)
    assert message in f"{process.stderr}{process.exception}"
    assert "Traceback" not in process.stderr and not (work_dir / "results").exists()


def test_settings_are_converted_and_a_credential_stays_out_of_the_result(work_dir):
    process = run_command("--adapter", "mine.py:Pairs", "--set", "scale=-1", "--set", "api_key=sesame", "--json")
    assert json.loads(process.stdout)[0]["metrics"]["accuracy"]["value"] == 0
    assert "sesame" not in process.stdout + next((work_dir / "results").glob("*.json")).read_text()


def test_the_recorded_command_repeats_the_run(work_dir):
    run_command("--adapter", "random", "--set", "seed=3", "--limit", "9", "--seed", "0", "--by", "colour")
    run_command(*load_results("results")[0].run.command, "--out", "again")
    assert [path.name for path in find_result_files(Path("again"))] == [
        p.name for p in find_result_files(Path("results"))
    ]


def test_help_and_a_fully_cached_run_do_not_import_torch(work_dir):
    model = save_tiny_transformers_model("clip", work_dir / "clip")
    localizer = save_tiny_transformers_model("owlvit", work_dir / "owlvit")
    arguments = ["--adapter", "clip", "--adapter", "relationclip", "--adapter", "image-only"]
    arguments += ["--backbone", f"hf:{model}", "--set", f"localizer=owlvit:{localizer}"]
    assert CliRunner().invoke(run.app, arguments).exit_code == 0
    for command_line in (["--help"], ["--list"], arguments):
        process = run_command(*command_line, launcher=["-X", "importtime"])
        assert process.returncode == 0 and " torch\n" not in process.stderr and " pandas\n" not in process.stderr


def test_a_sweep_loads_each_checkpoint_once_and_continues_after_a_corrupt_one(work_dir, tiny_backbone, monkeypatch):
    write_toy_dataset(work_dir, TaskType.CHOOSE_CAPTION, name="second")
    for epoch in (1, 10):
        save_file(create_tiny_open_clip(seed=epoch)[0].state_dict(), f"epoch_{epoch}.safetensors")
    Path("epoch_2.safetensors").write_text("cut off")
    loads, load = [], Backbone.load
    monkeypatch.setattr(Backbone, "load", lambda self: (load(self), loads.append(self.path.stem))[0])
    arguments = ["--adapter", "clip", "--adapter", "image-only", "--adapter", "random"]
    process = CliRunner().invoke(run.app, [*arguments, "--backbone", f"{tiny_backbone}@epoch_*"])
    assert (
        process.exit_code == 1 and "4 of 14 runs failed" in process.stderr and "epoch_2.safetensors" in process.stderr
    )
    assert loads == ["epoch_1", "epoch_10"] and len(load_results("results")) == 10


def test_two_processes_give_the_result_of_one_and_a_failure_in_either_fails_that_run_alone(work_dir):
    (work_dir / "late.py").write_text("import mine\ndef FailsToScore(): return mine.Pairs(scale=7)")
    failing = [
        "--adapter",
        "mine.py:FailsToBuild",
        "--adapter",
        "late.py:FailsToScore",
        "--adapter",
        "mine.py:RankDependent",
    ]
    succeeding = ["--adapter", "mine.py:SelfKilling", "--adapter", "mine.py:Pairs", "--json"]
    two = run_command(*failing, *succeeding, "--out", "two", "--cache", "two-cache", launcher=TORCHRUN)
    assert [record["run"]["processes"] for record in json.loads(two.stdout)] == [2, 2] and two.returncode == 1
    assert "FailsToBuild on toy: process 1: the weights cannot be read here" in two.stderr
    assert "FailsToScore on toy: process 1: only the second process fails" in two.stderr
    assert "RankDependent on toy: The processes give different outputs" in two.stderr
    invoke_app(*succeeding, "--out", "one")
    for distributed, single in zip(load_results("two"), load_results("one"), strict=True):
        assert np.array_equal(distributed.evidence.rows.scores, single.evidence.rows.scores)
        assert (distributed.metrics, distributed.run.computed) == (single.metrics, single.run.computed)


def test_a_command_that_a_training_job_starts_does_not_join_its_group(work_dir):
    job = {"WORLD_SIZE": "8", "RANK": "3", "LOCAL_RANK": "3", "TORCHELASTIC_RUN_ID": "training"}
    start = "import subprocess, sys; subprocess.run([sys.executable, *sys.argv[1:]], check=True)"
    process = run_command("--adapter", "random", launcher=["-c", start], env=os.environ | job)
    assert process.returncode == 0 and load_results("results")[0].run.processes == 1


def test_a_result_is_saved_and_the_sweep_continues_if_stdout_fails(work_dir):
    process = run_command("--adapter", "random", "--name", "模型", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert process.returncode == 0 and "all rows" in process.stdout and load_results("results")[0].label == "模型"
    command_line = [
        sys.executable,
        "-m",
        "benchmarks.run",
        "--adapter",
        "random",
        "--adapter",
        "text-only",
        "--out",
        "piped",
    ]
    with subprocess.Popen(command_line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.close()
    assert process.returncode == 0 and len(load_results("piped")) == 2


@pytest.mark.parametrize("out", ["mine.py", "mine.py/below"])
def test_an_unwritable_output_directory_is_refused_before_scoring(out, work_dir):
    process = invoke_app("--adapter", "random", "--out", out, "--cache", "cache")
    assert isinstance(process.exception, InvalidArgumentError) and not (work_dir / "cache").exists()


def test_the_suite_builds_the_model_once_and_embeds_a_shared_image_once_with_no_cache(work_dir, monkeypatch):
    write_toy_dataset(work_dir, TaskType.CHOOSE_CAPTION, name="second")
    monkeypatch.setattr(sweep, "CORE_SUITE", ("toy", "unavailable", "second"))
    (work_dir / "loud.py").write_text(
        "from tests.toy_data import ColourEncoder\n"
        "class Printing(ColourEncoder):\n    def setup(self, runtime): print('loading')\n"
    )
    process = invoke_app("--adapter", "loud.py:Printing", "--suite", "core", "--no-cache", "--json")
    assert [record["run"]["computed"].get("images", 0) for record in json.loads(process.stdout)] == [12, 0]
    assert process.stderr.count("loading") == 1 and "unavailable cannot be built" in process.stderr
    assert process.exit_code == 1 and "incomplete: unavailable" in str(process.exception)
    assert not list(Path(os.environ["CONCEPTBENCH_CACHE"]).iterdir())


def test_each_adapter_gets_the_modules_of_its_directory(work_dir):
    for blur in (1, 2):
        (work_dir / f"v{blur}").mkdir()
        (work_dir / f"v{blur}/sibling.py").write_text(f"BLUR = {blur}")
        (work_dir / f"v{blur}/model.py").write_text(
            "import sibling\nfrom tests.toy_data import ColourEncoder\ndef make(): return ColourEncoder(sibling.BLUR)"
        )
    assert [build_adapter(f"v{blur}/model.py:make", {}).adapter.blur for blur in (1, 2, 1)] == [1, 2, 1]
    assert build_adapter("mine:Pairs", {"scale": "3"}).adapter.scale == 3  # from the working directory


def test_a_setting_takes_its_annotated_type_though_another_type_cannot_be_imported(work_dir):
    (work_dir / "typed.py").write_text(
        "from __future__ import annotations\nfrom pathlib import Path\nfrom tests.toy_data import ColourEncoder\n"
        "class Typed(ColourEncoder):\n"
        "    def __init__(self, file: Path, label: str | None = None, other: Absent = None): pass\n"
    )
    settings = build_adapter("typed.py:Typed", {"file": "a", "label": Path("7"), "other": "[1]"}).settings
    assert settings == {"file": Path("a"), "label": "7", "other": [1]}
