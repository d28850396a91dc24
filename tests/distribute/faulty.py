"""A worker hook that makes one rank fail at its first evaluation, as FAULT=KIND:RANK says.

Naming `Model` as the run's model installs it in each worker.
"""

import os
import signal
import time
from pathlib import Path

from recsys.models import DCN as Model  # noqa: F401
from recsys.training import loop

_evaluate = loop.evaluate


def _evaluate_with_fault(stepper, *arguments):
    kind, rank = os.environ["FAULT"].split(":")
    stepper.state.peers.share()  # or the fault could break a peer's last step
    if stepper.state.peers.rank == int(rank):
        Path("struck").touch()  # for impatient.py
        if kind == "raises":
            raise ZeroDivisionError("the planted fault")
        if kind == "hangs":
            time.sleep(1000)
        os.kill(os.getpid(), signal.Signals[kind])
    return _evaluate(stepper, *arguments)


loop.evaluate = _evaluate_with_fault
