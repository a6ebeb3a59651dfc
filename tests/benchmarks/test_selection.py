import random
from collections import Counter
from itertools import product

import pytest

from benchmarks.execution.retrieval import RetrievalTask
from benchmarks.execution.selection import sample_rows
from datasets_build.schema import Caption, Row, Triplet
from datasets_build.schema.manifest import TaskType
from datasets_build.utils.hashing import hash_json
from tests.toy_data import write_colour_image


@pytest.fixture
def images(tmp_path):
    return [write_colour_image(tmp_path, "red", index) for index in range(12)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("limit", [1, 10, 21])
@pytest.mark.parametrize("task_type", [TaskType.CHOOSE_CAPTION, TaskType.CHOOSE_IMAGE])
def test_a_sample_of_a_mirrored_dataset_has_each_candidate_true_as_often_as_false(images, task_type, limit, seed):
    rows = []
    for index in range(60):
        true_index = index % 12
        false_index = true_index ^ 1
        if task_type is TaskType.CHOOSE_CAPTION:
            rows.append(Row(str(index), (Caption(str(true_index)), Caption(str(false_index))), (images[index // 5],)))
        else:
            rows.append(Row(str(index), (Caption(str(index)),), (images[true_index], images[false_index])))
    sampled = sample_rows(rows, limit, seed)
    assert len(sampled) == max(2, limit // 2 * 2)
    assert Counter(int(row.id) % 12 for row in sampled) == Counter((int(row.id) % 12) ^ 1 for row in sampled)
    assert sample_rows(rows[::-1], limit, seed) == sampled[::-1]


def test_rows_that_are_not_mirrored_are_sampled_by_the_hash_of_their_id(images):
    rows = [Row(str(index), (Caption(f"true {index}"), Caption("false")), (images[0],)) for index in range(30)]
    expected = sorted((row.id for row in rows), key=lambda row_id: hash_json(3, row_id))[:7]
    assert {row.id for row in sample_rows(rows, 7, 3)} == set(expected)


def test_the_queries_of_one_triplet_share_one_array_of_true_matches(images):
    triplet = Triplet("man", "ride", "horse")
    rows = [Row(str(i), (Caption(f"sentence {i}", triplet),), (images[i], images[11])) for i in range(11)]
    for direction in RetrievalTask(TaskType.CHOOSE_IMAGE, rows, [None] * 11).ground_truth.values():
        assert len(direction.get_matches(0)) == 11
        assert all(direction.get_matches(query) is direction.get_matches(0) for query in range(11))


@pytest.mark.parametrize("seed", range(10))
def test_true_matches_are_the_candidates_that_share_a_triplet_in_any_row_order(images, seed):
    generator = random.Random(seed)
    captions = [Caption(f"text {text}", Triplet("man", f"verb {verb}", "")) for text in range(6) for verb in range(9)]
    rows = [Row(str(i), (generator.choice(captions),), tuple(generator.sample(images, 2))) for i in range(9)]
    task = RetrievalTask(TaskType.CHOOSE_IMAGE, rows, [None] * len(rows))
    assert RetrievalTask(TaskType.CHOOSE_IMAGE, rows[::-1], [None] * len(rows)).captions == task.captions

    caption_index_by_text = {caption.text: index for index, caption in enumerate(task.captions)}
    expected = {
        (caption_index_by_text[row.captions[0].text], task.images.index(other.images[0]))
        for row, other in product(rows, rows)
        if row.captions[0].triplet == other.captions[0].triplet
    }
    for direction, expected_pairs in (("text_to_image", expected), ("image_to_text", {p[::-1] for p in expected})):
        truth = task.ground_truth[direction]
        pairs = [(query, match) for index, query in enumerate(truth.queries) for match in truth.get_matches(index)]
        assert pairs == sorted(expected_pairs)
