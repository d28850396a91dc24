"""What raw logs cost: preparing one, a step of jagged bags, a step of DIN, and how much of a history DIN learns.

The log is in CSV files, in no order, with 100 events a user, two joins, a split by time and a history of 50. Steps have
4,096 rows, and include the loop and its input. For the bags, `-- 'model.top_hidden=[64]'` lets the tables dominate.

DIN has width 32 and trains under Adagrad. Its peer needs scripts/install-torchrec. PyTorch runs eagerly with sparse
gradients, on ids that are laid out before any timing: once as DIN is usually written, and once with the candidate
folded into the attention's weights as ours is. Its Dice takes statistics over padding too.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import event_log
import numpy as np
import polars as pl
from data import timed_with_peak
from epoch import seconds
from spread import spread

from recsys.composition import compose
from recsys.data.sources import open_data
from recsys.data.splits import Splits
from recsys.distribute.single import SingleCommunicator
from recsys.runs.folder import RunFolder
from recsys.tasks import BINARY
from recsys.tracking.terminal import Terminal
from recsys.training.job import Job

_TORCH = Path(__file__).parents[2] / "build/torchrec/bin/python"
_BATCH, _STEPS = 4096, 8


def _started(overrides: list[str], folder: Path) -> tuple[Job, Splits]:
    settings = compose([*overrides, f"run_dir={folder}"])
    data = open_data(settings.data, lambda _: None)
    job = Job(settings, data, RunFolder(str(folder)), Terminal(quiet=True), SingleCommunicator())
    job.begin()
    return job, data


def _compare(steps: dict[str, Callable[[], float]], rounds: int) -> None:
    """Prints the time of each step, and its ratio to the first one's within a round."""
    times = [[run() / _STEPS for run in steps.values()] for _ in range(rounds + 1)][1:]
    for place, name in enumerate(steps):
        own, ratios = [1000 * one[place] for one in times], [one[place] / one[0] for one in times]
        print(f"{name:<32}{spread(own, 1)} ms {spread(ratios, 2)}", flush=True)


def _timed(job: Job) -> Callable[[], float]:
    return functools.partial(seconds, functools.partial(job.loop.train, _STEPS))


def prepare(folder: Path, options: argparse.Namespace) -> None:
    for rows in (options.rows // 10, options.rows):
        (own := folder / str(rows)).mkdir()
        event_log.write_large(own, rows)
        taken, peak = timed_with_peak([sys.executable, "-m", "recsys", "prepare", *event_log.keys(own, 50)])
        print(
            f"{rows:>12,} events {taken:6.1f} s {rows / taken:>9,.0f} rows/s  peak {peak / 2**30:.2f} GiB", flush=True
        )


def bags(folder: Path, options: argparse.Namespace) -> None:
    """Four bags and four single ids a row. The lengths have a long tail, and one in a thousand is the longest."""
    random, rows, steps = np.random.default_rng(0), min(options.rows, 100_000), {}
    uneven = 1 + random.geometric(1 / 8.01, (4, rows))
    uneven[:, ::1000] = 1000
    for name, lengths in {"10 ids in each bag": np.full((4, rows), 10), "10 on average, 1,000 at most": uneven}.items():
        columns = {f"id{i}": pl.Series(random.integers(100_000, size=rows)) for i in range(4)}
        for i, own in enumerate(lengths):
            ids = pl.DataFrame({"row": np.repeat(np.arange(rows), own), "id": random.integers(100_000, size=own.sum())})
            columns[f"bag{i}"] = ids.group_by("row", maintain_order=True).agg("id")["id"]
        pl.DataFrame(columns | {"click": random.integers(2, size=rows)}).write_parquet(
            path := folder / f"{len(steps)}.parquet"
        )
        keys = f"data=table data.path={path} data.label=click data.categorical=[{','.join(columns)}] model=mlp "
        keys += f"data.cache_dir={folder}/cache trainer.global_batch_size={_BATCH} tracking.mlflow=false"
        steps[name] = _timed(_started([*keys.split(), *options.overrides], folder / f"run{len(steps)}")[0])
    _compare(steps, options.rounds)


def din(folder: Path, options: argparse.Namespace) -> None:
    event_log.write_large(folder, min(options.rows, 1_000_000), events_per_user=1000)
    keys = f"model=din model.embedding_dim=32 optimizer=adagrad trainer.global_batch_size={_BATCH}".split()
    job, data = _started([*event_log.keys(folder, 50), *keys, *options.overrides], folder / "run")
    train = data.datasets["train"]
    batch = train.take(np.random.default_rng(0).integers(train.rows, size=_STEPS * _BATCH))
    places = batch.bag_spans[:, 0, 1:] + np.arange(-50, 0)
    history = np.where(places >= batch.bag_spans[:, 0, :1], batch.bag_values[places.clip(0)], -1)
    arrays = {
        "labels": batch.labels,
        "ids": batch.ids.astype(np.int64),
        "history": history.astype(np.int64),
        "dense": batch.dense,
    }
    shape = {"sizes": [one.size for one in data.schema.features[:-1]], "width": 32, "hidden": 36, "top": [200, 80]}
    np.savez(
        folder / "peer.npz",
        **shape,
        **{name: one.reshape(_STEPS, _BATCH, *one.shape[1:]) for name, one in arrays.items()},
    )
    command = [_TORCH, Path(__file__).with_name("din_peer.py"), folder / "peer.npz"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def theirs(name: str) -> float:
            print(name, _STEPS, file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        others = {f"PyTorch, inputs {name}": functools.partial(theirs, name) for name in ("joined", "folded")}
        _compare({"ours": _timed(job), **others}, options.rounds)


def learning(folder: Path, options: argparse.Namespace) -> None:
    logits = event_log.write_planted(folder, max(1, min(options.rows, 400_000) // 100), 100, 20)
    keys = [*event_log.keys(folder, 20), "+data.histories.kinds={of:category,by:user_id,keep_last:20}"]
    keys += ["trainer.epochs=4", "trainer.global_batch_size=512", "optimizer.lr=0.003", "embedding.initial_scale=0.05"]
    for model in ("din", "bst", "dcnv2", "mlp"):
        job, data = _started([*keys, f"model={model}", "model.top_hidden=[200,80]", *options.overrides], folder / model)
        labels, result = data.datasets["test"].labelled(np.float32).labels, job.run()
        best, auc = BINARY.measure(labels, logits[-len(labels) :], None, None)["auc"], result["test"]["auc"]
        print(
            f"{model:<8}test AUC {auc:.4f} of {best:.4f} at best: {(auc - 0.5) / (best - 0.5):.1%} of the gap",
            flush=True,
        )


def main() -> None:
    measures = {one.__name__: one for one in (prepare, bags, din, learning)}
    parser = argparse.ArgumentParser("scripts/benchmark events", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="of the runs, such as embedding=tf")
    parser.add_argument("--measures", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--rows", type=int, default=20_000_000, help="the most that any measure takes")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if "din" in options.measures and not _TORCH.exists():
        parser.error("din needs PyTorch; run scripts/install-torchrec")
    Path("outputs").mkdir(exist_ok=True)
    for name in options.measures:
        with tempfile.TemporaryDirectory(dir="outputs") as folder:
            measures[name](Path(folder), options)


if __name__ == "__main__":
    main()
