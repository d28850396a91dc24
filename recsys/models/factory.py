"""From the `model` settings to a model with its first weights."""

import inspect
import pkgutil

import keras
import tensorflow as tf

from recsys.config.model import ModelSettings
from recsys.data.schema import Schema
from recsys.errors import RecsysError, did_you_mean
from recsys.models.block import Context
from recsys.models.model import Model
from recsys.randomness import derive_seed


def create_model(settings: ModelSettings, schema: Schema, seed: int) -> Model:
    cls, arguments = _import(settings.target), settings.arguments()
    _check_arguments(cls, set(arguments))
    keras.utils.set_random_seed(derive_seed(seed, "keras") % 2**31)  # for Keras layers in the user's blocks
    model = cls(schema, **arguments)
    if not model.lookups or not model.blocks:
        raise RecsysError(f"{settings.target} must call `embed` and `add` in its constructor")
    model.seed = seed
    # One call on a blank row creates the weights.
    width = sum(model.vector_widths.values())
    context = Context(False, tf.constant(1, tf.int64), 0, tf.ones([1]), list, stock_ops=True)
    model(tf.zeros([1, schema.dense_features]), tf.zeros([1, width]), context=context)
    return model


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
