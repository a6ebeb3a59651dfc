import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from baselines.backbones import provenance
from benchmarks.registry import build_adapter
from benchmarks.results.result import Result
from datasets_build.resolve import load_splits
from datasets_build.utils.errors import InvalidArgumentError, InvalidFileError, NotFoundError, OutputExistsError
from submissions.__main__ import app
from submissions._tools import result_checks, rules
from submissions._tools.entry import load_entries
from submissions._tools.outcomes import SubmissionRejectedError
from submissions._tools.running import WeightsMismatchError
from tests.tiny_models import save_tiny_transformers_model
from tests.toy_data import write_toy_dataset
from tests.toy_entries import DUAL_ENCODER

GUIDE = Path(__file__).parents[2] / "docs" / "submitting.md"
KEY = "a-made-up-key-0123456789"
TORCH = DUAL_ENCODER + "    def __init__(self):\n        import torch\n        self.model = {}\n"


def test_the_recorded_command_repeats_the_run_from_the_root_and_names_no_machine(repository):
    source = DUAL_ENCODER + "    def describe(self):\n        return Description(config={'file': __file__})\n"
    result = repository.submit("from benchmarks import Description\n" + source).result
    assert result.run.command == ["--adapter", "submissions/mine/adapter.py:Adapter", "--benchmark", "toy"]
    assert str(repository.home) not in result.model_dump_json()
    command = [sys.executable, "-m", "benchmarks.run", *result.run.command, "--data", repository.data, "--json"]
    (repeated,) = json.loads(subprocess.run(command, cwd=repository.home, capture_output=True, check=True).stdout)
    assert repeated["metrics"] == result.model_dump()["metrics"]


def test_a_run_replaces_the_older_result_of_its_benchmark_alone(repository):
    (old,) = repository.submit().entry.result_paths
    repository.run_command("run", "mine", "--benchmark", "match")
    (repository.entry.directory / "adapter.py").write_text(DUAL_ENCODER)
    repository.run_command("run", "mine", "--benchmark", "toy")
    assert [Result.load(path).benchmark.name for path in repository.entry.result_paths] == ["match", "toy"]
    assert not old.exists() and len(list(old.parent.iterdir())) == 4
    assert "match: rejected" in repository.get_rejection()


def test_a_built_in_entry_pins_its_weights(repository, tiny_backbone):
    repository.run_command("new", "mine", "--adapter", "clip", "--backbone", tiny_backbone, "--training-data", "Noise.")
    repository.run_command("run", "mine", "--benchmark", "toy")
    assert repository.entry.submission.weights == repository.result.adapter.weights
    assert repository.check()[0] == "spot-checked"
    repository.set_fields(weights="")
    assert "not pinned" in repository.get_rejection()
    repository.set_fields(weights="0" * 64)
    assert "expected " + "0" * 64 in repository.get_rejection()
    with pytest.raises(WeightsMismatchError, match="0" * 64):
        repository.run_command("run", "mine", "--benchmark", "toy")
    repository.edit_result(lambda record: record["adapter"].update(weights="0" * 64))
    assert "expected the pinned" in repository.get_rejection()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "LAION"),
        (["--training-data", "Noise."], "Noise."),
        (
            ["--adapter", "relationclip", "--set", "localizer=owlvit:finder"],
            "LAION, undeclared data",
        ),
    ],
)
def test_training_data_is_derived_unless_the_authors_state_it(
    repository, tiny_backbone, monkeypatch, options, expected
):
    monkeypatch.setitem(provenance._COLLECTIONS_BY_TAG, "random", ("laion",))
    save_tiny_transformers_model("owlvit", repository.home / "finder")
    repository.run_command("new", "mine", "--adapter", "clip", "--backbone", tiny_backbone, *options)
    repository.run_command("run", "mine", "--benchmark", "toy")
    assert repository.entry.format_training_data(repository.result) == expected


def test_derived_training_data_follows_the_backbone(repository, tiny_backbone, monkeypatch):
    monkeypatch.setitem(provenance._COLLECTIONS_BY_TAG, "random", ("laion",))
    repository.run_command("new", "mine", "--adapter", "clip", "--backbone", tiny_backbone)
    repository.run_command("run", "mine", "--benchmark", "toy")
    assert "laion" in repository.entry.format_training_data(repository.result).lower()
    save_tiny_transformers_model("siglip", repository.home / "other")
    repository.set_fields(backbone="hf:other", weights="")
    repository.run_command("run", "mine", "--benchmark", "toy")
    assert repository.entry.format_training_data(repository.result) == "undeclared data"
    assert "training_data" in repository.get_rejection()


@pytest.mark.parametrize(
    ("trained_on", "level"),
    [([], "unknown"), (["none"], "clean"), (["LAION 2B"], "clean"), (["custom:toy"], "contaminated")],
)
def test_trained_on_reaches_the_stored_result(repository, trained_on, level):
    assert repository.submit(DUAL_ENCODER, trained_on=trained_on).result.contamination.level == level
    assert repository.check()[0] == "spot-checked"
    repository.run_command("verify", "mine")
    assert repository.result.contamination.level == level
    repository.set_fields(trained_on=["coco"])
    assert "conceptbench submit run mine" in repository.get_rejection()


def test_an_entry_with_weights_cannot_declare_no_training(repository):
    source = TORCH.format("torch.nn.Linear(1, 1); torch.nn.init.ones_(self.model.weight)")
    assert (
        "trained_on is 'none'" in repository.submit(source, trained_on=["none"], training_data="Noise.").get_rejection()
    )


def test_a_trained_entry_pins_its_checkpoint_too(repository, tiny_backbone, tmp_path):
    splits = load_splits(write_toy_dataset(tmp_path / "data", splits=("train", "validation")))

    def train(seed):
        settings = {"backbone": tiny_backbone, "recipe": "default,epochs=1", "seed": seed}
        adapter = build_adapter("finetuned-clip", settings).adapter
        adapter.fit(splits["train"], splits["validation"], tmp_path / f"{seed}.safetensors")
        shutil.copyfile(adapter.required_checkpoint.path, repository.home / "tuned.safetensors")
        return adapter.required_checkpoint.pin

    options = "--adapter", "finetuned-clip", "--set", "checkpoint=tuned.safetensors", "--training-data", "Noise."
    repository.run_command("new", "mine", *options)
    checkpoint = train(seed=0)
    repository.run_command("run", "mine", "--benchmark", "toy")
    assert repository.entry.submission.weights.endswith(f"+{checkpoint}")
    assert "of this benchmark's images" in repository.result.contamination.reason
    assert repository.check()[0] == "spot-checked"
    train(seed=1)
    assert repository.check() == (
        "not runnable here",
        "  toy: not runnable here. The local checkpoint is not the pinned one.\n",
    )
    (repository.home / "tuned.safetensors").unlink()
    assert repository.check()[0] == "not runnable here"


def test_a_control_is_marked_and_takes_settings(repository):
    repository.run_command("new", "mine", "--adapter", "random", "--set", "seed=3", "--title", 'A "coin"\n🪙')
    repository.run_command("run", "mine", "--benchmark", "toy")
    assert (repository.entry.submission.control, repository.entry.submission.title) == (True, 'A "coin"\n🪙')
    assert repository.result.adapter.config == {"seed": 3}
    assert repository.check()[0] == "spot-checked"
    repository.set_fields(control=False)
    assert "control must be true" in repository.get_rejection()


@pytest.mark.filterwarnings("ignore:QuickGELU mismatch")  # of the tiny model that stands in
def test_the_guides_adapter_is_pinned_and_passes(repository, tiny_backbone):
    (source,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    source = source.replace("ViT-B-32-quickgelu", "Tiny-ViT").replace("openai", "random")
    assert len(source.splitlines()) <= 20
    assert len(repository.submit(source).entry.submission.weights) == 64
    assert "training_data" in repository.get_rejection()
    repository.set_fields(training_data="Noise.")
    assert repository.check()[0] == "spot-checked"


def test_weights_that_differ_on_each_load_are_rejected(repository):
    repository.submit(TORCH.format("{'head': torch.nn.Linear(2, 2)}"), training_data="Noise.")
    assert "expected the pinned" in repository.get_rejection()


def test_an_untrained_model_gets_no_result(repository):
    with pytest.raises(SubmissionRejectedError):
        repository.submit(TORCH.format("torch.nn.TransformerEncoderLayer(4, 1, 4)"))
    assert not repository.entry.result_paths


def test_a_key_reaches_no_result_and_no_message(repository, monkeypatch):
    monkeypatch.setenv("VENDOR_KEY", KEY)
    describe = "    def describe(self):\n        return Description(config={'url': '?k=' + os.environ['VENDOR_KEY']})\n"
    source = "import os\nfrom benchmarks import Description\n" + DUAL_ENCODER + describe
    assert repository.submit(source, api_keys=["VENDOR_KEY"]).result.adapter.config == {"url": "?k=<hidden>"}
    assert repository.check()[0] == "spot-checked"
    (repository.entry.directory / "adapter.py").write_text("import os\nraise KeyError(os.environ['VENDOR_KEY'])")
    assert "KeyError: '<hidden>'" in repository.get_rejection()
    repository.edit_result(lambda record: record["run"].update(hardware=KEY))
    reasons = repository.get_rejection()
    assert "contains an API key" in reasons and KEY not in reasons


def test_an_issued_key_is_known_by_its_form_where_the_variable_is_not_set(repository):
    repository.submit().edit_result(lambda record: record["run"].update(hardware="sk-" + "x" * 40))
    assert "contains an API key" in repository.get_rejection()


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"url": "javascript:alert(1)"}, "url must start"),
        ({"requirements": ["--no-index"]}, "not a requirement"),
        ({"requirements": ["mine @ file:///mine.whl"]}, "URL requirement"),
        ({"api_keys": ["not a name"]}, "api_keys.0"),
        ({"adapter": "os:system"}, "adapter.py:CLASS"),
        ({"trained_on": ["my album"]}, "not a known source"),
        ({"train_command": "train --from https://ada:hunter2@example.org/data"}, "contains a credential"),
        ({"titel": "A slip"}, "titel"),
        ({"format": 2}, "format"),
        ({"backbone": "ViT-B-32:openai@/home/me/epoch_1.pt"}, "machine-specific path"),
    ],
)
def test_bad_metadata_is_rejected(repository, fields, reason):
    repository.submit().set_fields(**fields)
    assert reason in repository.get_rejection()


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("__init__.py", "not a package"),
        ("results/a.py", "not part of a"),
        ("results/.model.py", "not part of a"),
        ("results/.a.json", "not part of a"),
    ],
)
def test_stray_files_are_rejected(repository, file, reason):
    (repository.submit().entry.directory / file).touch()
    assert reason in repository.get_rejection()


@pytest.mark.parametrize(
    ("arguments", "error_type", "value"),
    [
        (["../up"], SubmissionRejectedError, "up"),
        (["a", "--trained-on", "cocco"], InvalidArgumentError, "cocco"),
        (["a", "--trained-on", "vg-concept/train"], InvalidArgumentError, "train"),
        (["a", "--adapter", "openai"], InvalidArgumentError, "server"),
        (["a", "--adapter", "clap"], InvalidArgumentError, "--adapter"),
        (["a", "--adapter", "clip", "--set", "sed=1"], InvalidArgumentError, "'sed'"),
        (["a", "--adapter", "clip", "--set", "api_key=1"], SubmissionRejectedError, "api_key"),
    ],
)
def test_new_refuses_and_writes_nothing(repository, arguments, error_type, value):
    with pytest.raises(error_type, match=value):
        repository.run_command("new", *arguments)
    assert not repository.home.exists()


def test_a_failed_new_leaves_no_entry(repository, monkeypatch):
    def fail_copy(*paths):
        assert not load_entries(repository.root)  # the state that a killed process would leave
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(shutil, "copyfile", fail_copy)
        repository.run_command("new", "mine")
    assert not list(repository.root.iterdir())
    repository.run_command("new", "mine")
    assert repository.entry.name == "mine"


@pytest.mark.parametrize(
    "line",
    ["url = " + "[" * 5000 + "]" * 5000, "url = " + "{a = " * 5000 + "1" + "}" * 5000, "a." * 5000 + "a = 1", "url = "],
    ids=["arrays", "tables", "keys", "no value"],
)
def test_invalid_toml_is_refused_with_its_line(tmp_path, line):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "submission.toml").write_text(f'title = "Mine"\n{line}\n')
    with pytest.raises(InvalidFileError, match=r"submission\.toml.* line 2"):
        load_entries(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_metadata_saved_by_a_windows_editor_is_read_and_pinned(repository, encoding):
    repository.run_command("new", "mine", "--title", "Café")
    path = repository.entry.directory / "submission.toml"
    path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    repository.run_command("run", "mine", "--benchmark", "toy")
    assert (repository.entry.submission.title, repository.entry.submission.weights) == ("Café", "none")


def test_new_overwrites_nothing(repository):
    repository.submit(DUAL_ENCODER)
    with pytest.raises(OutputExistsError):
        repository.run_command("new", "mine")
    assert (repository.entry.directory / "adapter.py").read_text() == DUAL_ENCODER


def test_entries_are_read_without_running_them(repository):
    (repository.submit().entry.directory / "adapter.py").write_text("raise AssertionError")
    repository.set_fields(url="javascript:alert(1)")
    (entry,) = load_entries(repository.root)
    assert (entry.name, entry.get_status(entry.result_paths[0]), entry.link) == ("mine", "self-reported", None)


def test_two_entries_may_name_their_modules_alike(repository):
    repository.submit()
    shutil.copytree(repository.root / "mine", repository.root / "other", ignore=shutil.ignore_patterns("results"))
    for name, source in ("mine", DUAL_ENCODER), ("other", DUAL_ENCODER.replace("sin", "cos")):
        (repository.root / name / "helper_module.py").write_text(source)
        (repository.root / name / "adapter.py").write_text("from helper_module import Adapter")
        repository.run_command("run", name, "--benchmark", "toy")
    assert (
        len({Result.load(entry.result_paths[0]).evidence.compute_digest() for entry in load_entries(repository.root)})
        == 2
    )
    assert repository.run_command("check").stdout.count("spot-checked\n") == 2


def test_the_committed_entries_agree_with_their_per_row_scores():
    for entry in load_entries():
        rules.check_directory(entry)
        for result in map(Result.load, entry.result_paths):
            result_checks.check_against_entry(result, entry)
            result_checks.check_metrics(result)


def test_weights_that_appear_replace_the_claim_that_there_are_none(repository):
    source = DUAL_ENCODER + "    def describe(self):\n        return Description(weights='1' * 64)\n"
    entry = repository.submit("from benchmarks import Description\n" + source).entry
    assert (entry.submission.weights, entry.format_training_data(repository.result)) == (
        "1" * 64,
        "undeclared data",
    )
    assert "# their hash" in (entry.directory / "submission.toml").read_text()
    assert "training_data" in repository.get_rejection()


def test_an_installed_copy_takes_no_entry_but_the_users_clone_does(tmp_path, monkeypatch):
    installed, clone = tmp_path / "site-packages", tmp_path / "clone"
    for home in installed, clone:
        (home / "submissions" / "_tools").mkdir(parents=True)
    (clone / "pyproject.toml").touch()
    monkeypatch.setattr("submissions._tools.entry.OFFICIAL_ROOT", installed / "submissions")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NotFoundError, match="--root"):
        CliRunner().invoke(app, ["new", "mine"], catch_exceptions=False)
    monkeypatch.chdir(clone / "submissions")
    CliRunner().invoke(app, ["new", "mine"], catch_exceptions=False)
    assert [path.parts[-4] for path in tmp_path.rglob("submission.toml")] == ["clone"]
