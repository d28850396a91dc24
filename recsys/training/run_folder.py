"""The folder that holds everything about one run."""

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
    """It writes nothing until `create`, so that a run that never starts leaves no trace."""

    def __init__(self, run_dir: str | None) -> None:
        fresh = f"outputs/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self.path = Path(run_dir or fresh).expanduser()

    def check_free(self) -> None:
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
        data.encoding.write(self.path, vocabularies_in=data.folder)

    def weights(self, step: int) -> Path:
        return self.path / "checkpoints" / f"weights-{step:09d}"

    def remove_weights_before(self, step: int) -> None:
        for folder in (self.path / "checkpoints").glob("weights-*"):
            if folder != self.weights(step):
                shutil.rmtree(folder)

    def write_result(self, result: dict[str, Any]) -> None:
        self._write_json(files.RESULT, result)

    def read_result(self) -> dict[str, Any]:
        return dict(json.loads((self.path / files.RESULT).read_text()))

    def close_unfinished(self, status: str, stop_reason: str, error: str | None = None) -> None:
        """Once the workers are gone. The chief may have died before it could write a result, or have blamed wrongly."""
        for partial in (self.path / "checkpoints").glob("*.partial"):
            shutil.rmtree(partial)
        result = self.read_result() if (self.path / files.RESULT).exists() else self._result_from_files()
        if result["status"] not in ("finished", "diverged"):
            self.write_result(
                result | {"status": status, "stop_reason": stop_reason} | ({"error": error} if error else {})
            )

    def _result_from_files(self) -> dict[str, Any]:
        settings = yaml.safe_load((self.path / files.CONFIG).read_bytes())
        text = (self.path / files.METRICS).read_text() if (self.path / files.METRICS).exists() else ""
        lines = [json.loads(line) for line in text.split("\n")[:-1]]
        kept = max((int(path.name.partition("-")[2]) for path in self.path.glob("checkpoints/weights-*")), default=None)
        at_kept = (item for line in lines if line["step"] == kept for item in line.items())
        return dict.fromkeys(
            ("status", "seconds", "rows_per_second", "peak_memory_bytes", "weights_digest", "test")
        ) | {
            "steps": max((line["step"] for line in lines), default=0),
            "rehearsal": settings["rehearsal"],
            "workers": settings["strategy"]["workers"],
            "weights_step": kept,
            "weights": str(self.weights(kept).relative_to(self.path)) if kept else None,
            "valid": {key.removeprefix("valid/"): value for key, value in at_kept if key.startswith("valid/")} or None,
        }

    def _write_json(self, name: str, values: dict[str, Any]) -> None:
        partial = self.path / f"{name}.partial"
        partial.write_text(json.dumps(values, indent=2, allow_nan=False) + "\n")
        partial.rename(self.path / name)

    def _taken(self) -> RecsysError:
        return RecsysError(f"run_dir: {self.path} already holds a run's files; choose another folder")
