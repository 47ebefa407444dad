"""Prints the library's log messages on standard error while a command runs.

A worker process needs no handler. It logs only warnings, and `logging` prints those in the same
bare form when no handler is installed.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


@contextmanager
def printing_messages() -> Iterator[None]:
    """Print every message of level INFO or above once, and restore the logger afterwards."""
    logger = logging.getLogger("hyperbolic")
    level, propagate, handlers = logger.level, logger.propagate, logger.handlers
    logger.setLevel(logging.INFO)
    logger.propagate, logger.handlers = False, [*handlers, _AboveProgressBars()]
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.propagate, logger.handlers = propagate, handlers
