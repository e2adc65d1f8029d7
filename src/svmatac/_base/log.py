"""Logging, message formatting and progress bars."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import RLock
from typing import Any

from tqdm import tqdm

# With no handler configured, Python prints warnings to stderr; dropped data are therefore logged as warnings.
logger = logging.getLogger("svmatac")

_PROGRESS_DELAY_SECONDS = 3
_EXCLUSION_PATTERN = re.compile(r"(^|\. )(Dropped|Excluded|Left|Skipped) | match no cell")
_LOGGED_MESSAGES: ContextVar[dict[str, None] | None] = ContextVar("logged_messages", default=None)
_MUTED_PATTERNS: ContextVar[tuple[str, ...]] = ContextVar("muted_patterns", default=())
_MAX_REPORTED_EXCLUSIONS = 4


def _filter_record(record: logging.LogRecord) -> bool:
    message, logged_messages = record.getMessage(), _LOGGED_MESSAGES.get()
    if any(re.match(pattern, message) for pattern in _MUTED_PATTERNS.get()) or message in (logged_messages or ()):
        return False
    if logged_messages is not None:
        logged_messages[message] = None
    return True


logger.addFilter(_filter_record)


@contextmanager
def add_exclusions_to_errors() -> Iterator[None]:
    """Append to a ValueError the warnings about cells or features that were dropped earlier in the block.

    An error about too few cells or features then names the step that removed them. Within the block, each distinct
    message is logged once. Also usable as a decorator.
    """
    if _LOGGED_MESSAGES.get() is not None:
        yield
        return
    messages: dict[str, None] = {}
    try:
        with _LOGGED_MESSAGES.set(messages):
            yield
    except ValueError as error:
        if (exclusions := list(filter(_EXCLUSION_PATTERN.search, messages))) and len(error.args) == 1:
            last_exclusions = " ".join(exclusions[-_MAX_REPORTED_EXCLUSIONS:])
            error.args = (f"{error} Earlier steps removed data, which may be the cause: {last_exclusions}",)
        raise


@contextmanager
def mute_log(pattern: str = "") -> Iterator[None]:
    """Discard the messages that are logged in the block and start with the regular expression ``pattern``."""
    with _MUTED_PATTERNS.set((*_MUTED_PATTERNS.get(), pattern)):
        yield


class _ProgressBar(tqdm):
    # tqdm's default lock is a multiprocessing semaphore, which starts a tracker process and leaks in a forked child.
    _lock = RLock()


def create_progress_bar(description: str, total: int | None, unit: str) -> Any:
    """Create a progress bar that is displayed only after ``_PROGRESS_DELAY_SECONDS``."""
    use_si_prefix = (total or 0) >= 10_000 or unit == "B"
    return _ProgressBar(
        desc=description, total=total, unit=unit, unit_scale=use_si_prefix, delay=_PROGRESS_DELAY_SECONDS, leave=False
    )


def format_values(values: Any, limit: int = 3) -> str:
    """Format the first ``limit`` values as a quoted, comma-separated list for a message."""
    quoted_values = [repr(str(value)[:60]) for value in values[:limit]]
    return ", ".join([*quoted_values, "..."] if len(values) > limit else quoted_values)
