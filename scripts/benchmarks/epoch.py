"""An epoch of `dcnv2_frappe`, with its validation and checkpoint, against its matrix products alone.

The products are TensorFlow's, on the same rows. The published figure took 9 rounds, and its ratio lay between 1.22 and
1.33 over three runs.
"""

import argparse
import tempfile
import time
from collections.abc import Callable

from spread import spread

from recsys.composition import compose
from recsys.data.sources import open_data
from recsys.runtime.machine import start_tensorflow

start_tensorflow()

import tensorflow as tf  # noqa: E402

from recsys.distribute.single import SingleCommunicator  # noqa: E402
from recsys.runs.folder import RunFolder  # noqa: E402
from recsys.tasks import BINARY  # noqa: E402
from recsys.tracking.terminal import Terminal  # noqa: E402
from recsys.training.evaluating import evaluate  # noqa: E402
from recsys.training.job import Job  # noqa: E402


def floor(layers: list[list[int]], rows: int, batch_size: int, training: bool) -> Callable[[], None]:
    """Each layer's forward product, and in training its two gradients, for the real rows and no padding."""

    def of_batch(size: int) -> Callable[[], object]:
        operands = [[tf.Variable(tf.random.normal(s)) for s in ((size, i), (i, o), (size, o))] for i, o in layers]

        def products() -> list[tf.Tensor]:
            results = [tf.matmul(x, w) for x, w, _ in operands]
            if training:
                results += [tf.matmul(x, g, transpose_a=True) for x, _, g in operands]
                results += [tf.matmul(g, w, transpose_b=True) for _, w, g in operands]
            return [result[0, 0] for result in results]

        return tf.function(products, autograph=False).get_concrete_function()

    batches = [of_batch(batch_size)] * (rows // batch_size) + [of_batch(rows % batch_size or batch_size)]

    def run() -> None:
        for batch in batches[: -(-rows // batch_size)]:
            batch()

    return run


def seconds(*works: Callable[[], object]) -> float:
    start = time.perf_counter()
    for work in works:
        work()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="Frappe_x1's train.csv, valid.csv and test.csv")
    parser.add_argument("overrides", nargs="*", help="such as embedding=tf")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"data.path='{arguments.folder}'", f"data.cache_dir={folder}/cache"]
        settings = compose(["+experiment=dcnv2_frappe", *paths, *arguments.overrides])
        data = open_data(settings.data, print)
        job = Job(settings, data, RunFolder(f"{folder}/run"), Terminal(quiet=True), SingleCommunicator())
        job.begin()
        train, valid, size = data.datasets["train"], data.datasets["valid"], settings.trainer.global_batch_size
        layers = [list(weight.shape) for name, weight in job.stepper.state.variables.items() if name.endswith("kernel")]
        epoch = (
            lambda: job.loop.train(-(-train.rows // size)),
            lambda: evaluate(job.stepper, BINARY, valid, size, 1),
            job.save,
        )
        products = floor(layers, train.rows, size, training=True), floor(layers, valid.rows, size, training=False)
        rounds = [(seconds(*epoch), seconds(*products)) for _ in range(arguments.rounds + 1)][1:]
    print("epoch, s          ", spread([ours for ours, _ in rounds], 2))
    print("products alone, s ", spread([bare for _, bare in rounds], 2))
    print("ratio             ", spread([ours / bare for ours, bare in rounds], 2))


if __name__ == "__main__":
    main()
