"""Declaring a model's tables and lookups, and shipping a model."""

from pathlib import Path

import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.composition import compose
from recsys.config.model import MODELS, UserModel, shipped_models
from recsys.config.options import defaults
from recsys.config.parse import parse_section
from recsys.config.reference import documented_keys
from recsys.embedding import Lookup
from recsys.models import Block, Dense, Feature, Model, Schema, factory
from recsys.models.layering import measure_layers
from tests.models.custom import Apart

SCHEMA = Schema(1, (Feature("a", 5, 2), Feature("b", 9, 3), Feature("c", 7, 1)))


def create(monkeypatch, declare, block=None):
    class Mine(Model):
        def __init__(self, schema):
            super().__init__(schema)
            declare(self)
            self.add("logit", block or Dense(1))

    monkeypatch.setattr(factory, "_import", lambda _: Mine)
    return factory.create_model(UserModel.model_validate({"_target_": "mine.Mine"}), SCHEMA, 0)


def test_a_table_fits_its_largest_feature_and_vectors_come_in_the_order_declared():
    model = Apart(SCHEMA)
    assert [(table.name, table.rows, table.width) for table in model.tables] == [("pair", 9, 4), ("rest", 7, 3)]
    assert model.lookups == [Lookup("c", "rest", "mean"), Lookup("b", "pair", "mean"), Lookup("a", "pair", "none")]
    assert model.vector_widths == {"pooled": 3 + 4, "each": 2 * 4}


@pytest.mark.parametrize("shared", [False, True])
def test_embed_is_the_short_form(shared):
    short, long = Model(SCHEMA), Model(SCHEMA)
    short.embed(4, "mean", name="v", features=["c", "a"], shared=shared, trainable=False)
    tables = {"c": "v", "a": "v"} if shared else {"c": "v.c", "a": "v.a"}
    for table in dict.fromkeys(tables.values()):
        long.add_table(table, 4, trainable=False)
    long.add_lookup("v", tables, "mean")
    assert vars(short) == vars(long)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (
            lambda m: (m.add_table("users", 2), m.add_lookup("v", {"a": "user"})),
            "unknown table user; did you mean users",
        ),
        (lambda m: (m.add_table("t", 2), m.add_lookup("v", {"z": "t"})), "the data has no feature z"),
        (lambda m: (m.add_table("t", 2), m.add_table("t", 3)), "already has a table named t"),
        (lambda m: (m.add_table("t", 2), m.embed(2)), "no lookup reads the table t"),
        (lambda m: m.embed(2, features=["a", "a"]), "already has a table named a"),
        (lambda m: m.add_table("t", 2), "must declare a lookup"),
        (lambda m: (m.embed(2), m.embed(3)), "already has a tensor named vectors"),
    ],
)
def test_a_mistake_in_them_is_named(monkeypatch, declare, message):
    with pytest.raises(RecsysError, match=message):
        create(monkeypatch, declare)


def test_a_block_that_only_training_calls_is_built_outside_any_graph(monkeypatch):
    class Noise(Block):
        def build(self, width):
            self.scale = tf.constant(2.0)

        def call(self, x, *, context):
            return x * self.scale

    class Noisy(Block):
        def __init__(self):
            self.noise = Noise()

        def call(self, x, *, context):
            return (self.noise(x, context=context) if context.training else x)[:, :1]

    assert create(monkeypatch, lambda model: model.embed(2), Noisy()).blocks["logit"].noise.scale.numpy() == 2


def test_a_variable_made_in_each_call_is_refused(monkeypatch):
    class Forgetful(Block):
        def call(self, x, *, context):
            return x[:, :1] * tf.Variable(1.0)

    with pytest.raises(RecsysError, match="neither trained nor saved"):
        create(monkeypatch, lambda model: model.embed(2), Forgetful())


NEW = "defaults: [/keys_new@_here_, _self_]\n_target_: a.New\nembedding_dim: 8\n"


def test_a_shipped_models_file_defines_its_settings_and_other_files_are_left_alone():
    Path("new.yaml").write_text(NEW + "heads: 2  # Attention heads.\nscale: 1e-3  # Their scale.\n")
    Path("copy.yaml").write_text(NEW)
    Path("variant.yaml").write_text("defaults: [new, _self_]\n")
    Path("own.yaml").write_text("_target_: a.Own\nwidth: null\n")
    ((name, settings),) = shipped_models(Path()).items()
    values = {"_target_": "a.New", "embedding_dim": 8}  # as a run stored it before the other keys came
    assert (name, parse_section(settings, values).arguments()) == (
        "new",
        {"embedding_dim": 8, "heads": 2, "scale": 1e-3},
    )
    assert [key.meaning for key in documented_keys(settings, defaults(settings))][-2:] == [
        "Attention heads.",
        "Their scale.",
    ]
    for wrong, message in (({"heads": 0}, "heads must be greater"), ({"head": 1}, "did you mean heads")):
        with pytest.raises(RecsysError, match=message):
            parse_section(settings, values | wrong)


@pytest.mark.parametrize("line", ["heads: 2", "heads: null  # Attention heads.", "heads: [2"])
def test_a_new_key_without_a_meaning_or_a_type_is_named(line):
    Path("new.yaml").write_text(NEW + line)
    with pytest.raises(RecsysError, match=r"new\.yaml(: the new key heads needs| is not valid YAML)"):
        shipped_models(Path())


@pytest.mark.parametrize("model", MODELS)
def test_the_settings_know_how_many_layers_the_built_model_has(model):
    settings = compose([f"model={model}"]).model
    schema = Schema(1, (*SCHEMA.features, Feature("seen", 7, 4, shares="c", history="seen")))
    assert settings.most_layers() in (None, len(measure_layers(factory.declare_model(settings, schema, 0))))
