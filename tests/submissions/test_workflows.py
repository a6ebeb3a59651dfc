import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from submissions._tools.outcomes import SubmissionRejectedError
from submissions._tools.pull_request import ChangeNotPermittedError
from tests.toy_entries import Repository

PROJECT = Path(__file__).parents[2]
WORKFLOWS = sorted(PROJECT.glob(".github/workflows/*"))


def load_workflow(name):
    return yaml.load((PROJECT / ".github" / "workflows" / name).read_text(), yaml.BaseLoader)


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_whatever_runs_code_may_only_read_and_only_a_manual_release_has_secrets(path):
    workflow = load_workflow(path.name)
    assert workflow["permissions"] == {"contents": "read"}
    assert set(workflow["on"]) <= {"push", "pull_request", "workflow_dispatch", "schedule"}
    if re.search(r"\$\{\{[^}]*(secrets|token)", path.read_text(), re.IGNORECASE):
        assert (path.name, set(workflow["on"])) == ("release.yml", {"workflow_dispatch"})
    for job in workflow["jobs"].values():
        if "permissions" in job:
            assert "pull_request" not in workflow["on"]
            assert [step["uses"].partition("@")[0] for step in job["steps"]] == ["actions/deploy-pages"]
        for step in job["steps"]:
            assert "${{" not in step.get("run", "")
            if "cache" in step.get("uses", "") or "cache" in step.get("with", {}):
                assert path.name == "pages.yml"
            if step.get("uses", "").startswith("actions/checkout"):
                assert step["with"]["persist-credentials"] == "false"


@pytest.mark.skipif(not shutil.which("actionlint"), reason="install actionlint to lint the workflows")
def test_actionlint_passes():
    process = subprocess.run(["actionlint", *WORKFLOWS], cwd=PROJECT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout


def run_git(directory, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", "-C", directory, *identity, *arguments], capture_output=True, text=True, check=True
    ).stdout


def commit_all(directory):
    run_git(directory, "add", "-Af")
    run_git(directory, "commit", "-qm", "Change")


@pytest.fixture
def clones(tmp_path, toy_benchmarks):
    """The base branch, where Ada owns the entry `hers`, and a pull request that is about to add `mine`."""
    base, proposed = (Repository(tmp_path / name, toy_benchmarks) for name in ("base", "proposed"))
    base.run_command("new", "mine")
    base.set_fields(github=["Ada"])
    (base.root / "mine").rename(base.root / "hers")
    run_git(base.home, "init", "-q")
    commit_all(base.home)
    run_git(tmp_path, "clone", "-q", "base", "proposed")
    return base, proposed


def admit_pull_request(base, proposed, *options, author="bob"):
    commit_all(proposed.home)
    start = run_git(base.home, "rev-parse", "HEAD").strip()
    return base.run_command("admit", proposed.home, "--base", start, "--author", author, *options).stdout.split()


@pytest.mark.parametrize(
    "path",
    [
        "submissions/_tools/checking.py",
        "submissions/verified.json",
        ".github/workflows/submission.yml",
        "submissions/hers/adapter.py",
        "benchmarks/mine/metrics.py",
    ],
)
def test_a_change_outside_the_entrys_directory_is_refused(clones, path):
    base, proposed = clones
    proposed.run_command("new", "mine")
    (proposed.home / path).parent.mkdir(parents=True, exist_ok=True)
    (proposed.home / path).write_text("{}")
    with pytest.raises(ChangeNotPermittedError):
        admit_pull_request(base, proposed)
    assert not run_git(base.home, "status", "--porcelain")


def test_only_its_owner_or_a_maintainer_changes_a_merged_entry(clones):
    base, proposed = clones
    toml = proposed.root / "hers" / "submission.toml"
    toml.write_text(toml.read_text().replace('"Ada"', '"Ada", "bob"'))
    with pytest.raises(ChangeNotPermittedError, match="bob"):
        admit_pull_request(base, proposed)
    (proposed.root / "hers" / "notes.txt").touch()
    assert admit_pull_request(base, proposed, author="ada") == ["hers"]
    (proposed.home / "README.md").touch()
    assert admit_pull_request(base, proposed, "--maintainer", author="eve") == ["hers"]
    assert not (base.home / "README.md").exists()


def test_a_rename_does_not_take_over_an_entry(clones):
    base, proposed = clones
    (proposed.root / "hers").rename(proposed.root / "mine")
    with pytest.raises(ChangeNotPermittedError, match="hers, mine"):
        admit_pull_request(base, proposed)


def test_a_link_is_refused(clones):
    base, proposed = clones
    proposed.run_command("new", "mine")
    (proposed.root / "mine" / "other.py").symlink_to("../hers/adapter.py")
    with pytest.raises(SubmissionRejectedError, match=r"other\.py"):
        admit_pull_request(base, proposed)


def test_the_tools_are_not_an_entry(clones):
    base, proposed = clones
    shutil.copytree(proposed.root / "hers", proposed.root / "_tools")
    with pytest.raises(ChangeNotPermittedError, match="_tools"):
        admit_pull_request(base, proposed)
    proposed.run_command("new", "mine")
    assert admit_pull_request(base, proposed, "--maintainer") == ["mine"]
    assert not (base.root / "_tools").exists()


@pytest.mark.parametrize(("ending", "passes"), [("", True), ("import os; os._exit(0)", False)])
def test_the_workflows_commands_check_a_pull_request(clones, tmp_path, ending, passes):
    base, proposed = clones
    with (proposed.submit(requirements=["numpy>=1"]).entry.directory / "adapter.py").open("a") as file:
        file.write(ending)
    commit_all(proposed.home)
    for tool in PROJECT.glob("submissions/*.py"):
        shutil.copy(tool, base.root)
    shutil.copytree(PROJECT / "submissions" / "_tools", base.root / "_tools")
    (base.home / "pyproject.toml").touch()
    (tmp_path / "data").symlink_to(base.data)
    steps = [step.get("run", "") for step in load_workflow("submission.yml")["jobs"]["check"]["steps"]]
    script = "\n".join(step for step in steps if "-m submissions" in step)
    variables = {"BASE": run_git(base.home, "rev-parse", "HEAD").strip(), "AUTHOR": "bob", "MAINTAINER": ""}
    variables |= {"GITHUB_STEP_SUMMARY": str(tmp_path / "summary"), "PYTHONPATH": str(PROJECT)}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=base.home, env=os.environ | variables)
    assert (process.returncode == 0) == ("mine: spot-checked" in (tmp_path / "summary").read_text()) == passes
    assert (tmp_path / "requirements.txt").read_text() == "numpy>=1\n"
