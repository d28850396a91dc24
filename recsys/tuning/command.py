"""The `auto` command. The same command resumes it, in the race or in the winner's run."""

import functools
import math
import operator
import shutil
from typing import Any

from recsys.commands.train import train
from recsys.composition import compose
from recsys.config.data import Synthetic
from recsys.config.identity import changes
from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.config.sources import NO_PATH
from recsys.distribute.cluster import ignored_cluster
from recsys.errors import RecsysError, counted
from recsys.files import LOCK, held, remove, write_whole, writing
from recsys.overrides import left_open
from recsys.runs.folder import RunFolder
from recsys.runs.resuming import moves_data
from recsys.runtime import placement
from recsys.tracking import run_files
from recsys.tracking.terminal import Terminal
from recsys.tuning import leaderboard
from recsys.tuning.candidates import GIVEN, Candidates, next_day_of
from recsys.tuning.experiment import experiment_of
from recsys.tuning.race import Race, Trial
from recsys.tuning.record import RaceRecord
from recsys.tuning.search import search
from recsys.tuning.shape import look


class _Terminal(Terminal):
    """Every opening of the data repeats its remarks, which are shown once. Their first line tells them apart."""

    advises = False

    def __init__(self) -> None:
        super().__init__()
        self._said_of_data: set[str] = set()

    def say_of_data(self, text: str) -> None:
        self.say(text)
        self._said_of_data.add(text.partition("\n")[0])

    def say(self, text: str) -> None:
        if text.partition("\n")[0] not in self._said_of_data:
            super().say(text)


def auto(given: Settings) -> dict[str, Any]:
    """Returns what the winner's result.json holds."""
    _check(given)
    folder, terminal = RunFolder(given.run_dir), _Terminal()
    path, record = folder.path / run_files.RACE, RaceRecord.open(folder.path, given)
    if not record.has_begun:
        _check_is_free(folder)
    candidates = None if record.winner else Candidates(given, compose(), look(given, terminal.say_of_data))
    with held(path, f"run_dir: {folder.path} is in use by a race that is still going"):
        try:
            if candidates:
                _race(given, candidates, folder, record, terminal)
        except KeyboardInterrupt:
            record.write()
            terminal.say(f"To resume the race, run the same command with run_dir={folder.path}")
            raise
        for checkpoints in path.glob("*/checkpoints"):
            remove(checkpoints)
        leaderboard.show(record.leaderboard, terminal)
        for note in record.notes:
            terminal.say(note)
        if record.winner and not (experiment := folder.path / run_files.EXPERIMENT).exists():
            write_whole(experiment, experiment_of(parse_settings(record.winner)))
        result = train(_as_now(record, given, folder), terminal)
    terminal.say(f"To train the winner again: recsys +experiment={folder.path / run_files.EXPERIMENT} run_dir=DIR")
    return result


def _check(given: Settings) -> None:
    if given.lacks_data:
        raise RecsysError(NO_PATH)
    refused = {
        "continue_from": given.continue_from,
        "init_from": given.init_from,
        "rehearsal=true": given.rehearsal is True,
        "trainer=lbfgs": given.trainer.kind == "lbfgs",
        "strategy=pipeline": given.strategy.kind == "pipeline",
    }
    if key := next(filter(refused.get, refused), None):
        raise RecsysError(f"auto does not work with {key}; give that to a plain run")
    if any(one.lstrip("+").startswith("model") for one in given.next_day or ()):
        raise RecsysError("auto chooses the model, so next_day cannot set its keys")
    if given.strategy.kind != "single" and (variable := ignored_cluster()):
        raise RecsysError(f"{variable} describes a cluster, but auto races on one host; run it there alone")
    if not (isinstance(given.data, Synthetic) or given.data.asks_for_validation):
        raise RecsysError("auto ranks its candidates on validation rows, so it cannot take data.valid_fraction=0")


def _check_is_free(folder: RunFolder) -> None:
    with folder.claimed():
        race = folder.path / run_files.RACE
        others = {path.name for path in race.iterdir()} - {LOCK} if race.exists() else set()
        if folder.has_run:
            raise RecsysError(f"run_dir: {folder.path} holds a run that auto did not start; choose another folder")
        if (folder.path / run_files.EXPERIMENT).exists() or any(not name.endswith(".partial") for name in others):
            raise RecsysError(f"run_dir: {folder.path} holds files that auto would replace; choose another folder")


def _race(given: Settings, candidates: Candidates, folder: RunFolder, record: RaceRecord, terminal: Terminal) -> None:
    """Ends by recording the winner, once its folder is ready."""
    record.write()
    race, notes = Race(given, candidates, folder.path / run_files.RACE, record, terminal.say), list[str]()
    rows = candidates.shape.rows
    if keys := dict.fromkeys(key if key.startswith("trainer") else key.split(".")[0] for key in candidates.given_keys):
        terminal.say(f"auto chooses {', '.join(keys)} itself. Your settings race as the candidate `{GIVEN}`")
    if encoding := next(iter(candidates.shape.encodings.values())):
        terminal.say(f"Encoding with {' '.join(f'data.{k}={v}' for k, v in encoding.items() if k != 'features')}")
    which = f"a sample of {race.rows:,} of the" if race.rows < rows else "all"
    terminal.say(f"Racing on {which} {rows:,} training rows")
    finalists = search(race)
    placement.start_as_a_run_would()  # where every trial was finished already, none has
    from recsys.tuning.ensembling import choose_winner  # it imports TensorFlow

    if (winner := choose_winner(race, finalists, notes)).merit == -math.inf:
        raise RecsysError(f"every candidate diverged; the first with: {winner.result.get('error')}")
    if race.skipped:
        notes.append(f"trainer.max_seconds left no time for {counted(race.skipped, 'candidate')}.")
    settings = candidates.settings(winner.candidate, rows).replace(name=given.name or "auto", run_dir=str(folder.path))
    if race.rows < rows or given.strategy.kind != "single":
        settings = _within_budget(settings, winner, race, notes)
    else:
        race.restore(winner)
        with writing(folder.path):
            shutil.copytree(winner.path, folder.path, ignore=shutil.ignore_patterns(LOCK), dirs_exist_ok=True)
        (folder.path / run_files.RESULT).unlink()
    record.leaderboard, record.notes = leaderboard.standings(race.trials, winner), notes
    record.winner = settings.replace(next_day=_next_day(given, settings, record)).as_dict()
    write_whole(folder.path / run_files.EXPERIMENT, experiment_of(parse_settings(record.winner)))
    race.finish()
    record.write()


def _next_day(given: Settings, winner: Settings, record: RaceRecord) -> list[str] | None:
    """Returns the user's `next_day`, after ours unless their own settings won."""
    own = list(given.next_day or ())
    if any(one.won and one.candidate == GIVEN for one in record.leaderboard):
        return own or None
    return [*left_open(next_day_of(winner), own, {"optimizer": "adam"}), *own]


def _within_budget(settings: Settings, winner: Trial, race: Race, notes: list[str]) -> Settings:
    """Shortens the winner's run by its speed in the race. A limit in steps, unlike one in seconds, can be repeated."""
    rows, size = race.candidates.shape.rows, settings.trainer.global_batch_size
    steps, speed = settings.trainer.total_steps(rows), winner.result["rows_per_second"] or math.inf
    if (affordable := max(0.8 * race.seconds_left * speed, race.rows * winner.epochs) / size) >= steps:
        return settings
    notes.append(f"trainer.max_seconds leaves the winner {math.ceil(affordable):,} of its {steps:,} steps on all rows.")
    return settings.replace(trainer={"max_steps": math.ceil(affordable)})


def _as_now(record: RaceRecord, given: Settings, folder: RunFolder) -> Settings:
    """Returns the winner's settings with this command's paths, `trainer.test` and keys of execution."""
    assert record.winner is not None
    values = parse_settings(record.winner).as_dict() | {"strategy": given.as_dict()["strategy"]}
    for key, role, _, now in changes(parse_settings(values), given):
        is_execution = role == "execution" and now is not None and not key.startswith("expected_data")
        if is_execution or moves_data(key) or key == "trainer.test":
            *groups, name = key.split(".")
            functools.reduce(operator.getitem, groups, values)[name] = now
    next_day = _next_day(given, parse_settings(record.winner), record)
    return parse_settings(values | {"run_dir": str(folder.path), "next_day": next_day})
