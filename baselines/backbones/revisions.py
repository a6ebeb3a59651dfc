"""Maps a path in the Hugging Face cache to its repository and commit, and finds a branch's latest commit."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

lazy import huggingface_hub

COMMIT_PATTERN = r"[0-9a-f]{40}"
HUB_TIMEOUT_SECONDS = 3


@dataclass(frozen=True)
class Snapshot:
    """One commit of a Hub repository in the Hugging Face cache."""

    repository: str
    commit: str
    repository_directory: Path  # in the Hugging Face cache

    def is_latest(self, revision: str, query_hub: bool) -> bool:
        """Return whether the branch or tag `revision` still points to `commit`.

        The Hub decides if `query_hub` is true and it responds. Otherwise the Hugging Face cache's ref decides.
        """
        if re.fullmatch(COMMIT_PATTERN, revision):
            return True
        if query_hub:
            model_info = huggingface_hub.model_info  # outside `suppress`, so that an import error is raised
            with suppress(Exception):  # offline mode, an HTTP status, or any error of the client's transport
                return model_info(self.repository, revision=revision, timeout=HUB_TIMEOUT_SECONDS).sha == self.commit
        ref_path = self.repository_directory / "refs" / revision
        return not ref_path.is_file() or ref_path.read_text().strip() == self.commit


def find_snapshot(path: Path) -> Snapshot | None:
    """Return the snapshot that contains `path`, or `None` if `path` is not in a Hugging Face cache."""
    match = re.match(rf"(.*/models--([^/]+))/snapshots/({COMMIT_PATTERN})(/|$)", path.absolute().as_posix())
    return Snapshot(match[2].replace("--", "/"), match[3], Path(match[1])) if match else None
