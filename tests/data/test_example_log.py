from pathlib import Path

import polars as pl
import pytest

from recsys import RecsysError
from tests.toys import command


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.gz")}


def test_a_seed_fixes_the_files_and_none_is_replaced():
    for output, seed in (("a", 0), ("b", 0), ("c", 1)):
        command("generate", output=output, events_per_day=100, seed=seed)
    with pytest.raises(RecsysError, match="output: a exists"):
        command("generate", output="a")
    with pytest.raises(RecsysError, match=r"users\.csv\.gz is a file, so it cannot hold a folder"):
        command("generate", output="a/users.csv.gz/feed")
    assert contents("a") == contents("b") != contents("c")


@pytest.mark.parametrize("events", [100, 1234])
def test_each_event_has_its_user_its_video_and_its_day(events):
    command("generate", output="feed", events_per_day=events)
    days = {path.parent.name[5:]: pl.read_csv(path) for path in Path("feed").glob("l*/date=*/*")}
    assert [len(rows) for rows in days.values()] == [events] * 9
    for day, rows in days.items():
        assert {str(date) for date in pl.from_epoch(rows["time_ms"], "ms").dt.date()} == {day}
        assert (rows["is_like"] <= rows["is_click"]).all()
        for name in ("user", "video"):
            assert set(rows[f"{name}_id"]) <= set(pl.read_csv(f"feed/{name}s.csv.gz")[f"{name}_id"])
