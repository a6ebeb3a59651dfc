"""Sends chat requests through the official client, and converts its errors to messages that hold no API key."""

import os
import threading
from http import HTTPStatus
from typing import Any

from pydantic import HttpUrl, ValidationError
lazy import httpx2
lazy import openai

from baselines.adapters.openai.replies import MULTIPLE_CHOICE_HINT, Reply
from benchmarks.results.credentials import REDACTED, redact_credentials
from datasets_build.utils.errors import ConceptBenchError, InvalidArgumentError

API_KEY_VARIABLE = "OPENAI_API_KEY"
PLACEHOLDER_API_KEY = "EMPTY"  # the client requires a key, even for a server that checks none
CONTENT_FILTER_CODES = ("content_filter", "content_policy_violation", "invalid_prompt", "moderation_blocked")
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]", "0.0.0.0")
MAX_DETAIL_LENGTH = 400  # characters of a server's error that a message quotes


class ServerError(ConceptBenchError):
    """The server is unreachable, rejects a request, or replies with something other than a chat completion."""


class ChatClient:
    """A thread-safe client of the server at `base_url`. It imports `openai` and reads the key at its first request."""

    def __init__(self, base_url: str, concurrency: int, timeout: float, max_retries: int) -> None:
        try:
            url = HttpUrl(base_url)
        except ValidationError:
            raise InvalidArgumentError("base_url is not an HTTP URL, such as http://localhost:8000/v1.") from None
        if url.username or url.password or url.query or url.fragment:
            raise InvalidArgumentError(
                f"base_url must have no user name, password, query or fragment. Put the key in {API_KEY_VARIABLE}."
            )
        self.base_url = str(url).rstrip("/")
        self._is_loopback = url.host in LOOPBACK_HOSTS
        self._concurrency = concurrency
        self._timeout = timeout
        self._max_retries = max_retries
        self._lock = threading.Lock()
        self._client: openai.OpenAI | None = None

    def request_reply(self, body: dict[str, Any]) -> Reply:
        """Post the chat completion request `body`, with the client's retries. Raise `ServerError` if it fails."""
        client = self._get_client()
        try:
            response = client.post("/chat/completions", body=body, cast_to=httpx2.Response)
            return Reply.model_validate_json(response.content)
        except openai.APIStatusError as error:
            if error.code in CONTENT_FILTER_CODES:
                return Reply.from_content_filter()
            problem = self._describe_status(error.response, has_logprobs=bool(body.get("logprobs")))
        except openai.APITimeoutError:
            problem = f"did not reply within timeout={self._timeout:g} seconds. Raise timeout, or lower concurrency."
        except openai.APIConnectionError as error:
            problem = f"cannot be reached ({self._quote_detail(str(error.__cause__))}). Check base_url."
        except ValidationError:
            problem = f"did not reply with a chat completion: {self._quote_detail(response.text)}"
        # Raised outside the handlers, so that it has no reference to the request and its headers.
        raise ServerError(f"The server {self.base_url} {problem}")

    def _get_client(self) -> openai.OpenAI:
        """Return the official client, and create it on the first call."""
        with self._lock:
            if self._client is None:
                # The key goes to `base_url` alone: not to a redirect's target, nor to a proxy for a local server.
                http_client = httpx2.Client(
                    follow_redirects=False,
                    trust_env=not self._is_loopback,
                    limits=httpx2.Limits(max_connections=None, max_keepalive_connections=self._concurrency),
                )
                self._client = openai.OpenAI(
                    api_key=_read_api_key() or PLACEHOLDER_API_KEY,
                    admin_api_key="",  # otherwise it is read from the environment
                    base_url=self.base_url,
                    timeout=self._timeout,
                    max_retries=self._max_retries,
                    http_client=http_client,
                )
            return self._client

    def _describe_status(self, response: httpx2.Response, has_logprobs: bool) -> str:
        """Describe the error `response` and its remedy. `has_logprobs` states whether the request asked for those."""
        status = response.status_code
        if status == HTTPStatus.UNAUTHORIZED:  # the body is omitted, since servers quote parts of the key in it
            return f"replied with status {status}. Set {API_KEY_VARIABLE} to a valid key."
        if response.is_redirect:
            remedy = "Redirects are not followed: set base_url to the final URL."
        elif status == HTTPStatus.NOT_FOUND:
            remedy = "Check model and base_url, which usually ends in /v1."
        elif status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.REQUEST_TIMEOUT):
            remedy = "Lower concurrency or raise max_retries. A new run reuses the cached answers."
        elif status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            remedy = "Set max_image_side."
        elif response.is_server_error:
            remedy = "A new run reuses the cached answers."
        else:
            remedy = "To change a field of the request, set extra_body."
        if has_logprobs and "logprob" in response.text.lower():  # servers have no common error code for this
            remedy = f"It rejects the request for log-probabilities. {MULTIPLE_CHOICE_HINT}"
        return f"replied with status {status}: {self._quote_detail(response.text)}\n{remedy}"

    @staticmethod
    def _quote_detail(text: str) -> str:
        """Return the start of `text` on one line, without the API key or other credentials."""
        if api_key := _read_api_key():
            text = text.replace(api_key, REDACTED)
        line = " ".join(text[: 10 * MAX_DETAIL_LENGTH].split())
        return "".join(filter(str.isprintable, redact_credentials(line)))[:MAX_DETAIL_LENGTH]


def _read_api_key() -> str:
    """Return the API key from the environment, or an empty string."""
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise InvalidArgumentError(f"{API_KEY_VARIABLE} has a character that is not printable ASCII.")
    return api_key
