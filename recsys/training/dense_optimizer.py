"""The optimizer of the dense weights: the tables' formulas, in one fused op or in stock ops."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from recsys.config.optimizer import DenseOptimizerSettings
from recsys.embedding import stock_updates
from recsys.embedding.rule import Rule
from recsys.runtime import kernels


class DenseOptimizer:
    def __init__(self, settings: DenseOptimizerSettings, weights: Sequence[tf.Variable], stock_ops: bool) -> None:
        self._rule, self._weights = Rule.of(settings), weights
        self._fused = None if stock_ops else kernels.fused_op("update_dense")
        self.state = [
            [tf.Variable(tf.fill(weight.shape, value), trainable=False) for value in self._rule.first_state]
            for weight in weights
        ]

    def apply(self, gradients: Sequence[tf.Tensor], step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None) -> None:
        if self._fused is None:
            for weight, state, gradient in zip(self._weights, self.state, gradients, strict=True):
                scaled = gradient if scale is None else gradient * scale
                stock_updates.update_all(self._rule, weight, state, scaled, step, rate)
        elif self._weights:
            self._fused(
                step,
                rate,
                1.0 if scale is None else scale,
                gradients,
                [weight.handle for weight in self._weights],
                [slot.handle for state in self.state for slot in state],
                **dataclasses.asdict(self._rule),
            )
