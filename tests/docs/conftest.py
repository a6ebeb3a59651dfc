"""Fixtures that run a page's commands in a temporary directory, with tiny models and no network."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pytest

from datasets_build.utils.packages import PACKAGES
from tests.docs.pages import ROOT

ALLOWED_PROGRAMS = {"cat", "cp", "echo", "ls", "mkdir", "printf"}  # besides Python; none uses the network
SHELL_SEPARATORS = {";", "&", "&&", "||", "|", "("}
COPIED_ENTRIES = {"random", "clip-vit-b-32"}  # rendering every entry for several pages is too slow


def copy_repository(directory):
    """Copy the source into `directory` and return it, so that no command can modify the working tree."""
    excluded_entries = {path.parent.name for path in ROOT.glob("submissions/*/submission.toml")} - COPIED_ENTRIES
    for name in (*PACKAGES, "conceptbench", "scripts", "checkpoints/official"):
        if (ROOT / name).exists():
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns(*excluded_entries))
    shutil.copy(ROOT / "pyproject.toml", directory)
    return directory


@dataclass
class PageRunner:
    """Runs the commands of one page in `work_dir`, with a separate cache in `scratch_dir`."""

    launcher: subprocess.Popen
    source_dir: Path
    work_dir: Path
    scratch_dir: Path

    def use_repository_copy(self):
        """Copy the repository into `work_dir`, and import ConceptBench from that copy."""
        self.source_dir = copy_repository(self.work_dir)

    def run_python(self, arguments):
        """Run the Python program whose command line is `arguments`. Return its exit status and output."""
        log_path = self.scratch_dir / "log"
        job = {
            "arguments": arguments,
            "work_dir": self.work_dir,
            "source_dir": self.source_dir,
            "log_path": log_path,
            "cache_dir": self.scratch_dir / "cache",
        }
        print(json.dumps(job, default=str), file=self.launcher.stdin, flush=True)
        return int(self.launcher.stdout.readline()), log_path.read_text(encoding="utf-8")

    def run_command(self, line):
        """Run one `line` of a shell block. Return its exit status and output."""
        arguments = shlex.split(line)
        if arguments[0] in ("conceptbench", "python"):
            return self.run_python(arguments)
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        programs = {token for previous, token in pairwise([";", *lexer]) if previous in SHELL_SEPARATORS}
        if not programs <= ALLOWED_PROGRAMS or {"$", "`"} & set(line):
            raise PermissionError(f"{line}: expected only {sorted(ALLOWED_PROGRAMS)}, with no substitution.")
        process = subprocess.run(line, shell=True, cwd=self.work_dir, capture_output=True, text=True)
        return process.returncode, process.stdout + process.stderr


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    """The process of `tests.docs.launcher`, shared by all pages."""
    shared_dir = tmp_path_factory.mktemp("shared")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(shared_dir / "hub"), "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # thread pools do not survive a fork
    command = [sys.executable, "-m", "tests.docs.launcher", shared_dir]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:
        yield process


@pytest.fixture(scope="session")
def source_dir(tmp_path_factory):
    return copy_repository(tmp_path_factory.mktemp("source_dir"))


@pytest.fixture
def runner(launcher, source_dir, tmp_path, tmp_path_factory):
    return PageRunner(launcher, source_dir, tmp_path, tmp_path_factory.mktemp("scratch"))
