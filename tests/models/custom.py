"""Models as a user would write them."""

import keras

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
