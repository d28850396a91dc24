"""The `rerun` command: a run again from its stored settings, and what has changed since."""

import os
from typing import Any

from recsys.config.commands import Rerun
from recsys.config.run import Settings
from recsys.config.schedule import Cosine, WarmupPoly
from recsys.config.sources import FileSource
from recsys.data.sources import open_data
from recsys.errors import RecsysError
from recsys.runs.folder import RunFolder
from recsys.runs.origin import located_settings
from recsys.runtime.machine import THREADS_VARIABLE
from recsys.tracking.terminal import Terminal
from recsys.training.resuming import inherited_encoding
from recsys.training.run import train
from recsys.training.schedules import decay_phases

_INCIDENTAL = ("working_directory", "model_file")


def rerun(keys: Rerun) -> None:
    """Raises unless the weights come out the same."""
    original, again, terminal = RunFolder(keys.run_dir), RunFolder(keys.output), Terminal()
    settings, before = located_settings(original), original.read_result()
    if before.get("status") != "finished":
        raise RecsysError(f"{original.path} is not finished, so it has no digest to compare with; resume it first")
    if again.read_result().get("status") == "finished":
        raise RecsysError(f"output: {again.path} holds a finished run; choose another folder")
    if threads := original.provenance.get("threads"):
        os.environ.setdefault(THREADS_VARIABLE, threads)
    moved = keys.data.model_dump(exclude_none=True)
    if moved and not isinstance(settings.data, FileSource):
        raise RecsysError(f"data.{next(iter(moved))}: {keys.run_dir} was trained on generated rows")
    settings = settings.replace(data=moved, run_dir=str(again.path))
    data = open_data(settings.data, terminal.say, inherited_encoding(settings))
    if data.fingerprint != original.fingerprint:
        terminal.say(f"warning: the data is not that of {original.path}, so the weights will differ")
    after = train(_as_it_went(settings, original, data.datasets["train"].rows))
    if after:  # on a cluster, the chief alone compares
        _compare(original, again, terminal)


def _as_it_went(settings: Settings, original: RunFolder, training_rows: int) -> Settings:
    """The stored settings are those of the last start. They tell neither a clock's stop nor a first, other length."""
    result, trainer = original.read_result(), settings.trainer
    total = trainer.total_steps(training_rows)
    first_total = next((one.manifest.trainer["schedule_steps"] for one in original.intact_manifests()), total)
    changes: dict[str, Any] = {"trainer": {"max_seconds": None}}
    if result["stop_reason"] == "max_seconds" or result["steps"] > total:
        total = changes["trainer"]["max_steps"] = result["steps"]
    for key in ("schedule", "embedding_schedule"):
        if total != first_total and isinstance(schedule := getattr(settings, key), WarmupPoly | Cosine):
            phases = decay_phases(schedule, first_total, trainer.global_batch_size)
            names = "warmup_steps", "decay_start_step", "decay_steps"
            changes[key] = dict(zip(names, phases, strict=True)) | {"reference_batch_size": None}
    return settings.replace(**changes)


def _compare(original: RunFolder, again: RunFolder, terminal: Terminal) -> None:
    then, now = original.provenance, again.provenance
    before, after = original.read_result(), again.read_result()
    differences = [key for key in then if key not in _INCIDENTAL and then[key] != now.get(key)]
    rows = [[key, then[key], now.get(key, "unknown")] for key in differences]
    rows.append(["steps", *(f"{result['steps']:,}" for result in (before, after))])
    for split in ("valid", "test"):
        for metric in ("auc", "logloss"):
            values = [(result[split] or {}).get(metric) for result in (before, after)]
            if None not in values:
                rows.append([f"{split} {metric}", *(f"{value:.6f}" for value in values)])
    rows.append(["weights_digest", *(result["weights_digest"][:16] for result in (before, after))])
    terminal.say("")
    terminal.table(["", "then", "now"], rows)
    terminal.say(f"Changed: {', '.join(differences)}." if differences else "Code, versions and data are the same.")
    if before["weights_digest"] != after["weights_digest"]:
        raise RecsysError(f"the digest of {again.path} does not match that of {original.path}")
    terminal.say("The digest matches: the weights are the same, bit for bit.")
