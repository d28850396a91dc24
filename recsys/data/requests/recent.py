"""A cache from a column's values to their table rows. Candidates come from a catalogue, so most come again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from recsys.data.by_feature import Rows
from recsys.data.jagged import Jagged
from recsys.data.requests.cells import Cells

MOST_VALUES = 1 << 17  # of a column. Past it, all are forgotten
_KINDS = {str, int, float, type(None)}


class RecentRows:
    """`encode` gives the rows of some cells, or None. Values of other types are not kept, nor ever True for 1."""

    def __init__(self, encode: Callable[[Cells], Rows | None], id_type: type[np.signedinteger], is_bag: bool) -> None:
        self._encode, self._type, self._is_bag = encode, np.dtype(id_type), is_bag
        self._known: dict[bool, dict[Any, bytes]] = {False: {}, True: {}}  # apart where there are floats

    def __call__(self, cells: Cells) -> Rows | None:
        kinds = set(map(type, cells))
        if not kinds <= _KINDS or {int, float} <= kinds:
            return self._encode(cells)
        # Other threads may hold it too, so it is replaced and never emptied.
        known = self._known[has_floats := float in kinds]
        if has_floats:
            cells = [cell if cell == cell else None for cell in cells]
        try:
            found = list(map(known.__getitem__, cells))
        except KeyError:
            new = list(set(cells).difference(known)) or cells  # another thread may just have added them
            if (rows := self._encode(new)) is None:
                return None
            known.update(zip(new, _as_bytes(rows), strict=True))
            self._known[has_floats] = known if len(known) < MOST_VALUES else {}
            found = list(map(known.__getitem__, cells))
        values = np.frombuffer(b"".join(found), self._type)
        if not self._is_bag:
            return values[:, None]
        spans = np.zeros((len(cells), 1, 2), np.int64)
        spans[:, 0, 1] = np.fromiter(map(len, found), np.int64, len(found)).cumsum() // self._type.itemsize
        spans[1:, 0, 0] = spans[:-1, 0, 1]
        return Jagged(values, spans)


def _as_bytes(rows: Rows) -> list[bytes]:
    if not isinstance(rows, Jagged):
        return list(np.ascontiguousarray(rows).view(f"V{rows.itemsize}").ravel().tolist())
    data = rows.values.tobytes()
    return [data[start:stop] for start, stop in (rows.spans[:, 0] * rows.values.itemsize).tolist()]
