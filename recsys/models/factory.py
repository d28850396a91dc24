"""From the `model` settings to a model with its first weights."""

import inspect
import pkgutil
import re
import threading

import keras
import tensorflow as tf

from recsys.config.model import ModelSettings
from recsys.data.schema import Schema
from recsys.errors import RecsysError, did_you_mean
from recsys.models.block import Context
from recsys.models.model import Model
from recsys.randomness import derive_seed

# Keras's seed is global, and under `mirrored` each rank builds its model in a thread.
_BUILDING = threading.Lock()


def create_model(settings: ModelSettings, schema: Schema, seed: int) -> Model:
    with _BUILDING:
        return _build(settings, schema, seed)


def _build(settings: ModelSettings, schema: Schema, seed: int) -> Model:
    cls, arguments = _import(settings.target), settings.arguments()
    _check_arguments(cls, set(arguments))
    keras.utils.set_random_seed(derive_seed(seed, "keras") % 2**31)  # for Keras layers in the user's blocks
    model = cls(schema, **arguments)
    if not model.lookups or not model.blocks:
        raise RecsysError(f"{settings.target} must call `embed` and `add` in its constructor")
    model.seed = seed
    _call(model, training=False)  # creates the weights
    _check_state(model)
    _check_randomness(model)
    return model


def _call(model: Model, training: bool) -> None:
    context = Context(training, tf.constant(1, tf.int64), 0, tf.ones([2]), list, stock_ops=True)
    model(tf.ones([2, model.schema.dense_features]), tf.ones([2, sum(model.vector_widths.values())]), context=context)


def _check_state(model: Model) -> None:
    """Tries one training call, and undoes it. Every weight that it reads must be one that gets trained and saved."""
    variables = model.variables()
    state = {name: variable.numpy() for name, variable in variables.items() if not variable.trainable}
    with tf.GradientTape() as tape:
        _call(model, training=True)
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


def _check_randomness(model: Model) -> None:
    graph = tf.function(lambda: _call(model, training=True), autograph=False).get_concrete_function().graph
    for op in graph.get_operations():
        if op.op_def.is_stateful and re.search("Random|Normal|Multinomial|Uniform|Rng", op.type):
            raise RecsysError(
                f"the model draws random numbers with {op.type}, which depend on how rows are divided among workers; "
                "use recsys.models.Dropout, or a stateless op keyed by the context's step and first_row"
            )


def _import(target: str) -> type[Model]:
    try:
        cls = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise RecsysError(f"model._target_: cannot import {target}: {error}") from error
    if not (isinstance(cls, type) and issubclass(cls, Model)):
        raise RecsysError(f"model._target_: {target} is not a subclass of recsys.models.Model")
    return cls


def _check_arguments(cls: type[Model], given: set[str]) -> None:
    parameters = list(inspect.signature(cls).parameters.values())[1:]
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    if (unknown := sorted(given - set(named))) and not any(p.kind == p.VAR_KEYWORD for p in parameters):
        hint = did_you_mean(unknown[0], named, prefix="model.")
        raise RecsysError(f"unknown key model.{unknown[0]}: {cls.__name__} takes no such argument{hint}")
    if missing := [name for name, p in named.items() if p.default is p.empty and name not in given]:
        raise RecsysError(f"model.{missing[0]} is not set, and {cls.__name__} needs it")
