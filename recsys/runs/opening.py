"""A run's data, with what it takes from other runs and from its own folder."""

import dataclasses
from collections.abc import Callable

from recsys.config.run import Settings
from recsys.config.sources import Binary
from recsys.data.binary import with_halves_by_name
from recsys.data.negatives import NegativeSample
from recsys.data.remote import with_local_paths
from recsys.data.sampling import sampled
from recsys.data.sources import open_data
from recsys.data.splits import Splits
from recsys.runs.continuing.parent import Parent
from recsys.runs.folder import RunFolder
from recsys.runs.resuming import inherited_encoding


def open_run_data(settings: Settings, say: Callable[[str], None]) -> Splits:
    """Returns the splits that the run trains and is scored on, preparing them if need be."""
    data = _opened(settings, say)
    if (former := with_original_split(settings, RunFolder(settings.run_dir), data)) is None:
        return data
    say(f"{settings.run_dir} began by validating on val_data.bin, and keeps to that; a new run takes test_data.bin")
    return _opened(former, lambda _: None)


def with_original_split(settings: Settings, run: RunFolder, data: Splits) -> Settings | None:
    """Returns the settings with the run's own files for validation and test, if those are not the ones of `data`."""
    if not isinstance(settings.data, Binary) or run.fingerprint in (None, data.fingerprint):
        return None
    if not (by_name := with_halves_by_name(with_local_paths(settings.data, None))):
        return None
    former = settings.replace(data={"valid_path": by_name.valid_path, "test_path": by_name.test_path})
    return former if _opened(former, lambda _: None).fingerprint == run.fingerprint else None


def _opened(settings: Settings, say: Callable[[str], None]) -> Splits:
    if parent := Parent.of(settings):
        data = open_data(settings.data, say, parent.path, settings.tasks, parent.carried(settings, say))
    else:
        data = open_data(settings.data, say, inherited_encoding(settings), settings.tasks)
    if settings.data.sample_rows:
        data = sampled(data, settings.data.sample_rows, settings.data.cache_dir, say)
    if settings.data.negative_rate == 1:
        return data
    sample = NegativeSample.draw(data.datasets["train"], data.fingerprint, settings, say)
    return dataclasses.replace(data, sample=sample)
