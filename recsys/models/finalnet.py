"""FinalNet: layers that multiply, in two blocks that learn from each other."""

from collections.abc import Sequence

import tensorflow as tf

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.errors import RecsysError
from recsys.models.block import Block, Context, SideLoss
from recsys.models.dropout import Dropout
from recsys.models.factorization import add_vectors
from recsys.models.layers import Dense, in_a_row
from recsys.models.model import Model
from recsys.models.norm import NormReluDropout


class FactorizedLayer(Block):
    """[a, a ⊙ b] of the two halves of a linear layer, then batch norm if asked for, a ReLU, and dropout."""

    def __init__(self, width: int, dropout: float = 0.0, batch_norm: bool = False) -> None:
        if width % 2:
            raise RecsysError(f"a layer of model=finalnet has two halves, so its width must be even, got {width}")
        self.linear, self.dropout = Dense(width), Dropout(dropout)
        self.norm = NormReluDropout(self.dropout) if batch_norm else None

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        a, b = tf.split(in_a_row(x, [self.linear], context), 2, axis=1)
        x = tf.concat([a, a * b], axis=1)
        return self.norm(x, context=context) if self.norm else self.dropout(tf.nn.relu(x), context=context)


class FieldGate(Block):
    """The vectors, and beside them each times a gate. That is linear across the fields, and starts at 1."""

    def __init__(self, width: int) -> None:
        self._width = width

    def build(self, *widths: int) -> None:
        fields = widths[0] // self._width
        self.kernel, self.bias = tf.Variable(tf.zeros([fields, fields])), tf.Variable(tf.ones([fields]))

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        fields = self.bias.shape[0]
        across = tf.reshape(tf.transpose(tf.reshape(x, [-1, fields, self._width]), [0, 2, 1]), [-1, fields])
        gates = tf.reshape(tf.nn.bias_add(across @ self.kernel, self.bias), [-1, self._width, fields])
        return tf.concat([x, x * tf.reshape(tf.transpose(gates, [0, 2, 1]), [-1, x.shape[1]])], axis=1)


class MutualMean(Block):
    """The mean of two blocks' logits, given each one's for the first task, then for the next, and so on.

    In training both blocks also learn from that mean.
    """

    def call(self, *logits: tf.Tensor, context: Context) -> tf.Tensor:
        first, second = tf.concat(logits[::2], axis=1), tf.concat(logits[1::2], axis=1)
        mean = (first + second) / 2
        if context.side_losses is not None:
            context.side_losses.extend([SideLoss(first, mean), SideLoss(second, mean)])
        return mean


class FinalNet(Model):
    """The mean logit of two blocks of factorized layers, the first behind a gate (Zhu et al., SIGIR 2023).

    A layer gives [a, a ⊙ b], where a and b are the halves of a linear layer. Each block also learns the mean's score,
    which the logged loss leaves out. Each task has its own last layer in both blocks.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        top_hidden: Sequence[int],
        second_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        vectors = add_vectors(self, embedding_dim, pooling)
        self.add("gated", FieldGate(embedding_dim), vectors)
        ends = {"first": "gated", "second": vectors}
        for name, hidden in (("first", top_hidden), ("second", second_hidden)):
            for number, width in enumerate(hidden, 1):
                self.add(f"{name}{number}", FactorizedLayer(width, dropout, batch_norm), ends[name])
                ends[name] = f"{name}{number}"
        heads = {f"{name} logit{task}": end for task in schema.task_suffixes for name, end in ends.items()}
        for head, end in heads.items():
            self.add(head, Dense(1), end)
        self.add("logit", MutualMean(), *heads)
