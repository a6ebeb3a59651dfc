"""The group of processes that torchrun starts."""

import subprocess
import sys
from pathlib import Path

import pytest
lazy import torch

from benchmarks.execution import distributed
from tests.loopback import TORCHRUN

WORKER = """
import psutil
from benchmarks.execution.distributed import init_distributed

with init_distributed() as distributed:
    import torch.distributed.nn  # as models do; it keeps the default group alive

    assert distributed.all_gather(distributed.rank) == [0, 1]
    thread_ids = {thread.id for thread in psutil.Process().threads()}
assert thread_ids - {thread.id for thread in psutil.Process().threads()}, "every thread still runs"
"""


def test_the_process_groups_threads_stop_before_python_exits():
    command_line = [sys.executable, *TORCHRUN, "--no-python", sys.executable, "-c", WORKER]
    process = subprocess.run(command_line, capture_output=True, text=True, timeout=200, cwd=Path(__file__).parents[2])
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize(("gpu_count", "expected"), [(4, [2]), (2, []), (0, [])])
def test_a_process_selects_the_gpu_of_its_local_rank(monkeypatch, gpu_count, expected):
    selected = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch.cuda, "set_device", selected.append)
    distributed._set_current_gpu(2)
    assert selected == expected
