"""HTTP servers on loopback, small JPEGs for them to serve, and torchrun arguments that use only loopback."""

import io
import random
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

lazy from datasets_build.download import downloader

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
TORCHRUN += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]


def make_jpeg(seed, size=(16, 16)):
    """Return the bytes of a JPEG of random noise, determined by `seed`."""
    image = Image.frombytes("RGB", size, random.Random(seed).randbytes(size[0] * size[1] * 3))
    image.save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.path)
        response = self.server.respond(self)
        if response is None:  # the callback wrote the response itself, or wants the connection closed
            self.close_connection = True
        else:
            self.reply(*response if isinstance(response, tuple) else (200, response))

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def reply(self, status, content=b"", headers=None):
        """Send a response. `headers` may override Content-Length, to simulate a truncated body."""
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def run_server(respond, tls=None):
    """Yield a server whose `respond(request)` returns bytes or (status, bytes, headers). `requests` logs the paths."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.respond = respond
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def web(monkeypatch):
    """Serve `web.files` (path → response, or a function of the request), and block lookups of other hosts."""
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return getaddrinfo(host, *args, **kwargs)

    def respond(request):
        response = server.files.get(request.path, (404,))
        return response(request) if callable(response) else response

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setattr(downloader, "DEFAULT_CONFIG", downloader.DownloadConfig(backoff_base=0.001))
    with run_server(respond) as server:
        server.files = {}
        yield server
