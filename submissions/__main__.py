"""`conceptbench submit`: create, run, check and verify leaderboard entries."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from datasets_build.utils.console import create_app, run_app
from datasets_build.utils.errors import NotFoundError
from datasets_build.utils.log import logger
from submissions._tools.outcomes import Finding, Outcome, get_worst_outcome
lazy from benchmarks.engine import Options
lazy from benchmarks.results.formatting import render_result_text
lazy from benchmarks.sweep import list_default_benchmarks, parse_settings
lazy from datasets_build.utils.markdown import replace_control_characters
lazy from submissions._tools.checking import CheckOptions, check_entry
lazy from submissions._tools.entry import find_checkout_root, list_entry_names, load_entry
lazy from submissions._tools.pull_request import admit_entries
lazy from submissions._tools.running import run_entry
lazy from submissions._tools.scaffold import create_entry
lazy from submissions._tools.verifying import run_verified, verify_entry

app = create_app("Create, run, check and verify leaderboard entries. The guide is docs/submitting.md.")

RootOption = Annotated[
    Path | None, Option(metavar="DIR", help="The directory of entries. Default: your clone's submissions/.")
]
DataOption = Annotated[Path, Option(metavar="DIR", help="The directory of built datasets.")]
DeviceOption = Annotated[str | None, Option(help="A torch device. Default: an accelerator, if there is one.")]


@app.command("new")
def create_submission(
    name: str,
    adapter: Annotated[str | None, Option(help="A built-in adapter. Default: write an adapter.py to edit.")] = None,
    backbone: str | None = None,
    protocol: Annotated[str | None, Option(help="score, the default, or multiple-choice.")] = None,
    setting: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="An adapter's setting.")] = None,
    title: str | None = None,
    author: Annotated[list[str] | None, Option(help="May repeat.")] = None,
    url: str | None = None,
    description: str | None = None,
    training_data: Annotated[str | None, Option(help="What the weights were trained on, as free text.")] = None,
    trained_on: Annotated[list[str] | None, Option(help="A source of its training data. May repeat.")] = None,
    train_command: Annotated[str | None, Option(help="The command that trains its checkpoint.")] = None,
    root: RootOption = None,
) -> None:
    """Create a working entry."""
    fields = {
        "backbone": backbone,
        "protocol": protocol,
        "settings": parse_settings(setting or []),
        "title": title,
        "authors": author,
        "url": url,
        "description": description,
        "training_data": training_data,
        "trained_on": trained_on,
        "train_command": train_command,
    }
    directory = create_entry(name, _resolve_root(root), adapter, fields)
    logger.info(f"Wrote {os.path.relpath(directory)}. Edit its files, and then: conceptbench submit run {name}")


@app.command("run")
def run_submissions(
    names: Annotated[list[str], Argument(metavar="NAME...")],
    benchmark: Annotated[list[str] | None, Option(help="May repeat. Default: all that are built.")] = None,
    rerank: Annotated[int | None, Option(min=2, help="A pair scorer's recall, from its encoder's top N.")] = None,
    verify: Annotated[
        bool, Option("--verify", help="For maintainers: start from an empty cache, and record the results as verified.")
    ] = False,
    data: DataOption = Path(),
    device: DeviceOption = None,
    root: RootOption = None,
) -> None:
    """Score entries, and write their results."""
    root = _resolve_root(root)
    options = Options(data=data, device=device, rerank=rerank)
    benchmarks = benchmark or list_default_benchmarks(data, "test")
    if verify:
        results = run_verified(dict.fromkeys(names, benchmarks), root, options)
    else:
        results = (result for name in names for result in run_entry(name, root, benchmarks, options))
    for result in results:
        print(render_result_text(result), flush=True)


@app.command("check")
def check_submissions(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Default: every entry.")] = None,
    seconds: Annotated[float, Option(min=0, help="Time budget for growing each sample past its minimum size.")] = 60,
    build: Annotated[bool, Option("--build", help="Download and build the datasets that are missing.")] = False,
    data: DataOption = Path(),
    device: DeviceOption = None,
    root: RootOption = None,
) -> None:
    """Test entries and their results. This runs their code."""
    root = _resolve_root(root)
    names = names or list_entry_names(root)
    if not names:
        raise NotFoundError(f"There are no entries in {root}. Create one: conceptbench submit new NAME")
    options = CheckOptions(data, seconds, device, build)
    outcomes = []
    for name in names:
        findings = check_entry(name, root, options)
        outcomes.append(get_worst_outcome(findings))
        _print_findings(name, findings, outcomes[-1])
    raise Exit(int(Outcome.REJECTED in outcomes))


@app.command("verify")
def verify_submission(
    name: str, data: DataOption = Path(), device: DeviceOption = None, root: RootOption = None
) -> None:
    """For maintainers: recompute and replace an entry's results."""
    findings = verify_entry(name, _resolve_root(root), Options(data=data, device=device))
    benchmarks = [finding.subject for finding in findings if finding.outcome is Outcome.VERIFIED]
    worst_outcome = get_worst_outcome(findings)
    succeeded = bool(benchmarks) and worst_outcome is not Outcome.REJECTED
    _print_findings(name, findings, f"verified on {', '.join(benchmarks)}" if succeeded else worst_outcome)
    raise Exit(0 if succeeded else 1)


@app.command("admit")
def admit_pull_request(
    checkout: Annotated[Path, Argument(help="A clone of the pull request, with its history.")],
    base: Annotated[str, Option(help="The commit that it is to be merged into.")],
    author: Annotated[str, Option(help="Its author's GitHub account.")],
    maintainer: Annotated[bool, Option("--maintainer", help="The author may change any file.")] = False,
    requirements: Annotated[Path | None, Option(metavar="FILE", help="Write the entry's requirements here.")] = None,
    root: RootOption = None,
) -> None:
    """For the workflow: copy in a pull request's entry."""
    root = _resolve_root(root)
    names = admit_entries(checkout, base, author, root, maintainer)
    if requirements:
        lines = [line for name in names for line in load_entry(name, root).submission.requirements]
        requirements.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    for name in names:
        print(name)


def _resolve_root(root: Path | None) -> Path:
    """Return `root` as an absolute path or, without it, the `submissions/` directory of the user's clone."""
    return root.resolve() if root else find_checkout_root()


def _print_findings(name: str, findings: list[Finding], verdict: str) -> None:
    """Print the `verdict` on the entry `name`, and then one indented line for each of `findings`."""
    print(f"{name}: {verdict}")
    for finding in findings:
        line = replace_control_characters(f"{finding.subject}: {finding.outcome}. {finding.reason}")
        print(f"  {line}", flush=True)


if __name__ == "__main__":
    run_app(app)
