"""What ends a process: Ctrl-C, SIGTERM, SIGHUP, and the end of its parent or of whatever reads its output."""

import contextlib
import contextvars
import ctypes
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from recsys.runtime.pipes import is_unread

TERMINATIONS = (signal.SIGTERM, signal.SIGHUP)
ENDINGS = (signal.SIGINT, *TERMINATIONS)
_PR_SET_PDEATHSIG = 1


class Interrupted(KeyboardInterrupt):
    """Raised on every rank at the same point, once any of them has had a signal."""


def set_handlers(numbers: Iterable[int], handler: Callable[..., object]) -> dict[int, Any]:
    """Handles these signals, and returns their former handlers. One that is ignored, as under nohup, stays so."""
    return {number: signal.signal(number, handler) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}


class _StopRequest(threading.Event):
    def is_set(self) -> bool:
        return super().is_set() or is_unread(1)


_OUTER = contextvars.ContextVar[_StopRequest | None]("stop request", default=None)


@contextlib.contextmanager
def deferred() -> Iterator[threading.Event]:
    """Within it a signal only sets the event, so that the run can stop between steps. A second Ctrl-C does not wait.

    A signal for which the calling program has a handler of its own stays that handler's. Nested, it gives the outer
    event, which so learns of a signal that came too late to stop a run.
    """
    asked = _OUTER.get() or _StopRequest()
    token = _OUTER.set(asked)

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT and asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    usual = [number for number in ENDINGS if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)]
    before = set_handlers(usual, handle) if threading.current_thread() is threading.main_thread() else {}
    try:
        yield asked
    finally:
        _OUTER.reset(token)
        for number, handler in before.items():
            signal.signal(number, handler)


def die_with_parent() -> None:
    """Has the system kill this process when the thread that started it ends, however that happens."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def follow_parent() -> None:
    """Makes a new child leave Ctrl-C to its parent, and die with that parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()
