import os
import subprocess
import sys
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest

from datasets_build.builders import build_dataset
from datasets_build.builders.scenes import iter_contrasts
from datasets_build.builders.scenes.actions import make_action_caption
from datasets_build.schema import SPLITS, Triplet
from datasets_build.storage.reader import read_manifest, read_split
from tests.structure_parsing import extract_predicates, get_leaves, is_well_formed_tree

TYPES = ("subject", "verb", "object", "swap")


@pytest.fixture(scope="module")
def dataset_dir(tmp_path_factory):
    return build_dataset("scenes", tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def splits(dataset_dir):
    return {name: read_split(dataset_dir, name) for name in SPLITS}


def test_the_negative_image_differs_only_in_the_slot_that_the_row_type_names(splits):
    for split in splits.values():
        triplet_by_digest = {row.images[0].digest: row.captions[0].triplet for row in split.rows}
        for row in split.rows:
            positive, negative = row.captions[0].triplet, triplet_by_digest[row.images[1].digest]
            changed = [slot for slot in Triplet._fields if getattr(positive, slot) != getattr(negative, slot)]
            assert changed == (["subject", "object"] if row.type == "swap" else [row.type])
            assert row.type != "swap" or negative == positive[::-1]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("row_type", TYPES)
def test_within_a_type_each_triplet_is_positive_as_often_as_negative(split, row_type):
    _, positives, negatives = zip(
        *(contrast for contrast in iter_contrasts(split) if contrast[0] == row_type), strict=True
    )
    assert Counter(positives) == Counter(negatives)


def test_splits_share_no_image_sentence_or_animal_pair(splits):
    def collect_contents(split):
        captions = [row.captions[0] for row in split.rows]
        pairs = {frozenset(caption.triplet[::2]) for caption in captions}
        return pairs | {caption.text for caption in captions} | {image.digest for image in split.images}

    for first, second in combinations(map(collect_contents, splits.values()), 2):
        assert not first & second


def test_the_test_split_is_balanced_and_has_64_images(splits):
    assert Counter(row.type for row in splits["test"].rows) == dict.fromkeys(TYPES, 64)
    assert len(splits["test"].images) == 64
    assert splits["test"].info.synthetic


def test_every_tree_has_its_sentence_as_leaves(splits):
    for caption in {row.captions[0] for split in splits.values() for row in split.rows}:
        assert is_well_formed_tree(caption.tree)
        assert get_leaves(caption.tree) == caption.text.split()


@pytest.mark.parametrize(
    ("verb", "text", "expected"),
    [
        ("chase", "an elephant chases a cat", [("chase", "elephant", "cat")]),
        ("jump over", "an elephant jumps over a cat", [("jump", "elephant"), ("over", "elephant", "cat")]),
    ],
)
def test_a_graph_gives_each_animal_its_role(verb, text, expected):
    caption = make_action_caption(Triplet("elephant", verb, "cat"))
    assert caption.text == text
    assert [
        (word, *(caption.graph.nodes[n] for n in nodes)) for word, *nodes in extract_predicates(caption.graph)
    ] == expected


def test_a_build_under_another_hash_seed_has_the_same_fingerprint(dataset_dir, tmp_path):
    script = "import sys, pathlib, datasets_build.builders as b; b.build_dataset('scenes', pathlib.Path(sys.argv[1]))"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, cwd=Path(__file__).parents[3], check=True)
    assert read_manifest(tmp_path / "scenes").fingerprint == read_manifest(dataset_dir).fingerprint
