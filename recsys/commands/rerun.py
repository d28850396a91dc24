"""The `rerun` command: a run again from its stored settings, and what has changed since."""

import os

from recsys.commands.train import train
from recsys.config.commands import Rerun
from recsys.config.sources import FileSource
from recsys.errors import RecsysError
from recsys.runs.folder import RunFolder
from recsys.runs.origin import check_model_source, located_settings, with_side_tables
from recsys.runs.rerun import compare, prepare_rerun
from recsys.runtime.machine import THREADS_VARIABLE
from recsys.tracking.terminal import Terminal


def rerun(keys: Rerun) -> None:
    """Raises unless the weights come out the same."""
    original, again, terminal = RunFolder(keys.run_dir), RunFolder(keys.output), Terminal()
    settings, before = located_settings(original), original.read_result()
    if before.get("status") != "finished":
        raise RecsysError(f"{original.path} is not finished, so it has no digest to compare with; resume it first")
    original.warn_of_changed_settings(terminal.say)
    if again.read_result().get("status") == "finished":
        raise RecsysError(f"output: {again.path} holds a finished run; choose another folder")
    if threads := original.provenance.get("threads"):
        os.environ.setdefault(THREADS_VARIABLE, threads)
    moved = keys.data.model_dump(exclude_defaults=True)
    if moved and not isinstance(settings.data, FileSource):
        raise RecsysError(f"data.{next(iter(moved))}: {keys.run_dir} was trained on generated rows")
    tables = {name: own["path"] for name, own in moved.pop("join", {}).items()}
    settings = with_side_tables(settings.replace(data=moved, run_dir=str(again.path)), tables)
    check_model_source(original, settings, lambda text: terminal.say(text.removeprefix("warning: ")))
    settings = prepare_rerun(settings, original, again, terminal.say)
    after = train(settings)
    if after:  # on a cluster, the chief alone compares
        compare(original, again, terminal)
