"""From columns to the labels of tasks, and what is refused on the way."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from tests.toys import all_rows, load

TEXT = """city,click,like,buy,ms,mood
a,1,1,,30000,good
b,0,,,0,bad
a,0,1,,18000,
b,1,,1,,bad
a,,,,17999.5,good
b,1,0,,NA,bad
"""
TABLE = "data=table data.path=t.csv data.valid_path=t.csv model=mlp tracking.mlflow=false"
CLICK = "+tasks.click.label=click"
N = np.nan


@pytest.fixture(autouse=True)
def _file(_in_a_fresh_folder):
    Path("t.csv").write_text(TEXT)
    pd.read_csv("t.csv").to_parquet("t.parquet")


@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
def test_labels_worked_by_hand(path):
    tasks = (
        "+tasks.buy={label:buy,given:like} +tasks.click.label=click +tasks.like={label:like,given:click} "
        "+tasks.plain.label=like +tasks.long={label:ms,at_least:18000} +tasks.watch={label:ms,kind:regression} "
        "+tasks.mood={label:mood,positive_label:good}"
    )
    data, _ = load(*TABLE.split(), f"data.path={path}", *tasks.split())
    assert data.encoding.columns.without_truth().names == ["city"]
    expected = [
        [N, 0, N, 1, N, 0],
        [1, 0, 0, 1, N, 1],
        [1, 0, 1, N, N, 0],
        [1, N, 1, N, N, 0],
        [1, 0, 1, N, 0, N],
        [30000, 0, 18000, N, 17999.5, N],
        [1, 0, N, 0, 1, 0],
    ]
    np.testing.assert_array_equal(all_rows(data.datasets["train"]).labels.T, expected)


def test_rows_that_are_marked_only_for_the_later_task_are_counted(capsys):
    result = train_run(
        compose([*TABLE.split(), CLICK, "+tasks.like={label:like,given:click}", "data.categorical=city"])
    )
    assert "In 1 training row, like is 1 although click is 0" in capsys.readouterr().out
    assert (result["valid"]["tasks"]["like"]["rows_without_given"], result["valid"]["tasks"]["like"]["rows"]) == (1, 4)


SETTINGS_FAULTS = {
    "tasks.click.given leads in a cycle: click given like given click": (
        "+tasks.click.given=like +tasks.like={label:like,given:click}"
    ),
    "tasks.like.given: there is no task clik; did you mean click": "+tasks.like={label:like,given:clik}",
    "tasks.click.given must name a binary task": "+tasks.click.given=ms +tasks.ms={label:ms,kind:regression}",
    "trainer.monitor: there is no task clicks; did you mean click": "trainer.monitor=tasks.clicks.auc",
    "there is no metric tasks.click.rmse; choose from tasks.click.auc": "trainer.monitor=tasks.click.rmse",
    "trainer.monitor=tasks.click.gauc needs data.group": "trainer.monitor=tasks.click.gauc",
    "tasks.click.transform needs tasks.click.kind=regression": "+tasks.click.transform=log1p",
    "tasks.ms.at_least needs tasks.ms.kind=binary": "+tasks.ms={label:ms,kind:regression,at_least:1}",
    "tasks.ms.huber_delta needs tasks.ms.loss=huber": "+tasks.ms={label:ms,kind:regression,huber_delta:2}",
    "unknown key tasks.click.wieght; did you mean tasks.click.weight": "+tasks.click.wieght=2",
    "tasks.like.label is not set": "+tasks.like.weight=2",
    "tasks.like is a new entry, so write \\+tasks.like.label": "tasks.like.label=like",
    "every task has the weight 0": "+tasks.click.weight=0",
    "a task's name is up to 64 ASCII": "+tasks={a/b:{label:like}}",
    "the column click is the label of tasks.click": "data.categorical=[city,click]",
    "data.label=like is no task's label": "data.label=like",
    "data.offset is added to one logit": "+tasks.like.label=like data.offset=ms",
    "strategy=pipeline works with one binary task": "+tasks.like.label=like strategy=pipeline",
    "trainer=lbfgs works with one binary task": "+tasks.click.kind=regression trainer=lbfgs model=logistic",
    "tasks needs data=table or data=synthetic": "data=criteo_tsv",
}


@pytest.mark.parametrize("message", SETTINGS_FAULTS)
def test_settings_that_cannot_work_are_refused_by_name(message):
    with pytest.raises(RecsysError, match=message):
        compose([*TABLE.split(), CLICK, *SETTINGS_FAULTS[message].split()])


DATA_FAULTS = {
    "t.csv, line 1: the header has no column named lik; did you mean like": "+tasks.a.label=lik",
    "t.csv, line 2: mood is 'good', expected 0 or 1; .*tasks.a.positive_label": "+tasks.a.label=mood",
    "t.csv, line 2: ms is '30000', expected 0 or 1; for a number add .tasks.a.at_least": "+tasks.a.label=ms",
    "line 2: mood is 'good', expected a number, as the label of tasks.a": "+tasks.a={label:mood,kind:regression}",
    "line 8: ms is '-1', expected a number of 0 or more, for the log1p of tasks.a": (
        "+tasks.a={label:ms,kind:regression,transform:log1p}"
    ),
    "two classes, of which tasks.a.positive_label is one": "+tasks.a={label:mood,positive_label:fine}",
    r"training rows have one class \(every label is 1\) for tasks.a": "+tasks.a.label=buy",
    r"training rows have one class \(every label is 0\) for tasks.a": "+tasks.a={label:ms,at_least:1e9}",
    "validation rows have no label for tasks.a, so their AUC is": (
        "+tasks.a.label=like data.valid_range=[3,5] trainer.monitor=tasks.a.auc"
    ),
    "the column CITY is the label": "+tasks.a.label=city data.categorical=CITY",
}


@pytest.mark.parametrize("message", DATA_FAULTS)
def test_labels_that_cannot_be_learnt_are_refused_by_name(message):
    Path("t.csv").write_text(TEXT + "a,0,0,,-1,bad\n")
    with pytest.raises(RecsysError, match=message):
        train_run(compose([*TABLE.split(), CLICK, "run_dir=run", *DATA_FAULTS[message].split()]))
    assert not Path("run").exists()


def test_generated_tasks_follow_their_true_scores_and_leave_the_clicks_as_they_are():
    small = "data.rows=40000", "data.valid_rows=9", "data.test_rows=0", "data.table_sizes=[30,30,30,30]"
    tasks = "+tasks.click.label=click +tasks.like={label:like,given:click} +tasks.long={label:ms,at_least:18000}"
    data, _ = load(*small, *tasks.split(), "+tasks.watch={label:ms,kind:regression}")
    rows, plain = all_rows(data.datasets["train"]), all_rows(load(*small)[0].datasets["train"])
    np.testing.assert_equal((rows.labels[:, 0], rows.ids), (plain.labels, plain.ids))
    truth = np.fromfile(data.true_logits["train"], np.float32).reshape(-1, 4).astype(float)
    truth[:, :3] = 1 / (1 + np.exp(-truth[:, :3]))
    for labels, means in zip(rows.labels.T, truth.T, strict=True):
        for half in np.split(np.argsort(means), 2):
            assert labels[half].mean() == pytest.approx(means[half].mean(), rel=0.02, abs=0.01)
    assert (rows.labels[:, 1] <= rows.labels[:, 0]).all()
    np.testing.assert_array_equal(rows.labels[:, 2], rows.labels[:, 3] >= 18000)
    assert 0.2 < np.corrcoef(truth[:, 0], truth[:, 2])[0, 1] < 0.9
