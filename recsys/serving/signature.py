"""The inputs of an exported model."""

import collections
import keyword
import re
import unicodedata
from typing import Literal, NamedTuple

from recsys.data.encoding import Encoding


class InputSpec(NamedTuple):
    name: str  # in the signature
    column: str
    dtype: Literal["float64", "string", "int64"]
    is_list: bool = False  # [rows, n], padded with "" or -1
    separator: str | None = None  # of a bag that comes as text
    missing_values: tuple[str, ...] = ()  # the text that stands for a number's NaN
    as_printed: bool = False  # a DataFrame's ids become the text that Python prints
    length: int | None = None  # of a vector, [rows, length], which is all NaN where it is missing
    is_history: bool = False  # "" is padding, and " " an event without an id
    event_separator: str | None = None  # joins the ids of one event, in a history of bags


def input_specs(encoding: Encoding) -> list[InputSpec]:
    """Names each input after its column, as far as TensorFlow's rules for names allow."""
    if (columns := encoding.columns) is None:
        found = [InputSpec("", name, "float64") for name in encoding.number_names]
        found += [InputSpec("", one.name, "int64", one.length > 1) for one in encoding.schema.features]
    else:
        numbers = filter(None, (*columns.numbers, columns.offset))
        found = [InputSpec("", name, "float64", missing_values=columns.missing_in(name)) for name in numbers]
        found += [
            InputSpec("", one.name, "float64", True, one.separator, columns.missing_values, length=one.length)
            for one in columns.vectors
        ]
        for one in columns.categories:
            found.append(InputSpec("", one.name, "string", one.is_bag and not one.separator, one.separator))
            if one.is_history:
                own = {
                    "missing_values": columns.missing_in(one.name),
                    "event_separator": one.event and one.event.separator,
                }
                found[-1] = found[-1]._replace(is_history=True, **own)  # type: ignore[arg-type]
    specs, taken = {spec.column: spec for spec in found}, set()
    plain = collections.Counter(map(_plain_name, specs))
    names = {column: _name(column, plain[_plain_name(column)] > 1) for column in specs}
    # The names that need more than a `_` for each odd character come last, and so displace no other.
    for column in sorted(specs, key=lambda column: names[column] != _plain_name(column)):
        name = names[column]
        while name.lower() in taken:
            name += "_"
        taken.add(name.lower())
        specs[column] = specs[column]._replace(name=name)
    return list(specs.values())


def _plain_name(column: str) -> str:
    return re.sub(r"^(?![A-Za-z])", "x", re.sub(r"[^A-Za-z0-9_]", "_", column))


def _name(column: str, clashes: bool) -> str:
    """Python's own words get a `_`. Other scripts, where `_` would not tell them, become code points: u7528."""

    def is_foreign(letter: str) -> bool:
        return letter.isalpha() and not unicodedata.name(letter, "").startswith(("LATIN", "MICRO"))

    foreign, latin = sum(map(is_foreign, column)), len(re.findall("[A-Za-z]", column))
    if (foreign and (clashes or foreign > latin)) or not re.search("[A-Za-z0-9]", column):
        column = "".join(one if one.isascii() else f"u{ord(one):04x}" for one in column)
    name = _plain_name(column)
    return name + "_" * (keyword.iskeyword(name) or name == "self")
