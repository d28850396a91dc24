"""The settings that repeat a run, and the comparison of the two."""

from collections.abc import Callable
from typing import Any

from recsys.config.run import Settings
from recsys.config.schedule import Cosine, WarmupPoly
from recsys.errors import RecsysError
from recsys.evaluation.metrics import metric_at
from recsys.runs.beginning import copy_encoding
from recsys.runs.folder import RunFolder
from recsys.runs.opening import open_run_data, with_original_split
from recsys.runs.resuming import keeps_format_1
from recsys.tasks import task_of
from recsys.tracking.terminal import Terminal

_INCIDENTAL = ("working_directory", "model_file")


def prepare_rerun(settings: Settings, original: RunFolder, again: RunFolder, say: Callable[[str], None]) -> Settings:
    """Returns the new run's settings. It gets the original's encoding, where a new fit might give another."""
    keeps = keeps_format_1(original)
    data = open_run_data(settings.replace(run_dir=str(original.path)) if keeps else settings, say)
    if former := with_original_split(settings, original, data):
        settings, data = former, open_run_data(former, say)
    if not (is_same := data.fingerprint == original.fingerprint):
        say(f"warning: the data is not that of {original.path}, so the weights will differ")
    settings = with_actual_length(settings, original, data.trained_on.rows)
    if keeps or (is_same and original.began_in_format_1 and data.encoding.vocabularies()):
        copy_encoding(original, again, settings)
    return settings


def with_actual_length(settings: Settings, original: RunFolder, training_rows: int) -> Settings:
    """Returns settings that take as many steps as the original did, under the same schedules.

    The stored ones do not tell where trainer.max_seconds stopped it, nor that its schedules follow a first start with
    another limit.
    """
    result, trainer = original.read_result(), settings.trainer
    total = trainer.total_steps(training_rows)
    first_total = next((one.trainer["schedule_steps"] for one in original.intact_manifests()), total)
    changes: dict[str, Any] = {"trainer": {"max_seconds": None}}
    steps = result["steps"] - result.get("start_step", 0)
    if result["stop_reason"] == "max_seconds" or steps > total:
        total = changes["trainer"]["max_steps"] = steps
    for key in ("schedule", "embedding_schedule"):
        if total != first_total and isinstance(schedule := getattr(settings, key), WarmupPoly | Cosine):
            changes[key] = schedule.fixed_phases(first_total, trainer.global_batch_size)
    return settings.replace(**changes)


def compare(original: RunFolder, again: RunFolder, terminal: Terminal) -> None:
    then, now = original.provenance, again.provenance
    before, after = original.read_result(), again.read_result()
    differences = [key for key in then if key not in _INCIDENTAL and then[key] != now.get(key)]
    rows = [[key, then[key], now.get(key, "unknown")] for key in differences]
    rows.append(["steps", *(f"{result['steps']:,}" for result in (before, after))])
    for split in ("valid", "test"):
        for metric in task_of(original.read_settings().tasks).main_metrics:
            values = [metric_at(result[split], metric) for result in (before, after)]
            if None not in values:
                rows.append([f"{split} {metric}", *(f"{value:.6f}" for value in values)])
    rows.append(["weights_digest", *(result["weights_digest"][:16] for result in (before, after))])
    terminal.say("")
    terminal.table(["", "then", "now"], rows)
    terminal.say(f"Changed: {', '.join(differences)}." if differences else "Code, versions and data are the same.")
    if before["weights_digest"] != after["weights_digest"]:
        raise RecsysError(f"the digest of {again.path} does not match that of {original.path}")
    terminal.say("The digest matches: the weights are the same, bit for bit.")
