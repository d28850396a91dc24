"""Overrides as people type them, where Hydra's grammar is narrower: a column may have any name."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recsys.config.features import FeatureSettings

_KEYS = "|".join(FeatureSettings.model_fields)
_FEATURE = re.compile(rf"(\+*|~)data\.features\.(.+?)(?:\.({_KEYS})(=.*)?|(=\{{.*))", re.DOTALL)
_PARTITION = re.compile(
    r"(\+*(?:input|events|next_day|check_input|run_dir|continue_from|data\.[\w.]*path))=(\[[^]['\"$]*=[^]['\"$]*\]|[^]['\"$,]*=[^]['\"$,]*)"
)
_OF_SPLITS = {
    f"data.{key}" for key in ("valid_path", "valid_from", "test_from", "train_range", "valid_range", "test_range")
}
_DISGUISED = re.compile(r"_named_([0-9a-f]+)")


def for_hydra(argument: str) -> str:
    """Gives an odd name under `data.features` a disguise that Hydra takes, and quotes an odd delimiter or path."""
    if found := _PARTITION.fullmatch(argument):  # such as log/date=2022-04-22
        paths = ",".join(_quoted(path.strip()) for path in found[2].strip("[]").split(","))
        return f"{found[1]}=[{paths}]" if found[2][0] == "[" else f"{found[1]}={paths}"
    if found := re.fullmatch(r"(\+*data\.delimiter)=([^\w\s'\"]{1,8}|[\t ])", argument):
        return f"{found[1]}={_quoted(found[2])}" if "\\" not in found[2] else argument
    if not (found := _FEATURE.fullmatch(argument)) or re.fullmatch(r"[\w$-]+", found[2], re.ASCII):
        return argument
    sign, name, key, value, entry = found.groups("")
    disguise = "_named_" + name.encode(errors="surrogateescape").hex()
    return f"++data.features.{disguise}{entry or f'.{key}' + ('=null' if sign == '~' else value)}"


def left_open(defaults: Sequence[str], given: Sequence[str], options: Mapping[str, str | None]) -> list[str]:
    """Returns the `defaults` whose key is not `given`, and whose group is not given another option than it has."""

    def parts(overrides: Sequence[str]) -> dict[str, str]:
        return dict(one.lstrip("+~").partition("=")[::2] for one in overrides)

    own, chosen = parts(given), {**options, **parts(defaults)}
    changed = {group for group, option in own.items() if option != chosen.get(group)}
    keys = ((one, *parts([one])) for one in defaults)
    return [one for one, key in keys if key not in own and key.partition(".")[0] not in changed]


def on_stored(arguments: Sequence[str], options: Mapping[str, str | None]) -> Iterator[str]:
    """Yields the arguments as they act on a run's stored settings, whose groups have these `options`.

    Naming an option again, or another backend, keeps the group's keys. An entry may be added although it is there.
    """
    keys = {argument.lstrip("+").partition("=")[0] for argument in arguments if not argument.endswith("=null")}
    if keys & _OF_SPLITS and "data.split" not in keys:
        yield "++data.split=null"
    for argument in arguments:
        key, _, value = argument.partition("=")
        if key == "embedding" and set(value.split(",")) <= {"sok", "tf"}:
            yield f"embedding.kind={value}"
        elif options.get(key) != value:
            yield f"+{argument}" if re.match(r"\+\w+\.", key) else argument


def with_true_names(features: dict[Any, Any]) -> dict[Any, Any]:
    """Returns `data.features` without disguises. Their keys replace those that a config file gave."""
    entries = {name: own for name, own in features.items() if not _DISGUISED.fullmatch(str(name))}
    for disguise, own in features.items():
        if disguise not in entries:
            name = undisguised(disguise)
            entries[name] = (entries.get(name) or {}) | own
    return entries


def undisguised(text: str) -> str:
    return _DISGUISED.sub(lambda found: bytes.fromhex(found[1]).decode(errors="surrogateescape"), text)


def working_form(override: str) -> str | None:
    """Returns, as it is typed in a shell, the override with its value or each item of its list in quotes."""
    key, _, value = override.partition("=")
    if not value or not re.fullmatch(r"[+~]*[\w$@./-]+", key, re.ASCII) or value[0] in "{'\"":
        return None
    if listed := re.fullmatch(r"\[([^][]*)\]", value):
        value = f"[{','.join(_quoted(item.strip().strip(chr(39) + chr(34))) for item in listed[1].split(','))}]"
    else:
        value = _quoted(value)
    typed = f"{undisguised(key)}={value}"
    return shlex.quote(typed) if re.search(r'["$`\\!]', typed) else f'"{typed}"'


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "\\'") + "'"
