"""Validates an entry's directory and metadata. None of the entry's code runs here."""

import json
import os
import re
import shlex

from packaging.requirements import InvalidRequirement, Requirement

from benchmarks.provenance import build_run_arguments
from benchmarks.registry import CONTROLS
from benchmarks.results.credentials import redact_credentials
from benchmarks.results.declarations import parse_declarations
from submissions._tools.entry import METADATA_FILE, Submission, SubmissionDirectory
from submissions._tools.outcomes import SubmissionRejectedError

NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")
MAX_CODE_BYTES = 1_000_000
MAX_RESULT_BYTES = 25_000_000

_LOCAL_PATH = re.compile(r"(^|[\s@=:\"])(/(?!/)|~/|\.\./|[A-Za-z]:\\)")
_API_KEY = re.compile(rb"\b(sk-[\w-]{32,}|hf_[A-Za-z0-9]{30,}|gh[pous]_[A-Za-z0-9]{30,}|AIza[\w-]{35})")


def check_name(name: str) -> None:
    """Raise `SubmissionRejectedError` unless `name` is a valid entry name."""
    if not NAME_PATTERN.fullmatch(name):
        raise SubmissionRejectedError(
            f"{name!r} is not a valid entry name. Use up to 64 lower-case letters, digits and hyphens."
        )


def check_metadata(submission: Submission) -> None:
    """Raise if `submission` has an invalid field, a credential or a machine-specific path."""
    if submission.url and not re.match(r"https?://", submission.url):
        raise SubmissionRejectedError(f"{METADATA_FILE}: url must start with https:// or http://.")
    for line in submission.requirements:
        try:
            url = Requirement(line).url
        except InvalidRequirement as error:
            raise SubmissionRejectedError(
                f"{METADATA_FILE}: {line!r} is not a requirement such as 'timm==1.0.20'."
            ) from error
        if url:
            raise SubmissionRejectedError(
                f"{METADATA_FILE}: {line!r} is a URL requirement. Name a released package, or copy in its code."
            )
    parse_declarations(submission.trained_on)
    if "backbone" in submission.settings:
        raise SubmissionRejectedError(f"{METADATA_FILE}: backbone goes above [settings].")
    for name, value in {**get_settings(submission), "train_command": submission.train_command}.items():
        if redact_credentials({name: value}) != {name: value}:
            raise SubmissionRejectedError(
                f"{METADATA_FILE}: {name} contains a credential. Read it from a variable that api_keys names."
            )
        if _LOCAL_PATH.search(json.dumps(value)):
            raise SubmissionRejectedError(
                f"{METADATA_FILE}: {name} contains a machine-specific path. Make it relative to the repository."
            )
    if ":" not in submission.adapter and submission.control != (submission.adapter in CONTROLS):
        raise SubmissionRejectedError(
            f"{METADATA_FILE}: control must be {str(not submission.control).lower()} for {submission.adapter}."
        )


def check_directory(entry: SubmissionDirectory) -> None:
    """Raise if `entry` has an invalid name or metadata, a forbidden file, too many bytes or an API key."""
    check_name(entry.name)
    check_metadata(entry.submission)
    if symlinks := [path for path in (entry.directory, *entry.directory.rglob("*")) if path.is_symlink()]:
        raise SubmissionRejectedError(f"{symlinks[0].name} is a symlink. An entry may contain only regular files.")
    if any(entry.directory.glob("__init__.*")):
        raise SubmissionRejectedError("An entry is not a package. Remove its __init__.py.")
    if not entry.is_built_in and not (entry.directory / "adapter.py").is_file():
        raise SubmissionRejectedError(f"adapter.py is missing, though {METADATA_FILE} names it.")
    result_files = entry.result_files
    if extra_files := [path for path in entry.code_files if path.is_relative_to(entry.directory / "results")]:
        raise SubmissionRejectedError(
            f"{extra_files[0].relative_to(entry.directory).as_posix()} is not part of a result. Remove it."
        )
    for kind, files, max_bytes in (
        ("code", entry.code_files, MAX_CODE_BYTES),
        ("results", result_files, MAX_RESULT_BYTES),
    ):
        if sum(file.stat().st_size for file in files) > max_bytes:
            raise SubmissionRejectedError(
                f"The entry has more than {max_bytes:,} bytes of {kind}. Host weights elsewhere, and load them."
            )
    api_keys = get_api_keys(entry.submission)
    for file in entry.code_files + result_files:
        content = file.read_bytes()
        if _API_KEY.search(content) or any(key.encode() in content for key in api_keys):
            raise SubmissionRejectedError(
                f"{file.name} contains an API key. Revoke the key, and read the new one from the environment."
            )


def get_settings(submission: Submission) -> dict[str, object]:
    """Return the adapter's constructor arguments from `submission`, including the backbone."""
    return {**({"backbone": submission.backbone} if submission.backbone else {}), **submission.settings}


def get_api_keys(submission: Submission) -> list[str]:
    """Return the values of the environment variables in `submission.api_keys`.

    Short placeholders such as "x" or "EMPTY" are skipped: they are not secret, and would match almost any file.
    """
    return [value for name in submission.api_keys if len(value := os.environ.get(name, "").strip()) >= 8]


def get_adapter_spec(entry: SubmissionDirectory) -> str:
    """Return the `--adapter` value of `entry`, relative to the repository's root."""
    file_spec = f"{entry.directory.absolute().parent.name}/{entry.name}/{entry.submission.adapter}"
    return entry.submission.adapter if entry.is_built_in else file_spec


def build_command(entry: SubmissionDirectory, benchmark: str, rerank: int | None) -> list[str]:
    """Return the arguments of `conceptbench run` that repeat the entry's result on `benchmark`."""
    options = {
        "benchmark": benchmark,
        "protocol": None if entry.submission.protocol == "score" else entry.submission.protocol,
        "rerank": rerank,
        "trained-on": entry.submission.trained_on,
    }
    return build_run_arguments(get_adapter_spec(entry), get_settings(entry.submission), options)


def format_rerun_command(entry: SubmissionDirectory, benchmark: str) -> str:
    """Return the shell command that recomputes the result of `entry` on `benchmark`."""
    return shlex.join(["conceptbench", "submit", "run", entry.name, "--benchmark", benchmark])
