"""`export format=vectors`."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import recsys
from recsys import RecsysError
from tests.events import logs
from tests.toys import as_text, click_table, command

KEYS = ["model=fm", "model.embedding_dim=3", "embedding.initial_scale=0.5", "tracking.mlflow=false"]


def vectors(feature, path, **keys):
    command("export", run_dir="run", format="vectors", feature=feature, input=path, output="v.parquet", **keys)
    table = pl.read_parquet("v.parquet")
    assert table.schema == {feature: pl.String, "vector": pl.Array(pl.Float32, 3)}
    return dict(zip(table[feature], table["vector"].to_numpy(), strict=True))


@pytest.mark.parametrize("encoding", ["vocabulary", "hash", "raw embedding.hash_tables=true strategy=mirrored"])
def test_their_products_are_what_the_model_adds_for_a_pair(encoding, capsys):
    Path("t.csv").write_text(as_text(click_table(400), ","))
    features = [
        "data.categorical=[user,tags]",
        "+data.features.tags.separator='|'",
        *f"data.encoding={encoding}".split(),
    ]
    model = recsys.train("t.csv", "click", [*KEYS, *features], "run").load()
    pl.DataFrame({"user": [3.0, None, 17.0, 3.0, 999.0]}).write_parquet("users.parquet")
    users, tags = vectors("user", "users.parquet"), vectors("tags", "t.csv")
    assert (list(users), sorted(tags)) == (["3", "17", "999"], list("abcdef"))
    assert "warning: 1 of 3 ids in user were not seen in training" in capsys.readouterr().err
    assert list(vectors("user", "users.parquet", seen_only=True)) == ["3", "17"]
    scores = model.predict({"user": [3, 3, 17, 17], "tags": list("abab")}).astype(np.float64)
    expected = (users["3"] - users["17"]) @ (tags["a"] - tags["b"])
    assert np.log(scores / (1 - scores)) @ [1, -1, -1, 1] == pytest.approx(expected, abs=1e-5)


def test_a_side_table_gives_the_ids_and_mistakes_are_named():
    logs.write(*logs.made_up())
    recsys.train(overrides=[*logs.KEYS, *KEYS], run_dir="run")
    assert list(vectors("item", "items.csv")) == [str(item) for item in range(3, 25)]
    keys = {"run_dir": "run", "format": "vectors", "feature": "item", "input": "items.csv", "output": "v.parquet"}
    for changed, message in [
        ({"feature": "itme"}, "no feature of ids named itme; did you mean item"),
        ({"feature": "seen"}, "seen is a history, and has the vectors of item"),
        ({"input": "users.csv"}, "no column named item"),
        ({"input": None}, "format=vectors needs feature=NAME, and input=FILE"),
        ({"input": "v.parquet"}, "would be part of the input"),
        ({"output": "v.csv"}, "must be named .parquet"),
        ({"format": "sok"}, "are for format=vectors"),
    ]:
        with pytest.raises(RecsysError, match=message):
            command("export", **keys | changed)
