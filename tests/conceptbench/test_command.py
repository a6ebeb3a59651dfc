"""The `conceptbench` command and package, in a repository whose packages have the same names."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from conceptbench.__main__ import COMMANDS
from tests.toy_data import write_toy_dataset

COMMAND = Path(sysconfig.get_path("scripts"), "conceptbench")
ADAPTER = """
import numpy as np
from baselines.my_model import WIDTH
from benchmarks.my_prompts import PROMPT
{imports}

class UserAdapter:
    def encode_images(self, images):
        return np.array([np.sin(np.asarray(image).mean() * np.arange(1, WIDTH)) for image in images])

    def encode_captions(self, captions):
        return np.array([np.sin(sum((PROMPT + c.text).encode()) * np.arange(1, WIDTH)) for c in captions])
"""


def run_process(*command_line, cwd=None):
    return subprocess.run(list(map(str, command_line)), cwd=cwd, capture_output=True, text=True)


@pytest.fixture(params=["namespace packages", "packages"])
def repository(request, tmp_path):
    """A repository with `benchmarks/` and `baselines/` directories, and an adapter that imports from both."""
    files = {"baselines/my_model.py": "WIDTH = 9", "benchmarks/my_prompts.py": "PROMPT = 'see '"}
    files |= {"baselines/train.py": "print('user training')", "adapters/sibling.py": ""}
    imports = "import sibling"
    if request.param == "packages":
        files |= {"baselines/__init__.py": "from .my_model import WIDTH as SIZE", "benchmarks/__init__.py": ""}
        imports += "\nfrom baselines import SIZE"
    for name, text in (files | {"adapters/mine.py": ADAPTER.format(imports=imports)}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    write_toy_dataset(tmp_path, rows=8)
    return tmp_path


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_prints_its_help(name):
    assert run_process(COMMAND, name, "--help").stdout.startswith(f"Usage: conceptbench {name} ")


def test_an_unknown_command_lists_the_known_ones():
    process = run_process(COMMAND, "score")
    assert process.returncode == 1 and "no command 'score'" in process.stderr and "compare" in process.stderr


def test_an_adapter_imports_from_its_repositorys_packages_of_the_same_name(repository):
    command_line = "run", "--adapter", "adapters/mine.py:UserAdapter", "--benchmark", "toy", "--json"
    metrics = []
    for launcher in [COMMAND], [sys.executable, "-m", "conceptbench"]:
        process = run_process(*launcher, *command_line, cwd=repository)
        assert process.returncode == 0, process.stderr
        assert process.stderr.count("both have baselines.train") == 1
        metrics += [result["metrics"] for result in json.loads(process.stdout)]
    assert metrics[0] == metrics[1]


def test_the_repositorys_programs_are_not_shadowed(repository):
    process = run_process(sys.executable, "-m", "baselines.train", cwd=repository)
    assert (process.stdout, process.stderr) == ("user training\n", "")
    assert run_process(COMMAND, "train", "--help", cwd=repository).stdout.startswith("Usage: conceptbench train")


def test_the_python_api_works_with_packages_of_the_same_name(repository):
    script = (
        "from baselines.my_model import WIDTH; from conceptbench import evaluate, from_open_clip; "
        "from benchmarks.my_prompts import PROMPT; print(evaluate('random', 'toy').n, WIDTH, PROMPT)"
    )
    process = run_process(sys.executable, "-c", script, cwd=repository)
    assert process.stdout == "8 9 see \n", process.stderr
