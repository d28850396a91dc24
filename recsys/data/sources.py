"""From the `data` settings to rows."""

from collections.abc import Callable

from recsys.config.data import Binary, CriteoTsv, DataSettings, ExpectedData, Synthetic
from recsys.data.binary import open_binary
from recsys.data.criteo import open_criteo
from recsys.data.schema import Schema
from recsys.data.splits import Splits
from recsys.data.synthetic import open_synthetic
from recsys.errors import RecsysError


def open_data(settings: DataSettings, say: Callable[[str], None]) -> Splits:
    """Prepares the data unless the cache has it. `say` gets progress and warnings."""
    if not isinstance(settings, Synthetic) and settings.path is None:
        raise RecsysError("data.path is not set; add data.path=...")
    if isinstance(settings, Binary):
        return open_binary(settings)
    if isinstance(settings, CriteoTsv):
        return open_criteo(settings, say)
    return open_synthetic(settings, say)


def data_shape(settings: DataSettings, expected: ExpectedData | None, say: Callable[[str], None]) -> tuple[Schema, int]:
    """The schema and the number of training rows. It generates nothing, and without a path it reads nothing."""
    described = settings if isinstance(settings, Synthetic) else None if settings.path else expected
    if described:
        return Schema.numbered(described.dense_features, [*described.shapes()]), described.rows
    data = open_data(settings, say)
    return data.schema, data.datasets["train"].rows
