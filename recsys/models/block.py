"""A piece of a model, and what it knows about the step that calls it."""

import contextvars
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from recsys.errors import RecsysError
from recsys.models.blame import blamed_on
from recsys.randomness import generator
from recsys.runtime.failures import require_room

# Set while a model is built whose weights will be replaced. A user's block may derive constants from what it draws.
TO_BE_LOADED = contextvars.ContextVar("to be loaded", default=False)
_MANY_WEIGHTS = 1 << 22


class SideLoss(NamedTuple):
    """Logits, [rows, tasks], that take the tasks' loss: against the scores of a `teacher`'s logits, or the labels."""

    logits: tf.Tensor
    teacher: tf.Tensor | None = None


@dataclass(frozen=True)
class Context:
    """Tells a block about its step: `training`, `step`, `mask` (0 for rows that pad the batch), `first_row` (in the
    global batch), `all_reduce` (a differentiable sum over workers), `stock_ops` and `dtype`.
    """

    training: bool
    step: tf.Tensor  # int64, from 1
    first_row: int  # of this rank's slice, in the global batch
    mask: tf.Tensor  # [rows]: 1 for a real row, 0 for the padding of a short batch
    all_reduce: Callable[[Sequence[tf.Tensor]], list[tf.Tensor]]  # sums over the ranks, differentiably
    stock_ops: bool  # use none of our kernels
    dtype: tf.DType = tf.float32  # that `mixed` blocks compute in
    gates: dict[str, tf.Tensor] | None = None  # while validating, takes each task's weights of its experts
    frozen: bool = False  # no weight changes while this graph lives, so our kernels keep them packed
    side_losses: list[SideLoss] | None = None  # in training, takes what is to be trained besides the model's logits


class Block:
    """Turns [rows, width] tensors into one. Subclasses write `call(*inputs, context)`, and perhaps `build`.

    Blocks, variables, modules and Keras layers are found among a block's attributes, also inside lists and dicts. Their
    path from the model is their name, and with the run's seed it fixes their random values. A weight that is kept
    anywhere else is an error. A block is tried on two rows at start-up, and a fault is reported with its name and your
    line.

    Under mixed precision a block gets float32, unless it sets `mixed = True` and casts its weights to its input's type.
    """

    # Whether `call` takes 16-bit inputs, and casts its weights to them. Otherwise it always gets float32.
    mixed = False
    path = ""
    seed = 0
    _called = False

    def build(self, *widths: int) -> None:
        """Creates the weights, given the width of each input.

        It runs once, before the first `call`.
        """

    # Subclasses name their own inputs: call(self, x, *, context), call(self, a, b, *, context).
    call: Callable[..., tf.Tensor]

    def __call__(self, *inputs: tf.Tensor, context: Context) -> tf.Tensor:
        if self._called:
            return self._call_in_precision(inputs, context)
        self._called = True
        name = f"block {self.path} ({type(self).__name__})" if self.path else type(self).__name__
        shapes = " and ".join(f"[{', '.join(['rows', *map(str, x.shape[1:])])}]" for x in inputs)
        with blamed_on(f"{name}, given {shapes},"):
            self.build(*(x.shape[-1] for x in inputs))
            self.name_parts()
            result = self._call_in_precision(inputs, context)
        if result is None:
            raise RecsysError(f"{name} returns nothing from `call`")
        return result

    def _call_in_precision(self, inputs: Sequence[tf.Tensor], context: Context) -> tf.Tensor:
        if context.dtype == tf.float32:
            return self.call(*inputs, context=context)
        dtype = context.dtype if self.mixed and not self._rounds_by_itself(context) else tf.float32
        result = self.call(*(tf.cast(x, dtype) if x.dtype.is_floating else x for x in inputs), context=context)
        return tf.cast(result, inputs[0].dtype) if inputs[0].dtype.is_floating else result

    def _rounds_by_itself(self, context: Context) -> bool:
        """Our kernels take and give float32 in any precision, which saves the casts."""
        return False

    def name_parts(self) -> None:
        """Gives the blocks directly below this one their paths and the seed."""
        for path, part in self._parts():
            if isinstance(part, Block) and not part.path:
                part.path, part.seed = path, self.seed

    def random_weight(self, name: str, shape: Sequence[int], std: float | None = None) -> tf.Variable:
        """Returns a normal weight that depends only on the seed and its name. `std` defaults to Glorot's.

        That is √(2 / (inputs + outputs)). Call it in `build`.
        """
        if not self._called:
            raise RecsysError(f"{type(self).__name__}: call random_weight in `build`; before that a block has no seed")
        std = math.sqrt(2 / (shape[0] + shape[-1])) if std is None else std
        if TO_BE_LOADED.get() and math.prod(shape) > _MANY_WEIGHTS and type(self).__module__.startswith("recsys."):
            require_room(shape, copies=2)
            return tf.Variable(tf.zeros(shape))
        require_room(shape, copies=3)  # they are drawn as float64
        return tf.Variable(generator(self.seed, self.path, name).normal(0, std, shape).astype(np.float32))

    def variables(self) -> dict[str, tf.Variable]:
        """Every variable below this block, trainable or not, once each."""
        found: dict[str, tf.Variable] = {}
        keras = sys.modules.get("keras")  # slow to import, and without it there is no layer of its to find
        for path, part in self._parts():
            if isinstance(part, Block):
                found |= part.variables()
            elif keras and isinstance(part, keras.Layer):
                found |= _keras_variables(path, part)
            elif isinstance(part, tf.Module):
                found |= {f"{path}/{i}": variable for i, variable in enumerate(part.variables)}
            elif keras and isinstance(part, keras.Variable):
                found[path] = part.value
            elif isinstance(part, tf.Variable):
                found[path] = part
        first_names = {id(variable): name for name, variable in reversed(found.items())}
        return {name: variable for name, variable in found.items() if first_names[id(variable)] == name}

    def _parts(self) -> Iterator[tuple[str, Any]]:
        return _leaves(self.path, vars(self))


def count_weights(block: Block) -> int:
    """Returns how many trainable numbers a built block holds."""
    return sum(math.prod(variable.shape) for variable in block.variables().values() if variable.trainable)


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict | list | tuple):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(f"{path}/{key}" if path else str(key), item)


def _keras_variables(path: str, layer: Any) -> dict[str, tf.Variable]:
    if layer.losses:
        raise RecsysError(f"{path} has a Keras regulariser or loss, which recsys would not apply; remove it")
    return {f"{path}/{i}.{variable.name}": variable.value for i, variable in enumerate(layer.variables)}
