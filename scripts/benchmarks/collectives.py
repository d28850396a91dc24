"""Times all-reduce and all-to-all of float32, from 1 KiB to 256 MiB a rank, as a step's graph calls them.

Each figure is the median as the slower rank sees it, and includes the call of a graph.
"""

import argparse
import functools
import os
import sys
import time

from spread import spread

from recsys.composition import compose
from recsys.distribute.cluster import find_cluster
from recsys.distribute.heartbeats import FOLDER_VARIABLE
from recsys.distribute.launcher import check_engine, launch
from recsys.distribute.rank import serve
from recsys.runtime.memory import format_bytes

STRATEGIES = ["multiworker", "horovod", "mirrored"]


def time_collectives(strategy, peers) -> None:
    import tensorflow as tf

    collectives = (lambda x: peers.all_reduce([x])[0], peers.all_to_all)
    for size in (1 << power for power in range(10, 29, 3)):
        tensor, columns = tf.ones([size // 4 // peers.size * peers.size]), []
        for collective in collectives:
            graph = tf.function(collective, autograph=False).get_concrete_function(tensor)
            milliseconds = []
            for _ in range(2 + (51 if size < 1 << 24 else 5)):
                peers.share()
                start = time.perf_counter()
                with peers.waiting():
                    graph(tensor)
                milliseconds.append(1000 * (time.perf_counter() - start))
            slowest = [max(times) for times in zip(*peers.share(milliseconds[2:]), strict=True)]
            columns.append(spread(slowest, 2))
        if peers.rank == 0:
            print(f"{strategy:<13}{format_bytes(size):>10}  {columns[0]:<36}{columns[1]}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark collectives", description=__doc__)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    print(f"{'strategy':<13}{'size':>10}  {'all-reduce, ms (quartiles)':<36}all-to-all, ms (quartiles)", flush=True)
    for name in options.strategies:
        strategy = compose([f"strategy={name}", f"strategy.workers={options.workers}"]).strategy
        cluster = find_cluster(strategy)
        check_engine(strategy, cluster)
        launch([sys.executable, __file__, name], strategy, cluster)


if __name__ == "__main__":
    serve(functools.partial(time_collectives, sys.argv[1])) if FOLDER_VARIABLE in os.environ else main()
