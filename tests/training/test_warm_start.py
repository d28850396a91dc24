import shutil
from pathlib import Path

import numpy as np
import pytest

from recsys import RecsysError
from recsys.composition import compose
from recsys.training import run
from tests.toys import TOY_MODEL, as_text, click_table, command, result_of, saved_weights

FROZEN = ["optimizer=sgd", "optimizer.lr=1e-30"]


def train_on(day, *overrides):
    data = ["data=table", f"data.path={day}", f"data.valid_path={day}", "data.label=click"]
    return run.train(compose([*data, *TOY_MODEL, "trainer.max_steps=6", "tracking.mlflow=false", *overrides]))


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
