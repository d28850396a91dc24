"""race/auto.json: what `auto` was asked, how long it has worked, and once it is known, what won."""

import json
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel, PrivateAttr, ValidationError

from recsys.checksums import Damaged, read_checked, write_checked
from recsys.config.identity import changes
from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.errors import RecsysError
from recsys.runs.resuming import moves_data
from recsys.tracking import run_files

FORMAT = 1


class Standing(BaseModel):
    """A line of the leaderboard."""

    candidate: str
    numbers: str = ""
    l2: float | None = None
    epochs: int | None = None
    valid: dict[str, float | None] = {}  # nothing if it diverged
    seconds: float | None = None
    folder: str | None = None
    won: bool = False


class RaceRecord(BaseModel):
    format: int = FORMAT
    given: dict[str, Any]
    seconds: float = 0.0  # over all starts
    candidates: int = 0  # that have ended
    leaderboard: list[Standing] = []
    notes: list[str] = []
    winner: dict[str, Any] | None = None  # the run's settings
    _path: Path = PrivateAttr()
    _started_at: float = PrivateAttr()

    @classmethod
    def open(cls, run_dir: Path, given: Settings) -> "RaceRecord":
        """Once a candidate has finished, it refuses other settings. Until there is a winner, the budget may change."""
        path, record = run_dir / run_files.RACE / run_files.RACE_RECORD, cls(given=given.as_dict())
        if path.exists() and (stored := cls._read(path)).candidates:
            for key, role, before, after in changes(parse_settings(stored.given), given):
                may_change = key == "trainer.test" or (key == "trainer.max_seconds" and not stored.winner)
                if role != "execution" and not may_change and not moves_data(key):
                    raise RecsysError(
                        f"{run_dir} holds a race with other settings: {key} was {before} and is now {after}. Choose "
                        "another run_dir, or remove this one to start again"
                    )
            record = stored.model_copy(update={"given": record.given})
        record._path, record._started_at = path, time.monotonic() - record.seconds
        return record

    @classmethod
    def _read(cls, path: Path) -> "RaceRecord":
        remedy = "choose another run_dir to race again. A finished run is scored and exported without this file"
        try:
            record = cls.model_validate(read_checked(path, remedy))
        except ValidationError:
            raise Damaged(path, "it is no record of a race", remedy) from None
        if record.format > FORMAT:
            raise RecsysError(f"{path} has format {record.format}, which a newer recsys wrote")
        return record

    @property
    def has_begun(self) -> bool:
        return self._path.exists()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started_at

    def write(self) -> None:
        self.seconds = self.elapsed
        write_checked(self._path, json.loads(self.model_dump_json()), indent=2)
