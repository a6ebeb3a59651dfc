"""Downloads files concurrently, with mirrors, retries and verification."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from datasets_build.download.transfer import (
    REFUSAL_STATUSES,
    THROTTLED_REASON,
    DownloadConfig,
    HostSession,
    ThrottledError,
    TransferError,
    create_client,
    get_host,
)
from datasets_build.utils.atomic import write_atomically
from datasets_build.utils.console import show_progress
from datasets_build.utils.errors import ConceptBenchError, format_error_list
from datasets_build.utils.hashing import hash_file
from datasets_build.utils.log import logger

__all__ = [
    "DEFAULT_CONFIG",
    "THROTTLED_DROP_REASON",
    "Download",
    "DownloadConfig",
    "DownloadError",
    "DownloadFailure",
    "create_download_error",
    "download_files",
    "download_required_files",
    "download_with_fallback",
    "format_drop_reason",
]

DEFAULT_CONFIG = DownloadConfig()
THROTTLED_DROP_REASON = f"{THROTTLED_REASON}: try again later"
DRIVE_QUOTA_PAGE = re.compile(rb"\s*<.*<title>Google Drive\W+Quota", re.DOTALL)  # served with the status 200
DRIVE_QUOTA_PREFIX_BYTES = 4096


class DownloadError(ConceptBenchError):
    """A required file could not be downloaded. `failures` describes each file, without the message's remedy."""

    def __init__(self, message: str, failures: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.failures = failures


@dataclass(frozen=True)
class Download:
    """A file to download to `path` from the first of `urls` that works. `validator` returns an error or None."""

    path: Path
    urls: tuple[str, ...]
    sha256: str | None = None
    validator: Callable[[Path], str | None] | None = None


@dataclass(frozen=True)
class DownloadFailure:
    """The last error of each URL of a download."""

    errors: tuple[TransferError, ...]

    @property
    def is_permanent(self) -> bool:
        """Whether every URL answered 404 or 410, or served a file that `Download.validator` rejects."""
        return all(error.is_permanent for error in self.errors)

    @property
    def is_throttled(self) -> bool:
        """Whether a host's rate limit or quota prevented the download."""
        return any(isinstance(error, ThrottledError) for error in self.errors)

    @property
    def is_refused(self) -> bool:
        """Whether a host denied access to this client, in which case the file may still exist."""
        return any(error.status in REFUSAL_STATUSES for error in self.errors)

    def __str__(self) -> str:
        return "; ".join(dict.fromkeys(error.reason for error in self.errors))


def download_files(
    downloads: Sequence[Download], label: str, config: DownloadConfig | None = None
) -> dict[Download, DownloadFailure]:
    """Download each missing or corrupt file of `downloads`, and return the failures. `label` names the progress bar.

    A file is renamed to its path only after it is complete and verified, so a second call resumes.
    """
    config = config or DEFAULT_CONFIG
    pending = [download for download in downloads if not _is_complete(download)]
    if not pending:
        return {}
    failures = {}
    stop_event = threading.Event()
    with create_client(config) as client, show_progress(label, len(downloads)) as advance:
        hosts = {get_host(url) for download in pending for url in download.urls}
        sessions = {host: HostSession(client, config, stop_event) for host in hosts}
        advance(len(downloads) - len(pending))
        pool = ThreadPoolExecutor(config.worker_count)
        try:
            download_by_future = {
                pool.submit(_download_with_retries, download, sessions, config, stop_event): download
                for download in _interleave_by_host(pending)
            }
            for future in as_completed(download_by_future):
                if failure := future.result():
                    failures[download_by_future[future]] = failure
                advance(1)
        finally:
            stop_event.set()
            pool.shutdown(cancel_futures=True)
    return {download: failures[download] for download in pending if download in failures}


def download_required_files(downloads: Sequence[Download], label: str, config: DownloadConfig | None = None) -> None:
    """Call `download_files`, and raise `DownloadError` if any of `downloads` fails."""
    if failures := download_files(downloads, label, config):
        raise create_download_error(failures, label)


def download_with_fallback[T](download: Callable[[], T], fallback: Callable[[], T], fallback_label: str) -> T:
    """Return `download()` or, if it raises `DownloadError`, `fallback()`, whose source `fallback_label` names."""
    try:
        return download()
    except DownloadError as error:
        logger.warning(format_error_list(f"Trying {fallback_label}, because the first source failed:", error.failures))
        try:
            return fallback()
        except ConceptBenchError as fallback_error:
            raise DownloadError(
                f"{error}\nThe second source, {fallback_label}, failed too:\n{fallback_error}"
            ) from fallback_error


def create_download_error(failures: Mapping[Download, DownloadFailure], label: str) -> DownloadError:
    """Return an error that lists the file, hosts and reason of each of the `failures` of `label`."""
    heading = (
        f"Could not download {label}. Run the command again to resume, or build from files on disk: "
        "conceptbench build NAME --source DIR"
    )
    messages = [
        f"{download.path.name} from {', '.join(map(get_host, download.urls))}: {failure}"
        for download, failure in failures.items()
    ]
    return DownloadError(format_error_list(heading, messages), messages)


def format_drop_reason(failure: DownloadFailure) -> str:
    """Return the reason that a manifest stores for a row dropped after `failure`."""
    if failure.is_throttled:
        return THROTTLED_DROP_REASON
    if failure.is_refused:
        return f"refused by its host ({failure})"
    if any(error.status >= 500 for error in failure.errors):
        return f"its host failed ({failure})"
    return f"dead link ({failure})"


def _is_complete(download: Download) -> bool:
    """Return whether the file of `download` exists and has its expected hash, if one is given."""
    return download.path.is_file() and (not download.sha256 or hash_file(download.path) == download.sha256)


def _interleave_by_host(downloads: Sequence[Download]) -> list[Download]:
    """Order `downloads` round-robin by host, so that the workers do not all wait for one host."""
    counts = Counter[str]()
    rounds = []
    for download in downloads:
        host = get_host(download.urls[0])
        rounds.append(counts[host])
        counts[host] += 1
    return [downloads[index] for index in sorted(range(len(downloads)), key=rounds.__getitem__)]


def _download_with_retries(
    download: Download, sessions: Mapping[str, HostSession], config: DownloadConfig, stop_event: threading.Event
) -> DownloadFailure | None:
    """Try each URL of `download` in order, with exponential backoff between rounds. Return None on success."""
    error_by_url: dict[str, TransferError] = {}
    urls = list(download.urls)
    for attempt in range(config.max_attempts):
        if attempt:
            stop_event.wait(config.backoff_base * 2 ** (attempt - 1))
        for url in urls:
            try:
                with write_atomically(download.path) as temporary_path:
                    sessions[get_host(url)].download_to(url, temporary_path)
                    _verify_file(download, temporary_path)
            except TransferError as error:
                error_by_url[url] = error
            else:
                return None
        urls = [url for url in urls if error_by_url[url].is_retryable]
        if not urls:
            break
    return DownloadFailure(tuple(error_by_url.values()))


def _verify_file(download: Download, path: Path) -> None:
    """Raise `TransferError` if the file at `path` is Google Drive's quota page, or fails a check of `download`."""
    with path.open("rb") as file:
        if DRIVE_QUOTA_PAGE.match(file.read(DRIVE_QUOTA_PREFIX_BYTES)):
            raise ThrottledError("Google Drive's download quota for this file is exceeded, for up to a day")
    if download.sha256 and hash_file(path) != download.sha256:
        raise TransferError("differs from the pinned hash")
    if download.validator and (reason := download.validator(path)):
        raise TransferError(reason, is_permanent=True)
