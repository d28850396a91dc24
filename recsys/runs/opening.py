"""A run's data, with what it takes from other runs and from its own folder."""

import dataclasses
from collections.abc import Callable

from recsys.config.run import Settings
from recsys.data.negatives import NegativeSample
from recsys.data.sampling import sampled
from recsys.data.sources import open_data
from recsys.data.splits import Splits
from recsys.runs.continuing.parent import Parent
from recsys.runs.resuming import inherited_encoding


def open_run_data(settings: Settings, say: Callable[[str], None]) -> Splits:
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
