"""`python standalone.py FOLDER [PARENT_PID]` scores JSON from stdin with a SavedModel. It imports nothing of ours."""

import ctypes
import gc
import json
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1


def scores(folder: str, batches: list[tuple[str, dict[str, list[Any]]]]) -> Iterator[dict[str, list[float]] | str]:
    """Yields each batch's outputs, or the message with which the model refuses it."""
    # An export needs no Keras. Loading that, and collecting garbage meanwhile, would triple the time of the import.
    sys.modules["keras"] = None  # type: ignore[assignment]
    gc.disable()
    import tensorflow as tf

    gc.freeze()
    gc.enable()
    tf.config.set_visible_devices([], "GPU")
    model = tf.saved_model.load(folder)
    for signature, batch in batches:
        serve = model.signatures[signature]
        specs = serve.structured_input_signature[1]
        try:
            outputs = serve(**{name: tf.constant(batch[name], specs[name].dtype) for name in specs})
            yield {name: values.numpy().tolist() for name, values in outputs.items()}
        except tf.errors.InvalidArgumentError as error:
            yield "".join(re.findall("assertion failed: (.*)", error.message)[:1]) or error.message[-600:]


if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.argv[2:] and not Path("/proc", sys.argv[2]).exists():  # it was killed before that took effect
        sys.exit(1)
    print(json.dumps(list(scores(sys.argv[1], json.load(sys.stdin)))))
