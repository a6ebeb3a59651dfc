"""Error conversion, rate-limit retries and time estimates for requests to the Hugging Face Hub."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from huggingface_hub import errors
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from datasets_build.utils.errors import ConceptBenchError, InvalidArgumentError, NotFoundError
from datasets_build.utils.log import logger

DEFAULT_RETRY_SECONDS = 60  # if a 429 response states no delay
MAX_TOTAL_RETRY_SECONDS = 3600  # the Hub's longest window, that of commits
MAX_RETRY_COUNT = 20
ASSUMED_BYTES_PER_SECOND = 10_000_000
FILE_REQUESTS_PER_WINDOW = 3_000  # the Hub's limit for an anonymous address
WINDOW_SECONDS = 300


class HubError(ConceptBenchError):
    """A request or a file transfer to the Hub failed."""


def call_hub[T](repo: str, function: Callable[[], T]) -> T:
    """Call the idempotent `function`, again after each 429 response, and raise its errors as user errors of `repo`.

    huggingface_hub retries file transfers itself, but not the requests for repositories, tags and single commits.
    """
    delays: list[int] = []
    with _convert_hub_errors(repo):
        while True:
            try:
                return function()
            except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
                delay = _get_retry_delay(error) or _get_retry_delay(error.__cause__)
                if not delay or len(delays) == MAX_RETRY_COUNT or sum(delays) + delay > MAX_TOTAL_RETRY_SECONDS:
                    raise
            logger.warning(f"The Hub throttled a request for {repo}. Retrying in {delay} s.")
            delays.append(delay)
            time.sleep(delay)


def format_transfer(file_sizes: Sequence[int]) -> str:
    """Return the count, total size and expected transfer time of files with `file_sizes` bytes."""
    transfer_seconds = sum(file_sizes) / ASSUMED_BYTES_PER_SECOND
    throttled_seconds = len(file_sizes) // FILE_REQUESTS_PER_WINDOW * WINDOW_SECONDS
    if throttled_seconds > transfer_seconds:
        estimate = f"{throttled_seconds // 60:,} min or more at the Hub's rate limit for anonymous requests"
    else:
        duration = f"{math.ceil(transfer_seconds)} s" if transfer_seconds < 120 else f"{transfer_seconds / 60:,.0f} min"
        estimate = f"about {duration} at {ASSUMED_BYTES_PER_SECOND / 1e6:.0f} MB/s"
    return f"{len(file_sizes):,} files ({sum(file_sizes) / 1e6:,.1f} MB), {estimate}"


def _get_retry_delay(error: BaseException | None) -> int | None:
    """Return the positive number of seconds to wait if `error` is a 429 response, or else None."""
    if not isinstance(error, errors.HfHubHTTPError) or error.response.status_code != 429:
        return None
    headers = error.response.headers
    rate_limit = parse_ratelimit_headers(headers)
    if rate_limit and not rate_limit.remaining:
        return max(rate_limit.reset_in_seconds, 1)
    retry_after = headers.get("Retry-After", "")
    return max(int(retry_after), 1) if retry_after.isdecimal() else DEFAULT_RETRY_SECONDS


@contextmanager
def _convert_hub_errors(repo: str) -> Iterator[None]:
    """Raise the block's `huggingface_hub` and `hf_xet` errors as user errors that name `repo`."""
    try:
        yield
    except errors.RevisionNotFoundError as error:
        raise NotFoundError(f"The Hub has no such version: {repo}. See the repository's tags.") from error
    except errors.RepositoryNotFoundError as error:
        raise NotFoundError(
            f"The Hub refused {repo}. Check the name, and that `hf auth login` has given you access."
        ) from error
    except errors.HFValidationError as error:
        raise InvalidArgumentError(f"{repo!r} is not a repository name. Write ORG/NAME.") from error
    except errors.LocalTokenNotFoundError as error:
        raise HubError(f"There is no token for {repo}. Run `hf auth login`, or set HF_TOKEN.") from error
    except (errors.HTTPError, errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:  # type: ignore[attr-defined]
        cause = str(error).strip().partition("\n")[0]
        raise HubError(
            f"The Hub request for {repo} failed: {cause}\n"
            "Check the connection, HF_HUB_OFFLINE and `hf auth login`. The same command resumes."
        ) from error
    except (errors.XetDownloadError, RuntimeError, OSError) as error:  # hf_xet raises the two built-in types
        raise HubError(
            f"The file transfer for {repo} failed: {error}\n"
            "Check the connection and free disk space, or set HF_HUB_DISABLE_XET=1. The same command resumes."
        ) from error
