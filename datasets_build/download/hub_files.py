"""Downloads files of a dataset repository on the Hugging Face Hub, into the Hub's cache."""

from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_url, snapshot_download

from datasets_build.download.downloader import DownloadError
from datasets_build.download.hub_client import call_hub


def download_hub_files(repo: str, revision: str, pattern: str) -> dict[str, Path]:
    """Download the files of `repo` at `revision` that match the glob `pattern`, and return them by URL, in order."""
    download = partial(snapshot_download, repo, repo_type="dataset", revision=revision, allow_patterns=[pattern])
    snapshot = Path(call_hub(repo, download))
    paths = sorted(snapshot.glob(pattern))
    if not paths:
        raise DownloadError(f"{repo}@{revision} on the Hugging Face Hub has no file that matches {pattern}.")
    return {
        hf_hub_url(repo, path.relative_to(snapshot).as_posix(), repo_type="dataset", revision=snapshot.name): path
        for path in paths
    }
