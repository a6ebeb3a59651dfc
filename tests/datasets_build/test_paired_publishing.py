import pytest

from datasets_build.resolve import load_split
from datasets_build.storage.reader import read_split
from datasets_build.storage.writer import write_dataset
from tests.datasets_build.test_publish import run_command, run_publish
from tests.toy_pairs import DESIGN, make_paired_draft


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize("scope", ["everything", "annotations", "ids"])
def test_design_survives_publishing_and_restoring(scope, tmp_path):
    directory = write_dataset(make_paired_draft(tmp_path / "images"), tmp_path)
    data_directory = tmp_path / "restored"
    run_publish(directory, "--upload", scope)
    if scope != "everything":
        run_command("restore", "lab/set@1.0.0", "--source", directory, "--data", data_directory)
    restored = load_split("lab/set@1.0.0", data_dir=data_directory)
    assert (restored.info.design, restored.fingerprint) == (DESIGN, read_split(directory).fingerprint)
