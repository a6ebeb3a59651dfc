"""Prints pairs of similar photographs, from which the duplicates in excluded.txt and seen.txt were selected by eye.

    python -m scripts.annotation.similar PHOTOGRAPHS [REFERENCE_DIRECTORY...]

It compares the photographs that the first labelling is sure of with each other, for scenes that CLIP finds alike, and
with those in each REFERENCE_DIRECTORY, for copies of one photograph under another id.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from baselines.backbones.clip_encoder import Clip
from baselines.backbones.vectors import l2_normalize
from benchmarks.execution.disk_cache import get_default_cache_directory
from benchmarks.execution.runtime import Runtime
from datasets_build.schema.images import ImageRef
from scripts.annotation.labels import get_photograph_path, read_labelling

MIN_SCENE_COSINE = 0.87
MIN_COPY_CORRELATION = 0.98
THUMBNAIL_SIZE = (16, 16)


def compute_thumbnail_vector(path):
    """Return the centred, normalized grey levels of a thumbnail of the photograph at `path`."""
    with Image.open(path) as image:
        image.draft("L", THUMBNAIL_SIZE)
        levels = np.asarray(image.convert("L").resize(THUMBNAIL_SIZE), np.float32).ravel()
    return l2_normalize(levels - levels.mean())


def main():
    """Print each pair, with its kind and its similarity."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("references", type=Path, nargs="*")
    options = parser.parse_args()
    keys = [key for key, label in read_labelling("first.txt").items() if label and label.is_sure]
    paths = [get_photograph_path(options.photographs, key) for key in keys]

    thumbnails = np.array([compute_thumbnail_vector(path) for path in paths])
    for reference in (path for directory in options.references for path in sorted(directory.glob("*.jpg"))):
        correlations = thumbnails @ compute_thumbnail_vector(reference)
        for index in np.flatnonzero(correlations >= MIN_COPY_CORRELATION):
            print("copy", keys[index], reference, f"{correlations[index]:.3f}")

    encoder = Runtime(get_default_cache_directory()).encoder(Clip())
    embeddings = l2_normalize(encoder.embed_image_files([ImageRef.from_file(path) for path in paths]).values)
    cosines = np.triu(embeddings @ embeddings.T, 1)
    for first, second in np.argwhere(cosines >= MIN_SCENE_COSINE):
        print("scene", keys[first], keys[second], f"{cosines[first, second]:.3f}")


if __name__ == "__main__":
    main()
