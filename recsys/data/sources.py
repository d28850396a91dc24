"""From the `data` settings to rows."""

from collections.abc import Callable

from recsys.config.data import Binary, CriteoTsv, DataSettings
from recsys.data.binary import open_binary
from recsys.data.criteo import open_criteo
from recsys.data.splits import Splits
from recsys.data.synthetic import open_synthetic


def open_data(settings: DataSettings, say: Callable[[str], None]) -> Splits:
    """Prepares the data unless the cache has it. `say` gets progress and warnings."""
    if isinstance(settings, Binary):
        return open_binary(settings)
    if isinstance(settings, CriteoTsv):
        return open_criteo(settings, say)
    return open_synthetic(settings, say)
