"""Runs `mlp_pipeline` as one process on one core and as stages on one core each, in turns.

Batches of 4,096 rows go in 8 micro-batches; smaller ones gain less.
"""

import argparse
import os

from scaling import run
from spread import spread


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark pipeline", description=__doc__)
    parser.add_argument("--stages", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()
    if options.rounds < 2 or not 2 <= options.stages <= len(os.sched_getaffinity(0)):
        parser.error("it takes at least 2 rounds, and from 2 stages to as many as there are cores")
    shared = ["trainer.global_batch_size=4096", "data.valid_rows=1024", "data.test_rows=0"]
    systems = [("single", 1), ("pipeline", options.stages)]
    speeds: dict[tuple[str, int], list[float]] = {system: [] for system in systems}
    for number in range(options.rounds):
        for system in systems[:: -1 if number % 2 else 1]:
            result = run(*system, options.steps, *shared, experiment="mlp_pipeline")
            speeds[system].append(result["rows_per_second"])
    print(f"{'strategy':<13}{'cores':<9}{'rows a second (quartiles)':<32}over single")
    for system, own in speeds.items():
        ratios = [speed / single for speed, single in zip(own, speeds["single", 1], strict=True)]
        print(f"{system[0]:<13}{system[1]:<9}{spread(own, 0):<32}{spread(ratios, 2)}")


if __name__ == "__main__":
    main()
