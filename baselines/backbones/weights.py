"""Resolves a model's name to its files, on disk or on the Hub, without importing a model library."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

lazy import huggingface_hub
lazy from huggingface_hub.errors import EntryNotFoundError

from baselines.backbones import model_directory
from baselines.backbones.json_cache import cache_json, read_cached_json
from baselines.backbones.library_logging import silence_hub
from baselines.backbones.revisions import find_snapshot
from benchmarks.execution.runtime import Runtime
from datasets_build.utils.errors import ConceptBenchError, InvalidFileError, NotFoundError
from datasets_build.utils.log import logger

REVISION_CHECK_INTERVAL_SECONDS = 3600


class ModelDownloadError(ConceptBenchError):
    """A model's files are not on disk and cannot be downloaded."""


def resolve_model_directory(name: str, runtime: Runtime, for_open_clip: bool = False) -> Path:
    """Return the directory of a model. `name` is a directory, or REPOSITORY[@REVISION] on the Hub."""
    directory = Path(name).expanduser()
    if not directory.is_dir():
        repository, _, revision = name.partition("@")
        if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", repository):
            raise NotFoundError(f"{name} is neither a directory nor a Hub repository such as ORG/NAME[@REVISION].")
        download = partial(_download_repository, repository, revision, for_open_clip)
        directory = cache_download_path([repository, for_open_clip], revision, download, runtime)
    if not for_open_clip and (base_directory := find_base_directory(directory)):
        _record_revision(base_directory, runtime)
    _record_revision(directory, runtime)
    return directory


def find_base_directory(directory: Path) -> Path | None:
    """Return the base model of a PEFT adapter, or the first module of a sentence-transformers model, in `directory`.

    Return `None` if `directory` itself contains the full weights.
    """
    inner_directory = model_directory.find_inner_model(directory)
    if inner_directory != directory:
        return inner_directory
    base_name = model_directory.find_peft_base(directory)
    if not base_name:
        return None
    base_directory = resolve_model_directory(base_name, Runtime())
    if model_directory.find_peft_base(base_directory):
        raise InvalidFileError(f"{directory} is an adapter on {base_name}, which contains no full weights either.")
    return base_directory


def cache_download_path(name: object, revision: str, download: Callable[[], Path], runtime: Runtime) -> Path:
    """Return the path that `download` returns, cached under `name` and `revision`, and record its commit in `runtime`.

    `download` is called again only if the path is gone or `revision` has moved. The Hub is queried about that at most
    once per `REVISION_CHECK_INTERVAL_SECONDS`.
    """
    key = ["download", name, revision]
    entry = read_cached_json(key, runtime)
    if entry and Path(entry["path"]).exists():
        is_expired = not 0 <= time.time() - entry["checked_at"] < REVISION_CHECK_INTERVAL_SECONDS
        path = _update_snapshot(Path(entry["path"]), revision or "main", is_expired, download)
    else:
        is_expired = True
        path = download().absolute()
    if is_expired or str(path) != entry["path"]:
        cache_json(key, lambda: {"path": str(path), "checked_at": time.time()}, runtime, refresh=True)
    _record_revision(path, runtime)
    return path


def download_open_clip_file(name: str, repository: str, file_name: str, commit: str) -> Path:
    """Download the weights of the open_clip tag `name`, and prefer a safetensors file as open_clip does.

    `file_name` is empty if `repository` uses open_clip's default names, and `commit` is empty for the main branch.
    """
    preferred_name = re.sub(r"\.(bin|pth)$", ".safetensors", file_name) or "open_clip_model.safetensors"
    download = partial(huggingface_hub.hf_hub_download, repository, revision=commit or None)
    try:
        with silence_hub(name):
            with suppress(EntryNotFoundError):
                return Path(download(preferred_name))
            return Path(download(file_name or "open_clip_pytorch_model.bin"))
    except Exception as error:  # the Hub's client also propagates its transport's errors
        raise create_download_error(name, error) from error


def create_download_error(name: str, error: Exception) -> ModelDownloadError:
    """Return the error for the model `name`, whose download failed with `error`."""
    reason = str(error).partition("\n")[0][:200]
    return ModelDownloadError(
        f"The model {name} could not be fetched ({reason}). Check its name and the network; "
        "for a machine that is offline, run with --download-only on another and share HF_HOME."
    )


def _update_snapshot(path: Path, revision: str, query_hub: bool, download: Callable[[], Path]) -> Path:
    """Return `path`, or the result of `download` if `revision` has moved to another commit and that succeeds."""
    snapshot = find_snapshot(path)
    if snapshot is None or snapshot.is_latest(revision, query_hub):
        return path
    try:
        latest_path = download().absolute()
    except ConceptBenchError as error:
        logger.warning(f"{error} Using the earlier commit {snapshot.commit}.")
        return path
    if latest_path != path:
        logger.warning(
            f"Revision {revision} of {snapshot.repository} has changed since the last run. "
            f"To score the earlier commit, append @{snapshot.commit} to the model's name."
        )
    return latest_path


def _record_revision(path: Path, runtime: Runtime) -> None:
    """Record the commit of `path` in `runtime.model_revisions`, if `path` is in a Hugging Face cache."""
    if snapshot := find_snapshot(path):
        runtime.model_revisions[snapshot.repository] = snapshot.commit


def _download_repository(repository: str, revision: str, for_open_clip: bool) -> Path:
    """Download the settings files of `repository` and its weights in one format. Return the snapshot directory."""
    name = f"{repository}@{revision}" if revision else repository
    snapshot_download = huggingface_hub.snapshot_download  # outside `try`, so that an import error keeps its type

    def download_files(revision: str | None, *patterns: str) -> Path:
        try:
            return Path(snapshot_download(repository, revision=revision, allow_patterns=list(patterns)))
        except Exception as error:  # the Hub's client also propagates its transport's errors
            raise create_download_error(name, error) from error

    with silence_hub(name):
        directory = download_files(revision or None, *model_directory.SETTINGS_FILES)
        commit = directory.name
        for alternatives in _list_weight_patterns(directory, for_open_clip):
            for pattern in alternatives:
                if model_directory.glob_files(download_files(commit, pattern), pattern):
                    break
    if not (for_open_clip or model_directory.glob_files(directory, "**/*.safetensors", "**/*.bin")):
        raise create_download_error(name, FileNotFoundError(f"commit {commit} has no weights file"))
    return directory


def _list_weight_patterns(directory: Path, for_open_clip: bool) -> list[tuple[str, ...]]:
    """Return, for each set of weights that the model in `directory` needs, its file patterns in order of preference."""
    if for_open_clip or model_directory.is_open_clip_only(directory):
        return [model_directory.OPEN_CLIP_WEIGHTS]
    inner_path = model_directory.find_inner_model(directory).relative_to(directory)
    patterns = [tuple((inner_path / pattern).as_posix() for pattern in model_directory.TRANSFORMERS_WEIGHTS)]
    if (directory / model_directory.PEFT_CONFIG).is_file():
        patterns.append(model_directory.PEFT_WEIGHTS)
    return patterns
