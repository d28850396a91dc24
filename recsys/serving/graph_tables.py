"""A model's tables and their lookups in stock TensorFlow ops."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from recsys.embedding.spec import Lookup
from recsys.models.model import Model
from recsys.runs.checkpoint import Checkpoint, StoredTable
from recsys.serving.graph_encoding import Held, find_keys, for_all, held, require
from recsys.serving.graph_wide import IdMatrix

_NO_KEY = np.array([-2], np.int64)  # stands in for an empty list of keys
_MOST_JOINED = 1 << 26  # values, in the small tables of one width that share a variable


class _Table(NamedTuple):
    rows: tf.Variable
    zeros: int  # the row before its own, for padding and for keys that have no row
    keys: Held | None  # of a hash table


class GraphTables:
    def __init__(self, checkpoint: Checkpoint, model: Model) -> None:
        self._checkpoint, self._model = checkpoint, model
        self.variables: list[tf.Variable] = []
        self._tables: dict[str, _Table] = {}
        by_size = sorted(checkpoint.manifest.tables, key=lambda table: (table.width, table.rows))
        for width, own in itertools.groupby(by_size, lambda table: table.width):
            tables = list(own)
            small = sum(total * width <= _MOST_JOINED for total in itertools.accumulate(one.rows for one in tables))
            for together in filter(None, [tables[:small], *([one] for one in tables[small:])]):
                self._load(together)

    def _load(self, tables: Sequence[StoredTable]) -> None:
        rows, at = np.zeros((sum(1 + table.rows for table in tables), tables[0].width), np.float32), 0
        found = {}
        for table in tables:
            zeros, at, keys = at, at + 1, [_NO_KEY[:0]]
            for own, weights, _ in self._checkpoint.read_ascending(table):
                rows[at : (at := at + len(own))] = weights
                keys += [own] if table.keyed else []
            every = np.concatenate(keys) if table.rows else _NO_KEY
            found[table.name] = zeros, held(every[None], self.variables) if table.keyed else None
        rows = tf.constant(rows)  # lets go of the array before the variable makes its copy
        self.variables.append(tf.Variable(rows, trainable=False))
        self._tables |= {name: _Table(self.variables[-1], *own) for name, own in found.items()}

    def vectors(self, ids: Mapping[str, tf.Tensor], rows: tf.Tensor, wide: IdMatrix | None) -> tf.Tensor:
        """Returns those of all lookups side by side. Neighbours with single ids in one variable take one op."""

        def variable_of_singles(lookup: Lookup) -> int | None:
            is_single = lookup.feature not in ids or ids[lookup.feature].shape[1:] == [1]
            return id(self._tables[lookup.table].rows) if is_single else None

        parts = []
        for is_single, own in itertools.groupby(self._model.lookups, variable_of_singles):
            lookups = list(own)
            if is_single:
                table = self._tables[lookups[0].table].rows
                places = self._places_of_singles(lookups, ids, rows, wide)
                parts.append(tf.reshape(tf.gather(table, places), [-1, len(lookups) * table.shape[1]]))
            else:
                parts += [for_all(self._of_bag(one, ids[one.feature]), rows) for one in lookups]
        return tf.concat(parts, axis=1)

    def _places_of_singles(
        self, lookups: Sequence[Lookup], ids: Mapping[str, tf.Tensor], rows: tf.Tensor, wide: IdMatrix | None
    ) -> tf.Tensor:
        parts = [for_all(self._places(one, ids[one.feature]), rows) for one in lookups if one.feature in ids]
        if wide is None or len(parts) == len(lookups):
            return tf.concat(parts, axis=1)
        others = itertools.count(len(wide.places))
        columns = [next(others) if one.feature in ids else wide.places[one.feature] for one in lookups]
        firsts = np.array([0 if one.feature in ids else self._tables[one.table].zeros + 1 for one in lookups], np.int64)
        return tf.gather(tf.concat([wide.ids, *parts], axis=1), columns, axis=1) + firsts

    def in_static_tables(self) -> set[str]:
        """Returns the features that read no hash table."""
        keyed = {one.feature for one in self._model.lookups if self._tables[one.table].keys is not None}
        return {one.feature for one in self._model.lookups} - keyed

    def in_places(self, name: str, ids: tf.Tensor) -> tf.Tensor:
        """Returns the ids in as many places as the model has. Of a history, the last events count."""
        (feature,) = (one for one in self._model.schema.features if one.name == name)
        if feature.history:
            ids = tf.pad(ids, [[0, 0], [feature.length, 0], [0, 0]][: ids.shape.rank], constant_values=-1)
            return tf.ensure_shape(ids[:, -feature.length :], [None, feature.length, None][: ids.shape.rank])
        spare = feature.length - tf.shape(ids)[1]
        ids = require(tf.fill(tf.shape(ids), spare >= 0), ids, f"{name} has over {feature.length} ids")
        return tf.ensure_shape(tf.pad(ids, [[0, 0], [0, spare]], constant_values=-1), [None, feature.length])

    def _places(self, lookup: Lookup, ids: tf.Tensor) -> tf.Tensor:
        _, zeros, keys = self._tables[lookup.table]
        if keys is None:
            return ids + (zeros + 1)
        places, known = find_keys(keys, ids)
        return tf.where(known, places + (zeros + 1), np.int64(zeros))

    def _of_bag(self, lookup: Lookup, ids: tf.Tensor) -> tf.Tensor:
        table, length = self._tables[lookup.table].rows, self._model.schema.bag_lengths[lookup.feature]
        if (of_bags := ids.shape.rank == 3) or lookup.pooling == "none":
            ids = self.in_places(lookup.feature, ids)
        if of_bags:  # each event is pooled as a row would be
            ids = tf.reshape(ids, [-1, tf.shape(ids)[2]])
        vectors = tf.ensure_shape(tf.gather(table, self._places(lookup, ids)), [None, None, table.shape[1]])
        if lookup.pooling == "none":
            return tf.reshape(vectors, [-1, length * table.shape[1]])
        pooled = tf.reduce_sum(vectors, axis=1)
        if lookup.pooling == "mean":
            pooled /= tf.maximum(tf.reduce_sum(tf.cast(ids >= 0, tf.float32), axis=1, keepdims=True), 1)
        return tf.reshape(pooled, [-1, length * table.shape[1]]) if of_bags else pooled
