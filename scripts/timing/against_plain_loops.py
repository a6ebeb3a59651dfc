"""Times SigLIP on COCO, which clip_benchmark cannot run, in ConceptBench and in a plain transformers loop.

    python -m scripts.timing.against_plain_loops DATA

DATA holds a build of `coco`. The weights must be on disk; ConceptBench's cache starts empty.
"""

import json
import sys
import tempfile
from itertools import batched
from pathlib import Path

import numpy as np
lazy import torch
lazy from torch.nn.functional import normalize
lazy from transformers import AutoModel, AutoProcessor

from datasets_build.storage.reader import read_split
from scripts.timing.processes import measure_process, measure_run
lazy from benchmarks.provenance import describe_hardware

MODEL = "google/siglip-base-patch16-224"
BATCH_SIZE = 32


def compute_recall_in_loop(dataset_dir):
    """Return the text-to-image Recall@1 on `dataset_dir`, computed with transformers alone."""
    model = AutoModel.from_pretrained(MODEL)
    processor = AutoProcessor.from_pretrained(MODEL)
    split = read_split(dataset_dir)
    images = split.images
    image_batches = []
    text_batches = []
    with torch.no_grad():
        for batch in batched(images, BATCH_SIZE, strict=False):
            inputs = processor(images=[image.open() for image in batch], return_tensors="pt")
            image_batches.append(model.get_image_features(**inputs).pooler_output)
        for batch in batched((row.captions[0].text for row in split.rows), BATCH_SIZE, strict=False):
            inputs = processor(text=list(batch), padding="max_length", truncation=True, return_tensors="pt")
            text_batches.append(model.get_text_features(**inputs).pooler_output)
    top_indices = (normalize(torch.cat(text_batches)) @ normalize(torch.cat(image_batches)).T).argmax(dim=1)
    return np.mean([images[index] == row.images[0] for index, row in zip(top_indices, split.rows, strict=True)])


def main(data_dir):
    """Print the time and the recall of both implementations."""
    dataset_dir = min(data_dir.glob("coco*"))  # the name of a partial build has a suffix
    with tempfile.TemporaryDirectory() as work_dir:
        arguments = ["--adapter", "clip", "--backbone", f"hf:{MODEL}", "--benchmark", dataset_dir, "--json"]
        run = measure_run(*arguments, "--out", work_dir, "--cache", work_dir)
    recall = json.loads(run.output)[0]["metrics"]["text_to_image_recall@1"]["value"]
    loop = measure_process(sys.executable, "-m", __spec__.name, "--loop", dataset_dir)
    print(
        f"loop {loop.seconds:.1f} s, ConceptBench {run.seconds:.1f} s, {loop.seconds / run.seconds:.1f}x; "
        f"text→image R@1 {float(loop.output):.4f} and {recall:.4f}; on {describe_hardware('cpu')}"
    )


if __name__ == "__main__":
    if sys.argv[1] == "--loop":
        print(compute_recall_in_loop(Path(sys.argv[2])))
    else:
        main(Path(sys.argv[1]))
