"""Everything that a run learns, as one rank holds it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from numpy.typing import NDArray

from recsys.distribute.communicator import Communicator
from recsys.embedding.backend import Tables
from recsys.embedding.plan import Plan
from recsys.models.model import Model


@dataclass(frozen=True)
class ModelState:
    """Every rank has all dense weights, unless it is one of a pipeline's stages. All ranks call the methods."""

    peers: Communicator
    model: Model
    plan: Plan
    tables: Tables
    variables: Mapping[str, tf.Variable]
    optimizer_state: Mapping[str, tf.Variable]
    stages: list[int] | None = None  # the number of each one's first layer

    @property
    def share_of_batch(self) -> tuple[int, int]:
        """This rank's number among those that divide a batch, and how many they are."""
        return (0, 1) if self.stages else (self.peers.rank, self.peers.size)

    def dense_names(self, optimizer: bool) -> set[str]:
        """Returns the names of the whole model's variables, or of their optimizer's state."""
        return set(self._holders(optimizer))

    def dense_arrays(self, optimizer: bool) -> Iterator[tuple[str, NDArray[Any]]]:
        """Yields their values by name, to the chief alone."""
        own, peers = self.optimizer_state if optimizer else self.variables, self.peers
        for name, (holder, shape, dtype) in sorted(self._holders(optimizer).items()):
            if peers.rank == 0:
                yield name, peers.fetch(shape, dtype, holder) if holder else own[name].numpy()
            elif holder == peers.rank:
                peers.deliver(own[name].numpy(), 0)

    def _holders(self, optimizer: bool) -> dict[str, tuple[int, list[int], str]]:
        """Returns for each variable the first rank that has it, its shape and its type."""
        own = self.optimizer_state if optimizer else self.variables
        forms = {name: [one.shape.as_list(), one.dtype.name] for name, one in own.items()}
        held = list(enumerate(self.peers.share(forms) if self.stages else [forms]))
        return {name: (rank, *form) for rank, theirs in reversed(held) for name, form in theirs.items()}
