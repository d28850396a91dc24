"""Features that read one table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from tests.toys import command, load

COMMON = (
    "data=table data.path=t.csv data.label=click model=mlp model._target_=tests.models.custom.SummedFilms "
    "embedding.initial_scale=0.3 trainer.global_batch_size=64 tracking.mlflow=false"
)


def train(*overrides):
    return train_run(compose([*COMMON.split(), "trainer.max_steps=4", "run_dir=run", *overrides]))


@pytest.fixture(autouse=True)
def _films(_in_a_fresh_folder):
    draw = np.random.default_rng(0)
    seen = ["|".join(map(str, draw.integers(10, 40, draw.integers(1, 4)))) for _ in range(400)]
    pd.DataFrame({"click": draw.integers(2, size=400), "movie_id": draw.integers(30, size=400), "seen": seen}).to_csv(
        "t.csv"
    )


@pytest.mark.parametrize("encoding", ["vocabulary", "hash", "raw embedding.hash_tables=true"])
def test_a_film_has_one_row_in_both_columns_in_training_and_in_serving(encoding):
    result = train(*f"data.encoding={encoding}".split())
    films = pd.DataFrame({"movie_id": np.arange(40), "seen": np.arange(40) * 7 % 40})
    pd.concat([films, films.set_axis(["seen", "movie_id"], axis=1)]).to_csv("new.csv")
    command("predict", run_dir="run", input="new.csv", output="scores.csv")
    scores = pd.read_csv("scores.csv")["score"].to_numpy()
    np.testing.assert_allclose(scores[:40], scores[40:], atol=1e-6)
    assert scores.std() > 0.01
    pd.read_csv("t.csv")[-40:].to_csv("test.csv")
    for rows in ({"input": "test.csv"}, {"split": "test"}):
        assert command("evaluate", run_dir="run", **rows)["logloss"] == pytest.approx(
            result["test"]["logloss"], abs=1e-6
        )


def test_such_a_run_resumes_exports_and_starts_another():
    whole = train("run_dir=whole")
    train("trainer.max_steps=2")
    assert train()["weights_digest"] == whole["weights_digest"]
    command("export", run_dir="run", output="model")
    assert Path("model/saved_model.pb").exists()
    warm = train("run_dir=warm", "init_from=whole", "optimizer=sgd", "optimizer.lr=1e-30")
    assert warm["test"]["logloss"] == pytest.approx(whole["test"]["logloss"])
    assert command("evaluate", run_dir="warm", split="test")["logloss"] == pytest.approx(whole["test"]["logloss"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+data.features.seen.encoding=hash", "encoding=vocabulary and the other encoding=hash"),
        (
            "data.encoding=hash data.hash_buckets=[7,9]",
            "hash_buckets=7 and the other encoding=hash with hash_buckets=9",
        ),
    ],
)
def test_encodings_that_cannot_agree_are_refused(overrides, message):
    with pytest.raises(RecsysError, match=f"movie_id and seen share the table vectors, but one has .*{message}"):
        train(*overrides.split())
    assert not Path("run").exists()


def test_rows_that_were_prepared_with_a_vocabulary_each_are_refused():
    folder = load(*COMMON.split())[0].folder
    with pytest.raises(RecsysError, match="were prepared with a vocabulary each"):
        train_run(compose(["data=binary", f"data.path={folder}", *COMMON.split()[3:]]))
