"""`strategy=multiworker`: a process for each rank, with TensorFlow's gRPC server and its collectives.

The server is started through TensorFlow's context. `MultiWorkerMirroredStrategy` would do the same, but it hangs on a
worker that never starts, cannot say which one that is, and takes over SIGTERM.
"""

import os
import time

import tensorflow as tf

from recsys.distribute.cluster import Cluster, name_ranks
from recsys.distribute.collectives import CollectiveCommunicator
from recsys.errors import PeerError
from recsys.runtime import tf_internals

_PROBE_INTERVAL_SECONDS = 1.0


class MultiworkerCommunicator(CollectiveCommunicator):
    def __init__(self, rank: int, cluster: Cluster, timeout_seconds: float) -> None:
        self._tasks = sorted(range(cluster.size), key=str)  # TensorFlow ranks its tasks by name: 0, 1, 10, 11, 2, ...
        self._addresses, self._timeout_seconds = cluster.addresses or _slurm_addresses(cluster), timeout_seconds
        address_of_task = dict(zip(self._tasks, self._addresses, strict=True))
        try:
            tf_internals.start_collective_server(address_of_task, self._tasks[rank])
        except tf.errors.UnknownError as error:
            raise OSError(f"cannot listen at {self._addresses[rank]}; is the port in use? ({error.message})") from None
        with tf.device(host := f"{tf_internals.task_device(self._tasks[rank])}/device:CPU:0"):
            super().__init__(rank, cluster.size, host)
        deadline = time.monotonic() + timeout_seconds
        self._others = absent = [other for other in range(cluster.size) if other != rank]
        while absent := [other for other in absent if not self._answers(other, _PROBE_INTERVAL_SECONDS)]:
            if time.monotonic() > deadline:
                raise PeerError(f"{self._name(absent)} did not start within strategy.timeout_seconds; see its output")
            time.sleep(0.2)

    def check_health(self) -> None:
        """Raises if a peer fails two probes in a row."""
        time.sleep(_PROBE_INTERVAL_SECONDS)
        for rank in self._others:
            if not any(self._answers(rank, self._timeout_seconds / 4) for _ in range(2)):
                raise PeerError(f"no answer from {self._name([rank])}; its own output may say why")

    def _answers(self, rank: int, seconds: float) -> bool:
        try:
            tf_internals.check_task_health(self._tasks[rank], seconds)
        except tf.errors.OpError:
            return False
        return True

    def _name(self, ranks: list[int]) -> str:
        return f"{name_ranks(ranks)} ({', '.join(self._addresses[rank] for rank in ranks)})"


def _slurm_addresses(cluster: Cluster) -> list[str]:
    hosts = tf_internals.slurm_hosts(os.environ["SLURM_STEP_NODELIST"], os.environ["SLURM_STEP_TASKS_PER_NODE"])
    return [f"{host}:{cluster.port + i}" for host, count in hosts for i in range(count)]
