"""A SavedModel of stock ops, from raw features to scores. All large arrays are variables, which have no size limit."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.data.vocabulary import Vocabulary
from recsys.serving import graph_encoding, graph_keys
from recsys.serving.graph_encoding import Held, for_all, held
from recsys.serving.graph_tables import GraphTables
from recsys.serving.graph_wide import WideIds
from recsys.serving.scorer import load_model, scoring_context
from recsys.serving.signature import input_specs
from recsys.serving.trained import Trained


def write_saved_model(trained: Trained, folder: Path) -> None:
    """Both signatures call one graph. They differ in whether an input may have one row that stands for all."""
    graph, specs, module = _Graph(trained), input_specs(trained.encoding), tf.Module()
    tensors = {
        spec.name: tf.TensorSpec([None, spec.length][: 1 + spec.is_list], spec.dtype, spec.name) for spec in specs
    }

    @tf.function(input_signature=[tensors, tf.TensorSpec([], tf.bool)], autograph=False)  # type: ignore[untyped-decorator]
    def score(inputs: dict[str, tf.Tensor], may_share: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = _count_rows(inputs, may_share)
        logits = graph.logits({spec.column: inputs[spec.name] for spec in specs}, rows)
        return trained.task.named("score", trained.task.score_tensor(logits)) | trained.task.named("logit", logits)

    def signature(may_share: bool) -> Any:
        function = tf.function(lambda inputs: score(inputs, may_share), input_signature=[tensors], autograph=False)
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
    fault = "these inputs have fewer rows than others; each needs all rows, or under the signature `rank` one"
    with tf.control_dependencies([graph_encoding.require(is_shared | (counts == rows), tf.constant(names), fault)]):
        return tf.identity(rows)


class _Graph:
    def __init__(self, trained: Trained) -> None:
        self._trained, self._encoding, self._model = trained, trained.encoding, load_model(trained)
        self._tables = GraphTables(trained.checkpoint, self._model)
        self.variables = [*self._model.variables().values(), *self._tables.variables]
        plain = set() if trained.expansion else self._tables.in_static_tables() - {*self._model.masks.values()}
        self._wide = WideIds(self._encoding, trained.folder.path, plain, self.variables)
        numbers = dict.fromkeys(
            i for name, i in self._encoding.vocabularies().items() if name not in self._wide.features
        )
        self._vocabularies = {i: self._vocabulary(Vocabulary.read(trained.folder.path, i)) for i in numbers}
        self._bags = [self._held(matrix) for matrix in trained.expansion.matrices] if trained.expansion else []

    def _held(self, values: NDArray[Any]) -> Held:
        return held(values, self.variables)

    def _vocabulary(self, vocabulary: Vocabulary) -> tuple[Held, Held | None]:
        keys, rows = graph_encoding.searchable(vocabulary)
        return self._held(keys[None]), None if rows is None else self._held(rows)

    def logits(self, raw: dict[str, tf.Tensor], rows: tf.Tensor) -> tf.Tensor:
        """An input of one row is encoded once, whatever the number of `rows`."""
        encoding, ids = self._encoding, self._ids(raw)
        parts, buckets = self._numbers(raw, rows)
        ids |= buckets
        for name, matrix in zip(encoding.schema.bag_lengths, self._bags, strict=False):
            ids[name] = tf.concat([ids[name], tf.cast(tf.gather(matrix, ids[name][:, 0]), tf.int64)], axis=1)
        for one in getattr(encoding.columns, "vectors", ()):
            parts.append(for_all(graph_encoding.vector(raw[one.name], one.name), rows))
        for feature in self._model.masks.values():
            mask = self._tables.in_places(feature, ids[feature]) >= 0
            parts.append(for_all(tf.cast(mask[:, :, 0] if mask.shape.rank == 3 else mask, tf.float32), rows))
        numbers = tf.concat(parts, axis=1) if parts else tf.zeros([rows, 0])
        vectors = self._tables.vectors(ids, rows, self._wide(raw, rows))
        logits = self._model(numbers, vectors, context=scoring_context(rows, stock_ops=True))
        offset = encoding.columns and encoding.columns.offset
        if not offset:
            return logits
        offsets = graph_encoding.require(tf.math.is_finite(raw[offset]), raw[offset], f"{offset} is not finite")
        return logits + tf.reshape(tf.cast(offsets, tf.float32), [-1, *[1] * (logits.shape.rank - 1)])

    def _numbers(self, raw: dict[str, tf.Tensor], rows: tf.Tensor) -> tuple[list[tf.Tensor], dict[str, tf.Tensor]]:
        """Returns the dense values as some matrices, and the ids of the numbers that have buckets."""
        columns, codes = self._encoding.columns, self._encoding.numbers
        if not (names := self._encoding.number_names):
            return [], {}
        marks = [columns.missing_numbers(name) if columns else [] for name in names]
        values = tf.stack([for_all(raw[name], rows) for name in names], axis=1)
        values = graph_encoding.checked_numbers(values, names, marks)
        ids = {
            name: graph_encoding.bucket_rows(values[:, place], code)[:, None]
            for place, (name, code) in enumerate(zip(names, codes, strict=True))
            if code.boundaries
        }
        parts, kept = [], (place for place, code in enumerate(codes) if code.width)
        for has_knots, group in itertools.groupby(kept, lambda place: bool(codes[place].knots)):
            if has_knots:
                parts += [graph_encoding.pieces(values[:, place, None], codes[place]) for place in group]
            else:
                own = values if len(places := list(group)) == len(codes) else tf.gather(values, places, axis=1)
                parts.append(graph_encoding.dense(own, [codes[place] for place in places]))
        return parts, ids

    def _ids(self, raw: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns each feature's ids, [rows, n], padded with -1, but for those that `WideIds` takes."""
        encoding, ids = self._encoding, {}
        if (columns := encoding.columns) is None:
            for own in encoding.schema.features:
                found = raw[own.name] if own.length > 1 else raw[own.name][:, None]
                fits = (found >= -1) & (found <= (own.size or 2**63) - 1)
                ids[own.name] = graph_encoding.require(fits, found, f"{own.name} has ids outside its table")
            return ids
        apart = [one for one in columns.categories if one.name not in self._wide.features]
        ids = graph_keys.keys_of_columns(raw, apart, columns.missing_in)
        for i, (one, kind) in enumerate(zip(columns.categories, encoding.id_kinds, strict=True)):
            if one.name not in ids:
                continue
            if kind == "hash":
                ids[one.name] = graph_encoding.rows_by_hash(ids[one.name], encoding.schema.features[i].size or 0)
            elif kind == "vocabulary":
                ids[one.name] = graph_encoding.vocabulary_rows(ids[one.name], *self._vocabularies[encoding.owner_of(i)])
        return ids
