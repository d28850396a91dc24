"""The command line: a command word, then Hydra's overrides and flags."""

import importlib.metadata
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from recsys.composition import for_each_job
from recsys.config.run import Settings
from recsys.errors import RecsysError, did_you_mean


def _train(settings: Settings) -> None:
    from recsys.training.run import train

    train(settings)


def _plan(settings: Settings) -> None:
    from recsys.training.planning import print_plan

    print_plan(settings)


def _prepare(settings: Settings) -> None:
    from recsys.data.sources import open_data
    from recsys.tracking.terminal import Terminal

    terminal = Terminal()
    data = open_data(settings.data, terminal.say)
    terminal.facts({"data": data.describe(), "folder": str(data.folder), "fingerprint": data.fingerprint})


_COMMANDS: dict[str, Callable[[Settings], None]] = {"train": _train, "plan": _plan, "prepare": _prepare}


def _split_command(arguments: list[str]) -> tuple[Callable[[Settings], None], list[str]]:
    if not arguments or not arguments[0].isidentifier():
        return _train, arguments
    if arguments[0] not in _COMMANDS:
        raise RecsysError(f"unknown command {arguments[0]}" + did_you_mean(arguments[0], _COMMANDS))
    return _COMMANDS[arguments[0]], arguments[1:]


def main() -> None:
    # The user's model classes import from the current folder under `recsys` as they do under `python -m recsys`.
    sys.path.append(str(Path.cwd()))
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    if sys.argv[1:] == ["--version"]:  # Hydra would print its own
        print("recsys", importlib.metadata.version("recsys"))
        return
    try:
        command, arguments = _split_command(sys.argv[1:])
        for_each_job(arguments, command)
    except (RecsysError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
