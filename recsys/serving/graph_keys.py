"""The text of ids to their keys in stock TensorFlow ops: the twin of data/reading/keys.py.

An op costs about as much for one value as for hundreds, so columns that are read alike go through one set of ops. One
search of all their text tells whether any needs the rules of spelling, and most requests have none that does.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
from farmhash import Fingerprint64

from recsys.data.columns import Category
from recsys.data.reading import keys
from recsys.data.reading.fields import PADDING
from recsys.serving.graph_encoding import require
from recsys.serving.graph_spelling import spelt

_DIGIT_VALUES = np.array([max("0123456789abcdef".find(chr(byte).lower()), 0) for byte in range(128)], np.int64)
Marks = tuple[str, ...]  # of missing values


def keys_of_columns(
    texts: Mapping[str, tf.Tensor], categories: Sequence[Category], missing_in: Callable[[str], Marks]
) -> dict[str, tf.Tensor]:
    """Returns what `keys_of` gives for each. The columns may differ in their number of rows."""
    found = {one.name: keys_of(texts[one.name], one, missing_in(one.name)) for one in categories if one.is_bag}
    for names, joined, sizes in keys_end_to_end(texts, [one for one in categories if not one.is_bag], missing_in):
        parts = tf.split(joined[:, None], sizes, num=len(names))
        found |= {name: tf.ensure_shape(part, [None, 1]) for name, part in zip(names, parts, strict=True)}
    return found


def keys_end_to_end(
    texts: Mapping[str, tf.Tensor], categories: Sequence[Category], missing_in: Callable[[str], Marks]
) -> Iterator[tuple[list[str], tf.Tensor, tf.Tensor]]:
    """Yields the names of columns of single ids that are read alike, all their keys, and how many each has."""
    alike = dict[tuple[Category, Marks], list[Category]]()
    for one in categories:
        alike.setdefault((keys.rules_of(one), missing_in(one.name)), []).append(one)
    for (_, marks), own in alike.items():
        columns = [texts[one.name] for one in own]
        sizes = tf.concat(tf.shape_n(columns), axis=0)
        yield [one.name for one in own], _keys(tf.concat(columns, axis=0), own, marks, sizes), sizes


def keys_of(text: tf.Tensor, category: Category, missing_values: Sequence[str]) -> tf.Tensor:
    """Returns keys, [rows, n]: 0 where a value or a whole bag is missing, and -1 as padding."""
    marks = tuple(missing_values)
    if not category.is_bag:
        return _keys(text, [category], marks)[:, None]
    if category.separator and category.respelt:
        text = _without_printed_lists(text, category)
    return _history_keys(text, category, marks) if category.is_history else _bag_keys(text, category, marks)


def _without_printed_lists(text: tf.Tensor, category: Category) -> tf.Tensor:
    def checked() -> tf.Tensor:
        printed = tf.strings.regex_full_match(_stripped(text), keys.PRINTED_LIST)
        return require(~printed, text, f"{category.name} has a list as Python prints it; join its ids")

    return tf.cond(_is_found(text, r"\["), checked, lambda: text)


def _bag_keys(text: tf.Tensor, category: Category, marks: Marks) -> tf.Tensor:
    if category.separator:
        places, items, shape = tf.raw_ops.StringSplitV2(input=text, sep=category.separator)
        found = tf.scatter_nd(places, _keys(items, [category], marks), shape)
    else:
        found = tf.reshape(_keys(tf.reshape(text, [-1]), [category], marks), tf.shape(text))
    is_held = tf.sign(found)
    counts = tf.reduce_sum(is_held, axis=1, keepdims=True)
    places = tf.cumsum(is_held, axis=1, exclusive=True)
    if category.keep_last:
        places -= tf.maximum(counts - category.keep_last, 0)
    most = category.keep_first or category.keep_last or 2**62
    kept = tf.where((found > 0) & (places >= 0) & (places < most))
    targets = tf.stack([kept[:, 0], tf.gather_nd(places, kept)], axis=1)
    shape = [tf.shape(text, tf.int64)[0], tf.clip_by_value(tf.reduce_max(counts), 1, most)]
    found = tf.ensure_shape(tf.scatter_nd(targets, tf.gather_nd(found, kept), shape), [None, None])
    return found - (1 - tf.sign(found)) * tf.sign(tf.range(shape[1]))  # an empty bag keeps its 0 in the first place


def _history_keys(text: tf.Tensor, category: Category, marks: Marks) -> tf.Tensor:
    """The padding comes first, so that the latest event has the last place. Events that are bags add an axis."""
    if category.separator:
        text = _stripped(text)
        events = tf.strings.split(tf.where(_is_in(text, ["", *marks]), "", text), category.separator)
    else:
        events = tf.RaggedTensor.from_tensor(text)
    events = tf.ragged.boolean_mask(events, events.with_flat_values(events.flat_values != ""))[:, : category.keep_first]
    events = events[:, -category.keep_last :] if category.keep_last else events
    if category.event:
        found = keys_of(events.flat_values, category.event, marks)
    else:
        found = _keys(events.flat_values, [category], marks)
    longest = tf.reduce_max(tf.pad(events.row_lengths(), [[0, 1]], constant_values=1))
    places = events.row_limits()[:, None] + tf.range(-longest, 0)
    found = tf.concat([-tf.ones_like(tf.reduce_sum(found, axis=0, keepdims=True)), found], axis=0)
    return tf.gather(found, (places + 1) * tf.cast(places >= events.row_starts()[:, None], tf.int64))


def _keys(text: tf.Tensor, categories: Sequence[Category], marks: Marks, sizes: tf.Tensor | None = None) -> tf.Tensor:
    """`text` has the ids of categories with the same rules, end to end, and `sizes` how many each has."""
    rules, ends = keys.rules_of(categories[0]), tf.size(text)[None] if sizes is None else tf.cumsum(sizes)
    faults = tf.constant([f"{one.name} has a bad value, {keys.expectation(one)}" for one in categories])
    limits = tf.constant([one.limit or 2**31 for one in categories], tf.float64)

    def by_all_rules() -> tf.Tensor:
        return _all_rules(rules, marks)(text, ends, faults, limits)

    if rules.form == "decimal":
        return by_all_rules()
    if rules.form == "hexadecimal":
        is_usual = _are_eight_digits(text) & all(len(mark) != 8 for mark in marks)
        return tf.cond(is_usual, lambda: _of_eight_digits(text), by_all_rules)
    return tf.cond(_is_found(text, keys.NOT_PLAIN), by_all_rules, lambda: _plain_keys(text, rules, marks))


def _is_found(text: tf.Tensor, pattern: str) -> tf.Tensor:
    """Returns whether any value has a match. It may also say so of one with a line break that has none."""
    return tf.strings.regex_full_match(tf.strings.reduce_join(text, 0, separator="\n"), rf"\C*(?m:{pattern})\C*")


def _are_eight_digits(text: tf.Tensor) -> tf.Tensor:
    lengths = tf.strings.length(text)
    are_digits = tf.strings.regex_full_match(tf.strings.reduce_join(text, 0), "[0-9A-Fa-f]*")
    return are_digits & tf.reduce_all(tf.bitwise.bitwise_and(lengths, ~8) == 0)  # or none


def _of_eight_digits(text: tf.Tensor) -> tf.Tensor:
    """Each id is one word of eight bytes. Digits are merged in twos, fours and eights."""
    words = tf.reshape(tf.io.decode_raw(text, tf.int64, little_endian=False, fixed_length=8), [-1])
    words = (words & 0x0F0F0F0F0F0F0F0F) + 9 * (tf.bitwise.right_shift(words, 6) & 0x0101010101010101)
    for bits, mask in ((4, 0x00FF00FF00FF00FF), (8, 0x0000FFFF0000FFFF), (16, 0x00000000FFFFFFFF)):
        words = (words | tf.bitwise.right_shift(words, bits)) & mask
    return words


def _plain_keys(text: tf.Tensor, rules: Category, marks: Marks) -> tf.Tensor:
    every = {"", *marks, *keys.spelt_marks(rules, marks)}
    hashes = np.sort([Fingerprint64(mark) % keys.LARGEST_KEY for mark in every])
    found = tf.strings.to_hash_bucket_fast(text, keys.LARGEST_KEY)
    is_missing = tf.gather(np.append(hashes, -1), tf.searchsorted(hashes, found)) == found
    return tf.where(is_missing, np.int64(0), _with_own_keys(text, 1 + found, rules))


def _with_own_keys(text: tf.Tensor, found: tf.Tensor, rules: Category) -> tf.Tensor:
    if rules.form != "number_or_text":
        return found
    own = tf.strings.regex_full_match(text, keys.OWN_KEY)
    return tf.where(own, tf.strings.to_number(tf.where(own, text, "0"), tf.int64), found)


@functools.cache
def _all_rules(rules: Category, marks: Marks) -> Callable[..., tf.Tensor]:
    """It stays a function of its own, since a branch that is not taken costs time for each of its ops."""

    def read(text: tf.Tensor, ends: tf.Tensor, faults: tf.Tensor, limits: tf.Tensor) -> tf.Tensor:
        owners = tf.searchsorted(ends, tf.range(tf.size(text)), "right")
        if rules.form in ("decimal", "hexadecimal"):
            return _exact_keys(text, rules, marks, faults, owners, limits)
        odd = tf.where(tf.strings.regex_full_match(text, f"(?s:{keys.NOT_PLAIN})"))
        found = _exact_keys(tf.gather_nd(text, odd), rules, marks, faults, tf.gather_nd(owners, odd), limits)
        return tf.tensor_scatter_nd_update(_plain_keys(text, rules, marks), odd, found)

    signature = [tf.TensorSpec([None], kind) for kind in (tf.string, tf.int32, tf.string, tf.float64)]
    return tf.function(read, input_signature=signature, autograph=False, experimental_attributes={"_noinline": True})  # type: ignore[no-any-return]


def _exact_keys(
    text: tf.Tensor, rules: Category, marks: Marks, faults: tf.Tensor, owners: tf.Tensor, limits: tf.Tensor
) -> tf.Tensor:
    text = tf.cond(_is_found(text, f"[{PADDING}]"), lambda: _stripped(text), lambda: text)
    missing = _is_in(text, ["", *marks])
    text = tf.where(missing, "0", text)
    if rules.form == "hexadecimal":
        text = require(tf.strings.regex_full_match(text, "0*[0-9A-Fa-f]{1,16}"), text, faults, owners)
        digits = tf.io.decode_raw(tf.strings.substr("0" * 16 + text, -16, 16), tf.uint8, fixed_length=16)
        nibbles = tf.bitwise.left_shift(tf.gather(_DIGIT_VALUES, tf.cast(digits, tf.int32)), np.arange(60, -1, -4))
        return tf.reduce_sum(nibbles & keys.LARGEST_KEY, axis=1)
    if rules.form == "decimal":
        number = tf.strings.to_number(text, tf.float64)
        fits = (number == tf.floor(number)) & (number >= 0) & (number < tf.gather(limits, owners))
        return tf.cast(require(fits, number, faults, owners), tf.int64)
    text = spelt(require(~tf.strings.regex_full_match(text, keys.ROUNDED), text, faults, owners), rules)
    if respelt := keys.spelt_marks(rules, marks):
        missing |= _is_in(text, respelt)
    found = _with_own_keys(text, 1 + tf.strings.to_hash_bucket_fast(text, keys.LARGEST_KEY), rules)
    return tf.where(missing, tf.zeros_like(found), found)


def _stripped(text: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(text, f"^[{PADDING}]+|[{PADDING}]+$", "")


def _is_in(text: tf.Tensor, marks: Sequence[str]) -> tf.Tensor:
    return tf.reduce_any(text[:, None] == tf.constant(marks), axis=1)
