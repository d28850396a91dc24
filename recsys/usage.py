"""The commands, and what `--help` says of them."""

import argparse
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from recsys.config.commands import COMMAND_KEYS
from recsys.config.options import defaults
from recsys.config.reference import documented_keys
from recsys.config.section import CONF


class Command(NamedTuple):
    """Its function has its name. Unless `module` says otherwise, that is in the file of that name under commands/."""

    keys: str
    summary: str
    module: str | None = None


_OVERRIDES = "[GROUP=OPTION ...] [KEY=VALUE ...] [+experiment=NAME|FILE.yaml]"
COMMANDS = {
    "train": Command(_OVERRIDES, "Train a model, or resume run_dir (the default)."),
    "auto": Command(
        "data.path=FILE data.label=COLUMN run_dir=DIR",
        "Choose a model and its settings, and train it.",
        "recsys.tuning.command",
    ),
    "plan": Command(_OVERRIDES, "Print placement, memory, steps and rates."),
    "prepare": Command(_OVERRIDES, "Build the data's cache ahead of training."),
    "evaluate": Command("run_dir=DIR input=FILE|split=test", "Print a run's metrics as JSON."),
    "predict": Command("run_dir=DIR input=FILE output=FILE", "Write a score for each row."),
    "explain": Command(
        "run_dir=DIR input=FILE|split=test output=DIR", "Show what a model relies on, and where it fails."
    ),
    "export": Command("run_dir=DIR output=DIR", "Write a SavedModel, SOK's tables, or the vectors of ids."),
    "report": Command("input=DIR", "Compare runs in a table and a page of plots."),
    "rerun": Command("run_dir=DIR", "Repeat a run, and compare the weights."),
    "generate": Command("output=DIR", "Write a made-up event log with side tables, to try things on."),
}
_OF_AUTO = {
    "data.*, +tasks.*": "As in any run; data=table is implied. An encoding that you give is kept.",
    "trainer.max_seconds=null": "A time budget for the whole command, which it aims for.",
    "trainer.monitor=auc": "The validation metric that ranks the candidates.",
    "seed=0": "Of every candidate.",
    "model=... and its training": "Race as one more candidate.",
}
_FLAGS = {
    "--cfg job": "Print every key and its value, and run nothing.",
    "--config-dir DIR": "Add your own configs.",
    "-m": "Sweep, as in -m optimizer.lr=0.01,0.1 seed=0,1,2. With hydra/sweeper=optuna, search.",
    "COMMAND --help": "The keys of a command other than train, plan and prepare.",
    "--hydra-help": "Hydra's other flags.",
    "--version": "Print the version.",
}


def print_help(command: str, arguments: Sequence[str]) -> None:
    if section := COMMAND_KEYS.get(command):
        print(f"{COMMANDS[command].summary}\n\nUsage: recsys {command} {COMMANDS[command].keys} [KEY=VALUE ...]")
        keys = documented_keys(section, defaults(section))
        _print_list("Keys", {f"{key.name}={key.default or '...'}": key.meaning.replace("`", "") for key in keys})
        return
    if command == "auto":
        print(f"{COMMANDS[command].summary}\n\nUsage: recsys auto {COMMANDS[command].keys} [KEY=VALUE ...]")
        _print_list("Keys", _OF_AUTO)
        return
    parser = argparse.ArgumentParser("recsys", add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path, default=CONF)
    folders = CONF, parser.parse_known_args(arguments)[0].config_dir

    def options(group: str, default: str = "") -> str:
        names = {path.stem for folder in folders for path in folder.glob(f"{group}/*.yaml")}
        return ", ".join(sorted(names, key=lambda name: (name != default, name)))

    entries = yaml.safe_load((CONF / "config.yaml").read_text())["defaults"]
    groups = (pair for entry in entries if isinstance(entry, dict) for pair in entry.items())
    print(f"recsys trains click-through recommenders.\n\nUsage: recsys [COMMAND] {_OVERRIDES}")
    _print_list("Commands", {name: one.summary for name, one in COMMANDS.items()})
    _print_list("Groups, the default first", {name: options(name, first) for name, first in groups if options(name)})
    _print_list("Experiments", {"+experiment": options("experiment")})
    _print_list("Flags", _FLAGS)


def _print_list(title: str, entries: Mapping[str, str]) -> None:
    indent = max(map(len, entries)) + 4
    width = max(shutil.get_terminal_size((100, 0)).columns, indent + 30)
    print(f"\n{title}:")
    for name, text in entries.items():
        print(textwrap.fill(text, width, initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent))
