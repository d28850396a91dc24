"""Settings of what makes rows of a log of events: its times, its side tables and its histories."""

import zoneinfo
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from recsys.config.dialect import Delimiter, Paths, Quotes
from recsys.config.features import BagLength, Name, Names
from recsys.config.section import OneOrMore, Section, Text, mathematics
from recsys.errors import did_you_mean


def _zone(name: str) -> str:
    if name != "UTC" and name not in (zones := zoneinfo.available_timezones()):
        hint = did_you_mean(name, sorted(zones))
        hint = hint if len(hint) < 100 and not any(map(str.isdigit, name)) else ""
        raise ValueError(f"data.time_zone must be a name such as Asia/Shanghai, got {name!r}{hint}")
    return name


def _codes(text: str) -> str:
    if "%Z" in text:
        raise ValueError(
            "data.time_format cannot take %Z, since a name such as CST means several zones; write the name itself in "
            "the format, and set data.time_zone"
        )
    return text


TimeFormat = Annotated[Text, AfterValidator(_codes)]
TimeZone = Annotated[Text, AfterValidator(_zone)]
TimeFeature = Literal["hour", "weekday", "day", "month"]
TimeFeatures = Annotated[tuple[TimeFeature, ...], OneOrMore]
Key = Annotated[Names, Field(min_length=1)]


class JoinSettings(Section):
    """A left join: every row of the log stays, and one that matches nothing has missing values."""

    path: Annotated[Paths, mathematics("The side table: a file, glob or folder, or a list of them. It may move.")]
    key: Annotated[Key, mathematics("The column that rows are matched by, or several.")]
    right_key: Annotated[Key | None, mathematics("Their names in the side table; null: the same.")] = None
    columns: Annotated[Key | None, mathematics("The columns to take; null: all.")] = None
    header: Annotated[Key | None, mathematics("The names of all its columns, for text without a header.")] = None
    delimiter: Annotated[Delimiter | None, mathematics("Separates its fields; null: detected.")] = None
    decimal_comma: Annotated[bool | None, mathematics("Read 1,5 as 1.5; null: only between semicolons.")] = None
    quotes: Annotated[Quotes | None, mathematics("Whether its fields may be quoted; null: as `data.quotes`.")] = None


class HistorySettings(Section):
    """A history holds only events that are strictly earlier than its row."""

    of: Annotated[Name, mathematics("The feature whose earlier values it holds, and whose table it shares.")]
    by: Annotated[Key, mathematics("The column that says whose event a row is, or several.")]
    where: Annotated[Name | None, mathematics("A binary task or a 0/1 column, which marks the events to keep.")] = None
    keep_last: Annotated[BagLength, mathematics("How many of the latest events a row sees.")] = 50
