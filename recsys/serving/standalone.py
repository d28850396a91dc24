"""`python standalone.py FOLDER` scores JSON from stdin with a SavedModel. It imports TensorFlow and nothing of ours."""

import json
import sys
from typing import Any

import tensorflow as tf


def scores(folder: str, inputs: dict[str, list[Any]]) -> list[list[float]]:
    """Of all rows at once, and of the last one alone."""
    tf.config.set_visible_devices([], "GPU")
    model = tf.saved_model.load(folder)
    serve = model.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    batches = ({name: tf.constant(inputs[name][first:], specs[name].dtype) for name in specs} for first in (0, -1))
    return [serve(**batch)["score"].numpy().tolist() for batch in batches]


if __name__ == "__main__":
    print(json.dumps(scores(sys.argv[1], json.load(sys.stdin))))
