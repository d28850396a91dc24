import json
import os
import shutil
from pathlib import Path

import pytest

from recsys import RecsysError
from recsys.commands.rerun import rerun
from recsys.config.commands import Rerun
from recsys.config.parse import parse_section
from recsys.runtime.machine import THREADS_VARIABLE
from tests.toys import TOY_MODEL, as_text, click_table, result_of, train


@pytest.fixture
def again(monkeypatch):
    monkeypatch.setenv(THREADS_VARIABLE, "")  # so that what `rerun` sets is undone
    monkeypatch.setenv("PYTHONPATH", os.environ["PYTHONPATH"])
    return lambda **keys: rerun(parse_section(Rerun, {"run_dir": "run", "output": "again"} | keys))


def test_from_another_folder_and_with_other_threads_it_gives_the_digest_and_names_what_changed(recsys, monkeypatch):
    Path("work [1]").mkdir()
    monkeypatch.chdir("work [1]")
    Path("t0.csv").write_text(as_text(click_table(3000), ","))
    Path("own.py").write_text("from recsys.models import MLPModel\n\nclass Own(MLPModel):\n    pass\n")
    data = ["data=table", "data.path=t*.csv", "data.label=click", "data.ignore=id", "tracking.mlflow=false"]
    options = [*data, "model=mlp", "model._target_=own.Own", *TOY_MODEL[:2], "run_dir=../run"]
    assert recsys(*options, **{THREADS_VARIABLE: "3"}).returncode == 0
    Path("own.py").write_text(Path("own.py").read_text() + "# edited\n")
    monkeypatch.chdir("..")
    stored = json.loads(Path("run/provenance.json").read_text())
    Path("run/provenance.json").write_text(json.dumps(stored | {"version.numpy": "1.0"}))

    done = recsys("rerun", "run_dir=run", "output=again")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Changed: model_code_digest, version.numpy.\nThe digest matches" in done.stdout
    assert result_of("again")["weights_digest"] == result_of("run")["weights_digest"]

    shutil.rmtree("again")
    Path("other.csv").write_text(as_text(click_table(3000, seed=1), ","))
    done = recsys("rerun", "run_dir=run", "output=again", "data.path=other.csv")
    assert done.returncode == 1
    assert "data_fingerprint" in done.stdout.partition("Changed:")[2]
    assert done.stderr.endswith("error: the digest of again does not match that of run\n")


@pytest.mark.parametrize("limits", [["trainer.epochs=1", "trainer.epochs=3"], ["trainer.max_seconds=0.01"]])
def test_a_run_that_was_continued_or_stopped_by_the_clock_repeats_as_it_went(again, capsys, limits):
    for limit in limits:
        train("run_dir=run", "schedule=cosine", "schedule.min_lr=1e-4", limit)
    again()
    assert "Code, versions and data are the same.\nThe digest matches" in capsys.readouterr().out
    assert result_of("again")["steps"] == result_of("run")["steps"] != 8


def test_it_compares_only_a_finished_run_with_a_new_one(again):
    train("run_dir=run")
    with pytest.raises(RecsysError, match="output: run holds a finished run"):
        again(output="run")
    Path("run/result.json").unlink()
    with pytest.raises(RecsysError, match="run is not finished"):
        again()


def test_it_names_a_source_of_first_weights_that_has_moved_on(again, capsys):
    train("run_dir=source", "trainer.keep_best=false")
    train("run_dir=run", "init_from=source")
    train("run_dir=source", "trainer.keep_best=false", "trainer.epochs=2")
    with pytest.raises(RecsysError, match="does not match"):
        again()
    assert "Changed: init_from_digest." in capsys.readouterr().out
