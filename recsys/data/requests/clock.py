"""The usual times of a request, and what the calendar says of them. data/reading/times.py reads all others."""

import datetime
import re
import zoneinfo
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.data.columns import Clock
from recsys.data.reading.times import UNITS
from recsys.data.requests.cells import Cells

_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC), datetime.timedelta(microseconds=1)
_ISO = re.compile(r"[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}(:[0-9]{2}){2}(\.[0-9]{1,6})?(Z|[-+][0-9]{2}:[0-9]{2})?")
_NUMBER = re.compile(r"([1-9][0-9]*)(\.[0-9]+)?")


def times_of(cells: Cells, clock: Clock) -> NDArray[np.int64] | None:
    """Returns nanoseconds since 1970."""
    found = [_time(cell, clock) for cell in cells] if not clock.format else [None]
    return None if None in found else np.array(found, np.int64)


def calendar_of(times: NDArray[np.int64], clock: Clock, feature: str) -> Cells:
    moments = (datetime.datetime.fromtimestamp(second, _zone(clock)) for second in (times // 10**9).tolist())
    return [moment.weekday() if feature == "weekday" else getattr(moment, feature) for moment in moments]


def _zone(clock: Clock) -> datetime.tzinfo:
    return datetime.UTC if clock.zone == "UTC" else zoneinfo.ZoneInfo(clock.zone)


def _time(cell: Any, clock: Clock) -> int | None:
    if type(cell) is int or (type(cell) is float and cell < 2**53) or type(cell) is str:
        if number := _NUMBER.fullmatch(text := str(cell)):
            unit = next((unit for low, high, unit in UNITS if low <= int(number[1]) <= high), None)
            return unit and int(number[1]) * unit + round(float(number[2] or 0) * unit)
        try:
            cell = datetime.datetime.fromisoformat(text) if _ISO.fullmatch(text) else None
        except ValueError:
            return None
    if not isinstance(cell, datetime.datetime) or not 1700 < cell.year < 2200:
        return None
    nanoseconds: int = getattr(cell, "nanosecond", 0)
    cell = datetime.datetime.combine(cell.date(), cell.timetz())  # pandas has other rules where the clocks change
    since = (cell if cell.tzinfo else cell.replace(tzinfo=_zone(clock), fold=0)) - _EPOCH
    return 1000 * int(since // _MICROSECOND) + nanoseconds
