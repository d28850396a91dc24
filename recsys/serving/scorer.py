"""Logits of encoded rows, in one process, however many trained the model."""

import dataclasses

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.data.schema import Rows, Schema
from recsys.embedding.spec import Layout, Part, configure
from recsys.embedding.tables import create_backend
from recsys.errors import RecsysError
from recsys.models.block import Context
from recsys.models.factory import create_model
from recsys.models.model import Model
from recsys.runs.loading import load_tables, load_variables
from recsys.runtime.compiled import Compiled, plain_errors
from recsys.serving.trained import Trained

_MOST_IDS = 1 << 24  # in a batch


def load_model(trained: Trained) -> Model:
    """With its dense weights."""
    model = create_model(trained.settings.model, trained.schema, trained.settings.seed)
    load_variables(trained.checkpoint, model.variables())
    return model


def scoring_context(rows: int | tf.Tensor, stock_ops: bool) -> Context:
    return Context(False, tf.constant(1, tf.int64), 0, tf.ones([rows]), list, stock_ops)


class Scorer:
    """`schema` is the input's, whose pooled bags may be longer than in training."""

    def __init__(self, trained: Trained, schema: Schema, batch_size: int) -> None:
        settings, self._model = trained.settings, load_model(trained)
        single = all(length == 1 for length in schema.bag_lengths.values())
        self._expansion = trained.expansion if single else None
        lengths = (trained.schema if self._expansion else schema).bag_lengths
        for lookup in self._model.lookups:
            if (
                lookup.pooling == "none"
                and (n := lengths[lookup.feature]) != trained.schema.bag_lengths[lookup.feature]
            ):
                own = trained.schema.bag_lengths[lookup.feature]
                raise RecsysError(f"{lookup.feature} has up to {n} ids in a row, but the model has places for {own}")
        # Frozen tables have no optimizer state.
        specs = [dataclasses.replace(one, trainable=False) for one in configure(self._model.tables, settings.embedding)]
        layout = Layout(specs, self._model.lookups, lengths)
        with plain_errors():
            self._tables = create_backend(settings.embedding.kind, layout, settings.embedding_optimizer, settings.seed)
            load_tables(trained.checkpoint, self._tables, lambda _: Part(), state=False)
        self._stock_ops = settings.embedding.kind == "tf"
        self._size, self._compiled = max(1, min(batch_size, _MOST_IDS // layout.columns)), Compiled(self._logits)

    def logits(self, rows: Rows) -> NDArray[np.float32]:
        logits = np.empty(len(rows.labels), np.float32)
        for start in range(0, len(logits), self._size):
            dense, ids = rows.dense[start : start + self._size], rows.ids[start : start + self._size]
            ids, spare = self._expansion.expand(ids) if self._expansion else ids, [(0, self._size - len(ids)), (0, 0)]
            with plain_errors():
                scores = self._compiled(np.pad(dense, spare), np.pad(ids, spare, constant_values=-1))
            logits[start : start + self._size] = np.asarray(scores)[: len(ids)]
        if not np.isfinite(logits).all():
            raise RecsysError(
                "the model's scores are not finite; its weights have diverged, or a number is far too large"
            )
        return logits if rows.offsets is None else logits + rows.offsets

    def _logits(self, dense: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
        context = scoring_context(self._size, self._stock_ops)
        return self._model(dense, self._tables.lookup(ids, context.step, training=False)[0], context=context)
