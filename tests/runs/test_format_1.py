"""format-1/ has a run, a sweep and prepared data as format 1 stored them. Never write them again."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from recsys import RecsysError
from recsys import load as load_model
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.config.run import Settings
from recsys.data import cache
from recsys.data.encoding import Encoding
from recsys.data.reading.typed import export_inputs
from recsys.runs.folder import RunFolder
from recsys.sweeps.space import Point
from tests.toys import all_rows, command, load, result_of

FIXTURE = Path(__file__).with_name("format-1")
TABLE = ["data=table", "data.path=clicks.csv", "data.label=click", "data.dense=[price]", "data.categorical=[user,tags]"]
TABLE += ["+data.features.tags.separator='|'", "data.valid_fraction=0.3"]
SWEEP = ["model=mlp", "model.embedding_dim=2", "model.top_hidden=[2]", "optimizer.lr=0.1,0.01", "tracking.mlflow=false"]


@pytest.fixture(autouse=True)
def _copy(_in_a_fresh_folder):
    shutil.copytree(FIXTURE, ".", dirs_exist_ok=True)


def test_it_predicts_and_exports_what_it_did():
    command("predict", run_dir="run", input="clicks.csv", output="now.csv")
    np.testing.assert_allclose(pl.read_csv("now.csv")["score"], pl.read_csv("scores.csv")["score"], atol=1e-6)
    command("export", run_dir="run", output="model")
    assert Path("model/saved_model.pb").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_python_predicts_ranks_and_explains_with_it():
    model, frame, expected = load_model("run"), pd.read_csv("clicks.csv"), pl.read_csv("scores.csv")["score"]
    np.testing.assert_allclose(model.predict(frame), expected, atol=1e-6)
    ranked = model.rank({"user": frame["user"][0]}, frame.drop(columns="user"))
    np.testing.assert_allclose(ranked, model.predict(frame.assign(user=frame["user"][0]), data={}), atol=1e-6)
    assert sum(own["rows"] for own in model.evaluate(frame, by="age")["segments"].values()) == len(frame)
    found = model.explain(frame, "why", repeats=1)
    assert found["importance"].keys() == found["drift"].keys() >= {"user", "tags", "price"}
    typed = load_model("typed")
    np.testing.assert_array_equal(typed.predict(pl.read_parquet("typed.parquet")), typed.predict("typed.parquet"))
    command("export", run_dir="run", format="vectors", feature="user", input="clicks.csv", output="v.parquet")
    assert len(pl.read_parquet("v.parquet")) == frame["user"].nunique()


def test_it_resumes_to_where_it_went_then():
    alone = {"kind": "single"}
    settings = Settings.model_validate(RunFolder("run").read_settings().as_dict() | {"strategy": alone})
    assert train_run(settings) == result_of("run") == result_of(FIXTURE / "run")
    train_run(settings.replace(trainer={"max_steps": 12}))
    command("predict", run_dir="run", input="clicks.csv", output="now.csv", step=12)
    np.testing.assert_allclose(pl.read_csv("now.csv")["score"], pl.read_csv("scores-12.csv")["score"], atol=1e-5)


def test_prepared_data_opens_and_is_what_the_same_settings_prepare_now():
    stored, _ = load("data=binary", "data.path=prepared")
    fresh, _ = load(*TABLE, "data.weight=age", "data.missing_values=[]", "data.group=user", "data.max_bad_rows=99")
    manifest = json.loads(Path("prepared/manifest.json").read_text())
    assert (stored.schema, manifest["digest"], manifest["format"]) == (fresh.schema, fresh.fingerprint, cache.VERSION)
    for split, dataset in fresh.datasets.items():
        np.testing.assert_equal(vars(all_rows(stored.datasets[split])), vars(all_rows(dataset)))


def test_the_sweep_is_recognised_as_finished_and_is_reported(recsys):
    done = recsys("-m", *TABLE, *SWEEP, "run_dir=sweep")
    assert (done.returncode, done.stdout.count("(from before)")) == (0, 2), done.stdout + done.stderr
    now, then = (json.loads((root / "sweep/sweep.json").read_text()) for root in (Path(), FIXTURE))
    assert now == then
    command("report", input="sweep")
    assert sorted(pl.read_csv("sweep/report/runs.csv")["valid_auc"]) == pytest.approx(
        sorted(trial["valid"]["auc"] for trial in then["trials"])
    )


# The run `typed` took `age` for ids, spelt times its own way, mixed vocabularies in a table and had the old recipe.
TYPED = (
    "+experiment=dcnv2_avazu model=dense_demo ~model.structure model.embedding_dim=2 model.top_hidden=[4] "
    "data.path=typed.parquet data.categorical=null data.valid_fraction=0.3 tracking.mlflow=false "
    "trainer.global_batch_size=18 trainer.keep_checkpoints=1 trainer.keep_best=false embedding.initial_scale=0.5"
)


def assert_scores(run_dir, stored):
    command("predict", run_dir=run_dir, input="typed.parquet", output="now.csv")
    np.testing.assert_allclose(pl.read_csv("now.csv")["score"], pl.read_csv(stored)["score"], atol=1e-5)


def test_a_run_keeps_the_inference_the_spellings_and_the_recipe_that_were_corrected_since(capsys):
    assert_scores("typed", "typed-3.csv")
    measured = command("evaluate", run_dir="typed", split="test")
    assert measured["logloss"] == pytest.approx(result_of("typed")["test"]["logloss"], abs=1e-6)
    command("export", run_dir="typed", output="model")
    assert "knows one spelling of times and fractions" in capsys.readouterr().err

    train_run(compose([*TYPED.split(), "run_dir=typed", "trainer.max_steps=6"]))
    said = capsys.readouterr().out
    assert "keeps the settings that it stored: schedule.kind=constant" in said
    assert "with the columns and the encoding that it stored" in said
    assert_scores("typed", "typed-6.csv")

    train_run(compose([*TYPED.split(), "run_dir=fresh", "trainer.max_steps=6"]))
    assert [Encoding.read(Path(run)).columns.numbers for run in ("typed", "fresh")] == [(), ("age",)]


def test_a_frame_reaches_a_run_on_text_as_python_prints_it():
    command("export", run_dir="run", output="model")
    inputs = [one for one in json.loads(Path("model/assets.extra/inputs.json").read_text()) if one["name"] == "user"]
    frame = pd.DataFrame({"user": [5e-5, 4.400000095367432, None]})
    assert export_inputs(frame, inputs)["user"].tolist() == ["5e-05", "4.400000095367432", ""]


def test_a_sweep_keeps_the_recipe_that_was_corrected_since(recsys):
    former = RunFolder("typed").read_settings().replace(rehearsal="auto")
    shutil.copytree("typed", f"old/trial_{Point({}, former.as_dict(), False).key}")
    done = recsys("-m", *TYPED.split(), "trainer.max_steps=3", "run_dir=old")
    assert (done.stdout.count("(from before)"), "Best by validation auc" in done.stdout) == (1, True), done
    with pytest.raises(RecsysError, match=r"schedule\.kind was constant and is now cosine"):
        train_run(compose([*TYPED.split(), "run_dir=typed", "schedule.warmup_steps=1"]))


def test_a_rerun_takes_the_stored_encoding():
    with contextlib.suppress(RecsysError):  # on another processor the last bits may differ
        command("rerun", run_dir="typed", output="again")
    assert_scores("again", "typed-3.csv")


@pytest.mark.parametrize("price", ["dense", "categorical"])
def test_a_prepared_table_serves_a_new_run_unless_that_would_read_it_otherwise(price):
    keys = [*TABLE, "data.weight=age", "data.missing_values=[]", "data.group=user", "data.max_bad_rows=99"]
    inputs = json.loads(Path("prepared/manifest.json").read_text())["inputs"]
    if price == "categorical":  # stands for a cache whose roles are not those that are chosen now
        keys += ["data.dense=[]", "data.categorical=[user,tags,price]"]
        inputs["settings"] |= {"dense": [], "categorical": ["user", "tags", "price"]}
    inputs["files"] = {"train": [cache.identity(Path("clicks.csv"))]}
    shutil.copytree("prepared", stored := cache.folder_of("outputs/cache", "table", inputs))
    assert (load(*keys)[0].folder == stored) == (price == "dense")
