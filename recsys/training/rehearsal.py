"""A rehearsal: the same strategy, workers, model and shape of schedule, at a size that any machine can run."""

import math
from collections.abc import Callable
from typing import Any

from recsys.config.data import Synthetic
from recsys.config.model import option_of
from recsys.config.optimizer import OptimizerSettings
from recsys.config.run import Settings
from recsys.config.schedule import Constant, Plateau, ScheduleSettings
from recsys.data.schema import MOST_PADDED
from recsys.data.sources import data_shape, open_data
from recsys.runtime.gpus import find_gpus

MOST_TABLE_ROWS, MOST_BATCH_ROWS, MOST_STEPS, SCORED_ROWS = 10_000, 1024, 60, 8192


def is_rehearsal(settings: Settings) -> bool:
    return settings.lacks_data if settings.rehearsal == "auto" else settings.rehearsal


def resolve(settings: Settings, say: Callable[[str], None]) -> tuple[Settings, str | None]:
    """Returns the settings to run, and for a rehearsal what to tell the user. Resolving them again changes nothing."""
    if not is_rehearsal(settings):
        return settings.replace(rehearsal=False), None
    trainer = settings.trainer
    schema, rows = data_shape(settings, lambda: open_data(settings.data, say, None, settings.tasks))
    features = [feature for feature in schema.features if not feature.history]
    batch = min(trainer.global_batch_size, MOST_BATCH_ROWS)
    real_steps = trainer.total_steps(rows)
    steps = min(real_steps, MOST_STEPS)
    data = Synthetic(
        rows=min(rows, MOST_STEPS * batch),
        valid_rows=SCORED_ROWS,
        test_rows=SCORED_ROWS,
        table_sizes=tuple(min(feature.size or MOST_TABLE_ROWS, MOST_TABLE_ROWS) for feature in features),
        ids_per_row=tuple(min(one.length, MOST_PADDED) if one.jagged else one.length for one in features),
        history_length=min(max(feature.length * bool(feature.history) for feature in schema.features), 1024),
        dense_features=schema.dense_features,
        cache_dir=getattr(settings.data, "cache_dir", Synthetic.model_fields["cache_dir"].default),
    )
    values = settings.as_dict()
    values.update(rehearsal=True, init_from=None, expected_data=None, data=data.model_dump())
    values["trainer"]["monitor"] = trainer.monitor.replace("gauc", "auc")  # generated rows have no groups
    for model in (values["model"], *values["model"]["ensemble_with"].values()):
        if model.get("model", option_of(settings.model.target)) == "finalmlp":  # generated features are C1, C2, ...
            gates = {key: len(model[key]) for key in ("first_gate", "second_gate") if key in model}
            model |= {key: [f"C{i + 1}" for i in range(min(count, len(features)))] for key, count in gates.items()}
    if settings.strategy.device == "gpu":
        values["strategy"]["device"] = "auto"
    interval = 0 if trainer.eval_every_steps == 0 else -(-steps // 3)
    values["trainer"] |= {"global_batch_size": batch, "max_steps": steps, "eval_every_steps": interval}
    for prefix in ("", "embedding_"):
        factor = _rate_factor(getattr(settings, f"{prefix}optimizer"), batch / trainer.global_batch_size)
        values[f"{prefix}optimizer"]["lr"] *= factor
        schedule = getattr(settings, f"{prefix}schedule")
        values[f"{prefix}schedule"] |= _shortened(schedule, steps / real_steps, trainer.global_batch_size, factor)
    needs = ["data.path=..."] * settings.lacks_data + ["rehearsal=false"] * (settings.rehearsal is True)
    needs += ["strategy.device=cpu"] * (settings.strategy.device == "gpu" and not find_gpus())
    return Settings.model_validate(values), (
        f"REHEARSAL: {steps} steps of {batch:,} generated rows, in tables of at most {MOST_TABLE_ROWS:,} rows. "
        f"Its scores say nothing of the real run, for which add {' '.join(needs)}"
    )


def _rate_factor(optimizer: OptimizerSettings, batch_factor: float) -> float:
    """SGD's rate goes with the batch size, and that of an optimizer that normalises its steps with the root."""
    return batch_factor if optimizer.kind == "sgd" else math.sqrt(batch_factor)


def _shortened(schedule: ScheduleSettings, step_factor: float, batch_size: int, rate_factor: float) -> dict[str, Any]:
    if isinstance(schedule, Constant):
        return {}
    changes: dict[str, Any] = {"min_lr": schedule.min_lr * rate_factor}
    if not isinstance(schedule, Plateau):
        step_factor *= (schedule.reference_batch_size or batch_size) / batch_size
        counts = schedule.model_dump(include={"warmup_steps", "decay_start_step", "decay_steps"}, exclude_none=True)
        changes |= {key: math.ceil(count * step_factor) for key, count in counts.items()}
        changes["reference_batch_size"] = None
    return changes
