"""A worker hook that makes one rank fail at its first evaluation, as FAULT=KIND:RANK says.

Naming `Model` as the run's model installs it in each worker.
"""

import os
import signal
import time

from recsys.models import DCN as Model  # noqa: F401
from recsys.training.trainer import Trainer

_evaluate = Trainer.evaluate


def _evaluate_with_fault(trainer, dataset):
    kind, rank = os.environ["FAULT"].split(":")
    if trainer._step.peers.rank == int(rank):
        if kind == "raises":
            raise ZeroDivisionError("the planted fault")
        if kind == "hangs":
            time.sleep(1000)
        os.kill(os.getpid(), signal.Signals[kind])
    return _evaluate(trainer, dataset)


Trainer.evaluate = _evaluate_with_fault
