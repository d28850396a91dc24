"""Long bags, features that share a table or have their own width, and vectors."""

import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from recsys import RecsysError
from recsys.commands.train import train
from recsys.composition import compose
from recsys.data.preparing import pieces
from recsys.data.reading import streams
from tests.events.logs import keys_by_number, prepared, write_csv
from tests.toys import all_rows, command, saved_weights

KEYS = [
    "data=table",
    "data.path=rows.csv",
    "data.label=click",
    "data.dense=[number]",
    "data.categorical=[item,bag]",
    "+data.features.bag.separator='|'",
    "tracking.mlflow=false",
    "trainer.global_batch_size=32",
]


def write_rows(longest=300, rows=200):
    generator = random.Random(0)
    lengths = [longest if number == 7 else generator.randrange(6) for number in range(rows)]
    found = [
        {"click": number % 2, "item": generator.randrange(20), "number": number % 1000}
        | {"bag": "|".join(str(generator.randrange(40)) for _ in range(length))}
        for number, length in enumerate(lengths)
    ]
    write_csv("rows.csv", found)
    return found


def predicted(run, path="rows.csv"):
    command("predict", run_dir=run, input=path, output="scores.parquet")
    return pl.read_parquet("scores.parquet")["score"].to_numpy()


def test_one_long_bag_costs_only_its_own_row():
    write_rows(5000, rows=2000)
    data, _ = prepared(*KEYS)
    assert sum(path.stat().st_size for path in data.folder.glob("*/*.bin")) < 2000 * 60
    assert len(data.datasets["train"].take(np.arange(100, 200)).bag_values) < 600


@pytest.mark.parametrize("split", ["last", "random"])
def test_jagged_bags_hold_what_padded_ones_do_however_the_work_is_divided(split, monkeypatch):
    write_rows()
    jagged, padded = (prepared(*KEYS, f"data.split={split}", f"data.pad_bags={pad}")[0] for pad in (False, True))
    assert (len(jagged.schema.jagged), len(padded.schema.jagged)) == (1, 0)
    monkeypatch.setattr(streams, "CHUNK_CHARACTERS", 500)
    monkeypatch.setattr(pieces, "GROUP_BYTES", 2000)
    divided, _ = prepared(*KEYS, f"data.split={split}", "data.cache_dir=other")
    assert keys_by_number(jagged) == keys_by_number(padded) == keys_by_number(divided)
    assert jagged.fingerprint == divided.fingerprint


@pytest.mark.parametrize(
    "keys",
    [
        "model=mlp",
        "model=deepfm model.pooling=mean embedding=tf",
        "model=dlrm embedding.hash_tables=true data.encoding=raw",
        "model=logistic trainer=lbfgs model.pooling=mean trainer.tolerance=1e-9",
    ],
)
def test_jagged_bags_train_and_score_as_padded_ones(keys):
    write_rows()
    for pad in ("true", "false"):
        train(compose([*KEYS, *keys.split(), f"data.pad_bags={pad}", f"run_dir=pad_{pad}"]))
    padded, jagged = saved_weights("pad_true"), saved_weights("pad_false")
    for name, weights in padded.items():
        np.testing.assert_allclose(jagged[name], weights, atol=2e-5, err_msg=name)
    write_rows(longest=2000)
    np.testing.assert_allclose(predicted("pad_false"), predicted("pad_true"), atol=1e-4)


def test_prepared_jagged_rows_train_as_binary_files():
    write_rows()
    data, _ = prepared(*KEYS, "data.standardize=true")
    first = train(compose([*KEYS, "run_dir=raw"]))
    second = train(compose(["data=binary", f"data.path={data.folder}", *KEYS[-2:], "run_dir=binary"]))
    assert first["weights_digest"] == second["weights_digest"]
    command("export", run_dir="binary", output="exported")


def test_keep_last_cuts_a_bag_from_its_end():
    write_rows()
    whole, cut = (keys_by_number(prepared(*KEYS, *more)[0]) for more in ([], ["+data.features.bag.keep_last=2"]))
    assert [row["bag"] for row in cut.values()] == [row["bag"][-2:] for row in whole.values()]


@pytest.mark.parametrize("encoding", ["vocabulary", "hash", "rows"])
def test_a_feature_that_shares_gives_an_id_the_row_of_its_owner(encoding):
    write_csv(
        "rows.csv", [{"click": i % 2, "item": i % 9, "bag": f"{i % 9}|{10 + i % 3}", "number": i} for i in range(60)]
    )
    data, _ = prepared(*KEYS, "+data.features.bag.shares=item", f"+data.features.item.encoding={encoding}")
    batch = all_rows(data.datasets["train"])
    assert batch.bag_values[::2].tolist() == batch.ids[:, 0].tolist()
    assert len({*batch.bag_values.tolist()}) == 12
    assert len({feature.size for feature in data.schema.features}) == 1


@pytest.mark.parametrize("model", ["din", "dlrm", "fm", "mmoe"])
def test_shared_tables_and_own_widths_reach_the_export(model):
    write_rows()
    keys = ["+data.features.bag.shares=item", "+data.features.bag.keep_last=4", "+data.features.item.embedding_dim=3"]
    train(compose([*KEYS, *keys, "+data.features.number.buckets=4", f"model={model}", "run_dir=run"]))
    weights = saved_weights("run")
    assert weights["rows of item"].shape == (42, 3)
    assert "rows of bag" not in weights
    command("export", run_dir="run", output="exported")  # which checks itself


def test_a_width_needs_no_new_preparation():
    write_rows()
    assert len({prepared(*KEYS, f"+data.features.item.embedding_dim={width}")[0].folder for width in (4, 8)}) == 1


VECTORS = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
VECTOR_KEYS = [*KEYS[:3], "data.vectors=[text]", *KEYS[-2:]]


def write_vectors(path, vectors):
    frame = pl.DataFrame({"click": np.arange(40) % 2, "item": ["a", "b"] * 20, "text": vectors})
    frame.write_parquet(path) if path.endswith("parquet") else frame.write_csv(path)


def test_vectors_are_the_same_in_every_form_and_zeros_where_missing():
    rows = [None, *VECTORS[1:].tolist()]
    texts = [
        [row and f"{a}{between.join(str(np.float32(one)) for one in row)}{b}" for row in rows]
        for a, between, b in [("", " ", ""), ("[", ", ", "]"), ("{", ",", "}"), ("", "|", ""), ("[ ", "  \n ", "]")]
    ]
    typed = [
        pl.Series(rows, dtype=kind) for kind in (pl.List(pl.Float32), pl.List(pl.Float64), pl.Array(pl.Float32, 3))
    ]
    typed.append(pl.Series([[np.nan] * 3, *rows[1:]]))
    for path, vectors in [*(("rows.csv", own) for own in texts), *(("rows.parquet", own) for own in typed)]:
        write_vectors(path, vectors)
        data, _ = prepared(*VECTOR_KEYS, f"data.path={path}")
        np.testing.assert_array_equal(all_rows(data.datasets["train"]).dense, [[0, 0, 0], *VECTORS[1:32]])


def test_vectors_of_a_side_table_are_served_and_exported():
    write_rows()
    pl.DataFrame({"item": range(15), "text": VECTORS[:15]}).write_parquet("items.parquet")
    train(compose([*KEYS, "data.vectors=text", "+data.join.items={path:items.parquet,key:item}", "run_dir=run"]))
    command("export", run_dir="run", output="exported")
    pl.read_csv("rows.csv").join(pl.read_parquet("items.parquet"), "item", "left", maintain_order="left").write_parquet(
        "all.parquet"
    )
    np.testing.assert_array_equal(predicted("run"), predicted("run", "all.parquet"))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ("1 2", "line 41: text is '1 2', expected 3 finite numbers, not 2"),
        ("1 nan 2", "expected 3 finite"),
        ("0,5 1,5 2", "expected 3"),
    ],
)
def test_a_vector_that_is_not_like_the_others_is_refused(odd, message):
    write_vectors("rows.csv", ["1 2 3"] * 39 + [odd])
    with pytest.raises(RecsysError, match=message):
        prepared(*VECTOR_KEYS)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("+data.features.bag.shares=number", "shares must name a categorical feature, and number is dense"),
        ("+data.features.bag.shares=bag", "bag has no table of its own"),
        ("+data.features.bag.shares=item +data.features.bag.min_count=2", "so set data.features.item.min_count"),
        ("+data.features.item.keep_last=2", "keep_last needs a bag"),
        ("+data.features.bag.keep_last=2 +data.features.bag.keep_first=2", "only one of keep_first and keep_last"),
        ("+data.features.number.embedding_dim=2", "embedding_dim does not apply, since number is dense"),
        ("model=din", "model=din reads histories, and the data has none"),
    ],
)
def test_keys_that_cannot_apply_are_refused(keys, message):
    write_rows()
    with pytest.raises(RecsysError, match=message):
        train(compose([*KEYS, *keys.split(), "run_dir=run"]))
    assert not Path("run").exists()
