"""The shell scripts of CI and of the Release and Pages workflows, run with mocks of the programs that they call."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from datasets_build.builders import load_builder
from tests.loopback import run_server
from tests.upstream_files import make_zip

PROJECT = Path(__file__).parents[1]
BASH = shutil.which("bash")
LOG_ARGUMENTS = 'printf "%s\\n" "$@" >> "$LOG"'


def load_steps(workflow_name, job_name):
    workflow = yaml.load((PROJECT / ".github/workflows" / workflow_name).read_text(), yaml.BaseLoader)
    return workflow["jobs"][job_name]["steps"]


def run_script(script, directory, mocks, path=os.environ["PATH"], **variables):
    """Run `script` as GitHub does, with the shell scripts `mocks` before `path`. Return its status and their log."""
    (directory / "bin").mkdir(exist_ok=True)
    for name, body in mocks.items():
        (directory / "bin" / name).write_text(f"#!{BASH}\n{body}\n")
        (directory / "bin" / name).chmod(0o755)
    (log_path := directory / "log").write_text("")
    variables |= {"PATH": f"{directory / 'bin'}{os.pathsep}{path}", "LOG": str(log_path), "RUNNER_TEMP": str(directory)}
    variables |= {name: str(directory / name) for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
    process = subprocess.run([BASH, "--norc", "-eo", "pipefail", "-c", script], cwd=directory, env=variables)
    return process.returncode, log_path.read_text().splitlines()


def test_the_release_passes_its_inputs_as_text_and_fails_with_the_command(tmp_path):
    *other_steps, step = load_steps("release.yml", "release")
    assert "HF_TOKEN" in step["env"] and "HF_TOKEN" not in str(other_steps)
    inputs = {"ORGANIZATION": "my lab * $HOME", "DATASET": "all", "PRIVATE": "true", "DRY_RUN": "false"}
    mocks = {"conceptbench": f"{LOG_ARGUMENTS}; echo 'lava: FAILED'; exit 1"}
    status, arguments = run_script(step["run"], tmp_path, mocks, **inputs)
    assert arguments == ["build", "release", "--org=my lab * $HOME", f"--data={tmp_path}/data", "--private"]
    assert (status, (tmp_path / "GITHUB_STEP_SUMMARY").read_text()) == (1, "    lava: FAILED\n")


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("unzip")), reason="needs curl and unzip")
def test_the_release_takes_lava_from_the_url_in_its_secret(tmp_path):
    script = "\n".join(step["run"] for step in load_steps("release.yml", "release")[-2:])
    with run_server(lambda request: make_zip({"lava.json": []})) as server:
        variables = {"LAVA_URL": f"{server.url}/a?b=1&c=2", "DATASET": "lava"}
        status, arguments = run_script(script, tmp_path, {"conceptbench": LOG_ARGUMENTS}, **variables)
    assert (status, arguments[-2:]) == (0, ["--only=lava", f"--source=lava={tmp_path}/lava"])
    assert (server.requests, (tmp_path / "lava/lava.json").read_text()) == (["/a?b=1&c=2"], "[]")


def test_pages_builds_only_uncached_datasets_whose_images_it_may_show(tmp_path):
    [step] = [step for step in load_steps("pages.yml", "render") if step.get("id") == "build"]
    names = step["env"]["DATASETS"].split()
    assert {load_builder(name).INFO.republish for name in names} == {"everything"}
    for name in names[2:]:
        (tmp_path / "data" / name).mkdir(parents=True)
        (tmp_path / "data" / name / "manifest.json").touch()
    mocks = {"conceptbench": 'echo "$2" >> "$LOG"; exit 1'}
    assert run_script(step["run"], tmp_path, mocks, DATASETS=step["env"]["DATASETS"]) == (0, names[:2])


@pytest.mark.parametrize(
    ("user_id", "can_sudo", "github_actions", "expected"),
    [
        (0, False, "", (0, True)),
        (1001, True, "true", (0, True)),
        (1001, False, "true", (1, False)),
        (1001, False, "", (0, False)),
    ],
)
def test_missing_programs_are_installed_or_fail_on_github(tmp_path, user_id, can_sudo, github_actions, expected):
    mocks = {"id": f"echo {user_id}", "apt-get": LOG_ARGUMENTS, "sudo": 'shift; "$@"' if can_sudo else "exit 1"}
    mocks |= {"env": f'exec {shutil.which("env")} "$@"', "true": "", "google-chrome": "", "firefox": ""}
    script = (PROJECT / ".ci/install-programs").read_text()
    status, arguments = run_script(script, tmp_path, mocks, path=str(tmp_path), GITHUB_ACTIONS=github_actions)
    assert (status, "texlive-latex-recommended" in arguments) == expected
    assert not {"chromium", "firefox-esr"} & set(arguments)
