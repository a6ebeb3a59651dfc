"""What a run prints, and how it behaves in an environment that is incomplete."""

import logging
import subprocess
import sys
from importlib import metadata

import pytest

from benchmarks import evaluate
from benchmarks.results.formatting import render_result_text
from datasets_build.utils.errors import LibraryImportError, convert_import_errors
from datasets_build.utils.version import __version__, get_version
from tests.tiny_models import save_tiny_transformers_model
from tests.toy_data import ColourEncoder, make_toy_split, write_toy_dataset

ADAPTER_WITH_DEFERRED_ANNOTATION = """
from typing import TYPE_CHECKING
from tests.toy_data import ColourEncoder
if TYPE_CHECKING:
    from decimal import Context

class Deferred(ColourEncoder):
    def __init__(self, context: Context | None = None, blur: float = 0.0):
        super().__init__(blur)
"""


def run_command(directory, *arguments):
    command = [sys.executable, "-m", "benchmarks.run", "--benchmark", write_toy_dataset(directory), *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_a_run_prints_nothing_from_its_libraries(tmp_path):
    model_directory = save_tiny_transformers_model("siglip", tmp_path / "model")
    process = run_command(tmp_path, "--adapter", "clip", "--backbone", f"hf:{model_directory}")
    assert process.returncode == 0, process.stderr
    assert {line.split()[0] for line in process.stderr.splitlines() if line} == {"images", "captions", "Wrote"}


def test_recall_takes_one_line_after_the_accuracy_unless_requested(tmp_path):
    result = evaluate(ColourEncoder(), make_toy_split(tmp_path))
    [recall_line] = [line for line in str(result).splitlines() if "R@" in line]
    assert str(result).index("accuracy") < str(result).index(recall_line)
    assert "R@5" not in recall_line
    assert "R@5" in render_result_text(result, show_recall=True)


def test_a_caller_receives_notices_through_logging(tmp_path, caplog, capsys):
    (tmp_path / "file").touch()
    logging.getLogger("conceptbench").handlers.clear()
    with caplog.at_level(logging.WARNING, "conceptbench"):
        evaluate("random", make_toy_split(tmp_path), cache=tmp_path / "file" / "cache", progress=False)
    assert [record.name for record in caplog.records] == ["conceptbench"]
    assert capsys.readouterr().err == ""


def test_a_library_that_raises_on_import_gives_one_line_and_other_adapters_run(tmp_path):
    (tmp_path / "open_clip.py").write_text("raise AttributeError('module torch.jit has no attribute script')")
    process = run_command(tmp_path, "--adapter", "clip", "--adapter", "random")
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert "open_clip cannot be imported (AttributeError: module torch.jit has no attribute script)" in process.stderr
    assert "random on toy" in process.stdout


def test_only_errors_from_an_import_are_converted():
    with pytest.raises(LibraryImportError, match="missing_library"), convert_import_errors():
        import missing_library  # noqa: F401
    with pytest.raises(KeyError), convert_import_errors():
        {}["key"]


def test_an_annotation_that_exists_only_for_type_checking_is_not_evaluated(tmp_path):
    (tmp_path / "deferred.py").write_text(ADAPTER_WITH_DEFERRED_ANNOTATION)
    split = make_toy_split(tmp_path)
    by_name = evaluate(f"{tmp_path}/deferred.py:Deferred", split, settings={"blur": "0.5"})
    namespace = {"__name__": __name__}
    exec(ADAPTER_WITH_DEFERRED_ANNOTATION, namespace)
    in_memory = evaluate(namespace["Deferred"](blur=0.5), split)
    assert by_name.adapter.config["blur"] == in_memory.adapter.config["blur"] == 0.5


def test_a_result_is_made_without_package_metadata(tmp_path, monkeypatch):
    def raise_not_found(name):
        raise metadata.PackageNotFoundError(name)

    get_version.cache_clear()
    monkeypatch.setattr(metadata, "version", raise_not_found)
    try:
        libraries = evaluate("random", make_toy_split(tmp_path)).run.libraries
    finally:
        get_version.cache_clear()
    assert (libraries["conceptbench"], libraries["torch"]) == (__version__, "unknown")
