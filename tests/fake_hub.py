"""An in-memory fake of the Hugging Face Hub endpoints that publishing and restoring use, with the Hub's limits.

Images, archives and Parquet files must be uploaded through Git LFS, as on the real Hub. Xet's storage
protocol is not served: `FakeXetSession` replaces its client, so that huggingface_hub's batched upload runs too.
"""

import base64
import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, parse_qsl, unquote, urlencode, urlsplit

import pytest
from huggingface_hub import constants, file_download
lazy import datasets

from tests.loopback import run_server

LARGE_FILE = re.compile(r".*\.(jpg|jpeg|png|webp|parquet|zip)")
LICENCES = {"mit", "cc-by-4.0", "cc0-1.0", "other", "unknown"}  # of the Hub's list, those that cards here can name


@dataclass
class Repo:
    private: bool = False
    commits: dict = field(default_factory=lambda: {"0" * 40: {".gitattributes": b""}})
    refs: dict = field(default_factory=lambda: {"main": "0" * 40})

    def get_files(self, revision="main"):
        """Return the file contents at `revision`, by path."""
        return self.commits[self.refs.get(revision, revision)]


def make_json_response(value, status=200):
    return status, json.dumps(value).encode(), {"Content-Type": "application/json"}


def make_not_found_response(code):
    return 404, b"{}", {"X-Error-Code": code}


def compute_oid(content):
    return hashlib.sha1(content).hexdigest()


def make_error_response(message, status=400):
    return make_json_response({"error": message}, status)


def patch_endpoint(url, monkeypatch):
    """Point huggingface_hub at `url`. It reads its endpoint on import, and some versions keep a copy."""
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    for module in (constants, file_download):
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    monkeypatch.setattr(constants, "ENDPOINT", url)


def list_entries(files, directory="", recursive=True):
    """Return the Hub's records of the `files` and subdirectories in `directory`."""
    prefix = f"{directory}/" if directory else ""
    entries = {}
    for path, content in files.items():
        if not path.startswith(prefix):
            continue
        child, separator, _ = path.removeprefix(prefix).partition("/")
        if separator and not recursive:
            entries[child] = {"type": "directory", "path": prefix + child, "oid": compute_oid(child.encode())}
        else:
            entries[path] = {"type": "file", "path": path, "size": len(content), "oid": compute_oid(content)}
    return list(entries.values())


@dataclass
class FakeXetSession:
    """A mock of hf_xet's session and upload commit, which stores each file in `large_files` by its SHA-256."""

    large_files: dict

    def new_upload_commit(self, **options):
        return SimpleNamespace(start_upload_file=self.upload_file, wait_to_finish=lambda: None, abort=lambda: None)

    def upload_file(self, path, sha256):
        content = Path(path).read_bytes()
        xet_info = SimpleNamespace(sha256=hashlib.sha256(content).hexdigest())
        self.large_files[xet_info.sha256] = content
        return SimpleNamespace(result=lambda: SimpleNamespace(xet_info=xet_info))


class FakeHub:
    """A request handler for `run_server` that stores repositories in memory."""

    max_files_per_directory = 10_000
    page_size = 1_000  # files per page of a listing

    def __init__(self):
        self.repos = {}
        self.large_files = {}  # by SHA-256
        self.received = bytearray()  # every body that was sent
        self.commit_statuses = iter(())  # the statuses of the next commits; None means success
        self.throttled_routes = {}  # the first request whose path contains a key gets 429, with the value as headers

    def __call__(self, request):
        self.received += request.body
        for route in self.throttled_routes:
            if route in request.path:
                return 429, b"{}", self.throttled_routes.pop(route)
        match [unquote(part) for part in urlsplit(request.path).path.strip("/").split("/")]:
            case ["api", "whoami-v2"]:
                is_valid = request.headers["Authorization"] == "Bearer fake"
                return make_json_response({"name": "ida"}) if is_valid else make_error_response("invalid token", 401)
            case ["api", "validate-yaml"]:
                card = json.loads(request.body)["content"]
                licences = json.loads(re.search(r"^license: (.*)", card, re.MULTILINE)[1])
                errors = [{"message": f"unknown licence {name}"} for name in set(licences) - LICENCES]
                return make_json_response({"errors": errors}, 400 if errors else 200)
            case ["datasets", _, _, "info", "lfs", "objects", "batch"]:
                objects = json.loads(request.body)["objects"]
                for lfs_object in (o for o in objects if o["oid"] not in self.large_files):
                    lfs_object["actions"] = {"upload": {"href": f"{request.server.url}/storage/{lfs_object['oid']}"}}
                return make_json_response({"transfer": "basic", "objects": objects})
            case ["storage", sha256]:
                if hashlib.sha256(request.body).hexdigest() != sha256:
                    return make_error_response("wrong hash")
                self.large_files[sha256] = request.body
                return make_json_response({})
            case ["api", "repos", "create"]:
                payload = json.loads(request.body)
                name = f"{payload['organization']}/{payload['name']}"
                status = 409 if name in self.repos else 200
                self.repos.setdefault(
                    name, Repo(bool(payload.get("private")) or payload.get("visibility") == "private")
                )
                return make_json_response({"url": f"{request.server.url}/datasets/{name}"}, status)
            case ["api", "datasets", org, name, *route] | ["datasets", org, name, *route]:
                if f"{org}/{name}" in self.repos:
                    return self.handle_repo_request(request, f"{org}/{name}", *(route or ["revision"]))
        return make_not_found_response("RepoNotFound")

    def handle_repo_request(self, request, name, action, revision="main", *path):
        """Return the response to `action` on `revision` of the repository `name`."""
        repo = self.repos[name]
        sha = repo.refs.get(revision, revision)
        if sha not in repo.commits:
            return make_not_found_response("RevisionNotFound")
        files = repo.commits[sha]
        match action:
            case "revision":
                # A repository too large for one response has to be listed page by page.
                siblings = [{"rfilename": file} for file in files] if len(files) <= self.page_size else []
                return make_json_response({"id": name, "sha": sha, "private": repo.private, "siblings": siblings})
            case "refs":
                tags = [{"name": t, "ref": t, "targetCommit": c} for t, c in repo.refs.items() if t != "main"]
                return make_json_response({"branches": [], "converts": [], "tags": tags})
            case "tree":
                url = urlsplit(request.path)
                query = dict(parse_qsl(url.query))
                entries = list_entries(files, "/".join(path), query.get("recursive", "").lower() == "true")
                if not entries:
                    return make_not_found_response("EntryNotFound")
                start = int(query.get("cursor", 0))
                end = start + self.page_size
                next_url = f"{request.server.url}{url.path}?{urlencode(query | {'cursor': end})}"
                headers = {"Link": f'<{next_url}>; rel="next"'} if end < len(entries) else {}
                return 200, json.dumps(entries[start:end]).encode(), headers
            case "paths-info":
                paths = parse_qs(request.body.decode())["paths"]
                entries = list_entries(files) + list_entries(files, recursive=False)
                return make_json_response(list({e["path"]: e for e in entries if e["path"] in paths}.values()))
            case "resolve" if "/".join(path) in files:
                content = files["/".join(path)]
                headers = {"ETag": f'"{compute_oid(content)}"', "X-Repo-Commit": sha}
                if byte_range := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")):
                    return 206, content[int(byte_range[1]) : int(byte_range[2]) + 1], headers
                return 200, content, headers
            case "preupload":
                paths = (file["path"] for file in json.loads(request.body)["files"])
                modes = {path: "lfs" if LARGE_FILE.fullmatch(path) else "regular" for path in paths}
                return make_json_response(
                    {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
                )
            case "commit":
                return self.handle_commit(request, name, sha)
            case "tag":
                tag = json.loads(request.body)["tag"]
                if tag in repo.refs:
                    return make_error_response("the tag exists", 409)
                repo.refs[tag] = sha
                return make_json_response({})
        return make_not_found_response("EntryNotFound")

    def handle_commit(self, request, name, parent):
        """Apply the operations in `request` to the commit `parent` of the repository `name`."""
        repo = self.repos[name]
        header, *changes = map(json.loads, request.body.splitlines())
        if status := next(self.commit_statuses, None):
            return make_error_response("not now", status)
        if header["value"].get("parentCommit", parent) != parent:
            return make_error_response("the branch has moved", 412)
        files = dict(repo.commits[parent])
        for change in changes:
            path = change["value"]["path"]
            if change["key"] == "deletedFile":
                del files[path]
            elif change["key"] == "lfsFile":
                files[path] = self.large_files[change["value"]["oid"]]
            elif LARGE_FILE.fullmatch(path):
                return make_error_response("binary files must use large-file storage")
            else:
                files[path] = base64.b64decode(change["value"]["content"])
        if max(Counter(path.rpartition("/")[0] for path in files).values()) > self.max_files_per_directory:
            return make_error_response("too many files in one directory")
        repo.refs["main"] = sha = compute_oid(request.body + parent.encode())
        repo.commits[sha] = files
        return make_json_response({"commitUrl": f"{request.server.url}/datasets/{name}/commit/{sha}", "commitOid": sha})


@pytest.fixture
def hub(web, tmp_path, monkeypatch):
    """A `FakeHub` on loopback, which huggingface_hub uses with an empty cache. `web` blocks every other host."""
    with run_server(fake_hub := FakeHub()) as server:
        for name, value in {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path / "hf", "HF_TOKEN": "fake"}.items():
            monkeypatch.setenv(name, str(value))
        patch_endpoint(server.url, monkeypatch)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf/hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield fake_hub


@pytest.fixture
def load_hub_dataset(hub, tmp_path, monkeypatch):
    """`datasets.load_dataset`, reading from `hub`."""
    settings = {
        "HF_ENDPOINT": constants.ENDPOINT,
        "HUB_DATASETS_URL": constants.ENDPOINT + "/datasets/{repo_id}/resolve/{revision}/{path}",
        "HF_HUB_OFFLINE": False,
        "HF_UPDATE_DOWNLOAD_COUNTS": False,  # it would send a request to another host
    }
    for name, value in settings.items():
        monkeypatch.setattr(datasets.config, name, value)
    return partial(datasets.load_dataset, cache_dir=str(tmp_path / "hf/datasets"))
