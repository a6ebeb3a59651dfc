"""Copies a pull request's entry, and none of its other changes, into a checkout of the base branch."""

import re
import shutil
import subprocess
from pathlib import Path

from datasets_build.utils.errors import InvalidArgumentError, format_error_list
from submissions._tools.entry import IGNORED_NAMES, METADATA_FILE, list_entry_names, load_entry
from submissions._tools.outcomes import SubmissionRejectedError
from submissions._tools.rules import check_directory, check_name

ALLOWED_FILE_MODES = ("100644", "100755", "000000")  # git's modes of regular, executable and deleted files
ENTRY_PATH = re.compile(r"submissions/(?!_tools/)([^/]+)/")  # the group is the entry's name


class ChangeNotPermittedError(SubmissionRejectedError):
    """A pull request changes files that its author may not change."""


def admit_entries(checkout: Path, base: str, author: str, root: Path, is_maintainer: bool = False) -> list[str]:
    """Copy the entries that `checkout` changed since `base` into `root`, and return the names of those not deleted.

    Unless `is_maintainer` is set, `author` may change only one entry, which must be new or list them in `github`.
    """
    mode_by_path = _list_changes(checkout, base)
    name_by_path = {match.string: match[1] for match in map(ENTRY_PATH.match, mode_by_path) if match}
    names = sorted(set(name_by_path.values()))
    invalid_paths = [
        path
        for path in name_by_path
        if mode_by_path[path] not in ALLOWED_FILE_MODES or IGNORED_NAMES & set(path.split("/"))
    ]
    if invalid_paths:
        heading = "An entry may contain only regular files: no symlinks, submodules or bytecode."
        raise SubmissionRejectedError(format_error_list(heading, invalid_paths))
    if not is_maintainer:
        if other_paths := [path for path in mode_by_path if path not in name_by_path]:
            heading = "A submission may change only its entry's directory. Send these separately:"
            raise ChangeNotPermittedError(format_error_list(heading, other_paths))
        _check_ownership(names, author, root)
    for name in names:
        check_name(name)
        source = checkout / "submissions" / name
        if source.exists():
            check_directory(load_entry(name, source.parent))
        shutil.rmtree(root / name, ignore_errors=True)
        if source.exists():
            shutil.copytree(source, root / name)
    return [name for name in names if (root / name).exists()]


def _check_ownership(names: list[str], author: str, root: Path) -> None:
    """Raise unless `names` is at most one entry, which is not in `root` yet or lists `author` there."""
    if len(names) > 1:
        raise ChangeNotPermittedError(f"A submission may change only one entry, but this changes: {', '.join(names)}.")
    for name in set(names) & set(list_entry_names(root)):
        if author.casefold() not in map(str.casefold, load_entry(name, root).submission.github):
            raise ChangeNotPermittedError(
                f"{author} may not change {name}: `github` in its merged {METADATA_FILE} does not list that account."
            )


def _list_changes(checkout: Path, base: str) -> dict[str, str]:
    """Return the new git mode of each path that `checkout` changed since `base`. A rename counts as both paths."""
    command = ["git", "-C", str(checkout), "diff", "--raw", "-z", "--no-renames", "--end-of-options", f"{base}...HEAD"]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if process.returncode:
        raise InvalidArgumentError(f"git cannot compare {checkout} with {base}: {process.stderr.strip()}")
    fields = process.stdout.split("\0")
    return {path: status.split()[1] for status, path in zip(fields[::2], fields[1::2], strict=False)}
