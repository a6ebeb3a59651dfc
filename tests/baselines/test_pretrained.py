"""Directories of transformers models, in the layouts that libraries save."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save, save_file
from tokenizers import Tokenizer, models

from baselines import from_transformers
from baselines.adapters.clip import Clip
from baselines.backbones import kernels
from baselines.backbones.pretrained import RemoteCodeError
from datasets_build.utils.errors import (
    InvalidFileError,
    NotFoundError,
    UnsupportedError,
)
from datasets_build.utils.hashing import hash_file, hash_json
from tests.embedding import TEXTS, create_edge_case_images, embed_with_adapter
from tests.tiny_models import save_tiny_transformers_model


def load_model_and_processor(directory):
    return transformers.AutoModel.from_pretrained(directory), transformers.AutoProcessor.from_pretrained(directory)


def remove_tokenizer(directory):
    for pattern in ("*token*", "vocab.json", "merges.txt"):
        for file in directory.glob(pattern):
            file.unlink()


def assert_embeds_like(adapter, model, processor, texts=TEXTS):
    """Assert that `adapter` gives the normalised embeddings of the forward pass of `model`."""
    images = create_edge_case_images()
    inputs = processor(text=texts, images=images, padding="max_length", truncation=True, return_tensors="pt")
    with torch.no_grad():
        output = model.eval()(**inputs)
    actual = [torch.nn.functional.normalize(part) for part in embed_with_adapter(adapter, images)]
    torch.testing.assert_close(actual, [output.image_embeds, output.text_embeds], atol=1e-5, rtol=1e-4)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def base(tmp_path):
    return save_tiny_transformers_model("clip", tmp_path / "base")


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("model_type", ["clip", "siglip"])
def test_models_match_the_library_and_are_independent_of_the_batch(model_type, onednn, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "is_onednn_faster", lambda: onednn and torch.backends.mkldnn.is_available())
    model, processor = load_model_and_processor(save_tiny_transformers_model(model_type, tmp_path))
    for adapter in (Clip(f"hf:{tmp_path}"), from_transformers(model, processor)):
        assert_embeds_like(adapter, model, processor)
        unbatched, in_batch = (
            embed_with_adapter(adapter, create_edge_case_images(1), texts)[1][0] for texts in (TEXTS[:1], TEXTS)
        )
        torch.testing.assert_close(unbatched, in_batch, atol=1e-5, rtol=1e-4)
        assert adapter.towers.detect_truncation(TEXTS) == [False, False, False, True, False, False]
        assert adapter.towers.image_fast_path.is_enabled and adapter.towers.text_fast_path.is_enabled


@pytest.mark.parametrize("saved", [{"padding_side": "left"}, {"pad_token": None}, {"model_input_names": ["input_ids"]}])
def test_a_batch_equals_the_processors_call_on_each_caption_however_the_tokenizer_was_saved(saved, base):
    edit_json(base / "tokenizer_config.json", **saved)
    model, processor = load_model_and_processor(base)
    with torch.no_grad():
        inputs = (processor(text=[text], truncation=True, return_tensors="pt") for text in TEXTS)
        expected = torch.cat([model.get_text_features(**text_inputs).pooler_output for text_inputs in inputs])
    torch.testing.assert_close(
        embed_with_adapter(Clip(f"hf:{base}"), create_edge_case_images(1))[1], expected, atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("model_type", ["custom_clip", "clip"])
def test_a_model_with_remote_code_is_rejected_without_a_prompt(model_type, base, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: pytest.fail(prompt))
    auto_map = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    edit_json(base / "config.json", model_type=model_type, auto_map=auto_map)
    save_file(load_file(base / "model.safetensors") | {"head.weight": torch.ones(2)}, base / "model.safetensors")
    with pytest.raises(RemoteCodeError):
        Clip(f"hf:{base}").download()


def test_a_siglip_whose_class_was_changed_takes_the_reference_forward_pass(tmp_path, monkeypatch):
    model, processor = load_model_and_processor(save_tiny_transformers_model("siglip", tmp_path))
    layer = type(model.text_model.encoder.layers[0])
    original_forward = layer.forward
    monkeypatch.setattr(layer, "forward", lambda *args, **kwargs: original_forward(*args, **kwargs).flip(-1))
    assert_embeds_like(from_transformers(model, processor), model, processor)


def test_captions_are_lower_cased_where_the_tokenizers_config_says_so(tmp_path):
    directory = save_tiny_transformers_model("siglip", tmp_path)
    remove_tokenizer(directory)
    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *"▁adogAD"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    letters = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    transformers.GemmaTokenizerFast(tokenizer_object=letters, padding_side="right").save_pretrained(directory)
    for lower in (False, True):
        edit_json(directory / "tokenizer_config.json", do_lower_case=lower)
        adapter = Clip(f"hf:{directory}")
        assert torch.equal(*embed_with_adapter(adapter, create_edge_case_images(1), ["A Dog", "a dog"])[1]) == lower
        assert adapter.describe().config.get("lower_case", False) == lower


def test_a_plain_directorys_hash_is_that_of_its_files_by_name(base):
    assert Clip(f"hf:{base}").describe().weights == hash_json({file.name: hash_file(file) for file in base.iterdir()})


def test_a_directory_with_missing_weights_is_rejected(base, tmp_path):
    shutil.copy(save_tiny_transformers_model("owlvit", tmp_path / "other") / "model.safetensors", base)
    with pytest.raises(InvalidFileError):
        Clip(f"hf:{base}").download()


def test_a_directory_without_a_tokenizer_is_rejected(base):
    remove_tokenizer(base)
    with pytest.raises(NotFoundError):
        Clip(f"hf:{base}").download()


def test_loaded_weights_do_not_change_with_their_file(base, tmp_path):
    copy = shutil.copytree(base, tmp_path / "copy")
    (base / "note.txt").write_text("so that no other test has loaded this model")
    adapter = Clip(f"hf:{base}")
    adapter.download()
    changed = {key: tensor + 1 for key, tensor in load_file(base / "model.safetensors").items()}
    with (base / "model.safetensors").open("r+b") as file:
        file.write(save(changed, {"format": "pt"}))
    assert_embeds_like(adapter, *load_model_and_processor(copy))


def save_lora_adapter(base, directory):
    """Save a random LoRA adapter on the model `base` to `directory`. Return the adapted model and its processor."""
    model, processor = load_model_and_processor(base)
    config = peft.LoraConfig(
        target_modules=["q_proj", "fc1"], init_lora_weights=False, modules_to_save=["text_projection"]
    )
    tuned = peft.get_peft_model(model, config)
    with torch.no_grad():
        for parameter in tuned.parameters():
            if parameter.requires_grad:
                parameter.add_(0.1 * torch.randn_like(parameter))
    tuned.save_pretrained(directory)
    return tuned, processor


@pytest.mark.parametrize("directory_name", ["base", "adapter"])
def test_a_peft_adapter_is_applied_in_its_bases_directory_or_a_separate_one(directory_name, base, tmp_path):
    plain = Clip(f"hf:{base}").describe()
    tuned, processor = save_lora_adapter(base, tmp_path / directory_name)
    adapter = Clip(f"hf:{tmp_path / directory_name}")
    assert_embeds_like(adapter, tuned, processor)
    assert_embeds_like(from_transformers(tuned, processor), tuned, processor)
    assert adapter.describe().config["peft"] == "LORA" and adapter.describe().weights != plain.weights


def test_an_adapters_hash_covers_its_base_which_may_be_named_relative_to_it(base, tmp_path):
    save_lora_adapter(base, directory := tmp_path / "adapter")
    edit_json(directory / "adapter_config.json", base_model_name_or_path="base")
    before = Clip(f"hf:{directory}").describe().weights
    save_file({k: t + 1 for k, t in load_file(base / "model.safetensors").items()}, base / "model.safetensors")
    assert Clip(f"hf:{directory}").describe().weights != before


def test_an_adapter_that_cannot_be_fully_applied_is_rejected(base):
    save_lora_adapter(base, base)
    for modules in (["q_proj"], ["q_proj", "k_proj", "fc1"]):
        edit_json(base / "adapter_config.json", target_modules=modules)
        with pytest.raises(InvalidFileError):
            Clip(f"hf:{base}").download()
    (base / "adapter_config.json").unlink()
    with pytest.raises(InvalidFileError, match=r"adapter_config.json"):
        Clip(f"hf:{base}").download()


@pytest.mark.parametrize("inner_path", ["", "0_CLIPModel"])
def test_a_sentence_transformers_directory_is_scored_unless_it_adds_a_layer(inner_path, tmp_path):
    model, processor = load_model_and_processor(save_tiny_transformers_model("clip", tmp_path / inner_path))
    modules = [{"idx": 0, "name": "0", "path": inner_path, "type": "sentence_transformers.models.CLIPModel"}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    assert_embeds_like(Clip(f"hf:{tmp_path}"), model, processor)
    modules.append({"idx": 1, "name": "1", "path": "1_Dense", "type": "sentence_transformers.models.Dense"})
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(UnsupportedError, match=r"sentence_transformers\.models\.Dense"):
        Clip(f"hf:{tmp_path}").download()


def test_a_directory_that_sentence_transformers_saved_embeds_as_it_does(base, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    model = library.SentenceTransformer(str(base), device="cpu")
    model.save(str(tmp_path / "saved"), create_model_card=False)
    images, texts = create_edge_case_images(1), ["a dog", "two people walk"]
    expected = tuple(model.encode(inputs, convert_to_tensor=True) for inputs in (images, texts))
    torch.testing.assert_close(
        embed_with_adapter(Clip(f"hf:{tmp_path}/saved"), images, texts), expected, atol=1e-5, rtol=1e-4
    )


def test_a_processor_of_another_size_than_the_models_is_rejected_naming_both(base):
    processor = load_model_and_processor(base)[1]
    processor.image_processor.size = {"height": 64, "width": 64}
    processor.save_pretrained(base)
    with pytest.raises(InvalidFileError, match=r"32 × 32.*64 × 64"):
        Clip(f"hf:{base}").download()
