from collections import Counter

import pytest

from datasets_build.builders import build_dataset, build_draft, vg_concept_clean
from datasets_build.builders.vg_concept import load_image_ids
from datasets_build.builders.vg_concept_clean import labels
from datasets_build.builders.vg_concept_clean.labels import LabelPair, compute_agreement, hash_sentence, load_labels
from datasets_build.schema import Caption, Row
from datasets_build.schema.images import ImageRef
from datasets_build.storage.reader import read_split


def test_agreement_is_cohens_kappa():
    counts = {("true", "true"): 20, ("true", "false"): 5, ("false", "true"): 10, ("false", "false"): 15}
    assert compute_agreement([LabelPair(*pair) for pair in Counter(counts).elements()]) == pytest.approx((0.7, 0.4))


def test_every_image_is_labelled():
    assert len(load_labels()) == 3_201
    assert {image_id for image_id, _ in load_labels()} == load_image_ids()
    assert labels.labels_of(min(load_image_ids()), "An elk reads a book.") is None


def test_a_row_is_kept_once_and_only_if_both_passes_confirm_both_images(tmp_path, monkeypatch):
    label_pairs = {1: ("true", "true"), 2: ("false", "false"), 3: ("true", "unclear"), 4: ("false", "true")}
    monkeypatch.setattr(
        labels, "load_labels", lambda: {(i, hash_sentence("An elk.")): LabelPair(*label_pairs[i]) for i in label_pairs}
    )

    def make_row(row_id, *ids):
        extra = dict(zip(("pos_image_id", "neg_image_id"), ids, strict=True))
        return Row(row_id, (Caption("An elk."),), tuple(ImageRef(tmp_path, str(i)) for i in ids), extra=extra)

    rows = [make_row("10", 1, 2), make_row("9", 1, 2), make_row("11", 3, 2), make_row("12", 1, 4), make_row("13", 1, 5)]
    kept, dropped = vg_concept_clean.filter_confirmed_rows(rows)
    assert kept == [rows[1]]
    assert [row.reason.split()[-1] for row in dropped] == ["row", "positive", "negative", "negative"]


def test_the_real_rows_equal_vg_concepts_and_an_existing_build_avoids_the_download(real_data, web, tmp_path):
    unfiltered = read_split(build_dataset("vg-concept", tmp_path, real_data / "vg-concept"))
    assert all(None not in vg_concept_clean.get_row_labels(row) for row in unfiltered.rows)
    draft = build_draft("vg-concept-clean", None, tmp_path / "work")
    by_id = {row.id: row for row in unfiltered.rows}
    assert (draft.info, len(draft.rows)) == (vg_concept_clean.INFO, 4_314)
    assert all(row == by_id[row.id] for row in draft.rows)
