"""Opening a file that a run trains on, whichever kind its source has."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from recsys.config.sources import CriteoTsv, Table, TextSource
from recsys.data.columns import Clock, Label
from recsys.data.reading import criteo
from recsys.data.reading.derived import with_derived
from recsys.data.reading.fields import BrokenFile, Fields, SourceFile, Span, Wanted
from recsys.data.reading.table import open_table
from recsys.errors import RecsysError


def open_file(
    path: Path, settings: TextSource, warn: Callable[[str], None], labels: Sequence[Label] = ()
) -> SourceFile:
    if isinstance(settings, CriteoTsv):
        return criteo.open_criteo(path, settings)
    assert isinstance(settings, Table)
    file = open_table(path, settings, settings.label or labels[0].column, warn, [one.column for one in labels])
    return with_derived(file, Clock.of(settings))


@contextlib.contextmanager
def first_chunk(file: SourceFile, wanted: Wanted) -> Iterator[tuple[Fields, float]]:
    """Gives the fields of the file's first chunk, and that chunk's share of the file."""
    try:
        for chunk in file.chunks(Span(), wanted):
            yield chunk.split(), chunk.done
            return
    except BrokenFile as error:
        raise file.fault(file.first_line + error.fault.line, error.fault.what) from None
    raise RecsysError(f"{file.path} holds no rows")
