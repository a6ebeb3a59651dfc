"""Command-line setup: logging and progress bars on standard error, and error messages without a traceback."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import typer
lazy from tqdm.std import TqdmDefaultWriteLock, tqdm

from datasets_build.utils.errors import ConceptBenchError, convert_import_errors
from datasets_build.utils.log import logger
from datasets_build.utils.packages import prioritize_package_paths
from datasets_build.utils.streams import GuardedStream, guard_standard_streams

HUGE_PAGE_SETTINGS = Path("/sys/kernel/mm/transparent_hugepage")


def create_app(help: str | None = None) -> typer.Typer:
    """Create a Typer application with the description `help` and plain-text output."""
    return typer.Typer(help=help, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def run_app(app: typer.Typer, arguments: Sequence[str] | None = None, program_name: str | None = None) -> None:
    """Run `app` as the main program on `arguments` (default: `sys.argv`). A user error exits with its message."""
    gc.set_threshold(200_000)  # importing torch makes a million objects and no garbage
    if HUGE_PAGE_SETTINGS.exists():  # torch warns on a kernel without huge pages
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # large tensors cause fewer page faults
    stdout = guard_standard_streams()
    with log_to_stderr():
        prioritize_package_paths()
        try:
            with convert_import_errors():
                app(args=arguments, prog_name=program_name)
        except (ConceptBenchError, OSError) as error:
            sys.exit(f"error: {error}")
        except SystemExit as system_exit:
            stdout.flush()
            if system_exit.code or stdout.error is None or isinstance(stdout.error, BrokenPipeError):
                raise
            sys.exit(f"error: The command finished, but its standard output is incomplete: {stdout.error}")


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the `conceptbench` logger's messages from level INFO on standard error, for the duration of the block."""
    handler = logging.StreamHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # a library or an adapter may add a root handler, which would repeat each message
    try:
        yield
    finally:
        logger.propagate = True
        logger.setLevel(previous_level)
        logger.removeHandler(handler)


@contextmanager
def show_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar of `total` steps, and yield its update function. A log file is updated once a minute."""
    stream = GuardedStream(sys.stderr)
    interval = 0.5 if stream.isatty() or "ipykernel" in sys.modules else 60
    bar_format = "{desc} {bar:30} {n}/{total} [{elapsed}<{remaining}]"
    with _get_progress_bar_class()(
        desc=label,
        total=total,
        file=stream,
        bar_format=bar_format,
        mininterval=interval,
        maxinterval=interval,
        miniters=1,
    ) as bar:
        yield bar.update


@cache
def _get_progress_bar_class() -> Any:
    """Return a subclass of `tqdm` with only its thread lock. Its process lock starts a resource tracker process."""
    return type("ProgressBar", (tqdm,), {"_lock": TqdmDefaultWriteLock.th_lock})
