"""A request to a batch: rows, and perhaps one more whose values stand for all of them."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.by_feature import count_rows, dense_places, put_together
from recsys.data.encoding import Encoding
from recsys.data.events.histories import NO_TIME, timelines_of
from recsys.data.events.joins import side_path
from recsys.data.events.needs import cut_histories, for_scoring, needs_of, uneven_histories
from recsys.data.events.parts import ColumnPart, key_slots, with_needs
from recsys.data.inputs.opening import named_columns
from recsys.data.jagged import Jagged, lengths_of
from recsys.data.reading.derived import Derived, with_derived
from recsys.data.reading.frames import Frame
from recsys.data.reading.reader import read_values
from recsys.data.requests.clock import calendar_of
from recsys.data.requests.slots import SlotEncoder, is_scored
from recsys.data.requests.stored import LastEvents, SideTable
from recsys.data.requests.usual import usual_readers
from recsys.errors import RecsysError

Slots = dict[str, Any]


class Encoded(NamedTuple):
    batch: Batch
    first_is_shared: bool  # its first row has the features that all have alike, and the others lack them
    offsets: NDArray[np.float32] | None  # one for each row, or one for all


class _PlannedColumn(NamedTuple):
    name: str
    place: int  # of its column, or of the times that it is taken from
    slots: list[str]
    is_of_calendar: bool


class _Plan(NamedTuple):
    """What is read from columns of these names, each of which fills some slots."""

    of_shared: list[_PlannedColumn]
    of_rows: list[_PlannedColumn]
    joins: dict[int, list[str]]
    histories: set[int]  # to take from the last events
    gives_history: bool


class RequestEncoder:
    """It reads a side table or the last events when a request first needs them. Several threads may call it."""

    def __init__(self, encoding: Encoding, run: Path) -> None:
        whole = self._whole = with_needs(named_columns(encoding).without_truth())
        self._encoder = SlotEncoder(encoding.for_new_rows(), run)
        self.schema, self._dense = self._encoder.encoding.schema, dense_places(encoding)
        self._timelines = timelines_of(whole)
        self._aligned = [(one.name, one.history) for one in self.schema.features if one.history not in (None, one.name)]
        self._features = {f"k{i}": one.name for i, one in enumerate(whole.categories)}
        self._features |= {f"n{i}": name for i, name in enumerate(whole.numbers)}
        self._features |= {f"v{i}": one.name for i, one in enumerate(whole.vectors)}
        self._usual = usual_readers(whole, self._encoder)
        self._plan = functools.lru_cache(64)(self._planned)
        self._side = functools.cache(lambda number: SideTable(side_path(run, number), self._encoder))
        self._events = functools.cache(lambda number: LastEvents(run, self._timelines[number], self._encoder))

    def encode(self, rows: Frame, shared: Frame | None, warn: Callable[[str], None]) -> Encoded:
        titles = f"{shared.path} with {rows.path}" if shared else str(rows.path)
        plan = self._plan(shared.names if shared else (), rows.names, titles)
        slots = self._read(rows, plan.of_rows, warn) | (self._read(shared, plan.of_shared, warn) if shared else {})
        for number, taken in plan.joins.items():
            keys = [slots[slot] for slot in key_slots(self._whole, self._whole.joins[number].key)]
            slots |= self._side(number).joined(keys, taken)
        for timeline in (one for one in self._timelines if plan.histories & one.values.keys()):
            keys, times = [slots[slot] for slot in timeline.by], slots.get("time", np.array([NO_TIME]))
            found, cut = self._events(timeline.number).histories(keys, times)
            slots |= {f"k{number}": found[number] for number in plan.histories & found.keys()}
            if cut:
                cut *= rows.rows // count_rows(found[min(found)])
                warn(cut_histories(cut, self._whole.categories[min(timeline.values)].name))
        features = {name: slots[slot] for slot, name in self._features.items()}
        if plan.gives_history and self._aligned:
            differ = [
                _count_events(features[one]) != _count_events(features[first or ""]) for one, first in self._aligned
            ]
            if uneven := np.count_nonzero(functools.reduce(np.logical_or, differ, np.zeros(rows.rows, bool))):
                warn(uneven_histories(int(uneven)))
        batch = put_together(features, self.schema, self._dense, rows.rows, np.dtype(self._encoder.id_type))
        return Encoded(batch, batch.rows > rows.rows, slots.get("offsets"))

    def _planned(self, shared_names: tuple[str, ...], names: tuple[str, ...], title: str) -> _Plan:
        whole = self._whole
        shared, rows, both = (
            with_derived(Frame(Path(title), own, 0, lambda _: [], first_line=0), whole.time)
            for own in (shared_names, names, tuple(dict.fromkeys((*shared_names, *names))))
        )
        needs = needs_of([both], whole)
        own = {name.casefold() for name in names}
        gives_history = any(one.history and one.name in needs.names for one in self.schema.features)
        plan = _Plan([], [], {}, {whole.number_of(one.name) for one in needs.histories}, gives_history)
        for name in sorted(needs.names):
            is_given = name.casefold() in map(str.casefold, shared_names)
            if is_given and name.casefold() in own:
                raise RecsysError(f"{title} has {name} twice, as one value and as a column; leave one of them out")
            is_shared = is_given or (name.casefold() not in own and shared.has(name) and not rows.has(name))
            frame, planned = (shared, plan.of_shared) if is_shared else (rows, plan.of_rows)
            place, slots = frame.position(name), self._slots_of({name})
            if is_of_calendar := place >= len(frame.names):
                assert isinstance(frame, Derived)
                assert whole.time is not None
                place = frame.inner.position(whole.time.column)
            planned.append(_PlannedColumn(name, place, slots, is_of_calendar))
        for number, join in enumerate(whole.joins):
            if join.name in needs.taken:
                plan.joins[number] = self._slots_of(needs.taken[join.name])
        return plan

    def _slots_of(self, names: set[str]) -> list[str]:
        part = ColumnPart.of(self._whole, names)
        others = ["offsets"] * bool(part.columns.offset) + ["time"] * bool(part.columns.time)
        return [*filter(is_scored, part.slots.values()), *others]

    def _read(self, frame: Frame, wanted: list[_PlannedColumn], warn: Callable[[str], None]) -> Slots:
        found, unusual = Slots(), set()
        for name, place, slots, is_of_calendar in wanted:
            column = frame.column_at(place)
            if is_of_calendar and (clock := self._whole.time):
                column = None if (times := self._usual["time"](column)) is None else calendar_of(times, clock, name)
            for slot in slots:
                found[slot] = None if column is None else self._usual[slot](column)
                if found[slot] is None:
                    unusual.add(name)
        if unusual:
            part = ColumnPart.of(for_scoring(self._whole), unusual)
            chunks = read_values([with_derived(frame, self._whole.time)], part.columns, warn)
            values = pl.concat((part.placed(one.values) for one in chunks), rechunk=True)
            found |= {own.name: self._encoder.of_series(own.name, own) for own in values if is_scored(own.name)}
        return found


def _count_events(history: Jagged) -> NDArray[np.integer]:
    """One whose events are bags has a span for each."""
    lengths = lengths_of(history.spans)
    return lengths[:, 0] if lengths.shape[1] == 1 else np.asarray(np.count_nonzero(lengths, axis=1))
