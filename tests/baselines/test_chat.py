"""The prompt and the tiles that `vqascore` gives a model, against hand-written values."""

import json

import pytest
import transformers
from PIL import Image
from tokenizers import processors

from baselines.generative.chat import Chat, Exchange, InputMismatchError
from tests.tiny_generative import SQUARE, create_chat_template, create_tiny_tokenizer

IMAGE = Image.new("RGB", (1200, 400))


def create_llava_processor(template, tokenizer=None):
    image_processor = transformers.CLIPImageProcessor(**SQUARE, do_center_crop=False)
    return transformers.LlavaProcessor(
        image_processor, tokenizer or create_tiny_tokenizer(), patch_size=32, chat_template=template
    )


def create_template(finished_turn, generation_prompt):
    """Return a template with these texts before a finished answer and at the end of the generation prompt."""
    return (
        "<s><image>{{ messages[0].content[1].text }}"
        "{% if messages[1] %}{{ " + json.dumps(finished_turn) + " }}{{ messages[1].content[0].text }}{% endif %}"
        "{% if add_generation_prompt %}{{ " + json.dumps(generation_prompt) + " }}{% endif %}"
    )


def decode_exchange(processor):
    """Return the text that the model is conditioned on, and the text that is scored."""
    chat, exchange = Chat(processor, tiles=False), Exchange("Q?", "Yes")
    token_ids = chat.build_inputs(IMAGE, exchange)["input_ids"][0].tolist()
    scored_ids = list(chat.build_continuations([exchange])[0].scored_tokens)
    assert token_ids[-len(scored_ids) :] == scored_ids
    return processor.decode(token_ids[: -len(scored_ids)]).removeprefix("<s><image>Q?"), processor.decode(scored_ids)


@pytest.mark.parametrize(
    ("finished_turn", "generation_prompt", "context", "answer"),
    [
        ("A: ", "A:", "A:", " Yes"),
        ("A:\n", "A:", "A:\n", "Yes"),
        ("A \n", "A\n", "A\n", "Yes"),
        ("A\n", "A\n<|channel>thought\n<channel|>", "A\n<|channel>thought\n<channel|>", "Yes"),
        ("A\n<think>\n\n</think>\n\n", "A\n", "A\n", "Yes"),
        ("A\n<think></think>", "A\n<think>", "A\n<think></think>", "Yes"),
        ("A\n", "A\n<think>\n", "A\n<think>\n\n</think>\n\n", "Yes"),
        ("A: ", "", "A:", " Yes"),
    ],
)
def test_the_answer_follows_the_generation_prompt(finished_turn, generation_prompt, context, answer):
    processor = create_llava_processor(create_template(finished_turn, generation_prompt))
    assert decode_exchange(processor) == (context, answer)


def test_thinking_is_switched_off_if_the_template_has_a_switch():
    template = create_template("A\n", "A\n") + "{% if add_generation_prompt and enable_thinking is false %}/no\n"
    assert decode_exchange(create_llava_processor(template + "{% endif %}")) == ("A\n/no\n", "Yes")


def test_a_tokenizer_that_appends_an_end_token_is_refused():
    tokenizer = create_tiny_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <end_of_utterance>", special_tokens=[("<end_of_utterance>", 1)]
    )
    with pytest.raises(InputMismatchError, match="add_eos_token"):
        Chat(create_llava_processor(create_chat_template("<image>").removeprefix("<s>"), tokenizer), tiles=False)


def create_tiling_processor(model_type):
    if model_type == "gemma3":  # passes do_pan_and_scan=False in each call
        tokens = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>"}
        tokenizer = create_tiny_tokenizer(extra_special_tokens=tokens)
        image_processor = transformers.Gemma3ImageProcessor(**SQUARE)
        return transformers.Gemma3Processor(
            image_processor, tokenizer, create_chat_template("<boi>"), image_seq_length=1
        )
    if model_type == "internvl":  # passes crop_to_patches=True in each call
        tokens = {"start_image_token": "<boi>", "end_image_token": "<eoi>", "context_image_token": "<image>"}
        tokenizer = create_tiny_tokenizer(extra_special_tokens=tokens | {"video_token": "<|video_pad|>"})
        image_processor = transformers.GotOcr2ImageProcessor(**SQUARE)
        video_processor = transformers.InternVLVideoProcessor()
        return transformers.InternVLProcessor(
            image_processor, tokenizer, video_processor, 1, create_chat_template("<image>")
        )
    image_processor = transformers.LlavaNextImageProcessor(  # has no switch
        size={"shortest_edge": 32}, crop_size=32, image_grid_pinpoints=[[32, 64]]
    )
    return transformers.LlavaNextProcessor(
        image_processor, create_tiny_tokenizer(), patch_size=16, chat_template=create_chat_template("<image>")
    )


@pytest.mark.parametrize("tiles", [False, True])
@pytest.mark.parametrize("model_type", ["gemma3", "internvl", "llava_next"])
def test_the_tiling_switch_reaches_the_processors_call(model_type, tiles):
    chat = Chat(create_tiling_processor(model_type), tiles)
    tile_count = chat.build_inputs(IMAGE, Exchange("Q?", "Yes"))["pixel_values"].numel() // (3 * 32 * 32)
    assert chat.is_tiled == (tile_count > 1) == (tiles or model_type == "llava_next")
