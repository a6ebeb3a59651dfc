"""Opens a URL as a seekable file, whose reads are HTTP range requests."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

import requests
import smart_open.http
import urllib3
from requests.adapters import HTTPAdapter

from datasets_build.download.transfer import RETRYABLE_STATUSES, DownloadConfig, get_request_headers

REMOTE_FILE_ERRORS = (OSError, urllib3.exceptions.HTTPError)  # the errors of `requests` are OSErrors


@contextmanager
def open_remote_file(url: str, config: DownloadConfig) -> Iterator[IO[bytes]]:
    """Yield the content of `url` as a file, with the retries and timeouts of `config`."""
    retry = urllib3.Retry(
        total=config.max_attempts - 1,
        backoff_factor=config.backoff_base,
        status_forcelist={429, *RETRYABLE_STATUSES},
        retry_after_max=int(config.max_retry_after),
    )
    with requests.Session() as session:
        for prefix in ("http://", "https://"):
            session.mount(prefix, HTTPAdapter(max_retries=retry))
        headers = get_request_headers()
        with smart_open.http.open(url, "rb", headers=headers, timeout=config.read_timeout, session=session) as file:
            yield cast(IO[bytes], file)
