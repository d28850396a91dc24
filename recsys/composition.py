"""Hydra, kept at the edge: it composes conf/ and the overrides, and checked settings come out."""

import argparse
import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from recsys import experiments
from recsys.config.as_yaml import escaped
from recsys.config.commands import COMMAND_KEYS
from recsys.config.dialect import URL
from recsys.config.model import option_of
from recsys.config.options import OPTIONS, defaults, unknown_key
from recsys.config.parse import parse_section, parse_settings
from recsys.config.run import Settings
from recsys.config.section import CONF, Section
from recsys.errors import RecsysError, did_you_mean
from recsys.overrides import for_hydra, left_open, on_stored, undisguised, with_true_names, working_form

_STORED = "_stored"  # the option of each group, and the group of the other keys, that `continue_from` registers
_CHECKED = "_stored_to_check"  # the same for the check of `next_day`, which may come between the trials of a sweep
_OF_A_FILE = "__file"  # ends the name of an experiment that is given by its path, which so hides no other
_CHOOSES_DATA = r"\+*(data|continue_from)="
_COMPOSING = threading.Lock()


def compose(overrides: Sequence[str] = ()) -> Settings:
    """Returns the settings that these overrides give on the command line."""
    with _composed(overrides) as config:
        settings = parse_settings(values_of(config, config.hydra))
    check_next_day(settings, overrides)
    return settings


def check_next_day(settings: Settings, arguments: Sequence[str]) -> None:
    """Tells a mistake in `next_day` before the first run, and not in the night after it."""
    if not settings.next_day:
        return
    from recsys.runs.continuing.inheriting import fixed_change  # slow to import

    search = search_path(*_config_folders(arguments))
    try:
        with _composed(search, on_top_of=settings.as_dict() | {"continue_from": None}) as config:
            later = parse_settings(values_of(config, config.hydra))
    except RecsysError as error:
        raise RecsysError(f"next_day: {error}") from None
    if change := fixed_change(settings, later, None):
        raise RecsysError(
            f"next_day: {change.key} cannot change, and is {change.before} in this run and {change.after} here"
        )


def _config_folders(arguments: Sequence[str]) -> list[Path]:
    """Returns those of the user's own configs, from --config-dir or `hydra.searchpath`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", action="append", default=[])
    folders = parser.parse_known_args(arguments)[0].config_dir
    for argument in (one for one in arguments if one.startswith("hydra.searchpath=[")):
        listed = map(str, cast(list[Any], OverridesParser.create().parse_override(argument).value()))
        folders += [one.removeprefix("file://") for one in listed if not one.startswith("pkg://")]
    return [*map(Path, folders)]


def default_values(options: Sequence[str]) -> dict[str, Any]:
    """Returns the keys that these options of groups bring, unchecked and with any interpolations as they are."""
    with _composed(options) as config:
        return {str(key): own for key, own in cast(dict[Any, Any], OmegaConf.to_container(config)).items()}


def literal(value: str | Sequence[str]) -> str:
    """Returns what an override must say for this text, or this list of it, whatever it holds."""
    if not isinstance(value, str):
        return f"[{','.join(map(literal, value))}]"
    return QuotedString(escaped(value), Quote.single).with_quotes()


def search_path(*folders: str | os.PathLike[str] | None) -> list[str]:
    """Returns the overrides that do what --config-dir does."""
    urls = [f"file://{Path(folder).absolute()}" for folder in folders if folder]
    return [f"hydra.searchpath={literal(urls)}"] if urls else []


def chosen_data(overrides: Sequence[str]) -> str:
    """Returns the option of `data` that these overrides choose, by name or through a config file."""
    with _composed([one for one in overrides if re.match(r"\+*(hydra\.searchpath|[\w/@]+)=", one)]) as config:
        return str(config.hydra.runtime.choices["data"])


@contextlib.contextmanager
def _composed(overrides: Sequence[str], on_top_of: dict[str, Any] | None = None) -> Iterator[DictConfig]:
    """Hydra is one for the whole process, so that of a program which uses it too is put aside meanwhile."""
    with _COMPOSING, one_line_errors():
        _register_defaults()
        state = GlobalHydra.instance()
        callers, state.hydra = state.hydra, None
        try:
            with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
                arguments = [*map(for_hydra, overrides)]
                arguments = _on_top_of(on_top_of, arguments, name=_CHECKED) if on_top_of else _for_a_run(arguments)
                yield hydra.compose("config", arguments, return_hydra_config=True)
        finally:
            GlobalHydra.instance().hydra = callers


def for_each_job(command: str, arguments: Sequence[str], job: Callable[[Any], None]) -> None:
    """Hands a command line to Hydra, which calls `job` once, not at all (`--cfg`), or goes to multirun.py (`-m`)."""
    _register_defaults()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # otherwise Hydra prints errors its own way and exits

    section = COMMAND_KEYS.get(command)
    if section:
        _register_command(command, section)

    def run(config: DictConfig) -> None:
        try:
            values = values_of(config, HydraConfig.get())
            settings = parse_section(section, values) if section else parse_settings(values)
            if isinstance(settings, Settings):
                check_next_day(settings, arguments)
            job(settings)
        except Exception as error:
            raise _PastHydra(error) from None

    run.command = command  # type: ignore[attr-defined]  # the sweeper gets nothing else of ours
    with one_line_errors():
        sweeping = {"-m", "--multirun"} & set(arguments)
        arguments = _overrides_first([*map(for_hydra, arguments)])
        if command == "auto":
            arguments = _for_auto(arguments, bool(sweeping))
        arguments = arguments if section else _for_a_run(arguments)
        sys.argv = ["recsys", *(map(_for_any_option, arguments) if sweeping else arguments)]
        try:
            hydra.main(str(CONF), command if section else "config", version_base="1.3")(run)()
        except _PastHydra as carrier:
            raise carrier.args[0] from carrier.args[0].__cause__


def _for_a_run(arguments: list[str]) -> list[str]:
    experiment = experiments.named_in(arguments, _config_folders(arguments))
    is_open = not any(re.match(rf"{_CHOOSES_DATA}|--config-(name|path)|-c[np]\b", one) for one in arguments)
    if is_open and experiments.implies_table(experiment):
        arguments = ["data=table", *arguments]
    arguments = [*map(_by_name, arguments)]
    if (stored := _stored_by_parent(arguments)) is None:
        return arguments
    # An experiment with a `next_day` of its own means its other keys for the first day.
    return _on_top_of(stored, arguments, [] if "next_day" in experiment else experiments.as_overrides(experiment))


def _by_name(argument: str) -> str:
    """Registers an experiment that is given by its path."""
    if not (path := experiments.path_in(argument)):
        return argument
    name = re.sub(r"\W", "_", path.stem + _OF_A_FILE, flags=re.ASCII)
    try:
        ConfigStore.instance().store(name, OmegaConf.load(path), "experiment", "_global_")
    except (OSError, UnicodeError) as error:
        raise RecsysError(f"+experiment: cannot read {path}: {getattr(error, 'strerror', error)}") from None
    return f"+experiment={name}"


def _for_auto(arguments: list[str], is_sweep: bool) -> list[str]:
    """A path implies `data=table`, unless the arguments or an experiment choose another."""
    if is_sweep:
        raise RecsysError("auto is a search itself, so it does not take -m; sweep the experiment.yaml that it writes")
    if any(re.match(_CHOOSES_DATA, one) for one in arguments):
        return arguments
    is_open = chosen_data([*search_path(*_config_folders(arguments)), *arguments]) == "synthetic"
    has_experiment = any(one.startswith("+experiment=") for one in arguments)
    has_path = any(re.match(r"\+*data\.path=", one) for one in arguments)
    return ["data=table", *arguments] if is_open and (has_path or not has_experiment) else arguments


def _stored_by_parent(arguments: list[str]) -> dict[str, Any] | None:
    """Returns the settings that the run in `continue_from` passes on."""
    given: dict[str, Any] = {}
    for argument in (one for one in arguments if re.match(r"\+*(continue_from|run_dir)=", one)):
        (override,) = OverridesParser.create().parse_overrides([argument])
        given[override.key_or_group] = override.value()
    if (source := given.get("continue_from")) is None:
        return None
    if not isinstance(source := getattr(source, "text", source), str) or not source:
        raise RecsysError("continue_from takes one folder; write a name that is a number as ./NAME")
    from recsys.runs.continuing.parent import Parent  # slow to import

    folder = getattr(given.get("run_dir"), "text", given.get("run_dir"))
    return Parent.find(source, str(folder) if folder else None).values


def _on_top_of(
    stored: dict[str, Any], arguments: list[str], also_given: Sequence[str] = (), name: str = _STORED
) -> list[str]:
    """Registers a run's settings, and returns the arguments that compose its `next_day` and these on top of them.

    What they leave of `next_day` stays for the day after.
    """
    groups = [group for group in stored if (CONF / group).is_dir()]
    options = {group: stored[group].get("kind") for group in groups if not group.endswith("schedule")}
    options["model"] = option_of(stored["model"]["_target_"])
    daily = left_open(stored.get("next_day") or (), [*also_given, *arguments], options)
    values, store = escaped(stored | {"next_day": daily or None}), ConfigStore.instance()
    if "kind" in values["embedding_optimizer"] and values["embedding_optimizer"]["lr"] is None:
        values["embedding_optimizer"]["lr"] = "${optimizer.lr}"
    for group in groups:
        store.store(name, values.pop(group), group)
    chosen = [{f"override /{group}": name} for group in groups]
    store.store("run", {"defaults": [*chosen, "_self_"], **values}, name, "_global_")
    return [f"+{name}=run", *on_stored([*map(for_hydra, daily), *arguments], options)]


def _overrides_first(arguments: Sequence[str]) -> list[str]:
    """Hydra takes no flag between two overrides."""

    def is_flag(place: int) -> bool:
        is_folder = place > 0 and arguments[place - 1] in ("--config-dir", "-cd", "--config-path", "-cp")
        return is_folder or not re.match(r"~|[^-].*=", arguments[place])

    return [arguments[place] for place in sorted(range(len(arguments)), key=is_flag)]


def _for_any_option(argument: str) -> str:
    """Hydra first composes a sweep without its swept groups, and would refuse the keys that only they bring.

    With `++` it takes any key. The schema still refuses one that a trial's own options lack.
    """
    if not re.match(r"(?!hydra\.)\w+(\.\w+)+=", argument):
        return argument
    return argument if OverridesParser.create().parse_overrides([argument])[0].is_sweep_override() else f"++{argument}"


class _PastHydra(BaseException):
    """Carries a job's error past Hydra, which would print lines of its own for an `Exception`."""


@functools.cache
def _register_defaults() -> None:
    """Each file in conf/ starts from `/keys_NAME`, so that a key's default is written once, in the schema."""
    OmegaConf.register_new_resolver("beside", _beside, replace=True)
    for options in OPTIONS.values():
        for name, section in options.items():
            ConfigStore.instance().store(name=f"keys_{name}", node=defaults(section))


def _beside(path: str | Sequence[str] | None, name: str) -> str:
    """`${beside:${data.path},users.csv}` names a file in the folder that holds the data."""
    first = path if isinstance(path, str) or path is None else path[0]
    store = found[0] if (found := URL.match(first or "")) else ""
    return store + str(PurePath((first or "").removeprefix(store)).parent / name)


def _register_command(command: str, section: type[Section]) -> None:
    """A command that uses a run has a few keys of its own, and no groups. Hydra behaves as it does for the others."""
    main = yaml.safe_load((CONF / "config.yaml").read_text())
    quiet = [entry for entry in main["defaults"] if "hydra/" in str(entry)]
    node = {"defaults": ["_self_", *quiet], "hydra": main["hydra"], **defaults(section)}
    ConfigStore.instance().store(name=command, node=node)


def values_of(config: DictConfig, hydras: Any) -> dict[str, Any]:
    """Returns the resolved values without Hydra's keys. A run without a name takes that of its experiment."""
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    values = cast(dict[str, Any], OmegaConf.to_container(own, resolve=True, throw_on_missing=True))
    if isinstance(data := values.get("data"), dict) and isinstance(data.get("features"), dict):
        data["features"] = with_true_names(data["features"])
    if values.get("continue_from") and _STORED not in hydras.runtime.choices:
        raise RecsysError("continue_from decides what the other keys start from, so give it on the command line")
    if "name" in values and values["name"] is None:
        values["name"] = (hydras.runtime.choices.get("experiment") or "").removesuffix(_OF_A_FILE) or None
    return values


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise RecsysError(undisguised(_describe(error))) from error


def _describe(error: Exception) -> str:
    cause = error.__cause__
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} is not set; add {error.full_key}=..."
    if isinstance(cause, ConfigAttributeError | ConfigKeyError) and cause.parent_node is not None:
        return unknown_key(str(cause.full_key), cause.parent_node)
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if (CONF / f"embedding_{group}" / f"{name}.yaml").exists():
            return f"{name} is for tables only; write embedding_{group}={name}"
        if name.endswith((".yaml", ".yml")):
            return f"+{group}: there is no file {name}"
        hint = did_you_mean(name, set(error.options) - {_STORED, _CHECKED})
        return f"there is no {group} named {name}{hint}" + ". --config-dir DIR adds your own" * ("?" not in hint)
    if re.match(r".*Could not override '\w+@experiment\.", str(error)):
        return "the first line of an experiment's file must be `# @package _global_`"
    if isinstance(error, OverrideParseException):
        form = working_form(error.override) or "\"key='a (1)'\""
        return f"cannot read {error.override!r}: write KEY=VALUE, and quote odd values twice, as in {form}"
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {str(error).splitlines()[0]}"
    return re.sub(r"\s+", " ", str(error).split("Config search path")[0]).strip()
