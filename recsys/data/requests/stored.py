"""A run's side tables and last events, encoded and held in memory."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.by_feature import Rows, rows_at
from recsys.data.events.histories import Timeline, last_of
from recsys.data.events.needs import verified
from recsys.data.jagged import Jagged, bag_of_each_event
from recsys.data.key_index import KeyIndex, Keys
from recsys.data.parquet_files import scan_parquet
from recsys.data.reading.rows import encode_bags
from recsys.data.requests.slots import SlotEncoder, is_scored


def _read(path: Path) -> pl.DataFrame:
    return scan_parquet(verified(path)).collect()


class SideTable:
    """Its last row has every value missing, for the keys that match nothing."""

    def __init__(self, path: Path, encoder: SlotEncoder) -> None:
        table = _read(path)
        keys = [name for name in table.columns if name[0] == "r"]
        self._index = KeyIndex([table[f"r{i}"].cast(pl.Int64).to_numpy() for i in range(len(keys))])
        table = pl.concat([table, table.clear(1)], rechunk=True)
        self._slots = {own.name: encoder.of_series(own.name, own) for own in table if is_scored(own.name)}

    def joined(self, keys: Keys, slots: Iterable[str]) -> dict[str, Rows]:
        places = self._index.find(keys)
        return {slot: rows_at(self._slots[slot], places) for slot in slots}


class LastEvents:
    """The events are sorted by whose they are, and then by time."""

    def __init__(self, run: Path, timeline: Timeline, encoder: SlotEncoder) -> None:
        table, self._timeline = _read(timeline.last_events_path(run)), timeline
        owners = table.with_row_index("head").group_by(timeline.by, maintain_order=True)
        found = owners.agg(pl.col("head").first(), pl.len(), pl.col("is_cut").any())
        self._index = KeyIndex([found[slot].cast(pl.Int64).to_numpy() for slot in timeline.by])
        self._heads, self._counts, self._are_cut = (
            np.append(found[name].to_numpy().astype(np.int64), 0) for name in ("head", "len", "is_cut")
        )
        self._times, self._encoding = table["time"].to_numpy(), encoder.encoding
        self._values = {}
        for number, slot in timeline.values.items():
            bags = encode_bags(table[slot], number, encoder.encoding, encoder.vocabularies, fill=True)
            self._values[number] = bags.values, np.r_[0, np.cumsum(bags.lengths)]

    def histories(self, keys: Keys, times: NDArray[np.int64]) -> tuple[dict[int, Jagged], int]:
        """Returns each history by its category's number, and how many rows would see events that are not stored."""
        owners, times = np.broadcast_arrays(self._index.find(keys), times)
        heads = self._heads[owners]
        stretches = zip(heads.tolist(), self._counts[owners].tolist(), times.tolist(), strict=True)
        seen = np.array([self._times[head : head + count].searchsorted(time) for head, count, time in stretches])
        found, spans = {}, np.stack([heads, heads + seen], axis=1)
        for number, (values, offsets) in self._values.items():
            feature = self._encoding.schema.features[number]
            last = last_of(spans, feature.length)
            own = bag_of_each_event(last, offsets, feature.length) if feature.of_bags else last[:, None]
            found[number] = Jagged(values, own)
        return found, int(np.count_nonzero(self._are_cut[owners] & (seen < self._timeline.longest)))
