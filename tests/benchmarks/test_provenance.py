"""A result records the adapter and the command that were run."""

import shlex

import pytest

from benchmarks import Description, evaluate
from benchmarks.provenance import build_run_arguments, format_run_command
from tests.toy_data import ColourEncoder, make_toy_split


@pytest.mark.parametrize(
    ("name", "value", "is_redacted"),
    [
        ("pool_token", "cls", False),
        ("pad_token", "<|endoftext|>", False),
        ("output_key", "last_hidden_state", False),
        ("use_cls_token", True, False),
        ("api_key", "sesame", True),
        ("HF_TOKEN", "abc", True),
        ("db_password", 1234, True),
        ("wandb_key", "0123456789abcdef" * 2, True),
        ("service_token", "hf_AbCdEfGhIjKlMnOpQrStUvWx", True),
    ],
)
def test_only_credentials_are_redacted(name, value, is_redacted):
    assert build_run_arguments("a", {name: value}, {})[-1] == f"{name}={'<hidden>' if is_redacted else value}"


def test_the_repeat_command_quotes_a_users_text():
    arguments = build_run_arguments("a", {"prompt": "$(ls) {}"}, {"template": ["x {}", "y {}"], "by": None})
    assert shlex.split(format_run_command(arguments)) == [
        *("conceptbench", "run", "--adapter", "a", "--set", "prompt=$(ls) {}"),
        *("--template", "x {}", "--template", "y {}"),
    ]


def test_a_name_the_settings_of_an_object_and_its_training_images_are_recorded(tmp_path):
    split = make_toy_split(tmp_path)
    adapter = ColourEncoder(2.0)
    adapter.describe = lambda: Description(trained_on=("coco",), seen=[split.images[0].digest])
    result = evaluate(adapter, split, name="epoch 3")
    assert (result.label, result.adapter.config) == ("epoch 3", {"blur": 2.0})
    assert (result.adapter.trained_on, result.adapter.pictures_seen) == (("coco",), 1)
