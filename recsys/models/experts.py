"""Experts, the gates that mix them, and a tower for each task."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from recsys.data.schema import Schema
from recsys.models.block import Block, Context
from recsys.models.layers import MLP, Dense, add_bias
from recsys.models.stack import Activation, Linear, Stack, can_stack, stacks_in
from recsys.randomness import generator
from recsys.runtime.failures import require_room


class _ExpertLayer(Block):
    """A linear layer of all experts, in one product: to [rows, experts·width], from one input or one for each."""

    mixed = True

    def __init__(self, names: Sequence[str], width: int, one_input: bool, plain: bool) -> None:
        self.names, self.width, self.one_input, self.plain = names, width, one_input, plain

    def build(self, *widths: int) -> None:
        shape = widths[0] // (1 if self.one_input else len(self.names)), self.width
        std = math.sqrt(2 / sum(shape))
        require_room([len(self.names), *shape], copies=5)
        kernels = [generator(self.seed, self.path, name).normal(0, std, shape) for name in self.names]
        self.kernel = tf.Variable((np.hstack(kernels) if self.one_input else np.stack(kernels)).astype(np.float32))
        self.bias = tf.Variable(tf.zeros([len(self.names) * self.width])) if self.plain else None

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if can_stack(x, self.kernel, context):
            return self._stacked(x, context)
        kernel = tf.cast(self.kernel, x.dtype)
        if self.one_input:
            x = tf.matmul(x, kernel)
        else:
            by_expert = tf.transpose(tf.reshape(x, [-1, *kernel.shape[:2]]), [1, 0, 2])
            x = tf.reshape(tf.transpose(tf.matmul(by_expert, kernel), [1, 0, 2]), [-1, len(self.names) * self.width])
        return x if self.bias is None else tf.nn.relu(add_bias(x, self.bias))

    def _stacked(self, x: tf.Tensor, context: Context) -> tf.Tensor:
        activation: Activation = "relu" if self.plain else "none"
        if self.one_input:
            return Stack([Linear(self.kernel, self.bias, activation)], context)(x)
        count = len(self.names)
        biases = tf.split(self.bias, count) if self.plain else [None] * count
        experts = zip(tf.split(x, count, axis=1), tf.unstack(self.kernel), biases, strict=True)
        return tf.concat([Stack([Linear(w, b, activation)], context)(own) for own, w, b in experts], axis=1)

    def _rounds_by_itself(self, context: Context) -> bool:
        return stacks_in(context)


class _Experts(MLP):
    """An MLP for each name, side by side."""

    def __init__(
        self, names: Sequence[str], widths: Sequence[int], one_input: bool, dropout: float, batch_norm: bool
    ) -> None:
        super().__init__(widths, dropout, batch_norm)
        layers = (_ExpertLayer(names, width, one_input and i == 0, not batch_norm) for i, width in enumerate(widths))
        self.layers = list(layers)


class GatedExperts(Block):
    """One level of experts. Each task gets Σᵢ softmax(x·W)ᵢ · expertᵢ(x) over its own experts and the shared ones.

    The first level reads one tensor. Unless it is the last, a level gives the tasks' sums side by side and then one
    more, over all experts; the next level's shared experts read that one, and a task's own experts and gate its own.
    The experts of a task that is not trained stay apart from all others.
    """

    mixed = True

    def __init__(
        self,
        schema: Schema,
        widths: Sequence[int],
        shared_experts: int,
        task_experts: int = 0,
        *,
        first: bool = True,
        last: bool = True,
        dropout: float = 0.0,
        batch_norm: bool = False,
    ) -> None:
        self.tasks, self.width, self.first, self.last = schema.task_names, widths[-1], first, last
        self.idle, self.parts = schema.idle_tasks, schema.task_parts | {"": "shared"}
        # Who reads what: a task by its name, and the shared experts by "".
        self.owners = {f"shared_{i + 1}": "" for i in range(shared_experts)}
        self.owners |= {f"{self.parts[task]}.own_{i + 1}": task for task in self.tasks for i in range(task_experts)}
        trained = [name for name, owner in self.owners.items() if owner not in self.idle]
        self.groups = {"trained": trained, "idle": [name for name in self.owners if name not in trained]}
        self.experts = {
            group: _Experts(names, widths, first, dropout, batch_norm) for group, names in self.groups.items() if names
        }
        self.choices = {
            task: [name for name, owner in self.owners.items() if owner in ("", task)] for task in self.tasks
        }
        self.choices |= {} if last else {"": trained}
        self.gates = {self.parts[reader]: Dense(len(names), bias=False) for reader, names in self.choices.items()}

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        readers = [*self.tasks, ""]
        inputs = (
            dict.fromkeys(readers, x) if self.first else dict(zip(readers, tf.split(x, len(readers), 1), strict=True))
        )
        outputs = []
        for group, experts in self.experts.items():
            own = x if self.first else tf.concat([inputs[self.owners[name]] for name in self.groups[group]], axis=1)
            outputs.append(tf.reshape(experts(own, context=context), [-1, len(self.groups[group]), self.width]))
        gates = {one: tf.nn.softmax(self.gates[self.parts[one]](inputs[one], context=context)) for one in self.choices}
        if self.last and context.gates is not None:
            context.gates.update(gates)
        sums = self._mix({one: gate for one, gate in gates.items() if one not in self.idle}, outputs[:1])
        if self.idle:
            sums |= self._mix({task: gates[task] for task in self.idle}, outputs)
        return tf.concat([sums[reader] for reader in self.choices], axis=1)

    def _mix(self, gates: dict[str, tf.Tensor], outputs: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns each gate's weighted sum of `outputs`, which are [rows, experts, width], by one batched product."""
        names = [name for group in list(self.groups.values())[: len(outputs)] for name in group]
        shares = []
        for reader, gate in gates.items():
            places = np.equal.outer(self.choices[reader], names)
            shares.append(gate if len(places) == len(names) else tf.matmul(gate, tf.constant(places, gate.dtype)))
        sums = tf.matmul(tf.stack(shares, axis=1), tf.concat(outputs, axis=1))
        return dict(zip(gates, tf.unstack(sums, axis=1), strict=True))


class Towers(Block):
    """An MLP and a logit for each task: [rows, tasks], from one input for all, or from theirs side by side."""

    def __init__(
        self, schema: Schema, widths: Sequence[int], one_input: bool, dropout: float, batch_norm: bool
    ) -> None:
        self.one_input, tasks = one_input, schema.task_parts.values()
        self.hidden = {task: MLP(widths, dropout, batch_norm) for task in tasks}
        self.logit = {task: Dense(1) for task in tasks}

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        inputs = [x] * len(self.logit) if self.one_input else tf.split(x, len(self.logit), axis=1)
        towers = zip(inputs, self.hidden.values(), self.logit.values(), strict=True)
        return tf.concat([logit(mlp(own, context=context), context=context) for own, mlp, logit in towers], axis=1)
