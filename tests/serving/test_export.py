import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from mlflow.pyfunc import PythonModelContext

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.data.columns import Category
from recsys.data.encoding import Encoding
from recsys.data.reading import keys
from recsys.data.reading.fields import bare
from recsys.serving import graph_encoding, graph_keys
from tests.forking import AFRESH
from tests.toys import TOY_DATA, TOY_MODEL, as_text, click_table, command, criteo_rows

COMMON = [*TOY_MODEL, "optimizer.lr=0.03", "trainer.max_steps=5", "tracking.mlflow=false", "run_dir=run"]
TABLE = "data=table data.path=t.csv data.label=click"


@pytest.fixture(autouse=True)
def _files(_in_a_fresh_folder):
    Path("t.csv").write_text(as_text(click_table(300), ","))
    Path("log").write_text(as_text(criteo_rows(300)))
    pl.read_csv("t.csv").with_columns(pl.col("tags").str.split("|"), pl.col("price").fill_null(0)).write_parquet("t.pq")


@pytest.mark.parametrize(
    "overrides",
    [
        "data=criteo_tsv data.path=log data.hash_buckets=7 data.multi_hot=2 +data.features.I1.buckets=4",
        "data=table data.path=t.pq data.label=click data.offset=price data.encoding=raw embedding.hash_tables=true "
        "embedding.hash.admit_after=12 embedding.dtype=bfloat16 model=dcnv2 model.pooling=mean",
        f"{TABLE} model=dense_demo +data.features={{tags:{{keep_first:2}}}} data.min_count=20",
        f"{TABLE} +data.features={{user:{{encoding:rows}},age:{{missing_values:[8]}}}} data.min_count=999",
        " ".join(
            [*TOY_DATA, "data.ids_per_row=[1,3,1,2] model._target_=tests.models.custom.WithKeras +model.layer=ReLU"]
        ),
    ],
    ids=["criteo", "hash tables", "unpooled", "rows", "keras"],
)
def test_an_export_checks_itself(capsys, overrides):
    train_run(compose([*overrides.split(), *COMMON]))
    command("export", run_dir="run", output="model")
    assert float(re.search(r"within (\S+) of `predict`", capsys.readouterr().out)[1]) < 1e-5
    assert b"Recsys" not in Path("model/saved_model.pb").read_bytes()


def test_a_wide_table_takes_no_ops_for_each_column(capsys):
    random = np.random.default_rng(0)
    columns = {f"f{i}": random.integers(i, 3 * i + 5, 300).astype(str) for i in range(80)}
    pl.read_csv("t.csv").select("click", "tags", **columns).write_csv("wide.csv")
    kinds = "+data.features={f3:{encoding:rows},f4:{encoding:hash,hash_buckets:3},f9:{encoding:hash,hash_buckets:50}}"
    train_run(compose([*TABLE.split(), "data.path=wide.csv", "model=fm", kinds, "data.dense=[]", *COMMON[2:]]))
    command("export", run_dir="run", output="model")
    assert float(re.search(r"within (\S+) of `predict`", capsys.readouterr().out)[1]) < 1e-5
    assert Path("model/saved_model.pb").read_bytes().count(b"\x12\nLowerBound") in range(1, 20)


def test_the_same_export_can_be_asked_for_again_and_no_other_replaces_it(capsys):
    def stored():
        return {path: path.read_bytes() for path in Path("model").rglob("*") if path.is_file()}

    def refused(message, **keys):
        with pytest.raises(RecsysError, match=message):
            command("export", **{"run_dir": "run", "output": "model", "step": 5} | keys)

    keys = [*TABLE.split(), *COMMON, "trainer.keep_best=false", "trainer.keep_checkpoints=9"]
    train_run(compose(keys))
    command("export", run_dir="run", output="model")
    first = stored()
    train_run(compose([*keys, "trainer.max_steps=6"]))
    command("export", run_dir="./run/", output="model", step=5)
    assert capsys.readouterr().out.endswith("model already holds this export, of the weights of step 5\n")
    refused("differs in its weights", step=6)
    refused("differs in its check_input", check_input="t.csv")
    refused("is not an empty folder", format="sok")
    assert stored() == first
    for path, content in first.items():
        path.write_bytes(bytes([content[0] ^ 1]) + content[1:])
        refused(f"{path} is damaged: .*; remove the export")
        path.write_bytes(content)
    Path("model/assets.extra/receipt.json").write_text('{"files": []}')
    refused("it is no receipt")


def test_an_export_that_differs_is_not_kept(monkeypatch):
    train_run(compose([*TABLE.split(), *COMMON]))
    monkeypatch.setattr(graph_encoding, "UNSEEN_ROW", 0)
    with pytest.raises(RecsysError, match="scores differ from those of `predict`"):
        command("export", run_dir="run", output="model")
    assert not list(Path().glob("model*"))
    with pytest.raises(RecsysError, match="is not an empty folder"):
        command("export", run_dir="run", output="run")


def test_a_dataframe_scores_as_its_parquet_file_does_whatever_the_types():
    frame, n = pd.read_csv("t.csv"), np.arange(300)
    frame["price"] = frame["price"].fillna(-999)
    frame["small"], frame["bytes"] = np.float32(n % 5 + 0.1), [b"x%d" % (i % 3) for i in n]
    frame["day"], frame["flag"] = pd.to_datetime(n % 4, unit="D"), n % 2 == 0
    frame.to_parquet("t.parquet")
    columns = ["data.dense=price", "data.categorical=[user,small,bytes,day,flag]", "data.missing_values=[-999]"]
    train_run(compose([*TABLE.split(), "data.path=t.parquet", *columns, *COMMON]))
    assert Encoding.read(Path("run")).numbers[0].mean > 0
    command("export", run_dir="run", output="model")
    command("predict", run_dir="run", input="t.parquet", output="scores.csv")
    model = runpy.run_module("recsys.serving.mlflow_wrapper")["ExportedModel"]()
    model.load_context(PythonModelContext({"saved_model": "model"}, None))
    np.testing.assert_allclose(model.predict(None, frame)["score"], pl.read_csv("scores.csv")["score"], atol=1e-5)


FRESH = """
import sys
sys.modules["recsys"] = None
import mlflow, pandas as pd, tensorflow as tf
mlflow.set_tracking_uri("sqlite:///outputs/mlflow.db")
model = mlflow.pyfunc.load_model(sys.argv[1])
assert model.metadata.get_input_schema().input_names() == ["price", "age", "user", "ad slot", "tags"]
frame = pd.read_csv("new.csv")
pd.concat([model.predict(frame), model.predict(frame[:1])]).to_csv("pyfunc.csv")
"""


def test_a_sharded_run_goes_through_mlflow_to_a_process_without_recsys(recsys):
    assert (
        recsys(
            *TABLE.split(), *COMMON, "strategy=mirrored", "strategy.sharding=row_wise", "model.batch_norm=true"
        ).returncode
        == 0
    )
    command("export", run_dir="run", output="model")  # as if it was killed before MLflow had it
    done = recsys("export", "run_dir=run", "output=model", "mlflow=true", **AFRESH)
    assert (done.returncode, done.stderr) == (0, "")
    Path("new.csv").write_text(as_text([*click_table(50, 1), ["x", "1", "99", "new", "a|b|c|d|new", "", ""]], ","))
    subprocess.run([sys.executable, "-c", FRESH, done.stdout.split("MLflow: ")[1].strip()], check=True)
    command("predict", run_dir="run", input="new.csv", output="scores.csv")
    expected = pl.read_csv("scores.csv")["score"].to_list()
    np.testing.assert_allclose(pl.read_csv("pyfunc.csv")["score"], [*expected, expected[0]], atol=1e-5)


@pytest.mark.parametrize("form", ["text", "number_or_text", "hexadecimal", "decimal"])
def test_the_graph_makes_the_same_keys_of_any_text(form):
    random = np.random.default_rng(0)
    parts = [
        "0",
        "1",
        "9",
        "00",
        ".0",
        ".",
        "-",
        " ",
        "\u00a0",
        "NA",
        "a",
        "F",
        "ABCDEF12",
        "True",
        "é",
        "12345678",
        "|",
    ]
    texts = pl.Series(["".join(random.choice(parts, random.integers(5))) for _ in range(3000)])
    for category in (Category("c", form), Category("c", form, True, "|", 2, respelt=True)):
        text = pl.select(bare(pl.lit(texts), ["NA"])).to_series()
        expected = keys.bag_keys(text, category, ["NA"]) if category.is_bag else keys.keys_of(text, category)
        bags = [bag if category.is_bag else [bag] for bag in expected.to_list()]
        every = keys.bag_keys(text, Category("c", form, True, "|"), ["NA"]).to_list() if category.is_bag else bags
        good = [i for i, bag in enumerate(every) if None not in bag]
        found = graph_keys.keys_of(tf.constant(texts[good].to_list()), category, ["NA"]).numpy().tolist()
        assert len(good) > 300
        assert [[key for key in row if key >= 0] for row in found] == [bags[i] or [0] for i in good]
