import os
import subprocess
import sys
from dataclasses import asdict

import huggingface_hub
import open_clip
import pytest

from baselines.backbones import backbone
from baselines.backbones.open_clip_registry import read_architecture
from baselines.backbones.weights import ModelDownloadError
from benchmarks.execution.runtime import Runtime
from datasets_build.utils import hash_cache
from datasets_build.utils.hashing import hash_file, hash_json
from datasets_build.utils.packages import ROOT

DEFERRED_IMPORT_PROGRAM = """
import sys
from baselines.backbones import Backbone
from baselines.backbones.startup import import_open_clip
from benchmarks.execution.runtime import Runtime

assert Backbone("ViT-B-32", Runtime()).open_clip_settings.quick_gelu and "torch" not in sys.modules
import_open_clip()
import open_clip
assert not {"timm", "transformers", "torch._dynamo"} & sys.modules.keys()
assert not any("Deferring" in repr(finder) for finder in sys.meta_path)
assert isinstance(open_clip.model.TimmModel, type)
"""
CACHE_KEY_PROGRAM = """
import sys
from pathlib import Path
from baselines.backbones import backbone
from benchmarks.execution.runtime import Runtime

backbone.MIN_OVERLAPPED_BYTES = 1
assert backbone.Backbone("RN50:openai", Runtime(Path(sys.argv[1]))).get_cache_fields() and "torch" not in sys.modules
"""


def test_settings_need_no_torch_and_open_clip_defers_its_optional_libraries():
    subprocess.run([sys.executable, "-c", DEFERRED_IMPORT_PROGRAM], cwd=ROOT, check=True)


def test_the_registrys_files_agree_with_open_clip():
    entries = {name: entry for name in open_clip.list_models() if (entry := read_architecture(name))}
    assert len(entries) > 100
    for name, (config, config_by_tag, default_preprocess) in entries.items():
        tags = open_clip.list_pretrained_tags_by_model(name)
        assert config == open_clip.get_model_config(name)
        assert config_by_tag == {tag: open_clip.get_pretrained_cfg(name, tag) for tag in tags}
        assert default_preprocess.items() <= asdict(open_clip.transform.PreprocessCfg()).items()


def test_a_file_is_hashed_again_only_if_it_is_recent_or_has_changed(tmp_path, monkeypatch):
    hashed_paths = []
    monkeypatch.setattr(hash_cache, "hash_file", lambda path: hashed_paths.append(path) or hash_file(path))
    path = tmp_path / "weights"
    path.write_bytes(b"first")
    monkeypatch.setattr(hash_cache, "MIN_FILE_AGE_SECONDS", 3600)
    assert hash_cache.hash_file_once(path) == hash_cache.hash_file_once(path)
    assert len(hashed_paths) == 2
    monkeypatch.setattr(hash_cache, "MIN_FILE_AGE_SECONDS", -1)
    hash_cache.prefetch_file_hash(path)
    assert hash_cache.hash_file_once(path) == hash_cache.hash_file_once(path) == hash_file(path)
    assert len(hashed_paths) == 3

    original_stat = path.stat()
    path.write_bytes(b"other")
    while path.stat().st_ctime_ns == original_stat.st_ctime_ns:
        path.touch()
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert hash_cache.hash_file_once(path) == hash_file(path)


def test_torch_is_imported_during_hashing_only_for_weights_that_the_cache_has_not_seen(tmp_path, monkeypatch):
    imported_names = []
    monkeypatch.setattr(backbone, "MIN_OVERLAPPED_BYTES", 0)
    monkeypatch.setattr(backbone, "import_module", imported_names.append)
    path = tmp_path / "weights.pt"
    path.write_bytes(b"weights")
    for _ in range(2):
        assert backbone.Backbone(f"ViT-B-32+scratch@{path}", Runtime(tmp_path / "cache")).weights == hash_file(path)
    assert imported_names == ["torch"]


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty Hugging Face cache, in offline mode, for this process and its children."""
    for name, value in {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": True}.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setenv(name, str(value))
    return tmp_path / "hub"


def write_snapshot(hub_cache, spec, file_names, commit="a" * 40):
    """Add `file_names` to the repository of the open_clip tag `spec`, make `commit` its head and return its config."""
    tag_config = open_clip.get_pretrained_cfg(*spec.split(":"))
    repository_directory = hub_cache / "--".join(["models", *tag_config["hf_hub"].split("/")[:2]])
    for name in ("blobs", "refs", f"snapshots/{commit}"):
        (repository_directory / name).mkdir(parents=True, exist_ok=True)
    (repository_directory / "refs/main").write_text(commit)
    for name in file_names:
        blob_path = repository_directory / "blobs" / hash_json(commit, name)
        blob_path.write_text(name)
        (repository_directory / "snapshots" / commit / name).symlink_to(blob_path)
    return tag_config


@pytest.mark.parametrize(
    ("tag_file_name", "file_names"),
    [
        ("", ["open_clip_model.safetensors", "open_clip_pytorch_model.bin"]),
        ("", ["model.safetensors", "open_clip_pytorch_model.bin"]),
        ("pytorch_model.bin", ["pytorch_model.bin", "pytorch_model.safetensors"]),
        ("pytorch_model.bin", ["pytorch_model.bin", "open_clip_model.safetensors"]),
        ("model.safetensors", ["model.safetensors", "open_clip_model.safetensors"]),
    ],
)
def test_a_tag_resolves_to_the_file_that_open_clip_selects(tag_file_name, file_names, hub_cache, monkeypatch):
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED["RN50"], "mine", {"hf_hub": f"org/name/{tag_file_name}"})
    tag_config = write_snapshot(hub_cache, "RN50:mine", file_names)
    assert str(backbone.Backbone("RN50:mine", Runtime()).path) == open_clip.download_pretrained(tag_config)


def test_a_tag_resolves_at_its_commit_and_missing_weights_are_named(hub_cache):
    with pytest.raises(ModelDownloadError, match="RN50:openai could not be fetched"):
        _ = backbone.Backbone("RN50:openai", Runtime()).path
    for commit in ("a" * 40, "b" * 40):
        write_snapshot(hub_cache, "RN50:openai", ["open_clip_model.safetensors"], commit)
    assert backbone.Backbone(f"RN50:openai@{'a' * 40}", Runtime()).path.parent.name == "a" * 40


def test_a_commit_takes_precedence_over_a_tags_local_file(hub_cache, tmp_path, monkeypatch):
    tag_config = {"hf_hub": "org/name/", "file": str(tmp_path / "local.pt")}
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED["RN50"], "mine", tag_config)
    write_snapshot(hub_cache, "RN50:mine", ["open_clip_model.safetensors"])
    assert backbone.Backbone("RN50:mine", Runtime()).path == tmp_path / "local.pt"
    assert backbone.Backbone(f"RN50:mine@{'a' * 40}", Runtime()).path.parent.name == "a" * 40


def test_downloaded_weights_are_identified_without_torch_so_that_decoding_overlaps_its_import(hub_cache, tmp_path):
    write_snapshot(hub_cache, "RN50:openai", ["open_clip_model.safetensors"])
    subprocess.run([sys.executable, "-c", CACHE_KEY_PROGRAM, tmp_path / "cache"], cwd=ROOT, check=True)
