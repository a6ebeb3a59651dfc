"""Exception types whose messages are shown to users without a traceback."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from traceback import walk_tb

MAX_LISTED_ERRORS = 50


class ConceptBenchError(Exception):
    """Base class of errors that the user can correct. The message states the cause and the remedy."""


class InvalidArgumentError(ConceptBenchError):
    """An option, setting or argument has an invalid value, or conflicts with another."""


class NotFoundError(ConceptBenchError):
    """A named file, dataset, split, adapter or model does not exist."""


class InvalidFileError(ConceptBenchError):
    """An input file does not have the expected layout or values."""


class CorruptFileError(ConceptBenchError):
    """A stored file is damaged, or changed while it was in use."""


class OutputExistsError(ConceptBenchError):
    """Writing would replace something that this command did not create."""


class LimitExceededError(ConceptBenchError):
    """An input is larger than a documented limit."""


class UnsupportedError(ConceptBenchError):
    """The input is valid, but its task, format or architecture is not supported."""


class LibraryImportError(ConceptBenchError):
    """A library is missing, or raised while it was imported."""


@contextmanager
def convert_import_errors() -> Iterator[None]:
    """Raise `LibraryImportError` instead of any exception that an import inside the block raises.

    A library that does not match its installed dependencies can raise any type, such as `AttributeError`, on import.
    """
    try:
        yield
    except ConceptBenchError:
        raise
    except Exception as error:
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        module_names = [frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_name == "<module>"]
        if isinstance(error, ImportError):
            module_names.append(error.name or frames[-1].f_globals.get("__name__"))
        if not module_names:
            raise
        reason = " ".join(str(error).split())[:300]
        raise LibraryImportError(
            f"{module_names[-1]} cannot be imported ({type(error).__name__}: {reason}). "
            "Reinstall or upgrade that library and ConceptBench."
        ) from error


def format_error_list(heading: str, messages: Sequence[str]) -> str:
    """Return `heading` followed by up to `MAX_LISTED_ERRORS` of `messages`, indented, one per line."""
    lines = [heading, *(f"  {message}" for message in messages[:MAX_LISTED_ERRORS])]
    if len(messages) > MAX_LISTED_ERRORS:
        lines.append(f"  ... and {len(messages) - MAX_LISTED_ERRORS:,} more")
    return "\n".join(lines)
