"""Scores and choices from the reply formats that OpenAI and vLLM document. Expected values are worked by hand."""

import json
import math
import random

import pytest
from openai.types.chat import ChatCompletion

from baselines.adapters.openai.replies import Reply, read_choice, read_log_odds
from datasets_build.utils.errors import UnsupportedError
from tests.chat_server import make_completion


def read_probabilities(probabilities):
    return read_log_odds(Reply.model_validate_json(make_completion("", probabilities)))


@pytest.mark.parametrize(
    ("probabilities", "expected_odds", "expected_flag"),
    [
        ({"Yes": 0.6, "No": 0.3, "Maybe": 0.1}, 2, None),
        ({"Yes": 0.4, " yes": 0.2, "No": 0.1, "▁NO": 0.05, "ĠYes": 0.2, "no.": 0.05}, 4, None),
        ({"No": 0.5, "Not": 0.3, "Yesterday": 0.1, "yes": 0.1}, 0.2, None),
        ({"Yes": 0.9, "The": 0.05, "It": 0.01}, 90, "bounded"),
        ({"No": 0.9, "The": 0.05, "It": 0.01}, 1 / 90, "bounded"),
        ({"<think>": 0.7, "Yes": 0.2, "No": 0.1}, 2, "indirect"),
        ({"A": 0.9, "B": 0.1}, 1, "unparsed"),
    ],
)
def test_log_odds_sum_spellings_and_bound_a_missing_word(probabilities, expected_odds, expected_flag):
    answer = read_probabilities(probabilities)
    assert (answer.value, answer.flag) == (pytest.approx(math.log(expected_odds)), expected_flag)


def test_swapping_yes_and_no_negates_the_score_in_any_order():
    generator = random.Random(0)
    opposites = {"Yes": "No", "No": "Yes", " yes": " no", " no": " yes", "The": "The", "It": "It"}
    for _ in range(100):
        probabilities = {token: generator.random() / 6 for token in generator.sample(list(opposites), 3)}
        swapped = {opposites[token]: value for token, value in reversed(probabilities.items())}
        assert read_probabilities(swapped).value == pytest.approx(-read_probabilities(probabilities).value)


@pytest.mark.parametrize("vllm_fields", [{}, {"stop_reason": None, "token_ids": None}])
def test_a_reply_in_the_official_schema_is_read(vllm_fields):
    candidates = [
        {"token": "Yes", "logprob": -0.25, "bytes": [89, 101, 115]},
        {"token": "No", "logprob": -9999.0, "bytes": None},
    ]
    choice = {
        "index": 0,
        "finish_reason": "length",
        "message": {"role": "assistant", "content": "Yes", "refusal": None, "tool_calls": []},
        "logprobs": {"content": [{**candidates[0], "top_logprobs": candidates}], "refusal": None},
    }
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "prompt_tokens_details": None}
    header = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "m"}
    completion = ChatCompletion.model_validate({**header, "choices": [choice | vllm_fields], "usage": usage})
    answer = read_log_odds(Reply.model_validate_json(completion.to_json()))
    assert answer == (99.75, None, {"prompt": 9, "completion": 1})


@pytest.mark.parametrize("logprobs", [None, {"content": None}, {"content": []}, {"content": [{"top_logprobs": []}]}])
def test_a_reply_without_log_probabilities_points_to_multiple_choice(logprobs):
    reply = Reply.model_validate_json(json.dumps({"choices": [{"message": {"content": "Yes"}, "logprobs": logprobs}]}))
    with pytest.raises(UnsupportedError, match="--protocol multiple-choice"):
        read_log_odds(reply)


@pytest.mark.parametrize(
    ("body", "expected_flag"),
    [
        (make_completion(None, refusal="I cannot help."), "refused"),
        (make_completion("A", finish_reason="content_filter"), "refused"),
        (make_completion(""), "unparsed"),
        (make_completion(None), "unparsed"),
    ],
)
def test_a_refused_or_empty_reply_is_no_answer(body, expected_flag):
    reply = Reply.model_validate_json(body)
    assert read_log_odds(reply)[:2] == (0, expected_flag)
    assert read_choice(reply, ["a dog", "a cat"])[:2] == (-1, expected_flag)
