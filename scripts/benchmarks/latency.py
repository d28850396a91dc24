"""How long a request takes, from raw features in Python's lists to scores: through the export, and through `rank`.

A MovieLens request has one user's six features and films drawn from the catalogue, and a Criteo request whole rows.
Each starts from values that were just parsed, so an export's time includes making its tensors. TensorFlow has its own
defaults. The export pays for TensorFlow's dispatch of each input, and for stock ops in place of our kernels. Ratios
move by up to 0.4 between runs.
"""

import argparse
import functools
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import tensorflow as tf  # with its own defaults, as whoever serves an export has it

import recsys
from recsys.config.sources import CRITEO_IDS, CRITEO_NUMBERS

Request = tuple[dict[str, Any], dict[str, list[Any]]]  # the user's values, and the candidates' columns
Call = Callable[[], Any]


class Workload(NamedTuple):
    title: str
    overrides: list[str]
    rows: pl.DataFrame
    of_user: list[str]


def workloads(options: argparse.Namespace) -> list[Workload]:
    found = []
    if path := options.movielens:
        of_user = ["user_id", "age", "gender", "occupation", "zip_code", "timestamp"]
        rows = pl.read_csv(path, infer_schema_length=None).select(*of_user, "item_id", "release_year", "genres")
        found.append(Workload("MovieLens DCNv2", ["+experiment=dcnv2_movielens", f"data.path={path}"], rows, of_user))
    if path := options.criteo:
        types = dict.fromkeys(["label", *CRITEO_NUMBERS], pl.Float64) | dict.fromkeys(CRITEO_IDS, pl.String)
        rows = pl.read_csv(path, separator="\t", has_header=False, schema=types).drop("label")
        keys = ["+experiment=dlrm_criteo_sample", f"data.path={path}"]
        found.append(Workload("Criteo DLRM", [*keys, *options.overrides], rows, []))
    return found


def requests(workload: Workload, size: int, count: int) -> list[Request]:
    """Each has other rows. With a user, its candidates are distinct films."""
    pool = workload.rows.drop(workload.of_user)
    pool = pool.unique(maintain_order=True) if workload.of_user else pool
    users = workload.rows.sample(count, seed=0).select(workload.of_user).to_dicts() or [{}] * count
    return [(user, pool.sample(size, seed=seed).to_dict(as_series=False)) for seed, user in enumerate(users)]


def as_exported(values: list[Any], is_text: bool) -> list[Any]:
    return [("" if is_text else math.nan) if one is None else str(one) if is_text else float(one) for one in values]


def callers(folder: Path, baseline: bool) -> dict[str, Callable[[Request], Call]]:
    """Each readies a request in the form that its callers would have, and returns the call that is timed."""

    def exported(name: str, signature: str) -> Callable[[Request], Call]:
        loaded = tf.saved_model.load(str(folder / name))
        types = {key: spec.dtype for key, spec in loaded.signatures[signature].structured_input_signature[1].items()}

        def call(columns: dict[str, list[Any]]) -> Any:
            tensors = {key: tf.constant(values, types[key]) for key, values in columns.items()}
            return loaded.signatures[signature](**tensors)["score"].numpy()

        def ready(request: Request) -> Call:
            user, candidates = request
            count = 1 if signature == "rank" else len(next(iter(candidates.values())))
            columns = {key: [value] * count for key, value in user.items()} | candidates
            return functools.partial(
                call, {key: as_exported(own, types[key] == tf.string) for key, own in columns.items()}
            )

        return ready

    model = recsys.load(folder / "run")
    return {
        **({"the baseline's export": exported("baseline", "serving_default")} if baseline else {}),
        "export, serving_default": exported("export", "serving_default"),
        "export, rank": exported("export", "rank"),
        "Python rank, lists": lambda one: functools.partial(model.rank, *one),
        "Python rank, Polars": lambda one: functools.partial(model.rank, one[0], pl.DataFrame(one[1])),
        "Python rank, pandas": lambda one: functools.partial(model.rank, one[0], pd.DataFrame(one[1])),
    }


def compare(ways: dict[str, Callable[[Request], Call]], every: list[Request]) -> None:
    """The ways take turns of ten requests, so that each meets the same conditions. The first turn only warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for start in range(0, len(every), 10):
        scores = []
        for name in random.Random(start).sample(list(ways), len(ways)):
            for request in every[start : start + 10]:
                call = ways[name](json.loads(json.dumps(request)))  # as a server has just parsed it
                began = time.perf_counter()
                last = call()
                seconds[name] += [time.perf_counter() - began] * bool(start)
            scores.append(last)
        if (gap := np.ptp(scores, axis=0).max()) > 1e-5:
            sys.exit(f"error: the scores differ by {gap:.1e}")
    first = statistics.median(next(iter(seconds.values())))
    for name, own in seconds.items():
        median, slow = statistics.median(own), np.quantile(own, 0.99)
        print(f"  {name:<26}{1000 * median:7.2f} ms  {first / median:5.1f}x   99th percentile {1000 * slow:6.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--movielens", type=Path, help="MovieLens 100K, as +experiment=dcnv2_movielens reads it")
    parser.add_argument("--criteo", type=Path, help="a sample of Criteo's log, as text")
    parser.add_argument("--baseline", help="the Python of another release, which trains the run and also exports it")
    parser.add_argument("--requests", type=int, default=300)
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 1])
    parser.add_argument("overrides", nargs="*", help="for the run on Criteo")
    options = parser.parse_args()
    if not (options.movielens or options.criteo):
        parser.error("give --movielens, --criteo or both")
    options.movielens, options.criteo = (path and path.absolute() for path in (options.movielens, options.criteo))
    for workload in workloads(options):
        with tempfile.TemporaryDirectory() as scratch:
            commands = [
                (options.baseline or sys.executable, [*workload.overrides, "tracking.mlflow=false"]),
                *([(options.baseline, ["export", "output=baseline"])] if options.baseline else []),
                (sys.executable, ["export", "output=export"]),
            ]
            for python, keys in commands:
                subprocess.run(
                    [python, "-m", "recsys", *keys, "run_dir=run"], cwd=scratch, check=True, stdout=subprocess.DEVNULL
                )
            ways = callers(Path(scratch), bool(options.baseline))
            for size in options.rows:
                print(f"{workload.title}, rows in a request: {size}")
                compare(ways, requests(workload, size, 10 + options.requests))


if __name__ == "__main__":
    main()
