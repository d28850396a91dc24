"""The part of a row's values that one source supplies: the log, or a side table.

A value keeps its slot, such as k3 (see reading/values.py), whichever source it comes from, and a side table's own keys
are r0, r1, .... Files that a run stores use those names.

Throughout the package, `whole` is a run's `Columns` over all sources, as `with_needs` returns them.
"""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from recsys.data.columns import Columns, Join

_WIDE = {pl.UInt32: pl.UInt64, pl.List(pl.UInt32): pl.List(pl.UInt64), pl.Int32: pl.Float64, pl.Float32: pl.Float64}


def with_needs(columns: Columns) -> Columns:
    """Adds to the features what their joins and histories need of each row."""
    keys = [*(key for one in columns.joins for key in one.key), *(key for one in columns.histories for key in one.by)]
    marks = [one.where for one in columns.histories if one.where]
    distinct: dict[str, Any] = {"keys": keys, "marks": marks, "ordered": [one.of for one in columns.histories]}
    return dataclasses.replace(columns, **{key: tuple(dict.fromkeys(own)) for key, own in distinct.items()})  # type: ignore[arg-type]


def key_slots(whole: Columns, names: Sequence[str]) -> list[str]:
    return [f"x{whole.keys.index(name)}" for name in names]


@dataclass(frozen=True)
class ColumnPart:
    """Some of a run's columns. Read by themselves they are numbered from 0, and `placed` renames them."""

    columns: Columns
    slots: dict[str, str]  # each value's slot in the whole, by its slot in `columns`

    @classmethod
    def of(cls, whole: Columns, names: Collection[str], right_key: Sequence[str] = ()) -> "ColumnPart":
        """Returns the part with the values of these columns."""
        lists: dict[str, tuple[str, Sequence[Any], Sequence[str]]] = {
            "numbers": ("n", whole.numbers, whole.numbers),
            "categories": ("k", whole.categories, [one.name for one in whole.categories]),
            "vectors": ("v", whole.vectors, [one.name for one in whole.vectors]),
            "keys": ("x", whole.keys, whole.keys),
            "marks": ("w", whole.marks, [one.column for one in whole.marks]),
            "ordered": ("os", whole.ordered, whole.ordered),
        }
        fields: dict[str, Any] = {"joins": (), "histories": ()}
        slots: dict[str, str] = {}
        for field, (letters, items, columns) in lists.items():
            places = [place for place, column in enumerate(columns) if column in names]
            fields[field] = tuple(items[place] for place in places)
            slots |= {f"{one}{own}": f"{one}{place}" for own, place in enumerate(places) for one in letters}
        slots |= {f"x{len(fields['keys']) + i}": f"r{i}" for i in range(len(right_key))}
        fields["keys"] += tuple(right_key)
        fields |= {role: None for role in ("label", "weight", "offset", "group") if getattr(whole, role) not in names}
        fields |= {"labels": ()} if right_key or not {*whole.label_names} <= {*names} else {}
        fields |= {"time": None} if right_key or not (whole.time and whole.time.column in names) else {}
        slots |= {"groups": "groups"} if whole.group in names else {}
        return cls(dataclasses.replace(whole, **fields), slots)

    @classmethod
    def of_log(cls, whole: Columns) -> "ColumnPart":
        return cls.of(whole, set(whole.names) - whole.added_names)

    @classmethod
    def of_side(cls, whole: Columns, join: Join) -> "ColumnPart":
        return cls.of(whole, join.columns, join.right_key)

    def placed(self, values: pl.DataFrame) -> pl.DataFrame:
        """Returns the values in their slots, with types that do not depend on them."""
        return values.rename(self.slots).cast(_WIDE)  # type: ignore[arg-type]
