"""Watches workers from outside, where neither a crash nor a stuck op can get in the way, and names the one to blame.

Timeouts are enforced here because TensorFlow's own can crash on an op's first use, and no thread inside a suspended
process could fire one.
"""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from recsys.distribute.cluster import name_ranks
from recsys.distribute.heartbeats import WorkerHeartbeats
from recsys.errors import RecsysError

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 3.0  # after the first sign of trouble, for the other ranks to say what they saw


class Supervisor:
    def __init__(self, heartbeats: WorkerHeartbeats) -> None:
        self._heartbeats, self._ranks = heartbeats, heartbeats.launch.cluster.local_ranks
        self._children: dict[int, subprocess.Popen[bytes]] = {}
        self.mpirun: subprocess.Popen[bytes] | None = None  # its ranks enter their own pids
        self._waits = dict.fromkeys(self._ranks, (0, 0.0))  # each rank's count, and how long it has stood there

    def adopt(self, process: subprocess.Popen[bytes], ranks: Sequence[int]) -> None:
        for rank in ranks:
            self._children[rank], self._heartbeats.slots["pid"][rank] = process, process.pid

    def watch(self, on_poll: Callable[[], object]) -> None:
        """Returns once every rank has finished and gone."""
        while True:
            before = time.monotonic()
            time.sleep(_POLL_SECONDS)
            on_poll()
            gone = [rank for rank in self._ranks if self._state(rank) == "gone"]
            orphaned = self.mpirun is not None and self.mpirun.poll() is not None
            dead = [rank for rank in gone if not self._heartbeats.slots["done"][rank]]
            if len(gone) == len(self._ranks) and not dead:
                break
            # Time in which the whole job was suspended does not count.
            overdue = self._overdue(min(time.monotonic() - before, 1.0))
            if dead or overdue or self._heartbeats.reports() or (orphaned and not self._heartbeats.slots["done"].all()):
                raise RecsysError(self._failure_message(dead, overdue))
        if self.mpirun:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.mpirun.wait(_GRACE_SECONDS)  # it may still hold the last lines of output

    def end_all(self) -> None:
        ranks = [rank for rank in self._ranks if self._state(rank) not in ("gone", "unborn")]
        for rank in ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._heartbeats.slots["pid"][rank], signal.SIGKILL)
        for process in filter(None, (self.mpirun, *self._children.values())):
            process.kill()
            process.wait()
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(self._state(rank) != "gone" for rank in ranks) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _state(self, rank: int) -> str:
        if not (pid := self._heartbeats.slots["pid"][rank]):
            return "unborn"
        if rank in self._children and self._children[rank].poll() is not None:
            return "gone"
        try:
            letter = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
        except OSError:
            return "gone"
        return {"Z": "gone", "X": "gone", "T": "stopped"}.get(letter, "running")

    def _overdue(self, seconds: float) -> bool:
        for rank, (seen, stood) in self._waits.items():
            count = int(self._heartbeats.slots["waits"][rank])
            stuck = count == seen and (count % 2 or self._state(rank) == "stopped")
            self._waits[rank] = count, stood + seconds if stuck else 0.0
        return max(stood for _, stood in self._waits.values()) > self._heartbeats.launch.timeout_seconds

    def _failure_message(self, dead: list[int], overdue: bool) -> str:
        """A rank's own account comes first, then what can be seen of it, then what its peers say."""
        stopped = [rank for rank in self._ranks if self._state(rank) == "stopped"]
        stalled = self._stalled() if overdue else None
        if not overdue:
            self._hear_the_others()
        reports = self._heartbeats.reports()
        if own := [(rank, report.message) for rank, report in reports if report.cause == "own"]:
            rank, message = own[0]
            everyone = sum(other == message for _, other in own) == self._heartbeats.launch.cluster.size
            return message if everyone else f"rank {rank}: {message}"
        if dead:
            return self._exit_message(dead)
        if stopped:
            return f"{name_ranks(stopped)} stopped answering: the process is suspended"
        if named := [report.message for _, report in reports if report.cause == "peer"]:
            return named[0]
        if stalled:
            return stalled
        if reports:
            return f"rank {reports[0][0]} lost its peers: {reports[0][1].message}"
        return f"mpirun ended with exit status {self.mpirun and self.mpirun.returncode} before its ranks had finished"

    def _hear_the_others(self) -> None:
        """On a cluster it waits in full, so that other hosts see the first fault before they see this rank go."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            heard = {rank for rank, _ in self._heartbeats.reports()}
            if not self._heartbeats.launch.cluster.source and all(
                r in heard or self._state(r) == "gone" for r in self._ranks
            ):
                return
            time.sleep(_POLL_SECONDS)

    def _exit_message(self, dead: list[int]) -> str:
        code = self._children[dead[0]].wait() if dead[0] in self._children else None
        if code is not None and code >= 0:
            return f"{name_ranks(dead)} ended early with exit status {code}"
        cause = "died" if code is None else f"died of {signal.Signals(-code).name}"
        return f"{name_ranks(dead)} {cause}" + "; if nobody killed it, memory may have run out" * (code in (None, -9))

    def _stalled(self) -> str:
        limit = f"strategy.timeout_seconds ({self._heartbeats.launch.timeout_seconds:g})"
        counts = {rank: count for rank, (count, _) in self._waits.items()}
        if absent := [rank for rank, count in counts.items() if count % 2 == 0]:
            return f"{name_ranks(absent)} kept the others waiting past {limit}"
        if len(set(counts.values())) > 1:
            return f"{name_ranks([min(counts, key=counts.__getitem__)])} fell behind the others past {limit}"
        return f"{name_ranks(self._ranks)} waited in a collective past {limit}; a rank hangs, or the limit is too short"
