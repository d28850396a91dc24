"""The tables that `plan` prints."""

import math
import statistics

from recsys.config.run import Settings
from recsys.config.strategy import DataParallel
from recsys.data.schema import Schema
from recsys.embedding.planner import plan_tables
from recsys.embedding.rule import Rule
from recsys.models.block import count_weights
from recsys.models.factory import create_model, declare_model
from recsys.models.feed import layout_of
from recsys.runtime.gpus import find_gpus
from recsys.runtime.memory import format_bytes
from recsys.tracking.terminal import Terminal
from recsys.training import overview
from recsys.training.pipeline.cuts import choose_cuts
from recsys.training.pipeline.overview import describe, table

# Bytes a second from one GPU, by the makers' figures: NVLink on an A100, and 16 lanes of PCIe 4.0.
_LINKS = {"NVLink": 300e9, "PCIe": 32e9}


def print_stages(
    settings: Settings, schema: Schema, rows: int, ranks: int, facts: dict[str, str], terminal: Terminal
) -> None:
    cuts, model = (
        choose_cuts(settings, schema, ranks),
        declare_model(settings.model, schema, settings.seed, settings.tasks),
    )
    plan = plan_tables(settings, layout_of(model, settings.embedding), 1).held_by_first_of(ranks)
    terminal.facts(facts | overview.describe_run(settings, model, plan, rows) | describe(settings, model, cuts))
    terminal.table(*table(settings, cuts, plan))


def print_ranks(
    settings: Settings, schema: Schema, rows: int, ranks: int, facts: dict[str, str], terminal: Terminal
) -> None:
    model = create_model(settings.model, schema, settings.seed, settings.tasks)
    cards = [] if settings.strategy.device == "cpu" else [gpu.memory_bytes for gpu in find_gpus()]
    gpu_bytes = min(cards, default=math.inf if settings.strategy.device == "gpu" else None)
    plan = plan_tables(settings, layout_of(model, settings.embedding), ranks, gpu_bytes)
    terminal.facts(facts | overview.describe_run(settings, model, plan, rows))

    def placement(name: str) -> str:
        if name in plan.owners:
            return f"rank {plan.owners[name]}"
        return "row_wise" if name in plan.row_wise else "replicated"

    tables = [
        [
            name,
            f"{most:,}" if (most := plan.most_rows(name)) else "unbounded",
            str(table.width),
            str(plan.id_columns(name)),
            format_bytes(plan.table_bytes(name)),
            placement(name),
        ]
        for name, table in plan.layout.tables.items()
    ]
    terminal.table(["table", "rows", "width", "ids a row", "memory", "placement"], tables)
    held = [plan.rank_bytes(rank) for rank in range(ranks)]
    dense = count_weights(model) * 4
    dense_held = format_bytes(dense * (1 + len(Rule.of(settings.optimizer).first_state)))
    terminal.table(
        ["rank", "tables", "dense"], [[str(r), format_bytes(size), dense_held] for r, size in enumerate(held)]
    )
    if isinstance(strategy := settings.strategy, DataParallel) and ranks > 1:
        sent = plan.sent_bytes(id_bytes=4 if schema.features[0].size else 8)
        sent["dense gradients"] = plan.ring_bytes(dense // (2 if strategy.compress_gradients else 1))
        sent["all"] = sum(sent.values())
        terminal.table(
            ["each rank sends", "a step", *(f"{link} at {rate / 1e9:.0f} GB/s" for link, rate in _LINKS.items())],
            [
                [name, format_bytes(size), *(f"{1e3 * size / rate:,.2f} ms" for rate in _LINKS.values())]
                for name, size in sent.items()
            ],
        )
        terminal.say("The times are bytes over bandwidth: a floor, without the links' latency.")
        terminal.say(f"The fullest rank holds {max(held) / (statistics.mean(held) or 1):.3f} times the mean.")
    if gpu_bytes is None and settings.strategy.device == "auto":
        terminal.say("This machine has no GPU, so the plan is for CPUs. strategy.device=gpu plans for GPUs.")
    policies = [policy for name in plan.row_wise if (policy := plan.layout.tables[name].hash)]
    if uneven := [policy.partitions for policy in policies if policy.partitions % ranks]:
        terminal.say(f"{uneven[0]} hash partitions do not divide by {ranks} ranks; see embedding.hash.partitions.")
