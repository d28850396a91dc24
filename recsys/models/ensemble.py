"""`model.ensemble_with`: further models inside the first, each with tables and a loss of its own."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from recsys.config.model import Member
from recsys.models.block import Block, Context, SideLoss
from recsys.models.model import Model


class _Scale(Block):
    """Multiplies a member's vectors by its `vector_scale`, and divides their gradient by its `l2_scale`.

    Adam ignores the size of a gradient, so dividing the loss's gradient by s acts as multiplying the penalty by s.
    """

    def __init__(self, settings: Member) -> None:
        self._factor, self._of_gradient = settings.vector_scale, settings.vector_scale / settings.l2_scale

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if not context.training:
            return x * self._factor
        return tf.custom_gradient(lambda x: (x * self._factor, lambda upstream: upstream * self._of_gradient))(x)


class _MeanOfMembers(Block):
    """A weighted mean of logits. Trained through that mean, members would make up for each other and overfit as one."""

    def __init__(self, weights: Sequence[float]) -> None:
        self._shares = [weight / sum(weights) for weight in weights]

    def call(self, *logits: tf.Tensor, context: Context) -> tf.Tensor:
        mean = tf.add_n([share * own for share, own in zip(self._shares, logits, strict=True)])
        if context.side_losses is None:
            return mean
        context.side_losses.extend(map(SideLoss, logits))
        return tf.stop_gradient(mean)


def add_members(model: Model, members: Mapping[str, tuple[Member, Model]]) -> None:
    """Adds the members, whose names prefix those of their parts, and the mean of all logits, each [rows, tasks]."""
    ends = [model.last_name, *(_add_member(model, name, *member) for name, member in members.items())]
    model.add("ensemble", _MeanOfMembers([1.0, *(settings.weight for settings, _ in members.values())]), *ends)


def _add_member(model: Model, name: str, settings: Member, member: Model) -> str:
    names = {"dense": "dense"} | model.take_lookups(member, f"{name}.")
    for vectors in member.vector_widths if {settings.vector_scale, settings.l2_scale} != {1} else ():
        model.add(f"{names[vectors]} scaled", _Scale(settings), names[vectors])
        names[vectors] = model.last_name
    for own, block in member.blocks.items():
        names[own] = f"{name}.{own}"
        model.add(names[own], block, *(names[source] for source in member.inputs[own]))
    return model.last_name
