import json
import shutil
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from benchmarks import Result, evaluate
from benchmarks.comparison.comparisons import compare_results
from benchmarks.predictions import QueryRanks, RowPredictions, pad_scores
from benchmarks.results.predictions_file import QUERY_COLUMNS, ROW_COLUMNS
from benchmarks.results.result import find_result_files
from benchmarks.summary import misstatement
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.errors import CorruptFileError, InvalidArgumentError, LimitExceededError
from tests.toy_data import ColourEncoder, make_toy_split, write_colour_image, write_toy_dataset

FORMAT_1_PATHS = find_result_files(Path(__file__).parents[1] / "released" / "results")


def contains_all(actual, expected):
    """Return whether `actual` has every value of the nested dict `expected`."""
    if isinstance(expected, dict):
        return all(contains_all(actual[key], value) for key, value in expected.items())
    return actual == expected


@pytest.mark.parametrize("path", FORMAT_1_PATHS, ids=lambda path: path.stem)
def test_a_result_of_format_1_keeps_every_value_and_can_be_saved_again(path, tmp_path):
    for result in (Result.load(path), Result.load(Result.load(path).save(tmp_path))):
        assert contains_all(result.model_dump(mode="json"), json.loads(path.read_text()))
        assert misstatement(result, result.evidence) is None and result.chance


def test_format_1_keeps_a_k_above_its_gallery_and_pairs_with_a_new_run(tmp_path):
    old = Result.load(next(path for path in FORMAT_1_PATHS if "retrieve" in path.name))
    split = make_toy_split(tmp_path, TaskType.RETRIEVE, 8)
    # Use the files that the old result scored: PNG bytes, and so an image's hash, vary with Pillow's compressor.
    image_dir = FORMAT_1_PATHS[0].parents[1] / "pictures"
    rows = tuple(replace(row, images=(ImageRef.from_file(image_dir / row.images[0].path.name),)) for row in split.rows)
    new = evaluate(
        ColourEncoder(), replace(split, rows=rows, info=split.info.model_copy(update={"name": "toy-retrieve"}))
    )
    assert old.metrics["text_to_image_recall@10"].value == 1 and "text_to_image_recall@10" not in new.metrics
    (table,) = compare_results([old, new])
    assert (table.n, len(table.lines[1].gaps)) == (8, 2)


def test_an_edited_metric_or_a_missing_score_is_detected(tmp_path):
    result = evaluate("random", make_toy_split(tmp_path))
    assert "chance.accuracy is 0.1" in misstatement(
        result.model_copy(update={"chance": {"accuracy": 0.1}}), result.evidence
    )
    result.evidence.rows.scores[3, 1] = np.nan
    assert misstatement(result, result.evidence) is not None


def test_every_prediction_field_has_a_parquet_column():
    assert set(ROW_COLUMNS) == {field.name for field in fields(RowPredictions)}
    assert set(QUERY_COLUMNS) == {field.name for field in fields(QueryRanks)}


def test_the_parquet_file_keeps_the_released_column_names(tmp_path):
    split = make_toy_split(tmp_path, TaskType.CHOOSE_CAPTION)
    rows = tuple(replace(row, images=(row.images[0].crop((1, 2, 4, 7)),)) for row in split.rows)
    result = evaluate("random", replace(split, rows=rows))
    table = pq.read_table(result.save(tmp_path).with_suffix(".parquet"))
    row_columns = {"id", "type", "group", "scores", "pictures", "sentences", "photographs", "true_count"}
    query_columns = {"types", "groups", "clusters", "above", "tied", "tied_true"}
    assert set(table.column_names) == {"kind"} | row_columns | query_columns
    assert table["pictures"].to_pylist() == result.evidence.rows.images
    assert table["photographs"].to_pylist() == result.evidence.rows.source_images != result.evidence.rows.images


def test_strings_work_as_paths(tmp_path):
    result = evaluate("random", make_toy_split(tmp_path))
    assert Result.load(str(result.save(str(tmp_path / "out")))).metrics == result.metrics


def test_flat_gives_plain_floats(tmp_path):
    flat = evaluate(ColourEncoder(), make_toy_split(tmp_path, TaskType.CHOOSE_CAPTION), by="colour").flat()
    assert flat["toy/accuracy"] == flat["toy/verb/accuracy"] == flat["toy/colour=red/accuracy"] == 1
    assert {type(value) for value in flat.values()} == {float}


def test_the_repr_is_one_line_and_the_table_names_the_device_and_escapes_html(tmp_path):
    adapter = ColourEncoder()
    adapter.name = "<b>"
    result = evaluate(adapter, make_toy_split(tmp_path))
    assert repr(result) == "<Result of <b> on toy: accuracy 100.00%, 24 rows, training data: unknown>"
    assert "<table>" in result._repr_html_() and "<b>" not in result._repr_html_()
    on_gpu = result.model_copy(update={"run": result.run.model_copy(update={"device": "cuda:1"})})
    assert str(on_gpu).splitlines()[0].endswith("cuda:1")


@pytest.mark.parametrize("task_type", TaskType)
def test_to_pandas_gives_each_row_with_its_sentences(tmp_path, task_type):
    split = make_toy_split(tmp_path, task_type)
    result = evaluate("random", split, limit=20)
    frame = result.to_pandas().set_index("id")
    rows = [row for row in split.rows if row.id in frame.index]
    assert frame["sentences"].tolist() == [[caption.text for caption in row.captions] for row in rows]
    name = {TaskType.RETRIEVE: "text_to_image_recall@1", TaskType.MATCH: "image_score"}.get(task_type, "accuracy")
    assert len(frame) == 20 and frame["correct"].mean() == pytest.approx(result.metrics[name].value)


def test_a_loaded_result_finds_its_sentences_and_rejects_another_dataset(tmp_path, capsys):
    write_toy_dataset(tmp_path)
    fresh = evaluate("random", "toy", data=tmp_path)
    loaded = Result.load(fresh.save(tmp_path / "results"))
    assert loaded.to_pandas(data=tmp_path).equals(fresh.to_pandas())
    assert "sentences" not in loaded.to_pandas() and "no sentences" in capsys.readouterr().err
    with pytest.raises(InvalidArgumentError):
        loaded.to_pandas(make_toy_split(tmp_path / "other", TaskType.MATCH))


def test_a_loaded_result_reads_its_table_with_the_columns_that_it_was_run_with(tmp_path):
    write_colour_image(tmp_path / "mine", "red")  # a directory with the table's name is not the dataset
    (tmp_path / "mine.csv").write_text("image,good,bad\nmine/red-0.png,red,blue")
    result = evaluate("random", tmp_path / "mine.csv", columns="caption=good,negative_caption=bad")
    assert Result.load(result.save(tmp_path)).to_pandas(data=tmp_path)["sentences"].tolist() == [["red", "blue"]]


def test_a_tilde_expands_to_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_toy_dataset(tmp_path / "data")
    path = evaluate("random", "toy", data="~/data").save("~/results")
    assert path.parent == tmp_path / "results" and Result.load(f"~/results/{path.name}").n == 24


def flip_bit(content, index):
    """Return `content` with one bit of the byte at `index` inverted."""
    return content[:index] + bytes([content[index] ^ 0x40]) + content[index + 1 :]


def test_a_flipped_bit_is_reported_as_corruption(tmp_path):
    path = evaluate("random", make_toy_split(tmp_path)).save(tmp_path)
    content = path.with_suffix(".parquet").read_bytes()
    for index in range(0, len(content), 37):
        path.with_suffix(".parquet").write_bytes(flip_bit(content, index))
        with pytest.raises(CorruptFileError):
            Result.load(path)


@pytest.mark.parametrize("pattern", ["results/toy-choose-caption-*.json", "format-2/results/match-*.json"])
def test_a_flipped_bit_in_a_file_without_a_checksum_never_gives_other_scores(pattern, tmp_path):
    [original] = FORMAT_1_PATHS[0].parents[1].glob(pattern)
    expected = Result.load(original).evidence.get_row_scores()
    path = Path(shutil.copy(original, tmp_path))
    content = original.with_suffix(".parquet").read_bytes()
    for index in range(0, len(content), 23):
        path.with_suffix(".parquet").write_bytes(flip_bit(content, index))
        with suppress(CorruptFileError):
            assert Result.load(path).evidence.get_row_scores() == expected


def test_a_renamed_file_without_a_checksum_is_checked_against_its_metrics(tmp_path):
    path = tmp_path / "renamed.json"
    stored = json.loads(FORMAT_1_PATHS[0].read_text())
    shutil.copy(FORMAT_1_PATHS[0].with_suffix(".parquet"), path.with_suffix(".parquet"))
    path.write_text(json.dumps(stored))
    assert Result.load(path).n == stored["n"]
    stored["metrics"]["accuracy"]["value"] += 0.01
    path.write_text(json.dumps(stored))
    with pytest.raises(CorruptFileError):
        Result.load(path)


def test_a_fitted_checkpoint_is_saved_beside_the_result(tmp_path):
    path = evaluate("random", make_toy_split(tmp_path)).with_checkpoint(b"tensors").save(tmp_path / "results")
    assert path.with_name(Result.load(path).run.checkpoint_file).read_bytes() == b"tensors"
    assert find_result_files(path.parent) == [path]


def test_to_pandas_gives_the_crop_that_the_model_received(tmp_path):
    split = make_toy_split(tmp_path, TaskType.CHOOSE_CAPTION)
    rows = tuple(replace(row, images=(row.images[0].crop((1, 2, 4, 7)),)) for row in split.rows)
    first_row = evaluate("random", replace(split, rows=rows)).to_pandas(with_images=True).iloc[0]
    assert (first_row["boxes"], first_row["images"][0].open().size) == ([(1, 2, 4, 7)], (3, 5))


def test_a_score_table_that_is_mostly_padding_is_rejected():
    score_counts = np.array([10_000] + [2] * 10_000)
    with pytest.raises(LimitExceededError, match="10,000"):
        pad_scores(np.zeros(score_counts.sum(), np.float32), score_counts)
