"""One rank's layers."""

import itertools

import tensorflow as tf

from recsys.models.block import Context
from recsys.models.layering import take_units
from recsys.models.model import Model
from recsys.training.pipeline.cuts import Cuts


class Stage:
    """It takes its own layers from a model that is not built yet, with the names and first weights they have there."""

    def __init__(self, model: Model, cuts: Cuts, number: int) -> None:
        self._model, own = model, cuts.units(number)
        self._units = [unit for unit, *_ in itertools.islice(take_units(model), own.start, own.stop)]
        self._incoming, self._outgoing = cuts.incoming(number), cuts.incoming(number + 1)
        self.input_width = sum(self._incoming.values())
        self.variables = {name: one for unit in self._units for name, one in unit.block.variables().items()}

    def __call__(self, dense: tf.Tensor, incoming: tf.Tensor, context: Context) -> tf.Tensor:
        """What comes in and what goes out are each the tensors that later layers read, side by side."""
        parts = tf.split(incoming, list(self._incoming.values()), axis=1) if len(self._incoming) > 1 else [incoming]
        tensors = self._model.split_dense(dense) | dict(zip(self._incoming, parts, strict=True))
        for unit in self._units:
            inputs = (self._model.shaped(name, tensors[name]) for name in unit.inputs)
            tensors[unit.output] = unit.block(*inputs, context=context)
        return tf.concat([tensors[name] for name in self._outgoing], axis=1)
