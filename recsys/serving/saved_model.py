"""A SavedModel of stock ops, from raw features to scores. All large arrays are variables, which have no size limit."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.data.vocabulary import Vocabulary
from recsys.embedding.spec import Lookup
from recsys.runs.checkpoint import StoredTable
from recsys.serving import graph_encoding, graph_keys
from recsys.serving.scorer import load_model, scoring_context
from recsys.serving.signature import slots_of
from recsys.serving.trained import Trained

_NO_KEY = np.array([-2], np.int64)  # stands in for an empty list of keys


def write_saved_model(trained: Trained, folder: Path) -> None:
    """Both signatures call one graph. They differ in whether an input may have one row that stands for all."""
    graph, slots, module = _Graph(trained), slots_of(trained.encoding), tf.Module()
    specs = {slot.name: tf.TensorSpec([None, slot.length][: 1 + slot.is_list], slot.dtype, slot.name) for slot in slots}

    @tf.function(input_signature=[specs, tf.TensorSpec([], tf.bool)], autograph=False)  # type: ignore[untyped-decorator]
    def score(inputs: dict[str, tf.Tensor], may_share: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = _count_rows(inputs, may_share)
        logits = graph.logits({slot.column: inputs[slot.name] for slot in slots}, rows)
        return trained.task.named("score", trained.task.score_tensor(logits)) | trained.task.named("logit", logits)

    def signature(may_share: bool) -> Any:
        function = tf.function(lambda inputs: score(inputs, may_share), input_signature=[specs], autograph=False)
        return function.get_concrete_function()

    module.weights = graph.variables
    options = tf.saved_model.SaveOptions(namespace_whitelist=[], experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), {"serving_default": signature(False), "rank": signature(True)}, options)


def _count_rows(inputs: dict[str, tf.Tensor], may_share: tf.Tensor) -> tf.Tensor:
    by_type = {
        kind: [name for name in inputs if inputs[name].dtype == kind] for kind in (tf.string, tf.float64, tf.int64)
    }
    names = [name for own in by_type.values() for name in own]
    shapes = [shape for own in by_type.values() if own for shape in tf.shape_n([inputs[name] for name in own])]
    firsts = np.cumsum([0, *(inputs[name].shape.rank for name in names)])[:-1]
    counts = tf.gather(tf.concat(shapes, axis=0), firsts)
    is_shared = (counts == 1) & may_share
    rows = tf.abs(tf.reduce_max(tf.where(is_shared, -1, counts)))  # 1 if all are shared
    fault = "these inputs have fewer rows than others; only the signature `rank` takes one row for all"
    with tf.control_dependencies([graph_encoding.require(is_shared | (counts == rows), tf.constant(names), fault)]):
        return tf.identity(rows)


def _for_all(matrix: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Repeats a row that stands for all. A matrix that has them all is not copied."""
    return tf.broadcast_to(matrix, [rows, *matrix.shape[1:]])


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
        return self._variable((ascending if len(ascending) else _NO_KEY)[None])

    def _vocabulary(self, vocabulary: Vocabulary) -> tuple[tf.Variable, tf.Variable | None]:
        keys, rows = graph_encoding.searchable(vocabulary)
        return self._keys(keys), None if rows is None else self._variable(rows)

    def _table(self, table: StoredTable) -> tuple[tf.Variable | None, tf.Variable]:
        """Returns a hash table's keys, and the rows. Row 0 is zeros, for padding and for keys that have no row."""
        rows, keys, at = np.zeros((1 + table.rows, table.width), np.float32), [_NO_KEY[:0]], 1
        for own, weights, _ in self._trained.checkpoint.read_ascending(table):
            rows[at : (at := at + len(own))] = weights
            keys += [own] if table.keyed else []
        rows = tf.constant(rows)  # lets go of the array before the variable makes its copy
        return self._keys(np.concatenate(keys)) if table.keyed else None, self._variable(rows)

    def logits(self, raw: dict[str, tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
        """An id of one row is encoded and looked up once, and its vector is then repeated."""
        encoding, ids = self._encoding, self._ids(raw)
        parts, buckets = self._numbers(raw, rows)
        ids |= buckets
        for name, matrix in zip(encoding.schema.bag_lengths, self._bags, strict=False):
            ids[name] = tf.concat([ids[name], tf.cast(tf.gather(matrix, ids[name][:, 0]), tf.int64)], axis=1)
        vectors = [_for_all(self._vectors(lookup, ids[lookup.feature]), rows) for lookup in self._model.lookups]
        for one in getattr(encoding.columns, "vectors", ()):
            parts.append(_for_all(graph_encoding.vector(raw[one.name], one.name), rows))
        for feature in self._model.masks.values():
            held = self._in_places(feature, ids[feature]) >= 0
            parts.append(_for_all(tf.cast(held[:, :, 0] if held.shape.rank == 3 else held, tf.float32), rows))
        numbers = tf.concat(parts, axis=1) if parts else tf.zeros([rows, 0])
        logits = self._model(numbers, tf.concat(vectors, axis=1), context=scoring_context(rows, stock_ops=True))
        offset = encoding.columns and encoding.columns.offset
        if not offset:
            return logits
        offsets = graph_encoding.require(tf.math.is_finite(raw[offset]), raw[offset], f"{offset} is not finite")
        return logits + tf.reshape(tf.cast(offsets, tf.float32), [-1, *[1] * (logits.shape.rank - 1)])

    def _numbers(self, raw: dict[str, tf.Tensor], rows: tf.Tensor) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        """Returns the dense values as one matrix, if there are any, and the ids of the numbers that have buckets."""
        columns, codes = self._encoding.columns, self._encoding.numbers
        if not (names := self._encoding.number_names):
            return [], {}
        marks = [columns.missing_numbers(name) if columns else [] for name in names]
        values = tf.stack([_for_all(raw[name], rows) for name in names], axis=1)
        values = graph_encoding.checked_numbers(values, names, marks)
        ids = {
            name: graph_encoding.bucket_rows(values[:, place], code)[:, None]
            for place, (name, code) in enumerate(zip(names, codes, strict=True))
            if code.boundaries
        }
        if not (plain := [place for place, code in enumerate(codes) if not code.boundaries]):
            return [], ids
        values = tf.gather(values, plain, axis=1) if ids else values
        return [graph_encoding.dense(values, [codes[place] for place in plain])], ids

    def _ids(self, raw: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns each feature's ids, [rows, n], padded with -1."""
        encoding, ids = self._encoding, {}
        if (columns := encoding.columns) is None:
            for own in encoding.schema.features:
                found = raw[own.name] if own.length > 1 else raw[own.name][:, None]
                fits = (found >= -1) & (found <= (own.size or 2**63) - 1)
                ids[own.name] = graph_encoding.require(fits, found, f"{own.name} has ids outside its table")
            return ids
        ids = graph_keys.keys_of_columns(raw, columns.categories, columns.missing_in)
        for i, (one, kind) in enumerate(zip(columns.categories, encoding.id_kinds, strict=True)):
            if kind == "hash":
                ids[one.name] = graph_encoding.hash_rows(ids[one.name], encoding.schema.features[i].size or 0)
            elif kind == "vocabulary":
                ids[one.name] = graph_encoding.vocabulary_rows(ids[one.name], *self._vocabularies[encoding.owner_of(i)])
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
            places, known = graph_encoding.places_in(keys, ids)
            rows = tf.where(known, places + 1, np.int64(0))
        if ids.shape[1] == 1 and not of_bags:
            return tf.reshape(tf.gather(table, rows), [-1, table.shape[1]])
        vectors = tf.ensure_shape(tf.gather(table, rows), [None, None, table.shape[1]])
        if lookup.pooling == "none":
            return tf.reshape(vectors, [-1, length * table.shape[1]])
        counts = tf.reduce_sum(tf.cast(ids >= 0, tf.float32), axis=1, keepdims=True)
        pooled = tf.reduce_sum(vectors, axis=1) / (tf.maximum(counts, 1) if lookup.pooling == "mean" else 1)
        return tf.reshape(pooled, [-1, length * table.shape[1]]) if of_bags else pooled
