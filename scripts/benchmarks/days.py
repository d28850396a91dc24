"""What retraining every day costs and gives: `continue_from`, `data.unseen_rate` and `data.negative_rate`.

`month` has 400,000 generated events a day, with 100,000 active users, two joins and a history of 50, and times the
whole command. The stored events grow until histories are full. `kuairand` continues on all rows of each day.
`negatives` trains with a cosine; its log is split by time, and so has new users, unless you add `--rows 200000
data.split=random`. Each published figure is the mean of two seeds or rounds.
"""

import argparse
import contextlib
import io
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import event_log
import polars as pl
from spread import spread

from recsys.commands.evaluate import evaluate
from recsys.commands.train import train
from recsys.composition import compose
from recsys.config.commands import Evaluate

_BY_TIME = ["data.valid_from=null", "data.test_from=null", "data.split=time", "data.test_fraction=0"]
_NIGHTLY = ["schedule=constant", "optimizer.lr=0.0005", "trainer.epochs=1", "data.valid_fraction=0"]


def _train(*overrides: str) -> dict[str, Any]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return train(compose([*overrides, "tracking.mlflow=false"]))


def _evaluate(run: Path, rows: Path, log: Path) -> dict[str, Any]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return evaluate(Evaluate(run_dir=str(run), input=(str(rows),), events=(str(log),)))


def _on_kuairand(folder: Path, options: argparse.Namespace, seed: int) -> list[str]:
    sides = (f"data.join.{name}.path={options.kuairand}/{name}.csv.gz" for name in ("users", "videos"))
    return ["+experiment=din_kuairand", *sides, f"data.cache_dir={folder}/cache", f"seed={seed}"]


def kuairand(folder: Path, options: argparse.Namespace) -> None:
    """Trains on the first week and continues day by day. The last days are scored before they are trained on."""
    days, log = sorted(options.kuairand.glob("log/*")), options.kuairand / "log"
    scores: dict[tuple[int, str], list[float]] = {}
    for seed in range(options.seeds):

        def afresh(count: int, seed: int = seed) -> Path:
            paths = f"data.path=[{','.join(map(str, days[:count]))}]"
            _train(*_on_kuairand(folder, options, seed), *_BY_TIME, paths, f"run_dir={folder}/{seed}/first-{count}")
            return folder / f"{seed}/first-{count}"

        week = last = afresh(7)
        for day in range(7, max(options.days)):
            keys = f"continue_from={last}", f"data.path={days[day]}", f"run_dir={(last := folder / f'{seed}/{day}')}"
            before = _train(*keys, *_NIGHTLY, *options.overrides)["before"]
            if day + 1 in options.days:
                others = {"one run over all earlier days": afresh(day), "the first week's model": week}
                found = {"continued": before} | {name: _evaluate(run, days[day], log) for name, run in others.items()}
                for name, metrics in found.items():
                    scores.setdefault((day + 1, name), []).append(metrics["auc"])
    for (day, name), own in scores.items():
        print(f"day {day}  {name:<32}AUC {statistics.fmean(own):.4f} ({min(own):.4f} to {max(own):.4f})", flush=True)


def unseen(folder: Path, options: argparse.Namespace) -> None:
    """Scores the days after the split's validation rows, and those of their rows whose user has no training row."""
    log = pl.read_csv(options.kuairand / "log/*/*.csv.gz")
    time = pl.from_epoch("time_ms", "ms") + pl.duration(hours=8)
    known = log.filter(time < pl.datetime(2022, 5, 5))["user_id"].implode()
    new = log.filter(time >= pl.datetime(2022, 5, 7), ~pl.col("user_id").is_in(known))
    new.write_csv(path := folder / "new-users.csv")
    for rate in (0, 0.02):
        found = []
        for seed in range(options.seeds):
            keys = [f"data.path={options.kuairand}/log", "data.min_count=1", f"data.unseen_rate={rate}"]
            run = folder / f"{rate}-{seed}"
            result = _train(*_on_kuairand(folder, options, seed), *keys, *options.overrides, f"run_dir={run}")
            found.append((result["test"]["auc"], _evaluate(run, path, options.kuairand / "log")["logloss"]))
        aucs, losses = ([*own] for own in zip(*found, strict=True))
        print(
            f"unseen_rate={rate:<6}AUC {spread(aucs, 4)}  log loss of {len(new):,} rows {spread(losses, 4)}", flush=True
        )


def month(folder: Path, options: argparse.Namespace) -> None:
    """Times whole commands with an empty cache, on day 2 and day 30 in turn."""
    days = event_log.write_days(folder, 30, options.rows, options.rows // 4)
    keys = [*event_log.keys(folder, 50), "data.min_count=2", *options.overrides]
    _train(*keys, f"data.path={days[0]}", f"run_dir={folder}/1")
    for day in range(2, 30):
        _train(f"continue_from={folder}/{day - 1}", f"data.path={days[day - 1]}", f"run_dir={folder}/{day}")
        shutil.rmtree(folder / "cache")
        if day > 2:
            shutil.rmtree(folder / str(day - 1))

    def timed(day: int) -> float:
        own = f"continue_from={folder}/{day - 1}", f"data.path={days[day - 1]}", f"run_dir={folder}/timed"
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "recsys", *own], check=True, stdout=subprocess.DEVNULL)
        taken = time.perf_counter() - start
        for name in ("timed", "cache"):
            shutil.rmtree(folder / name)
        return taken

    second, last = ([*own] for own in zip(*((timed(2), timed(30)) for _ in range(options.rounds)), strict=True))
    ratios = [late / early for early, late in zip(second, last, strict=True)]
    print(f"day 2 {spread(second, 1)} s  day 30 {spread(last, 1)} s  ratio {spread(ratios, 2)}", flush=True)


def negatives(folder: Path, options: argparse.Namespace) -> None:
    """The rate decays, since at a constant one the mean prediction differs widely between seeds."""
    event_log.write_days(folder, 10, options.rows, options.rows // 4, base_logit=-3.95)
    keys, seconds = [*event_log.keys(folder, 20), "schedule=cosine", *options.overrides], {1.0: [], 0.25: []}
    for seed in range(options.rounds):
        for rate, own in seconds.items():
            result = _train(*keys, f"data.negative_rate={rate}", f"seed={seed}", f"run_dir={folder}/{rate}-{seed}")
            own.append((result["steps"] / result["rows_per_second"], result["seconds"]))
            test = result["test"]
            print(
                f"negative_rate={rate:<6}{result['seconds']:5.1f} s  test AUC {test['auc']:.4f}  mean prediction "
                f"{test['mean_prediction']:.4f}  mean label {test['mean_label']:.4f}",
                flush=True,
            )
    for place, name in enumerate(("an epoch's steps", "with validation and checkpoint")):
        ratios = [every[place] / some[place] for every, some in zip(*seconds.values(), strict=True)]
        print(f"{name:<32}{spread(ratios, 2)} times as fast", flush=True)


def main() -> None:
    measures = {one.__name__: one for one in (kuairand, unseen, month, negatives)}
    parser = argparse.ArgumentParser("scripts/benchmark days", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="of the runs; for kuairand, of those that continue")
    parser.add_argument("--measures", nargs="+", choices=measures, default=["month", "negatives"])
    parser.add_argument("--kuairand", type=Path, help="the folder of KuaiRand's log and side tables")
    parser.add_argument("--days", type=int, nargs="+", default=[13, 14], help="those of KuaiRand to report")
    parser.add_argument("--rows", type=int, default=400_000, help="of a generated day")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if {"kuairand", "unseen"} & set(options.measures) and not options.kuairand:
        parser.error("kuairand and unseen need --kuairand")
    Path("outputs").mkdir(exist_ok=True)
    for name in options.measures:
        with tempfile.TemporaryDirectory(dir="outputs") as folder:
            measures[name](Path(folder), options)


if __name__ == "__main__":
    main()
