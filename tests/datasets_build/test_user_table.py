import json
import shutil

import pytest
from PIL import Image
lazy import datasets

from benchmarks import evaluate
from datasets_build.builders.user_table import read_table
from datasets_build.resolve import load_split
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.reader import read_split
from datasets_build.storage.writer import write_dataset
from datasets_build.utils.errors import (
    InvalidArgumentError,
    InvalidFileError,
    LimitExceededError,
)

TABLES = {
    TaskType.CHOOSE_IMAGE: ("sentence,pos_image,neg_image", "a red wall,red.png,blue.png"),
    TaskType.CHOOSE_CAPTION: ("image,caption,negative_caption", "red.png,a red wall,a blue wall"),
    TaskType.MATCH: ("caption_0,caption_1,image_0,image_1", "a red wall,a blue wall,red.png,blue.png"),
    TaskType.RETRIEVE: ("image,caption", "red.png,a red wall"),
}


@pytest.fixture
def write_table(tmp_path):
    directory = tmp_path / "mine"
    directory.mkdir()
    for colour in ("red", "blue", "green", "gray"):
        Image.new("RGB", (6, 4), colour).save(directory / f"{colour}.png")

    def write(*lines, name="my.csv"):
        (directory / name).write_text("\n".join(lines), encoding="utf-8")
        return directory / name

    return write


@pytest.mark.parametrize("task_type", TABLES)
def test_a_built_table_opens_offline_with_load_dataset_and_keeps_its_fingerprint(
    write_table, tmp_path, monkeypatch, task_type
):
    header, row = TABLES[task_type]
    rows = f"{row},Train,colour,x.txt,y.txt,7", f"{row},val,,,,one", f"{row},test,,,,"
    draft = read_table(write_table(f"{header},split,type,file_name,source_file_name,rank", *rows))
    directory = write_dataset(draft, tmp_path / "data")
    assert draft.info.shape is task_type
    for name, split in draft.get_splits().items():
        built = read_split(directory, name)
        assert (built.fingerprint, built.info) == (split.fingerprint, split.info)

    monkeypatch.chdir(directory.parent)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    loaded = datasets.load_dataset("my", cache_dir=str(tmp_path / "hf"))
    assert {name: len(split) for name, split in loaded.items()} == {"train": 1, "validation": 1, "test": 1}
    assert [loaded[name][0]["filename"] for name in ("train", "test")] == ["x.txt", None]
    assert loaded["test"][0][task_type.image_columns[0]].getpixel((0, 0)) == (255, 0, 0)


def test_a_spreadsheets_copy_is_the_same_dataset_but_an_edit_is_not(write_table):
    def read_identity(*lines):
        split = read_table(write_table(*lines)).get_splits()["test"]
        return split.fingerprint, split.info.version

    clean = read_identity("image,caption", "red.png,red", "blue.png,blue")
    assert read_identity("\ufeffProbes;", "", "Caption;Image", "red;red.png", ";", "blue ;blue.png") == clean
    assert set(read_identity("image,caption", "red.png,red", "blue.png,navy")).isdisjoint(clean)


def test_all_bad_rows_are_reported_at_once(write_table):
    path = write_table(
        "id,image,caption,split,graph",
        "1,red.png,fine,test,",
        "1,red.png,,test,",
        "3,gone.png,a,../up,",
        "4,page.png,a,test,",
        "5,red.png,a,test,,more",
        "6,huge.png,a,test,",
        "7,red.png,a,test,bar chart",
    )
    (path.parent / "page.png").write_text("<html>")
    Image.new("1", (9000, 8000)).save(path.parent / "huge.png")
    with pytest.raises(InvalidFileError) as error:
        read_table(path)
    expected = [
        ("line 3", "caption is empty", "already on line 2"),
        ("line 4", "split is '../up'", "'gone.png' is not a file"),
        ("line 5", "not a picture"),
        ("line 6", "more cells"),
        ("line 7", "over the limit"),
        ("line 8", "not a graph"),
    ]
    for line, parts in zip(str(error.value).splitlines()[1:], expected, strict=True):
        assert all(part in line for part in parts), line


def test_a_truncated_image_stops_the_build_and_is_named(write_table, tmp_path):
    path = write_table("image,caption", "cut.jpg,noise")
    Image.effect_noise((99, 99), 50).save(path.parent / "cut.jpg")
    (path.parent / "cut.jpg").write_bytes((path.parent / "cut.jpg").read_bytes()[:1500])
    with pytest.raises(InvalidFileError, match=r"cut\.jpg"):
        write_dataset(read_table(path), tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_winoground_finds_its_images_and_types_and_is_not_republished(write_table):
    record = {"id": 0, "caption_0": "a", "caption_1": "b", "image_0": "red", "image_1": "blue", "collapsed_tag": "Both"}
    path = write_table(json.dumps(record), name="examples.jsonl")
    (path.parent / "images").mkdir()
    for image in list(path.parent.glob("*.png")):
        shutil.move(image, path.parent / "images")
    draft = read_table(path)
    (row,) = draft.rows
    assert (draft.info.name, draft.info.republish, row.id, row.type) == ("winoground", "ids", "0", "Both")
    assert [image.path.name for image in row.images] == ["red.png", "blue.png"]


def test_mapped_columns_win_and_the_displaced_ones_are_kept(write_table):
    path = write_table("Text,sentence,good,bad,subject,verb,object", "a dog runs,7,red.png,blue.png,dog,run,")
    (row,) = read_table(path, columns={"sentence": "text", "pos_image": "Good", "neg_image": "bad"}).rows
    assert row.captions[0][:2] == ("a dog runs", ("dog", "run", ""))
    assert row.extra == {"table_sentence": "7"}
    with pytest.raises(InvalidArgumentError, match="kind"):
        read_table(path, columns={"pos_image": "good", "neg_image": "bad", "type": "kind"})


def test_unused_columns_are_named_and_kept(write_table, capsys):
    header = "sentence,pos_image,neg_image,neg_image_id,neg_verb,image_source,pos"
    (row,) = read_table(write_table(header, "a,red.png,blue.png,7,run,web,noun")).rows
    assert row.extra == {"neg_image_id": "7", "neg_verb": "run", "image_source": "web", "pos": "noun"}
    assert "Not scored, kept for --by: neg_image_id, neg_verb, image_source, pos." in capsys.readouterr().err


@pytest.mark.parametrize(
    "lines",
    [
        ("image,caption,caption_2,negative_caption,negative_caption_2,negative_caption_10", "red.png,a,b,c,d,e"),
        ("Negative Caption 10,caption2,image,negative_caption_2,caption,negative_caption", "e,b,red.png,d,a,c"),
        (
            "image,caption_1,caption_2,negative_caption_0,negative_caption_1,negative_caption_2,negative_caption_3",
            "red.png,a,b,c,,d,e",
        ),
        ("image;captions;negative_captions", """red.png;['a', "b"];["c", "d", "e"]"""),
        ("image;caption;negative_caption;negative_caption_2", "red.png;['a' 'b'];('c', 'd');e"),
    ],
)
def test_numbered_columns_and_lists_give_the_same_row(write_table, tmp_path, lines):
    draft = read_table(write_table(*lines))
    for (row,) in draft.rows, read_split(write_dataset(draft, tmp_path)).rows:
        assert ([caption.text for caption in row.captions], row.true_count, row.extra) == (list("abcde"), 2, {})


def test_rows_may_differ_in_size_and_images_may_be_listed(write_table):
    rows = [
        {"sentence": "a", "pos_image": ["red", "green"], "neg_image": "blue"},
        {"sentence": "a", "pos_image": "red", "neg_image": ["blue", "green"], "neg_image_2": "gray"},
    ]
    draft = read_table(write_table(json.dumps(rows), name="my.json"))
    assert [(row.true_count, row.false_count) for row in draft.rows] == [(2, 1), (1, 3)]


@pytest.mark.parametrize(
    "record",
    [
        {"image": "red", "caption": ["a", "a"], "negative_caption": ["b", "b"], "negative_caption_2": "b"},
        {"sentence": "a", "pos_image": "red", "neg_image": ["blue", "blue.png", "copy", "blue"]},
    ],
)
def test_repeated_candidates_count_once(write_table, capsys, record):
    path = write_table(json.dumps(record), name="my.jsonl")
    shutil.copy(path.with_name("blue.png"), path.with_name("copy.png"))
    assert evaluate("random", path, cache=False).chance["accuracy"] == 0.5
    assert "Candidates that their row repeats, dropped: 3." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("width", "row_count", "error_type", "message"),
    [(1000, 1, InvalidFileError, "line 1: .*1,001.*1,000"), (999, 2100, LimitExceededError, "row 1 .*1,000")],
)
def test_a_row_over_the_width_limit_is_rejected(write_table, width, row_count, error_type, message):
    record = {"image": "red.png", "caption": "a", "negative_caption": "b"}
    wide = record | {"negative_caption": [f"b {index}" for index in range(width)]}
    with pytest.raises(error_type, match=message):
        read_table(write_table(json.dumps(wide), *[json.dumps(record)] * (row_count - 1), name="my.jsonl"))


def test_the_task_the_counts_and_the_first_row_are_logged(write_table, capsys):
    read_table(
        write_table("Title", "image;caption;image_box", """red.png;["a wall", "a door"];1 1 3 3""", "blue.png;sky;")
    )
    assert capsys.readouterr().err.split("my.csv: ")[1].splitlines() == [
        "task retrieve. 2 source rows give 3 rows (test 3), 2 distinct images, 3 captions.",
        "  Rows above the header, ignored: 1.",
        "  First row: image='red.png' cropped to [1, 1, 3, 3], caption='a wall'",
    ]


@pytest.mark.parametrize(
    ("row", "columns", "task_type"),
    [
        (["red", "a", "blue", "b"], None, TaskType.MATCH),
        (["red", {"POS": ["a"], "NEG": ["b"]}], None, TaskType.CHOOSE_CAPTION),
        (["b", "red", "a"], "image=1,caption=2,negative_caption=0", TaskType.CHOOSE_CAPTION),
        ({"image": "red", "x": {"Y": "a", "z": "b"}}, "caption=x.y,negative_caption=x.z", TaskType.CHOOSE_CAPTION),
    ],
)
def test_array_items_and_struct_fields_are_columns(write_table, row, columns, task_type):
    for lines, count in ([json.dumps([row, row], indent=1)], 2), ([json.dumps(row)] * 2, 2), ([json.dumps(row)], 1):
        draft = read_table(write_table(*lines, name="my.json"), columns=columns)
        assert draft.info.shape is task_type
        assert [[caption.text for caption in row.captions] for row in draft.rows] == [["a", "b"]] * count


def test_a_list_of_captions_in_retrieval_gives_a_row_for_each(write_table):
    draft = read_table(write_table(json.dumps({"image": "red.png", "caption": ["a", "b"]}), name="my.jsonl"))
    assert [(row.id, row.captions[0].text) for row in draft.rows] == [("1-1", "a"), ("1-2", "b")]


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("bbox_x;bbox_y;bbox_w;bbox_h", "1;2;4;2"),
        ("image_bbox_x;image_bbox_y;image_bbox_width;image_bbox_height", "1.0;2.2;4;2"),
        ("image_box", "[1, 2, 5, 4]"),
        ("image_xywh", "1 2 4 2"),
        ("bbox_x;bbox_y;bbox_w;bbox_h", "1,0;2,25;4;2"),
        ("bbox_x0;bbox_y0;bbox_x1;bbox_y1", "1;2;5;4"),
        ("bbox", '{"h": 2, "w": 4, "x": 1, "y": 2}'),
        ("image_box", "{'x': 1, 'y': 2, 'width': 4, 'height': 2}"),
        ("image_xywh", '{"x_min": 1, "y_min": 2, "x_max": 5, "y_max": 4}'),
    ],
)
def test_a_crop_box_is_read_in_each_of_its_forms(write_table, columns, cells):
    empty = ";" * columns.count(";")
    draft = read_table(
        write_table(f"image;caption;negative_caption;{columns}", f"red.png;a;b;{cells}", f"red.png;a;b;{empty}")
    )
    assert [row.images[0].box for row in draft.rows] == [(1, 2, 5, 4), None]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"caption": "#N/A"}, "caption is the spreadsheet error"),
        ({"type": "#REF!"}, "type is the spreadsheet error"),
        ({"negative_caption_2": "NA"}, "missing value"),
        ({"caption": [{"raw": "a dog"}]}, "neither text nor a list"),
        ({"caption": {"raw": "a dog"}}, "neither text nor a list"),
        ({"caption": "{'raw': 'a dog'}"}, "neither text nor a list"),
        ({"negative_caption": [["a"], ["b"]]}, "neither text nor a list"),
        ({"negative_caption": "[a dog, a cat]"}, "neither text nor a list"),
        *(({"caption": text}, "spreadsheet error") for text in ("#NV", "#WERT!", "#¡VALOR!", "#Н/Д", "Err:502", "###")),
        *(({"caption": text}, "missing value") for text in ("n/a", "NULL", "-", "?")),
        *(
            ({"caption": text}, "neither text")
            for text in ("['a cat', 'a h", 'c("a", "b")', "array(['a'], dtype=object)")
        ),
        ({"caption": "a dog\0"}, "control character"),
        ({"graph": "[" * 200_000}, "not a graph"),
        ({"image_box": {"cx": 1, "cy": 1, "w": 2, "h": 2}}, "has a box with the keys cx"),
        ({"negative_caption": []}, "negative_caption is empty"),
        ({"image": ["red", "blue"]}, "image is a list"),
        ({"caption": ["a", "b"], "verb": "run"}, "Use numbered columns"),
        ({"image_box": [0.1, 0.1, 0.9, 0.9]}, "not in pixels"),
        ({"image_box": [1, 2, 3]}, "not four numbers"),
        ({"image_box": [3, 0, 2, 4]}, "empty"),
        ({"image_box": [6, 0, 9, 4]}, "outside its 6 × 4"),
    ],
)
def test_an_invalid_cell_is_reported_with_its_line_and_cause(write_table, cells, message):
    record = {"image": "red.png", "caption": "[a dog] bites [a man]", "negative_caption": "(b)", "type": "#FF0000"}
    with pytest.raises(InvalidFileError, match=f"jsonl:\n  line 2: .*{message}"):
        read_table(write_table(json.dumps(record), json.dumps(record | cells), name="my.jsonl"))


def test_an_unquoted_comma_that_fills_an_omitted_last_cell_is_rejected(write_table):
    header = "image,caption,negative_caption,type"
    with pytest.raises(InvalidFileError, match="line 2: negative_caption"):
        read_table(write_table(header, "red.png,a red, round ball,a blue ball", "blue.png,a,b,swap"))
    for line in (
        'red.png,"a, b",c,swap',
        'red.png, "a, b", c, swap',
        'red.png,"a, b",c, swap ',
        'red.png,"a, b"," c",swap',
        'red.png," a, b", c, swap',
    ):
        assert [caption.text for caption in read_table(write_table(header, line)).rows[0].captions] == ["a, b", "c"]


def test_a_no_break_space_is_a_space(write_table):
    assert (
        read_table(write_table("image,caption", "red.png,a\xa0red\u202fwall")).rows[0].captions[0].text == "a red wall"
    )


def test_a_type_has_one_spelling(write_table):
    types = "Verb", "verb", "Word  order", "Word order", "Word order", "Word order.", "e\u0301", "\u00e9"
    draft = read_table(write_table("image,caption,type", *(f"red.png,a,{row_type}" for row_type in types)))
    assert [row.type for row in draft.rows] == ["verb"] * 2 + ["Word order"] * 4 + ["\u00e9"] * 2


def test_flickrs_captions_txt_is_read_beside_its_images_directory(write_table):
    path = write_table(
        "image,caption", "red.png,A wall .", 'red.png,"A small , red wall ."', "blue.png,Sky", name="captions.txt"
    )
    (path.parent / "Images").mkdir()
    for image in list(path.parent.glob("*.png")):
        shutil.move(image, path.parent / "Images")
    split = load_split(path)
    assert (split.info.shape, len(split.rows), len(split.images)) == (TaskType.RETRIEVE, 3, 2)


def test_a_table_cannot_have_a_built_in_name_or_a_path_as_its_name(write_table):
    path = write_table("image,caption", "red.png,a", name="coco.csv")
    assert read_table(path).info.name == "coco-table"
    for name in ("coco", "COCO", "../up", ".."):
        with pytest.raises(InvalidArgumentError):
            read_table(path, name)


def test_a_path_outside_the_tables_directory_is_copied_inside_the_dataset(write_table, tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "outside.bin", "JPEG")
    draft = read_table(write_table("image,caption", "..\\outside.bin,a"))
    before = set(tmp_path.rglob("*"))
    directory = write_dataset(draft, tmp_path / "data")
    assert all(path.is_relative_to(directory) for path in set(tmp_path.rglob("*")) - before - {directory.parent})
    assert [path.suffix for path in (directory / "test/images").iterdir()] == [".jpeg"]


def test_a_rotated_image_has_the_same_pixels_from_the_table_and_the_directory(write_table, tmp_path):
    path = write_table("image,caption", "turned.jpg,a")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.effect_noise((6, 4), 50).convert("CMYK").save(path.parent / "turned.jpg", exif=exif)
    draft = read_table(path)
    direct, built = draft.rows[0].images[0].open(), read_split(write_dataset(draft, tmp_path)).images[0].open()
    assert (direct.size, direct.mode, direct.tobytes()) == ((4, 6), "RGB", built.tobytes())
