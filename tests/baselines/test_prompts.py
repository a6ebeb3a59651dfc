"""The multiple-choice question, and the parser of its replies."""

import random
from string import ascii_uppercase

import pytest

from baselines.generative.prompts import format_multiple_choice, parse_choice
from datasets_build.utils.errors import LimitExceededError

TEXTS = ["A man is chasing a dog.", "A dog is chasing a man.", "A cat sleeps."]
REPLY_FORMATS = [
    *("{upper}", " {upper}.", "({lower})", "{upper})", "[{upper}]", "**{upper}**", "{lower}\n", "Answer: {upper}"),
    *("The correct answer is ({upper}).", "**Answer:** Option {upper}", "{upper}. {text}", "{text}", '"{text}"'),
    *("Answer: {text}", "<think>A or B?</think>\n{upper}", "{upper}\n\nA dog is visible, I think."),
]


def test_question_lists_each_option_on_one_line():
    assert format_multiple_choice([" a dog\nB. runs ", "a {} cat"]) == (
        "Which caption best describes the image?\nA. a dog B. runs\nB. a {} cat\n"
        "Answer with the option's letter from the given choices directly."
    )


def test_more_options_than_letters_are_rejected():
    with pytest.raises(LimitExceededError, match="27"):
        format_multiple_choice(["a dog"] * 27)


@pytest.mark.parametrize(
    "reply",
    [
        *("", "A man is", "A dog is in the image.", "a man", "Answer: A man is running", "D", "I cannot help."),
        *("A or B", "A, B", "A. or B.", "(a) and (b)", "B. or A", "AB", "Both", "Not A", "<think>A.", "a.m. light"),
        *("A. A dog is chasing a man.", "A. A man is chasing a dog.\nB. A dog is chasing a man."),
    ],
)
def test_reply_without_exactly_one_option_is_unparsed(reply):
    assert parse_choice(reply, TEXTS) is None


@pytest.mark.parametrize(
    ("reply", "texts", "expected"),
    [
        ("a dog is chasing a man", TEXTS, 1),
        ("B. A dog is", TEXTS, 1),
        ("A", ["B", "A"], 0),
        ("A. Lincoln speaks", ["a dog", "A. Lincoln speaks"], 1),
        ("A. vitamin B and", ["vitamin B and water", "water"], 0),
        ("the answer is on a board", ["a dog", "The answer is on a board."], 1),
        ("a dog", ["a dog", "A dog."], None),
        ("B. a dog", ["a dog", "A dog."], 1),
    ],
)
def test_option_text_is_distinguished_from_a_label(reply, texts, expected):
    assert parse_choice(reply, texts) == expected


def test_every_reply_format_selects_its_option_and_a_partial_caption_selects_none():
    generator = random.Random(0)
    words = ["man", "dog", "is", "a", "B", "chasing", "answer", "été", "(c)"]
    for _ in range(200):
        option_count = generator.randint(2, 26)
        texts = [f"A {' '.join(generator.choices(words, k=4))} {index}." for index in range(option_count)]
        index = generator.randrange(option_count)
        fields = {"upper": ascii_uppercase[index], "lower": ascii_uppercase[index].lower(), "text": texts[index]}
        for reply_format in REPLY_FORMATS:
            assert parse_choice(reply_format.format(**fields), texts) == index, (reply_format, fields)
        assert parse_choice(texts[index].rpartition(" ")[0], texts) is None
