"""The baselines in plain TensorFlow: Keras's Embedding with its own Adagrad, and the matrix products alone."""

import itertools

from worker import Measure, Workload, serve

from recsys.runtime.machine import start_tensorflow

start_tensorflow()  # the same allocator and threads as ours

import keras  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402


def matmul(workload: Workload) -> dict[str, Measure]:
    """Each layer's forward product and its two gradients, less the gradient of the dense features."""
    layers = [*itertools.pairwise(workload.bottom), *itertools.pairwise(workload.top)]
    shapes = [((workload.batch_size, i), (i, o), (workload.batch_size, o)) for i, o in layers]
    operands = [[tf.Variable(tf.random.normal(shape)) for shape in layer] for layer in shapes]

    @tf.function(autograph=False)
    def products() -> list[tf.Tensor]:
        forward = [tf.matmul(x, w) for x, w, _ in operands]
        weights = [tf.matmul(x, g, transpose_a=True) for x, _, g in operands]
        inputs = [tf.matmul(g, w, transpose_b=True) for _, w, g in operands[bool(workload.bottom) :]]
        return [result[0, 0] for result in (*forward, *weights, *inputs)]

    def step(_: int) -> None:
        products()

    return {"step": step}


def keras_model(workload: Workload) -> dict[str, Measure]:
    def mlp(widths: list[int]) -> list[keras.Layer]:
        return [keras.layers.Dense(width, "relu") for width in widths]

    dense = keras.Input([workload.bottom[0] if workload.bottom else 0])
    ids = keras.Input([sum(workload.bag_lengths)], dtype="int32")
    if workload.pooled:
        bags = keras.ops.split(ids, np.cumsum(workload.bag_lengths)[:-1].tolist(), axis=1)
        tables = [keras.layers.Embedding(size, workload.width) for size in workload.table_sizes]
        first = keras.Sequential(mlp(workload.bottom[1:]))(dense)
        stacked = keras.ops.stack([first, *(keras.ops.sum(t(bag), 1) for t, bag in zip(tables, bags, strict=True))], 1)
        dots = keras.layers.Flatten()(keras.layers.Dot(2)([stacked, stacked]))
        i, j = np.tril_indices(len(tables) + 1, -1)
        x = keras.ops.concatenate([first, keras.ops.take(dots, i * (len(tables) + 1) + j, axis=1)], 1)
    else:
        x = keras.layers.Flatten()(keras.layers.Embedding(max(workload.table_sizes), workload.width)(ids))
    model = keras.Model([dense, ids], keras.Sequential([*mlp(workload.top[1:-1]), keras.layers.Dense(1)])(x))
    optimizer = keras.optimizers.Adagrad(workload.lr, initial_accumulator_value=0.0, epsilon=1e-8)
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True), jit_compile=False)
    batches = workload.batches()

    def step(number: int) -> None:
        labels, *features = batches[number % len(batches)]
        model.train_on_batch(features, labels)

    return {"step": step}


if __name__ == "__main__":
    serve(lambda workload, system: matmul(workload) if system == "matmul" else keras_model(workload))
