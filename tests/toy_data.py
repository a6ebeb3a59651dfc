"""Small synthetic datasets of coloured noise, and adapters that need no model."""

import numpy as np
from PIL import Image

from datasets_build.schema import Caption, Draft, Row, Triplet
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, TaskType
from datasets_build.storage.writer import write_dataset

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 40),
    "blue": (30, 40, 220),
    "yellow": (220, 220, 30),
    "purple": (150, 30, 200),
    "cyan": (30, 210, 210),
}
OBJECT_NOUNS = ("ball", "cup", "hat", "kite", "box")


def write_colour_image(directory, colour, variant=0, size=(40, 30)):
    """Write a PNG of `colour` plus noise that `variant` seeds, and return its reference."""
    rng = np.random.default_rng([variant, *COLOURS[colour]])
    pixels = np.array(COLOURS[colour]) + rng.integers(-30, 30, (size[1], size[0], 3))
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{colour}-{variant}.png"
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return ImageRef.from_file(path)


def make_colour_caption(colour, noun="ball"):
    """Return the caption "a dog holds a {colour} {noun}", with its triplet."""
    return Caption(f"a dog holds a {colour} {noun}", Triplet("dog", "hold", f"{colour} {noun}"))


def make_toy_draft(directory, shape=TaskType.CHOOSE_IMAGE, rows=24, splits=("test",), name="toy"):
    """Create a dataset whose captions name the colour of their true image. A split's rows share at most 12 images."""
    colours = list(COLOURS)
    dataset_rows = []
    for split_index, split in enumerate(splits):
        image_by_key = {
            (colour, variant): write_colour_image(directory, colour, 2 * split_index + variant)
            for colour in colours
            for variant in range(2)
        }
        for index in range(rows):
            true_colour = colours[index % 6]
            false_colour = colours[(index + 1 + index // 6 % 5) % 6]
            noun = OBJECT_NOUNS[index // 6 % 5]
            captions = tuple(make_colour_caption(colour, noun) for colour in (true_colour, false_colour))
            captions = (Caption(true_colour),) if shape is TaskType.CLASSIFY else captions[: len(shape.caption_columns)]
            images = tuple(image_by_key[colour, index // 6 % 2] for colour in (true_colour, false_colour))
            images = images[: len(shape.image_columns)]
            row_type = ("subject", "verb", "object")[index % 3]
            dataset_rows.append(Row(f"{split}-{index}", captions, images, row_type, split, {"colour": true_colour}))
    task = {"classes": colours, "templates": ("a {} thing", "it is {}")} if shape is TaskType.CLASSIFY else {}
    info = DatasetInfo(name=name, version="1.0.0", shape=shape, synthetic=True, republish="everything", **task)
    return Draft(info, dataset_rows)


def make_multi_choice_draft(
    directory, shape=TaskType.CHOOSE_CAPTION, sizes=((1, 1), (1, 4), (2, 2), (3, 1)), rows=12, name="wide"
):
    """Create a choice dataset whose rows cycle through the (true, false) counts in `sizes`. Odd rows are cropped."""
    colour_names = list(COLOURS)
    dataset_rows = []
    for index in range(rows):
        true_count, false_count = sizes[index % len(sizes)]
        false_colours = [colour_names[(index + 1 + offset) % 6] for offset in range(false_count)]
        colours = [colour_names[index % 6]] * true_count + false_colours
        captions = tuple(make_colour_caption(colour, OBJECT_NOUNS[i % 5]) for i, colour in enumerate(colours))
        images = tuple(write_colour_image(directory, colour, i) for i, colour in enumerate(colours))
        if index % 2:
            images = tuple(image.crop((2, 3, 20, 25)) for image in images)
        captions, images = (captions, images[:1]) if shape is TaskType.CHOOSE_CAPTION else (captions[:1], images)
        dataset_rows.append(Row(str(index), captions, images, f"{true_count}-{false_count}", true_count=true_count))
    return Draft(DatasetInfo(name=name, version="1.0.0", shape=shape, republish="everything"), dataset_rows)


def make_toy_split(directory, shape=TaskType.CHOOSE_IMAGE, rows=24):
    """Return the test split of `make_toy_draft`, with its images in `directory`."""
    return make_toy_draft(directory, shape, rows).get_splits()["test"]


def write_toy_dataset(data_dir, shape=TaskType.CHOOSE_IMAGE, rows=24, splits=("test",), name="toy"):
    """Write `make_toy_draft` to `data_dir / name`, and return that directory."""
    return write_dataset(make_toy_draft(data_dir / ".images", shape, rows, splits, name), data_dir)


class ColourEncoder:
    """A dual encoder that is correct on every toy row, and records its inputs."""

    def __init__(self, blur: float = 0.0):
        self.blur = blur
        self.images = []
        self.captions = []

    def get_cache_key(self):
        return {"blur": self.blur}

    def encode_images(self, images):
        """Embed each image as its mean RGB value, plus `blur`."""
        self.images += images
        return np.array([np.asarray(image).mean(axis=(0, 1)) + self.blur for image in images])

    def encode_captions(self, captions):
        """Embed each caption as the RGB value of the colour that it names."""
        self.captions += captions
        return np.array([next(rgb for name, rgb in COLOURS.items() if name in caption.text) for caption in captions])


class ColourPairScorer:
    """A pair scorer with the scores of `ColourEncoder`, which records its inputs."""

    def __init__(self):
        self.pairs = []

    def get_cache_key(self):
        return {}

    def score_pairs(self, images, captions):
        """Return the cosine similarity of each pair's `ColourEncoder` embeddings."""
        self.pairs += zip(images, captions, strict=True)
        image_vectors = ColourEncoder().encode_images(images)
        caption_vectors = ColourEncoder().encode_captions(captions)
        dot_products = (image_vectors * caption_vectors).sum(axis=1)
        return dot_products / np.linalg.norm(image_vectors, axis=1) / np.linalg.norm(caption_vectors, axis=1)
