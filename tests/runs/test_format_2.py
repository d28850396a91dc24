"""format-2/ has runs and prepared data with all that format 1 lacks, and their scores. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from recsys import load as load_model
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.runs.folder import RunFolder
from recsys.tuning.command import auto
from tests.toys import all_rows, command, load, result_of

FIXTURE = Path(__file__).with_name("format-2")
TABLE = "data=table data.path=log.csv data.dense=[number] data.categorical=[user,item] tracking.mlflow=false"
SMALL = "model.embedding_dim=2 model.top_hidden=[4] trainer.global_batch_size=40 trainer.keep_best=false "
SMALL += "trainer.keep_checkpoints=1 optimizer.lr=0.05"
BAGS = f"{TABLE} data.label=click data.categorical=[user,words] +data.features.words.separator='|'"
NEXT = "data.path=day3.csv trainer.keep_best=false"
# What wrote each folder.
COMMANDS = {
    "day1": f"{TABLE} {SMALL} model=din +model.ensemble_with.wide.model=logistic data.time=time data.split=time "
    "data.time_features=[hour] data.min_count=4 data.pieces=2 data.categorical=[user,item,tags] data.vectors=[look] "
    "+data.features.tags.separator=';' +data.join.items={path:items.csv,key:item} "
    "+data.histories.liked={of:tags,by:user,where:click,keep_last:3} "
    "+data.histories.seen={of:item,by:user,keep_last:3} "
    "+tasks.click.label=click +tasks.watch={label:watch,kind:regression} next_day=['optimizer.lr=0.02']",
    "day2": "continue_from=day1 data.path=day2.csv",
    "bags": f"{BAGS} {SMALL} model=mlp embedding.hash_tables=true embedding.dtype=bfloat16",
    "raced": f"{TABLE} data.label=click trainer.max_seconds=0.001",
}


@pytest.fixture(autouse=True)
def _copy(_in_a_fresh_folder):
    shutil.copytree(FIXTURE, ".", dirs_exist_ok=True)


def settings_of(run_dir, *more):
    return compose([*COMMANDS[run_dir].split(), f"run_dir={run_dir}", *more])


def assert_scores(run_dir, name, tolerance=1e-5):
    command("predict", run_dir=run_dir, input="day3.csv", output="now.csv")
    now, then = pl.read_csv("now.csv"), pl.read_csv(f"scores/{name}.csv")
    assert now.columns == then.columns
    np.testing.assert_allclose(now, then, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("run_dir", COMMANDS)
def test_a_run_scores_as_it_did_and_is_finished_under_its_command(run_dir):
    assert_scores(run_dir, run_dir)
    held_out = command("evaluate", run_dir=run_dir, split="test")
    assert held_out["logloss"] == pytest.approx(result_of(run_dir)["test"]["logloss"], abs=1e-5)
    assert (auto if run_dir == "raced" else train_run)(settings_of(run_dir)) == result_of(FIXTURE / run_dir)


@pytest.mark.parametrize("run_dir", ["day2", "bags"])
def test_a_run_resumes_to_where_it_went_then(run_dir):
    shutil.rmtree("day1")
    train_run(settings_of(run_dir, "trainer.epochs=2"))
    assert_scores(run_dir, f"{run_dir}-longer", 1e-3)


@pytest.mark.parametrize("run_dir", ["day2", "raced"])
def test_the_next_day_continues_a_run_as_it_did(run_dir):
    result = train_run(compose([f"continue_from={run_dir}", *NEXT.split(), "run_dir=next"]))
    assert RunFolder("next").read_settings().optimizer.lr == {"day2": 0.02, "raced": 0.0005}[run_dir]
    assert len(result["lineage"]) == 2 + (run_dir == "day2")
    assert_scores("next", f"{run_dir}-next", 1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_run_is_ranked_with_explained_exported_and_reported():
    model, rows = load_model("day2"), pl.read_csv("day3.csv")
    np.testing.assert_allclose(model.predict(rows)["click"], pl.read_csv("scores/day2.csv")["score_click"], atol=1e-5)
    assert model.explain(rows, repeats=1)["drift"].keys() >= {"user", "tags", "number"}
    command("export", run_dir="day2", output="model")
    inputs = json.loads(Path("model/assets.extra/inputs.json").read_text())
    assert {one["name"] for one in inputs} == {"user", "item", "tags", "number", "look", "hour", "liked", "seen"}
    command("report", input=["day2", "raced/race"], output="report")
    assert (len(pl.read_csv("report/runs.csv")), len(pl.read_csv("report/days.csv"))) == (3, 1)


def test_prepared_jagged_bags_open_and_are_what_the_same_settings_prepare_now():
    stored, fresh = load("data=binary", "data.path=prepared")[0], load(*BAGS.split())[0]
    assert [one.jagged for one in stored.schema.features] == [False, True]
    assert json.loads(Path("prepared/manifest.json").read_text())["digest"] == fresh.fingerprint
    for split, dataset in fresh.datasets.items():
        np.testing.assert_equal(vars(all_rows(stored.datasets[split])), vars(all_rows(dataset)))
