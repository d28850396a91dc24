"""From the `model` settings to a model with its first weights."""

import copy
import dataclasses
import inspect
import pkgutil
import threading

import tensorflow as tf

from recsys.config.model import ModelSettings, UserModel
from recsys.config.tasks import Tasks, idle_tasks
from recsys.data.schema import Schema
from recsys.errors import RecsysError, did_you_mean
from recsys.models.blame import blamed_on
from recsys.models.checks import check_block, probe_context
from recsys.models.ensemble import add_members
from recsys.models.layers import Concatenate, Dense
from recsys.models.model import Model
from recsys.models.outputs import BaseRate, TaskOutputs
from recsys.randomness import derive_seed

# Keras's seed is global, and under `mirrored` each rank builds its model in a thread.
BUILDING = threading.Lock()


def create_model(settings: ModelSettings, schema: Schema, seed: int, tasks: Tasks | None = None) -> Model:
    with BUILDING:
        model = declare_model(settings, schema, seed, tasks)

        def call(training: bool) -> None:
            widths = sum(model.dense_widths.values()), sum(model.vector_widths.values())
            model(*(tf.ones([2, width]) for width in widths), context=probe_context(training))

        call(training=False)  # creates the weights
        check_block(model, call)
        return model


def declare_model(settings: ModelSettings, schema: Schema, seed: int, tasks: Tasks | None = None) -> Model:
    """Returns it with its tables and blocks, but no weights yet."""
    if tasks:
        schema = dataclasses.replace(schema, tasks=tuple(tasks), idle_tasks=idle_tasks(tasks))
    model = _declare_one(settings, schema, seed)
    for key in ("ensemble_with", "start_at_base_rate"):
        if getattr(settings, key) and model.has_own_call:
            raise RecsysError(f"{type(model).__name__} has a `call` of its own, so it cannot take model.{key}")
    if members := settings.ensemble_with:
        add_members(model, {name: (one, _declare_one(one.settings(), schema, seed)) for name, one in members.items()})
    if settings.start_at_base_rate:
        model.add(BaseRate.NAME, BaseRate())
    if tasks:
        model.task_outputs = TaskOutputs(tasks)
    return model


def _declare_one(settings: ModelSettings, schema: Schema, seed: int) -> Model:
    cls, arguments = _import(settings.target), settings.arguments()
    _check_arguments(cls, set(arguments))
    if isinstance(settings, UserModel):  # whose blocks may hold Keras layers
        import keras

        keras.utils.set_random_seed(derive_seed(seed, "keras") % 2**31)
    given = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    with blamed_on(f"model: {cls.__name__}({given})"):
        model = cls(schema, **arguments)
    if not model.lookups or not model.blocks:
        raise RecsysError(f"{settings.target} must declare a lookup (`embed` or `add_lookup`) and call `add`")
    if unread := {table.name for table in model.tables} - {lookup.table for lookup in model.lookups}:
        raise RecsysError(f"{settings.target}: no lookup reads the table {min(unread)}")
    model.seed = seed
    if schema.tasks:
        _repeat_last_layer(model)
    return model


def _repeat_last_layer(model: Model) -> None:
    """Gives each task its own copy of a last `Dense(1)`. Any other last block must have a logit for each already."""
    name, last = list(model.blocks.items())[-1]
    if type(last) is not Dense or len(model.schema.task_names) == 1:
        return
    last.mixed = False
    if last.width == 1:
        names = [name + suffix for suffix in model.schema.task_suffixes]
        for other in (one for one in names if one != name):
            model.add(other, copy.copy(last), *model.inputs[name])
        model.add(f"{name} of each task", Concatenate(), *names)


def _import(target: str) -> type[Model]:
    try:
        cls = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        found = getattr(getattr(error, "obj", None), "__file__", None)
        where = f"the module is {found}" if found else "modules come from the current folder and PYTHONPATH"
        raise RecsysError(f"model._target_: cannot import {target}: {error}; {where}") from error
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
