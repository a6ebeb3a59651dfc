"""OpenAI's ViT-B-32 on drawn scenes, against a plain open_clip script."""

import numpy as np
import open_clip
import pytest
import torch

from baselines.adapters.clip import Clip
from baselines.backbones.weights import ModelDownloadError
from benchmarks import evaluate
from datasets_build.builders import build_dataset
from datasets_build.storage.reader import read_split


def test_real_weights_score_drawn_scenes_as_plain_open_clip_does(tmp_path):
    try:
        weights = Clip("ViT-B-32").backbone.path
    except ModelDownloadError as error:
        pytest.skip(str(error))
    scenes = build_dataset("scenes", tmp_path)
    result = evaluate("clip", scenes, limit=4, device="cpu", progress=False)
    assert result.adapter.weights == "e6d1bd7789aa45192b3bf90570a789b478bae1b74ebcce7eddd908e83a2b7c31"

    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", str(weights))
    rows = {row.id: row for row in read_split(scenes).rows}
    for row_id, scores in zip(result.evidence.rows.id, result.evidence.rows.scores, strict=True):
        row = rows[row_id]
        with torch.no_grad():
            pixels = torch.stack([transform(image.open()) for image in row.images])
            images = model.eval().encode_image(pixels, normalize=True)
            texts = model.encode_text(open_clip.tokenize([caption.text for caption in row.captions]), normalize=True)
        np.testing.assert_allclose(scores, (texts @ images.T).flatten(), atol=1e-5)
