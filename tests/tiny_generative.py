"""Tiny generative and matching models with random weights, saved with their processors. For tests only."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 32, "patch_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}
CONTROL_TOKENS = [
    *("<s>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>", "<boi>", "<eoi>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
]
IMAGE_TAGS = {"qwen2_vl": "<|vision_start|><|image_pad|><|vision_end|>", "gemma3": "<boi>"}


def create_tiny_tokenizer(tokenizer_class=transformers.PreTrainedTokenizerFast, **options):
    """Train a byte-level BPE tokenizer in which " Yes" is one token and " No" is several."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=CONTROL_TOKENS, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    bpe.train_from_iterator(["Does this figure show a red dog? Please answer yes or no. Yes user assistant"], trainer)
    special_tokens = {"bos_token": "<s>", "eos_token": "<end_of_utterance>", "pad_token": "<end_of_utterance>"}
    return tokenizer_class(tokenizer_object=bpe, **special_tokens, **options)


def create_chat_template(image_tag, image_last=False):
    """Return a chat template that renders an image as `image_tag`, after the text if `image_last`."""
    part_filter = "|reverse" if image_last else ""
    return (
        "<s>{% for m in messages %}{{ m.role }}: {% for part in m.content" + part_filter + " %}"
        "{% if part.type == 'image' %}" + image_tag + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}<end_of_utterance>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
    )


def save_tiny_vision_language(model_type, directory, image_last=False, **text_options):
    """Save an "idefics3", "llava", "qwen2_vl" or "gemma3" model to `directory`, and return its backbone spec."""
    extra_tokens = (
        {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<image>"} if model_type == "gemma3" else {}
    )
    qwen_options = (
        {"tokenizer_class": transformers.Qwen2TokenizerFast, "unk_token": None} if model_type == "qwen2_vl" else {}
    )
    tokenizer = create_tiny_tokenizer(extra_special_tokens=extra_tokens, **qwen_options)
    get_token_id = tokenizer.convert_tokens_to_ids
    text_config = TOWER | {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "pad_token_id": 1} | text_options
    text_config |= {"bos_token_id": 0, "eos_token_id": 1}
    processor_options = {
        "tokenizer": tokenizer,
        "chat_template": create_chat_template(IMAGE_TAGS.get(model_type, "<image>"), image_last),
    }
    if model_type == "idefics3":
        config = transformers.Idefics3Config(
            vision_config=VISION, text_config=text_config, image_token_id=2, pad_token_id=1
        )
        image_processor = transformers.Idefics3ImageProcessor(
            size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
        )
        processor = transformers.Idefics3Processor(image_processor, image_seq_len=4, **processor_options)
    elif model_type == "llava":
        config = transformers.LlavaConfig(vision_config=VISION, text_config=text_config, image_token_index=2)
        image_processor = transformers.CLIPImageProcessor(**SQUARE, do_center_crop=False)
        patches = {"patch_size": 8, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
        processor = transformers.LlavaProcessor(image_processor, **patches, **processor_options)
    elif model_type == "gemma3":
        tags = {
            "image_token_index": 2,
            "boi_token_index": get_token_id("<boi>"),
            "eoi_token_index": get_token_id("<eoi>"),
        }
        text_config |= {"head_dim": 16}
        config = transformers.Gemma3Config(vision_config=VISION, text_config=text_config, mm_tokens_per_image=4, **tags)
        processor = transformers.Gemma3Processor(
            transformers.Gemma3ImageProcessor(**SQUARE), image_seq_length=4, **processor_options
        )
    else:
        config = transformers.Qwen2VLConfig(
            vision_config={"depth": 2, "embed_dim": 32, "hidden_size": 32, "num_heads": 2, "patch_size": 4},
            text_config=text_config | {"rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}},
            image_token_id=get_token_id("<|image_pad|>"),
            video_token_id=get_token_id("<|video_pad|>"),
            vision_start_token_id=get_token_id("<|vision_start|>"),
            vision_end_token_id=get_token_id("<|vision_end|>"),
        )
        image_processor = transformers.Qwen2VLImageProcessor(
            patch_size=4, size={"shortest_edge": 256, "longest_edge": 2048}
        )
        processor = transformers.Qwen2VLProcessor(
            image_processor, video_processor=transformers.Qwen2VLVideoProcessor(), **processor_options
        )
    return _randomize_and_save(transformers.AutoModelForImageTextToText.from_config(config), processor, directory)


def save_tiny_gpt2(directory):
    """Save a GPT-2 model to `directory`, and return its backbone spec."""
    tokenizer = create_tiny_tokenizer()
    sizes = {"vocab_size": len(tokenizer), "n_positions": 64, "n_embd": 32, "n_layer": 2, "n_head": 2}
    return _randomize_and_save(
        transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=1)),
        tokenizer,
        directory,
    )


def save_tiny_blip(directory):
    """Save a BLIP matching model to `directory`, and return its backbone spec."""
    letters = [chr(code) for code in range(33, 127)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    Path(directory).mkdir(parents=True, exist_ok=True)
    Path(directory, "vocab.txt").write_text("\n".join(tokens))
    tokenizer = transformers.BertTokenizerFast.from_pretrained(directory)
    text_config = TOWER | {
        "vocab_size": len(tokens),
        "max_position_embeddings": 64,
        "bos_token_id": 2,
        "sep_token_id": 3,
    }
    model = transformers.BlipForImageTextRetrieval(
        transformers.BlipConfig(text_config=text_config, vision_config=VISION)
    )
    return _randomize_and_save(
        model, transformers.BlipProcessor(transformers.BlipImageProcessor(**SQUARE), tokenizer), directory
    )


def _randomize_and_save(model, processor, directory):
    """Give `model` large random weights, save it with `processor` to `directory`, and return its backbone spec.

    The default initialisation is so small that attention is uniform, which would hide a wrong position or mask.
    """
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            noise = 0.2 * torch.randn(parameter.shape, generator=generator)
            parameter.copy_(noise if parameter.dim() > 1 else parameter.round() + noise)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return f"hf:{directory}"
