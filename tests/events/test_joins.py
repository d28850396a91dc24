"""Side tables as people have them."""

from pathlib import Path

import polars as pl
import pytest

from recsys import RecsysError
from tests.events.logs import keys_by_number, prepared

LOG = "click,user,day,number\n" + "".join(f"{i % 2},{15 + i % 4},{i % 2},{i}\n" for i in range(40))
USERS = "user,city\n15,Oslo\n16,Rome\n17,Oslo\n"
KEYS = ["data=table", "data.path=log.csv", "data.label=click", "data.dense=[number]"]


def cities(text, join="key:user", *more, name="users.csv"):
    Path("log.csv").write_text(LOG)
    if text:
        Path(name).write_text(text)
    data, said = prepared(*KEYS, f"+data.join.users={{path:{name},{join}}}", *more)
    return [row["city"] for _, row in sorted(keys_by_number(data).items())], said


def test_every_row_stays_and_the_share_with_a_match_is_told():
    found, said = cities(USERS)
    assert len(found) == 40
    assert found[0] == found[2] != found[1]
    assert found[3] == [0]
    assert "data.join.users: 75% of the rows have a match (30 of 40)" in said


@pytest.mark.parametrize(
    ("text", "join"),
    [
        ("user,city\n15.0,Oslo\n16.0,Rome\n17.0,Oslo\n,Bern\n,Graz\n", "key:user"),
        (USERS + "16,Rome\n", "key:user"),
        ("\ufeffUser;city\r\n15,0;Oslo\r\n 16 ;Rome\r\n17;Oslo\r\n", "key:user"),
        (",id,city\n0,15,Oslo\n1,16,Rome\n2,17,Oslo\n", "key:user,right_key:id"),
        ("15::Oslo\n16::Rome\n17::Oslo\n", "key:user,header:[user,city]"),
        ("user,number,city\n15,1,Oslo\n16,2,Rome\n17,3,Oslo\n", "key:user,columns:city"),
        ("user,day,city\n15,0,Oslo\n15,1,Bern\n16,1,Rome\n17,0,Oslo\n18,0,Graz\n", "key:[user,day]"),
    ],
)
def test_a_side_table_saved_another_way_gives_the_same_rows(text, join):
    assert cities(text, join)[0] == cities(USERS)[0]


@pytest.mark.parametrize("kind", [pl.Float64, pl.Int16, pl.String, pl.Decimal(6, 2)])
def test_a_key_matches_whatever_its_type_in_parquet(kind):
    pl.read_csv(USERS.encode()).cast({"user": kind}).write_parquet("users.parquet")
    assert cities(None, name="users.parquet")[0] == cities(USERS)[0]


def test_a_join_may_take_its_key_from_an_earlier_one():
    Path("cities.csv").write_text("city,country\nOslo,NO\n")
    Path("log.csv").write_text(LOG)
    Path("users.csv").write_text(USERS)
    joins = ["+data.join.users={path:users.csv,key:user}", "+data.join.cities={path:cities.csv,key:city}"]
    rows = keys_by_number(prepared(*KEYS, *joins, "data.categorical=[country]")[0])
    assert [rows[number]["country"] != [0] for number in range(4)] == [True, False, True, False]
    with pytest.raises(RecsysError, match=r"data\.join\.cities\.key: city comes from users; list that first"):
        prepared(*KEYS, *reversed(joins))


def test_a_side_tables_partition_is_a_column_where_a_key_names_it():
    for city, users in {"Oslo": "15\n17", "Rome": "16"}.items():
        Path(f"users/city={city}").mkdir(parents=True)
        Path(f"users/city={city}/part.csv").write_text(f"user\n{users}\n")
    assert cities(None, "key:user", "data.categorical=[city]", name="users")[0] == cities(USERS)[0]


def test_a_changed_side_table_is_prepared_again():
    assert cities(USERS)[0] != cities(USERS.replace("17,Oslo", "17,Bern"))[0]


@pytest.mark.parametrize(
    ("text", "join", "message"),
    [
        (USERS + "16.0,Bern\n", "key:user", "users.csv has a duplicate key: different rows have user '16'"),
        ("user,day,city\n15,3,Oslo\n", "key:user", r"has a column day, and so has log\.csv; .*users\.columns"),
        ("user,click,city\n15,1,Oslo\n", "key:user", "has a column click, and so has log.csv"),
        (
            "user,city\n015,Oslo\n",
            "key:user",
            "no row has a match; log.csv has user '15', and users.csv has user '015'",
        ),
        ("id,city\n15,Oslo\n", "key:user", r"no column named user.*set data\.join\.users\.right_key"),
        (USERS, "key:city,right_key:user", "data.join.users.key: city comes from users"),
        (USERS, "key:user,columns:cty", "no column named cty; did you mean city"),
        (USERS, "key:[user,day],right_key:user", "right_key needs one column for each"),
        ("user,city\n", "key:user", "users.csv holds no rows"),
        ("user,city\n15,Oslo,more\n16,Rome\n", "key:user", "users.csv, line 2: 3 fields, expected 2"),
        ("user,city\n1.23457E+17,Oslo\n", "key:user", "line 2: user is '1.23457E.17', which looks like a long id"),
        (None, "key:user", "data.join.users.path: users.csv does not exist"),
    ],
)
def test_a_join_that_cannot_be_right_is_refused_with_its_cause(text, join, message):
    with pytest.raises(RecsysError, match=message):
        cities(text, join)


def test_names_and_paths_stay_text():
    name = "a'; DROP TABLE log; --"
    Path("k=v [1]").mkdir()
    Path("log.csv").write_text(LOG)
    Path("users.csv").write_text(USERS.replace("city", name))
    data, _ = prepared(*KEYS, "+data.join.users={path:users.csv,key:user}", "data.cache_dir='k=v [1]'")
    assert name in data.schema.bag_lengths
