"""Runs the `kaggle` workload on 1 worker with one core and on several with one core each, in turns.

Each worker gets 2,048 rows a step. A run's table memory is its peak less the peak of the same run on tiny tables.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from spread import spread

STRATEGIES = ["multiworker", "horovod", "mirrored"]


def run(
    strategy: str, workers: int, steps: int, *overrides: str, experiment: str = "dlrm_benchmark_kaggle"
) -> dict[str, Any]:
    cores = sorted(os.sched_getaffinity(0))[:workers]
    Path("outputs").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="outputs") as folder:
        settings = {
            "+experiment": experiment,
            "strategy": strategy,
            "strategy.workers": workers,
            "trainer.global_batch_size": 2048 * workers,
            "trainer.max_steps": steps,
            "trainer.eval_every_steps": 0,
            "tracking.mlflow": False,
            "run_dir": folder,
        }
        command = [sys.executable, "-m", "recsys", *(f"{key}={value}" for key, value in settings.items()), *overrides]
        subprocess.run(
            command, stdout=subprocess.DEVNULL, check=True, preexec_fn=lambda: os.sched_setaffinity(0, cores)
        )
        return json.loads(Path(folder, "result.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark scaling", description=__doc__)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    if options.rounds < 2 or not 2 <= options.workers <= len(os.sched_getaffinity(0)):
        parser.error("it takes at least 2 rounds, and from 2 workers to as many as there are cores")
    systems = [("single", 1), *((strategy, options.workers) for strategy in options.strategies)]
    results = {system: [] for system in systems}
    for number in range(options.rounds):
        for system in systems[:: -1 if number % 2 else 1]:
            results[system].append(run(*system, options.steps))
    print(f"{'strategy':<13}{'workers':<9}{'rows a second (quartiles)':<32}{'over single':<28}table memory")
    for system, runs in results.items():
        speeds = [result["rows_per_second"] for result in runs]
        ratios = [own / single["rows_per_second"] for own, single in zip(speeds, results["single", 1], strict=True)]
        tiny = run(*system, options.steps, "data.table_sizes=10", "data.categorical_features=26")
        memory = max(result["peak_memory_bytes"] for result in runs) - tiny["peak_memory_bytes"]
        print(f"{system[0]:<13}{system[1]:<9}{spread(speeds, 0):<32}{spread(ratios, 2):<28}{memory / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
