"""The `prepare` command: the part of `train` that fills the cache."""

from recsys.config.run import Settings
from recsys.runs.opening import open_run_data
from recsys.runs.settling import settled
from recsys.tracking.terminal import Terminal


def prepare(settings: Settings) -> None:
    terminal = Terminal()
    settings = settled(settings, terminal.say)
    data = open_run_data(settings, terminal.say)
    terminal.facts({"data": data.describe(), "folder": str(data.folder), "fingerprint": data.fingerprint})
