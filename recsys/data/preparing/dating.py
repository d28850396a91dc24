"""Which day a log's rows are of, and how far back the events that are stored with them reach."""

from collections.abc import Mapping

from recsys.config.sources import Table
from recsys.data.columns import Columns
from recsys.data.day import Day
from recsys.data.preparing.assembling import ParsedFiles
from recsys.data.reading.times import written

_HOUR = 3600 * 10**9


def day_of(log: Mapping[str, ParsedFiles], columns: Columns, settings: Table | None) -> Day:
    """A date in the files' paths names the day. Failing that, the times do."""
    source, others = log["train"], [file.path for split in log if split != "train" for file in log[split].files]
    day = Day.of_files([file.path for file in source.files])
    day = day.model_copy(update={"held_out": Day.of_files(others).digests})
    times = [time for piece in source.pieces for time in piece.times or ()]
    if not (times and settings and columns.time):
        return day
    first, last = min(times), max(times)
    start, middle, end = (written(time, columns.time) for time in (first, (first + last) // 2, last))
    dates = (start[:10], end[:10]) if last - first > 36 * _HOUR else (middle[:10],) * 2
    complete_from = max(last - round(settings.max_lateness_hours * _HOUR), -(2**63) + 1)
    more = {"times": (first, last), "span": f"{start} to {end}", "complete_from": complete_from}
    return day.model_copy(update=more | {"dates": day.dates or dates})
