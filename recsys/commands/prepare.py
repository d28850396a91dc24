"""The `prepare` command: the part of `train` that fills the cache."""

from recsys.config.run import Settings
from recsys.data.sources import open_data
from recsys.runs.resuming import inherited_encoding
from recsys.runs.settling import settled
from recsys.tracking.terminal import Terminal


def prepare(settings: Settings) -> None:
    terminal = Terminal()
    settings = settled(settings, terminal.say)
    data = open_data(settings.data, terminal.say, inherited_encoding(settings), settings.tasks)
    terminal.facts({"data": data.describe(), "folder": str(data.folder), "fingerprint": data.fingerprint})
