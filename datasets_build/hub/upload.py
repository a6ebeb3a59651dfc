"""Uploads a release to a dataset repository on the Hub, and tags it. An existing tag is never moved."""

from fnmatch import filterfalse
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import HfApi

from datasets_build.download.hub_client import call_hub
from datasets_build.hub.archives import Archive
from datasets_build.hub.layout import ARCHIVE_FILE, ROWS_FILE
from datasets_build.hub.publish import Release
from datasets_build.schema.manifest import Manifest
from datasets_build.storage.reader import MANIFEST_FILE, METADATA_FILE, read_manifest
from datasets_build.utils.errors import InvalidArgumentError, OutputExistsError

IMAGE_PATTERN = f"*/images/*{'[0-9a-f]' * 16}.*"
SPLIT_FILE_PATTERNS = [f"*/{METADATA_FILE}", f"*/{ROWS_FILE}", f"*/{ARCHIVE_FILE}", IMAGE_PATTERN]


def upload_release(release: Release, repo: str, private: bool = False) -> bool:
    """Upload `release` to `repo`, and tag it. Return False if it is already published.

    The tag is created last, so an interrupted upload leaves no version, and the next one resumes.
    """
    with TemporaryDirectory() as staging_directory:  # holds the release's files and no other
        return call_hub(repo, lambda: _upload_and_tag(release, repo, private, Path(staging_directory)))


def fetch_published_manifest(repo: str, tag: str) -> Manifest | None:
    """Return the manifest at `tag` of `repo`, or None if the repository or the tag does not exist."""
    return call_hub(
        repo, lambda: _fetch_manifest(repo, tag) if HfApi().repo_exists(repo, repo_type="dataset") else None
    )


def check_same_release(reference: str, published: Manifest, manifest: Manifest) -> None:
    """Raise unless the manifest `published` at `reference` has the fingerprint and the scope of `manifest`."""
    hint = "A published version is immutable: choose another repository or, for your table, another --version."
    if published.fingerprint != manifest.fingerprint:
        raise OutputExistsError(
            f"{reference} has the fingerprint {published.fingerprint[:12]}, and this build has "
            f"{manifest.fingerprint[:12]}. {hint}"
        )
    if published.info.republish != manifest.info.republish:
        raise OutputExistsError(f"{reference} is published as {published.info.republish}. {hint}")


def _upload_and_tag(release: Release, repo: str, private: bool, staging_directory: Path) -> bool:
    """Make one attempt of `upload_release`. `staging_directory` keeps the files of an earlier attempt."""
    api = HfApi()
    api.create_repo(repo, repo_type="dataset", private=private or None, exist_ok=True)
    head = api.dataset_info(repo)
    if private and not head.private:
        raise InvalidArgumentError(f"{repo} exists and is public. Add --public, or choose another repository.")
    remote_files = set(api.list_repo_files(repo, repo_type="dataset", revision=head.sha)) - {".gitattributes"}
    if MANIFEST_FILE not in remote_files and filterfalse(remote_files, IMAGE_PATTERN):
        raise OutputExistsError(f"{repo} holds files that are not a ConceptBench dataset. Choose another repository.")
    if published := _fetch_manifest(repo, release.tag):
        check_same_release(f"{repo}@{release.tag}", published, release.manifest)
        return False
    if not any(staging_directory.iterdir()):
        _write_files(release, staging_directory)
    commit = api.upload_folder(
        repo_id=repo,
        repo_type="dataset",
        folder_path=staging_directory,
        commit_message=f"Publish {release.manifest.info.name} {release.tag}",
        parent_commit=head.sha,
        delete_patterns=SPLIT_FILE_PATTERNS,  # of a previous release
    )
    api.create_tag(repo, tag=release.tag, revision=commit.oid, repo_type="dataset")
    return True


def _fetch_manifest(repo: str, tag: str) -> Manifest | None:
    """Download and return the manifest at `tag` of the existing `repo`, or None if there is no such tag."""
    api = HfApi()
    if all(ref.name != tag for ref in api.list_repo_refs(repo, repo_type="dataset").tags):
        return None
    with TemporaryDirectory() as directory:
        api.hf_hub_download(repo, MANIFEST_FILE, repo_type="dataset", revision=tag, local_dir=directory)
        return read_manifest(Path(directory))


def _write_files(release: Release, output_directory: Path) -> None:
    """Write each file of `release` under `output_directory`."""
    for name, file in release.files.items():
        path = output_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(file, Archive):
            file.write(path)
        else:
            path.write_bytes(file if isinstance(file, bytes) else file.read_bytes())
