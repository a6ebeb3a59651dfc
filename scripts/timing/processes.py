"""Measures the time and peak memory of a command, as a separate process."""

import compileall
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from datasets_build.utils.packages import ROOT

MAX_REPEATED_SECONDS = 60


@dataclass(frozen=True)
class Measurement:
    """The cost and the standard output of one process."""

    seconds: float
    cpu_seconds: float
    peak_gigabytes: float
    output: str


def compile_checkout(directory=ROOT):
    """Write the bytecode of the checkout in `directory`, as pip has for every installed library."""
    for package in ("datasets_build", "benchmarks", "baselines"):
        compileall.compile_dir(directory / package, quiet=1)


def measure_process(*command):
    """Run `command` and return its `Measurement`. Exit with its standard error if it fails."""
    arguments = list(map(str, command))
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if status:
            sys.exit(f"{shlex.join(arguments)} failed:\n{stderr.read()[-3000:]}")
        return Measurement(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20, stdout.read())


def measure_run(*arguments):
    """Measure `conceptbench run` with `arguments`."""
    return measure_process(sys.executable, "-m", "benchmarks.run", *arguments)


def measure_medians(*functions):
    """Return the median `Measurement` of three interleaved calls of each of `functions`, or of one if it is slow."""
    measurements = [[function()] for function in functions]
    for _ in range(2):
        for function, runs in zip(functions, measurements, strict=True):
            if runs[0].seconds < MAX_REPEATED_SECONDS:
                runs.append(function())
    return [sorted(runs, key=lambda run: run.seconds)[len(runs) // 2] for runs in measurements]
