"""The encoding in stock TensorFlow ops: the twin of data/reading/keys.py and data/encoding.py."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from recsys.data.encoding import MOST_DEVIATIONS, UNSEEN_ROW, Category, NumberCode
from recsys.data.reading import keys
from recsys.data.reading.fields import PADDING
from recsys.serving.graph_spelling import spelt

_DIGIT_VALUES = np.array([max("0123456789abcdef".find(chr(byte).lower()), 0) for byte in range(128)], np.int64)


def require(good: tf.Tensor, values: tf.Tensor, message: str) -> tf.Tensor:
    """Returns the values, once all are good."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(good), data=[message, tf.boolean_mask(values, ~good)])
    with tf.control_dependencies([check]):
        return tf.identity(values)


def dense(values: tf.Tensor, code: NumberCode) -> tf.Tensor:
    zero, missing = tf.zeros_like(values), tf.math.is_nan(values)
    result = tf.where(missing, zero, values)
    if code.log_shift is not None:
        result = tf.math.log(tf.maximum(result + np.float64(code.log_shift), 1))
    if code.mean is not None:
        result = (result - np.float64(code.mean)) / np.float64(code.deviation)
        result = tf.clip_by_value(result, -MOST_DEVIATIONS, MOST_DEVIATIONS)
    return tf.cast(tf.where(missing, zero, result) if code.missing_ends_as_0 else result, tf.float32)


def bucket_rows(values: tf.Tensor, code: NumberCode) -> tf.Tensor:
    # A boundary just above 0 is subnormal, which TensorFlow takes for 0.
    smallest = np.finfo(np.float64).smallest_normal
    boundaries = np.array([smallest if 0 < one < smallest else one for one in code.boundaries or ()], np.float64)
    rows = 1 + tf.searchsorted(boundaries, values, "right", tf.int64)
    return tf.where(tf.math.is_nan(values), tf.zeros_like(rows), rows)


def keys_of(text: tf.Tensor, category: Category, missing_values: Sequence[str]) -> tf.Tensor:
    """Returns keys, [rows, n]: 0 where a value or a whole bag is missing, and -1 as padding."""
    if not category.is_bag:
        return _keys(text, category, missing_values)[:, None]
    if category.separator and category.respelt:
        printed = tf.strings.regex_full_match(_stripped(text), keys.PRINTED_LIST)
        text = require(~printed, text, f"{category.name} has a list as Python prints it; join its ids")
    if category.is_history:
        return _history_keys(text, category, missing_values)
    bags = tf.strings.split(text, category.separator) if category.separator else tf.RaggedTensor.from_tensor(text)
    bags = bags.with_flat_values(_keys(bags.flat_values, category, missing_values))
    bags = tf.ragged.boolean_mask(bags, bags.with_flat_values(bags.flat_values != 0))
    found = (bags[:, -category.keep_last :] if category.keep_last else bags).to_tensor(-1)
    found = tf.pad(found[:, : category.keep_first], [[0, 0], [0, 1]], constant_values=-1)
    return tf.concat([tf.maximum(found[:, :1], 0), found[:, 1:-1]], axis=1)


def _history_keys(text: tf.Tensor, category: Category, missing_values: Sequence[str]) -> tf.Tensor:
    """The padding comes first, so that the latest event has the last place. Events that are bags add an axis."""
    if category.separator:
        text = _stripped(text)
        events = tf.strings.split(tf.where(_is_in(text, ["", *missing_values]), "", text), category.separator)
    else:
        events = tf.RaggedTensor.from_tensor(text)
    events = tf.ragged.boolean_mask(events, events.with_flat_values(events.flat_values != ""))[:, : category.keep_first]
    events = events[:, -category.keep_last :] if category.keep_last else events
    if category.event:
        found = keys_of(events.flat_values, category.event, missing_values)
    else:
        found = _keys(events.flat_values, category, missing_values)
    longest = tf.reduce_max(tf.pad(events.row_lengths(), [[0, 1]], constant_values=1))
    places = events.row_limits()[:, None] + tf.range(-longest, 0)
    found = tf.concat([-tf.ones_like(tf.reduce_sum(found, axis=0, keepdims=True)), found], axis=0)
    return tf.gather(found, (places + 1) * tf.cast(places >= events.row_starts()[:, None], tf.int64))


def vector(values: tf.Tensor, name: str) -> tf.Tensor:
    missing, narrow = tf.reduce_all(tf.math.is_nan(values), axis=1, keepdims=True), tf.cast(values, tf.float32)
    narrow = require(missing | tf.math.is_finite(narrow), narrow, f"{name} has a number that is not finite")
    return tf.where(missing, 0.0, narrow)


def places_in(ascending: tf.Tensor, wanted: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the places of keys of any shape, and whether each is there. `ascending` must not be empty."""
    flat = tf.searchsorted(ascending, tf.reshape(wanted, [-1]), out_type=tf.int64)
    places = tf.reshape(tf.minimum(flat, tf.size(ascending, tf.int64) - 1), tf.shape(wanted))
    return places, tf.gather(ascending, places) == wanted


def vocabulary_rows(found: tf.Tensor, vocabulary: tf.Tensor, rows: tf.Variable | None = None) -> tf.Tensor:
    """A vocabulary that has grown has `rows`, one for each key."""
    places, known = places_in(vocabulary, found)
    own = 2 + places if rows is None else tf.cast(tf.gather(rows, places), tf.int64)
    return tf.where(found > 0, tf.where(known, own, tf.constant(UNSEEN_ROW, tf.int64)), found)


def hash_rows(found: tf.Tensor, size: int) -> tf.Tensor:
    return tf.where(found > 0, 1 + found % (size - 1), found)


def _stripped(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(text, f"^[{PADDING}]+|[{PADDING}]+$", "")


def _is_in(text: tf.Tensor, marks: Sequence[str]) -> tf.Tensor:
    return tf.reduce_any(text[:, None] == tf.constant(marks), axis=1)


def _keys(text: tf.Tensor, category: Category, missing_values: Sequence[str]) -> tf.Tensor:
    text = _stripped(text)
    missing = _is_in(text, ["", *missing_values])
    text, fault = tf.where(missing, "0", text), f"{category.name} has a bad value, {keys.expectation(category)}"
    if category.form == "hexadecimal":
        text = require(tf.strings.regex_full_match(text, "0*[0-9A-Fa-f]{1,16}"), text, fault)
        digits = tf.io.decode_raw(tf.strings.substr("0" * 16 + text, -16, 16), tf.uint8, fixed_length=16)
        nibbles = tf.bitwise.left_shift(tf.gather(_DIGIT_VALUES, tf.cast(digits, tf.int32)), np.arange(60, -1, -4))
        return tf.reduce_sum(nibbles & keys.LARGEST_KEY, axis=1)
    if category.form == "decimal":
        number = tf.strings.to_number(text, tf.float64)
        fits = (number == tf.floor(number)) & (number >= 0) & (number < np.float64(category.limit or 2**31))
        return tf.cast(require(fits, number, fault), tf.int64)
    text = require(~tf.strings.regex_full_match(text, keys.ROUNDED), text, fault)
    text = spelt(text, category)
    if marks := keys.spelt_marks(category, missing_values):
        missing |= _is_in(text, marks)
    found = 1 + tf.strings.to_hash_bucket_fast(text, keys.LARGEST_KEY)
    if category.form == "number_or_text":
        own = tf.strings.regex_full_match(text, keys.OWN_KEY)
        found = tf.where(own, tf.strings.to_number(tf.where(own, text, "0"), tf.int64), found)
    return tf.where(missing, tf.zeros_like(found), found)
