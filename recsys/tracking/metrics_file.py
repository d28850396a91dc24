"""metrics.jsonl, of which any line may have been cut or damaged."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recsys.files import whole_or_absent
from recsys.tracking.run_files import METRICS

Line = dict[str, Any]  # `step`, `time`, and numbers or None by their names


def parsed(text: bytes) -> Line | None:
    """Returns None for a line that is not whole."""
    try:
        line = dict(json.loads(text))
        are_numbers = all(isinstance(value, int | float | None) for value in line.values())
        is_placed = type(line["step"]) is int and 0 <= line["step"] < 2**63 and math.isfinite(line["time"])
    except (ValueError, TypeError, KeyError):
        return None
    return line if are_numbers and is_placed and text.endswith(b"\n") else None


def read_lines(run: Path) -> Iterator[Line]:
    if (run / METRICS).exists():
        with (run / METRICS).open("rb") as file:
            yield from filter(None, map(parsed, file))


def rewind(run: Path, size: int, step: int) -> None:
    """Keeps the whole lines from before the checkpoint of this step, when the file had this size.

    Once lines have been lost the size alone would not tell, since what was logged later has moved up.
    """
    if not (path := run / METRICS).exists():
        return
    with whole_or_absent(path) as partial, path.open("rb") as file, partial.open("wb") as kept:
        for text in file:
            line = parsed(text) if file.tell() <= size else None
            if line and line["step"] <= step and not any(key.startswith("test/") for key in line):
                kept.write(text)
