"""What a command may do to its own process, and a call must not do to its caller's."""

import contextlib
import gc
import os
from collections.abc import Iterator

from recsys.errors import RecsysError


@contextlib.contextmanager
def with_own_errors() -> Iterator[None]:
    """Raises a RecsysError for whatever the command line tells in one line."""
    try:
        yield
    except OSError as error:
        raise RecsysError(str(error)) from error


@contextlib.contextmanager
def as_library() -> Iterator[None]:
    """Puts back the cores that a run pins itself to, and the garbage collector, which importing TensorFlow alters."""
    cores, collects, frozen = os.sched_getaffinity(0), gc.isenabled(), gc.get_freeze_count()
    try:
        with with_own_errors():
            yield
    finally:
        os.sched_setaffinity(0, cores)
        if not frozen:
            gc.unfreeze()
        if not collects:
            gc.disable()
