"""Creates full-size inputs for timing, with no network: real captions, synthetic image files and random weights.

Every image file is a distinct crop of one of 100 photographs. Scores on these inputs mean nothing.
"""

import csv
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
lazy import open_clip
lazy import torch
lazy import transformers
lazy from safetensors.torch import save_file

SOURCE_IMAGE_COUNT = 100
MAX_CROP_MARGIN = 24  # pixels


def write_crop(source_path, output_path):
    """Write a crop of `source_path` whose margins are seeded by the name of `output_path`."""
    generator = random.Random(output_path.name)
    left, top, right, bottom = (generator.randrange(MAX_CROP_MARGIN) for _ in range(4))
    with Image.open(source_path) as image:
        crop = image.convert("RGB").crop((left, top, image.width - right, image.height - bottom))
    crop.save(output_path, quality=95)


def write_images(source_directory, output_directory, file_names):
    """Write a distinct JPEG file for each of `file_names`."""
    source_paths = sorted((source_directory / "coco/val2017").glob("*.jpg"))[:SOURCE_IMAGE_COUNT]
    output_directory.mkdir(parents=True)
    output_paths = [output_directory / name for name in file_names]
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_crop, islice(cycle(source_paths), len(output_paths)), output_paths))


def write_coco(source_directory, output_directory):
    """Write 5,000 images with the Karpathy test captions, and SugarCrepe's tables over 1,560 of those images."""
    tables = shutil.copytree(source_directory / "coco/sugarcrepe-full", output_directory / "sugarcrepe")
    file_names = {row["filename"] for path in tables.glob("*.json") for row in json.loads(path.read_text()).values()}
    records = json.loads((source_directory / "coco/coco_karpathy_test.json").read_text())
    file_names = sorted(file_names)
    file_names += [f"9{index:011}.jpg" for index in range(len(records) - len(file_names))]
    caption_ids = count()
    images = [{"id": index, "file_name": name} for index, name in enumerate(file_names)]
    annotations = [
        {"id": next(caption_ids), "image_id": index, "caption": caption}
        for index, record in enumerate(records)
        for caption in record["caption"]
    ]
    (output_directory / "captions_val2017.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    write_images(source_directory, output_directory / "val2017", file_names)


def write_vg_concept(source_directory, output_directory):
    """Write vg-concept's table, and an image for each id in it."""
    output_directory.mkdir()
    table_path = Path(shutil.copy(source_directory / "vg-concept/ComVG.csv", output_directory))
    with table_path.open(encoding="utf-8") as file:
        image_ids = {row[column] for row in csv.DictReader(file) for column in ("pos_image_id", "neg_image_id")}
    write_images(source_directory, output_directory / "images", [f"{image_id}.jpg" for image_id in sorted(image_ids)])


def write_checkpoints(architecture, output_directory, checkpoint_count):
    """Write `checkpoint_count` checkpoints of an open_clip architecture. They differ in their projections."""
    torch.manual_seed(0)
    state = open_clip.CLIP(**open_clip.get_model_config(architecture)).state_dict()
    output_directory.mkdir()
    for index in range(checkpoint_count):
        for name in ("visual.proj", "text_projection"):
            state[name] = 0.03 * torch.randn_like(state[name])
        save_file(state, output_directory / f"epoch_{index}.safetensors")


def write_minimal_models(output_directory, checkpoint_count):
    """Write open_clip directories with ViT-B-32's inputs and outputs and almost no computation."""

    config = {
        "embed_dim": 512,
        "vision_cfg": {"image_size": 224, "patch_size": 224, "layers": 1, "width": 4, "head_width": 4},
        "text_cfg": {"layers": 1, "width": 4, "heads": 1},
    }
    for index in range(checkpoint_count):
        torch.manual_seed(index)
        directory = output_directory / f"epoch_{index}"
        directory.mkdir(parents=True)
        save_file(open_clip.CLIP(**config).state_dict(), directory / "open_clip_model.safetensors")
        (directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))


def write_siglip(output_directory):
    """Write a model with the layers of SigLIP 2 base, the default localizer, and a tokenizer of single letters."""

    letters = [chr(code) for code in range(33, 127)]
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    with TemporaryDirectory() as directory:
        Path(directory, "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
        Path(directory, "merges.txt").write_text("#version: 0.2\n")
        tokenizer = transformers.CLIPTokenizer.from_pretrained(directory, model_max_length=64)
    tokenizer.model_input_names = ["input_ids"]
    torch.manual_seed(0)
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config={"vocab_size": 256_000}))
    model.save_pretrained(output_directory)
    image_processor = transformers.SiglipImageProcessor(resample=Image.Resampling.BILINEAR)
    transformers.SiglipProcessor(image_processor, tokenizer).save_pretrained(output_directory)
