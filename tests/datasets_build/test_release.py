"""`conceptbench build release`, from upstream hosts on loopback to the fake Hub."""

import hashlib
import json
from dataclasses import astuple, replace
from types import SimpleNamespace

import pytest
from PIL import Image
from typer.testing import CliRunner

from datasets_build import localized, release
from datasets_build.__main__ import app
from datasets_build.builders import lava, svo_probes, vg_concept
from datasets_build.builders.upstream import compute_git_blob_hash
from datasets_build.commands.publishing import ReleaseError
from datasets_build.download import downloader, hub_client
from datasets_build.download.hub_client import HubError
from datasets_build.resolve import load_split
from datasets_build.utils.errors import InvalidArgumentError
from datasets_build.utils.hashing import hash_json
from tests.lava_placeholders import write_placeholder_source
from tests.loopback import make_jpeg
from tests.upstream_files import make_svo_record, run_command, write_csv, write_files

VG_TABLE = b"""id,sentence,pos_triplet,neg_triplet,pos_image_id,neg_image_id,neg_value
7,An elk wades in a pond.,"elk,wade,pond","elk,drink,pond",1,2,verb
9,A heron holds a fish.,"heron,hold,fish","ox,hold,fish",3,1,subject
"""
VG_FILES = {"ComVG.csv": VG_TABLE, **{f"{index}.jpg": make_jpeg(f"vg {index}") for index in (1, 2, 3)}}
LOGICAL_FORM = "(lambda $0:tr (and:<t*,t> ({}:<<e,e>,t> (cup:<tr,e> $0)) (cup:<tr,e> $0)))"
LAVA_RECORDS = [
    {
        "sentenceID": sentence_id,
        "variantID": variant_id,
        "contrastVariants": [f"{sentence_id},{3 - variant_id}"],
        "text": f"Ann lifted cup {sentence_id}",
        "logicalForm": LOGICAL_FORM.format(colour),
        "visualFilename": f"{sentence_id}-{variant_id}",
    }
    for sentence_id in (1, 2, 3)
    for variant_id, colour in enumerate(("red", "green"), 1)
]
THROTTLED_RESPONSE = 429, b"", {"Retry-After": "0"}


def throttle_once(content):
    """Return a handler that responds with 429 to the first request, and with `content` to the others."""
    responses = iter([THROTTLED_RESPONSE])
    return lambda request: next(responses, content)


@pytest.fixture
def upstream(web, hub, tmp_path, monkeypatch):
    """Pin small versions of the three datasets as official, and serve the two that are downloaded.

    Every URL is throttled once. vg-concept's first host is dead, as is an image of the last of SVO-Probes' four rows.
    """
    vg_source = write_files(tmp_path / "vg-source", VG_FILES)
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in VG_FILES.items()}
    monkeypatch.setattr(vg_concept, "load_checksums", lambda: checksums)
    vg_fingerprint = vg_concept.build(vg_source, tmp_path).get_splits()["test"].fingerprint
    monkeypatch.setattr(vg_concept, "FINGERPRINT", vg_fingerprint)
    monkeypatch.setattr(vg_concept, "FULL_ROW_COUNT", 2)
    monkeypatch.setattr(vg_concept, "TABLE_URL", f"{web.url}/vg/ComVG.csv")
    monkeypatch.setattr(vg_concept, "IMAGE_BASE_URLS", (f"{web.url}/dead", f"{web.url}/vg"))
    svo_table = write_csv(tmp_path / "svo.csv", [make_svo_record(web.url, index, index + 1) for index in range(4)])
    monkeypatch.setattr(svo_probes, "TABLE_URLS", (f"{web.url}/svo.csv",))
    monkeypatch.setattr(svo_probes, "TABLE_GIT_BLOB_HASH", compute_git_blob_hash(svo_table))
    write_files(tmp_path, {"lava.json": LAVA_RECORDS})
    lava_source = write_placeholder_source(tmp_path, tmp_path / "lava-source")
    pairs, _ = lava.read_pairs(lava_source / "lava.json", None)
    monkeypatch.setattr(lava, "DRAFT_DIGEST", hash_json([astuple(pair) for pair in pairs])[:8])
    files = {f"/vg/{name}": content for name, content in VG_FILES.items()}
    files |= {"/svo.csv": svo_table.read_bytes(), **{f"/{index}": make_jpeg(index) for index in range(4)}}
    web.files = {path: throttle_once(content) for path, content in files.items()}
    monkeypatch.setattr(hub_client, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.chdir(tmp_path)
    return SimpleNamespace(vg_source=vg_source, lava_source=lava_source, lava_option=f"--source=lava={lava_source}")


def run_release(*options, data_dir="data"):
    """Run the command. Return each dataset's status, such as "published" or "FAILED", and the standard output."""
    result = CliRunner().invoke(app, ["release", "--org", "lab", "--data", data_dir, *options])
    lines = [line.split(": ") for line in result.stdout.splitlines() if not line.startswith(" ")]
    statuses = {name: status for name, status, *_ in lines}
    if result.exception and not isinstance(result.exception, ReleaseError):
        raise result.exception
    assert bool(result.exit_code) == ("FAILED" in statuses.values())
    return statuses, result.stdout


def get_tags(hub):
    """Return the references `ORG/NAME@TAG` of all tags on `hub`."""
    return {f"{name}@{tag}" for name, repo in hub.repos.items() for tag in repo.refs if tag != "main"}


def test_three_datasets_are_built_published_and_loaded_at_their_tags(upstream, web, hub, load_hub_dataset):
    hub.throttled_routes = {route: {"Retry-After": "1"} for route in ("/repos/create", "/commit/", "/tag/")}
    statuses, _ = run_release(upstream.lava_option)
    assert statuses == {"vg-concept": "published", "svo-probes": "published", "lava": "published"}
    assert not hub.throttled_routes and not any(repo.private for repo in hub.repos.values())
    assert web.requests.count("/0") == 2 and {"/4", "/dead/1.jpg"} <= set(web.requests)

    vg_rows = load_hub_dataset("lab/vg-concept", revision="1.0.0")["test"]
    assert list(vg_rows["sentence"]) == ["An elk wades in a pond.", "A heron holds a fish."]
    assert vg_rows[1]["pos_image"].tobytes() == Image.open(upstream.vg_source / "3.jpg").tobytes()
    svo_rows = load_hub_dataset("lab/svo-probes", revision="1.0.0")["test"]
    assert list(svo_rows["neg_image_url"]) == [f"{web.url}/{index}" for index in (1, 2, 3)]
    lava_splits = load_hub_dataset("lab/lava", revision="1.0.0").values()
    assert sorted(row["id"] for split in lava_splits for row in split) == ["1.1-1.2", "2.1-2.2", "3.1-3.2"]

    assert not any(make_jpeg(index) in hub.received for index in range(4))
    lava_files = hub.repos["lab/lava"].get_files().values()
    assert not any(text in content for content in lava_files for text in (b"lifted", b"PNG"))
    restored = load_split("lab/svo-probes@1.0.0", data_dir="elsewhere")
    assert restored.fingerprint == load_split("data/svo-probes").fingerprint


def test_a_missing_source_fails_one_dataset_and_another_machine_completes_the_release(upstream, web, hub):
    statuses, output = run_release()
    assert statuses == {"vg-concept": "published", "svo-probes": "published", "lava": "FAILED"}
    assert "--source" in output and "lab/lava" not in hub.repos
    web.requests.clear()
    statuses, _ = run_release(upstream.lava_option, data_dir="other")
    assert statuses == {"vg-concept": "already published", "svo-probes": "already published", "lava": "published"}
    assert not web.requests


def test_a_failed_upload_resumes_without_downloading_again(upstream, web, hub):
    hub.commit_statuses = iter([403])
    assert list(run_release(upstream.lava_option)[0].values()) == ["FAILED", "published", "published"]
    assert get_tags(hub) == {"lab/svo-probes@1.0.0", "lab/lava@1.0.0"}
    web.requests.clear()
    assert list(run_release()[0].values()) == ["published", "already published", "already published"]
    assert not web.requests


def test_an_unexpected_exception_fails_only_its_dataset(upstream, monkeypatch):
    monkeypatch.setattr(vg_concept, "build", lambda source, work: 1 / 0)
    statuses, output = run_release(upstream.lava_option)
    assert list(statuses.values()) == ["FAILED", "published", "published"] and "ZeroDivisionError" in output


def test_a_build_with_other_rows_does_not_move_the_tag(upstream, web, hub):
    run_release("--only", "svo-probes")
    refs = dict(hub.repos["lab/svo-probes"].refs)
    web.files["/4"] = make_jpeg(4)
    run_command("svo-probes", "--data", "data")
    for options in ([], ["--unofficial"]):
        statuses, output = run_release("--only", "svo-probes", *options)
        assert statuses == {"svo-probes": "FAILED"} and "immutable" in output
    assert hub.repos["lab/svo-probes"].refs == refs


def test_rows_lost_to_throttling_are_not_tagged_until_they_are_downloaded(upstream, web, hub, monkeypatch):
    monkeypatch.setattr(downloader, "DEFAULT_CONFIG", replace(downloader.DEFAULT_CONFIG, worker_count=1))
    web.files["/4"] = 429, b"", {"Retry-After": "86400"}
    statuses, output = run_release("--only", "svo-probes")
    assert statuses == {"svo-probes": "FAILED"} and "throttled" in output and not hub.repos
    web.files["/4"] = make_jpeg(4)
    assert "published: lab/svo-probes@1.0.0, 4 of 4 rows" in run_release("--only", "svo-probes")[1]


def test_edited_and_partial_builds_never_get_the_official_tag(upstream, hub):
    (upstream.vg_source / "3.jpg").write_bytes(make_jpeg("encoded again"))
    (upstream.lava_source / "images/1-1.png").unlink()
    options = ["--only=vg-concept", "--only=lava", f"--source=vg-concept={upstream.vg_source}", upstream.lava_option]
    assert run_release(*options)[0] == {"vg-concept": "FAILED", "lava": "FAILED"} and not hub.repos
    run_release(*options, "--unofficial")
    assert get_tags(hub) == {"lab/vg-concept@1.0.0+edited", "lab/lava@1.0.0+subset"}
    run_release("--only=vg-concept")
    assert load_split("lab/vg-concept@1.0.0").fingerprint == vg_concept.FINGERPRINT


def test_a_subset_that_has_the_official_tag_is_reported(upstream, hub):
    run_release("--only=lava", upstream.lava_option)
    files = hub.repos["lab/lava"].get_files()
    manifest = json.loads(files["manifest.json"])
    manifest["info"]["subset"] = True
    files["manifest.json"] = json.dumps(manifest).encode()
    statuses, output = run_release("--only=lava")
    assert statuses == {"lava": "FAILED"} and "not the official lava" in output


def test_a_dry_run_builds_without_the_hub_and_an_invalid_token_stops_before_any_build(upstream, web, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "expired")
    with pytest.raises(HubError):
        run_release()
    assert not web.requests
    monkeypatch.setattr(release, "fetch_published_manifest", None)
    assert set(run_release("--dry-run", upstream.lava_option)[0].values()) == {"dry run, not uploaded"}
    assert not hub.received


def test_the_localized_rows_are_an_option_of_the_build_and_of_the_release(upstream, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(localized, "LOCALIZER_MODULE", "fake_localizer")
    (tmp_path / "fake_localizer.py").write_text("raise SystemExit(1)")
    statuses, _ = run_release("--only=svo-probes", "--localized", "--private")
    assert statuses == {"svo-probes": "published", "svo-probes-localized": "FAILED"}
    row_id = load_split("data/svo-probes").rows[1].id
    (tmp_path / "fake_localizer.py").write_text(f"import sys; print({row_id!r}, file=open(sys.argv[4], 'w'))")
    run_command("svo-probes", "--localized", "--data", "data")
    assert [row.id for row in load_split("data/svo-probes-localized").rows] == [row_id]
    _, output = run_release("--only=svo-probes", "--localized", "--private")
    assert "svo-probes-localized@1.0.0, 1 of 4 rows" in output
    assert [repo.private for repo in hub.repos.values()] == [True, True]


@pytest.mark.parametrize(
    "options", ["--org=lab/set", "--only=coco", "--source=lava", "--source=x=y", "--source=lava=a --source=lava=b"]
)
def test_an_invalid_option_is_rejected_before_any_request(upstream, web, hub, options):
    with pytest.raises(InvalidArgumentError, match=options.partition("=")[0]):
        run_release(*options.split())
    assert not web.requests and not hub.repos
