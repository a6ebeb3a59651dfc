"""The disk serves built-in adapters that are made by name, and adapters that declare a key."""

import ast
import importlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from baselines.adapters.controls import Random
from baselines.localizers.masks import mask_path
from benchmarks import evaluate
from benchmarks.adapter import AdapterError
from benchmarks.execution import cache_keys, sources
from benchmarks.execution.runtime import Runtime
from benchmarks.registry import BUILT_IN, build_adapter, get_adapter_parameters
from datasets_build.utils.log import warn_once
from tests.tiny_models import save_tiny_role_model, save_tiny_transformers_model
from tests.toy_data import ColourEncoder, ColourPairScorer, make_toy_split

SERVED_ADAPTER = """
from tests.toy_data import ColourEncoder

class Served(ColourEncoder):
    def __init__(self, model: str = "small", api_key: str = "", worker_count: int = 1):
        super().__init__()
        self.model = model

    def get_cache_key(self):
        return {"model": self.model}
"""


@pytest.fixture
def split(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    warn_once.cache_clear()
    return make_toy_split(tmp_path / "images")


def get_scores(result):
    return result.evidence.rows.scores


def list_cache_files():
    return list(Path(os.environ["CONCEPTBENCH_CACHE"]).glob("*.sqlite"))


def test_an_adapter_without_a_key_sees_every_change_and_gets_one_notice(split, capsys):
    class FileReadingScorer(ColourPairScorer):
        def identity(self):
            return {}

        def score_pairs(self, images, captions):
            return np.fromfile("sign.bin") * super().score_pairs(images, captions)

    for sign, accuracy in ((1.0, 1), (-1.0, 0)):
        np.array([sign]).tofile("sign.bin")
        assert evaluate(FileReadingScorer(), split).metrics["accuracy"].value == accuracy
    assert capsys.readouterr().err.count("get_cache_key()") == 1 and not list_cache_files()


def test_only_the_declared_key_and_the_precision_invalidate_the_cache(split):
    def count_computed(suffix="", precision="fp32", **settings):
        Path("served.py").write_text(SERVED_ADAPTER + suffix)
        return evaluate("served.py:Served", split, settings=settings, precision=precision).run.computed.get("images", 0)

    assert count_computed() == 12
    assert count_computed(api_key="new") == count_computed(worker_count=8) == count_computed("TIMEOUT = 9") == 0
    assert count_computed(model="large") == count_computed(precision="bf16") == 12


def test_a_key_of_none_turns_the_disk_off_without_a_notice(split, capsys):
    adapter = ColourEncoder()
    adapter.get_cache_key = lambda: None
    for _ in range(2):
        evaluate(adapter, split)
    assert len(adapter.images) == 24 and not list_cache_files() and "not cached" not in capsys.readouterr().err


def test_a_key_that_is_not_plain_data_is_refused(split):
    adapter = ColourEncoder()
    adapter.get_cache_key = lambda: {"weights": np.zeros(5000)}
    with pytest.raises(AdapterError, match="get_cache_key"):
        evaluate(adapter, split)


def test_no_class_gets_the_outputs_of_its_base_or_of_another_class_with_an_equal_key(split):
    class Inheriting(ColourEncoder):
        sign = 1

        def encode_captions(self, captions):
            return self.sign * super().encode_captions(captions)

    class Declaring(Inheriting):
        sign, get_cache_key = -1, ColourEncoder.get_cache_key

    changed = Inheriting()
    changed.sign = -1
    adapters = ColourEncoder(), Inheriting(), changed, Declaring()
    assert [evaluate(adapter, split).metrics["accuracy"].value for adapter in adapters] == [1, 1, 0, 0]


def test_the_key_of_an_adapter_covers_its_encoder_and_its_image_encoder(split):
    class Component(ColourEncoder):
        pass

    dual, reranker = ColourEncoder(), ColourPairScorer()
    dual.image_encoder, reranker.encoder = Component(), Component()
    for adapter in (dual, reranker):
        assert [bool(evaluate(adapter, split, rerank=4).run.computed) for _ in range(2)] == [True, False]


def test_a_built_in_adapter_uses_the_disk_only_when_it_is_made_by_name(split, monkeypatch):
    def encode_negated(self, captions, encode=Random.encode_captions):
        return -encode(self, captions)

    class DelegatingScorer:
        def setup(self, runtime):
            self.component = Random()
            self.component._hash_to_vectors = lambda contents: np.ones((len(contents), 2))
            self.cached = runtime.encoder(self.component)

        def score_pairs(self, images, captions):
            return self.cached.captions(captions).values[:, 0]

    named, cached = evaluate("random", split), evaluate("random", split)
    as_object = evaluate(Random(), split)
    assert named.run.computed == as_object.run.computed and not cached.run.computed
    assert named.adapter.code is None and as_object.adapter.code is None
    assert evaluate(DelegatingScorer(), split).ties == 24

    patched = Random()
    patched.encode_captions = encode_negated.__get__(patched)
    subclassed = type("Negated", (Random,), {"encode_captions": encode_negated})()
    results = [evaluate(patched, split), evaluate(subclassed, split)]
    monkeypatch.setattr(Random, "encode_captions", encode_negated)
    for result in (*results, evaluate("random", split)):
        assert np.array_equal(get_scores(result), -get_scores(named)) and result.adapter.code


def test_every_setting_of_every_built_in_adapter_changes_its_key(tmp_path):
    directories = [tmp_path / "first", tmp_path / "second"]
    for directory in directories:
        save_tiny_transformers_model("clip", directory)
    (directories[1] / "config.json").write_text((directories[0] / "config.json").read_text() + " ")
    first, second = directories
    base = {"backbone": f"hf:{first}", "localizer": f"dense:{first}", "roles": "off"}
    changes = {"backbone": f"hf:{second}", "localizer": f"dense:{second}", "seed": 1, "parse": True, "threshold": 0.5}
    changes |= {
        "entities": "subject",
        "sub_image": "crop",
        "recipe": "roles",
        "roles": str(save_tiny_role_model(tmp_path)),
    }
    changes |= {"score": "likelihood", "question": "Is it {}?", "tiles": True}

    def compute_key(name, settings):
        adapter = build_adapter(name, settings).adapter
        Runtime().set_up_adapter(adapter)
        return cache_keys.compute_built_in_key(adapter)

    for name in BUILT_IN.keys() - {"slip", "openai"}:  # slip is clip on another format; see test_openai.py
        # test_training.py covers checkpoints. Like --device, device_map is not part of a key.
        names = get_adapter_parameters(name).keys() - {"checkpoint", "device_map"}
        settings = {key: value for key, value in base.items() if key in names}
        keys = [compute_key(name, settings), *(compute_key(name, settings | {key: changes[key]}) for key in names)]
        assert len(set(keys)) == len(keys), name


def test_an_edited_mask_changes_the_key(split, tiny_backbone):
    settings = {"backbone": tiny_backbone, "localizer": "masks:masks"}
    paths = [
        mask_path(Path("masks"), image.open(), row.captions[0].triplet) for row in split.rows for image in row.images
    ]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(path)
    before = evaluate("relationclip", split, settings=settings)
    Image.fromarray(np.array([[1, 0], [0, 2]], np.uint8)).save(paths[0])
    after = evaluate("relationclip", split, settings=settings)
    assert (get_scores(before) != get_scores(after)).any()


@pytest.mark.parametrize("function_name", ["get_project_digest", "get_library_version"])
def test_other_source_or_library_versions_miss_the_cache(function_name, split, monkeypatch):
    evaluate("random", split)
    monkeypatch.setattr(cache_keys, function_name, lambda *arguments: "other")
    assert evaluate("random", split).run.computed["captions"] == 24


def test_source_that_is_edited_under_a_running_program_is_not_cached(split, monkeypatch, capsys):
    monkeypatch.setattr(sources, "_START_TIME", 0)  # as if every file had been saved since
    assert all(evaluate("random", split).run.computed for _ in range(2))
    assert "until a restart" in capsys.readouterr().err and not list_cache_files()


def test_a_library_checkout_is_identified_by_its_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "toy_fork").mkdir()
    versions = set()
    for source in ("A = 1", "A = 22"):
        (tmp_path / "toy_fork/__init__.py").write_text(source)
        importlib.invalidate_caches()
        versions.add(cache_keys.get_library_version.__wrapped__("toy_fork"))
    assert len(versions) == 2


def test_every_model_library_that_baselines_imports_is_in_the_key():
    imported = set()
    for file in (sources.ROOT / "baselines").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    unrelated = {"cachetools", "captum", "huggingface_hub", "matplotlib", "pydantic", "typer"}
    unrelated |= {"accelerate", "httpx2", "openai"}  # these assign weights to devices, or send requests
    project = {"baselines", "benchmarks", "datasets_build"}
    assert imported - sys.stdlib_module_names - unrelated - project <= set(cache_keys.MODEL_LIBRARIES)


def test_the_code_hash_follows_the_loaded_file_and_its_helper_modules(split):
    source = (
        "import toy_helper\nfrom tests.toy_data import ColourEncoder\nclass UserAdapter(ColourEncoder): version = {}"
    )

    def build_version(version, helper_source):
        Path("mine.py").write_text(source.format(version))
        Path("toy_helper.py").write_text(helper_source)
        sys.modules.pop("toy_helper", None)
        return build_adapter("mine.py:UserAdapter", {})

    first, edited = build_version(1, "A = 1"), build_version(2, "A = 1")
    assert evaluate(first, split).adapter.code == build_version(1, "A = 1").code_digest
    assert len({first.code_digest, edited.code_digest, build_version(1, "A = 22").code_digest}) == 3
    sys.modules.pop("toy_helper", None)
