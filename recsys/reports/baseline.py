"""Which row the key `baseline` means."""

import re
from collections.abc import Sequence

from recsys.errors import RecsysError, did_you_mean
from recsys.reports.groups import FINGERPRINT, REVISION, Traits
from recsys.reports.labels import MODEL, RowLabel, describe, heading_of, label_of, written
from recsys.reports.text import listed

# Hydra takes a second `=` only in quotes, and a colon as it is.
_SETTING = re.compile(r"([^=:]+)[=:](.*)")


def find_baseline(terms: Sequence[str], rows: Sequence[Traits], labels: Sequence[RowLabel]) -> int:
    """Returns the index of the one row that fits every term."""
    fitting = sorted(set.intersection(*(_fitting(term, rows, labels) for term in terms)))
    if len(fitting) == 1:
        return fitting[0]
    choices = listed((f"{row + 1} ({describe(labels, row)})" for row in fitting or range(len(rows))), 12)
    problem = f"fits {len(fitting)} rows" if fitting else "fits no row with a finished run"
    remedy = f"give the number, name or settings (as KEY:VALUE) of one of {choices}"
    raise RecsysError(f"baseline: {', '.join(terms)} {problem}; {remedy}")


def _fitting(term: str, rows: Sequence[Traits], labels: Sequence[RowLabel]) -> set[int]:
    every = range(len(rows))
    if named := {row for row in every if term in (rows[row].get("name"), describe(labels, row))}:
        return named
    if not (setting := _SETTING.fullmatch(term)):
        numbered = {row for row in every if term == str(row + 1)}
        return numbered or {row for row in every if term == labels[0].texts[row]}
    keys = {spelling: key for row in rows for key in row for spelling in (key, heading_of(key))}
    name, wanted = setting[1].strip(), setting[2].strip()
    if name not in keys:
        raise RecsysError(f"baseline: rows are not told apart by a key {name}" + did_you_mean(name, keys))
    label = label_of(keys[name], rows)
    exact = {row for row in every if label.key in rows[row] and _is(label.key, label.values[row], wanted)}
    return exact or {row for row in every if label.texts[row] == wanted}


def _is(key: str, value: object, wanted: str) -> bool:
    if key in (FINGERPRINT, REVISION):
        return str(value).startswith(wanted)
    if isinstance(value, int | float) and not isinstance(value, bool):
        try:
            return float(wanted) == value
        except ValueError:
            return False
    if key == MODEL and written(key, value) == value:  # the user's class, also by the name of its module or its own
        return wanted in (value, *re.split("[.:]", str(value)))
    if isinstance(value, str):
        return wanted in (value, written(key, value))
    return written(key, value).replace('"', "").lower() == re.sub(r"[\s\"']", "", wanted).lower()
