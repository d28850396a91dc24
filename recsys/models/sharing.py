"""The data as a model needs it, where several features read one table."""

import collections
from collections.abc import Callable

from recsys.config.run import Settings
from recsys.data.encoding import FOLDER, Encoding
from recsys.data.sharing import share_vocabularies
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.models.factory import BUILDING, declare_model


def with_shared_vocabularies(data: Splits, settings: Settings, say: Callable[[str], None]) -> Splits:
    """Gives the features that read one table one vocabulary. Binary and generated ids are left as they are."""
    prepared = data.folder.parent if data.encoding.source == "binary" else None
    if data.encoding.columns is None and not (prepared and (prepared / FOLDER / "encoding.json").exists()):
        return data
    readers = collections.defaultdict(list)
    with BUILDING:
        model = declare_model(settings.model, data.schema, settings.seed, settings.tasks)
    for lookup in model.lookups:
        readers[lookup.table].append(lookup.feature)
    if prepared:
        apart = Encoding.read(prepared).vocabularies()
        for table in (table for table, own in readers.items() if len({apart[one] for one in own if one in apart}) > 1):
            raise RecsysError(
                f"the features that share the table {table} were prepared with a vocabulary each, so unrelated ids "
                f"would share rows; train on the files that {prepared} was prepared from"
            )
        return data
    return share_vocabularies(data, readers, settings.data.cache_dir, say)
