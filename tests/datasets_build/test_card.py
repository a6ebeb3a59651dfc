import pytest
from huggingface_hub import DatasetCard

from benchmarks import evaluate
from datasets_build.schema.manifest import TaskType
from datasets_build.storage import card
from scripts.refresh_controls import refresh_controls
from tests.toy_data import ColourEncoder, write_toy_dataset


@pytest.mark.parametrize(
    ("licence", "expected_ids"),
    [
        ("Table: MIT. Photographs: Visual Genome, CC BY 4.0.", ["mit", "cc-by-4.0"]),
        ("Table: CC BY 4.0. The photographs belong to third parties.", ["cc-by-4.0", "other"]),
        ("CC BY-NC 4.0, by PERMIT only", ["other"]),
        ("CC-BY-NC-SA-4.0", ["cc-by-nc-sa-4.0"]),
        ("unknown", ["unknown"]),
    ],
)
def test_licence_text_maps_to_hub_licence_ids(licence, expected_ids):
    assert card.get_hub_licence_ids(licence) == expected_ids


def test_a_card_shows_control_scores_for_its_fingerprint_or_else_the_command(tmp_path, monkeypatch):
    def build_card_text(rows):
        return DatasetCard.load(write_toy_dataset(tmp_path, TaskType.CHOOSE_CAPTION, rows) / card.CARD_FILE).text

    assert "--adapter bag-of-words" in build_card_text(24)
    for limit in (None, 5):
        result = evaluate(ColourEncoder(), tmp_path / "toy", name="bag-of-words", limit=limit)
        result.save(tmp_path / f"entries/{limit}/results")
    monkeypatch.setattr(card, "CONTROL_SCORES_PATH", tmp_path / "controls.csv")
    assert refresh_controls(tmp_path / "entries", card.CONTROL_SCORES_PATH) == 1
    assert "| accuracy | 100.00 | 50.00 |" in build_card_text(24)
    assert "--adapter bag-of-words" not in build_card_text(24) and "--adapter language-prior" in build_card_text(24)
    assert "| accuracy |" not in build_card_text(12)
