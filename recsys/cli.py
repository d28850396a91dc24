"""The command line: a command word, then Hydra's overrides and flags."""

import importlib.metadata
import pkgutil
import signal
import sys
from pathlib import Path

from recsys.errors import RecsysError, did_you_mean
from recsys.runtime.pipes import drop_unread
from recsys.runtime.signals import TERMINATIONS, heed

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
        function = f"{module}:{command}"  # which is imported once its settings have passed
        for_each_job(command, arguments, lambda settings: pkgutil.resolve_name(function)(settings))


def main() -> None:
    # The user's model classes import from the current folder under `recsys` as they do under `python -m recsys`.
    sys.path.append(str(Path.cwd()))
    heed(TERMINATIONS, signal.default_int_handler)
    try:
        _run(sys.argv[1:])
        sys.stdout.flush()
    except (RecsysError, OSError) as error:
        is_cut_off = drop_unread() and isinstance(error, BrokenPipeError)
        sys.exit(_CUT_OFF if is_cut_off else f"error: {error}")
    except KeyboardInterrupt:
        if drop_unread():
            sys.exit(_CUT_OFF)
        print("interrupted", file=sys.stderr)
        sys.exit(130)
