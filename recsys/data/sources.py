"""From the `data` settings to rows."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from recsys.config.data import Synthetic
from recsys.config.run import Settings
from recsys.config.sources import NO_PATH, Binary, DataSettings
from recsys.config.tasks import TaskSettings
from recsys.data import cache
from recsys.data.binary import open_binary
from recsys.data.carried import Carried
from recsys.data.columns import Label
from recsys.data.encoded import open_encoded
from recsys.data.multi_hot import Expansion
from recsys.data.remote import with_local_paths
from recsys.data.schema import Schema
from recsys.data.splits import Splits
from recsys.data.synthetic import described_schema, open_synthetic
from recsys.errors import RecsysError


def open_data(
    settings: DataSettings,
    say: Callable[[str], None],
    encoding_in: Path | None = None,
    tasks: Mapping[str, TaskSettings] | None = None,
    carried: Carried | None = None,
) -> Splits:
    """Prepares the data unless the cache has it. `say` gets progress and warnings.

    With `encoding_in`, the folder of a run, that run's encoding takes the place of the one that the settings describe.
    With what that run has `carried` over, its vocabularies grow, and histories start from its events.
    """
    if isinstance(settings, Synthetic):
        return open_synthetic(settings, say, tasks or {})
    if settings.path is None:
        raise RecsysError(NO_PATH)
    settings = with_local_paths(settings, say, carried.stored_sides if carried else ())
    if isinstance(settings, Binary):
        data = open_binary(settings, say, encoding_in)
    else:
        data = open_encoded(settings, say, encoding_in, Label.of(tasks or {}), carried)
    if not settings.multi_hot:
        return data
    expansion = Expansion(data.schema, settings.multi_hot, settings.cache_dir, say)
    datasets = {split: dataclasses.replace(dataset, expansion=expansion) for split, dataset in data.datasets.items()}
    fingerprint = cache.fingerprint(data.fingerprint, expansion.schema)
    return dataclasses.replace(data, datasets=datasets, fingerprint=fingerprint)


def data_shape(run: Settings, opened: Callable[[], Splits]) -> tuple[Schema, int]:
    """Returns the schema and the number of rows to train on. Data that is only described is not `opened`."""
    described = run.data if isinstance(run.data, Synthetic) else None if run.data.path else run.expected_data
    if described:
        return described_schema(described), described.rows
    data = opened()
    return data.schema, data.trained_on.rows
