"""Bags as values and offsets. A span is a pair of offsets, [start, stop), into a vector of values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Spans = NDArray[np.integer]  # [..., 2]


class Jagged(NamedTuple):
    values: NDArray[Any]
    spans: Spans  # [rows, bags in a row, 2]


def lengths_of(spans: Spans) -> NDArray[np.integer]:
    return spans[..., 1] - spans[..., 0]


def end_to_end(lengths: NDArray[np.integer], first: int = 0) -> Spans:
    """Returns the spans of bags of these lengths that follow each other from `first` on."""
    stops = first + np.cumsum(lengths, dtype=np.int64).reshape(lengths.shape)
    return np.stack([stops - lengths, stops], axis=-1)


def places_in(spans: Spans) -> NDArray[np.int64]:
    """Returns the place of each value that the spans cover, span after span."""
    starts, lengths = spans[..., 0].ravel(), lengths_of(spans).ravel()
    places = np.repeat(starts - np.cumsum(lengths, dtype=np.int64) + lengths, lengths)
    places += np.arange(len(places))
    return places


def gathered(features: Sequence[Jagged]) -> Jagged:
    """Returns the bags side by side, with only the values that they hold."""
    values, spans, first = [], [], 0
    for feature in features:
        values.append(feature.values.take(places_in(feature.spans)))
        spans.append(end_to_end(lengths_of(feature.spans), first))
        first += len(values[-1])
    return Jagged(np.concatenate(values), np.concatenate(spans, axis=1))


def bag_of_each_event(events: Spans, offsets: NDArray[np.integer], length: int) -> Spans:
    """Returns `length` spans of values for each span of events: empty ones, and then those of its last events."""
    places = events[:, 1:] + np.arange(-length, 1)
    bounds = offsets.take(np.maximum(places, events[:, :1]))
    return np.stack([bounds[:, :-1], bounds[:, 1:]], axis=-1)
