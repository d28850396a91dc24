"""The inputs of an exported model."""

import re
from typing import Literal, NamedTuple

from recsys.data.encoding import Encoding


class Slot(NamedTuple):
    name: str  # in the signature
    column: str
    dtype: Literal["float64", "string", "int64"]
    is_list: bool = False  # [rows, n], padded with "" or -1


def number_columns(encoding: Encoding) -> tuple[str, ...]:
    if encoding.columns:
        return encoding.columns.numbers
    return tuple(f"I{i + 1}" for i in range(encoding.schema.dense_features))


def slots_of(encoding: Encoding) -> list[Slot]:
    """Each is named after its column, as far as TensorFlow's rules for names allow."""
    found = {name: Slot("", name, "float64") for name in number_columns(encoding)}
    if encoding.columns is None:
        found |= {one.name: Slot("", one.name, "int64", one.length > 1) for one in encoding.schema.features}
    else:
        if offset := encoding.columns.offset:
            found[offset] = Slot("", offset, "float64")
        for one in encoding.columns.categories:
            found[one.name] = Slot("", one.name, "string", one.is_bag and not one.separator)
    slots: dict[str, Slot] = {}
    for slot in found.values():
        name = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"[^A-Za-z0-9_]", "_", slot.column))
        while name.lower() in slots:
            name += "_"
        slots[name.lower()] = slot._replace(name=name)
    return list(slots.values())
