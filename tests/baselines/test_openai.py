"""The `openai` adapter, run by the engine against a mock server."""

import logging
import subprocess
import sys
import threading
import traceback
from collections import Counter
from itertools import groupby

import pytest

from baselines.adapters.openai.client import ServerError
from benchmarks import evaluate
from benchmarks.execution import cache_keys
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import InvalidArgumentError, UnsupportedError
from tests.chat_server import (
    COMPLETION_TOKENS,
    PROMPT_TOKENS,
    answer_a,
    answer_correctly,
    make_completion,
    make_error,
    run_chat_server,
)
from tests.toy_data import make_toy_split, write_toy_dataset

API_KEY = "opensesame"  # no pattern recognises it as a credential
TIMEOUT_SECONDS = 60
ROW_COUNT = 12
REQUEST_COUNT = 2 * ROW_COUNT  # two captions, or two rotations
both_protocols = pytest.mark.parametrize("protocol", ["score", "multiple-choice"])


@pytest.fixture(autouse=True)
def api_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)


@pytest.fixture
def server():
    with run_chat_server(answer_correctly) as server:
        yield server


@pytest.fixture
def split(tmp_path):
    return make_toy_split(tmp_path / "images", TaskType.CHOOSE_CAPTION, ROW_COUNT)


@pytest.fixture
def run(server, split):
    def run_adapter(protocol="score", cache=True, **settings):
        return evaluate("openai", split, settings=server.settings | settings, protocol=protocol, cache=cache)

    return run_adapter


def get_scores(result):
    return result.evidence.rows.scores.tolist()


@both_protocols
def test_a_model_that_knows_the_answers_gets_100(protocol, run, server, capsys):
    result = run(protocol)
    assert result.metrics["accuracy"].value == 1
    assert len(server.questions) == REQUEST_COUNT
    assert f"{REQUEST_COUNT} requests" in capsys.readouterr().err
    assert result.run.tokens == {
        "prompt": REQUEST_COUNT * PROMPT_TOKENS,
        "completion": REQUEST_COUNT * COMPLETION_TOKENS,
    }
    assert list(map(str, result.adapter.declarations)) == ["unknown"]


def test_a_model_that_always_says_a_gets_chance(run, server):
    server.answer = answer_a
    assert run("multiple-choice").metrics["accuracy"].value == 0.5
    result = run("score")
    assert get_scores(result) == [[0, 0]] * ROW_COUNT  # every row is a tie
    assert result.counts["pairs_unparsed"] == REQUEST_COUNT


@both_protocols
def test_the_requests_of_an_image_are_consecutive_and_hold_its_exact_pixels(protocol, run, server, split):
    run(protocol, concurrency=1)
    actual = [next(group).image.tobytes() for _, group in groupby(server.questions, lambda item: item.image_url)]
    assert sorted(actual) == sorted({row.images[0].open().tobytes() for row in split.rows})


def test_settings_change_the_request(run, server):
    run(question="Is it {} ?", max_image_side=20, extra_body='{"temperature": null, "top_logprobs": 5}')
    assert server.bodies[0] == {"model": "mock", "max_completion_tokens": 1, "logprobs": True, "top_logprobs": 5}
    assert server.questions[0].image.size == (20, 15)
    assert server.questions[0].text.startswith("Is it a dog")


def test_concurrency_is_reached_and_never_exceeded(run, server):
    barrier = threading.Barrier(4, timeout=TIMEOUT_SECONDS)
    slots = threading.Semaphore(4)

    def answer(question):
        if not slots.acquire(blocking=False):
            return make_error(400)
        barrier.wait()
        slots.release()
        return answer_correctly(question)

    server.answer = answer
    assert run(concurrency=4).metrics["accuracy"].value == 1


def test_a_slow_request_delays_no_other(run, server):
    has_all_requests = threading.Event()

    def answer(question):
        if len(server.questions) == REQUEST_COUNT:
            has_all_requests.set()
        if question == server.questions[0] and not has_all_requests.wait(TIMEOUT_SECONDS):
            return make_error(400)
        return answer_correctly(question)

    server.answer = answer
    assert run(concurrency=2).metrics["accuracy"].value == 1


@both_protocols
def test_a_new_key_concurrency_timeout_or_library_repeats_no_request(protocol, run, server, monkeypatch):
    expected = run(protocol)
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    monkeypatch.setattr(cache_keys, "get_project_digest", lambda: "another")
    monkeypatch.setattr(cache_keys, "MODEL_LIBRARIES", ())
    actual = run(protocol, concurrency=3, timeout=9, max_retries=0, base_url=f"{server.url}/v1/")
    assert len(server.questions) == REQUEST_COUNT
    assert (get_scores(actual), actual.adapter) == (get_scores(expected), expected.adapter)
    assert actual.run.tokens == expected.run.tokens


def test_each_setting_that_changes_an_answer_misses_the_cache(run, server):
    changes = [{}, {"model": "other"}, {"question": "{} ?"}, {"extra_body": '{"seed": 1}'}, {"max_image_side": 9}]
    changes += [{"base_url": f"{server.url}/v2"}, {"revision": "1"}, {"revision": "2"}]
    for settings in changes:
        run(**settings)
    assert len(server.questions) == len(changes) * REQUEST_COUNT
    run(revision="2", base_url=f"{server.url}/v3")
    assert len(server.questions) == len(changes) * REQUEST_COUNT


def refuse_some_colours(question):
    """Refuse a question about red in the reply, and one about blue with an error status."""
    if " red " in question.text:
        return make_completion(None, refusal="I cannot help with that.")
    if " blue " in question.text:
        return make_error(400, code="content_filter")
    return answer_correctly(question)


@both_protocols
def test_retried_errors_and_timeouts_change_no_result(protocol, run, server):
    server.answer = refuse_some_colours
    expected = run(protocol, cache=False)
    server.questions.clear()
    attempts = Counter()
    is_finished = threading.Event()

    def answer(question):
        attempts[question] += 1
        if attempts[question] <= 2:
            return make_error(429 if attempts[question] == 1 else 500)
        if attempts[question] == 3 and question == server.questions[0]:
            is_finished.wait(TIMEOUT_SECONDS)
            return None
        return refuse_some_colours(question)

    server.answer = answer
    actual = run(protocol, timeout=2)
    is_finished.set()
    assert (get_scores(actual), actual.counts) == (get_scores(expected), expected.counts)
    assert actual.run.tokens == expected.run.tokens
    assert sum(count for name, count in actual.counts.items() if name.endswith("refused")) > 0
    assert sorted(attempts.values()) == [3] * (REQUEST_COUNT - 1) + [4]
    run(protocol)  # refusals are cached too
    assert attempts.total() == 3 * REQUEST_COUNT + 1


@both_protocols
def test_a_failed_run_keeps_every_answer(protocol, run, server):
    answered = []

    def answer(question):
        if question in server.questions[9:10]:
            return make_error(500)
        answered.append(question)
        return answer_correctly(question)

    server.answer = answer
    with pytest.raises(ServerError, match="500"):
        run(protocol, concurrency=4, max_retries=1)
    server.questions.clear()
    server.answer = answer_correctly
    assert run(protocol).metrics["accuracy"].value == 1
    assert len(answered + server.questions) == len({*answered, *server.questions}) == REQUEST_COUNT


# It sends itself SIGKILL once 10 answers are on disk while the other requests are in flight.
KILLED_RUN = """
import os, signal, sys
from benchmarks import evaluate
from benchmarks.execution.disk_cache import DiskCache

flush, answer_count = DiskCache._flush, 0

def flush_and_count(self):
    global answer_count
    answer_count += sum(map(len, self._buffer.values()))
    flush(self)
    if answer_count == 10:
        os.kill(os.getpid(), signal.SIGKILL)

DiskCache._flush = flush_and_count
evaluate("openai", sys.argv[1], protocol=sys.argv[2], settings={"base_url": sys.argv[3], "model": "mock"})
"""


@both_protocols
def test_a_killed_run_repeats_no_answered_request(protocol, server, tmp_path):
    dataset = write_toy_dataset(tmp_path, TaskType.CHOOSE_CAPTION, ROW_COUNT)
    is_killed = threading.Event()

    def answer(question):
        if question not in server.questions[:10]:
            is_killed.wait(TIMEOUT_SECONDS)
        return answer_correctly(question)

    server.answer = answer
    command = [sys.executable, "-c", KILLED_RUN, dataset, protocol, server.settings["base_url"]]
    process = subprocess.run(command, timeout=TIMEOUT_SECONDS)
    is_killed.set()
    assert process.returncode == -9
    result = evaluate("openai", dataset, settings=server.settings, protocol=protocol)
    assert result.metrics["accuracy"].value == 1
    assert sum(result.run.computed.values()) == REQUEST_COUNT - 10
    assert [server.questions.count(question) for question in server.questions[:10]] == [1] * 10


@pytest.mark.parametrize("response", [make_completion("Yes"), make_error(400, "'logprobs' is not supported")])
def test_a_server_without_log_probabilities_points_to_multiple_choice(response, run, server):
    server.answer = lambda question: response
    with pytest.raises((UnsupportedError, ServerError), match="--protocol multiple-choice"):
        run(concurrency=2)
    assert len(server.questions) <= 2


def test_the_key_is_sent_but_neither_stored_nor_logged(run, server, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    run(cache=tmp_path / "cache").save(tmp_path / "results")
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {API_KEY}"}
    contents = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(API_KEY.encode() in content for content in [*contents, caplog.text.encode()])


@pytest.mark.parametrize("status", [200, 400, 401, 403, 404, 413, 429, 500])
def test_an_error_that_quotes_the_key_is_redacted(status, run, server):
    server.answer = lambda question: make_error(status, f"The key {API_KEY} is invalid.")
    with pytest.raises(ServerError, match=server.url) as caught:
        run(max_retries=0)
    assert API_KEY not in "".join(traceback.format_exception(caught.value))


def test_no_request_follows_a_redirect_or_goes_to_a_proxy(run, server, monkeypatch):
    with run_chat_server(answer_correctly) as other:
        monkeypatch.setenv("HTTP_PROXY", other.url)
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        server.answer = lambda question: (307, b"", {"Location": f"{other.url}/v1/chat/completions"})
        with pytest.raises(ServerError, match="307"):
            run()
    assert other.requests == []


def test_a_server_needs_no_key(run, server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", API_KEY)
    run()
    assert API_KEY not in str(server.headers[0])


def test_a_closed_connection_names_the_server(run, server):
    server.answer = lambda question: None
    with pytest.raises(ServerError, match=server.url):
        run(max_retries=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": ""},
        {"base_url": "127.0.0.1:1/v1"},
        {"base_url": f"http://user:{API_KEY}@127.0.0.1:1/v1"},
        {"base_url": f"http://127.0.0.1:1/v1?code={API_KEY}"},
        {"concurrency": 0},
        {"timeout": 0},
        {"question": "Is it?"},
        {"extra_body": "[]"},
    ],
)
def test_an_invalid_setting_is_named(settings, run):
    with pytest.raises(InvalidArgumentError, match=next(iter(settings))) as caught:
        run(**settings)
    assert API_KEY not in str(caught.value)
