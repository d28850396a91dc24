"""Warnings, and progress now and then, as plain lines that read the same on a terminal and in a log."""

import datetime
import time
from collections.abc import Callable

_FIRST_SECONDS, _MOST_SECONDS = 2.0, 60.0


def warning_to(say: Callable[[str], None]) -> Callable[[str], None]:
    """Returns the `warn` that readers take."""
    return lambda text: say(f"warning: {text}")


class ProgressLines:
    def __init__(self, title: str, say: Callable[[str], None], done_before: float = 0.0) -> None:
        self._title, self._say, self._before = title, say, done_before
        self._started, self._next = time.monotonic(), _FIRST_SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._started >= self._next

    def advance(self, done: float) -> None:
        """`done` goes from 0 to 1."""
        if self.is_due:
            seconds, gained = time.monotonic() - self._started, done - self._before
            self._next = seconds + min(seconds, _MOST_SECONDS)
            left = datetime.timedelta(seconds=round(seconds * (1 - done) / gained)) if gained > 0 else None
            self._say(f"{self._title}: {done:.0%}" + ("" if left is None else f", about {left} left"))
