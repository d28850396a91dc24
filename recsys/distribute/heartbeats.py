"""A private folder through which workers tell their launcher how they are, in a way that outlasts their death."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from recsys.config.strategy import Engine
from recsys.distribute.cluster import Cluster
from recsys.files import write_whole

FOLDER_VARIABLE, RANK_VARIABLE = "RECSYS_HEARTBEATS", "RECSYS_RANK"
Cause = Literal["own", "peer", "collective"]
_SLOT = np.dtype([("pid", np.int64), ("waits", np.int64), ("done", np.int64), ("stop", np.int64)])


class LaunchSettings(BaseModel, frozen=True):
    engine: Engine
    cluster: Cluster
    device: str
    cores: tuple[str, ...]
    timeout_seconds: float
    launcher_pid: int
    direct_nccl: bool | None = None  # None for a pipeline, whose transfers are always the engine's


class FailureReport(BaseModel, frozen=True):
    """Why a rank gave up: a fault of its own, a peer that it can name, or a collective that broke."""

    cause: Cause
    message: str
    time: float


class WorkerHeartbeats:
    """`waits` rises by one as a rank starts to wait for its peers, and again as it stops: it is odd while it waits."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.launch = LaunchSettings.model_validate_json((folder / "launch.json").read_bytes())
        self.slots = np.memmap(folder / "slots", _SLOT, "r+")

    @classmethod
    def create(cls, folder: Path, launch: LaunchSettings) -> "WorkerHeartbeats":
        (folder / "launch.json").write_text(launch.model_dump_json())
        (folder / "slots").write_bytes(np.zeros(launch.cluster.size, _SLOT).tobytes())
        return cls(folder)

    @contextlib.contextmanager
    def waiting(self, rank: int) -> Iterator[None]:
        self.slots["waits"][rank] += 1
        try:
            yield
        finally:
            self.slots["waits"][rank] += 1

    def ask_to_stop(self) -> None:
        self.slots["stop"] = 1

    def report(self, rank: int, cause: Cause, message: str) -> None:
        report = FailureReport(cause=cause, message=message, time=time.time())
        write_whole(self.folder / f"{rank}.{os.urandom(8).hex()}.report", report.model_dump_json())

    def reports(self) -> list[tuple[int, FailureReport]]:
        """Returns the reports with their ranks, the earliest first."""
        paths = self.folder.glob("*.report")
        found = [(int(path.name.split(".")[0]), FailureReport.model_validate_json(path.read_bytes())) for path in paths]
        return sorted(found, key=lambda item: item[1].time)
