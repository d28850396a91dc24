"""Chooses a placement for each table, from its bytes and its lookups.

A table is replicated when all-reducing its gradient sends less than exchanging its vectors would. The others go whole
to one rank each, which sends the least. While that leaves a rank with too much memory or too many lookups, the table
most to blame is divided by rows, at the price of a partial sum from every rank.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from recsys.config.run import Settings
from recsys.config.strategy import DataParallel, StrategySettings
from recsys.embedding.plan import Plan
from recsys.embedding.rule import Rule
from recsys.embedding.spec import Layout
from recsys.errors import RecsysError, did_you_mean

_BYTES, _READS, _WIDTH = range(3)
# How far the fullest rank may be above the mean, as a factor and then in absolute terms.
_BYTES_FACTOR, _BYTES_SLACK = 1.1, 16 << 20
_READS_FACTOR = 1.25


def plan_tables(settings: Settings, layout: Layout, ranks: int) -> Plan:
    rule = Rule.of(settings.embedding_optimizer)
    return make_plan(layout, rule, settings.strategy, ranks, settings.trainer.global_batch_size)


def make_plan(layout: Layout, rule: Rule, strategy: StrategySettings, ranks: int, global_batch_size: int) -> Plan:
    plan = Plan(layout, rule, ranks, -(-global_batch_size // ranks), {}, (), tuple(layout.tables))
    if not isinstance(strategy, DataParallel):
        return plan
    for name, wish in strategy.table_sharding.items():
        if name not in layout.tables:
            raise RecsysError(f"strategy.table_sharding: there is no table {name}" + did_you_mean(name, layout.tables))
        if isinstance(wish, int) and wish >= ranks:
            raise RecsysError(f"strategy.table_sharding.{name}: there is no rank {wish} among {ranks} workers")
    if ranks == 1:
        return plan
    wishes = {name: strategy.table_sharding.get(name, strategy.sharding) for name in layout.tables}
    wishes |= {name: _without_balance(plan, name) for name, wish in wishes.items() if wish == "auto"}
    plan = dataclasses.replace(plan, replicated=tuple(name for name, wish in wishes.items() if wish == "replicated"))
    loads = {name: _loads(plan, name) for name in layout.tables}
    while True:
        plan = dataclasses.replace(plan, row_wise=tuple(name for name, wish in wishes.items() if wish == "row_wise"))
        plan, totals = _place_whole_tables(plan, wishes, loads)
        if (culprit := _most_to_blame(plan, wishes, loads, totals)) is None:
            return plan
        wishes[culprit] = "row_wise"


def _without_balance(plan: Plan, name: str) -> str:
    if plan.most_rows(name) is None:
        return "row_wise"  # it may grow to any size
    small = plan.is_summable(name) and plan.all_reduced_values(name) < plan.rows_per_rank * plan.vector_width(name)
    return "replicated" if small else "auto"


def _loads(plan: Plan, name: str) -> NDArray[np.float64]:
    """Bytes held, values read for a row of the batch, and values sent for it."""
    layout = plan.layout
    ids = sum(layout.bag_lengths[layout.lookups[number].feature] for number in layout.lookups_of([name]))
    return np.array([plan.table_bytes(name), ids * layout.tables[name].width, plan.vector_width(name)], float)


def _place_whole_tables(
    plan: Plan, wishes: dict[str, str | int], loads: dict[str, NDArray[np.float64]]
) -> tuple[Plan, NDArray[np.float64]]:
    """The heaviest first, each on the rank where it adds least to the sum of squared loads."""
    whole = [name for name, wish in wishes.items() if wish not in ("row_wise", "replicated")]
    totals = np.zeros((plan.ranks, 3))
    totals += sum(loads[name] for name in plan.row_wise) / np.array([plan.ranks, plan.ranks, 1])
    totals[:, _BYTES] += sum(loads[name][_BYTES] for name in plan.replicated)
    mean = totals[0] + sum(loads[name] for name in whole) / plan.ranks + [_BYTES_SLACK, 1, 1]
    owners = {}
    for name in sorted(whole, key=lambda name: (isinstance(wishes[name], str), -max(loads[name] / mean))):
        wish = wishes[name]
        owners[name] = wish if isinstance(wish, int) else int(np.argmin(totals @ (loads[name] / mean**2)))
        totals[owners[name]] += loads[name]
    return dataclasses.replace(plan, owners={name: owners[name] for name in whole}), totals


def _most_to_blame(
    plan: Plan, wishes: dict[str, str | int], loads: dict[str, NDArray[np.float64]], totals: NDArray[np.float64]
) -> str | None:
    # Reads come first: a table of long bags crowds the others off its rank, and so unbalances memory too.
    limits = _READS_FACTOR * totals[:, _READS].mean(), _BYTES_FACTOR * totals[:, _BYTES].mean() + _BYTES_SLACK
    for kind, limit in zip((_READS, _BYTES), limits, strict=True):
        free = [name for name, rank in plan.owners.items() if wishes[name] == "auto" and totals[rank, kind] > limit]
        if kind == _READS:  # dividing short bags would send more than it saves in reading
            free = [name for name in free if loads[name][_READS] > plan.ranks * loads[name][_WIDTH]]
        if free:
            return free[int(np.argmax([loads[name][kind] for name in free]))]
    return None
