"""Entries under the multiple-choice protocol."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.engine import evaluate
from datasets_build.schema.manifest import TaskType
from datasets_build.storage.writer import write_dataset
from leaderboard.site import render_site
from tests.tiny_generative import save_tiny_vision_language
from tests.toy_data import write_toy_dataset
from tests.toy_entries import PAIR_SCORER, Repository
from tests.toy_pairs import PHOTOGRAPHS, make_paired_draft

CHOOSER = (
    PAIR_SCORER
    + """
    def choose_captions(self, images, options):
        return [self.choose(image, captions, len(images)) for image, captions in zip(images, options)]

    def choose(self, image, captions, batch_size):
        return int(np.argmax([compute_score(image, caption) for caption in captions]))
"""
)
VIOLATIONS = {
    "It depends on its batch": "captions[0].text.startswith('left') == (batch_size > 2)",
    "are random": "captions[0].text.startswith('left') == (np.random.default_rng().random() < 0.5)",
    "It uses other rows": "captions[0].text.startswith('left') == self.is_repeated(image, captions)",
}
MEMORY = """
    def setup(self, runtime):
        self.first_pixels = {}

    def is_repeated(self, image, captions):
        pixels = image.tobytes()
        return self.first_pixels.setdefault(frozenset(caption.text for caption in captions), pixels) != pixels
"""


@pytest.fixture
def repository(tmp_path):
    """A clone with the dataset `paired`, in which each of 21 photographs has its own captions."""
    data_directory = tmp_path / "data"
    photographs = [(f"verb{index}", *labels) for index, (_, *labels) in enumerate(PHOTOGRAPHS * 3)]
    write_dataset(make_paired_draft(data_directory / ".images", photographs), data_directory)
    return Repository(tmp_path / "clone", data_directory)


def submit_chooser(repository, source=CHOOSER):
    return repository.submit(source, benchmark="paired", protocol="multiple-choice")


def test_a_chooser_is_checked_verified_and_ranked_apart_from_pair_scores(repository, tmp_path):
    verdict, reasons = submit_chooser(repository).check()
    assert (verdict, "Recomputed 42 of 42 rows." in reasons) == ("spot-checked", True)
    assert repository.run_command("verify", "mine").stdout.startswith("mine: verified on paired")
    assert repository.result.run.command[-2:] == ["--protocol", "multiple-choice"]
    evaluate("random", "paired", data=repository.data).save(tmp_path / "local")
    scored, chosen = render_site(tmp_path / "site", [tmp_path / "local"], repository.data, repository.root)
    assert ([entry.label for entry in scored.entries], scored.is_multiple_choice) == (["random"], False)
    assert [(entry.label, entry.rank) for entry in chosen.ranked_entries] == [("mine", 1)]


@pytest.mark.parametrize("diagnosis", VIOLATIONS)
def test_a_chooser_whose_answer_depends_on_more_than_its_question_is_rejected(repository, diagnosis):
    choice = "np.argmax([compute_score(image, caption) for caption in captions])"
    submit_chooser(repository, CHOOSER.replace(choice, VIOLATIONS[diagnosis]) + MEMORY)
    assert diagnosis in repository.get_rejection()
    assert repository.run_command("verify", "mine").exit_code == 1


@pytest.mark.parametrize(("votes", "reason"), [([2, 0], "edited or stale"), ([2, 1], "not counts of the rotations")])
def test_edited_votes_are_rejected(repository, votes, reason):
    predictions = submit_chooser(repository).result.evidence
    scores = np.tile(np.float32(votes), (len(predictions.rows.id), 1))
    repository.forge_result(replace(predictions, rows=replace(predictions.rows, scores=scores)))
    assert reason in repository.get_rejection()


def test_pair_scores_are_rejected_in_a_multiple_choice_entry(repository):
    repository.submit(CHOOSER, benchmark="paired").set_fields(protocol="multiple-choice")
    assert "--protocol score; expected multiple-choice" in repository.get_rejection()


def test_the_built_in_vqascore_makes_a_verified_entry(repository):
    save_tiny_vision_language("llava", repository.home / "model")
    options = ["--adapter", "vqascore", "--backbone", "hf:model", "--training-data", "Noise."]
    repository.run_command("new", "mine", *options, "--protocol", "multiple-choice")
    write_toy_dataset(repository.data, TaskType.CHOOSE_CAPTION, rows=2)
    repository.run_command("run", "mine", "--benchmark", "toy", "--verify")
    (path,) = repository.entry.result_paths
    assert (repository.entry.get_status(path), repository.result.run.protocol) == ("verified", "multiple-choice")
    assert repository.check()[0] == "spot-checked"
