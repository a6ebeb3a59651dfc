"""Extraction of zip members through HTTP range requests."""

import random
import zipfile
from io import BytesIO

import pytest

from datasets_build.download.archives import download_members_by_range
from datasets_build.download.downloader import DownloadError
from datasets_build.utils.errors import NotFoundError
from tests.upstream_files import make_zip

MEMBERS = {f"images/{index}.jpg": random.Random(index).randbytes(300_000) for index in range(6)}
ARCHIVE = make_zip(MEMBERS)
OFFSETS = [member.header_offset for member in zipfile.ZipFile(BytesIO(ARCHIVE)).infolist()]
NAMES = ["images/4.jpg", "images/1.jpg"]


def send_range(request, archive=ARCHIVE):
    """Answer a range request for `archive`. Any other request gets the headers alone, so a full download fails."""
    if "Range" not in request.headers:
        return request.reply(200, b"", {"Content-Length": len(archive), "Accept-Ranges": "bytes"})
    start = get_range_start(request)
    return 206, archive[start:], {"Content-Range": f"bytes {start}-{len(archive) - 1}/{len(archive)}"}


def get_range_start(request):
    return int(request.headers.get("Range", "bytes=0-")[6:-1])


def download_contents(web, tmp_path, names=NAMES):
    """Extract the members `names` of the archive that `web` serves, and return their contents by name."""
    paths = download_members_by_range(f"{web.url}/archive", names, tmp_path / "images", "files")
    return {name: path.read_bytes() for name, path in paths.items()}


def test_members_are_read_by_range_after_a_redirect_and_a_rate_limit(web, tmp_path):
    errors = [(429, b"", {"Retry-After": "0"})]
    web.files = {
        "/archive": (302, b"", {"Location": "/moved"}),
        "/moved": lambda request: errors.pop() if errors and get_range_start(request) else send_range(request),
    }
    assert download_contents(web, tmp_path) == {name: MEMBERS[name] for name in NAMES}
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["1.jpg", "4.jpg", "images"]
    with pytest.raises(NotFoundError, match=r"9\.jpg"):
        download_contents(web, tmp_path, ["9.jpg"])


def test_a_failed_extraction_resumes_at_the_missing_member(web, tmp_path):
    starts = []

    def send_and_record_range(request):
        starts.append(get_range_start(request))
        return send_range(request)

    web.files = {"/archive": lambda request: (503,) if get_range_start(request) == OFFSETS[4] else send_range(request)}
    with pytest.raises(DownloadError, match="resume"):
        download_contents(web, tmp_path)
    web.files = {"/archive": send_and_record_range}
    assert download_contents(web, tmp_path) == {name: MEMBERS[name] for name in NAMES}
    assert [start for start in starts if start in OFFSETS[1:]] == [OFFSETS[4]]


def test_a_member_with_the_wrong_checksum_leaves_no_file(web, tmp_path):
    damaged = bytearray(ARCHIVE)
    damaged[OFFSETS[1] + 1000] ^= 1
    web.files = {"/archive": lambda request: send_range(request, bytes(damaged))}
    with pytest.raises(DownloadError, match="CRC"):
        download_contents(web, tmp_path)
    assert not list((tmp_path / "images").iterdir())


def test_a_host_that_ignores_ranges_sends_the_whole_archive(web, tmp_path):
    web.files = {"/archive": ARCHIVE}
    assert download_contents(web, tmp_path) == {name: MEMBERS[name] for name in NAMES}
