"""`train` under `-m`."""

import collections
import os
import shlex
from pathlib import Path

from filelock import FileLock, Timeout

from recsys.config.run import Settings
from recsys.config.sweep import Search, SweepSettings
from recsys.distribute.cluster import ignored_cluster
from recsys.errors import RecsysError
from recsys.runs.folder import RunFolder
from recsys.signals import deferred
from recsys.sweeps import slots
from recsys.sweeps.pool import Pool
from recsys.sweeps.record import SweepRecord
from recsys.sweeps.search import GridProposer, OptunaProposer, Proposer
from recsys.sweeps.space import Point, Space, short_hash
from recsys.tracking.mlflow_link import MlflowLink
from recsys.tracking.terminal import Terminal

_DEFAULT_ROOT = "outputs/sweeps"


def sweep(settings: SweepSettings, space: Space, hydra_folder: str) -> None:
    if variable := ignored_cluster():
        raise RecsysError(
            f"{variable} describes a cluster, but a sweep starts its own workers on this host; run it once, "
            "or add hydra/sweeper=basic for plain runs in turn on the cluster"
        )
    if "run_dir" in space.axes:
        raise RecsysError("run_dir is the folder of the whole sweep, so it takes one value")
    searching = isinstance(settings, Search)
    points = [space.compose(choices) for choices in (space.probes() if searching else space.grid())]
    valid = [point.settings for point in points if isinstance(point.settings, Settings)]
    if not valid:
        raise RecsysError(str(points[0].settings))
    search = short_hash([points[0].key, space.axes, settings.seed]) if isinstance(settings, Search) else None
    path = _folder(points[0], hydra_folder, search or short_hash([points[0].key, sorted(space.axes)]))
    record = SweepRecord(path, valid[0], search)
    proposer: Proposer = (
        OptunaProposer(settings, space, record.earlier) if isinstance(settings, Search) else GridProposer(points)
    )
    shares = slots.divide(min(settings.n_jobs, proposer.count), any(one.strategy.device != "cpu" for one in valid))
    path.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path / ".lock").acquire(timeout=0)
    except Timeout:
        raise RecsysError(f"{path} is in use by a sweep that is still going") from None
    with held:
        _run(proposer, shares, record)


def _folder(first: Point, hydra_folder: str, name: str) -> Path:
    """By default it follows from the first point and the swept keys, so the same command finds it again."""
    given = None if first.names_its_folder else first.values["run_dir"]
    default = Path(hydra_folder, name) if hydra_folder == _DEFAULT_ROOT else Path(hydra_folder)
    path = Path(str(given or default)).expanduser()
    if path.is_file() or RunFolder(str(path)).has_run:
        raise RecsysError(f"run_dir: {path} is a {'file' if path.is_file() else 'single run'}; a sweep needs a folder")
    return path


def _run(proposer: Proposer, shares: list[slots.Slot], record: SweepRecord) -> None:
    say = Terminal().say
    say(f"Sweep of {proposer.count:,} trial{'s' * (proposer.count > 1)} in {record.path}, {len(shares)} at a time")
    with MlflowLink(record.tracking, say) as mlflow, deferred() as asked:
        record.write("running")
        mlflow.follow(record.path)
        Pool(proposer, shares, record, say).run(asked)
        counts = collections.Counter(trial["status"] for trial in record.trials)
        interrupted = asked.is_set() and counts["finished"] + counts["diverged"] < proposer.count
        failed = not counts["finished"] or counts["failed"] or counts["interrupted"]
        record.write("interrupted" if interrupted else "failed" if failed else "finished")
        say("\n" + ", ".join(f"{count:,} {status}" for status, count in counts.items()) + ".")
        if best := record.best:
            overrides = shlex.join(f"{key}={value}" for key, value in best["choices"].items())
            say(f"Best by validation {record.monitor} ({best['valid'][record.monitor]:.4f}): {overrides}")
            folder = os.path.normpath(record.path / best["folder"] / "..")
            say(f"To compare them: recsys report {shlex.quote(f'input={folder}')}")
    if interrupted:
        say("The same command goes on from here.")
        raise KeyboardInterrupt
    if not counts["finished"]:
        raise RecsysError("no trial finished")
    if failed:
        unfinished = counts["failed"] + counts["interrupted"]
        raise RecsysError(
            f"{unfinished:,} of {proposer.count:,} trials did not finish; the same command tries them again"
        )
