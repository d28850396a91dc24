"""A SavedModel of stock ops, from raw features to scores. All large arrays are variables, which have no size limit."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.data.vocabulary import Vocabulary
from recsys.embedding.spec import Lookup
from recsys.runs.checkpoint import StoredTable
from recsys.serving import graph_encoding
from recsys.serving.scorer import load_model, scoring_context
from recsys.serving.signature import number_columns, slots_of
from recsys.serving.trained import Trained

_NO_KEY = np.array([-2], np.int64)  # stands in for an empty list of keys


def write_saved_model(trained: Trained, folder: Path) -> None:
    graph, slots, module = _Graph(trained), slots_of(trained.encoding), tf.Module()
    specs = {slot.name: tf.TensorSpec([None, slot.length][: 1 + slot.is_list], slot.dtype, slot.name) for slot in slots}

    def serve(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        logits = graph.logits({slot.column: inputs[slot.name] for slot in slots})
        return trained.task.named("score", trained.task.score_tensor(logits)) | trained.task.named("logit", logits)

    module.weights = graph.variables
    signature = tf.function(serve, input_signature=[specs], autograph=False).get_concrete_function()
    options = tf.saved_model.SaveOptions(namespace_whitelist=[], experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), {"serving_default": signature}, options)


class _Graph:
    """A variable is either gathered from or read whole, never both: the second would then copy it on every call."""

    def __init__(self, trained: Trained) -> None:
        self._trained, self._encoding, self._model = trained, trained.encoding, load_model(trained)
        self.variables = list(self._model.variables().values())
        numbers = dict.fromkeys(self._encoding.vocabularies().values())
        self._vocabularies = {i: self._vocabulary(Vocabulary.read(trained.folder.path, i)) for i in numbers}
        self._tables = {table.name: self._table(table) for table in trained.checkpoint.manifest.tables}
        self._bags = [self._variable(matrix) for matrix in trained.expansion.matrices] if trained.expansion else []

    def _variable(self, values: NDArray[Any] | tf.Tensor) -> tf.Variable:
        self.variables.append(tf.Variable(values, trainable=False))
        return self.variables[-1]

    def _keys(self, ascending: NDArray[np.int64]) -> tf.Variable:
        return self._variable(ascending if len(ascending) else _NO_KEY)

    def _vocabulary(self, vocabulary: Vocabulary) -> tuple[tf.Variable, tf.Variable | None]:
        return self._keys(vocabulary.keys), None if vocabulary.rows is None else self._variable(vocabulary.rows)

    def _table(self, table: StoredTable) -> tuple[tf.Variable | None, tf.Variable]:
        """Returns a hash table's keys, and the rows. Row 0 is zeros, for padding and for keys that have no row."""
        rows, keys, at = np.zeros((1 + table.rows, table.width), np.float32), [_NO_KEY[:0]], 1
        for own, weights, _ in self._trained.checkpoint.read_ascending(table):
            rows[at : (at := at + len(own))] = weights
            keys += [own] if table.keyed else []
        rows = tf.constant(rows)  # lets go of the array before the variable makes its copy
        return self._keys(np.concatenate(keys)) if table.keyed else None, self._variable(rows)

    def logits(self, raw: dict[str, tf.Tensor]) -> tf.Tensor:
        encoding, ids, dense = self._encoding, self._ids(raw), []
        for name, code in zip(number_columns(encoding), encoding.numbers, strict=True):
            too_large = tf.abs(raw[name]) > np.float64(np.finfo(np.float32).max)
            values = graph_encoding.require(~too_large, raw[name], f"{name} is infinite, or past the range of float32")
            for mark in encoding.columns.missing_numbers(name) if encoding.columns else ():
                values = tf.where(values == np.float64(mark), np.float64("nan"), values)
            if code.boundaries:
                ids[name] = graph_encoding.bucket_rows(values, code)[:, None]
            else:
                dense.append(graph_encoding.dense(values, code))
        for name, matrix in zip(encoding.schema.bag_lengths, self._bags, strict=False):
            ids[name] = tf.concat([ids[name], tf.cast(tf.gather(matrix, ids[name][:, 0]), tf.int64)], axis=1)
        vectors = tf.concat([self._vectors(lookup, ids[lookup.feature]) for lookup in self._model.lookups], axis=1)
        rows = tf.shape(vectors)[0]
        parts = [tf.stack(dense, axis=1) if dense else tf.zeros([rows, 0])]
        parts += [graph_encoding.vector(raw[one.name], one.name) for one in getattr(encoding.columns, "vectors", ())]
        for feature in self._model.masks.values():
            held = self._in_places(feature, ids[feature]) >= 0
            parts.append(tf.cast(held[:, :, 0] if held.shape.rank == 3 else held, tf.float32))
        numbers = tf.concat(parts, axis=1) if parts[1:] else parts[0]
        logits = self._model(numbers, vectors, context=scoring_context(rows, stock_ops=True))
        offset = encoding.columns and encoding.columns.offset
        if not offset:
            return logits
        offsets = graph_encoding.require(tf.math.is_finite(raw[offset]), raw[offset], f"{offset} is not finite")
        return logits + tf.reshape(tf.cast(offsets, tf.float32), tf.shape(logits))

    def _ids(self, raw: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns each feature's ids, [rows, n], padded with -1."""
        encoding, ids = self._encoding, {}
        if encoding.columns is None:
            for one in encoding.schema.features:
                found = raw[one.name] if one.length > 1 else raw[one.name][:, None]
                fits = (found >= -1) & (found <= (one.size or 2**63) - 1)
                ids[one.name] = graph_encoding.require(fits, found, f"{one.name} has ids outside its table")
            return ids
        for i, (category, kind) in enumerate(zip(encoding.columns.categories, encoding.id_kinds, strict=True)):
            found = graph_encoding.keys_of(raw[category.name], category, encoding.columns.missing_in(category.name))
            if kind == "hash":
                found = graph_encoding.hash_rows(found, encoding.schema.features[i].size or 0)
            elif kind == "vocabulary":
                keys, rows = self._vocabularies[encoding.owner_of(i)]
                found = graph_encoding.vocabulary_rows(found, keys.read_value(), rows)
            ids[category.name] = found
        return ids

    def _in_places(self, name: str, ids: tf.Tensor) -> tf.Tensor:
        """Returns the ids in as many places as the model has. Of a history, the last events count."""
        (feature,) = (one for one in self._model.schema.features if one.name == name)
        if feature.history:
            ids = tf.pad(ids, [[0, 0], [feature.length, 0], [0, 0]][: ids.shape.rank], constant_values=-1)
            return tf.ensure_shape(ids[:, -feature.length :], [None, feature.length, None][: ids.shape.rank])
        spare = feature.length - tf.shape(ids)[1]
        ids = graph_encoding.require(tf.fill(tf.shape(ids), spare >= 0), ids, f"{name} has over {feature.length} ids")
        return tf.ensure_shape(tf.pad(ids, [[0, 0], [0, spare]], constant_values=-1), [None, feature.length])

    def _vectors(self, lookup: Lookup, ids: tf.Tensor) -> tf.Tensor:
        keys, table = self._tables[lookup.table]
        length = self._model.schema.bag_lengths[lookup.feature]
        if (of_bags := ids.shape.rank == 3) or lookup.pooling == "none":
            ids = self._in_places(lookup.feature, ids)
        if of_bags:  # each event is pooled as a row would be
            ids = tf.reshape(ids, [-1, tf.shape(ids)[2]])
        rows = ids + 1
        if keys is not None:
            places, known = graph_encoding.places_in(keys.read_value(), ids)
            rows = tf.where(known, places + 1, tf.zeros_like(places))
        vectors = tf.ensure_shape(tf.gather(table, rows), [None, None, table.shape[1]])
        if lookup.pooling == "none":
            return tf.reshape(vectors, [-1, length * table.shape[1]])
        counts = tf.reduce_sum(tf.cast(ids >= 0, tf.float32), axis=1, keepdims=True)
        pooled = tf.reduce_sum(vectors, axis=1) / (tf.maximum(counts, 1) if lookup.pooling == "mean" else 1)
        return tf.reshape(pooled, [-1, length * table.shape[1]]) if of_bags else pooled
