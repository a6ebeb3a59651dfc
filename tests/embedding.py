"""Embeds edge-case images and texts with an adapter and with open_clip, to compare the two."""

import copy

import numpy as np
import torch
from PIL import Image

from datasets_build.schema import Caption

TEXTS = ["a dog", "two people walk a very long way along a road", "", "word " * 100, "A  Dog", "x!" * 9]


def create_edge_case_images(count=5):
    """Return `count` noise images of odd sizes and extreme aspect ratios."""
    rng = np.random.default_rng(0)
    sizes = [(33, 97), (1, 50), (101, 32), (32, 32), (57, 58)]
    return [Image.fromarray(rng.integers(0, 256, (*sizes[i % 5], 3), np.uint8)) for i in range(count)]


def embed_with_adapter(adapter, images, texts=TEXTS):
    """Return the embeddings of `images` and of `texts` from `adapter`."""
    image_embeddings = adapter.encode_images([adapter.preprocess(image) for image in images])
    return image_embeddings, adapter.encode_captions([Caption(text) for text in texts]).values


def embed_with_open_clip(model, preprocess, tokenizer, images, texts=TEXTS):
    """Return the embeddings of `images` and of `texts` from the forward pass of a copy of `model`."""
    with torch.no_grad():
        model = copy.deepcopy(model).eval()
        return model.encode_image(torch.stack(list(map(preprocess, images)))), model.encode_text(tokenizer(texts))


def assert_embeds_like(adapter, model, preprocess, tokenizer):
    """Assert that `adapter` and the open_clip `model` embed the edge cases alike."""
    expected = embed_with_open_clip(model, preprocess, tokenizer, create_edge_case_images())
    torch.testing.assert_close(embed_with_adapter(adapter, create_edge_case_images()), expected, atol=2e-5, rtol=1e-4)
