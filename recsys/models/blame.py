"""A fault in the user's model as one line, which names the block and the line of the user's code."""

import contextlib
import traceback
from collections.abc import Iterator

import tensorflow as tf

from recsys.errors import RecsysError

_FRAMEWORKS = {"recsys", "tensorflow", "keras", "numpy", "contextlib"}


@contextlib.contextmanager
def blamed_on(what: str) -> Iterator[None]:
    try:
        yield
    except (RecsysError, MemoryError, tf.errors.ResourceExhaustedError):
        raise
    except Exception as error:
        places = [
            f" at {frame.f_code.co_filename}:{line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in _FRAMEWORKS
        ]
        cause = f"{type(error).__name__}: {error}"
        if isinstance(error, tf.errors.OpError):
            cause = error.message.rpartition("}} ")[2] + " (it is first tried on 2 rows)"
        raise RecsysError(f"{what} failed{''.join(places[-1:])}: {' '.join(cause.split())}") from error
