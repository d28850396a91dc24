"""format-1/ is a run as the first format stored it. Never write it again: every later version must open it."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from recsys.config.run import Settings
from recsys.runs.folder import RunFolder
from recsys.training import run
from tests.toys import command, result_of

FIXTURE = Path(__file__).with_name("format-1")


@pytest.fixture(autouse=True)
def _copy(_in_a_fresh_folder):
    shutil.copytree(FIXTURE, ".", dirs_exist_ok=True)


def test_it_predicts_and_exports_what_it_did():
    command("predict", run_dir="run", input="clicks.csv", output="now.csv")
    np.testing.assert_allclose(pl.read_csv("now.csv")["score"], pl.read_csv("scores.csv")["score"], atol=1e-6)
    command("export", run_dir="run", output="model")
    assert Path("model/saved_model.pb").exists()


def test_it_resumes_to_where_it_went_then():
    alone = {"kind": "single"}
    settings = Settings.model_validate(RunFolder("run").read_settings().as_dict() | {"strategy": alone})
    assert run.train(settings) == result_of("run")
    run.train(settings.replace(trainer={"max_steps": 12}))
    command("predict", run_dir="run", input="clicks.csv", output="now.csv", step=12)
    np.testing.assert_allclose(pl.read_csv("now.csv")["score"], pl.read_csv("scores-12.csv")["score"], atol=1e-5)
