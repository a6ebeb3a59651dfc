"""The control adapters and the language prior, on tiny random models."""

import numpy as np
import torch
import transformers

from baselines.adapters.language_prior import LanguagePrior
from baselines.language import reference_prompts
from benchmarks import evaluate
from datasets_build.schema import Caption, Row, Split
from datasets_build.schema.manifest import DatasetInfo, TaskType
from tests.tiny_generative import create_tiny_tokenizer, save_tiny_gpt2
from tests.tiny_models import create_tiny_open_clip
from tests.toy_data import make_toy_split, write_colour_image


def test_text_only_prefers_fewer_words_and_shows_it_by_type(tmp_path):
    image = write_colour_image(tmp_path, "red")
    negatives = {"add": "a big red dog", "swap": "red a dog", "drop": "a dog"}
    rows = [
        Row(row_type, (Caption("a red dog"), Caption(text)), (image,), row_type) for row_type, text in negatives.items()
    ]
    result = evaluate(
        "text-only", Split(DatasetInfo(name="x", version="1", shape=TaskType.CHOOSE_CAPTION), "test", rows)
    )
    accuracy_and_ties = {
        row_type: (group.metrics["accuracy"].value, group.ties) for row_type, group in result.by_type.items()
    }
    assert accuracy_and_ties == {"add": (1, 0), "swap": (0, 1), "drop": (0, 0)}


def test_image_only_is_the_mean_similarity_to_the_reference_captions(tiny_backbone, tmp_path):
    split = make_toy_split(tmp_path, rows=2)
    model, preprocess, tokenizer = create_tiny_open_clip()
    with torch.no_grad():
        images = torch.stack([preprocess(image.open()) for row in split.rows for image in row.images])
        similarity = (
            model.encode_image(images, True) @ model.encode_text(tokenizer(reference_prompts.list_captions()), True).T
        )
    scores = evaluate("image-only", split, backbone=tiny_backbone).evidence.rows.scores
    np.testing.assert_allclose(scores.ravel(), similarity.mean(dim=1), atol=1e-5)


def test_random_is_at_chance_over_seeds(tmp_path):
    split = make_toy_split(tmp_path, rows=60)
    results = [evaluate("random", split, settings={"seed": seed}, cache=False, progress=False) for seed in range(20)]
    assert 0.45 < np.mean([result.metrics["accuracy"].value for result in results]) < 0.55


def test_language_prior_is_one_over_the_perplexity_regardless_of_the_image(tmp_path):
    backbone = save_tiny_gpt2(tmp_path / "model")
    model, tokenizer = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "model"), create_tiny_tokenizer()
    texts = ["a red dog", "a red dog on a mat", "dog", "a <s> dog"]
    sequences = [torch.tensor([[0, *tokenizer.encode(text, split_special_tokens=True)]]) for text in texts]
    expected = [np.exp(-model(sequence, labels=sequence).loss.item()) for sequence in sequences]
    images = write_colour_image(tmp_path, "red"), write_colour_image(tmp_path, "blue")
    rows = [Row(text, (Caption(text),), images, "all") for text in texts]
    split = Split(DatasetInfo(name="x", version="1", shape=TaskType.CHOOSE_IMAGE), "test", rows)
    result = evaluate("language-prior", split, backbone=backbone)
    np.testing.assert_allclose(np.ravel(result.evidence.rows.scores), np.repeat(expected, 2), rtol=1e-4)
    assert result.by_type["all"].ties == len(rows)


def test_language_prior_truncates_a_caption_longer_than_the_context(tmp_path):
    captions = [Caption("z" * 63), Caption("z" * 64)]
    output = LanguagePrior(save_tiny_gpt2(tmp_path)).encode_captions(captions)
    assert output.flags["truncated"] == [False, True]
    assert output.values[0, 0] == output.values[1, 0]


def test_bag_of_words_is_clip_on_sorted_words_and_shares_its_image_cache(tiny_backbone, tmp_path):
    def run_evaluation(adapter, *texts):
        rows = [Row("0", tuple(map(Caption, texts)), (write_colour_image(tmp_path, "red"),), "all")]
        split = Split(DatasetInfo(name="x", version="1", shape=TaskType.CHOOSE_CAPTION), "test", rows)
        return evaluate(adapter, split, backbone=tiny_backbone)

    clip = run_evaluation("clip", "a bites dog man the", "a dog's t-shirt")
    bag = run_evaluation("bag-of-words", "The man bites a dog.", "T-shirt, a dog\N{RIGHT SINGLE QUOTATION MARK}s")
    np.testing.assert_allclose(np.ravel(bag.evidence.rows.scores), np.ravel(clip.evidence.rows.scores), atol=1e-6)
    assert not bag.run.computed.get("images")
    assert run_evaluation("bag-of-words", "The man bites a dog.", "A dog bites the man").by_type["all"].ties == 1
