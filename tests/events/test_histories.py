"""Joins and histories against a plain reference, and what may never change a row."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from recsys import RecsysError
from recsys.commands.train import train
from recsys.composition import compose
from recsys.data.events import joins
from recsys.data.events.engine import Engine
from recsys.data.preparing import assembling, pieces
from tests.events.logs import BASE, KEYS, as_keys, expected, keys_by_number, made_up, prepared, write, write_csv


def features(*overrides):
    rows = keys_by_number(prepared(*KEYS, *overrides)[0])
    return {number: {name: own for name, own in row.items() if name != "split"} for number, row in rows.items()}


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_as_a_plain_reference_makes_them(seed, monkeypatch):
    monkeypatch.setattr(joins, "frame_rows", lambda _: 37)
    monkeypatch.setattr(Engine.frames, "__defaults__", (53,))
    monkeypatch.setattr(pieces, "GROUP_BYTES", 3000)
    write(*(tables := made_up(seed, rows=600)), files=1 + seed)
    split = ["data.split=time", "data.split=random", "data.split=last", "data.split=time"][seed]
    assert features(split) == {row["number"]: as_keys(row) for row in expected(*tables)}


@pytest.mark.parametrize("seed", range(3))
def test_no_later_or_simultaneous_event_changes_a_row(seed):
    log, items, users = made_up(seed, rows=600)
    write(log, items, users)
    before, generator = features(), random.Random(seed)
    now = sorted(row["time"] for row in log)[400]
    kept = next(row["number"] for row in log if row["time"] == now)
    for row in (row for row in log if row["time"] >= now and row["number"] != kept):
        row |= {"click": 1 - row["click"], "item": generator.randrange(1, 25), "user": log[kept]["user"]}
    write(log, items, users)
    after = features()
    unchanged = [row["number"] for row in log if row["time"] < now] + [kept]
    assert [after[number] for number in unchanged] == [before[number] for number in unchanged]
    assert after != before


def test_the_order_of_files_and_rows_changes_nothing():
    tables, fingerprints = made_up(), set()
    for files in (1, 2, 5):
        write(*(random.Random(files).sample(rows, len(rows)) for rows in tables), files=files)
        fingerprints.add(prepared(*KEYS)[0].fingerprint)
    assert len(fingerprints) == 1
    tables[1][4]["kind"] = "other"
    write(*tables)
    assert prepared(*KEYS)[0].fingerprint not in fingerprints


def test_a_file_that_serves_two_splits_has_its_events_once():
    write(*(tables := made_up()))
    assert features("data.split=null", "data.valid_path=log") == {
        row["number"]: as_keys(row) for row in expected(*tables)
    }


def test_held_out_files_see_the_events_of_all():
    log, items, users = made_up(rows=600)
    write(log[:500], items, users)
    write_csv("valid.csv", log[500:])
    found = features("data.split=null", "data.valid_path=valid.csv")
    assert found == {row["number"]: as_keys(row) for row in expected(log, items, users)}


def test_a_history_is_stored_once_however_long_it_is():
    write(*made_up(users=2))
    sizes = []
    for length in (2, 200):
        data, _ = prepared(*BASE, f"+data.histories.seen={{of:item,by:user,keep_last:{length}}}")
        sizes.append(sum(path.stat().st_size for path in data.folder.glob("*/*.bin")))
    assert sizes[0] == sizes[1]


def test_where_takes_a_task_and_by_several_columns():
    write(*(tables := made_up()))
    history = "+data.histories.late={of:item,by:[user,kind],where:late,keep_last:300}"
    keys = [*(one for one in BASE if "number" not in one), "data.label=null", "+tasks.late={label:number,at_least:150}"]
    data, _ = prepared(*keys, history)
    rows = expected(*tables)
    counts = [
        sum(one["number"] >= 150 and one["time"] < row["time"] for one in rows if (one["user"], one["kind"]) == own)
        for row in rows
        if "" not in (own := (row["user"], row["kind"]))
    ]
    stored = sum(dataset.count_bag_values(np.arange(dataset.rows)) for dataset in data.datasets.values())
    assert stored == sum(counts) > 0


def test_inference_leaves_out_the_time_and_the_column_that_marks_events():
    log, items, users = made_up()
    write([row | {"liked": row["number"] % 2} for row in log], items, users)
    keys = [one for one in BASE if "categorical" not in one]
    data, _ = prepared(*keys, "+data.histories.seen={of:item,by:user,where:liked}")
    assert [one.name for one in data.schema.features] == ["user", "item", "kind", "tags", "city", "seen"]
    assert data.schema.dense_features == 1


def test_the_share_of_rows_with_a_history_is_told_and_it_may_be_listed_as_a_feature():
    write(*(tables := made_up()))
    having = sum(bool(row["liked"]) for row in expected(*tables))
    data, said = prepared(*KEYS, "data.categorical=[user,item,kind,tags,city,seen]")
    assert any(text.startswith("data.histories.liked") and text.endswith(f"({having} of 300)") for text in said)
    assert data.fingerprint == prepared(*KEYS)[0].fingerprint
    _, said = prepared(*BASE, "+data.histories.none={of:item,by:time}")
    assert any(text.startswith("warning: data.histories.none: 0% of the rows") for text in said)


def test_preparing_goes_on_where_it_was_stopped(monkeypatch):
    write(*made_up())
    whole = prepared(*KEYS)[0].fingerprint
    shutil.rmtree("outputs")

    def full_disk(*_):
        raise OSError("no space left")

    with monkeypatch.context() as patch:
        patch.setattr(assembling.histories, "find_spans", full_disk)
        with pytest.raises(RecsysError, match=r"no space left\. What is finished is kept"):
            prepared(*KEYS)
    monkeypatch.setattr(assembling.joins, "joined", full_disk)
    data, said = prepared(*KEYS)
    assert data.fingerprint == whole
    assert "Joining: 1 of 1 shards are done already" in said


@pytest.mark.parametrize("model", ["din", "dcnv2"])
def test_a_label_that_is_noise_cannot_be_learnt_from_any_history(model):
    """A history that held the row's own event, or one of its time, would give the label away."""
    log, items, users = made_up(rows=6000, users=100)
    write([*log, *(row | {"number": -1} for row in log)], items, users)
    histories = [f"+data.histories.{of}s={{of:{of},by:user,where:click,keep_last:2}}" for of in ("item", "kind")]
    keys = [one for one in BASE if "number" not in one] + [
        f"model={model}",
        "model.top_hidden=[16]",
        "optimizer.lr=0.02",
    ]
    result = train(
        compose([*keys, *histories, "trainer.epochs=3", "trainer.global_batch_size=256", "data.test_fraction=0.3"])
    )
    assert result["test"]["auc"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            "+data.histories.h={of:click,by:user}",
            "data.histories.h.of must name a categorical feature, and click is a label",
        ),
        ("+data.histories.h={of:number,by:user}", "and number is dense"),
        ("+data.histories.h={of:itme,by:user}", "has no column named itme; did you mean"),
        ("+data.histories.h={of:item,by:tags}", "tags is a bag, so it cannot be"),
        ("+data.histories.h={of:item,by:user,where:number}", "number is '.*', expected 0 or 1, since the `where`"),
        ("+data.histories.user={of:item,by:user}", "data.histories makes the feature user, but .* has such a column"),
        ("+data.histories.city={of:item,by:user}", "has a column city, and so has data.histories"),
        ("+data.histories.h={of:item}", "data.histories.h.by is not set"),
        ("+data.histories.h={of:item,by:user,keep:3}", "did you mean data.histories.h.keep_last"),
        ("+data.histories.h={of:item,by:user} +data.features.h.min_count=2", "takes its encoding and table from item"),
        ("+data.histories.h={of:item,by:user} data.time=null data.split=null", "data.histories needs data.time"),
        ("data.histories.h.of=item", r"write \+data.histories.h"),
    ],
)
def test_a_history_that_cannot_be_made_is_refused_by_name(keys, message):
    write(*made_up(rows=40))
    with pytest.raises(RecsysError, match=message):
        prepared(*BASE, *keys.split())
    assert not list(Path().glob("outputs/cache/*/"))
