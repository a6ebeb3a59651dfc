import hashlib
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from datasets_build.download.archives import download_members
from datasets_build.download.downloader import (
    Download,
    DownloadError,
    download_files,
    download_required_files,
    format_drop_reason,
)
from datasets_build.download.transfer import MAX_CONNECTION_FAILURES, DownloadConfig
from datasets_build.utils.errors import (
    InvalidArgumentError,
    NotFoundError,
)
from datasets_build.utils.version import __version__
from tests.loopback import run_server
from tests.upstream_files import DRIVE_QUOTA_PAGE, make_tar, make_zip

EXPECTED_SHA256 = hashlib.sha256(b"valid").hexdigest()


def test_urls_are_tried_in_order_until_the_hash_matches(web, tmp_path):
    web.files = {"/b": b"wrong", "/c": (302, b"", {"Location": "/moved"}), "/moved": b"valid", "/d": b"valid"}
    download_required_files(
        [Download(tmp_path / "file", tuple(f"{web.url}/{name}" for name in "abcd"), EXPECTED_SHA256)], "file"
    )
    assert (tmp_path / "file").read_bytes() == b"valid"
    assert web.requests == ["/a", "/b", "/c", "/moved"]


def test_transient_errors_are_retried_and_permanent_ones_are_not(web, tmp_path):
    responses = iter([(503,), None, b"valid"])
    web.files = {"/busy": lambda request: next(responses)}
    busy, gone = (Download(tmp_path / name, (f"{web.url}/{name}",)) for name in ("busy", "gone"))
    [(failed, failure)] = download_files([busy, gone], "files").items()
    assert (failed, str(failure), failure.is_permanent, failure.is_throttled) == (gone, "HTTP 404", True, False)
    assert sorted(web.requests) == ["/busy"] * 3 + ["/gone"]


def make_endless_response(interval):
    """Return a request handler that never ends its body, and sleeps `interval` seconds between chunks."""

    def respond(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        while True:
            request.wfile.write(b"x" * 10)
            time.sleep(interval)

    return respond


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (lambda request: time.sleep(2), "timed out"),
        (make_endless_response(0.02), "timed out"),
        (make_endless_response(0), "over the limit of 1,000 bytes"),
        (b"x" * 1001, "over the limit of 1,000 bytes"),
        (lambda request: request.reply(200, b"half", {"Content-Length": 8}), "cut off"),
        ((302, b"", {"Location": "/file"}), "too many redirects"),
    ],
)
def test_a_bad_response_gives_its_reason_and_leaves_no_file(web, tmp_path, response, reason):
    web.files = {"/file": response}
    download = Download(tmp_path / "file", (f"{web.url}/file",))
    failure = download_files(
        [download], "file", DownloadConfig(max_attempts=1, read_timeout=0.5, total_timeout=0.5, max_bytes=1000)
    )[download]
    assert (str(failure), failure.is_permanent) == (reason, False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", ["", "image.jpg", "http://127.0.0.1:port/", "http://"])
def test_an_invalid_url_is_reported_as_a_failure(web, tmp_path, url):
    assert list(map(str, download_files([Download(tmp_path / "file", (url,))], "file").values())) == [
        "not a web address"
    ]


def test_only_missing_and_damaged_files_are_fetched_again(web, tmp_path):
    web.files = {f"/{name}": b"valid" for name in "abc"}
    (tmp_path / "a").write_bytes(b"valid")
    (tmp_path / "b").write_bytes(b"val")
    download_required_files(
        [Download(tmp_path / name, (f"{web.url}/{name}",), EXPECTED_SHA256) for name in "abc"], "files"
    )
    assert sorted(web.requests) == ["/b", "/c"]


def test_a_host_gets_requests_in_parallel_up_to_its_limit(tmp_path):
    barrier = threading.Barrier(3, timeout=10)
    active = []
    counts = []

    def respond(request):
        active.append(request)
        barrier.wait()
        time.sleep(0.02)
        counts.append(len(active))
        active.remove(request)
        return b"valid"

    with run_server(respond) as server:
        download_required_files(
            [Download(tmp_path / str(n), (f"{server.url}/{n}",)) for n in range(12)],
            "files",
            DownloadConfig(connections_per_host=3),
        )
    assert max(counts) == 3


def test_an_unreachable_host_is_skipped_after_the_failure_limit(web, tmp_path, monkeypatch):
    web.files = {"/file": b"valid"}
    with socket.socket() as closed_socket:  # bound but not listening, so connections are refused
        closed_socket.bind(("127.0.0.1", 0))
        port = closed_socket.getsockname()[1]
        ports = []
        connect = socket.socket.connect

        def record_port(client_socket, address):
            ports.append(address[1])
            connect(client_socket, address)

        monkeypatch.setattr(socket.socket, "connect", record_port)
        urls = f"http://127.0.0.1:{port}/file", f"{web.url}/file"
        download_required_files(
            [Download(tmp_path / str(n), urls) for n in range(30)], "files", DownloadConfig(worker_count=1)
        )
    assert ports.count(port) == MAX_CONNECTION_FAILURES


def test_a_failed_required_download_suggests_the_source_option(web, tmp_path):
    with pytest.raises(DownloadError, match=r"(?s)--source.*table\.csv.*HTTP 404"):
        download_required_files([Download(tmp_path / "table.csv", (f"{web.url}/table.csv",))], "the table")


@pytest.mark.parametrize("retry_after", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)])
def test_retry_after_delays_every_request_to_the_host(web, tmp_path, retry_after):
    times = []

    def respond(request):
        times.append(time.monotonic())
        return (429, b"", {"Retry-After": retry_after()}) if len(times) == 1 else b"valid"

    web.files = {f"/{n}": respond for n in range(4)}
    downloads = [Download(tmp_path / str(n), (f"{web.url}/{n}",)) for n in range(4)]
    assert (
        download_files(
            downloads,
            "files",
            DownloadConfig(connections_per_host=1, max_attempts=1, backoff_base=0.001, read_timeout=0.5),
        )
        == {}
    )
    assert times[1] - times[0] >= 0.99


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "86400"}])
def test_persistent_rate_limiting_is_reported_as_throttled_and_not_as_dead_links(web, tmp_path, headers):
    web.files = {f"/{n}": (429, b"", headers) for n in range(20)}
    downloads = [Download(tmp_path / str(n), (f"{web.url}/{n}",)) for n in range(20)]
    failures = download_files(
        downloads, "files", DownloadConfig(connections_per_host=1, backoff_base=0.01, max_retry_after=0.1)
    )
    assert [format_drop_reason(reason) for reason in failures.values()] == [
        "throttled by its host: try again later"
    ] * 20
    assert len(web.requests) <= 5


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ((410,), "dead link (HTTP 410)"),
        ((403,), "refused by its host (HTTP 403)"),
        ((451,), "refused by its host (HTTP 451)"),
        ((503,), "its host failed (HTTP 503)"),
        ((403, b"", {"Retry-After": "86400"}), "throttled by its host: try again later"),
        ((403, b"", {"X-RateLimit-Remaining": "0"}), "throttled by its host: try again later"),
        (DRIVE_QUOTA_PAGE, "throttled by its host: try again later"),
    ],
)
def test_the_drop_reason_distinguishes_the_hosts_responses(web, tmp_path, response, expected):
    web.files = {"/file": response}
    config = DownloadConfig(backoff_base=0.001, max_retry_after=0.01)
    [failure] = download_files([Download(tmp_path / "file", (f"{web.url}/file",))], "file", config).values()
    assert format_drop_reason(failure) == expected


@pytest.mark.parametrize(
    ("accepted_count", "expected"), [(0, "dead link (no connection)"), (1, "throttled by its host: try again later")]
)
def test_a_host_that_stops_accepting_connections_is_throttling(web, tmp_path, monkeypatch, accepted_count, expected):
    connect = socket.socket.connect

    def refuse_after_limit(client_socket, address):
        if len(web.requests) >= accepted_count:
            raise ConnectionRefusedError
        connect(client_socket, address)

    monkeypatch.setattr(socket.socket, "connect", refuse_after_limit)
    web.files = {"/file": (200, b"valid", {"Connection": "close"})}
    downloads = [Download(tmp_path / str(index), (f"{web.url}/file",)) for index in range(10)]
    failures = download_files(downloads, "files", DownloadConfig(worker_count=1, backoff_base=0.001))
    assert list(map(format_drop_reason, failures.values())) == [expected] * (10 - accepted_count)


@pytest.mark.parametrize(("contact", "suffix"), [("", ""), (" http://127.0.0.1/lab\n", " (+http://127.0.0.1/lab)")])
def test_the_user_agent_has_the_version_and_the_configured_contact(web, tmp_path, monkeypatch, contact, suffix):
    monkeypatch.setenv("CONCEPTBENCH_CONTACT", contact)
    web.files = {"/file": lambda request: request.headers["User-Agent"].encode()}
    download_required_files([Download(tmp_path / "file", (f"{web.url}/file",))], "file")
    assert (tmp_path / "file").read_text() == f"conceptbench/{__version__}{suffix}"


def test_a_truncated_transfer_resumes_with_a_range_request(web, tmp_path):
    content = b"0123456789"

    def send_three_bytes(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        headers = {"Content-Length": 10 - start, "Accept-Ranges": "bytes", "ETag": '"one"'}
        range_header = {"Content-Range": f"bytes {start}-9/10"} if start else {}
        request.reply(206 if start else 200, content[start : start + 3], headers | range_header)

    web.files = {"/file": send_three_bytes}
    download_required_files([Download(tmp_path / "file", (f"{web.url}/file",))], "file", DownloadConfig(max_attempts=1))
    assert ((tmp_path / "file").read_bytes(), len(web.requests)) == (content, 4)


def test_concurrent_downloads_of_one_file_do_not_corrupt_it(web, tmp_path):
    barrier = threading.Barrier(2, timeout=10)

    def respond(request):
        request.reply(200, b"val", {"Content-Length": 5})
        barrier.wait()
        request.wfile.write(b"id")

    web.files = {"/file": respond}
    downloads = [Download(tmp_path / "file", (f"{web.url}/file",), EXPECTED_SHA256)]
    with ThreadPoolExecutor() as pool:
        assert list(
            pool.map(lambda _: download_files(downloads, "file", DownloadConfig(max_attempts=1)), range(2))
        ) == [
            {},
            {},
        ]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"valid"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_an_untrusted_certificate_fails_until_a_ca_bundle_has_it(web, tmp_path, monkeypatch, variable):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    with run_server(lambda request: b"valid", tls) as server:
        download = Download(tmp_path / "file", (server.url,), EXPECTED_SHA256)
        assert "certificate is not trusted" in str(download_files([download], "file")[download])
        monkeypatch.setenv(variable, str(certificate))
        assert download_files([download], "file") == {}


@pytest.fixture
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def test_a_socks_proxy_is_used_beside_an_ipv6_range_in_no_proxy(web, tmp_path, monkeypatch, no_proxies):
    class SocksHandler(socketserver.BaseRequestHandler):
        def handle(self):
            for reply in (b"\5\0", b"\5\0\0\1" + bytes(6), b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nvalid"):
                self.request.recv(4096)
                self.request.sendall(reply)

    with socketserver.TCPServer(("127.0.0.1", 0), SocksHandler) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("NO_PROXY", "fd00::/8")
        download_required_files([Download(tmp_path / "file", (f"{web.url}/file",), EXPECTED_SHA256)], "file")
    assert not web.requests


@pytest.mark.parametrize(
    ("variable", "value"),
    [("ALL_PROXY", "gopher://127.0.0.1"), ("REQUESTS_CA_BUNDLE", "absent"), ("CONCEPTBENCH_CONTACT", "Zoë")],
)
def test_an_invalid_environment_variable_is_named(web, tmp_path, monkeypatch, no_proxies, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InvalidArgumentError, match=variable):
        download_files([Download(tmp_path / "file", (web.url,))], "file")


@pytest.mark.parametrize("make_archive", [make_zip, make_tar])
def test_only_the_requested_members_are_extracted_and_only_into_the_output_directory(web, tmp_path, make_archive):
    web.files = {"/archive": make_archive({"deep/a.jpg": b"A", "../b.jpg": b"B", "c.jpg": b"C"})}
    for _ in range(2):
        files = download_members(f"{web.url}/archive", ["set/a.jpg", "b.jpg"], tmp_path / "images", "files")
    assert {name: path.read_bytes() for name, path in files.items()} == {"set/a.jpg": b"A", "b.jpg": b"B"}
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.jpg", "b.jpg", "images"]
    assert len(web.requests) == 1
    with pytest.raises(NotFoundError, match=r"d\.jpg"):
        download_members(f"{web.url}/archive", ["d.jpg"], tmp_path / "images", "files")


@pytest.mark.parametrize(
    ("page", "reason"), [(b"<html>Moved</html>", "not an archive"), (DRIVE_QUOTA_PAGE, "Google Drive's download quota")]
)
def test_an_html_page_served_as_an_archive_is_rejected(web, tmp_path, page, reason):
    web.files = {"/archive": page}
    with pytest.raises(DownloadError, match=reason):
        download_members(f"{web.url}/archive", ["a.jpg"], tmp_path / "images", "files")
