"""Which layers each stage holds, and which tensors pass between stages."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from recsys.config.run import Settings
from recsys.config.strategy import Pipeline
from recsys.data.schema import Schema
from recsys.errors import RecsysError, did_you_mean
from recsys.models.factory import declare_model
from recsys.models.layering import Layer, measure_layers

# A value read from a table and updated takes about as long as this many weights of a dense layer do for one row.
_LOOKUP_COST = 10


@dataclass(frozen=True)
class Cuts:
    layers: list[Layer]
    starts: list[int]  # the number of each stage's first layer
    vector_widths: dict[str, int]

    def of(self, stage: int) -> list[Layer]:
        return self.layers[self.starts[stage] : [*self.starts, None][stage + 1]]

    def units(self, stage: int) -> range:
        first = sum(layer.units for layer in self.layers[: self.starts[stage]])
        return range(first, first + sum(layer.units for layer in self.of(stage)))

    def incoming(self, stage: int) -> dict[str, int]:
        """Returns the widths of the tensors that a stage receives. One past the last would receive the logit."""
        if stage == 0:
            return self.vector_widths
        if stage == len(self.starts):
            return dict([list(self.layers[-1].gives.items())[-1]])
        before, after = self.layers[: self.starts[stage]], self.layers[self.starts[stage] :]
        made = self.vector_widths | {name: width for layer in before for name, width in layer.gives.items()}
        return {name: width for name, width in made.items() if any(name in layer.reads for layer in after)}

    def describe(self, stage: int) -> str:
        own = self.of(stage)
        return "tables, " * (stage == 0) + " to ".join(dict.fromkeys([own[0].name, own[-1].name]))

    def weights(self, stage: int) -> int:
        return sum(layer.weights for layer in self.of(stage))


def choose_cuts(settings: Settings, schema: Schema, stages: int) -> Cuts:
    strategy = settings.strategy
    assert isinstance(strategy, Pipeline)
    model = declare_model(settings.model, schema, settings.seed, settings.tasks)
    layers, widths = measure_layers(model), {table.name: table.width for table in model.tables}
    names = [layer.name for layer in layers]
    if stages > len(layers):
        raise RecsysError(
            f"strategy=pipeline has {stages} stages, but {type(model).__name__} has only these layers: "
            + ", ".join(names)
        )
    if strategy.micro_batches > 1 and (summing := [layer.name for layer in layers if layer.sums_rows]):
        raise RecsysError(f"{summing[0]} needs the whole batch, as batch norm does; set strategy.micro_batches=1")
    if strategy.cuts:
        starts = _named_starts(strategy.cuts, names, stages)
    else:
        costs = [layer.weights + sum(layer.gives.values()) for layer in layers]
        costs[0] += _LOOKUP_COST * sum(schema.bag_lengths[one.feature] * widths[one.table] for one in model.lookups)
        starts = balanced_starts(costs, stages)
    cuts = Cuts(layers, starts, model.vector_widths)
    if idle := [stage for stage in range(1, stages) if not cuts.incoming(stage)]:
        raise RecsysError(f"strategy=pipeline cannot cut before {names[starts[idle[0]]]}: nothing flows across")
    return cuts


def balanced_starts(costs: Sequence[int], stages: int) -> list[int]:
    """Returns where each stage starts, so that the largest sum of costs is least, and then the sums most even."""
    sums = list(itertools.accumulate(costs, initial=0))
    best: dict[int, tuple[int, int, list[int]]] = {0: (0, 0, [])}  # by the number of costs that are placed
    for stage in range(stages):
        best = {
            end: min(
                (max(most, sums[end] - sums[start]), squares + (sums[end] - sums[start]) ** 2, [*starts, start])
                for start, (most, squares, starts) in best.items()
                if start < end
            )
            for end in range(stage + 1, len(sums))
        }
    return best[len(costs)][2]


def _named_starts(requested: Sequence[str], names: list[str], stages: int) -> list[int]:
    if unknown := [name for name in requested if name not in names]:
        raise RecsysError(f"strategy.cuts: there is no layer {unknown[0]}" + did_you_mean(unknown[0], names))
    starts = [0, *map(names.index, requested)]
    if len(starts) != stages or starts != sorted(set(starts)):
        raise RecsysError(
            f"strategy.cuts must name, in order, the first layer of each of the {stages - 1} stages after the first, "
            f"from {', '.join(names[1:])}"
        )
    return starts
