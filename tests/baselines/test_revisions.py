"""Hub revisions, against a Hub on loopback."""

import pytest
from huggingface_hub import constants

from baselines.backbones import spec as names
from baselines.backbones import weights
from baselines.backbones.integrity import hash_weights
from baselines.backbones.weights import ModelDownloadError, resolve_model_directory
from benchmarks import evaluate
from benchmarks.execution.runtime import Runtime
from tests.fake_hub import FakeHub, Repo, patch_endpoint
from tests.loopback import run_server
from tests.tiny_models import save_tiny_transformers_model
from tests.toy_data import make_toy_split

FIRST, SECOND = "1" * 40, "2" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serve lab/model. Its main branch and its tag v1 point to FIRST."""
    commits = {commit: {"config.json": b"{}", "model.safetensors": commit.encode()} for commit in (FIRST, SECOND)}
    api = FakeHub()
    api.repos["lab/model"] = Repo(commits=commits, refs={"main": FIRST, "v1": FIRST})

    def respond(request):  # StandInHub has the routes of datasets, which are those of models with another prefix
        request.path = request.path.replace("/api/models/", "/api/datasets/")
        request.path = request.path if request.path.startswith("/api/") else f"/datasets{request.path}"
        return api(request)

    with run_server(respond) as server:
        patch_endpoint(server.url, monkeypatch)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        server.repository = api.repos["lab/model"]
        yield server


def resolve_commit(name, tmp_path):
    runtime = Runtime(tmp_path / "cache")
    directory = resolve_model_directory(name, runtime)
    assert runtime.model_revisions == {"lab/model": (directory / "model.safetensors").read_text()}
    return runtime.model_revisions["lab/model"]


def test_a_name_follows_its_branch_after_the_check_interval(hub, tmp_path, monkeypatch, caplog):
    assert resolve_commit("lab/model", tmp_path) == FIRST
    hub.repository.refs["main"] = SECOND
    hub.requests.clear()
    assert resolve_commit("lab/model", tmp_path) == FIRST and not hub.requests
    monkeypatch.setattr(weights, "REVISION_CHECK_INTERVAL_SECONDS", 0)
    assert resolve_commit("lab/model", tmp_path) == SECOND
    assert f"@{FIRST}" in caplog.text


def test_a_named_revision_does_not_follow_the_main_branch(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "REVISION_CHECK_INTERVAL_SECONDS", 0)
    hub.repository.refs["main"] = SECOND
    for _ in range(2):
        commits = [resolve_commit(f"lab/model{suffix}", tmp_path) for suffix in ("", "@v1", f"@{FIRST}")]
        assert commits == [SECOND, FIRST, FIRST]
    with pytest.raises(ModelDownloadError, match="lab/model@v9"):
        resolve_commit("lab/model@v9", tmp_path)


def test_offline_a_name_follows_the_hugging_face_cache_if_that_has_the_weights(hub, tmp_path, monkeypatch):
    resolve_commit("lab/model", tmp_path)
    resolve_model_directory(f"lab/model@{SECOND}", Runtime())
    monkeypatch.setattr(weights, "REVISION_CHECK_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for ref, expected in [(FIRST, FIRST), ("3" * 40, FIRST), (SECOND, SECOND)]:
        (tmp_path / "hub/models--lab--model/refs/main").write_text(ref)
        assert resolve_commit("lab/model", tmp_path) == expected


def test_a_result_records_the_commit_whether_or_not_its_scores_were_cached(hub, tmp_path):
    directory = save_tiny_transformers_model("clip", tmp_path / "clip")
    hub.repository.commits[FIRST] = {path.name: path.read_bytes() for path in directory.iterdir()}
    split = make_toy_split(tmp_path, rows=2)
    for _ in range(2):
        assert evaluate("clip", split, backbone="hf:lab/model@v1").run.revisions == {"lab/model": FIRST}


@pytest.mark.parametrize(
    ("spec", "expected", "commit", "checkpoint"),
    [
        (f"ViT-B-32@{FIRST}", "ViT-B-32", FIRST, ""),
        (f"ViT-B-32:openai@{FIRST}+gelu@a@b.pt", "ViT-B-32:openai+gelu@a@b.pt", FIRST, "a@b.pt"),
        (f"hf-hub:lab/model@{FIRST}@tuned.pt", "hf-hub:lab/model@tuned.pt", FIRST, "tuned.pt"),
        (f"RN50@{FIRST}.pt", f"RN50@{FIRST}.pt", "", f"{FIRST}.pt"),
        ("hf:lab/model@refs/pr/1", "hf:lab/model", "", ""),
    ],
)
def test_a_revision_is_distinguished_from_a_checkpoint(spec, expected, commit, checkpoint):
    name = names.parse_spec(spec)
    assert (names.remove_revision(spec), name.commit, name.checkpoint) == (expected, commit, checkpoint)


def test_a_blob_that_links_to_a_shared_xet_file_is_not_read(tmp_path):
    shared = tmp_path / "blobs" / "bb" / ("b" * 64)
    blob = tmp_path / "models--lab--model" / "blobs" / ("a" * 64)
    for path in (shared, blob):
        path.parent.mkdir(parents=True)
    shared.write_text("weights")
    blob.symlink_to(shared)
    (tmp_path / "model.safetensors").symlink_to(blob)
    assert hash_weights(tmp_path / "model.safetensors") == "a" * 64
