"""The optimizers in stock TensorFlow ops, fused wherever TensorFlow has an op for our formula."""

from collections.abc import Sequence

import tensorflow as tf

from recsys.embedding.rule import Rule


def update_all(
    rule: Rule,
    weights: tf.Variable,
    state: Sequence[tf.Variable],
    gradient: tf.Tensor,
    step: tf.Tensor,
    rate: tf.Tensor,
) -> None:
    """Updates a whole variable."""
    if rule.rule == "sgd":
        tf.raw_ops.ResourceApplyGradientDescent(var=weights.handle, alpha=rate, delta=gradient)
    elif rule.rule == "momentum":
        tf.raw_ops.ResourceApplyKerasMomentum(
            var=weights.handle, accum=state[0].handle, lr=rate, grad=gradient, momentum=rule.beta1
        )
    elif rule.rule == "adagrad":
        tf.raw_ops.ResourceApplyAdagradV2(
            var=weights.handle, accum=state[0].handle, lr=rate, epsilon=rule.epsilon, grad=gradient
        )
    elif rule.rule == "adam":
        # The op adds ε before correcting the bias, so both corrections are folded into its rate and its ε.
        root = tf.sqrt(_remaining(rule.beta2, step))
        tf.raw_ops.ResourceApplyAdam(
            var=weights.handle,
            m=state[0].handle,
            v=state[1].handle,
            beta1_power=0.0,
            beta2_power=0.0,
            lr=rate * root / _remaining(rule.beta1, step),
            beta1=rule.beta1,
            beta2=rule.beta2,
            epsilon=rule.epsilon * root,
            grad=gradient,
        )
    else:
        variables = [weights, *state]
        for variable, value in zip(variables, _formula(rule, gradient, step, rate, *variables), strict=True):
            variable.assign(value, read_value=False)


def update_rows(
    rule: Rule,
    weights: tf.Variable,
    state: Sequence[tf.Variable],
    rows: tf.Tensor,
    gradient: tf.Tensor,
    step: tf.Tensor,
    rate: tf.Tensor,
) -> None:
    """Updates some distinct rows of a variable."""
    if rule.rule == "sgd":
        tf.raw_ops.ResourceScatterSub(resource=weights.handle, indices=rows, updates=rate * gradient)
    elif rule.rule == "momentum":
        tf.raw_ops.ResourceSparseApplyKerasMomentum(
            var=weights.handle, accum=state[0].handle, lr=rate, grad=gradient, indices=rows, momentum=rule.beta1
        )
    elif rule.rule == "adagrad":
        tf.raw_ops.ResourceSparseApplyAdagradV2(
            var=weights.handle, accum=state[0].handle, lr=rate, epsilon=rule.epsilon, grad=gradient, indices=rows
        )
    else:
        variables = [weights, *state]
        values = _formula(rule, gradient, step, rate, *(tf.gather(variable, rows) for variable in variables))
        for variable, value in zip(variables, values, strict=True):
            tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=rows, updates=value)


def _remaining(beta: float, step: tf.Tensor) -> tf.Tensor:
    """1 - β^t, which float32 would get wrong in the fifth digit."""
    return tf.cast(1 - tf.constant(beta, tf.float64) ** tf.cast(step, tf.float64), tf.float32)


def _formula(
    o: Rule, g: tf.Tensor, step: tf.Tensor, rate: tf.Tensor, w: tf.Tensor, *state: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """The new weights and state."""
    if o.rule == "rowwise_adagrad":
        a = state[0] + tf.reduce_mean(g * g, axis=1, keepdims=True)
        return w - rate / (tf.sqrt(a) + o.epsilon) * g, a
    if o.rule == "adadelta":
        a = state[0] + (1 - o.beta1) * (g * g - state[0])
        delta = g * (tf.sqrt(state[1]) + o.epsilon) / (tf.sqrt(a) + o.epsilon)
        return w - rate * delta, a, state[1] + (1 - o.beta1) * (delta * delta - state[1])
    if o.rule == "ftrl":
        a = state[0] + g * g
        z = tf.where(state[1] == 0, -(tf.sqrt(state[0]) + o.epsilon) * w, state[1])
        z = z + rate * g - (tf.sqrt(a) - tf.sqrt(state[0])) * w
        return (tf.clip_by_value(z, -rate * o.l1, rate * o.l1) - z) / (tf.sqrt(a) + (o.epsilon + rate * o.l2)), a, z
    m = state[0] + (1 - o.beta1) * (g - state[0])
    if o.rule == "adamax":
        v = size = tf.maximum(o.beta2 * state[1], tf.abs(g))
    else:
        v = state[1] + (1 - o.beta2) * (g * g - state[1])
        size = tf.sqrt(v / _remaining(o.beta2, step))
    return w - rate / _remaining(o.beta1, step) * m / (size + o.epsilon), m, v
