"""A model as a row of layers, between which a pipeline may cut it. They are built one at a time."""

import dataclasses
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from recsys.errors import RecsysError
from recsys.models.block import Block, count_weights
from recsys.models.checks import check_block, probe_context
from recsys.models.layers import MLP
from recsys.models.model import Model


class Unit(NamedTuple):
    """A block of the model, or one layer of an MLP."""

    name: str
    block: Block
    inputs: tuple[str, ...]
    output: str


@dataclass(frozen=True)
class Layer:
    """A unit with weights, and the units without any that lead up to it."""

    name: str
    units: int  # how many
    weights: int
    reads: frozenset[str]
    gives: dict[str, int]  # widths, by tensor
    sums_rows: bool  # as batch norm does


def _one_layer(mlp: MLP, index: int) -> MLP:
    """Its parts keep the paths that they have in `mlp`."""
    one = MLP([])
    own = slice(index, index + 1)
    one.layers, one.dropouts, one.norms = mlp.layers[own], mlp.dropouts[own], mlp.norms[own]
    return one


def take_units(model: Model) -> Iterator[tuple[Unit, int, bool]]:
    """Yields each unit, built and checked, with its width and whether it sums over rows.

    The model gives them up, so one that the caller does not keep is freed before the next is built.
    """
    if model.has_own_call:
        raise _uncut(model, "it has a `call` of its own")
    model.name_parts()
    waiting = [
        unit for name in list(model.blocks) for unit in _units_of(name, model.blocks.pop(name), model.inputs[name])
    ]
    if held := model.variables():
        raise _uncut(model, f"it holds {next(iter(held))} outside its blocks")
    widths = model.dense_widths | model.vector_widths
    seen: weakref.WeakValueDictionary[int, tf.Variable] = weakref.WeakValueDictionary()
    while waiting:
        unit = waiting.pop(0)
        shape, summed = _try(unit, widths, model)
        if len(shape) != 2:
            raise _uncut(model, f"{unit.name} gives a tensor of shape {shape}, not [rows, width]")
        if not waiting and shape[1] != 1:
            raise RecsysError(f"the last block must give one logit a row, but {unit.output} has {shape[1:]}")
        if any(id(variable) in seen for variable in unit.block.variables().values()):
            raise _uncut(model, f"{unit.name} shares weights with an earlier block")
        seen.update({id(variable): variable for variable in unit.block.variables().values()})
        widths[unit.output] = shape[1]
        yield unit, shape[1], summed


def measure_layers(model: Model) -> list[Layer]:
    """Returns the model's layers. The model is of no use afterwards, since `take_units` removes its blocks."""
    layers, units, reads, gives, sums_rows = [], 0, frozenset[str](), {}, False
    for unit, width, sums in take_units(model):
        units, reads, sums_rows = units + 1, reads | set(unit.inputs), sums_rows or sums
        gives[unit.output] = width
        if weights := count_weights(unit.block):
            layers.append(Layer(unit.name, units, weights, reads, gives, sums_rows))
            units, reads, gives, sums_rows = 0, frozenset(), {}, False
    if units:  # those after the last weights stay with them
        last = layers.pop() if layers else Layer(unit.name, 0, 0, reads, {}, False)
        joined = last.units + units, last.weights, last.reads | reads, last.gives | gives, last.sums_rows or sums_rows
        layers.append(Layer(last.name, *joined))
    return layers


def _try(unit: Unit, widths: dict[str, int], model: Model) -> tuple[tf.TensorShape, bool]:
    """Builds and checks it. Returns the shape of its output, and whether it sums over rows."""
    sums = []

    def all_reduce(tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        sums.append(len(tensors))
        return list(tensors)

    def call(training: bool) -> tf.Tensor:
        context = dataclasses.replace(probe_context(training), all_reduce=all_reduce)
        return unit.block(*(model.shaped(name, tf.ones([2, widths[name]])) for name in unit.inputs), context=context)

    shape = call(training=False).shape
    check_block(unit.block, call)
    return shape, bool(sums)


def _units_of(name: str, block: Block, inputs: tuple[str, ...]) -> list[Unit]:
    if type(block) is not MLP or not block.layers:
        return [Unit(name, block, inputs, name)]
    block.name_parts()
    names = [f"{name}/{i}" for i in range(len(block.layers))]
    layers = (_one_layer(block, index) for index in range(len(names)))
    sources, outputs = [inputs, *((one,) for one in names[:-1])], [*names[:-1], name]
    return [Unit(*fields) for fields in zip(names, layers, sources, outputs, strict=True)]


def _uncut(model: Model, why: str) -> RecsysError:
    return RecsysError(f"strategy=pipeline cannot cut {type(model).__name__}: {why}")
