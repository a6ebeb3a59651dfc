"""Measures the peak memory of a run on five-way rows of synthetic data, from a CSV table to the saved result.

    python -m scripts.timing.wide_rows [--rows 100000] [--images 20000] [--choose caption|image]

All captions are distinct, and the embeddings have CLIP's width of 512. No model is loaded.
"""

import argparse
import csv
import random
import tempfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from scripts.timing.processes import measure_run

CODEBOOKS = np.random.default_rng(0).standard_normal((2, 1024, 512), np.float32)
COLUMNS = {"caption": ("image", "caption", "negative_caption"), "image": ("sentence", "pos_image", "neg_image")}


class HashEncoder:
    """Embeds an input as the sum of the two codebook vectors that its checksum selects."""

    def encode_images(self, images):
        return self._embed_bytes([image.tobytes() for image in images])

    def encode_captions(self, captions):
        return self._embed_bytes([caption.text.encode() for caption in captions])

    def _embed_bytes(self, contents):
        checksums = np.array([zlib.crc32(content) for content in contents])
        return CODEBOOKS[0, checksums % 1024] + CODEBOOKS[1, checksums // 1024 % 1024]


def write_table(directory, row_count, image_count, candidate_kind):
    """Write the images and a CSV table whose rows choose among five of `candidate_kind`. Return the table's path."""
    for index in range(image_count):
        Image.new("RGB", (8, 8), tuple(index.to_bytes(3))).save(directory / f"{index}.png")
    query, positive, negative = COLUMNS[candidate_kind]
    rng = random.Random(0)
    with (directory / "wide.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["type", query, positive, negative, *(f"{negative}_{number}" for number in (2, 3, 4))])
        for row in range(row_count):
            captions = [f"sentence {number} about who does what to whom in row {row}" for number in range(5)]
            images = [f"{index}.png" for index in rng.sample(range(image_count), 5)]
            cells = [f"{row % image_count}.png", *captions] if candidate_kind == "caption" else [captions[0], *images]
            writer.writerow([f"type {row % 3}", *cells])
    return directory / "wide.csv"


def main():
    """Print the peak memory, the CPU time and the result of one run."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--choose", choices=COLUMNS, default="caption")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        work_dir = Path(directory)
        table = write_table(work_dir, options.rows, options.images, options.choose)
        arguments = ["--adapter", f"{__spec__.name}:HashEncoder", "--benchmark", table]
        run = measure_run(*arguments, "--cache", work_dir / "cache", "--out", work_dir / "results")
    print(f"{run.peak_gigabytes:.2f} GB, {run.cpu_seconds:.0f} s of CPU")
    print(run.output)


if __name__ == "__main__":
    main()
