"""Vocabularies and histories over several days, against what plain Python makes of all of them."""

import collections
import random
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.data.encoding import Encoding
from recsys.data.preparing import merging
from recsys.data.vocabulary import Vocabulary
from recsys.runs.opening import open_run_data
from tests.continuing.days import ALL_ROWS, continued, first, write_day
from tests.events import logs
from tests.toys import command, result_of


def key(text):
    return logs.as_keys(collections.defaultdict(str, user=text))["user"][0]


def users(run):
    return Vocabulary.read(Path(run), 0).in_row_order().tolist()


def test_a_vocabulary_only_grows():
    generator, vocabulary, order = np.random.default_rng(0), Vocabulary(), []
    for count in (0, 5, 0, 40, 1):
        new, earlier = np.setdiff1d(generator.integers(1, 200, count), order).astype(np.int64), vocabulary
        vocabulary, order = vocabulary.grown(new), [*order, *new.tolist()]
        expected = [0, *(2 + order.index(one) if one in order else 1 for one in range(1, 200))]
        assert vocabulary.rows_of(np.arange(200)).tolist() == expected
        assert vocabulary.as_it_was(earlier.size).in_row_order().tolist() == earlier.in_row_order().tolist()


def test_counts_carry_over_until_an_id_reaches_min_count_and_means_stay():
    counts, order = collections.Counter(), []
    for day in range(1, 5):
        path, generator = Path(write_day(day, 60)), random.Random(day)
        header, *rows = (line.split(",") for line in path.read_text().splitlines())
        for row, user in zip(rows, ["daily", *(f"u{generator.randrange(60)}" for _ in rows[1:])], strict=True):
            row[2] = user
            counts[key(user)] += 1
        Path(f"{day}.csv").write_text("".join(",".join(row) + "\n" for row in (header, *rows)))
        first("data.path=1.csv", "data.min_count=3", *ALL_ROWS) if day == 1 else continued(day, f"data.path={day}.csv")
        order += sorted(one for one, count in counts.items() if count >= 3 and one not in order)
        assert users(f"day{day}") == order
        assert (key("daily") in order) == (day >= 3)
    assert Encoding.read(Path("day4")).numbers == Encoding.read(Path("day1")).numbers


@pytest.mark.afresh
def test_a_grown_vocabulary_is_exported():
    first(*ALL_ROWS)
    continued(2)
    command("export", run_dir="day2", output="model")  # which compares its scores with those of `predict`
    assert Path("day2/encoding/vocabulary-0-rows.npy").exists()
    assert command("evaluate", run_dir="day2", input=write_day(2))["unseen"] == {"user": 0, "tags": 0}


def test_past_the_cap_a_warning_points_to_hash_tables(capsys, monkeypatch):
    first(*ALL_ROWS)
    monkeypatch.setattr(merging, "MOST_GROWN", most := len(users("day1")) + 2)
    continued(2)
    assert len(users("day2")) == most
    assert f"user has reached its cap of {most} ids" in (said := capsys.readouterr().err)
    assert "embedding.hash_tables=true" in said
    continued(3, f"data.max_vocabulary_size={most + 3}")
    assert len(users("day3")) == most + 3


def test_features_that_read_one_table_keep_one_vocabulary():
    first("model=dense_demo", *ALL_ROWS)
    result = continued(2)
    assert users("day2") == Vocabulary.read(Path("day2"), 1).in_row_order().tolist()
    assert users("day2")[: len(users("day1"))] == users("day1") != users("day2")
    expected = command("evaluate", run_dir="day1", input=write_day(2))
    assert result["before"]["logloss"] == pytest.approx(expected["logloss"])


def write_days(seed, lateness_seconds):
    """An event may land in the next day's file, as long as it is not older than the day's last by the lateness."""
    log, items, people = logs.made_up(seed, rows=600)
    logs.write(log, items, people)
    generator, days = random.Random(seed), [[], [], []]
    for row in log:
        late = row["time"] - logs.START + generator.choice([0, lateness_seconds])
        days[min(late // 30_000, 2)].append(row)
    for number, rows in enumerate(days, 1):
        logs.write_csv(f"{number}.csv", rows)
    return days, items, people


LOG = [*logs.KEYS, *ALL_ROWS, "data.standardize=false", "model=mlp", "trainer.max_steps=1", "data.max_lateness_hours=2"]


@pytest.mark.parametrize("seed", range(2))
def test_histories_carry_over_with_late_events_and_without_the_earlier_files(seed, capsys):
    days, items, people = write_days(seed, 7200)
    train_run(compose([*LOG, "data.path=1.csv", "run_dir=day1"]))
    for day, path in ((2, "2.csv"), (3, "3.csv"), (4, "3.csv")):
        for gone in {2: ["1.csv"], 3: ["2.csv", "users.csv"], 4: []}[day]:
            Path(gone).unlink()
        settings = compose([f"continue_from=day{day - 1}", f"data.path={path}", f"run_dir=day{day}"])
        found = logs.keys_by_number(open_run_data(settings, lambda _: None))
        so_far = [row for rows in days[:day] for row in rows]
        for row in logs.expected(so_far, items, people, days[min(day, 3) - 1]) if day < 4 else ():
            assert found[row["number"]] == logs.as_keys(row) | {"split": "train"}
        train_run(settings)
        said = capsys.readouterr().err
        assert ("came later than" in said, "was given already" in said, "is gone" in said) == (
            day > 3,
            day > 3,
            day > 2,
        )
    stored = [pl.read_parquet(f"day{day}/stored_events/last-0.parquet") for day in (3, 4)]
    assert stored[1].height <= stored[0].height
    assert stored[1].unique().height == stored[0].unique().height
    shutil.rmtree("outputs")
    shutil.rmtree("day3")
    assert train_run(settings) == result_of("day4")


def test_events_past_the_lateness_get_a_warning_and_a_side_table_may_be_newer(capsys):
    _, _, people = write_days(0, 5 * 3600)
    train_run(compose([*LOG, "data.path=1.csv", "run_dir=day1"]))
    logs.write_csv("newer.csv", [one | {"city": "moved"} for one in people])
    result = continued(2, "data.path=2.csv", "+data.join.users.path=newer.csv")
    assert "came later than the earlier run's data.max_lateness_hours allows" in capsys.readouterr().err
    assert result["before"]["unseen"]["city"] == 1


def test_one_stray_time_does_not_make_the_next_day_late(capsys):
    days, _, _ = write_days(0, 0)
    logs.write_csv("1.csv", [*days[0], days[0][0] | {"time": 2 * logs.START}])
    train_run(compose([*LOG, "data.path=1.csv", "run_dir=day1"]))
    continued(2, "data.path=2.csv")
    assert not re.search("came later|is older", capsys.readouterr().err)
