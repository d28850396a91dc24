"""What a run says about itself before its first step."""

import os

from recsys.config.run import Settings
from recsys.config.tasks import TaskSettings
from recsys.config.trainer import Lbfgs
from recsys.embedding.placing import describe_memory
from recsys.embedding.plan import Plan
from recsys.errors import counted
from recsys.models.block import count_weights
from recsys.models.model import Model
from recsys.runtime import kernels, placement
from recsys.runtime.machine import bfloat16_by_amx
from recsys.runtime.memory import format_bytes
from recsys.training.progress import Progress
from recsys.training.schedules import create_schedules

_MOST_BLOCKS = 16


def describe_run(
    settings: Settings, model: Model, plan: Plan, training_rows: int, progress: Progress | None = None
) -> dict[str, str]:
    steps = settings.trainer.total_steps(training_rows)
    progress = progress or Progress(steps)
    schedule, table_schedule = create_schedules(settings, progress.schedule_steps, earlier_steps=progress.earlier_steps)
    lazy = settings.optimizer.kind == "adam" and settings.embedding_optimizer.kind == "lazy_adam"
    table_optimizer = settings.embedding_optimizer.kind + (" (adam on the batch's rows only)" if lazy else "")
    facts = {
        "model": f"{type(model).__name__}: {_blocks(model)}; {count_weights(model):,} dense weights",
        "tables": _tables(plan),
        "optimizer": f"{settings.optimizer.kind}, {schedule.describe()}",
        "for tables": f"{table_optimizer}, {table_schedule.describe()}",
        "length": f"{steps:,} steps of {settings.trainer.global_batch_size:,} rows",
    }
    if settings.tasks:
        facts["tasks"] = "; ".join(_task(name, task) for name, task in settings.tasks.items())
    if unread := model.unread():
        facts["warning"] = f"no block reads {', '.join(unread)}"
    widths = {(lookup.feature, plan.layout.tables[lookup.table].width) for lookup in model.lookups}
    if unused := [one.name for one in model.schema.features if one.width and (one.name, one.width) not in widths]:
        facts["not used"] = f"the embedding_dim of {', '.join(unused)}, for which this model has no table"
    if isinstance(trainer := settings.trainer, Lbfgs):
        penalty, bias = (
            trainer.penalty(settings.embedding.l2, training_rows),
            "with" if trainer.penalize_bias else "without",
        )
        facts["optimizer"] = f"L-BFGS on everything, in place of both optimizers; λ {penalty:g}, {bias} the bias"
        facts["length"] = f"at most {steps:,} iterations over all rows"
        del facts["for tables"]
    if trainer.precision != "float32" or trainer.xla:
        scale = f", loss scale {trainer.loss_scale or 'dynamic'}" * (trainer.precision == "mixed_float16")
        facts["precision"] = trainer.precision + scale + ", dense layers compiled by XLA" * trainer.xla
    if window := settings.tracking.profile_steps:
        facts["profile"] = f"steps {window[0]:,} to {window[1]:,}" + ", which the run does not reach" * (
            window[0] > steps
        )
    if plan.ranks > 1:
        counts = {"row-wise": plan.row_wise, "table-wise": plan.owners, "replicated": plan.replicated}
        placed = ", ".join(f"{len(tables)} {kind}" for kind, tables in counts.items() if tables)
        facts["strategy"] = (
            f"{settings.strategy.kind}: {plan.ranks} ranks of {plan.rows_per_rank:,} rows; tables {placed}"
        )
    if where := describe_memory(settings.embedding, plan.layout):
        facts["tables in"] = where
    return facts


def _blocks(model: Model) -> str:
    """An ensemble for several tasks has dozens."""
    names = list(model.blocks)
    if len(names) > _MOST_BLOCKS:
        names[_MOST_BLOCKS - 4 :] = [f"and {len(names) - _MOST_BLOCKS + 4} more blocks"]
    return ", ".join(names)


def _task(name: str, task: TaskSettings) -> str:
    keys = task.model_dump(exclude_defaults=True, exclude={"label"})
    return f"{name}: " + ", ".join([task.label, *(f"{key}={value}" for key, value in keys.items())])


def describe_machine(settings: Settings, gpu_transport: str = "") -> str:
    place, count, kind = placement.current(), len(os.sched_getaffinity(0)), settings.strategy.kind
    cores = f"{counted(count, 'core')}{'' if kind in ('single', 'mirrored') else ' for rank 0'}"
    if settings.embedding.kind == "tf" and not settings.fused_ops:
        engine = "stock ops"
    elif place.gpu is None:
        engine = f"our kernels ({kernels.instruction_set()})"
    else:
        lack = kernels.why_not_on_gpu()
        engine = f"stock ops there, since {lack}" if lack else "our CUDA kernels, which passed their check"
    if (fused := settings.fused_ops and not settings.trainer.xla) != (settings.embedding.kind == "sok"):
        engine += f", and stock ops for the {'tables' if fused else 'dense layers'}"
    if place.gpu is None:
        notes = [place.why_no_gpu, _products(settings.trainer.precision, fused)]
        notes += ["trainer.tf32 is for GPUs"] * settings.trainer.tf32
        return "; ".join([f"the CPU, {cores}, with {engine}", *filter(None, notes)])
    others = "; dense products in TF32" * settings.trainer.tf32
    others += f"; a GPU for each rank, over {gpu_transport}" * bool(gpu_transport)
    return f"GPU {place.gpu.number} ({place.gpu.name}) and {cores}, with {engine}{others}"


def _products(precision: str, fused: bool) -> str | None:
    """Says what a CPU makes of 16 bits."""
    if precision != "mixed_bfloat16":
        return "float16 products by stock ops, which save no time on a CPU" if precision == "mixed_float16" else None
    if bfloat16_by_amx():
        return "bfloat16 products on AMX, by oneDNN"
    if fused and kernels.instruction_set() == "avx512_bf16":
        return "bfloat16 products by AVX512-BF16"
    return "bfloat16 saves no time here, since that takes AMX, or AVX512-BF16 and our kernels"


def _tables(plan: Plan) -> str:
    tables = plan.layout.tables.values()
    static = [table for table in tables if table.hash is None]
    parts = []
    if static:
        rows, size = sum(table.rows or 0 for table in static), sum(plan.table_bytes(table.name) for table in static)
        parts.append(f"{len(static)} static, {rows:,} rows, {format_bytes(size)} with optimizer state")
    if hashed := len(tables) - len(static):
        parts.append(f"{hashed} hash tables, which grow with their keys")
    if frozen := sum(not table.trainable for table in tables):
        parts.append(f"{frozen} frozen")
    return "; ".join([*parts, " and ".join(sorted({table.dtype for table in tables}))])
