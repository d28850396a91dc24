"""Ids that training never met are counted, and too many are warned of."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.data import unseen
from tests.toys import command

COMMON = "data=table data.label=click model=logistic trainer.max_steps=1 tracking.mlflow=false"


def rows(count=200, **columns):
    n = np.arange(count)
    codes = {
        "zip": [f"{i % 5:05d}" for i in n],
        "tags": ["a|b", "c"] * (count // 2),
        "device": [f"d{i // 2}" for i in n],
    }
    return pd.DataFrame({"click": n % 2} | codes | columns)


def train(frame, *overrides, name="run"):
    frame.to_csv(f"{name}.csv", index=False)
    train_run(compose([*COMMON.split(), f"data.path={name}.csv", f"run_dir={name}", *overrides]))


def scored(frame, capsys, run_dir="run"):
    """Returns the shares, and the warnings, which both commands must agree on."""
    frame.to_csv("new.csv", index=False)
    capsys.readouterr()
    shares = command("evaluate", run_dir=run_dir, input="new.csv")["unseen"]
    warnings = capsys.readouterr().err.splitlines()
    command("predict", run_dir=run_dir, input="new.csv", output="scores.csv")
    listed = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
    assert capsys.readouterr().err.splitlines()[1:] == [f"Ids not seen in training: {listed}", *warnings]
    return shares, warnings


@pytest.mark.parametrize("encoding", ["vocabulary", "hash", "raw embedding.hash_tables=true"])
def test_a_share_far_above_validations_is_warned_of_with_an_example(capsys, encoding):
    train(rows(), *f"data.encoding={encoding}".split())
    assert scored(rows(100, device="new"), capsys) == ({"zip": 0, "tags": 0, "device": 1}, [])  # as in validation
    shares, warnings = scored(rows(100, zip=["00003", "3", "3", None] * 25, tags="a||NA|x|b"), capsys)
    assert shares == pytest.approx({"zip": 2 / 3, "tags": 1 / 3, "device": 0})
    assert [line.partition(" in validation")[0] for line in warnings] == [
        "warning: 66.7% of the ids in zip were not seen in training, such as '3', against 0.0%",
        "warning: 33.3% of the ids in tags were not seen in training, such as 'x', against 0.0%",
    ]


def test_a_column_that_has_become_empty_is_warned_of(capsys):
    train(rows())
    assert scored(rows(100, zip=None), capsys)[1] == [
        "warning: zip is missing in all 100 rows, and was not in validation"
    ]


def test_a_warm_start_has_seen_what_its_source_did(capsys):
    train(rows(), "data.encoding=hash")
    train(rows(zip="99999"), "init_from=run", name="next")
    assert scored(rows(100, zip=["00001", "99999", "1", "00002"] * 25), capsys, "next")[0]["zip"] == 0.25


def test_without_the_record_only_most_of_a_vocabularys_ids_draw_a_warning(capsys):
    train(rows())
    record = Path("run", unseen.FILE)
    record.write_bytes(record.read_bytes()[:-30])
    with pytest.raises(RecsysError, match=r"seen\.npz is damaged: .*; remove it"):
        scored(rows(), capsys)
    record.unlink()
    (warning,) = scored(rows(100, zip="3", tags="a|b|x"), capsys)[1]
    assert warning.startswith("warning: 100.0% of the ids in zip were not seen in training, such as '3'. ")
