"""What every system's process does: load the workload, then time a measure whenever the driver asks."""

import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# Called with the number of a batch, it works on that one and returns how many steps it took.
Measure = Callable[[int], int | None]
Note = Callable[[], str]


@dataclass
class Workload:
    folder: Path
    overrides: list[str]
    table_sizes: list[int]
    bag_lengths: list[int]
    pooled: bool
    width: int
    bottom: list[int]  # input width first; empty where there is no bottom MLP
    top: list[int]  # input width first, the logit last
    batch_size: int
    lr: float
    bfloat16: bool

    @property
    def multiply_adds(self) -> int:
        """Of each layer's forward product and its two gradients in a step, less the gradient of the dense features."""
        weights = [i * o for widths in (self.bottom, self.top) for i, o in itertools.pairwise(widths)]
        return self.batch_size * (3 * sum(weights) - weights[0] * bool(self.bottom))

    def batches(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Labels, dense features and ids."""
        with np.load(self.folder / "batches.npz") as saved:
            return list(zip(saved["labels"], saved["dense"], saved["ids"], strict=True))


def serve(create: Callable[[Workload, str], dict[str, Measure]], notes: dict[str, Note] | None = None) -> None:
    """Answers each line `MEASURE SECONDS` with the mean seconds of a step over about that long, and `NOTE` with it."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever the libraries print stays out of the answers
    folder = Path(sys.argv[1])
    measures = create(Workload(folder, **json.loads((folder / "workload.json").read_text())), sys.argv[2])
    numbers = itertools.count()
    print(json.dumps(list(measures)), file=answers)
    for line in sys.stdin:
        if notes and line.strip() in notes:
            print(notes[line.strip()](), file=answers)
            continue
        name, seconds = line.split()
        steps, start = 0, time.perf_counter()
        while steps == 0 or time.perf_counter() - start < float(seconds):
            steps += measures[name](next(numbers)) or 1
        print((time.perf_counter() - start) / steps, file=answers)
