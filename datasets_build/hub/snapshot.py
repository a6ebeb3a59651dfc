"""Downloads the files of a published dataset into the Hugging Face cache."""

from pathlib import Path

from huggingface_hub import HfApi, snapshot_download
from huggingface_hub.hf_api import RepoFile

from datasets_build.download.hub_client import call_hub, format_transfer
from datasets_build.storage.reader import MANIFEST_FILE, read_manifest
from datasets_build.utils.errors import InvalidArgumentError, NotFoundError
from datasets_build.utils.log import logger


def download_snapshot(reference: str) -> Path:
    """Download the release `reference` (`ORG/NAME@VERSION`), and return its snapshot directory, named by commit."""
    repo, _, version = reference.partition("@")
    if not version:
        raise InvalidArgumentError(f"{reference} has no version; expected {repo}@VERSION.")
    return call_hub(reference, lambda: _download_files(repo, version))


def _download_files(repo: str, version: str) -> Path:
    """Make one attempt of `download_snapshot`. The first download of a release logs its expected time."""
    reference = f"{repo}@{version}"
    # The manifest is validated first, so that a wrong name does not download a large unrelated repository.
    snapshot = Path(snapshot_download(repo, repo_type="dataset", revision=version, allow_patterns=[MANIFEST_FILE]))
    if not (snapshot / MANIFEST_FILE).is_file():
        raise NotFoundError(
            f"{reference} has no {MANIFEST_FILE}, so `publish` did not upload it. To read it as a table: hf:{reference}"
        )
    read_manifest(snapshot)
    if not any(snapshot.glob("*/*")):
        entries = HfApi().list_repo_tree(repo, recursive=True, revision=snapshot.name, repo_type="dataset")
        file_sizes = [entry.size for entry in entries if isinstance(entry, RepoFile)]
        logger.info(f"Downloading {reference}: {format_transfer(file_sizes)}.")
    return Path(snapshot_download(repo, repo_type="dataset", revision=snapshot.name))
