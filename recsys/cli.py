"""The command line: a command word, then Hydra's overrides and flags."""

import importlib.metadata
import pkgutil
import signal
import sys
from pathlib import Path
from typing import Any

from recsys.errors import RecsysError, did_you_mean
from recsys.runtime.memory import out_of_memory
from recsys.runtime.pipes import drop_unread
from recsys.runtime.signals import TERMINATIONS, set_handlers

_USING_A_RUN = "evaluate", "predict", "explain", "export", "rerun"
_CUT_OFF = 128 + signal.SIGPIPE  # the exit status, as a shell gives it


def _run(arguments: list[str]) -> None:
    from recsys.usage import COMMANDS, print_help  # it reads conf/model/, whose faults are told in one line too

    command = arguments.pop(0) if arguments and arguments[0].isidentifier() else "train"
    if command not in COMMANDS:
        raise RecsysError(f"unknown command {command}" + did_you_mean(command, COMMANDS))
    if arguments == ["--version"]:  # Hydra would print its own
        print("recsys", importlib.metadata.version("recsys"))
    elif {"-h", "--help"} & set(arguments):  # and would take seconds to list the groups
        print_help(command, arguments)
    else:
        from recsys.composition import for_each_job

        module = COMMANDS[command].module or f"recsys.commands.{command}"

        def job(settings: Any) -> Any:
            done = pkgutil.resolve_name(f"{module}:{command}")(settings)  # imported once its settings have passed
            if command in _USING_A_RUN:
                _complete_tracking(settings.run_dir)
            return done

        for_each_job(command, arguments, job)


def _complete_tracking(run_dir: str) -> None:
    from recsys.runs.folder import RunFolder
    from recsys.tracking.mlflow_link import send_missing
    from recsys.tracking.run_files import MLFLOW_UNSENT
    from recsys.tracking.terminal import Terminal

    if ((folder := RunFolder(run_dir)).path / MLFLOW_UNSENT).exists():
        sys.stdout.flush()
        send_missing(folder.path, folder.read_settings().tracking, Terminal(stderr=True).say, in_passing=True)


def main() -> None:
    # The user's model classes import from the current folder under `recsys` as they do under `python -m recsys`.
    sys.path.append(str(Path.cwd()))
    set_handlers(TERMINATIONS, signal.default_int_handler)
    try:
        _run(sys.argv[1:])
        sys.stdout.flush()
    except (RecsysError, OSError) as error:
        is_cut_off = drop_unread() and isinstance(error, BrokenPipeError)
        sys.exit(_CUT_OFF if is_cut_off else f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: {out_of_memory(error)}")
    except KeyboardInterrupt:
        if drop_unread():
            sys.exit(_CUT_OFF)
        print("interrupted", file=sys.stderr)
        sys.exit(130)
