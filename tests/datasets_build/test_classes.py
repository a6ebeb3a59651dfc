import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from benchmarks import evaluate
from datasets_build.resolve import load_split, load_splits
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import (
    InvalidArgumentError,
    InvalidFileError,
)
from tests.upstream_files import run_command


def write_images(root, *names):
    """Write a PNG of a distinct shade of red at each of `names` under `root`, and return `root`."""
    for shade, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (9 * shade, 0, 0)).save(root / name, "PNG")
    return root


def get_labels(split):
    return [row.captions[0].text for row in split.rows]


def test_class_directories_and_a_table_of_labels_give_the_same_split(tmp_path, capsys):
    names = "cat/1.png", "cat/more/2.PNG", "train/3.png"
    root = write_images(tmp_path / "pets", *names, ".cache/4.png", "cat/._1.png", "cat/5.xml", "README.txt")
    (table := root / "pets.csv").write_text("id,image,label\n" + "".join(f"{n},{n},{n.split('/')[0]}\n" for n in names))
    split = load_split(root)
    assert (split.info.shape, split.info.classes) == (TaskType.CLASSIFY, ("cat", "train"))
    assert (get_labels(split), split.info.format_prompts("cat")) == (["cat", "cat", "train"], ("a photo of a cat.",))
    assert split.fingerprint == load_split(table).fingerprint
    assert "5.xml" in capsys.readouterr().err


def test_splits_share_their_classes(tmp_path):
    splits = load_splits(write_images(tmp_path, "train/cat/1.png", "train/dog/2.png", "Val/cat/1.png"))
    assert {name: get_labels(split) for name, split in splits.items()} == {
        "train": ["cat", "dog"],
        "validation": ["cat"],
    }
    assert splits["validation"].info.classes == ("cat", "dog")


def test_templates_are_stored_count_in_the_fingerprint_and_can_be_replaced(tmp_path):
    root = write_images(tmp_path / "source", "cat/1.png", "dog/2.png")
    (file := tmp_path / "prompts.txt").write_text("\ufeffa {c}\r\n\r\nthe {}\r\n", encoding="utf-8")
    run_command("table", root, "--name", "pets", "--template", file, "--template", "my {}", "--data", tmp_path)
    built = load_split("pets", data_dir=tmp_path)
    assert built.info.format_prompts("cat") == ("a cat", "the cat", "my cat")
    other = load_split("pets", data_dir=tmp_path, templates=["one {}"])
    assert built.fingerprint != other.fingerprint == load_split(root, templates=["one {}"]).fingerprint
    with pytest.raises(InvalidArgumentError, match="'a photo'"):
        load_split(root, templates=["a photo"])


def test_a_class_has_one_spelling(tmp_path):
    write_images(tmp_path, "1.png")
    (tmp_path / "t.csv").write_text("image,label\n1.png,Cat\n1.png,cat\n1.png,none\n")
    assert (
        get_labels(split := load_split(tmp_path / "t.csv")) == ["cat", "cat", "none"] and len(split.info.classes) == 2
    )


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["images/1.png"], "class images"),
        (["0/1.png", "1/1.png"], "such as 0"),
        (["0.0/1.png", "1.0/1.png"], r"0\.0"),
        (["n01440764/1.png", "n01443537/1.png"], "n01440764"),
        (["cat/1.png", "dog/1.png", "2.png"], r"/2\.png"),
        (["cat/1.png", "dog/1.png", "notes/a.txt"], "/notes"),
        (["test/cat/1.png", "extra/1.png"], "extra"),
        (["notes.txt"], None),
    ],
)
def test_a_directory_without_an_unambiguous_class_layout_is_rejected(tmp_path, names, message):
    with pytest.raises(InvalidFileError, match=message):
        load_split(write_images(tmp_path, *names))


def test_numbers_are_names_once_a_template_is_written_for_them(tmp_path):
    assert load_split(write_images(tmp_path, "0/1.png", "1/1.png"), templates=["digit {}"]).info.format_prompts(
        "0"
    ) == ("digit 0",)


@pytest.mark.parametrize("label", ["NA", "None", "nan", "#NV"])
def test_a_missing_value_is_not_a_class(tmp_path, label):
    write_images(tmp_path, "1.png")
    (tmp_path / "t.csv").write_text(f"image,label\n1.png,cat\n1.png,{label}\n")
    with pytest.raises(InvalidFileError, match="line 3: label"):
        load_split(tmp_path / "t.csv")


def test_an_image_in_an_unsupported_format_is_reported(tmp_path):
    (write_images(tmp_path, "cat/1.png", "dog/1.png") / "cat/2.heic").write_bytes(b"ftypheic")
    with pytest.raises(InvalidFileError, match=r"cat/2\.heic"):
        load_split(tmp_path)


class ShadeEncoder:
    """Embeds the image `INDEX.png` of `write_images` and the name of the class INDEX as the same one-hot vector."""

    NAMES = ("crane", "bat", "crane", "Bat", "NA", "eel", "crane")

    def encode_images(self, images):
        return np.eye(7)[[self.NAMES.index(self.NAMES[image.getpixel((0, 0))[0] // 9]) for image in images]]

    def encode_captions(self, captions):
        return np.eye(7)[[self.NAMES.index(caption.text) for caption in captions]]


def test_classes_that_share_a_name_stay_distinct_and_the_first_wins_as_under_argmax(tmp_path):
    write_images(tmp_path, *(f"{index}.png" for index in range(7)))
    features = {"label": {"names": ShadeEncoder.NAMES, "_type": "ClassLabel"}}
    table = pa.Table.from_pylist([{"image": f"{index}.png", "label": index} for index in range(7)])
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), path := tmp_path / "t.parquet")
    run_command("table", path, "--name", "built", "--data", tmp_path)
    for source in path, tmp_path / "built":
        result = evaluate(ShadeEncoder(), source, templates=["{}"], cache=False)
        assert result.metrics["accuracy"].value == pytest.approx(5 / 7)
        assert result.metrics["top5_accuracy"].value == 1
        assert result.chance["accuracy"] == pytest.approx(1 / 7)
