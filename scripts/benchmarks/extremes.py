"""Times what unusual tables cost: many columns, one long bag, long text. Also the check of the prepared cache.

It takes about 3 minutes. Each figure is one command from its start to its exit, on generated rows. The exported model
has 128 million dense weights. A cache that does not fit in memory is verified at the speed of its disk.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from recsys.checksums import verify

TABLE = ["data=table", "data.label=click", "data.cache_dir=cache"]
BRIEF = ["trainer.max_steps=4", "tracking.mlflow=false", "run_dir=run"]
# A child's peak memory starts at its parent's size, so a small process stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gib: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU seconds, peak {self.peak_gib:.2f} GiB"


def cost_of(folder: Path, *arguments: str) -> Cost:
    started, command = time.perf_counter(), [sys.executable, "-c", MEASURE, sys.executable, "-m", "recsys", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    cpu_seconds, peak = map(float, done.stdout.split())
    return Cost(time.perf_counter() - started, cpu_seconds, peak / 2**20)


def clicks(random: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
    return {"click": random.integers(2, size=rows), "user": random.integers(1000, size=rows)}


def wide(folder: Path, scale: float) -> None:
    """4,000 rows of 500 columns, each with 50 ids, whose roles are inferred."""
    random, count = np.random.default_rng(0), round(500 * scale)
    ids = {f"f{i}": np.char.add("v", random.integers(50, size=4000).astype(str)) for i in range(count)}
    pl.DataFrame({"click": random.integers(2, size=4000), **ids}).write_csv(folder / "wide.csv")
    print(f"{count} columns, prepare:", cost_of(folder, "prepare", *TABLE, "data.path=wide.csv"), flush=True)
    cost_of(folder, *TABLE, "data.path=wide.csv", *BRIEF)
    print(f"{count} columns, export:", cost_of(folder, "export", "run_dir=run", "output=model"), flush=True)


def bag(folder: Path, scale: float) -> None:
    """`predict` on 20,000 rows with bags of 3 ids, and with one of 60,000 among them."""
    random, rows = np.random.default_rng(0), round(20_000 * scale)
    bags = ["|".join(map(str, ids)) for ids in random.integers(1000, size=(rows, 3))]
    pl.DataFrame(clicks(random, rows) | {"tags": bags}).write_csv(folder / "short.csv")
    bags[rows // 2] = "|".join(map(str, random.integers(1000, size=60_000)))
    pl.DataFrame(clicks(random, rows) | {"tags": bags}).write_csv(folder / "long.csv")
    cost_of(folder, *TABLE, "data.path=short.csv", *BRIEF)
    short, long = (
        cost_of(folder, "predict", "run_dir=run", f"input={name}.csv", "output=scores.csv")
        for name in ("short", "long")
    )
    print(f"predict with one long bag: {long.seconds / short.seconds:.2f} times as long ({long}; without it {short})")


def text(folder: Path, scale: float) -> None:
    """500,000 rows with 2 KB of text that differs in each, and 30,000 with 100 KB that does not."""
    random, keys = np.random.default_rng(0), [*TABLE, "data.categorical=[user,text]"]
    for rows, size, distinct in ((round(500_000 * scale), 2000, 2**31), (round(30_000 * scale), 100_000, 3)):
        texts = pl.Series(random.integers(distinct, size=rows)).cast(pl.String)
        table = pl.LazyFrame(clicks(random, rows) | {"text": texts})
        table = table.with_columns(pl.col("text").cast(pl.Categorical if distinct < 10 else pl.String))
        padded = {one: one.ljust(size, "x") for one in map(str, range(3))}
        filled = pl.col("text").replace_strict(padded) if distinct < 10 else pl.col("text").str.pad_end(size, "x")
        table = table.with_columns(filled).collect()
        table.write_parquet(folder / "text.parquet", row_group_size=rows)
        if distinct > 10:
            table.write_csv(folder / "text.csv")
        for name in ("text.csv", "text.parquet")[distinct < 10 :]:
            print(f"{rows:,} rows of {size:,} bytes, {name}:", cost_of(folder, "prepare", *keys, f"data.path={name}"))


def checksums(folder: Path, scale: float) -> None:
    """Verifying the cache of a million generated rows, against an epoch of the default model and of the lightest."""
    for model in ("dlrm", "logistic"):
        rows, run_dir = round(1_000_000 * scale), f"run_dir={model}"
        cost_of(folder, f"data.rows={rows}", "data.cache_dir=cache", f"model={model}", "tracking.mlflow=false", run_dir)
        epoch = rows / json.loads((folder / model / "result.json").read_text())["rows_per_second"]
        (prepared,) = (folder / "cache").glob("*/")
        started = time.perf_counter()
        verify(prepared)
        seconds = time.perf_counter() - started
        print(f"verifying: {seconds:.3f} s, {seconds / epoch:.1%} of an epoch of {model} ({epoch:.2f} s)", flush=True)


MEASURES: dict[str, Callable[[Path, float], None]] = {one.__name__: one for one in (wide, bag, text, checksums)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="*", choices=MEASURES, default=MEASURES)
    parser.add_argument("--scale", type=float, default=1.0, help="of the rows, or of the wide table's columns")
    options = parser.parse_args()
    for name in options.measures:
        with tempfile.TemporaryDirectory() as folder:
            MEASURES[name](Path(folder), options.scale)


if __name__ == "__main__":
    main()
