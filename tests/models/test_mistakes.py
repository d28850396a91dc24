"""A mistake in the user's own model is named, with its block and its line."""

import re

import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.config.model import UserModel
from recsys.models import MLP, Block, Concatenate, Dense, Feature, Model, Schema, factory


class Own(Block):
    def __init__(self, function):
        self.function = function

    def call(self, x, *, context):
        return self.function(x)


def create(monkeypatch, function, hidden=(4,), joined="own"):
    class Mine(Model):
        def __init__(self, schema, hidden):
            super().__init__(schema)
            self.embed(3)
            self.add("own", Own(function))
            self.add("both", Concatenate(), joined, "dense")
            self.add("top", MLP(hidden))
            self.add("logit", Dense(1))

    monkeypatch.setattr(factory, "_import", lambda _: Mine)
    settings = UserModel.model_validate({"_target_": "mine.Mine", "hidden": hidden})
    return factory.create_model(settings, Schema(2, (Feature("a", 5, 1), Feature("b", 5, 1))), 0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.reshape(x, [-1, 5]), "block own (Own), given [rows, 6], failed at HERE: Input to reshape"),
        (lambda x: x.nothing, "block own (Own), given [rows, 6], failed at HERE: AttributeError"),
        (lambda x: None, "block own (Own) returns nothing"),
        (lambda x: tf.reshape(x, [-1, 2, 3]), "block both (Concatenate), given [rows, 2, 3] and [rows, 2], failed: "),
    ],
)
def test_a_faulty_block_is_named(monkeypatch, function, message):
    here = f"{__file__}:{function.__code__.co_firstlineno}"
    with pytest.raises(RecsysError, match="^" + re.escape(message.replace("HERE", here))) as refusal:
        create(monkeypatch, function)
    assert "\n" not in str(refusal.value)


def test_a_key_that_the_constructor_cannot_use_is_shown(monkeypatch):
    with pytest.raises(RecsysError, match=r"^model: Mine\(hidden=32\) failed at .*test_mistakes.py:\d+: TypeError"):
        create(monkeypatch, tf.identity, hidden=32)


def test_a_block_that_nothing_reads_is_found(monkeypatch):
    assert create(monkeypatch, tf.identity).unread() == []
    assert create(monkeypatch, tf.identity, joined="vectors").unread() == ["own"]
