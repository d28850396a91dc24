"""`python -m tests.gpu.mock.worker OVERRIDES`, in the mock's environment: a few marked steps on random rows.

After each `and` come more overrides, for one more case in the same processes. The steps of case n count from 100n + 1.
"""

import ctypes
import functools
import gc
import itertools
import os
import sys

import numpy as np

from recsys.composition import compose
from recsys.data.batch import Batch
from recsys.data.sources import data_shape
from recsys.distribute.cluster import find_cluster
from recsys.distribute.heartbeats import FOLDER_VARIABLE
from recsys.distribute.launcher import launch
from recsys.distribute.rank import serve
from recsys.runs.opening import open_run_data
from recsys.runtime import placement
from recsys.runtime.gpus import choose_gpus
from recsys.tasks import task_of

STEPS = 10


class RandomBatches:
    def __init__(self, settings, schema, task, ranks):
        rows = settings.trainer.global_batch_size // ranks
        random = np.random.default_rng(0)
        sizes = np.repeat([one.size for one in schema.features], [one.length for one in schema.features])
        self._batch = Batch(
            labels=np.zeros((rows, *task.shape), np.float32),
            dense=random.random((rows, schema.dense_features), np.float32),
            ids=random.integers(0, sizes, (rows, len(sizes)), np.int32),
            global_rows=rows * ranks,
        ).padded(rows)

    def stream(self, start, stop):
        return (self._batch for _ in range(start, stop))


def train_all(cases, peers):
    for number, settings in enumerate(cases):
        train(settings, peers, range(100 * number + 1, 100 * number + STEPS + 1))
        gc.collect()  # so that its graph and tables are not dropped amid the next case's steps


def train(settings, peers, steps):
    from recsys.tracking.profiler import Profiler
    from recsys.tracking.terminal import Terminal
    from recsys.training.gpu_check import prepare_gpu
    from recsys.training.minibatch import MinibatchStepper
    from recsys.training.overview import describe_machine
    from recsys.training.stepper import StepInputs

    mock, task, (schema, _) = (
        ctypes.CDLL("libcuda.so.1"),
        task_of(settings.tasks),
        data_shape(settings, lambda: open_run_data(settings, print)),
    )
    prepare_gpu(settings.embedding.kind, settings.fused_ops, settings.trainer.tf32)
    peers.share()
    mock.MockIdle()
    stepper = MinibatchStepper(settings, schema, task, peers)
    if peers.rank == 0:
        print(describe_machine(settings, peers.gpu_transport), flush=True)

    def inputs(step):
        mock.MockStep(step)
        return StepInputs(step, 0.1, 0.1)

    batches, profiler = RandomBatches(settings, schema, task, peers.size), Profiler(settings.tracking, None, Terminal())
    assert len(list(stepper.train(batches, steps, inputs, profiler))) == STEPS
    mock.MockStep(0)


def main():
    first, *others = ([*words] for is_and, words in itertools.groupby(["", *sys.argv[1:]], "and".__eq__) if not is_and)
    # The real shapes, without the data.
    cases = [compose([*first[1:], *more]).model_copy(update={"rehearsal": False}) for more in ([], *others)]
    settings = cases[0]
    if FOLDER_VARIABLE in os.environ:
        serve(functools.partial(train_all, cases))
    elif settings.strategy.kind != "single":
        launch([sys.executable, "-m", __spec__.name, *sys.argv[1:]], settings.strategy, find_cluster(settings.strategy))
    else:
        (place,) = placement.start("gpu", choose_gpus("gpu", 1), [0])
        from recsys.distribute.single import SingleCommunicator

        with place.entered():
            train_all(cases, SingleCommunicator())


if __name__ == "__main__":
    main()
