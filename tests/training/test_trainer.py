"""Whole runs, in this process."""

import json
from pathlib import Path

import numpy as np
import pytest

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.config.trainer import TrainerSettings
from recsys.training.early_stopping import EarlyStopping, Evaluation, StoppingState
from tests.toys import TOY, TOY_MODEL, as_text, criteo_rows, curve, saved_weights, train, write_binary

OVERFIT = ["model=dcnv2", "optimizer.lr=0.02", "trainer.epochs=40", "trainer.patience_evals=3"]


@pytest.mark.parametrize(
    ("overrides", "reason", "evaluations"),
    [
        ("trainer.epochs=2", "epochs", [8, 16]),
        ("trainer.max_steps=19", "max_steps", [8, 16, 19]),
        ("trainer.epochs=2 trainer.eval_every_steps=7", "epochs", [7, 14, 16]),
        ("trainer.epochs=3 trainer.eval_every_steps=0", "epochs", [24]),
        ("trainer.epochs=9 trainer.target_auc=0.2", "target_auc", [8]),
        ("trainer.epochs=9 trainer.max_seconds=1e-9", "max_seconds", [1]),
    ],
)
def test_when_a_run_evaluates_and_why_it_stops(overrides, reason, evaluations):
    result = train("run_dir=run", *overrides.split())
    assert (result["status"], result["stop_reason"], result["steps"]) == ("finished", reason, evaluations[-1])
    assert list(curve("run", "valid/auc")) == evaluations
    assert (result["valid"]["rows"], result["test"]["rows"]) == (500, 300)
    assert json.loads(Path("run/result.json").read_text()) == result


@pytest.mark.parametrize(
    "extra",
    [
        "model.batch_norm=true model.dropout=0.1",
        "embedding=tf trainer.monitor=logloss",
        "embedding.hash_tables=true embedding.hash.capacity=64 embedding.hash.partitions=2 embedding.dtype=bfloat16",
    ],
)
def test_patience_stops_the_run_and_the_best_weights_are_tested(extra):
    result = train("run_dir=run", *OVERFIT, *extra.split())
    scores = curve("run", "valid/logloss" if "logloss" in extra else "valid/auc")
    best = (min if "logloss" in extra else max)(scores, key=scores.get)
    assert (result["stop_reason"], result["weights_step"], result["steps"]) == ("patience", best, best + 3 * 8)
    assert sorted(int(path.name[5:]) for path in Path("run/checkpoints").iterdir()) == [best, best + 16, best + 24]
    stopped_there = train(*OVERFIT, *extra.split(), f"trainer.max_steps={best}", "trainer.keep_best=false")
    assert (result["valid"], result["test"]) == (stopped_there["valid"], stopped_there["test"])
    last = train(*OVERFIT, *extra.split(), "trainer.keep_best=false")
    assert last["weights_digest"] == result["weights_digest"] != stopped_there["weights_digest"]
    assert last["test"] != result["test"]


def test_gains_smaller_than_min_delta_make_a_best_but_count_only_together():
    stopping = EarlyStopping(
        TrainerSettings(global_batch_size=1, epochs=1, min_delta=0.1, patience_evals=2), StoppingState()
    )
    seen = []
    for auc in (0.5, 0.56, 0.62, 0.62, 0.63):
        evaluation = Evaluation(1, {"auc": auc})
        seen.append((stopping.observe(evaluation), stopping.count(evaluation), stopping.reason()))
    assert seen == [(1, 1, None), (1, 0, None), (1, 1, None), (0, 0, None), (1, 0, "patience")]


def test_tables_and_dense_layers_have_their_own_schedules():
    schedules = ["schedule=plateau", "trainer.min_delta=1", "embedding_schedule=warmup_poly"]
    train("run_dir=run", *schedules, "embedding_optimizer=sgd", "trainer.epochs=4")
    assert curve("run", "train/lr") == pytest.approx({8: 1e-3, 16: 1e-3, 24: 1e-4, 32: 1e-5})
    assert curve("run", "train/embedding_lr") == pytest.approx({8: 0.008, 16: 0.016, 24: 0.024, 32: 0.032})


def test_the_digest_follows_the_seed_the_order_and_the_tables_but_not_their_kind():
    def digest(*overrides):
        return train("model.dropout=0.2", "trainer.epochs=2", "data.table_sizes=[5,9]", *overrides)["weights_digest"]

    first = digest()
    assert digest("embedding.hash_tables=true", "trainer.eval_every_steps=3") == first
    assert len({first, digest("seed=1"), digest("data.shuffle=false"), digest("embedding.frozen=C2")}) == 4


def test_hash_tables_log_their_counts():
    train("run_dir=run", "embedding.hash_tables=true", "embedding.hash.capacity=64", "embedding.hash.partitions=1")
    size, admissions, evictions = (curve("run", f"tables/C4/{n}")[8] for n in ("size", "admissions", "evictions"))
    assert size == 64 == admissions - evictions < admissions


@pytest.mark.parametrize("model", ["dlrm", "dlrm_dcnv2", "dcn", "dcnv2", "dense_demo"])
def test_every_model_learns_from_ids_alone(model):
    # In dense_demo all features share one table, so a row must be wide enough to serve four unrelated ids.
    sizes = ["data.rows=40000", "data.test_rows=5000", "model.embedding_dim=16", "model.top_hidden=[64]"]
    result = train(f"model={model}", "data.dense_features=0", *sizes, "optimizer.lr=0.01")
    assert result["test"]["auc"] > 0.5 + 0.7 * (result["test"]["best_possible_auc"] - 0.5)


@pytest.mark.parametrize("encoding", ["hash", "vocabulary", "raw"])
def test_criteo_text_trains_and_its_encoding_stays_with_the_run(encoding):
    Path("log.tsv").write_text(as_text(criteo_rows(3000)))
    data = ["data=criteo_tsv", "data.path=log.tsv", f"data.encoding={encoding}", "data.hash_buckets=101"]
    rest = [f"embedding.hash_tables={encoding == 'raw'}", "model=dcn", "optimizer.lr=0.01", "trainer.epochs=4"]
    assert train_run(compose([*data, *rest, *TOY_MODEL, "tracking.mlflow=false", "run_dir=run"]))["test"]["auc"] > 0.65
    stored = json.loads(Path("run/encoding/encoding.json").read_text())
    assert (stored["id_kinds"][0], stored["schema"]["features"][0]["size"]) == (
        encoding,
        {"hash": 102, "vocabulary": 8}.get(encoding),
    )
    if encoding == "vocabulary":
        assert len(np.load("run/encoding/vocabulary-0.npy")) == 6


@pytest.mark.parametrize("steps", [1, 50])
def test_a_run_that_diverges_is_an_error_even_on_its_last_step(steps):
    with pytest.raises(RecsysError, match="at step"):
        train("run_dir=run", "optimizer=sgd", "optimizer.lr=1e30", f"trainer.max_steps={steps}")
    result = json.loads(Path("run/result.json").read_text())
    assert (result["status"], result["valid"]) == ("diverged", None)


@pytest.mark.parametrize(("clicks", "message"), [(0, "80 training rows have one class"), (5, "validation rows")])
def test_one_class_is_refused_before_training(clicks, message):
    zeros = np.zeros((100, 13), np.int32)
    write_binary("set", np.int32(np.arange(100) < clicks), zeros, zeros, vocab_sizes=[1] * 13)
    with pytest.raises(RecsysError, match=message):
        train_run(compose(["data=binary", "data.path=set", "run_dir=run"]))
    assert not Path("run").exists()


@pytest.mark.parametrize("way", ["module", "keras variable", "recurrent"])
def test_weights_kept_in_other_ways_are_trained_and_saved(way):
    for name, steps in (("a", 1), ("b", 2)):
        train(
            "model._target_=tests.models.custom.Holding",
            f"+model.way={way}",
            f"trainer.max_steps={steps}",
            f"run_dir={name}",
        )
    first, second = saved_weights("a"), saved_weights("b")
    assert any((first[name] != second[name]).any() for name in first if name.startswith("/own/"))


def test_keras_layers_in_a_users_block_train_repeatably():
    keras = ["model._target_=tests.models.custom.WithKeras", "+model.layer=LayerNormalization", "optimizer.lr=0.02"]
    first, again = (train(*keras, "data.rows=5000", f"run_dir={name}") for name in "ab")
    assert first["weights_digest"] == again["weights_digest"]
    assert first["test"]["auc"] > 0.6
    assert len(np.load(Path("a", first["weights"], "dense.npz"))) == 6


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model._target_=tests.models.custom.WithKeras +model.layer=Dropout", "use recsys.models.Dropout"),
        ("model._target_=tests.models.custom.WithKeras +model.layer=BatchNormalization", "recsys.models.BatchNorm"),
        ("model._target_=tests.models.custom.WithKeras", "model.layer is not set"),
        ("model._target_=recsys.models.dlrm.DLRM +model.droput=0.1", "did you mean model.dropout"),
        ("model._target_=tests.models.custom.Nothing", "cannot import"),
        ("model._target_=nowhere.Model", "there is no module 'nowhere'"),
        ("model._target_=json.loads", "not a subclass"),
        ("model._target_=tests.models.custom.Holding +model.way=closure", "neither trained nor saved"),
        ("model._target_=tests.models.custom.Holding +model.way=early", "call random_weight in `build`"),
        ("model._target_=tests.models.custom.Holding +model.way=regularised", "regulariser"),
        ("model._target_=tests.models.custom.Holding +model.way=noisy", "draws random numbers with RandomUniform"),
        ("embedding.frozen=[C1] embedding.hash_tables=true", "would stay empty"),
        ("embedding.frozen=[C9]", "there is no table C9"),
    ],
)
def test_a_model_that_cannot_be_built_leaves_no_run_folder(overrides, message):
    with pytest.raises(RecsysError, match=message):
        train_run(compose([*TOY, "run_dir=run", *overrides.split()]))
    assert not Path("run").exists()
