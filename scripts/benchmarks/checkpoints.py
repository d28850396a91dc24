"""Times saving and restoring the `kaggle` workload against copying the same bytes, and the metrics of many scores.

In each of 5 rounds a checkpoint is saved and synced, verified and restored, and copied by `cp -r` without a sync, with
the page cache warm. The metrics include the exact AUC, and have no weights or groups.
"""

import argparse
import functools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from spread import spread

from recsys.composition import compose
from recsys.data.sources import open_data
from recsys.runs.folder import RunFolder
from recsys.runtime.machine import start_tensorflow
from recsys.runtime.memory import peak_memory_bytes, reset_peak_memory
from recsys.tasks import BINARY
from recsys.tracking.terminal import Terminal


def timed(work: Callable[[], object]) -> float:
    os.sync()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def time_metrics(rows: int) -> None:
    random = np.random.default_rng(0)
    logits, clicked = random.standard_normal(rows, np.float32), np.empty(rows, bool)
    for start in range(0, rows, 1 << 20):
        part = logits[start : start + (1 << 20)]
        clicked[start : start + len(part)] = random.logistic(1, size=len(part)) < part
    seconds = timed(lambda: BINARY.measure(clicked, logits))
    print(f"All metrics of {rows:,} scores: {seconds:.1f} s, peak memory {peak_memory_bytes() / 2**30:.2f} GiB")


def time_checkpoints(folder: Path, rounds: int) -> None:
    start_tensorflow()
    from recsys.distribute.single import SingleCommunicator
    from recsys.training.job import Job

    settings = compose(["+experiment=dlrm_benchmark_kaggle", f"data.cache_dir={folder}", "trainer.keep_checkpoints=1"])
    run, data = RunFolder(str(folder / "run")), open_data(settings.data, print)
    run.path.mkdir()
    reset_peak_memory()
    job = Job(settings, data, run, Terminal(quiet=True), SingleCommunicator())
    job.loop.train(20)
    training = peak_memory_bytes()
    seconds: dict[str, list[float]] = {name: [] for name in ("save", "restore", "copy", "copy and sync")}
    for _ in range(rounds):
        job.loop.train(1)
        seconds["save"].append(timed(job.save))
        seconds["restore"].append(timed(job.checkpoints.restore))
        saved = run.checkpoint(run.checkpoint_steps()[0])
        for name, then in {"copy": "true", "copy and sync": "sync"}.items():
            command = ["sh", "-c", f'cp -r --reflink=never "$0" "$1" && {then}', saved, folder / "copy"]
            seconds[name].append(timed(functools.partial(subprocess.run, command, check=True)))
            shutil.rmtree(folder / "copy")
    print(f"A checkpoint of {sum(path.stat().st_size for path in saved.iterdir()) / 2**30:.2f} GiB")
    for name, own in seconds.items():
        ratios = (
            f"{spread(list(np.divide(own, seconds[other])), 2)} times {other}" for other in ("copy", "copy and sync")
        )
        print(f"{name:<14}{np.median(own):5.1f} s  {', '.join(ratios)}")
    print(f"Peak memory: {training / 2**30:.2f} GiB in training, {peak_memory_bytes() / 2**30:.2f} with checkpoints")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=int, default=100_000_000, help="0 skips the metrics")
    parser.add_argument("--rounds", type=int, default=5, help="0 skips the checkpoints")
    parser.add_argument("--folder", default="outputs", help="where the files go, 9 GiB")
    options = parser.parse_args()
    if options.scores:
        time_metrics(options.scores)
    Path(options.folder).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        if options.rounds:
            time_checkpoints(Path(folder), options.rounds)


if __name__ == "__main__":
    main()
