"""A user's model is built under Keras's seed, and setting that also sets Python's and NumPy's."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np

from recsys.config.model import ModelSettings, UserModel


@contextlib.contextmanager
def keeping_seeds(model: ModelSettings) -> Iterator[None]:
    """With any other model it does nothing, since putting them back also rewinds what other threads draw."""
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        if isinstance(model, UserModel):
            random.setstate(states[0])
            np.random.set_state(states[1])
