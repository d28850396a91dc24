"""Logits of encoded rows, in one process, however many trained the model."""

import dataclasses
import functools
import math

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.config.model import UserModel
from recsys.data.batch import Batch
from recsys.data.by_feature import Rows, taken_apart
from recsys.data.jagged import Jagged, lengths_of
from recsys.data.schema import Schema
from recsys.embedding.placing import create_backend
from recsys.embedding.spec import Part, configure
from recsys.errors import RecsysError
from recsys.models.block import TO_BE_LOADED, Context
from recsys.models.factory import create_model
from recsys.models.feed import Feed
from recsys.models.model import Model
from recsys.runs.loading import load_tables, load_variables
from recsys.runtime.compiled import Compiled
from recsys.runtime.failures import plain_errors
from recsys.runtime.placement import ON_HOST
from recsys.serving.trained import Trained

_MOST_IDS = 1 << 24  # in a batch
_LEAST_SHARED_WORK = 20_000_000  # rows × dense weights. On less, waking other threads costs more than they give
_ALL_THREADS = 1 << 20
_FEATURES = ["dense", "ids", "bag_spans", "bag_values"]  # the fields of a batch that a logit is made from


def load_model(trained: Trained) -> Model:
    """Builds the model and loads its dense weights."""
    before = TO_BE_LOADED.set(True)
    try:
        model = create_model(trained.settings.model, trained.schema, trained.settings.seed, trained.settings.tasks)
    finally:
        TO_BE_LOADED.reset(before)
    load_variables(trained.checkpoint, model.variables())
    return model


def scoring_context(rows: int | tf.Tensor, stock_ops: bool) -> Context:
    return Context(False, tf.constant(1, tf.int64), 0, tf.ones([rows]), list, stock_ops, frozen=True)


class Scorer:
    """`schema` is the input's, whose pooled bags may be longer than in training. Several threads may call it."""

    def __init__(self, trained: Trained, schema: Schema, batch_size: int) -> None:
        self._sizes = {"batch_size": [batch_size]}
        with ON_HOST.entered(), plain_errors(self._sizes):
            self._load(trained, schema, batch_size)

    def _load(self, trained: Trained, schema: Schema, batch_size: int) -> None:
        settings, self._model, self._given = trained.settings, load_model(trained), schema
        single = all(length == 1 for length in schema.bag_lengths.values())
        self._expansion = trained.expansion if single else None
        self._schema = schema = trained.schema if self._expansion else schema
        unpooled = {lookup.feature for lookup in self._model.lookups if lookup.pooling == "none"}
        # Of a history, the last events count.
        self._places = {
            one.name: one.length for one in trained.schema.features if one.name in unpooled and not one.history
        }
        for one in (one for one in schema.features if one.name in self._places and not one.jagged):
            if one.length != self._places[one.name]:
                raise _too_long(one.name, one.length, self._places[one.name])
        # Frozen tables have no optimizer state.
        specs = [dataclasses.replace(one, trainable=False) for one in configure(self._model.tables, settings.embedding)]
        self._feed = Feed(self._model, schema)
        layout = self._feed.layout(specs)
        self._tables = create_backend(settings.embedding.kind, layout, settings.embedding_optimizer, settings.seed)
        load_tables(trained.checkpoint, self._tables, lambda _: Part(), state=False)
        self._stock_ops, self._shape = not settings.fused_ops, trained.task.shape
        self._size = max(1, min(batch_size, _MOST_IDS // layout.columns))
        self._weights = sum(math.prod(one.shape) for one in self._model.variables().values())
        self._pads = isinstance(settings.model, UserModel)  # whose blocks may count on a known number of rows
        any_length = ["bag_values"] if self._pads else _FEATURES
        self._compiled = [Compiled(functools.partial(self._logits, own), any_length) for own in (False, True)]

    def logits(
        self, batch: Batch, first_is_shared: bool = False, offsets: NDArray[np.float32] | None = None
    ) -> NDArray[np.float32]:
        """A shared first row has the features that the others lack. It is looked up once, and added to each of them."""
        parts, first, offsets = [], int(first_is_shared), batch.offsets if offsets is None else offsets
        for start in range(first, batch.rows, self._size):
            count, part = min(self._size, batch.rows - start), batch
            if first + count < batch.rows:
                part = batch.take(np.r_[:first, start : start + count]).compact()
            if self._pads:
                part = part.padded(first + min(self._size, 1 << (count - 1).bit_length()))
            part = self._fitted(part)
            arrays = {name: own for name in _FEATURES if (own := getattr(part, name)) is not None}
            threads = 1 if count * self._weights < _LEAST_SHARED_WORK else _ALL_THREADS
            with plain_errors(self._sizes):
                parts.append(np.asarray(self._compiled[first].here(threads, **arrays))[:count])
        logits = np.concatenate(parts).reshape(-1, *self._shape)
        if not np.isfinite(logits).all():
            raise RecsysError(
                "the model's scores are not finite; its weights have diverged, or a number is far too large"
            )
        return logits if offsets is None else logits + offsets.reshape(-1, *[1] * len(self._shape))

    def _fitted(self, batch: Batch) -> Batch:
        """Refuses bags that the model has no places for, and expands single ids as the run did."""
        for one in self._given.jagged if self._places or self._expansion else ():
            most = 1 if self._expansion else self._places.get(one.name)
            if most and (longest := lengths_of(batch.bag_spans[:, self._given.places()[one.name]]).max()) > most:
                raise _too_long(one.name, longest, most)
        if not self._expansion:
            return batch
        ids = np.hstack([_first_ids(own) for own in taken_apart(batch, self._given, {}).values()])
        is_held = np.repeat(ids >= 0, list(self._schema.bag_lengths.values()), axis=1)
        return batch.replace(ids=np.where(is_held, self._expansion.expand(ids), -1), bag_spans=None, bag_values=None)

    def _logits(self, has_shared: bool, **arrays: tf.Tensor) -> tf.Tensor:
        with ON_HOST.entered():
            batch = self._feed(Batch(labels=arrays["dense"], **arrays))
            vectors, _ = self._tables.lookup(batch.ids, tf.constant(1, tf.int64), False, values=batch.bag_values)
            dense, vectors = (own[1:] + own[:1] if has_shared else own for own in (batch.dense, vectors))
            rows = dense.shape[0] or tf.shape(dense)[0]
            return self._model(dense, vectors, context=scoring_context(rows, self._stock_ops))


def _first_ids(rows: Rows) -> NDArray[np.integer]:
    if not isinstance(rows, Jagged):
        return rows
    return np.append(rows.values, rows.values.dtype.type(-1))[np.where(lengths_of(rows.spans), rows.spans[..., 0], -1)]


def _too_long(name: str, ids: int, places: int) -> RecsysError:
    return RecsysError(f"{name} has up to {ids} ids in a row, but the model has places for {places}")
