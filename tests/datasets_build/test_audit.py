import json
from dataclasses import replace
from pathlib import Path

import pytest
from huggingface_hub import DatasetCard

from datasets_build.audit import run_audit
from datasets_build.builders import vg_concept
from datasets_build.schema import Caption, Draft, Graph, Row, Triplet
from datasets_build.schema.images import ImageRef
from datasets_build.schema.manifest import DatasetInfo, DroppedRow, Manifest, SplitInfo, TaskType
from datasets_build.storage.card import render_card


def make_row(row_id, captions, images, **fields):
    """Return a row with `captions`, and with one image per character of `images`, which is also its hash."""
    captions = tuple(Caption(c) if isinstance(c, str) else c for c in captions)
    return Row(str(row_id), captions, tuple(ImageRef(Path(p), p) for p in images), **fields)


def audit_rows(task_type, *rows):
    """Audit a dataset of `task_type` that consists of `rows`."""
    return run_audit(Draft(DatasetInfo(name="t", version="1", shape=task_type), rows).get_splits())


def test_repeats_and_contradictions_when_choosing_an_image():
    audit = audit_rows(
        TaskType.CHOOSE_IMAGE,
        make_row(1, ["a dog"], "AB"),
        make_row(2, ["A dog."], "AB"),
        make_row(3, ["a dog"], "CA"),
        make_row(4, ["a cat"], "BA"),
        make_row(5, ["a cow"], "DD"),
    )
    assert (audit.repeats, audit.contradictions) == (["2"], ["3", "5"])


def test_a_negative_caption_that_is_true_elsewhere_is_a_contradiction():
    audit = audit_rows(
        TaskType.CHOOSE_CAPTION,
        make_row(1, ["x", "y"], "A"),
        make_row(2, ["y", "z"], "A"),
        make_row(3, ["z", "x"], "B"),
    )
    assert audit.contradictions == ["1"]


def test_readings_of_one_sentence_are_distinguished_by_structure_in_either_order():
    first, second = (Caption("same", graph=Graph((word,), ())) for word in "pq")
    audit = audit_rows(
        TaskType.MATCH,
        make_row(1, [first, second], "AB"),
        make_row(2, [second, first], "BA"),
        make_row(3, [first, first], "CD"),
    )
    assert (audit.repeats, audit.contradictions) == (["2"], ["3"])


@pytest.mark.parametrize(
    ("text", "triplet", "is_consistent"),
    [
        ("Two men sat on benches.", "man,sit,bench", True),
        ("a cat is next to teddy bears", "cat,nextto,teddybear", True),
        ("a cat lies on a mat", "cat,lie in,mat", True),
        ("a dog runs", "dog,run,", True),
        ("a woman holds a kite", "man,hold,kite", False),
        ("a man holds a kite", "man,fly,kite", False),
    ],
)
def test_a_sentence_matches_its_triplet_in_any_inflection(text, triplet, is_consistent):
    audit = audit_rows(TaskType.CHOOSE_IMAGE, make_row(1, [Caption(text, Triplet(*triplet.split(",")))], "AB"))
    assert audit.triplet_mismatches == ([] if is_consistent else ["1"])


def test_leaks_count_sentences_and_images_in_either_role():
    rows = (
        make_row(1, ["x"], "AB", split="train"),
        make_row(2, ["X."], "BC"),
        make_row(3, ["y"], "DE", split="validation"),
    )
    (leak,) = audit_rows(TaskType.CHOOSE_IMAGE, *rows).leaks
    assert (leak.splits, leak.images, leak.sentences) == (("test", "train"), 1, 1)


def test_a_length_cue_is_reported_only_for_the_types_that_it_predicts():
    added = [make_row(n, ["a", "a b" if n < 16 else "b"], "A", type="add") for n in range(20)]
    swapped = [make_row(n + 20, ["a b", "a" if n % 2 else "a b c"], "A", type="swap") for n in range(20)]
    audit = audit_rows(TaskType.CHOOSE_CAPTION, *added, *swapped)
    assert [(cue.type, cue.accuracy) for cue in audit.length_cues] == [("add", pytest.approx(18 / 20))]
    assert "fewer words wins 90.0% of 20 test rows of type add" in audit.format_report()


def test_rows_of_any_size_are_compared_by_their_true_and_false_candidates_in_any_order():
    audit = audit_rows(
        TaskType.CHOOSE_CAPTION,
        make_row(1, "abcd", "A", true_count=2),
        make_row(2, "badc", "A", true_count=2),
        make_row(3, "abcd", "A"),
        make_row(4, "acde", "A"),
    )
    assert (audit.repeats, audit.contradictions) == (["2"], ["3"])
    audit = audit_rows(
        TaskType.CHOOSE_IMAGE, make_row(1, "a", "ABC", true_count=2), make_row(2, "a", "DEB"), make_row(3, "a", "DC")
    )
    assert audit.contradictions == ["2"]


def test_one_longer_false_caption_of_four_is_not_a_length_cue_but_four_are():
    def get_cue_accuracies(*lengths):
        rows = [make_row(n, ["a " * length for length in lengths], "A") for n in range(20)]
        return [cue.accuracy for cue in audit_rows(TaskType.CHOOSE_CAPTION, *rows).length_cues]

    assert (get_cue_accuracies(3, 2, 2, 4, 30), get_cue_accuracies(3, 4, 4, 4, 4)) == ([], [1])


def test_two_crops_of_one_image_are_a_leak_but_not_a_contradiction():
    train, test = make_row(1, "ab", "A", split="train"), make_row(2, "ba", "A")
    audit = audit_rows(TaskType.CHOOSE_CAPTION, train, replace(test, images=(test.images[0].crop((0, 0, 5, 5)),)))
    assert (audit.contradictions, audit.leaks[0].images) == ([], 1)


def test_an_image_in_two_classes_is_a_contradiction_and_a_shared_class_is_not_a_leak():
    audit = audit_rows(
        TaskType.CLASSIFY, make_row(1, "a", "A"), make_row(2, "b", "A"), make_row(3, "a", "B", split="train")
    )
    assert (audit.contradictions, audit.leaks) == (["1", "2"], [])


def test_the_json_output_keeps_the_key_pictures():
    audit = audit_rows(TaskType.CHOOSE_IMAGE, make_row(1, "a", "AB", split="train"), make_row(2, "b", "BC"))
    output = json.loads(audit.model_dump_json())
    assert (output["counts"]["test"]["pictures"], output["leaks"][0]["pictures"]) == (2, 1)


def test_the_card_has_licence_citation_counts_and_audit_but_no_caption_or_unescaped_markup():
    info = DatasetInfo(
        name="a: b", version="1", shape=TaskType.RETRIEVE, licence="CC0", citation="Doe 2020", subset=True
    )
    rows = [make_row(n, ["secret words"], "A", type="<b>x</b>|[y](z)\n# big") for n in (1, 2)]
    splits = {"test": SplitInfo(rows=2, full_rows=9, fingerprint="f")}
    manifest = Manifest(info=info, splits=splits, dropped=[DroppedRow(id="3", reason="dead link")])
    card = DatasetCard(render_card(manifest, run_audit(Draft(info, rows).get_splits())))
    assert card.data.pretty_name == "a: b"
    for part in ("CC0", "Doe 2020", "**Subset.**", "| test | 2 | 9 | 1 | 1 |", "| 1 (ids 2) |", "| dead link | 1 |"):
        assert part in card.text
    assert r"| \<b\>x\</b\>\|[y]\(z) \# big | 2 |" in card.text
    assert "secret" not in card.content


def test_vg_concept_has_78_repeats_and_14_contradictions(real_data, tmp_path):
    audit = run_audit(vg_concept.build(real_data / "vg-concept", tmp_path).get_splits())
    assert (len(audit.repeats), len(audit.contradictions), audit.counts["test"].sentences) == (78, 14, 279)
