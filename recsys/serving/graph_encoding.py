"""Numbers and keys to what a model reads, in stock TensorFlow ops: the twin of data/encoding.py."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.data.encoding import MOST_DEVIATIONS, NumberCode
from recsys.data.vocabulary import UNSEEN_ROW, Vocabulary

Held = Any  # a variable, or a NumPy array that becomes a constant
_LARGEST_CONSTANT = 1 << 16  # bytes


def held(values: NDArray[Any], variables: list[tf.Variable]) -> Held:
    """Each variable adds to the time of a call, so only a large array becomes one, and joins `variables`.

    A variable must be either gathered from or read whole, never both: the second would then copy it on every call.
    """
    if values.nbytes <= _LARGEST_CONSTANT:
        return np.array(values)
    variables.append(tf.Variable(values, trainable=False))
    return variables[-1]


def for_all(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Broadcasts an input of one row to `rows`. One that has them all is not copied."""
    return tf.broadcast_to(values, [rows, *values.shape[1:]])


def require(good: tf.Tensor, values: tf.Tensor, message: str | tf.Tensor, owners: tf.Tensor | None = None) -> tf.Tensor:
    """Returns the values, once all are good. With several messages, `owners` has the number of each value's own."""
    bad = tf.where(~good)
    if owners is not None:
        message = tf.gather(message, tf.gather_nd(owners, bad[:1]))
    check = tf.raw_ops.Assert(condition=tf.size(bad) == 0, data=[message, tf.gather_nd(values, bad)])
    with tf.control_dependencies([check]):
        return tf.identity(values)


def checked_numbers(values: tf.Tensor, names: Sequence[str], marks: Sequence[Sequence[float]]) -> tf.Tensor:
    """Takes [rows, columns], and returns it with NaN for each column's marks of missing values."""
    too_large = tf.abs(values) > np.float64(np.finfo(np.float32).max)
    faults = tf.constant([f"{name} is infinite, or past the range of float32" for name in names])
    values = require(~too_large, values, faults, tf.broadcast_to(tf.range(len(names)), tf.shape(values)))
    for mark in dict.fromkeys(mark for own in marks for mark in own):
        is_mark = values == np.array([mark if mark in own else np.nan for own in marks])
        values = tf.where(is_mark, np.float64("nan"), values)
    return values


def dense(values: tf.Tensor, codes: Sequence[NumberCode]) -> tf.Tensor:
    """Takes [rows, columns], with a code for each column."""

    def of_some(chosen: Sequence[bool], changed: tf.Tensor) -> tf.Tensor:
        return changed if all(chosen) else tf.where(chosen, changed, result)

    missing, zero = tf.math.is_nan(values), np.float64(0)
    result = tf.where(missing, zero, values)
    if any(logs := [code.log_shift is not None for code in codes]):
        shifts = np.array([code.log_shift or 0 for code in codes], np.float64)
        result = of_some(logs, tf.math.log(tf.maximum(result + shifts, 1)))
    if any(scaled := [code.mean is not None for code in codes]):
        means, deviations = np.array([(code.mean or 0, code.deviation) for code in codes], np.float64).T
        result = of_some(scaled, tf.clip_by_value((result - means) / deviations, -MOST_DEVIATIONS, MOST_DEVIATIONS))
    if any(ends_as_0 := [code.missing_ends_as_0 for code in codes]):
        result = tf.where(missing & ends_as_0, zero, result)
    return tf.cast(result, tf.float32)


def pieces(values: tf.Tensor, code: NumberCode) -> tf.Tensor:
    """Takes [rows, 1]."""
    missing, knots = tf.math.is_nan(values), np.array(code.knots, np.float64)
    rising = tf.clip_by_value((values - knots[:-1]) / np.diff(knots), 0, 1) - 0.5
    return tf.concat([tf.where(missing, 0.0, tf.cast(rising, tf.float32)), tf.cast(missing, tf.float32)], axis=1)


def bucket_rows(values: tf.Tensor, code: NumberCode) -> tf.Tensor:
    # A boundary just above 0 is subnormal, which TensorFlow takes for 0.
    smallest = np.finfo(np.float64).smallest_normal
    boundaries = np.array([smallest if 0 < one < smallest else one for one in code.boundaries or ()], np.float64)
    rows = 1 + tf.searchsorted(boundaries, values, "right", tf.int64)
    return tf.where(tf.math.is_nan(values), np.int64(0), rows)


def vector(values: tf.Tensor, name: str) -> tf.Tensor:
    missing, narrow = tf.reduce_all(tf.math.is_nan(values), axis=1, keepdims=True), tf.cast(values, tf.float32)
    narrow = require(missing | tf.math.is_finite(narrow), narrow, f"{name} has a number that is not finite")
    return tf.where(missing, 0.0, narrow)


def find_keys(ascending: Held, wanted: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the places of keys of any shape, and whether each is there. `ascending` is [1, n], and n is not 0."""
    known, flat = tf.convert_to_tensor(ascending), tf.reshape(wanted, [1, -1])
    places = tf.raw_ops.LowerBound(sorted_inputs=known, values=flat, out_type=tf.int64)
    shape = [-1, 1] if wanted.shape[1:] == [1] else tf.shape(wanted)
    places = tf.reshape(tf.minimum(places, ascending.shape[1] - 1), shape)
    return places, tf.gather(tf.reshape(known, [-1]), places) == wanted


def searchable(vocabulary: Vocabulary) -> tuple[NDArray[np.int64], NDArray[np.int32] | None]:
    """Returns its keys behind those of padding and of a missing id, so that a key's place is its row + 1.

    A vocabulary that has grown also needs the row of each place.
    """
    rows = None if vocabulary.rows is None else np.concatenate([np.array([-1, 0, 0], np.int32), vocabulary.rows])
    return np.concatenate([[-1, 0, 0], vocabulary.keys]), rows


def vocabulary_rows(found: tf.Tensor, keys: Held, rows: Held | None) -> tf.Tensor:
    places, known = find_keys(keys, found)
    own = places - 1 if rows is None else tf.cast(tf.gather(rows, places), tf.int64)
    return tf.where(known, own, np.int64(UNSEEN_ROW))


def rows_by_hash(found: tf.Tensor, size: int) -> tf.Tensor:
    return tf.where(found > 0, 1 + found % (size - 1), found)
