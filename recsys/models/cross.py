"""The cross networks of DCN and DCN-V2. Each takes x₀ [rows, d] and returns [rows, d]."""

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.models.layers import Dense, stackable
from recsys.models.stack import Stack, stacks_in


class VectorCross(Block):
    """`layers` times x ← x₀·(xᵀw) + b + x (arXiv 1708.05123)."""

    def __init__(self, layers: int) -> None:
        self.projections = [Dense(1, bias=False) for _ in range(layers)]

    def build(self, *widths: int) -> None:
        self.biases = [tf.Variable(tf.zeros(widths)) for _ in self.projections]

    def call(self, x0: tf.Tensor, *, context: Context) -> tf.Tensor:
        x = x0
        for projection, bias in zip(self.projections, self.biases, strict=True):
            x = tf.nn.bias_add(x0 * projection(x, context=context), bias) + x
        return x


class MatrixCross(Block):
    """`layers` times x ← x₀ ⊙ (Mx + b) + x (arXiv 2008.13535). With a `rank`, M = UVᵀ and both are d × rank."""

    mixed = True

    def __init__(self, layers: int, rank: int | None = None) -> None:
        self.count = layers
        self.down = [Dense(rank, bias=False) for _ in range(layers)] if rank else []

    def build(self, *widths: int) -> None:
        self.up = [Dense(widths[0]) for _ in range(self.count)]

    def call(self, x0: tf.Tensor, *, context: Context) -> tf.Tensor:
        in_order = [layer for pair in zip(self.down, self.up, strict=False) for layer in pair] or self.up
        layers, each = stackable(x0, in_order, context), 1 + bool(self.down)
        if len(layers) == each * len(self.up) > 0 and all(layer.activation == "none" for layer in layers):
            layers[each - 1 :: each] = [up._replace(activation="cross") for up in layers[each - 1 :: each]]
            return Stack(layers, context)(x0)
        x = x0
        for i, up in enumerate(self.up):
            x = x0 * up(self.down[i](x, context=context) if self.down else x, context=context) + x
        return x

    def _rounds_by_itself(self, context: Context) -> bool:
        return type(self).call is MatrixCross.call and stacks_in(context)


class MixedCross(Block):
    """DCN-V2's mixture of experts: `layers` times x ← x + Σᵢ Gᵢ(x) · x₀ ⊙ (Uᵢ tanh(Cᵢ tanh(Vᵢᵀx)) + b).

    Uᵢ and Vᵢ are d × rank, Cᵢ is rank × rank, and the gates G are a softmax of a linear function of x.
    """

    def __init__(self, layers: int, rank: int, experts: int) -> None:
        self.rank, self.experts = rank, experts
        self.gates = [Dense(experts, bias=False) for _ in range(layers)]
        self.down = [Dense(experts * rank, bias=False) for _ in range(layers)]

    def build(self, *widths: int) -> None:
        shape = [self.experts, self.rank, self.rank]
        self.mixes = [self.random_weight(f"mixes/{i}", shape, self.rank**-0.5) for i in range(len(self.down))]
        self.up = [Dense(widths[0]) for _ in self.down]

    def call(self, x0: tf.Tensor, *, context: Context) -> tf.Tensor:
        x = x0
        for gate, down, mix, up in zip(self.gates, self.down, self.mixes, self.up, strict=True):
            low = tf.reshape(tf.tanh(down(x, context=context)), [-1, self.experts, self.rank])
            gated = tf.tanh(tf.einsum("nei,eij->nej", low, mix)) * tf.nn.softmax(gate(x, context=context))[:, :, None]
            # The gates add up to 1, so one product with all the Uᵢ, and b once, give the sum over the experts.
            x = x0 * up(tf.reshape(gated, [-1, self.experts * self.rank]), context=context) + x
        return x
