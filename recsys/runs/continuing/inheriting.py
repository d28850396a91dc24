"""The settings that a run passes on, and those of them that cannot change."""

import itertools
from collections.abc import Iterator
from typing import Any

from recsys.config.identity import Change, changes
from recsys.config.run import Published, Settings
from recsys.config.schedule import Constant, Cosine, WarmupPoly
from recsys.config.section import flatten
from recsys.config.sources import FileSource
from recsys.config.tasks import idle_tasks
from recsys.data.columns import Columns
from recsys.errors import RecsysError
from recsys.runs.checkpoint import Manifest

# Keys of `data` that say which rows a run takes, and are not passed on.
_OF_ONE_DAY = "path", "valid_path", "test_path", "train_range", "valid_range", "test_range", "valid_from", "test_from"
# Keys of `data` that decide what a row holds, and cannot change.
_OF_ROWS = {
    *("kind", "encoding", "hash_buckets", "table_sizes", "missing_values", "multi_hot", "preprocessed", "features"),
    *("dense_transform", "standardize", "buckets", "pieces", "dense", "categorical", "vectors", "label", "offset"),
    *("time_zone", "time_features", "histories", "join"),
    *("ids_per_row", "categorical_features", "dense_features", "history_length"),
}
# The keys within data.features, data.join and tasks that can change.
_MAY_CHANGE = {
    *("min_count", "max_vocabulary_size"),
    *("path", "right_key", "header", "delimiter", "decimal_comma", "quotes"),
    *("weight", "loss", "huber_delta", "positive_label"),
}


def passed_on(settings: Settings, kept: Manifest) -> dict[str, Any]:
    """Returns the values that the next run's keys start from, given the checkpoint that it goes on from."""
    values = settings.as_dict()
    values |= dict.fromkeys(["run_dir", "init_from", "continue_from", "expected_data"])
    values["published"] = Published().model_dump()
    if isinstance(data := settings.data, FileSource):
        values["data"] |= {key: None for key in _OF_ONE_DAY if key in values["data"]}
        if getattr(data, "time", None) and not data.split and any(getattr(data, key) for key in _OF_ONE_DAY[1:]):
            values["data"]["split"] = "time"
    for key in ("schedule", "embedding_schedule"):
        if not isinstance(schedule := getattr(settings, key), Constant) and schedule.start_step is None:
            values[key]["start_step"] = kept.trainer.get("earlier_steps", 0)
        if isinstance(schedule, WarmupPoly | Cosine):
            values[key] |= schedule.fixed_phases(kept.trainer["schedule_steps"], settings.trainer.global_batch_size)
    # What the tables had in common with the dense weights follows those when they change.
    if values["embedding_schedule"] == values["schedule"]:
        values["embedding_schedule"] = {}
    lr = None if settings.embedding_optimizer.lr == settings.optimizer.lr else settings.embedding_optimizer.lr
    own, dense = (values[key] | {"lr": lr} for key in ("embedding_optimizer", "optimizer"))
    follows = own == dense | ({"kind": "lazy_adam"} if dense["kind"] == "adam" else {})
    values["embedding_optimizer"] = {"lr": lr} if follows else own
    return values


def check_changes(before: Settings, now: Settings, columns: Columns | None, source: str) -> None:
    """Refuses what the earlier run's weights, their optimizer state or their encoding would not fit."""
    if change := fixed_change(before, now, columns):
        key, _, old, new = change
        keeps_weights = key.startswith(("optimizer", "embedding_optimizer", "trainer", "embedding.hash."))
        remedy = f"take only the weights with init_from={source}" if keeps_weights else "train afresh"
        raise RecsysError(
            f"continue_from: {key} cannot change, and is {old} in {source} and {new} here; leave it out, or {remedy}"
        )


def fixed_change(before: Settings, now: Settings, columns: Columns | None) -> Change | None:
    """Returns the most telling change of a key that a later day cannot change."""
    found = [one for change in changes(before, now) for one in _by_key(change)]
    features = columns.without_truth().as_given().names if columns else []
    for change in sorted(found, key=lambda one: not one.key.endswith(("tasks", ".kind", "._target_"))):
        key, _, old, new = change
        group, *names = key.split(".")
        if group == "model":
            is_fixed = "dropout" not in names[-1]
        elif group == "tasks":
            is_fixed = not names or names[-1] not in _MAY_CHANGE or idle_tasks(before.tasks) != idle_tasks(now.tasks)
        elif key == "data.ignore":
            is_fixed = bool({name.casefold() for name in new or ()} & set(map(str.casefold, features)))
        elif group == "data":
            is_fixed = names[0] in _OF_ROWS and not (len(names) > 2 and names[-1] in _MAY_CHANGE)
        elif group.endswith("optimizer"):
            is_fixed = names == ["kind"] and {old, new} != {"adam", "lazy_adam"}
            is_fixed |= names == ["momentum"] and not (old and new)
        elif key == "embedding.hash.capacity":
            is_fixed = new is not None and (old is None or new < old)
        elif key == "trainer.precision":
            is_fixed = "mixed_float16" in (old, new)  # its loss scale is a part of the optimizer state
        else:
            is_fixed = key in ("trainer.kind", "embedding.hash_tables", "embedding.hash.partitions")
        if is_fixed:
            return change
    return None


def _by_key(change: Change) -> Iterator[Change]:
    """Splits a change of `data.features` into those of its keys."""
    if change.key != "data.features":
        yield change
        return
    old, new = (dict(flatten(side or {}, "data.features.")) for side in (change.before, change.after))
    for key in dict.fromkeys(itertools.chain(old, new)):
        if old.get(key) != new.get(key):
            yield Change(key, change.role, old.get(key), new.get(key))


def check_schedules(settings: Settings, step: int, source: str) -> None:
    """Refuses a decay that has reached 0 by the first step after this one."""
    for key in ("schedule", "embedding_schedule"):
        schedule = getattr(settings, key)
        if isinstance(schedule, WarmupPoly | Cosine) and schedule.start_step is not None and schedule.decay_steps:
            _, start, length = schedule.phases(0, settings.trainer.global_batch_size)
            if (end := schedule.start_step + start + length) <= step + 1 and not schedule.min_lr:
                raise RecsysError(
                    f"continue_from: the {key} of {source} decays to 0 at step {end:,}, and its weights are those of "
                    f"step {step:,}, so nothing would be learnt. Give {key}=constant, or {key}={schedule.kind} to "
                    "decay anew in this run"
                )
