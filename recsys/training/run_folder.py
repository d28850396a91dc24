"""The folder that holds everything about one run."""

import dataclasses
import json
import secrets
import shutil
import time
from pathlib import Path
from typing import Any

import yaml

from recsys.config.run import Settings
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.tracking import files
from recsys.tracking.provenance import provenance


class RunFolder:
    """Checks its place at once, but writes nothing until `create`, so that a run that never starts leaves no trace."""

    def __init__(self, run_dir: str | None) -> None:
        fresh = f"outputs/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self.path = Path(run_dir or fresh).expanduser()
        if self.path.exists() and not self.path.is_dir():
            raise RecsysError(f"run_dir: {self.path} is a file")
        if any((self.path / name).exists() for name in (*files.ALL, "checkpoints", "encoding")):
            raise self._taken()

    def create(self, settings: Settings, data: Splits) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with (self.path / files.CONFIG).open("x", encoding="utf-8") as file:
                yaml.safe_dump(settings.as_dict() | {"run_dir": str(self.path)}, file, sort_keys=False)
        except FileExistsError:
            raise self._taken() from None
        self._write_json(files.PROVENANCE, provenance() | {"data_fingerprint": data.fingerprint})
        (self.path / "encoding").mkdir()
        self._write_json("encoding/encoding.json", {"format": 1, **data.encoding, **dataclasses.asdict(data.schema)})
        if data.vocabulary:
            shutil.copyfile(data.vocabulary, self.path / "encoding" / data.vocabulary.name)

    def weights(self, step: int) -> Path:
        return self.path / "checkpoints" / f"weights-{step:09d}"

    def remove_weights_before(self, step: int) -> None:
        for folder in (self.path / "checkpoints").glob("weights-*"):
            if folder != self.weights(step):
                shutil.rmtree(folder)

    def write_result(self, result: dict[str, Any]) -> None:
        self._write_json(files.RESULT, result)

    def _write_json(self, name: str, values: dict[str, Any]) -> None:
        partial = self.path / f"{name}.partial"
        partial.write_text(json.dumps(values, indent=2, allow_nan=False) + "\n")
        partial.rename(self.path / name)

    def _taken(self) -> RecsysError:
        return RecsysError(f"run_dir: {self.path} already holds a run's files; choose another folder")
