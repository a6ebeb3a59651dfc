"""Measure the `openai` adapter's requests per second against a mock server with a fixed latency.

Usage: python scripts/timing/served_throughput.py --data DIR [--benchmark bla-roles] [--concurrency 16]
"""

import json
import multiprocessing
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import typer

from benchmarks import evaluate

LATENCY_SECONDS = 0.2
TOP_LOGPROBS = [{"token": "Yes", "logprob": -0.5}, {"token": "No", "logprob": -1.0}]
CHOICE = {"message": {"content": "A"}, "logprobs": {"content": [{"top_logprobs": TOP_LOGPROBS}]}}
REPLY = json.dumps({"choices": [CHOICE]}).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        """Send `REPLY`, `LATENCY_SECONDS` after the request's body has arrived."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.first_request_time.value = self.server.first_request_time.value or time.monotonic()
        time.sleep(LATENCY_SECONDS)
        self.send_response(200)
        self.send_header("Content-Length", len(REPLY))
        self.end_headers()
        self.wfile.write(REPLY)

    def log_message(self, *arguments):
        """Log nothing."""


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


def measure_throughput(data: Path = Path(), benchmark: str = "bla-roles", concurrency: int = 16):
    """Print each protocol's throughput, from the first request to the result, with an empty disk cache."""
    context = multiprocessing.get_context("fork")
    server = Server(("127.0.0.1", 0), Handler)
    server.first_request_time = context.Value("d")
    context.Process(target=server.serve_forever, daemon=True).start()
    settings = {"base_url": f"http://127.0.0.1:{server.server_port}/v1", "model": "mock", "concurrency": concurrency}
    for protocol in ("score", "multiple-choice"):
        server.first_request_time.value = 0
        with tempfile.TemporaryDirectory() as cache:
            result = evaluate(
                "openai", benchmark, settings=settings, protocol=protocol, data=data, cache=cache, progress=False
            )
            seconds = time.monotonic() - server.first_request_time.value
        request_count = sum(result.run.computed.values())
        rate = request_count / seconds
        fraction = rate * LATENCY_SECONDS / concurrency
        print(
            f"{protocol}: {request_count} requests in {seconds:.1f} s ({result.run.seconds:.1f} s with start-up), "
            f"{rate:.1f} a second, {fraction:.1%} of the maximum; {result.run.cpu_seconds:.1f} CPU seconds"
        )


if __name__ == "__main__":
    typer.run(measure_throughput)
