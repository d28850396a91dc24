"""Logits of encoded rows, in one process, however many trained the model."""

import dataclasses

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.schema import Schema
from recsys.embedding.placing import create_backend
from recsys.embedding.spec import Part, configure
from recsys.errors import RecsysError
from recsys.models.block import Context
from recsys.models.factory import create_model
from recsys.models.feed import Feed
from recsys.models.model import Model
from recsys.runs.loading import load_tables, load_variables
from recsys.runtime.compiled import Compiled, plain_errors
from recsys.serving.trained import Trained

_MOST_IDS = 1 << 24  # in a batch


def load_model(trained: Trained) -> Model:
    """Builds the model and loads its dense weights."""
    model = create_model(trained.settings.model, trained.schema, trained.settings.seed, trained.settings.tasks)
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
        schema = trained.schema if self._expansion else schema
        histories = {feature.name for feature in schema.features if feature.history}  # of which the last events count
        for lookup in self._model.lookups:
            n, own = schema.bag_lengths[lookup.feature], trained.schema.bag_lengths[lookup.feature]
            if lookup.pooling == "none" and n != own and lookup.feature not in histories:
                raise RecsysError(f"{lookup.feature} has up to {n} ids in a row, but the model has places for {own}")
        # Frozen tables have no optimizer state.
        specs = [dataclasses.replace(one, trainable=False) for one in configure(self._model.tables, settings.embedding)]
        self._feed = Feed(self._model, schema)
        layout = self._feed.layout(specs)
        with plain_errors():
            self._tables = create_backend(settings.embedding.kind, layout, settings.embedding_optimizer, settings.seed)
            load_tables(trained.checkpoint, self._tables, lambda _: Part(), state=False)
        self._stock_ops, self._shape = not settings.fused_ops, trained.task.shape
        self._size = max(1, min(batch_size, _MOST_IDS // layout.columns))
        self._compiled = Compiled(self._logits, ["bag_values"])

    def logits(self, batch: Batch) -> NDArray[np.float32]:
        logits = np.empty((batch.rows, *self._shape), np.float32)
        for start in range(0, batch.rows, self._size):
            part = batch.slice(start, start + self._size).compact()
            if self._expansion:
                part = part.replace(ids=self._expansion.expand(part.ids))
            with plain_errors():
                scores = self._compiled(**part.padded(self._size).arrays())
            logits[start : start + part.rows] = np.asarray(scores)[: part.rows]
        if not np.isfinite(logits).all():
            raise RecsysError(
                "the model's scores are not finite; its weights have diverged, or a number is far too large"
            )
        return np.asarray(batch.offset(logits))

    def _logits(self, **arrays: tf.Tensor) -> tf.Tensor:
        batch, context = self._feed(Batch(**arrays)), scoring_context(self._size, self._stock_ops)
        vectors, _ = self._tables.lookup(batch.ids, context.step, training=False, values=batch.bag_values)
        return self._model(batch.dense, vectors, context=context)
