"""A mock OpenAI-compatible server on loopback, and mock models that answer questions about the toy datasets."""

import base64
import io
import json
import math
import re
import threading
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image

from tests.loopback import run_server
from tests.toy_data import COLOURS

PROMPT_TOKENS, COMPLETION_TOKENS = 90, 1


class Question(NamedTuple):
    image_url: str
    text: str

    @property
    def image(self):
        return Image.open(io.BytesIO(base64.b64decode(self.image_url.partition(",")[2])))


def make_completion(text, probabilities=None, refusal=None, finish_reason="stop"):
    """Return the body of a chat completion. `probabilities` maps the candidates for its first token to theirs."""
    logprobs = None
    if probabilities:
        candidates = [{"token": token, "logprob": math.log(value)} for token, value in probabilities.items()]
        logprobs = {"content": [{**candidates[0], "top_logprobs": candidates}]}
    message = {"role": "assistant", "content": text, "refusal": refusal}
    choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish_reason}
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": COMPLETION_TOKENS}
    return json.dumps({"object": "chat.completion", "choices": [choice], "usage": usage}).encode()


def make_error(status, message="failed", code=None):
    """Return an error response that asks the client to retry, if it does, after a millisecond."""
    return status, json.dumps({"error": {"message": message, "code": code}}).encode(), {"retry-after-ms": 1}


def answer_correctly(question):
    """Answer from the colour of the image, under either protocol."""
    mean_pixel = np.asarray(question.image).mean(axis=(0, 1))
    colour = min(COLOURS, key=lambda name: np.abs(mean_pixel - COLOURS[name]).sum())
    if option := re.search(rf"^([A-Z])\. .* {colour} ", question.text, re.MULTILINE):
        return make_completion(option[1])
    if f" {colour} " in question.text:
        return make_completion("Yes", {"Yes": 0.8, "No": 0.1})
    return make_completion("No", {"No": 0.8, "Yes": 0.1})


def answer_a(question):
    """Answer "A" to every question."""
    return make_completion("A", {"A": 0.9, "B": 0.1})


@contextmanager
def run_chat_server(answer):
    """Yield a server that replies with `answer(question)`, and logs its `questions`, `bodies` and `headers`."""
    lock = threading.Lock()

    def respond(request):
        body = json.loads(request.body)
        image_part, text_part = body.pop("messages")[0]["content"]
        question = Question(image_part["image_url"]["url"], text_part["text"])
        with lock:
            server.questions.append(question)
            server.bodies.append(body)
            server.headers.append(request.headers)
        return server.answer(question)

    with run_server(respond) as server:
        server.answer = answer
        server.questions, server.bodies, server.headers = [], [], []
        server.settings = {"base_url": f"{server.url}/v1", "model": "mock"}
        yield server
