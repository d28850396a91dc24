"""Text to times, as nanoseconds since 1970, and what the calendar says of them."""

import re

import polars as pl

from recsys.data.columns import Clock
from recsys.errors import RecsysError

# The largest number that is read in each unit, which is in 2255, and the smallest, in 1973. Between two units lies a
# gap, so numbers that count from some other start cannot change their unit unnoticed.
UNITS = [(-9e9, 9e9, 10**9), (1e11, 9e12, 10**6), (1e14, 9e15, 10**3), (1e17, 9e18, 1)]
_NUMBER = r"^(?<whole>-?[0-9]+)(?<fraction>\.[0-9]*)?$"
# A spreadsheet's 1.65E+12 has lost the time of day. Other programs keep all digits, or write a small e.
_WITH_EXPONENT = r"^[1-9](\.[0-9]+)?(e\+?|E)[0-9]+$|^[1-9]\.[0-9]{9,}E\+[0-9]+$"
_ISO = (
    r"^(?<year>[0-9]{4})[-/](?<month>[0-9]{1,2})[-/](?<day>[0-9]{1,2})"
    r"(?:[Tt ](?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]{1,9})[0-9]*)?)?"
    r" ?(?<zone>[Zz]|UTC|GMT|(?<sign>[-+])(?<hours>[0-9]{2}):?(?<minutes>[0-9]{2})?)?)?$"
)
DATE_IN_DIGITS = r"^((19|20)[0-9]{2}|[0-9]{2})(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([0-9]{2}){0,3}(\.0)?$"
_TIME = pl.Datetime("ns")


def expectation(clock: Clock) -> str:
    if clock.format:
        return f"expected a time as data.time_format={clock.format} has it"
    return (
        "expected seconds to nanoseconds since 1970, or a time such as 2024-01-31 18:30:00; for other text set "
        "data.time_format, as in %d/%m/%Y %H:%M"
    )


def parse_times(text: pl.Series, clock: Clock) -> pl.Series:
    """Returns null for what is no time. ISO text is read under any format, since timestamp columns arrive as that."""
    text = pl.repeat(None, len(text), dtype=pl.String, eager=True) if text.dtype.is_nested() else text.cast(pl.String)
    times = _formatted(text, clock.format, clock.zone) if clock.format else _of_numbers(text)
    if times.null_count() > text.null_count():
        times = times.fill_null(_of_iso(text, clock.zone))
    return times


def parse_setting(text: str, clock: Clock, key: str) -> int:
    given = pl.Series([text.strip()])
    is_date = not clock.format and re.fullmatch(DATE_IN_DIGITS, text) and len(text) == 8
    time = parse_times(given, clock).fill_null(_of_numbers(given)).item()
    if time is None or is_date:
        raise RecsysError(f"{key} must be a date or a time, such as 2024-01-31 or '2024-01-31 18:30'; got {text!r}")
    return int(time)


def written(time: int, clock: Clock) -> str:
    return str(_local(pl.Series([time]), clock).dt.to_string("%F %T").item())


def calendar(times: pl.Series, clock: Clock, feature: str) -> pl.Series:
    """Monday is 0, as in Python and pandas."""
    values: pl.Series = getattr(_local(times, clock).dt, feature)()
    return values - 1 if feature == "weekday" else values


def _local(times: pl.Series, clock: Clock) -> pl.Series:
    return times.cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone(clock.zone)


def _of_numbers(text: pl.Series) -> pl.Series:
    whole, fraction = text.cast(pl.Int64, strict=False), pl.repeat(0.0, len(text), eager=True)
    if whole.null_count() > text.null_count():
        parts = text.str.extract_groups(_NUMBER).struct
        wide = text.cast(pl.Float64, strict=False).set(~text.str.contains(_WITH_EXPONENT).fill_null(False), None)
        whole = parts["whole"].cast(pl.Int64, strict=False).fill_null(wide.floor().cast(pl.Int64, strict=False))
        fraction = ("0" + parts["fraction"]).cast(pl.Float64, strict=False).fill_null(wide % 1).fill_null(0)
        fraction *= 1 - 2 * text.str.starts_with("-").cast(pl.Int8)
    unit = pl.select(pl.coalesce(pl.when(whole.is_between(low, high)).then(one) for low, high, one in UNITS))
    size = unit.to_series().cast(pl.Int64)
    return whole * size + (fraction * size).round().cast(pl.Int64)


def _of_iso(text: pl.Series, zone: str) -> pl.Series:
    parts = text.str.extract_groups(_ISO).struct.unnest()
    clock = (pl.col(name).fill_null("0") for name in ("hour", "minute", "second"))
    shown = parts.select(pl.concat_str("year", "month", "day", *clock, separator=" ")).to_series()
    shown = _in_range(shown.str.to_datetime("%Y %m %d %H %M %S", time_unit="us", strict=False))
    minutes = 60 * parts["hours"].cast(pl.Int64) + parts["minutes"].cast(pl.Int64).fill_null(0)
    ahead = (minutes * (parts["sign"] + "1").cast(pl.Int64)).fill_null(0) * 60 * 10**9
    times = (shown.cast(pl.Int64) - ahead).zip_with(parts["zone"].is_not_null(), _in_zone(shown, zone))
    return times + parts["fraction"].str.pad_end(9, "0").cast(pl.Int64).fill_null(0)


def _formatted(text: pl.Series, codes: str, zone: str) -> pl.Series:
    """Polars differs from Python's strptime in how it names a fraction, and in needing minutes beside hours."""
    ours, text = codes.replace(".%f", "%.f"), text.str.replace(r"^([0-9]+)\.0$", "$1")
    if re.search("%[HI]", codes) and "%M" not in codes:
        ours, text = f"{ours} %M", text + " 00"
    try:
        shown = _in_range(text.str.to_datetime(ours, time_unit="us", strict=False))
    except pl.exceptions.PolarsError as error:
        raise RecsysError(f"data.time_format={codes} cannot be used: {str(error).splitlines()[0]}") from None
    return shown.cast(pl.Int64) if re.search("%[:#]*z|%s", codes) else _in_zone(shown, zone)


def _in_range(shown: pl.Series) -> pl.Series:
    """Years such as 0001 and 9999 stand for no time, and nanoseconds cannot hold them."""
    microseconds = shown.cast(pl.Int64)
    return (microseconds.set((microseconds.abs() > 9e15).fill_null(False), None) * 1000).cast(_TIME)


def _in_zone(shown: pl.Series, zone: str) -> pl.Series:
    """A time that the clocks showed twice is the earlier one. One that they skipped is read as if they had not."""
    hour = 3600 * 10**9
    first, later = (
        (shown.cast(pl.Int64) + shift).cast(_TIME).dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for shift in (0, hour)
    )
    return first.fill_null(later).cast(pl.Int64)
