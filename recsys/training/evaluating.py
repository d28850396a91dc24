"""A split's metrics during a run."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.batches import Batches
from recsys.data.dataset import Dataset
from recsys.evaluation.metrics import Metrics, merged
from recsys.models.experts import GatedExperts
from recsys.models.model import Model
from recsys.runtime.signals import Interrupted
from recsys.tasks.task import Task
from recsys.training.diverged import Diverged
from recsys.training.stepper import Stepper

_BATCHES_BETWEEN_SIGNALS = 32


class Scored(NamedTuple):
    dataset: Dataset
    logits: NDArray[np.float32]  # on the chief alone
    gates: NDArray[np.float64]  # their weights, summed over the rows


def evaluate(stepper: Stepper, task: Task, dataset: Dataset, batch_size: int, step: int) -> Metrics:
    return measure(stepper, task, [score(stepper, task, dataset, batch_size, step)])


def score(stepper: Stepper, task: Task, dataset: Dataset, batch_size: int, step: int) -> Scored:
    state, peers, at = stepper.state, stepper.state.peers, 0
    batches, chief = Batches(dataset, batch_size, None, *state.share_of_batch), peers.rank == 0
    logits = np.empty((dataset.rows if chief else 0, math.prod(task.shape)), np.float32)
    gates = np.zeros(1)
    # A ReLU can turn NaN into 0, so finite scores alone do not prove finite weights.
    finite = all(np.isfinite(values).all() for values in state.variables.values())
    for number, batch in enumerate(batches.stream(0, batches.per_epoch), 1):
        if number % _BATCHES_BETWEEN_SIGNALS == 0 and any(peers.share(peers.signalled())):
            raise Interrupted
        scores = stepper.score(batch)
        finite &= bool(np.isfinite(scores).all())
        if chief:
            own, weights = np.split(scores.reshape(len(scores), -1), [logits.shape[1]], axis=1)
            logits[at : (at := at + len(scores))], gates = own, gates + weights.sum(axis=0, dtype=np.float64)
    if not all(peers.share(finite)):
        raise Diverged("the weights or their scores are not finite", step)
    return Scored(dataset, logits.reshape(-1, *task.shape), gates)


def measure(stepper: Stepper, task: Task, parts: Sequence[Scored]) -> Metrics:
    """Returns the metrics of all parts' rows together. The chief computes them, so all ranks get the same numbers."""
    metrics, state = None, stepper.state
    if state.peers.rank == 0:
        truth = Batch.concatenate([one.dataset.labelled(task.label_dtype) for one in parts])
        logits = np.concatenate([one.logits for one in parts]) if parts[1:] else parts[0].logits
        metrics = task.measure(truth.labels, logits, truth.weights, truth.groups)
        gates = np.sum([one.gates for one in parts], axis=0)
        metrics = merged(metrics, _by_expert(state.model, gates / truth.rows)) if len(gates) else metrics
    return dict(state.peers.share(metrics)[0])


def _by_expert(model: Model, means: NDArray[np.float64]) -> Metrics:
    """Names the mean weights of the last level's gates."""
    level = next(block for block in reversed(model.blocks.values()) if isinstance(block, GatedExperts))
    shares = iter(means.tolist())
    gates = {task: {name.rpartition(".")[2]: next(shares) for name in names} for task, names in level.choices.items()}
    return {"tasks": {task: {"gate": gate} for task, gate in gates.items()}}
