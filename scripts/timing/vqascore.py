"""Times `vqascore` and a plain transformers loop over pairs on a seeded sample of images, and extrapolates both.

    python -m scripts.timing.vqascore DATA vg-concept bla-active-passive

Both sides have the same weights, fp32, untiled images and question. `vqascore` scores every pair of the sampled images
with the cache off, and is scaled by the number of images. The loop scores one pair of each sampled image, and is scaled
by the number of pairs. Each side's loading and first call are counted once; imports are not.
"""

import argparse
import resource
import time
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import torch
import transformers

from baselines.backbones.weights import resolve_model_directory
from baselines.generative.prompts import DEFAULT_QUESTION
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import build_adapter
from datasets_build.resolve import load_split
from datasets_build.schema import Caption
from submissions._tools.scorer import UncachedScorer


class PlainLoop:
    """VQAScore with transformers alone, one forward pass for each pair."""

    def __init__(self, repository):
        model_dir = resolve_model_directory(repository, Runtime())
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(model_dir, dtype=torch.float32)
        self.processor = transformers.AutoProcessor.from_pretrained(model_dir, do_image_splitting=False)
        (self.yes_token_id,) = self.processor.tokenizer.encode(" Yes", add_special_tokens=False)

    @torch.inference_mode()
    def score_pair(self, caption, image):
        """Return the log-odds that the model answers "Yes" for `caption` and `image`."""
        content = [{"type": "image"}, {"type": "text", "text": DEFAULT_QUESTION.format(caption.text.strip())}]
        prompt = self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = self.processor(text=prompt, images=[image.open()], return_tensors="pt")
        logits = self.model(**inputs, logits_to_keep=1, use_cache=False).logits[0, -1]
        return logits.double().softmax(dim=0)[self.yes_token_id].logit().item()

    def score_pairs(self, pairs):
        """Return `score_pair` of each of `pairs`."""
        return np.array([self.score_pair(*pair) for pair in pairs])


class Sample:
    """The pairs of a benchmark, and those of `image_count` of its images."""

    def __init__(self, benchmark, data_dir, image_count):
        rows = load_split(benchmark, "test", data_dir).rows
        self.benchmark = benchmark
        self.all_pairs = [
            (Caption(caption.text), image) for row in rows for caption, image in product(row.captions, row.images)
        ]
        self.distinct_pairs = list(dict.fromkeys(self.all_pairs))
        self.all_images = list(dict.fromkeys(image for _, image in self.all_pairs))
        images = Random(0).sample(self.all_images, image_count)
        self.pairs = [pair for pair in self.distinct_pairs if pair[1] in images]
        self.loop_pairs = [Random(0).choice([pair for pair in self.pairs if pair[1] == image]) for image in images]


def measure_scorer(create_scorer, warmup_pair, pair_lists):
    """Return the seconds to create a scorer and score `warmup_pair`, and the (scores, seconds) of each pair list."""
    start_time = time.perf_counter()
    scorer = create_scorer()
    scorer.score_pairs([warmup_pair])
    startup_seconds = time.perf_counter() - start_time
    runs = []
    for pairs in pair_lists:
        start_time = time.perf_counter()
        scores = scorer.score_pairs(pairs)
        runs.append((scores, time.perf_counter() - start_time))
    return startup_seconds, runs


def main(data_dir, benchmarks, model, image_count):
    """Print both sides' extrapolated time on each of `benchmarks`, and the largest difference of their scores."""
    samples = [Sample(benchmark, data_dir, image_count) for benchmark in benchmarks]
    warmup_pair = samples[0].all_pairs[0]
    startup_seconds, runs = measure_scorer(
        lambda: UncachedScorer(build_adapter("vqascore", {"backbone": f"hf:{model}"})),
        warmup_pair,
        [sample.pairs for sample in samples],
    )
    print(f"{model}: peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")
    loop_startup_seconds, loop_runs = measure_scorer(
        lambda: PlainLoop(model), warmup_pair, [sample.loop_pairs for sample in samples]
    )
    print(f"start-up: vqascore {startup_seconds:.1f} s, the loop {loop_startup_seconds:.1f} s")
    for sample, (scores, seconds), (expected, loop_seconds) in zip(samples, runs, loop_runs, strict=True):
        max_difference = np.abs(scores[[sample.pairs.index(pair) for pair in sample.loop_pairs]] - expected).max()
        total_seconds = startup_seconds + seconds / image_count * len(sample.all_images)
        print(f"{sample.benchmark}: vqascore {total_seconds:.0f} s; largest difference {max_difference:.1e}")
        for label, pairs in {"every row's pairs": sample.all_pairs, "distinct pairs": sample.distinct_pairs}.items():
            loop_total_seconds = loop_startup_seconds + loop_seconds / image_count * len(pairs)
            print(f"  a loop over {label}: {loop_total_seconds:.0f} s, {loop_total_seconds / total_seconds:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("benchmarks", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--images", dest="image_count", type=int, default=12)
    main(**vars(parser.parse_args()))
