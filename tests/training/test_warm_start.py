import shutil
from pathlib import Path

import numpy as np
import pytest

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.runs.folder import RunFolder
from tests.toys import TOY_MODEL, as_text, click_table, command, result_of, saved_weights

FROZEN = ["optimizer=sgd", "optimizer.lr=1e-30"]


def train_on(day, *overrides):
    data = ["data=table", f"data.path={day}", f"data.valid_path={day}", "data.label=click"]
    return train_run(compose([*data, *TOY_MODEL, "trainer.max_steps=6", "tracking.mlflow=false", *overrides]))


@pytest.fixture
def _monday():
    Path("monday").write_text(as_text(click_table(400)))
    Path("tuesday").write_text(as_text([*click_table(60, 1), ["x", "1", "new", "", "a|b|c|d|e|new", "9", "1"]]))
    train_on("monday", "run_dir=first", "optimizer.lr=0.05")


@pytest.mark.usefixtures("_monday")
def test_a_warm_start_takes_the_weights_and_the_encoding_and_then_stands_alone():
    result = train_on("tuesday", "run_dir=second", "init_from=first", *FROZEN)
    assert result["valid"]["logloss"] == pytest.approx(command("evaluate", run_dir="first", input="tuesday")["logloss"])
    for name, values in saved_weights("first").items():
        np.testing.assert_allclose(saved_weights("second")[name], values, atol=1e-20)
    train_on("tuesday", "run_dir=third", "init_from=first/checkpoints/step-000000004/", *FROZEN)
    early = command("evaluate", run_dir="first", input="tuesday", step=4)
    assert result_of("third")["valid"]["logloss"] == pytest.approx(early["logloss"])
    shutil.rmtree("first")
    assert train_on("tuesday", "run_dir=second", "init_from=first", *FROZEN, "trainer.max_steps=8")["steps"] == 8


@pytest.mark.usefixtures("_monday")
def test_what_does_not_fit_is_refused_and_leaves_no_folder():
    for override, message in {
        "model.top_hidden=[8]": "the weight top/layers/0/kernel has the shape",
        "embedding.hash_tables=true": "the table user has the shape",
        "init_from=nowhere": "nowhere is not a folder",
        "init_from=outputs": "neither a run's folder nor a SOK dump",
    }.items():
        with pytest.raises(RecsysError, match=message):
            train_on("tuesday", "run_dir=second", "init_from=first", override)
        assert not Path("second").exists()


@pytest.mark.usefixtures("_monday")
def test_data_may_move_but_not_change():
    Path("monday").rename("moved")
    assert train_on("moved", "run_dir=first", "optimizer.lr=0.05") == result_of("first")
    Path("moved").write_text(as_text(click_table(400, 2)))
    with pytest.raises(RecsysError, match="holds a run on other rows"):
        train_on("moved", "run_dir=first", "optimizer.lr=0.05")


@pytest.mark.usefixtures("_monday")
def test_a_data_setting_that_the_kept_encoding_would_ignore_is_refused():
    for override, message in {
        "data.min_count=5": r"data.min_count=5 \(it has 1\)",
        "data.encoding=hash": r"data.encoding=hash \(it has vocabulary\)",
        "data.standardize=false": "data.standardize=False",
        "data.missing_values=[x]": "data.missing_values",
        "+data.features.tags.keep_first=1": "data.features.tags.keep_first=1",
        "+data.features.usr.min_count=1": r"data.features.usr \(it has no such feature\)",
        "data.dense=user": r"user in data.dense \(there it is categorical\)",
        "data.ignore=price": r"price in data.ignore \(there it is dense\)",
        "data.categorical=user": "data.categorical and data.dense without ad slot",
    }.items():
        with pytest.raises(RecsysError, match=f"init_from keeps the encoding of first, so it cannot take {message}"):
            train_on("tuesday", "run_dir=second", "init_from=first", override)
    same = ["data.categorical=[user,ad slot,tags]", "data.dense=[price,age]", "+data.features.tags.separator='|'"]
    assert train_on("tuesday", "init_from=first", *same, "data.encoding=vocabulary", "data.ignore=id")["steps"] == 6


def test_a_warm_start_records_the_data_settings_that_it_used(capsys):
    Path("monday").write_text(as_text(click_table(400)))
    train_on(
        "monday",
        "run_dir=first",
        "data.min_count=20",
        "+data.features.tags.keep_first=1",
        one := "+data.features.user.min_count=2",
    )
    for steps in (3, 6):
        train_on("monday", "run_dir=second", "init_from=first", one, f"trainer.max_steps={steps}")
        assert RunFolder("second").read_settings().data == RunFolder("first").read_settings().data
    assert "the run keeps its data.min_count, data.features" in capsys.readouterr().out
