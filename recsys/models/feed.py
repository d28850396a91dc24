"""From a batch to what a model's tables and blocks take."""

from collections.abc import Sequence

import tensorflow as tf

from recsys.config.embedding import EmbeddingSettings
from recsys.data.batch import Batch
from recsys.data.schema import Feature, Schema
from recsys.embedding.spec import Layout, TableSpec, configure
from recsys.models.model import Model


class Feed:
    """Jagged features stay so where they are pooled, and are padded where a model reads them place by place.

    `schema` is that of the rows, where their bags are not as long as in training.
    """

    def __init__(self, model: Model, schema: Schema | None = None) -> None:
        self._model, self._schema = model, schema or model.schema
        unpooled = {lookup.feature for lookup in model.lookups if lookup.pooling == "none"}
        self._pooled = [one.name for one in self._schema.jagged if one.name not in unpooled]

    def layout(self, tables: Sequence[TableSpec]) -> Layout:
        lengths = self._schema.bag_lengths | {
            one.name: 2 * one.bags if one.name in self._pooled else self._model.schema.bag_lengths[one.name]
            for one in self._schema.jagged
        }
        return Layout(tables, self._model.lookups, lengths, jagged=self._pooled)

    def __call__(self, batch: Batch) -> Batch:
        """Returns it with `ids` in the layout's columns, and with the model's masks behind the numbers in `dense`."""
        if not self._schema.jagged and not self._model.masks:
            return batch
        places, ids, masks = self._schema.places(), {}, {}
        for feature in self._schema.features:
            if not feature.jagged:
                ids[feature.name] = batch.ids[:, places[feature.name]]
            elif feature.name in self._pooled:
                spans = tf.cast(batch.bag_spans[:, places[feature.name]], batch.ids.dtype)
                ids[feature.name] = tf.reshape(spans, [-1, 2 * feature.bags])
                masks[feature.name] = spans[..., 1] > spans[..., 0]
            else:
                ids[feature.name] = self._padded(feature, batch.bag_spans[:, places[feature.name].start], batch)
        wanted = [masks[name] if name in masks else ids[name] >= 0 for name in self._model.masks.values()]
        dense = tf.concat([batch.dense, *(tf.cast(mask, tf.float32) for mask in wanted)], axis=1)
        values = batch.bag_values if self._pooled else None
        return batch.replace(ids=tf.concat(list(ids.values()), axis=1), dense=dense, bag_spans=None, bag_values=values)

    def _padded(self, feature: Feature, spans: tf.Tensor, batch: Batch) -> tf.Tensor:
        """A history ends in the last place, so that a place means an age. Any other bag starts in the first."""
        length, starts, stops = self._model.schema.bag_lengths[feature.name], spans[:, :1], spans[:, 1:]
        places = (stops - length if feature.history else starts) + tf.range(length, dtype=spans.dtype)
        held = (places >= starts) & (places < stops)
        # Not `tf.pad`, which on a GPU reads its filler back to the host in every step.
        values = tf.concat([tf.constant([-1], batch.bag_values.dtype), batch.bag_values], axis=0)
        return tf.gather(values, (places + 1) * tf.cast(held, spans.dtype))


def layout_of(model: Model, settings: EmbeddingSettings) -> Layout:
    """Returns the model's tables under the `embedding` settings, and what reads them."""
    return Feed(model).layout(configure(model.tables, settings))
