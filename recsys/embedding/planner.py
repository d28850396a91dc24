"""Chooses a placement for each table, from its bytes, its lookups and the traffic that they cause.

A table is replicated when all-reducing its gradient sends less than exchanging its vectors would. The others go whole
to one rank each, which sends the least, unless their bags are so long that one rank would do most of the reading.
Dividing a table by rows evens out memory, at the price of a partial sum from every rank. So the largest are divided one
by one, and of these plans the one is taken whose product of the fullest rank's memory and the traffic is the least,
among those that fit the GPUs.
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from recsys.config.run import Settings
from recsys.config.strategy import DataParallel, StrategySettings
from recsys.embedding.plan import Plan
from recsys.embedding.rule import Rule
from recsys.embedding.spec import Layout
from recsys.errors import RecsysError, did_you_mean

_BYTES, _READS, _WIDTH = range(3)
_READS_FACTOR = 1.25  # how far the busiest rank may be above the mean
_BYTES_FACTOR, _BYTES_SLACK = 1.1, 16 << 20  # memory within this factor of the mean, plus this much, counts as even
_GPU_SHARE = 0.85  # of a card that tables should keep to, for the sake of activations

Shardings = dict[str, str | int]  # by table: a sharding, or a rank
Loads = dict[str, NDArray[np.float64]]


def plan_tables(
    settings: Settings, layout: Layout, ranks: int, gpu_bytes: float | None = None, divide_one: bool = False
) -> Plan:
    """`gpu_bytes` is the memory of the smallest GPU, if the tables go to GPUs."""
    rule, batch_size = Rule.of(settings.embedding_optimizer), settings.trainer.global_batch_size
    gpu_bytes = None if settings.embedding.host_memory else gpu_bytes
    return make_plan(layout, rule, settings.strategy, ranks, batch_size, gpu_bytes, divide_one)


def make_plan(
    layout: Layout,
    rule: Rule,
    strategy: StrategySettings,
    ranks: int,
    global_batch_size: int,
    gpu_bytes: float | None = None,
    divide_one: bool = False,
) -> Plan:
    """`divide_one` splits the largest table by rows whatever that costs, so that a rehearsal tries that too."""
    rows_per_rank = -(-global_batch_size // ranks)
    plan = Plan(layout, rule, ranks, rows_per_rank, {}, (), tuple(layout.tables), on_gpus=gpu_bytes is not None)
    if not isinstance(strategy, DataParallel):
        return plan
    for name, sharding in strategy.table_sharding.items():
        if name not in layout.tables:
            raise RecsysError(f"strategy.table_sharding: there is no table {name}" + did_you_mean(name, layout.tables))
        if isinstance(sharding, int) and sharding >= ranks:
            raise RecsysError(f"strategy.table_sharding.{name}: there is no rank {sharding} among {ranks} workers")
    if ranks == 1:
        return plan
    shardings = {name: strategy.table_sharding.get(name, strategy.sharding) for name in layout.tables}
    if divide_one and (free := [name for name, sharding in shardings.items() if sharding == "auto"]):
        shardings[max(free, key=plan.table_bytes)] = "row_wise"
    shardings |= {name: _without_balance(plan, name) for name, sharding in shardings.items() if sharding == "auto"}
    replicated = tuple(name for name, sharding in shardings.items() if sharding == "replicated")
    plan = dataclasses.replace(plan, replicated=replicated, compress_vectors=strategy.compress_vectors)
    loads = {name: _loads(plan, name) for name in layout.tables}
    while busy := _too_busy(*_place(plan, shardings, loads, even_widths=False), shardings, loads):
        shardings[busy] = "row_wise"
    room = _GPU_SHARE * gpu_bytes if gpu_bytes else math.inf

    def cost(placed: tuple[Plan, NDArray[np.float64]]) -> tuple[float, float]:
        fullest, widest = placed[1][:, _BYTES].max(), placed[1][:, _WIDTH].max()
        return max(fullest, room), (fullest + _BYTES_SLACK) * widest

    return min(_candidates(plan, shardings, loads, room), key=cost)[0]


def _candidates(
    plan: Plan, shardings: Shardings, loads: Loads, room: float
) -> Iterator[tuple[Plan, NDArray[np.float64]]]:
    free = sorted(
        (name for name, sharding in shardings.items() if sharding == "auto"), key=lambda name: -loads[name][_BYTES]
    )
    for count in range(len(free) + 1):
        divided = shardings | dict.fromkeys(free[:count], "row_wise")
        yield (placed := _place(plan, divided, loads, even_widths=False))
        yield _place(plan, divided, loads, even_widths=True)
        held = placed[1][:, _BYTES]
        if held.max() <= min(room, _BYTES_FACTOR * held.mean() + _BYTES_SLACK):
            return


def _without_balance(plan: Plan, name: str) -> str:
    """Returns the sharding that a table gets whatever the other tables are, or else `auto`."""
    if plan.most_rows(name) is None:
        return "row_wise"  # it may grow to any size
    small = plan.is_summable(name) and plan.all_reduced_values(name) < plan.rows_per_rank * plan.vector_width(name)
    return "replicated" if small else "auto"


def _loads(plan: Plan, name: str) -> NDArray[np.float64]:
    """Bytes held, values read for a row of the batch, and values sent for it."""
    layout = plan.layout
    ids = sum(layout.bag_lengths[layout.lookups[number].feature] for number in layout.lookups_of([name]))
    return np.array([plan.table_bytes(name), ids * layout.tables[name].width, plan.vector_width(name)], float)


def _place(plan: Plan, shardings: Shardings, loads: Loads, even_widths: bool) -> tuple[Plan, NDArray[np.float64]]:
    """Returns the plan and each rank's loads. Whole tables go heaviest first, each to the rank where it adds least to
    the sum of squared loads; with `even_widths`, among the ranks where it does not lengthen the longest message."""
    row_wise = tuple(name for name, sharding in shardings.items() if sharding == "row_wise")
    whole = [name for name, sharding in shardings.items() if sharding not in ("row_wise", "replicated")]
    totals = np.zeros((plan.ranks, 3))
    totals += sum(loads[name] for name in row_wise) / np.array([plan.ranks, plan.ranks, 1])
    totals[:, _BYTES] += sum(loads[name][_BYTES] for name in plan.replicated)
    mean = totals[0] + sum(loads[name] for name in whole) / plan.ranks + [_BYTES_SLACK, 1, 1]
    owners = {}
    for name in sorted(whole, key=lambda name: (isinstance(shardings[name], str), -max(loads[name] / mean))):
        added, widths = totals @ (loads[name] / mean**2), totals[:, _WIDTH]
        if even_widths:
            added[(widths >= mean[_WIDTH] - 1) & (widths > widths.min())] = math.inf
        owners[name] = sharding if isinstance(sharding := shardings[name], int) else int(np.argmin(added))
        totals[owners[name]] += loads[name]
    return dataclasses.replace(plan, row_wise=row_wise, owners={name: owners[name] for name in whole}), totals


def _too_busy(plan: Plan, totals: NDArray[np.float64], shardings: Shardings, loads: Loads) -> str | None:
    """Returns the table of long bags that is most to blame if a rank reads too much. Dividing short bags would send
    more than it saves."""
    limit = _READS_FACTOR * totals[:, _READS].mean()
    crowded = [name for name, rank in plan.owners.items() if shardings[name] == "auto" and totals[rank, _READS] > limit]
    long = [name for name in crowded if loads[name][_READS] > plan.ranks * loads[name][_WIDTH]]
    return max(long, key=lambda name: loads[name][_READS], default=None)
