"""Measured values beside those that independent evaluations publish."""

from dataclasses import replace

import pytest

from baselines.adapters.clip import Clip
from baselines.backbones.weights import ModelDownloadError
from benchmarks.engine import evaluate
from benchmarks.results.result import Result
from datasets_build.builders import build_draft
from datasets_build.schema.manifest import TaskType
from leaderboard.experiments import Experiment, Model
from leaderboard.published import check_published_values, load_published_tables
from leaderboard.reproduce.report import format_page
from submissions._tools.entry import OFFICIAL_ROOT
from tests.leaderboard.factories import make_hashed_rows, make_queries, make_result, make_scores

SUGARCREPE, COCO = load_published_tables()
VIT_B_32 = Experiment("sugarcrepe", Model("clip", "ViT-B-32"))


def get_row_differences(result):
    """Return the difference from ViT-B-32's published count of correct rows, for each type that `result` has."""
    checks = check_published_values(SUGARCREPE, {VIT_B_32: result})
    return {check.column.type: check.row_difference for check in checks if check.measured}


@pytest.mark.parametrize(("correct_count", "expected"), [(150, "0"), (152, "+2"), (149, "-1")])
def test_the_difference_is_a_count_of_rows(correct_count, expected):
    ids, _, images, captions = make_hashed_rows(245)  # 61.22% of 245 rows is 150
    scores = make_scores(index < correct_count for index in range(245))
    result = make_result("clip", (ids, ["swap_obj"] * 245, images, captions), scores, name="sugarcrepe")
    lines = format_page([], {VIT_B_32: result}).splitlines()
    line = next(line for line in lines if line.startswith(r"| ViT-B-32 | swap\_obj | 61.22 |"))
    assert line.endswith(f"| {expected} |")
    assert r"| RN50 | swap\_obj | 62.04 |  | not run |" in lines


def test_a_figure_for_another_split_gets_no_difference():
    rows = ["a", "b"], [None] * 2, [["i"], ["j"]], [["s"], ["t"]]
    queries = {"text_to_image": make_queries(["a", "b"], [0, 1]), "image_to_text": make_queries(["i", "j"], [0, 1])}
    result = make_result("clip", rows, make_scores([True] * 2)[:, :0], shape=TaskType.RETRIEVE, queries=queries)
    checks = check_published_values(COCO, {COCO.experiments[0]: result})
    assert [check.difference_text for check in checks] == ["not comparable"] * 2 + ["not run"] * 4


def test_the_committed_vit_b_32_result_equals_the_published_figures():
    (path,) = OFFICIAL_ROOT.glob("clip-vit-b-32/results/sugarcrepe-clip-*.json")
    result = Result.load(path)
    assert get_row_differences(result) == dict.fromkeys(SUGARCREPE.types, 0)
    measured = [round(result.by_type[name].metrics["accuracy"].value, 4) for name in SUGARCREPE.types]
    assert measured == SUGARCREPE.values["ViT-B-32"]


@pytest.fixture(scope="module")
def full_split(real_data, tmp_path_factory):
    """All of SugarCrepe, from `coco/sugarcrepe` and `coco/val2017` of the real data."""
    split = build_draft("sugarcrepe", real_data / "coco", tmp_path_factory.mktemp("work")).get_splits()["test"]
    if split.info.subset:
        pytest.skip(f"{real_data / 'coco'} has only {len(split.rows):,} rows of SugarCrepe")
    return split


@pytest.mark.parametrize("row_type", SUGARCREPE.types)
def test_the_real_vit_b_32_gives_the_published_figure(full_split, row_type, tmp_path_factory):
    try:
        assert Clip("ViT-B-32").backbone.path
    except ModelDownloadError as error:
        pytest.skip(str(error))
    split = replace(full_split, rows=tuple(row for row in full_split.rows if row.type == row_type))
    cache_directory = tmp_path_factory.getbasetemp() / "sugarcrepe-cache"  # the types share images
    result = evaluate("clip", split, backbone="ViT-B-32", device="cpu", cache=cache_directory, progress=False)
    assert get_row_differences(result) == {row_type: 0}
