"""Models as a user would write them."""

import keras
import numpy as np
import tensorflow as tf

from recsys.embedding import HashPolicy
from recsys.models import MLP, Block, Concatenate, Dense, DotInteraction, Model


class TwoWidths(Model):
    """Every feature feeds one table of width 1 and one of `embedding_dim`."""

    def __init__(self, schema, embedding_dim, top_hidden, dropout, batch_norm, pooling, **unused):
        super().__init__(schema)
        self.embed(1, pooling, name="wide")
        self.embed(embedding_dim, pooling)
        self.add("dots", DotInteraction(embedding_dim))
        self.add("x", Concatenate(), "wide", "dots", "dense")
        self.add("top", MLP(top_hidden, dropout, batch_norm))
        self.add("logit", Dense(1))


class Apart(Model):
    """Tables declared apart from their lookups. The first two features share one, which is also read unpooled."""

    def __init__(self, schema, hashed=False, **unused):
        super().__init__(schema)
        first, second, *others = schema.bag_lengths
        self.add_table("pair", 4)
        self.add_table("rest", 3, hash=HashPolicy() if hashed else None)
        self.add_lookup("pooled", {**dict.fromkeys(others, "rest"), second: "pair"}, "mean")
        self.add_lookup("each", {first: "pair"}, "none")
        self.add("x", Concatenate(), "pooled", "each", "dense")
        self.add("top", MLP([8]))
        self.add("logit", Dense(1))


class _Wrapped(Block):
    def __init__(self, layer):
        self.layers = keras.Sequential([keras.layers.Dense(8, "tanh"), layer, keras.layers.Dense(1)])

    def call(self, x, *, context):
        return self.layers(x, training=context.training)


class WithKeras(Model):
    def __init__(self, schema, layer, **unused):
        super().__init__(schema)
        self.embed(3)
        self.add("keras", _Wrapped(keras.layers.Dropout(0.5) if layer == "Dropout" else getattr(keras.layers, layer)()))


class _Holding(Block):
    """Keeps its weight in the named way."""

    def __init__(self, way):
        self.way = way
        if way == "early":
            self.random_weight("kernel", [3, 1])

    def build(self, width):
        weight, self.module = tf.Variable(tf.ones([width, 1])), tf.Module()
        self.apply = lambda x: x @ weight
        if self.way == "module":
            self.module.weight = weight
        elif self.way == "keras variable":
            self.weight = keras.Variable(tf.ones([width, 1]))
            self.apply = lambda x: x @ self.weight.value
        elif self.way == "regularised":
            self.apply = keras.layers.Dense(1, kernel_regularizer="l2")
        elif self.way == "noisy":
            self.apply = lambda x: tf.nn.dropout(x[:, :1], 0.5)
        elif self.way == "unseeded":
            self.weight = tf.Variable(np.random.default_rng().normal(size=(width, 1)), dtype=tf.float32)
            self.apply = lambda x: x @ self.weight
        elif self.way == "recurrent":
            self.gru = keras.layers.GRU(1)
            self.apply = lambda x: self.gru(x[:, None], training=True)

    def call(self, x, *, context):
        return self.apply(x)


class Holding(Model):
    def __init__(self, schema, way, **unused):
        super().__init__(schema)
        self.embed(3)
        self.add("own", _Holding(way))


class Tied(Model):
    def __init__(self, schema, **unused):
        super().__init__(schema)
        self.embed(3)
        self.add("first", Dense(4))
        self.add("once", shared := Dense(4))
        self.add("again", shared)
        self.add("logit", Dense(1))


class OwnCall(TwoWidths):
    def call(self, dense, vectors, *, context):
        return 2 * super().call(dense, vectors, context=context)


class _Sum(Block):
    def call(self, x, *, context):
        return tf.reduce_sum(x, axis=1, keepdims=True)


class SummedFilms(Model):
    """Its logit does not tell in which column an id stood."""

    def __init__(self, schema, **unused):
        super().__init__(schema)
        self.embed(2, shared=True)
        self.add("logit", _Sum())


class OwnLogits(Model):
    def __init__(self, schema, **unused):
        super().__init__(schema)
        self.embed(2)
        self.add("logits", Dense(len(schema.tasks)))
