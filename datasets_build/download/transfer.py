"""Downloads one URL to one file, with range resumption, per-host rate limiting and a circuit breaker."""

import os
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import BinaryIO

import httpx2

from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.version import __version__

RETRYABLE_STATUSES = {408, 425, 500, 502, 503, 504}
REFUSAL_STATUSES = {401, 403, 406, 451}
CONNECTION_ERRORS = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
MAX_CONNECTION_FAILURES = 12  # consecutive; the host then gets no further request in this run
THROTTLED_REASON = "throttled by its host"
CONTACT_VARIABLE = "CONCEPTBENCH_CONTACT"


@dataclass(frozen=True)
class DownloadConfig:
    """Concurrency, retry, timeout and size limits. Times are in seconds."""

    worker_count: int = 32
    connections_per_host: int = 8
    max_attempts: int = 3
    backoff_base: float = 1  # the delay before the second attempt; doubles for each further one
    max_retry_after: float = 300  # the total of the consecutive delays that a host may request
    read_timeout: float = 10  # without receiving a byte
    total_timeout: float = 120  # per file
    max_bytes: int = 50_000_000  # per file


class TransferError(Exception):
    """A URL failed. `is_permanent` means that the file is gone or invalid on the server.

    `status` is the HTTP status, or 0 if the failure has another cause.
    Manifests store `reason` for dropped rows, so its wording is part of the format.
    """

    def __init__(self, reason: str, *, status: int = 0, is_retryable: bool = False, is_permanent: bool = False) -> None:
        self.reason = reason
        self.status = status
        self.is_retryable = is_retryable
        self.is_permanent = is_permanent


class ThrottledError(TransferError):
    """A rate limit or a quota of the host prevented the transfer, so the URL may work later."""


def get_request_headers() -> dict[str, str]:
    """Return the headers of every request. The user agent includes the value of `CONTACT_VARIABLE`, if it is set."""
    user_agent = f"conceptbench/{__version__}"
    if contact := os.environ.get(CONTACT_VARIABLE, "").strip():
        if not (contact.isascii() and contact.isprintable()):
            raise InvalidArgumentError(f"{CONTACT_VARIABLE}={contact!r}; expected a URL or an e-mail address in ASCII.")
        user_agent += f" (+{contact})"
    return {"User-Agent": user_agent, "Accept-Encoding": "identity"}


def create_client(config: DownloadConfig) -> httpx2.Client:
    """Create an HTTP client that uses the environment's proxies and CA bundles, and the system's certificates."""
    ssl_context = httpx2.create_ssl_context()
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if bundle := os.environ.get(variable):
            try:
                ssl_context.load_verify_locations(**{"capath" if Path(bundle).is_dir() else "cafile": bundle})
            except OSError as error:
                raise InvalidArgumentError(f"{variable}={bundle!r}: cannot load CA certificates ({error}).") from error
    try:
        return httpx2.Client(
            verify=ssl_context,
            follow_redirects=True,
            timeout=config.read_timeout,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=config.worker_count),
            headers=get_request_headers(),
        )
    except (ValueError, ImportError, httpx2.InvalidURL) as error:
        raise InvalidArgumentError(f"HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is invalid: {error}") from error


def get_host(url: str) -> str:
    """Return the host and port of `url`, or an empty string if it is invalid."""
    try:
        return httpx2.URL(url).netloc.decode()
    except httpx2.InvalidURL, ValueError:
        return ""


class HostSession:
    """The state that all requests to one host share: a connection limit, a rate-limit delay and a failure count."""

    def __init__(self, client: httpx2.Client, config: DownloadConfig, stop_event: threading.Event) -> None:
        self._client = client
        self._config = config
        self._stop_event = stop_event
        self._semaphore = threading.Semaphore(config.connections_per_host)
        self._lock = threading.Lock()
        self._connection_failure_count = 0
        self._has_responded = False
        self._resume_time = 0.0  # on the monotonic clock
        self._total_delay = 0.0  # seconds of consecutive rate limiting

    def download_to(self, url: str, path: Path) -> None:
        """Write the content of `url` to `path`, resuming a broken transfer if possible. Raise `TransferError`."""
        etag: str | None = None  # of the partial content in `path`, if the host accepts range requests
        with self._semaphore, path.open("wb") as file:
            while True:
                self._wait_until_ready()
                offset = file.tell()
                headers = {"Range": f"bytes={offset}-", "If-Range": etag} if etag else {}
                try:
                    with self._client.stream("GET", url, headers=headers) as response:
                        self._connection_failure_count = 0
                        self._has_responded = True
                        self._update_delay(response)
                        if _is_rate_limited(response):
                            continue
                        if not (etag and response.headers.get("Content-Range", "").startswith(f"bytes {offset}-")):
                            self._check_response(response)
                            file.seek(0)
                            file.truncate()
                            etag = _get_resume_etag(response)
                            deadline = time.monotonic() + self._config.total_timeout
                        self._write_body(response, file, deadline)
                        return
                except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
                    if not (etag and file.tell() > offset):
                        raise self._record_failure(error, url) from error

    def _wait_until_ready(self) -> None:
        """Sleep until the rate-limit delay ends. Raise if it is too long, or if the host is unreachable."""
        while self._total_delay <= self._config.max_retry_after:
            remaining_seconds = self._resume_time - time.monotonic()
            if remaining_seconds <= 0 or self._stop_event.wait(remaining_seconds):
                break
        if self._total_delay > self._config.max_retry_after:
            raise ThrottledError(THROTTLED_REASON)
        if self._stop_event.is_set() or self._connection_failure_count >= MAX_CONNECTION_FAILURES:
            raise ThrottledError(THROTTLED_REASON) if self._has_responded else TransferError("no connection")

    def _update_delay(self, response: httpx2.Response) -> None:
        """Start a delay for all requests if `response` is rate limited, or else reset the total delay."""
        with self._lock:
            now = time.monotonic()
            if now < self._resume_time:  # the request was sent before the current delay began
                return
            if _is_rate_limited(response):
                retry_after = _parse_retry_after(response.headers.get("Retry-After", ""))
                delay = max(retry_after or self._total_delay, self._config.backoff_base)
                self._resume_time = now + delay
                self._total_delay += delay
            else:
                self._total_delay = 0

    def _check_response(self, response: httpx2.Response) -> None:
        """Raise unless `response` has the status 200 and a Content-Length within the size limit."""
        if (status := response.status_code) != 200:
            is_retryable = status in RETRYABLE_STATUSES
            is_permanent = status in (404, 410)
            raise TransferError(f"HTTP {status}", status=status, is_retryable=is_retryable, is_permanent=is_permanent)
        self._check_size(int(response.headers.get("Content-Length", 0)))

    def _check_size(self, byte_count: int) -> None:
        """Raise `TransferError` if `byte_count` exceeds the size limit."""
        if byte_count > self._config.max_bytes:
            raise TransferError(f"over the limit of {self._config.max_bytes:,} bytes")

    def _write_body(self, response: httpx2.Response, file: BinaryIO, deadline: float) -> None:
        """Append the body of `response` to `file`. Raise at the size limit or the monotonic time `deadline`."""
        for chunk in response.iter_bytes():
            self._check_size(file.tell() + len(chunk))
            if time.monotonic() > deadline or self._stop_event.is_set():
                raise TransferError("timed out")
            file.write(chunk)

    def _record_failure(self, error: Exception, url: str) -> TransferError:
        """Count `error` if it is a failure to connect to the host of `url`, and return its `TransferError`.

        A host that responded earlier in this run and now accepts no connection is throttling, and not dead.
        """
        if (
            isinstance(error, CONNECTION_ERRORS)
            and not _is_certificate_error(error)
            and get_host(str(error.request.url)) == get_host(url)  # a redirect may have led to another host
        ):
            self._connection_failure_count += 1
            if self._has_responded:
                return ThrottledError(THROTTLED_REASON, is_retryable=True)
        return _convert_error(error)


def _is_rate_limited(response: httpx2.Response) -> bool:
    """Return whether `response` has the status 429, or has 403 or 503 and a header that reports a rate limit."""
    has_limit_header = bool(response.headers.get("Retry-After")) or response.headers.get("X-RateLimit-Remaining") == "0"
    return response.status_code == 429 or (response.status_code in (403, 503) and has_limit_header)


def _is_certificate_error(error: Exception) -> bool:
    return "CERTIFICATE_VERIFY_FAILED" in str(error) or isinstance(error.__context__, ssl.SSLCertVerificationError)


def _convert_error(error: Exception) -> TransferError:
    """Return the `TransferError` for the HTTP client's `error`."""
    if _is_certificate_error(error):
        return TransferError("its certificate is not trusted: if a proxy signs it, set REQUESTS_CA_BUNDLE")
    if isinstance(error, CONNECTION_ERRORS):
        return TransferError("no connection", is_retryable=True)
    if isinstance(error, httpx2.TimeoutException):
        return TransferError("timed out", is_retryable=True)
    if isinstance(error, httpx2.InvalidURL | httpx2.UnsupportedProtocol | ValueError):
        return TransferError("not a web address")
    if isinstance(error, httpx2.TooManyRedirects):
        return TransferError("too many redirects")
    return TransferError("cut off", is_retryable=True)


def _get_resume_etag(response: httpx2.Response) -> str | None:
    """Return the ETag of `response` if range requests can resume its body."""
    accepts_ranges = response.headers.get("Accept-Ranges") == "bytes" and "Content-Encoding" not in response.headers
    return response.headers["ETag"] if accepts_ranges and "ETag" in response.headers else None


def _parse_retry_after(header: str) -> float:
    """Return the delay in seconds of a Retry-After `header`, which is a number or a date, or 0 if it is invalid."""
    with suppress(ValueError):
        return int(header)
    with suppress(ValueError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
    return 0
