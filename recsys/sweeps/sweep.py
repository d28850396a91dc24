"""`train` under `-m`."""

import collections
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from recsys.config.run import Settings
from recsys.config.sweep import Search, SweepSettings
from recsys.distribute.cluster import ignored_cluster
from recsys.errors import RecsysError, counted
from recsys.files import held, remove
from recsys.runs.corrections import before_correction
from recsys.runs.folder import RunFolder
from recsys.runtime.signals import deferred
from recsys.sweeps import slots
from recsys.sweeps.pool import Pool
from recsys.sweeps.record import SweepRecord
from recsys.sweeps.search import GridProposer, OptunaProposer, Proposer
from recsys.sweeps.space import Point, Space, short_hash
from recsys.tracking import run_files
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
    points = [space.compose(choices) for choices in (space.probes() if isinstance(settings, Search) else space.grid())]
    valid = [point.settings for point in points if isinstance(point.settings, Settings)]
    if not valid:
        raise RecsysError(str(points[0].settings))
    if settings.n_jobs > 1 and any(one.strategy.cores for one in valid):
        raise RecsysError("hydra.sweeper.n_jobs divides the cores itself, so leave out strategy.cores")
    if isinstance(settings, Search) and not getattr(valid[0].data, "asks_for_validation", True):
        raise RecsysError("a search ranks its trials on validation rows, so it cannot take data.valid_fraction=0")
    named = _name_their_folders(points)
    path = _folder(None if named else points[0].values["run_dir"], hydra_folder, space.key(valid[0]))
    if (former := _uncorrected_space(space, path, valid[0])) is not None:
        sweep(settings, former, hydra_folder)
        return
    search = short_hash([points[0].key, space.axes, settings.seed]) if isinstance(settings, Search) else None
    record = SweepRecord(path, valid[0], search, holds_trials=not named)
    proposer = OptunaProposer(settings, space, record.earlier) if isinstance(settings, Search) else GridProposer(points)
    shares = slots.divide(min(settings.n_jobs, proposer.count), any(one.strategy.device != "cpu" for one in valid))
    with held(path, f"{path} is in use by a sweep that is still going"):
        for left in path.glob(f"{run_files.SWEEP}.*.partial"):
            remove(left)
        _run(proposer, shares, record)


def _uncorrected_space(space: Space, path: Path, first: Settings) -> Space | None:
    """Returns the space under the former settings, if the sweep began before its experiment was corrected."""
    trials = (RunFolder(str(folder)) for folder in sorted(path.glob("*/")))
    given = [key.lstrip("+") for key in (*space.axes, *space.fixed)]
    run = next((one for one in trials if one.began_in_format_1), None)
    if run is None or before_correction(first, run, Terminal().say, given) is first:
        return None

    def compose(choices: dict[str, Any]) -> Point:
        point = space.compose(choices)
        if not isinstance(point.settings, Settings):
            return point
        return replace(point, values=before_correction(point.settings, run, lambda _: None, given).as_dict())

    return replace(space, compose=compose)


def _name_their_folders(points: list[Point]) -> bool:
    """Whether run_dir is an interpolation that gives each trial a folder. One that never varies is the sweep's."""
    folders = {point.key: os.path.normpath(str(point.values["run_dir"])) for point in points}
    counts = collections.Counter(folders.values())
    if not points[0].interpolates_run_dir or len(counts) == 1 < len(folders):
        return False
    if shared := [folder for folder, count in counts.items() if count > 1]:
        raise RecsysError(f"run_dir gives several trials the folder {shared[0]}; put every swept key in it, or none")
    return True


def _folder(given: object, hydra_folder: str, name: str) -> Path:
    default = Path(hydra_folder, name) if hydra_folder == _DEFAULT_ROOT else Path(hydra_folder)
    path = Path(str(given or default)).expanduser()
    if path.is_file() or RunFolder(str(path)).has_run:
        raise RecsysError(f"run_dir: {path} is a {'file' if path.is_file() else 'single run'}; a sweep needs a folder")
    return path


def _run(proposer: Proposer, shares: list[slots.Slot], record: SweepRecord) -> None:
    say = Terminal().say
    say(f"Sweep of {counted(proposer.count, 'trial')} in {record.path}, {len(shares)} at a time")
    with MlflowLink(record.tracking, say) as mlflow, deferred() as asked:
        record.write("running")
        mlflow.follow(record.path)
        Pool(proposer, shares, record, say).run(asked)
        counts = collections.Counter(trial["status"] for trial in record.trials)
        interrupted = asked.is_set() and counts["finished"] + counts["diverged"] < proposer.count
        unfinished = counts["failed"] + counts["interrupted"]
        record.write("interrupted" if interrupted else "failed" if unfinished or not counts["finished"] else "finished")
        say("\n" + ", ".join(f"{count:,} {status}" for status, count in counts.items()) + ".")
        if best := record.best:
            _say_best(best, record, say)
    if interrupted:
        say("The same command goes on from here.")
        raise KeyboardInterrupt
    if not counts["finished"]:
        raise RecsysError("no trial finished")
    if unfinished:
        raise RecsysError(
            f"{unfinished:,} of {proposer.count:,} trials did not finish; the same command tries them again"
        )


def _say_best(best: dict[str, Any], record: SweepRecord, say: Callable[[str], None]) -> None:
    """Names the best trial, and the command that compares all of them."""
    overrides = shlex.join(f"{key}={value}" for key, value in best["choices"].items())
    score = f"{best['valid'][record.monitor]:.4f}"
    say(f"Best by validation {record.monitor} ({score}): {overrides}".removesuffix(": "))
    say(f"Its run_dir is {os.path.normpath(record.path / best['folder'])}")
    folder = os.path.commonpath([(record.path / one["folder"]).resolve().parent for one in record.trials])
    folder = os.path.relpath(folder) if Path(folder).is_relative_to(Path.cwd()) else folder
    plain = re.fullmatch(r"[\w./-]+", folder)
    keys = f"input={folder}" if plain else shlex.quote(f'input="{folder}"')
    say(f"To compare them: recsys report {keys}" + f" metric={record.monitor}" * (record.monitor != "auc"))
