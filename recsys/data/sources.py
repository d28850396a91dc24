"""From the `data` settings to rows."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from recsys.config.data import ExpectedData, Synthetic
from recsys.config.sources import NO_PATH, Binary, DataSettings
from recsys.data import cache
from recsys.data.binary import open_binary
from recsys.data.encoded import open_encoded
from recsys.data.multi_hot import Expansion
from recsys.data.schema import Schema
from recsys.data.splits import Splits
from recsys.data.synthetic import open_synthetic
from recsys.errors import RecsysError


def open_data(settings: DataSettings, say: Callable[[str], None], encoding_in: Path | None = None) -> Splits:
    """Prepares the data unless the cache has it. `say` gets progress and warnings.

    With `encoding_in`, the folder of a run, that run's encoding takes the place of the one that the settings describe.
    """
    if isinstance(settings, Synthetic):
        return open_synthetic(settings, say)
    if settings.path is None:
        raise RecsysError(NO_PATH)
    data = (
        open_binary(settings, say, encoding_in)
        if isinstance(settings, Binary)
        else open_encoded(settings, say, encoding_in)
    )
    if not settings.multi_hot:
        return data
    expansion = Expansion(data.schema, settings.multi_hot, settings.cache_dir, say)
    datasets = {split: dataclasses.replace(dataset, expansion=expansion) for split, dataset in data.datasets.items()}
    return dataclasses.replace(
        data, datasets=datasets, fingerprint=cache.fingerprint(data.fingerprint, expansion.schema)
    )


def data_shape(
    settings: DataSettings, expected: ExpectedData | None, say: Callable[[str], None], encoding_in: Path | None = None
) -> tuple[Schema, int]:
    """The schema and the number of training rows. It generates nothing, and without a path it reads nothing."""
    described = settings if isinstance(settings, Synthetic) else None if settings.path else expected
    if described:
        return Schema.numbered(described.dense_features, [*described.shapes()]), described.rows
    data = open_data(settings, say, encoding_in)
    return data.schema, data.datasets["train"].rows
