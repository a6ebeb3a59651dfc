"""The `conceptbench` logger, which all five packages use."""

import logging
from functools import cache

logger = logging.getLogger("conceptbench")


@cache
def warn_once(message: str) -> None:
    """Log `message` as a warning, unless this process has logged it before."""
    logger.warning(message)
