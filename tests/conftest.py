import logging
import os
import sys
from pathlib import Path

import pytest

from tests.tiny_models import tiny_backbone  # noqa: F401 (a fixture)


@pytest.fixture(scope="session")
def real_data():
    """The directory of real upstream files, with one subdirectory for each `--source`."""
    directory = os.environ.get("CONCEPTBENCH_TEST_DATA")
    if not directory:
        pytest.skip("set CONCEPTBENCH_TEST_DATA to run the tests on real data")
    return Path(directory).resolve()


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """Point the cache at a temporary directory, so that no test reads or writes the user's."""
    monkeypatch.setenv("CONCEPTBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))


class CurrentStderrHandler(logging.Handler):
    """Prints to the current `sys.stderr`, which pytest replaces for each test."""

    def emit(self, record):
        print(record.getMessage(), file=sys.stderr)


@pytest.fixture(autouse=True)
def printed_notices(caplog, monkeypatch):
    """Print notices as the commands do. Tests call a command's `app` directly, without `run_app`."""
    caplog.set_level(logging.INFO, "conceptbench")
    monkeypatch.setattr(logging.getLogger("conceptbench"), "handlers", [CurrentStderrHandler()])
