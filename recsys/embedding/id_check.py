"""The kernels' check of ids, in stock ops."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from recsys.embedding.spec import Layout
from recsys.runtime import placement


def check_ids(layout: Layout, ids: tf.Tensor, jagged: Mapping[str, tf.Tensor] | None = None) -> tf.Operation:
    """Checks static tables. A failing `tf.gather` would not name the feature, and on a GPU it would not fail."""
    with placement.current().on_host():
        for name, values in (jagged or {}).items():  # their least and greatest ids stand for them
            first, padded = layout.first_columns[name], tf.concat([values, [-1]], axis=0)
            bounds = tf.tile(
                [[tf.reduce_min(padded), tf.reduce_max(padded)]], [tf.shape(ids)[0], layout.bag_lengths[name] // 2]
            )
            ids = tf.concat([ids[:, :first], bounds, ids[:, first + layout.bag_lengths[name] :]], axis=1)
        return _check(layout, ids)


def _check(layout: Layout, ids: tf.Tensor) -> tf.Operation:
    lookups = layout.lookups
    last = np.array([(layout.tables[one.table].rows or 0) - 1 for one in lookups])
    columns = layout.columns_of(one.feature for one in lookups)
    readers = np.repeat(np.arange(len(lookups)), [layout.bag_lengths[one.feature] for one in lookups])
    lowest, highest = (tf.gather(bound(ids, axis=0), columns) for bound in (tf.reduce_min, tf.reduce_max))
    outside = (lowest < -1) | (tf.cast(highest, tf.int64) > last[readers])
    first = tf.argmax(outside)
    before = [f"feature {one.feature}: id " for one in lookups]
    after = [f" is outside table {one.table}, which takes 0 to {n}" for one, n in zip(lookups, last, strict=True)]
    culprit, reader = tf.as_string(tf.where(lowest < -1, lowest, highest)[first]), tf.gather(readers, first)
    message = tf.strings.join([tf.gather(before, reader), culprit, tf.gather(after, reader)])
    return tf.raw_ops.Assert(condition=~tf.reduce_any(outside), data=[message])
