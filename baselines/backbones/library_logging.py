"""Keeps the model libraries' log messages and progress bars out of a run's output."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

lazy from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars
lazy from transformers.utils import logging as transformers_logging

from datasets_build.utils.log import logger


@contextmanager
def silence_logger(name: str) -> Iterator[None]:
    """Drop the messages below level ERROR of the logger `name`, for the duration of the block."""
    library_logger = logging.getLogger(name)
    previous_level = library_logger.level
    library_logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        library_logger.setLevel(previous_level)


@contextmanager
def silence_hub(model_name: str) -> Iterator[None]:
    """Log one line about the download of `model_name` instead of huggingface_hub's warnings and progress bars."""
    logger.info(f"Fetching {model_name}, unless it is in the Hugging Face cache.")
    with silence_logger("huggingface_hub"), ExitStack() as stack:
        if not are_progress_bars_disabled():
            stack.enter_context(disable_progress_bars())
        yield


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Drop transformers' warnings and progress bars. The caller checks the loading report itself."""

    def create_hidden_bar(
        factory: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, object]
    ) -> object:
        return factory(*args, **kwargs | {"disable": True})

    previous_hook = transformers_logging.set_tqdm_hook(create_hidden_bar)
    try:
        with silence_logger("transformers"):
            yield
    finally:
        transformers_logging.set_tqdm_hook(previous_hook)
