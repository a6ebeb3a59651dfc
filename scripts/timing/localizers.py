"""Times relationclip with an empty cache, in a new process for each localizer. It prints no scores.

    python -m scripts.timing.localizers DATA [IMAGES]

DATA holds the built `vg-concept`. IMAGES is the size of a seeded sample of its images, each with all its captions.
"""

import random
import sys
import tempfile
from pathlib import Path

from baselines.adapters.relationclip import RelationClip
from benchmarks.execution.runtime import Runtime
from benchmarks.provenance import describe_hardware
from datasets_build.resolve import load_split
from scripts.timing.processes import measure_process


def score_sample(localizer, data_dir, image_count=None):
    """Score the pairs of `image_count` sampled images with `localizer`, and print the numbers of inputs."""
    split = load_split("vg-concept", "test", Path(data_dir))
    images = set(random.Random(0).sample(split.images, int(image_count)) if image_count else split.images)
    pairs = [(row.captions[0], image) for row in split.rows for image in row.images if image in images]
    with tempfile.TemporaryDirectory() as cache_dir:
        runtime = Runtime(cache_dir, show_progress=False)
        runtime.create_scorer(RelationClip(localizer=localizer)).score_pairs(pairs)
    counts = runtime.get_usage().computed_counts
    print(f"{len(images)} images, {counts['pairs']:,} pairs, {counts['images']:,} images and sub-images embedded")


def main(*arguments):
    """Print the time of `score_sample` for each localizer."""
    seconds = {}
    for localizer in ("owlvit", "dense"):
        run = measure_process(sys.executable, "-m", __spec__.name, "--score", localizer, *arguments)
        seconds[localizer] = run.seconds
        print(f"{localizer}: {run.seconds:.1f} s ({run.output.strip()})")
    print(f"dense is {seconds['owlvit'] / seconds['dense']:.2f} times as fast, on {describe_hardware('cpu')}")


if __name__ == "__main__":
    if sys.argv[1] == "--score":
        score_sample(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
