import csv
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from datasets_build.tables.cells import split_items
from datasets_build.tables.readers import read_records
from datasets_build.utils.errors import (
    InvalidFileError,
    UnsupportedError,
)

RECORDS = [{"id": "1", "pos_image": "a.png", "note": "café, hot"}, {"id": "2", "pos_image": "b.png", "note": ""}]
OBJECTS = [{"id": 1, "Pos Image": "a.png", "note": "café, hot"}, {"id": 2.0, "Pos Image": "b.png", "note": None}]


def is_header(cells):
    return {"id", "pos_image"} <= set(cells)


def read_table_file(path, content=None):
    """Return the records of the table at `path`, after writing `content` to it if given."""
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [record for _, record in read_records(path, is_header)]


@pytest.mark.parametrize(
    "content",
    [
        'id,pos_image,note\n1,a.png,"café, hot"\n2,b.png,\n',
        "\ufeffID;Pos Image;Note\r\n1;a.png;café, hot\r\n;;\r\n2;b.png;\r\n",
        "id\tpos_image\tnote\r1\ta.png\tcafé, hot\r2\tb.png\t".encode("utf-16"),
        '"My" probes, second try\n\nid, pos_image, note,,\n1, a.png , "café, hot",,\nid,pos_image,note,,\n2,b.png,,,\n',
        ',id,pos_image,note\n0,1,a.png,"café, hot"\n1,2,b.png,\n',
    ],
)
def test_separators_encodings_titles_and_index_columns_do_not_change_the_records(tmp_path, content):
    assert read_table_file(tmp_path / "t.CSV", content) == RECORDS


def test_json_lines_parquet_and_xlsx_read_like_csv(tmp_path):
    pq.write_table(pa.Table.from_pylist(OBJECTS), tmp_path / "t.parquet")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    worksheet = workbook.create_sheet()
    for row in (["A title"], [], list(OBJECTS[0]), *(list(value.values()) for value in OBJECTS)):
        worksheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read_table_file(tmp_path / "t.jsonl", "\n\n".join(map(json.dumps, OBJECTS))) == RECORDS
    assert read_table_file(tmp_path / "t.json", json.dumps(OBJECTS, indent=1)) == RECORDS
    assert read_table_file(tmp_path / "t.json", "\n".join(map(json.dumps, OBJECTS))) == RECORDS
    assert read_table_file(tmp_path / "t.parquet") == read_table_file(tmp_path / "t.xlsx") == RECORDS

    workbook.copy_worksheet(worksheet)
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InvalidFileError, match="Sheet1, Sheet1 Copy"):
        read_table_file(tmp_path / "t.xlsx")


def test_merged_cells_and_formulas_without_a_value_are_rejected_below_the_header(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["A title"], ["id", "pos_image", "note"], [1, "a", "x"], [2, "b"], [3, "c", "=C3"], [4, "d"]):
        workbook.active.append(row)
    workbook.active.merge_cells("A1:C1")
    workbook.active.merge_cells("C3:C4")
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InvalidFileError, match=r"xlsx:\n  line 3: .*\n  line 5: .*$"):
        read_table_file(tmp_path / "t.xlsx")


def test_line_numbers_count_titles_and_line_breaks_in_cells(tmp_path):
    (tmp_path / "t.csv").write_text('Title\nid,pos_image\n1,"two\nlines"\n\n2,b\n')
    assert [line for line, _ in read_records(tmp_path / "t.csv", is_header)] == [3, 6]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "id,pos_image\n1,a,b\n2,c\n3,d,e\n", r"(?s)line 2: more cells.*line 4: more cells"),
        ("t.csv", 'id,pos_image\n1,"a\n2,b\n', "line 2: a quotation mark"),
        ("t.csv", "id,pos_image\n1,café\n".encode("cp1252"), "line 2: the text is not UTF-8"),
        ("t.csv", "id,pos_image,ID\n1,a,2\n", "more than one column named id"),
        ("t.csv", "id;photo\n1;a\n", "id, photo"),
        ("t.csv", "", "empty"),
        ("t.jsonl", '{"id": 1, "pos_image": "a"}\n{"id":\n', "line 2: not a JSON object"),
        ("t.csv", "id,pos_image,note\n1,a\n2,b,c\n", "line 2: fewer cells"),
        ("t.csv", "id,pos_image,note\n1,a,b,\n2,c,\n", "line 2: more cells"),
        ("t.csv", "id,,pos_image\n1,b,a\n", "line 2: 'b' is under no heading"),
        ("t.tsv", 'id\tpos_image\n1\t"a\n2\tb\n3\t24"\n4\td\n', "line 2: a quotation mark .* runs to line 4"),
        ("t.csv", 'id,pos_image,note\n1,"a,b\n2,24",c\n', "line 2: a quotation mark .* runs to line 3"),
        ("t.jsonl", '{"id": 1, "pos_image": "a \\ud83d"}', "line 1: pos_image has half of a character"),
        ("t.jsonl", '{"id": 1, "pos_image": "a"}\n{"id": 1, "id": 2}', "line 2: .*'id' is given twice"),
        ("t.json", '[{"id": 1, "pos_image": "a"},\n 7]', "row 2: not a JSON object"),
        ("t.json", '[{"id": 1, "pos_image": "a"},\n{', "not valid JSON.* line 2"),
        ("t.json", '{\n"id": [1],\n"pos_image": ["a"]\n}', "Write a list of JSON objects"),
        ("t.jsonl", '{"id": 1, "id": 2}', "line 1: .*'id' is given twice"),
        ("t.json", "[[1, 2], [3]]", "row 2: has 1 items; expected 2"),
        pytest.param("t.json", "[" * 200_000, "nested too deeply", id="nested"),
        pytest.param("t.csv", "id,pos_image\n1," + "a" * 200_000, "line 2: a cell exceeds the limit", id="long"),
        ("t.xlsx", "id,pos_image\n", "not an xlsx"),
        ("t.parquet", "id,pos_image\n", "not a Parquet"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(InvalidFileError, match=message):
        read_table_file(tmp_path / name, content)


def test_an_unknown_extension_is_unsupported(tmp_path):
    with pytest.raises(UnsupportedError, match=r"t\.xls "):
        read_table_file(tmp_path / "t.xls", "")


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text(',;\t|"\n aé0'), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_csv_writer_output_round_trips_unless_it_could_be_two_rows(tmp_path, cells, separator):
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "pos_image"), *enumerate(cells)])
    if any(line.count(separator) == 1 for cell in cells for line in cell.split("\n")[1:]):
        with pytest.raises(InvalidFileError, match=r"line \d+"):
            read_table_file(tmp_path / "t.csv")
    else:
        assert [record["pos_image"] for record in read_table_file(tmp_path / "t.csv")] == [
            cell.strip() for cell in cells
        ]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.text("a é,'\"[]\\\n"), max_size=8),
    st.sampled_from([json.dumps, repr, lambda items: str(np.array(items))]),
)
def test_a_list_is_parsed_as_json_python_and_numpy_write_it(items, serialize):
    assert split_items(serialize(items)) == [item.strip() for item in items]
