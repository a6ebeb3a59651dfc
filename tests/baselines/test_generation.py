"""`vqascore` under the multiple-choice protocol, against transformers' `generate`."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from baselines.adapters.vqascore import VqaScore
from baselines.generative import vision_language
from baselines.generative.prompts import format_multiple_choice
from benchmarks import evaluate
from datasets_build.schema import Caption
from datasets_build.schema.manifest import TaskType
from tests.tiny_generative import save_tiny_vision_language
from tests.toy_data import make_toy_split

IMAGES = [
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)) for size in [(40, 40), (24, 56)]
]
OPTIONS = [["a red dog", "a mat"], ["the mat", "a dog", "a red dog on a mat"], ["a mat", "a red dog"]]
QUESTIONS = [format_multiple_choice(texts) for texts in OPTIONS]
TOKEN_COUNT = 6


def generate_expected_replies(backbone, image):
    """Return the greedy reply to each of `QUESTIONS` about `image`, by transformers' documented calls."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(backbone[3:])
    processor = transformers.AutoProcessor.from_pretrained(backbone[3:])
    processor.image_processor.do_image_splitting = False
    replies = []
    for question in QUESTIONS:
        message = {"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": question}]}
        inputs = processor.apply_chat_template(
            [message], add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=TOKEN_COUNT)
        replies.append(processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
    return replies


def generate_replies(model):
    """Return the replies of `model` to all `QUESTIONS` about each of `IMAGES`, from one call."""
    images = [image for image in map(model.preprocess, IMAGES) for _ in QUESTIONS]
    return model.generate_replies(images, QUESTIONS * len(IMAGES), TOKEN_COUNT)


def assert_replies_equal_generate(backbone):
    """Assert that the model of `backbone` replies as `generate` does, and return that model."""
    model = VqaScore(backbone)._model
    assert generate_replies(model) == [
        reply for image in IMAGES for reply in generate_expected_replies(backbone, image)
    ]
    return model


@pytest.mark.parametrize("model_type", ["idefics3", "llava", "qwen2_vl", "gemma3"])
def test_replies_equal_generate_with_one_vision_pass(tmp_path, model_type):
    model = assert_replies_equal_generate(save_tiny_vision_language(model_type, tmp_path))
    calls = []
    first = next(module for module in model.model.modules() if isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d))
    with first.register_forward_hook(lambda *_: calls.append(1)):
        generate_replies(model)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("model_type", "options"), [("llava", {"image_last": True}), ("gemma3", {"sliding_window": 8})]
)
def test_replies_equal_generate_without_the_fast_path(tmp_path, model_type, options):
    assert_replies_equal_generate(save_tiny_vision_language(model_type, tmp_path, **options))


def test_replies_equal_generate_across_several_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(vision_language, "GENERATION_TOKEN_COUNT", 500)  # two prompts
    assert_replies_equal_generate(save_tiny_vision_language("qwen2_vl", tmp_path))


def test_saved_penalty_and_stop_tokens_apply_and_sampling_does_not(tmp_path):
    backbone = save_tiny_vision_language("llava", tmp_path)
    stop_tokens = [1, *range(11, 90)]  # enough that the replies in a batch end at different steps
    transformers.GenerationConfig(
        do_sample=True, temperature=5.0, repetition_penalty=3.0, eos_token_id=stop_tokens, pad_token_id=1
    ).save_pretrained(tmp_path)
    assert_replies_equal_generate(backbone)


def test_choices_follow_the_replies(tmp_path, monkeypatch):
    adapter = VqaScore(save_tiny_vision_language("llava", tmp_path))
    options = [[Caption(text) for text in texts] for texts in [*OPTIONS, ["a dog " * 600, "a mat"]]]
    generate = Mock(return_value=[" B.", "Answer: C", "A man is", "a mat"])
    monkeypatch.setattr(adapter._model, "generate_replies", generate)
    output = adapter.choose_captions(IMAGES * 2, options)
    assert output.values.tolist() == [1, 2, -1, 1]
    assert list(output.flags["unparsed"]) == [False, False, True, False]
    assert list(output.flags["truncated"]) == [False, False, False, True]
    images, questions, _ = generate.call_args.args
    assert images[:2] == images[2:]
    assert questions[:3] == QUESTIONS


def test_a_run_counts_the_replies_of_a_random_model_as_unparsed_and_wrong(tmp_path):
    backbone = save_tiny_vision_language("llava", tmp_path / "model")
    split = make_toy_split(tmp_path, TaskType.CHOOSE_CAPTION, 2)
    result = evaluate("vqascore", split, backbone=backbone, protocol="multiple-choice")
    assert result.counts["questions_unparsed"] == result.counts["questions"] > 0
    assert result.metrics["accuracy"].value == 0
