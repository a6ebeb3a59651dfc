"""Compare zero-shot classification in ConceptBench and clip_benchmark, on synthetic images with OpenAI's ViT-B-32.

    python -m scripts.studies.classification

clip_benchmark must be importable. Both run in fp32 on the CPU, with the same three templates.
"""

import random
import tempfile
from itertools import product
from pathlib import Path

from clip_benchmark.metrics.zeroshot_classification import run_classification, zero_shot_classifier
from clip_benchmark.models import load_clip
from PIL import Image, ImageDraw
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from benchmarks import evaluate

COLORS = ("red", "orange", "purple", "pink")
SIDE_COUNTS = {"triangle": 3, "square": 4, "pentagon": 5, "hexagon": 6}
TEMPLATES = ("a photo of a {}.", "a drawing of a {}.", "a {} on a plain background")
IMAGES_PER_CLASS = 8


def draw_dataset(directory: Path) -> None:
    """Draw images of colored polygons into `directory`, with one subdirectory per class."""
    rng = random.Random(0)
    for color, (shape, side_count) in product(COLORS, SIDE_COUNTS.items()):
        class_directory = directory / f"{color} {shape}"
        class_directory.mkdir(parents=True)
        for index in range(IMAGES_PER_CLASS):
            image = Image.new("RGB", (rng.randint(200, 300), 240), tuple(rng.randint(60, 255) for _ in range(3)))
            circle = rng.randint(80, 140), rng.randint(80, 160), rng.randint(15, 70)
            ImageDraw.Draw(image).regular_polygon(circle, side_count, rng.uniform(0, 360), color)
            image.save(class_directory / f"{index}.png")


def main() -> None:
    """Print the top-1 and top-5 accuracy of both tools, and the number of images on which they disagree."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) / "shapes"
        draw_dataset(directory)
        result = evaluate("clip", directory, templates=TEMPLATES, cache=False, device="cpu", progress=False)
        model, transform, tokenizer = load_clip("open_clip", "ViT-B-32-quickgelu", "openai", None, "cpu")
        dataset = ImageFolder(directory, transform)
        templates = [template.format("{c}") for template in TEMPLATES]
        classifier = zero_shot_classifier(model.eval(), tokenizer, dataset.classes, templates, "cpu", amp=False)
        logits, labels = run_classification(model, classifier, DataLoader(dataset, 32), "cpu", amp=False)
    for metric, k in (("accuracy", 1), ("top5_accuracy", 5)):
        expected = (logits.topk(k).indices == labels[:, None]).any(dim=1).tolist()
        expected_by_path = dict(zip((Path(path).resolve() for path, _ in dataset.samples), expected, strict=True))
        mismatch_count = sum(
            expected_by_path[Path(row["pictures"][0]).resolve()] != row[metric]
            for _, row in result.to_pandas().iterrows()
        )
        print(
            f"top-{k} on {result.n} images: ConceptBench {result.metrics[metric].value:.2%}, "
            f"clip_benchmark {sum(expected) / len(expected):.2%}; they differ on {mismatch_count}"
        )


if __name__ == "__main__":
    main()
