"""An optimizer in the terms that the kernels and the stock ops share. kernels/optimizer.h is the C++ twin."""

from dataclasses import dataclass

import numpy as np

from recsys.config.optimizer import OptimizerSettings
from recsys.embedding.spec import TableSpec

_SLOTS = {"sgd": 0, "momentum": 1, "adagrad": 1, "rowwise_adagrad": 1}


@dataclass(frozen=True)
class Rule:
    """The fields are the attributes of our ops."""

    rule: str
    beta1: float = 0.0  # also SGD's momentum and Adadelta's rho
    beta2: float = 0.0
    epsilon: float = 0.0
    initial_accumulator: float = 0.0
    l1: float = 0.0
    l2: float = 0.0

    @classmethod
    def of(cls, settings: OptimizerSettings) -> "Rule":
        renamed = {"momentum": "beta1", "rho": "beta1"}
        # Rounded as the kernels get them, so that 1 - β is the same number on both backends.
        values = {
            renamed.get(key, key): float(np.float32(value))
            for key, value in settings.model_dump(exclude={"kind", "lr"}).items()
        }
        if settings.kind == "sgd" and settings.momentum:
            return cls("momentum", **values)
        return cls(settings.kind.removeprefix("lazy_"), **values)

    @property
    def first_state(self) -> list[float]:
        """The first value of each slot of state."""
        return [self.initial_accumulator, 0.0][: _SLOTS.get(self.rule, 2)]

    def slot_width(self, width: int) -> int:
        """How many values of a slot go with a row of `width` weights."""
        return 1 if self.rule == "rowwise_adagrad" else width

    def state_width(self, table: TableSpec) -> int:
        return len(self.first_state) * self.slot_width(table.width) if table.trainable else 0

    def row_bytes(self, table: TableSpec) -> int:
        """Returns the size of one row's weights and state."""
        return table.width * (2 if table.dtype == "bfloat16" else 4) + 4 * self.state_width(table)
