import csv
import json
import random
import shlex

import pytest
from PIL import Image

from datasets_build.builders.user_table import read_table
from datasets_build.schema.manifest import TaskType
from datasets_build.tables.column_validation import UNSUPPORTED_TASK, UnassignedColumnError
from datasets_build.utils.errors import (
    InvalidFileError,
    UnsupportedError,
)

COLORS = ["red", "green", "blue", "gray"]
SHIFTED = [*COLORS[1:], COLORS[0]]
IMAGES = [f"{color}.png" for color in COLORS]
RETRIEVAL = {"image": IMAGES, "caption": [f"a {color} wall with 2 doors" for color in COLORS]}
CHOICE = RETRIEVAL | {"negative_caption": [f"a {color} wall with 2 doors" for color in SHIFTED]}


@pytest.fixture
def write_table(tmp_path):
    for color in COLORS:
        Image.new("RGB", (60, 40), color).save(tmp_path / f"{color}.png")

    def write(columns):
        with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return tmp_path / "t.csv"

    return write


def get_suggestion(path, purpose, columns=None):
    """Return the `--columns` value on the line of the error that contains `purpose`."""
    with pytest.raises(InvalidFileError) as error:
        read_table(path, columns=columns)
    (line,) = [line for line in str(error.value).splitlines() if purpose in line]
    return shlex.split(line.partition("--columns ")[2])[0]


def get_texts(row):
    return [caption.text for caption in row.captions]


@pytest.mark.parametrize("base", [RETRIEVAL, CHOICE])
@pytest.mark.parametrize(
    "cells",
    [
        [f"one {color} door" for color in COLORS],
        [f"a {color} wall with 3 doors" for color in COLORS],
        [f"{color} wall with 2 doors" for color in COLORS],
        ["a cow"] * 4,
    ],
)
def test_an_unused_column_of_sentences_is_rejected_under_any_name(write_table, base, cells):
    path = write_table(base | {"x": cells})
    assert get_texts(read_table(path, columns=get_suggestion(path, "false captions")).rows[0])[-1] == cells[0]
    assert read_table(path, columns=get_suggestion(path, "true captions")).rows[0].captions[0].text.startswith("a red")
    assert read_table(path, columns=get_suggestion(path, "metadata")).rows[0].extra == {"x": cells[0]}


@pytest.mark.parametrize(
    ("captions", "cells"),
    [(COLORS, SHIFTED), (["红墙"] * 4, ["蓝墙"] * 4), (["a b"] * 4, ["cows eat", "pigs fly", "men sit", "owls hoot"])],
)
def test_single_words_unspaced_scripts_and_unrelated_sentences_are_candidates(write_table, captions, cells):
    assert get_suggestion(write_table({"image": IMAGES, "caption": captions, "x": cells}), "false captions")


def test_a_misspelt_target_does_not_confirm_a_column(write_table):
    path = write_table(RETRIEVAL | {"x": CHOICE["negative_caption"]})
    assert get_suggestion(path, "false captions", "negativ_caption=x") == "negative_caption=x"


def test_numbered_captions_are_not_true_by_default_once_one_is_mapped_as_false(write_table):
    path = write_table({"image": IMAGES} | {f"caption_{n}": [f"wall {n}"] * 4 for n in range(4)})
    for columns in None, "negative_caption=caption_1":
        row = read_table(path, columns=get_suggestion(path, "false captions", columns)).rows[0]
        assert (row.true_count, row.false_count) == (1, 3)
    assert len(read_table(path, columns=get_suggestion(path, "true captions")).rows) == 16


@pytest.mark.parametrize(
    ("base", "purpose", "task_type"),
    [(RETRIEVAL, "false images", TaskType.CHOOSE_IMAGE), (CHOICE, "match", TaskType.MATCH)],
)
def test_an_unused_column_of_images_is_rejected(write_table, base, purpose, task_type):
    path = write_table(base | {"x": [f"{color}.png" for color in SHIFTED]})
    assert read_table(path, columns=get_suggestion(path, purpose)).info.shape is task_type


@pytest.mark.parametrize(
    ("columns", "purpose"),
    [
        ({"bbox": "[1, 2, 30, 20]"}, "width, height"),
        ({"region": "1 2 31 22"}, "right, bottom"),
        ({"region": json.dumps({"y": 2, "x": 1, "w": 30, "h": 20})}, "right, bottom"),
        ({"links": 1, "oben": 2, "breite": 30, "hoehe": 20}, "width, height"),
        ({"a": 1, "b": 2, "c": 31, "d": 22}, "right, bottom"),
    ],
)
def test_a_box_is_rejected_under_any_names(write_table, columns, purpose):
    path = write_table(CHOICE | {name: [cell] * 4 for name, cell in columns.items()})
    assert read_table(path, columns=get_suggestion(path, purpose)).rows[0].images[0].box == (1, 2, 31, 22)
    assert read_table(path, columns=get_suggestion(path, "metadata")).rows[0].images[0].box is None


@pytest.mark.parametrize("name", ["label", "x"])
@pytest.mark.parametrize("cells", [("1", "0"), ("1.0", "-1.0"), ("True", "False"), ("richtig", "falsch")])
def test_true_false_pairs_are_rejected_as_an_unsupported_task(write_table, name, cells):
    path = write_table(RETRIEVAL | {name: cells * 2})
    for columns in None, f"{name}={name}":
        with pytest.raises(UnassignedColumnError, match=UNSUPPORTED_TASK):
            read_table(path, columns=columns)
    with pytest.raises(UnsupportedError):
        read_table(path, columns=f"answer={name}")
    assert read_table(path, columns=f"note_{name}={name}").info.shape is TaskType.RETRIEVE


def test_a_label_beside_a_caption_is_rejected(write_table):
    path = write_table(RETRIEVAL | {"label": COLORS})
    assert read_table(path, columns=get_suggestion(path, "To classify")).info.shape is TaskType.CLASSIFY


def test_metadata_needs_no_confirmation(write_table):
    metadata = {
        "source": ["web", "phone"] * 2,
        "difficulty": [1, 3, 5, 2],
        "annotator": [1] * 4,
        "year": [2020, 2021] * 2,
        "color": SHIFTED,
        "phrase": ["with 2 doors"] * 4,
        "comment": ["checked twice", "", "too dark", ""],
        "answer": ["brick", "wood"] * 2,
        "url": [f"https://example.org/{index}.jpg" for index in range(4)],
    }
    assert list(read_table(write_table(CHOICE | metadata)).rows[0].extra) == list(metadata)


@pytest.mark.parametrize("cells", [[0, 1, 1, 0], [1, 2, 2, 1], ["A", "B", "B", "A"]])
def test_an_answer_index_is_rejected_under_any_name(write_table, cells):
    path = write_table({"image": IMAGES, "p": ["one"] * 4, "q": ["two"] * 4, "x": cells})
    draft = read_table(path, columns=get_suggestion(path, "true candidate by", "caption=p,negative_caption=q"))
    assert [get_texts(row)[0] for row in draft.rows] == ["one", "two", "two", "one"]


def test_an_answer_in_any_words_is_rejected_beside_symmetric_headings(write_table):
    path = write_table({"image": IMAGES, "text_1": ["one"] * 4, "text_2": ["two"] * 4, "x": ["first", "second"] * 2})
    assert get_suggestion(path, "true candidate by", "caption=text_1,negative_caption=text_2").endswith("answer=x")


@pytest.mark.parametrize("seed", range(24))
def test_the_answer_selects_the_true_caption_in_any_format_and_column_order(write_table, seed):
    rng = random.Random(seed)
    size, first_number = rng.randint(2, 12), rng.randint(0, 1)
    indices = [0, size - 1, rng.randrange(size), rng.randrange(size)]
    options = [[f"option {index} of {row}" for index in range(size)] for row in range(4)]
    if size > 2:
        options[0][1] = options[1][0] = ""
    expected = [row[index] for row, index in zip(options, indices, strict=True)]
    answers = [indices, [f"{index + 1}.0" for index in indices], [chr(65 + index) for index in indices], expected]
    columns = {f"caption_{index + first_number}": [row[index] for row in options] for index in range(size)}
    if seed // 4 % 2:
        columns = {"captions": list(map(json.dumps, options))}
    items = [*columns.items(), ("image", IMAGES), ("answer", answers[seed % 4])]
    rng.shuffle(items)
    draft = read_table(write_table(dict(items)))
    for row, true_text, texts in zip(draft.rows, expected, options, strict=True):
        assert get_texts(row) == [true_text, *(text for text in texts if text not in ("", true_text))]


def test_the_answer_selects_the_true_image(write_table):
    columns = {"caption": ["a wall"] * 4, "image_0": IMAGES, "image_1": SHIFTED, "answer": [1, 0, 1, 0]}
    draft = read_table(write_table(columns))
    assert [row.images[0].path.stem for row in draft.rows] == ["green", "green", "gray", "gray"]


def test_negbench_needs_no_columns_option(write_table):
    options = {f"caption_{index}": [f"wall {index}"] * 4 for index in range(4)}
    path = write_table({"correct_answer": [2, 0, 3, 1], **options, "image_path": IMAGES})
    for columns in None, "image=image_path,negative_caption=caption_1":
        rows = read_table(path, columns=columns).rows
        assert [get_texts(row)[0] for row in rows] == ["wall 2", "wall 0", "wall 3", "wall 1"]


def test_an_ambiguous_or_invalid_answer_is_rejected(write_table):
    columns = {"image": IMAGES, "captions": ['["a", "b", "c"]'] * 4}
    path = write_table(columns | {"answer": [1, 2, 1, 1]})
    for purpose, expected in ("from 0", "b"), ("from 1", "a"):
        assert get_texts(read_table(path, columns=get_suggestion(path, purpose)).rows[0])[0] == expected
    with pytest.raises(InvalidFileError, match=r"line 4: answer is '7'; expected the index from 0.*\n.*line 5"):
        read_table(write_table(columns | {"answer": [0, 1, 7, ""]}))


def test_a_caption_with_several_lines_needs_a_format(write_table):
    path = write_table({"image": IMAGES, "caption": ["a wall\r\n\r\na door", "sky", "sea", "fog"]})
    assert len(read_table(path, columns=get_suggestion(path, "each line")).rows) == 5
    assert len(read_table(path, columns=get_suggestion(path, "one caption")).rows) == 4
