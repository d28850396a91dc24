"""Experiments whose mathematics was corrected. A run that began before keeps the settings that it stored."""

from collections.abc import Callable, Collection
from typing import Any

from recsys.config.identity import changes
from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.runs.folder import RunFolder

# By name and expected_data.rows, of which a run may lack one: the former and the present value of each key.
_CORRECTED: dict[tuple[str, int], dict[str, tuple[Any, Any]]] = {
    ("dcnv2_avazu", 7999): {
        "schedule.kind": ("constant", "cosine"),
        "schedule.warmup_steps": (None, 0),
        "embedding_schedule.kind": ("constant", "cosine"),
        "embedding_schedule.warmup_steps": (None, 0),
        "trainer.epochs": (10, 2),
        "trainer.monitor": ("auc", "logloss"),
    },
}


def before_correction(
    settings: Settings, run: RunFolder, say: Callable[[str], None], given: Collection[str] = ()
) -> Settings:
    """Returns the settings with the run's own values for what was corrected, except for keys known to be `given`."""
    if not run.began_in_format_1:
        return settings
    stored = run.read_settings()
    marks = {stored.name, stored.expected_data and stored.expected_data.rows}
    corrected = next((keys for experiment, keys in _CORRECTED.items() if marks & set(experiment)), {})
    found, kept = changes(stored, settings), []
    others = {one.key.partition(".")[0] for one in found if corrected.get(one.key) != (one.before, one.after)}
    values, before = settings.as_dict(), stored.as_dict()
    for change in found:
        group, _, key = change.key.partition(".")
        if corrected.get(change.key) != (change.before, change.after) or {group, change.key} & set(given):
            continue
        if key == "kind" and group not in others:  # or else a given key of that group would be lost
            values[group] = before[group]
        elif key != "kind" and key in before[group]:
            values[group][key] = change.before
        else:
            continue
        kept.append(f"{change.key}={change.before}")
    if not kept:
        return settings
    say(
        f"The experiment was corrected after this run began, which keeps the settings that it stored: {', '.join(kept)}"
    )
    return parse_settings(values)
