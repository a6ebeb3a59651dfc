"""Standard streams whose write errors cannot interrupt a computation."""

import os
import sys
from collections.abc import Callable
from io import TextIOWrapper
from typing import Any, TextIO


class GuardedStream:
    """A proxy for a text stream that records the first write error in `error`, and then discards all output."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.error: Exception | None = None

    def write(self, text: str) -> int:
        """Write `text` unless the stream has failed, and return its length in either case."""
        self._call(lambda stream: stream.write(text))
        return len(text)

    def flush(self) -> None:
        """Flush the stream unless it has failed."""
        self._call(lambda stream: stream.flush())

    def isatty(self) -> bool:
        """Return whether the stream is a terminal and has not failed."""
        return bool(self._call(lambda stream: stream.isatty()))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _call(self, operation: Callable[[TextIO], object]) -> object:
        """Apply `operation` to the stream unless an earlier one failed, and record its error instead of raising."""
        if self._stream is not None and self.error is None:
            try:
                return operation(self._stream)
            except (OSError, ValueError) as error:  # ValueError: the file object is closed
                self.error = error
        return None


def guard_standard_streams() -> GuardedStream:
    """Guard `sys.stdout` and `sys.stderr` until the process exits, and return the guard of `sys.stdout`."""
    # A closed standard descriptor would be reused by the next file opened, and native code would write into that file.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    stdout = _guard_stream(sys.stdout, 1)
    sys.stdout = stdout
    sys.stderr = _guard_stream(sys.stderr, 2)
    return stdout


def _guard_stream(stream: TextIO | None, descriptor: int) -> GuardedStream:
    """Wrap `stream`, or a new one on `descriptor` if it is None. Unencodable characters are escaped."""
    stream = stream or os.fdopen(descriptor, "w", closefd=False)
    if isinstance(stream, TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return GuardedStream(stream)
