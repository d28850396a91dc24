"""The command line: a command word, then Hydra's overrides and flags."""

import importlib.metadata
import pkgutil
import signal
import sys
from pathlib import Path

from recsys.errors import RecsysError, did_you_mean
from recsys.runtime.signals import heed
from recsys.usage import COMMANDS, print_help


def _split_command(arguments: list[str]) -> tuple[str, list[str]]:
    if not arguments or not arguments[0].isidentifier():
        return "train", arguments
    if arguments[0] not in COMMANDS:
        raise RecsysError(f"unknown command {arguments[0]}" + did_you_mean(arguments[0], COMMANDS))
    return arguments[0], arguments[1:]


def _run(command: str, arguments: list[str]) -> None:
    if arguments == ["--version"]:  # Hydra would print its own
        print("recsys", importlib.metadata.version("recsys"))
    elif {"-h", "--help"} & set(arguments):  # and would take seconds to list the groups
        print_help(command, arguments)
    else:
        from recsys.composition import for_each_job

        # The command's module is imported once its settings have passed.
        for_each_job(command, arguments, lambda settings: pkgutil.resolve_name(COMMANDS[command].function)(settings))


def main() -> None:
    # The user's model classes import from the current folder under `recsys` as they do under `python -m recsys`.
    sys.path.append(str(Path.cwd()))
    heed((signal.SIGTERM, signal.SIGHUP), signal.default_int_handler)
    try:
        _run(*_split_command(sys.argv[1:]))
    except (RecsysError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(130)
