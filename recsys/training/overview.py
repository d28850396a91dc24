"""What a run says about itself before its first step."""

import math
import os
from pathlib import Path

from recsys import kernels
from recsys.config.run import Settings
from recsys.data.splits import Splits
from recsys.training.step import Step
from recsys.training.trainer import Trainer


def overview(settings: Settings, data: Splits, step: Step, trainer: Trainer, run_dir: Path) -> dict[str, str]:
    weights = sum(math.prod(variable.shape) for variable in step.variables.values() if variable.trainable)
    engine = f"our kernels ({kernels.instruction_set()})" if settings.embedding.kind == "sok" else "stock ops"
    lazy = settings.optimizer.kind == "adam" and settings.embedding_optimizer.kind == "lazy_adam"
    table_optimizer = settings.embedding_optimizer.kind + (" (adam on the batch's rows only)" if lazy else "")
    return {
        "data": f"{settings.data.kind}: {data.describe()}",
        "model": f"{type(step.model).__name__}: {', '.join(step.model.blocks)}; {weights:,} dense weights",
        "tables": _tables(step),
        "optimizer": f"{settings.optimizer.kind}, {trainer.schedule.describe()}",
        "for tables": f"{table_optimizer}, {trainer.table_schedule.describe()}",
        "length": f"{trainer.total_steps:,} steps of {settings.trainer.global_batch_size:,} rows",
        "runs on": f"the CPU, {len(os.sched_getaffinity(0))} cores, with {engine}",
        "run_dir": str(run_dir),
    }


def _tables(step: Step) -> str:
    tables = step.tables.layout.tables.values()
    static = [table for table in tables if table.hash is None]
    parts = []
    if static:
        rows, size = sum(table.rows or 0 for table in static), step.tables.static_bytes / 2**20
        parts.append(f"{len(static)} static, {rows:,} rows, {size:,.0f} MiB with optimizer state")
    if hashed := len(tables) - len(static):
        parts.append(f"{hashed} hash tables, which grow with their keys")
    if frozen := sum(not table.trainable for table in tables):
        parts.append(f"{frozen} frozen")
    return "; ".join([*parts, " and ".join(sorted({table.dtype for table in tables}))])
