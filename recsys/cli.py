"""The command line: a command word, then Hydra's overrides and flags."""

import importlib.metadata
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recsys.composition import for_each_job
from recsys.config.commands import Evaluate, Export, Predict, Rerun
from recsys.config.report import Report
from recsys.config.run import Settings
from recsys.errors import RecsysError, did_you_mean
from recsys.runtime.signals import heed


def _train(settings: Settings) -> None:
    from recsys.training.run import train

    train(settings)


def _plan(settings: Settings) -> None:
    from recsys.training.planning import print_plan

    print_plan(settings)


def _prepare(settings: Settings) -> None:
    from recsys.data.sources import open_data
    from recsys.tracking.terminal import Terminal
    from recsys.training.resuming import inherited_encoding

    terminal = Terminal()
    data = open_data(settings.data, terminal.say, inherited_encoding(settings))
    terminal.facts({"data": data.describe(), "folder": str(data.folder), "fingerprint": data.fingerprint})


def _evaluate(settings: Evaluate) -> None:
    from recsys.serving.scoring import evaluate

    evaluate(settings)


def _predict(settings: Predict) -> None:
    from recsys.serving.scoring import predict

    predict(settings)


def _export(settings: Export) -> None:
    from recsys.serving.export import export

    export(settings)


def _report(settings: Report) -> None:
    from recsys.reports.report import report

    report(settings)


def _rerun(settings: Rerun) -> None:
    from recsys.training.rerun import rerun

    rerun(settings)


_COMMANDS: dict[str, Callable[[Any], None]] = {
    "train": _train,
    "plan": _plan,
    "prepare": _prepare,
    "evaluate": _evaluate,
    "predict": _predict,
    "export": _export,
    "report": _report,
    "rerun": _rerun,
}


def _split_command(arguments: list[str]) -> tuple[str, list[str]]:
    if not arguments or not arguments[0].isidentifier():
        return "train", arguments
    if arguments[0] not in _COMMANDS:
        raise RecsysError(f"unknown command {arguments[0]}" + did_you_mean(arguments[0], _COMMANDS))
    return arguments[0], arguments[1:]


def main() -> None:
    # The user's model classes import from the current folder under `recsys` as they do under `python -m recsys`.
    sys.path.append(str(Path.cwd()))
    heed((signal.SIGTERM, signal.SIGHUP), signal.default_int_handler)
    if sys.argv[1:] == ["--version"]:  # Hydra would print its own
        print("recsys", importlib.metadata.version("recsys"))
        return
    try:
        command, arguments = _split_command(sys.argv[1:])
        for_each_job(command, arguments, _COMMANDS[command])
    except (RecsysError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
