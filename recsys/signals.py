"""Ctrl-C, SIGTERM and SIGHUP."""

import contextlib
import signal
import threading
from collections.abc import Iterator

ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    """Raised on every rank at the same point, once any of them has had a signal."""


@contextlib.contextmanager
def deferred() -> Iterator[threading.Event]:
    """Within it a signal only sets the event, so that the run can stop between steps. A second Ctrl-C does not wait."""
    asked = threading.Event()

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT and asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    in_main = threading.current_thread() is threading.main_thread()
    heeded = [number for number in ENDINGS if in_main and signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
