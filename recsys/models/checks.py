"""What a block must not do, if runs are to resume exactly and agree on any number of workers."""

import re
from collections.abc import Callable

import tensorflow as tf

from recsys.errors import RecsysError
from recsys.models.block import Block, Context


def probe_context(training: bool) -> Context:
    """Returns the context of a trial call on two rows."""
    return Context(training, tf.constant(1, tf.int64), 0, tf.ones([2]), list, stock_ops=True)


def check_block(block: Block, call: Callable[[bool], object]) -> None:
    """Checks a block that is built. `call(training)` makes a trial call."""
    _check_state(block, call)
    _check_randomness(call)


def _check_state(block: Block, call: Callable[[bool], object]) -> None:
    """Tries one training call, and undoes it. Every weight that it reads must be one that gets trained and saved."""
    variables = block.variables()
    state = {name: variable.numpy() for name, variable in variables.items() if not variable.trainable}
    with tf.GradientTape() as tape:
        call(True)
    if lost := [one for one in tape.watched_variables() if not any(one is known for known in variables.values())]:
        raise RecsysError(
            f"the model reads a variable of shape {lost[0].shape} that none of its blocks holds, so it would be "
            "neither trained nor saved; create it in `build` and keep it in an attribute of the block"
        )
    for name, before in state.items():
        if name.endswith((".seed_generator_state", ".moving_variance")) and (variables[name].numpy() != before).any():
            raise RecsysError(
                f"{name.rpartition('/')[0]} uses Keras's own dropout, noise or batch norm, whose results depend on how "
                "rows are batched and divided; use recsys.models.Dropout or recsys.models.BatchNorm"
            )
        variables[name].assign(before)


def _check_randomness(call: Callable[[bool], object]) -> None:
    graph = tf.function(lambda: call(True), autograph=False).get_concrete_function().graph
    for op in graph.get_operations():
        if op.op_def.is_stateful and re.search("Random|Normal|Multinomial|Uniform|Rng", op.type):
            raise RecsysError(
                f"the model draws random numbers with {op.type}, which depend on how rows are divided among workers; "
                "use recsys.models.Dropout, or a stateless op keyed by the context's step and first_row"
            )
