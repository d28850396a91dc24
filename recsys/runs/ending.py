"""Writing result.json: by the run itself, or on its behalf if it died or could not begin."""

import contextlib
from typing import Any

from recsys.errors import RecsysError
from recsys.files import write_json
from recsys.runs import settings_file
from recsys.runs.folder import RunFolder
from recsys.runs.result import FIELDS
from recsys.tracking import metrics_file, run_files


def write_result(folder: RunFolder, **fields: Any) -> dict[str, Any]:
    """Returns what it wrote: these fields, the path of the weights, and None for the other fields of every result."""
    step = fields.get("weights_step")
    weights = str(folder.checkpoint(step).relative_to(folder.path)) if step is not None else None
    write_json(folder.path / run_files.RESULT, result := dict.fromkeys(FIELDS) | fields | {"weights": weights})
    return result


def record_refusal(folder: RunFolder, values: dict[str, Any], error: str) -> None:
    """Records a sweep's trial that could not begin, perhaps because its settings, `values`, are not valid."""
    with contextlib.suppress(RecsysError), folder.claimed():  # a folder that holds anything else is left as it is
        if not folder.has_begun:
            settings_file.write(folder.path, values)
            write_result(folder, status="failed", stop_reason="error", steps=0, error=error)


def close_unfinished(folder: RunFolder, status: str, stop_reason: str, error: str | None = None) -> None:
    """Records the end once the workers are gone. The chief may have written no result, or named the wrong cause."""
    folder.tidy()
    result = folder.read_result() or _result_from_files(folder)
    if result.get("status") not in ("finished", "diverged"):
        with contextlib.suppress(OSError):  # a full disk must not hide the first error
            write_result(folder, **result | {"status": status, "stop_reason": stop_reason, "error": error})


def _result_from_files(folder: RunFolder) -> dict[str, Any]:
    settings, lines = folder.read_settings(), metrics_file.read_lines(folder.path)
    latest = next(iter(folder.intact_manifests()), None)
    best = latest.trainer["stopping"]["best"] if latest and latest.best_step is not None else {}
    return {
        "steps": max([latest.step if latest else 0, *(line["step"] for line in lines)]),
        "rehearsal": settings.rehearsal,
        "workers": settings.strategy.workers,
        "weights_step": latest and latest.best_step,
        "valid": best.get("metrics"),
    }
