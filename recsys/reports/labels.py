"""The few settings that tell rows apart, and how their values are written."""

import collections
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recsys.config.model import option_of
from recsys.reports.groups import FINGERPRINT, REVISION, Traits, canonical
from recsys.reports.text import shortened

NOTHING = "\N{EN DASH}"
MODEL = "model._target_"
_ABSENT = "\0absent"
_LONGEST_VALUE = 40
_MOST_MAIN_LABELS = 4


@dataclass(frozen=True)
class RowLabel:
    """A setting that tells the report's rows apart, with each row's value and how that is written."""

    key: str
    values: list[Any]  # None also where a row has no such key
    texts: list[str]

    @property
    def heading(self) -> str:
        return heading_of(self.key)


def heading_of(key: str) -> str:
    """Spells a key as on the command line, where `optimizer=adam` sets `optimizer.kind`."""
    return key.removesuffix(".kind").removesuffix("._target_")


def label_of(key: str, rows: Sequence[Traits]) -> RowLabel:
    """Writes a key's values as briefly as keeps different ones different."""
    values = [row.get(key) for row in rows]
    exact = [written(key, value) for value in values]
    for digits in range(3, 18):
        texts = [shortened(written(key, value, digits), _LONGEST_VALUE) for value in values]
        if len(set(texts)) == len(set(exact)):
            break
    else:
        texts = exact
    return RowLabel(key, values, [text if key in row else NOTHING for text, row in zip(texts, rows, strict=True)])


def written(key: str, value: Any, digits: int | None = None) -> str:
    """Formats a value. With `digits`, what a search drew is rounded and a hash is cut; what was typed stays."""
    if key == MODEL:
        return option_of(value) or str(value)
    if key == "name" and value is None:
        return "unnamed"
    if isinstance(value, str):
        is_hash = digits and key in (FINGERPRINT, REVISION)
        head, dash, marks = value.partition("-")
        return head[: (digits or 0) + 4] + dash + marks if is_hash else value
    if isinstance(value, float) and digits:
        return f"{value:g}" if float(f"{value:g}") == value else f"{value:.{digits}g}"
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def varying_keys(rows: Sequence[Traits]) -> list[str]:
    """Returns the name, then each group's choice and its keys, then the data and the code."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    sections = list(dict.fromkeys(["name", "model", *(key.partition(".")[0] for key in keys)]))

    def place(key: str) -> tuple[bool, int, bool]:
        return key in (FINGERPRINT, REVISION), sections.index(key.partition(".")[0]), heading_of(key) == key

    return [key for key in sorted(keys, key=place) if not _is_constant(key, rows)]


def labels_of(rows: Sequence[Traits]) -> list[RowLabel]:
    """Different rows get different labels. A lone row is called by its name, or else by its model."""
    keys: list[str] = []
    for key in varying_keys(rows):
        if not _follows(key, rows, keys):
            keys.append(key)
    return [label_of(key, rows) for key in keys or ["name" if rows[0].get("name") else MODEL]]


def main_labels(labels: Sequence[RowLabel]) -> list[RowLabel]:
    """Returns the few that tell most, as among unrelated runs: the name, and those with the most values."""
    telling = sorted(labels, key=lambda label: (label.key != "name", -len(set(label.texts))))[:_MOST_MAIN_LABELS]
    return [label for label in labels if label in telling]


def describe(labels: Sequence[RowLabel], row: int) -> str:
    """Returns a row's settings, such as `dcnv2_frappe, optimizer.lr=0.01`."""
    return ", ".join(
        label.texts[row] if label.key == "name" else f"{label.heading}={label.texts[row]}"
        for label in labels
        if label.texts[row] != NOTHING
    )


def _follows(key: str, rows: Sequence[Traits], chosen: list[str]) -> bool:
    """Whether the key's values follow from the experiment or from a group's choice, so that it needs no column.

    Not any key that happens to determine it will do, since in a search each drawn number determines all others.
    """
    if key in ("name", REVISION):
        return False
    if key == FINGERPRINT:
        leaders = [one for one in chosen if one.startswith("data.")]
    else:
        section = key.partition(".")[0]
        choices = (MODEL,) if section == "model" else (f"{section}.kind", f"{section.removeprefix('embedding_')}.kind")
        leaders = [one for one in ("name", *choices) if one != key]
    families = collections.defaultdict(list)
    for row in rows:
        families[canonical([row.get(leader) for leader in leaders])].append(row)
    return all(_is_constant(key, family) or _copies_dense(key, family) for family in families.values())


def _is_constant(key: str, rows: Sequence[Traits]) -> bool:
    return len({canonical(row.get(key, _ABSENT)) for row in rows}) == 1


def _copies_dense(key: str, rows: Sequence[Traits]) -> bool:
    dense = key.removeprefix("embedding_")
    return dense != key and all(row.get(key, _ABSENT) == row.get(dense, _ABSENT) for row in rows)
