"""Times in the forms that people save, the features taken from them, partitions, and the split by time."""

import datetime
import random
import zoneinfo
from pathlib import Path

import polars as pl
import pytest

from recsys import RecsysError
from recsys.data.columns import Clock
from recsys.data.reading.times import calendar, parse_times
from tests.events.logs import START, as_keys, keys_by_number, made_up, prepared, write_csv

KEYS = [
    "data=table",
    "data.path=log",
    "data.label=click",
    "data.time=time",
    "data.dense=[number]",
    "data.categorical=[user]",
]
BERLIN = zoneinfo.ZoneInfo("Europe/Berlin")
FORMS = {
    "seconds": (lambda at: f"{at.timestamp():.0f}", None),
    "float seconds": (lambda at: f"{at.timestamp():.3f}", None),
    "milliseconds": (lambda at: f"{at.timestamp() * 1e3:.0f}", None),
    "float milliseconds": (lambda at: f"{at.timestamp() * 1e3:.12e}", None),
    "microseconds": (lambda at: f"{at.timestamp():.0f}000000", None),
    "nanoseconds": (lambda at: f"{at.timestamp():.0f}000000000", None),
    "ISO": (lambda at: at.isoformat(), None),
    "UTC": (lambda at: f"{at.astimezone(datetime.UTC):%Y-%m-%dT%H:%M:%S.000Z}", None),
    "BigQuery": (lambda at: f"{at.astimezone(datetime.UTC):%F %T} UTC", None),
    "New York": (lambda at: f"{at.astimezone(zoneinfo.ZoneInfo('America/New_York')):%F %T%z}", None),
    "local": (lambda at: f"{at:%F %T}", None),
    "slashes": (lambda at: f"{at.year}/{at.month}/{at.day} {at.hour}:{at:%M:%S}", None),
    "day first": (lambda at: f"{at:%d.%m.%Y %H:%M:%S.%f}", "%d.%m.%Y %H:%M:%S.%f"),
    "Apache": (lambda at: f"{at:%d/%b/%Y:%H:%M:%S %z}", "%d/%b/%Y:%H:%M:%S %z"),
    "twelve hours": (lambda at: f"{at:%m/%d/%y %I:%M:%S %p}", "%m/%d/%y %I:%M:%S %p"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_time_and_features(form):
    generator, (write, codes) = random.Random(0), FORMS[form]
    moments = [datetime.datetime.fromtimestamp(generator.randrange(10**9, 2 * 10**9), BERLIN) for _ in range(300)]
    moments, clock = [at for at in moments if not at.fold], Clock("time", "Europe/Berlin", codes)
    times = parse_times(pl.Series([write(at) for at in moments]), clock)
    assert times.to_list() == [int(at.timestamp()) * 10**9 for at in moments]
    assert calendar(times, clock, "hour").to_list() == [at.hour for at in moments]
    assert calendar(times, clock, "weekday").to_list() == [at.weekday() for at in moments]


@pytest.mark.parametrize(
    ("text", "codes", "utc"),
    [
        ("1700000000.123456789", None, "2023-11-14T22:13:20.123456789"),
        ("-86400.5", None, "1969-12-30T23:59:59.500"),
        ("2023-10-29 02:30", None, "2023-10-29T00:30:00"),  # the clocks showed it twice
        ("2023-03-26 02:30", None, "2023-03-26T01:30:00"),  # and this never
        ("2023-06-01", None, "2023-05-31T22:00:00"),
        ("14102107", "%y%m%d%H", "2014-10-21T05:00:00"),
        ("20230601.0", "%Y%m%d", "2023-05-31T22:00:00"),
        ("20230601", "%s", "1970-08-23T03:36:41"),
        *(
            (text, None, None)
            for text in ("1.7E+12", "2023-02-30", "9999-12-31", "20230601123000", "01/02/2023", "nan")
        ),
    ],
)
def test_odd_times(text, codes, utc):
    wanted = pl.Series([utc], dtype=pl.String).str.to_datetime("%FT%T%.f", time_unit="ns").cast(pl.Int64)
    assert parse_times(pl.Series([text]), Clock("time", "Europe/Berlin", codes)).item() == wanted.item()


def test_timestamp_columns_and_text_give_the_same_rows():
    log = pl.DataFrame(
        [
            {"click": one["click"], "time": one["time"], "user": one["user"], "number": one["number"]}
            for one in made_up()[0]
        ]
    )
    stamps = pl.from_epoch(log["time"]).dt.replace_time_zone("UTC")
    local = stamps.dt.convert_time_zone("Asia/Tokyo")
    forms, fingerprints = [log["time"], log["time"] * 1e9, stamps, local, local.dt.replace_time_zone(None)], set()
    for times in forms:
        log.with_columns(time=times).write_parquet("log")
        keys = ["data.time_zone=Asia/Tokyo", "data.time_features=[hour,weekday]", "data.split=time"]
        fingerprints.add(prepared(*KEYS, *keys)[0].fingerprint)
    assert len(fingerprints) == 1


@pytest.mark.parametrize("seed", range(5))
def test_equal_times_never_straddle_a_split(seed):
    write_csv("log", log := made_up(seed, rows=120)[0])
    rows = keys_by_number(prepared(*KEYS, "data.split=time", "data.valid_fraction=0.2")[0])
    times = {
        split: [row["time"] for row in log if rows[row["number"]]["split"] == split]
        for split in ("train", "valid", "test")
    }
    assert max(times["train"]) < min(times["valid"]) <= max(times["valid"]) < min(times["test"])
    assert [len(own) for own in times.values()] == pytest.approx([84, 24, 12], abs=7)


@pytest.mark.parametrize(
    ("keys", "counts"),
    [
        ("data.valid_from=2023-11-20 data.test_from=2023-11-22", [122, 48, 70]),
        ("data.valid_from=2023-11-20 data.test_from=2023-11-22 data.time_zone=Asia/Shanghai", [114, 48, 78]),
        (f"data.valid_from={START + 3600 * 200}", [200, 40]),
        ("data.test_from='2023-11-22 12:00'", [158, 24, 58]),
    ],
)
def test_a_split_by_dates(keys, counts):
    write_csv(
        "log", [{"click": i % 2, "time": START + 3600 * i, "user": "a", "number": i} for i in reversed(range(240))]
    )
    data, _ = prepared(*KEYS, *(keys.split() if "'" not in keys else [keys]))
    assert [dataset.rows for dataset in data.datasets.values()] == counts


def write_partitions():
    for number, (day, site) in enumerate(
        (day, site) for day in range(22, 27) for site in ("a%2Fb", "__HIVE_DEFAULT_PARTITION__")
    ):
        write_csv(
            f"log/date=2022-04-{day}/site={site}/part.csv", [{"click": number % 2, "user": "u", "number": number}]
        )


def test_a_partition_is_a_column_wherever_a_key_names_it():
    write_partitions()
    Path("sites.csv").write_text("site,city\na/b,Oslo\n")
    keys = "data.time=date data.valid_from=2022-04-26 +data.join.sites={path:sites.csv,key:site} "
    keys += "data.categorical=[site,city]"
    rows = keys_by_number(prepared(*KEYS, *keys.split())[0])
    assert [rows[number]["split"] for number in (7, 8)] == ["train", "valid"]
    wanted = as_keys(
        dict.fromkeys(("item", "kind", "tags", "seen", "kinds", "liked"), "") | {"user": "a/b", "city": "Oslo"}
    )
    assert [(rows[i]["site"], rows[i]["city"]) for i in (0, 1)] == [(wanted["user"], wanted["city"]), ([0], [0])]


@pytest.mark.parametrize(
    ("keys", "features"), [([], ["user"]), (["+data.features.site.min_count=1"], ["user", "site"])]
)
def test_inference_leaves_partitions_out(keys, features):
    write_partitions()
    data, said = prepared(*KEYS[:3], "data.dense=[number]", *keys)
    assert list(data.schema.bag_lengths) == features
    assert any("date is read only where a key names it" in text for text in said)


@pytest.mark.parametrize(
    ("folder", "side", "keys", "message"),
    [
        ("hour=13", "city", "data.time_features=hour", "makes the feature hour, but .* has such a column"),
        ("all", "month", "data.time_features=month", "has a column month, and so has data.time_features"),
        ("city=Oslo", "city", "data.categorical=city", "has a column city, and so has log"),
    ],
)
def test_a_name_with_two_meanings_is_refused(folder, side, keys, message):
    write_csv(f"log/{folder}/part.csv", made_up()[0])
    Path("users.csv").write_text(f"user,{side}\nu1,3\n")
    with pytest.raises(RecsysError, match=message):
        prepared(*KEYS, "+data.join.users={path:users.csv,key:user}", keys)


@pytest.mark.parametrize(("path", "rows"), [("log/date=*", 10), ("[log/date=2022-04-22, log/date=2022-04-23]", 4)])
def test_a_partitions_path_needs_no_quotes(path, rows):
    write_partitions()
    data, _ = prepared(*KEYS[:3], f"data.path={path}", "data.valid_fraction=0.3", "data.categorical=[user]")
    assert sum(dataset.rows for dataset in data.datasets.values()) == rows


def test_the_hour_of_a_date_is_pointed_out():
    write_partitions()
    assert any("dates alone" in text for text in prepared(*KEYS, "data.time=date", "data.time_features=hour")[1])


def test_a_time_without_a_split_by_it_is_pointed_out():
    write_csv("log", made_up()[0])
    assert any("data.split=time holds out the latest" in text for text in prepared(*KEYS)[1])


@pytest.mark.parametrize(
    ("times", "keys", "message"),
    [
        (["", START], "", "line 2: time is missing"),
        (["31/01/2024"], "", "line 2: time is '31/01/2024', expected .* set data.time_format"),
        (["31/01/2024"], "data.time_format=%m/%d/%Y", "expected a time as data.time_format=%m/%d/%Y has it"),
        ([20240131, 20240201], "data.time_features=weekday", "look like dates in digits; set .*%Y%m%d'"),
        ([14102100], "data.time_features=hour", "look like dates in digits; set .*%y%m%d%H'"),
        ([45304.25, 45305], "data.time_features=hour", "look like a spreadsheet's count of days"),
        ([START], "data.time_format=%F%Z", "cannot take %Z"),
        ([START], "data.split=time", "leaves no .* rows, since too many share a time"),
        (
            [START, START + 9],
            "data.valid_from=2030-01-01",
            "data.valid_from leaves no valid rows; .* from 2023-11-14 22:13:20",
        ),
        ([START], "data.valid_from=yesterday", "data.valid_from must be a date or a time"),
        ([START], "data.valid_from=2024-02-01 data.test_from=2024-01-01", "must be before data.test_from"),
        ([START], "data.valid_from=2024-02-01 data.split=random", "splits the rows by time, so set data.split=null"),
        ([START], "data.time_zone=Asia/Shangai", "did you mean Asia/Shanghai"),
        ([START], "data.time=null data.split=time", "data.split=time needs data.time"),
        ([START], "data.time=when", "has no column named when"),
    ],
)
def test_a_time_that_cannot_be_used_is_refused_with_its_cause(times, keys, message):
    write_csv("log", [{"click": i % 2, "time": times[i % len(times)], "user": "a", "number": i} for i in range(20)])
    with pytest.raises(RecsysError, match=message):
        prepared(*KEYS, *keys.split())
