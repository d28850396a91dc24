"""The tables, for a training loop of your own."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from recsys.config import embedding
from recsys.config.optimizer import OptimizerSettings
from recsys.embedding.backend import TableRows
from recsys.embedding.placing import create_backend
from recsys.embedding.spec import Layout, Lookup, TableSpec
from recsys.errors import RecsysError


class EmbeddingTables:
    """Tables with their own optimizer, outside autodiff. `lookup` and `apply_gradients` work inside `tf.function`.

    Args:
        tables: The tables.
        lookups: Which feature reads which table. Their vectors come side by side in this order.
        bag_lengths: The most ids that a row has, for each feature.
        optimizer: One of `recsys.config`, such as `Adagrad(lr=0.05)`.
        backend: `sok` for our kernels, `tf` for stock ops.
        seed: With a table's name and a key, it fixes the row's first value.
        l2: λ of the penalty (λ/2)·Σe² over whole tables, which needs `Adam`.

    Bad ids, weights or shapes raise `tf.errors.InvalidArgumentError`, a bad field of an optimizer or a `HashPolicy`
    `ValueError`, and other mistakes `recsys.RecsysError`.
    """

    def __init__(
        self,
        tables: Sequence[TableSpec],
        lookups: Sequence[Lookup],
        bag_lengths: Mapping[str, int],
        optimizer: OptimizerSettings,
        *,
        backend: embedding.Backend = "sok",
        seed: int = 0,
        l2: float = 0.0,
    ) -> None:
        if not isinstance(optimizer, OptimizerSettings):
            raise RecsysError(f"the optimizer must be one of recsys.config, got {type(optimizer).__name__}")
        if not l2 >= 0:
            raise RecsysError(f"l2 must not be negative, got {l2}")
        self._backend = create_backend(backend, Layout(tables, lookups, bag_lengths), optimizer, seed, l2)
        self._lr = optimizer.lr
        self.step = tf.Variable(1, dtype=tf.int64, trainable=False)  # the number of the next update

    @property
    def widths(self) -> list[int]:
        """The width of each lookup's part of the vectors, as `tf.split` takes them."""
        return list(self._backend.layout.widths)

    def lookup(
        self, ids: Mapping[str, Any], weights: Mapping[str, Any] | None = None, *, training: bool
    ) -> tuple[tf.Tensor, Any]:
        """Returns the embeddings, [rows, Σ widths], and the route that `apply_gradients` needs. A feature's ids are
        [rows], [rows, n] padded with -1, or ragged.

        Ids are int32 or int64. An empty bag gives zeros. A feature's `weights`, if it has any, have the shape of its
        ids and get no gradient; `sum` is then Σwe, and `mean` Σwe / Σw. Only a training lookup admits keys to a hash
        table.
        """
        lengths = self._backend.layout.bag_lengths
        if set(ids) != set(lengths) or not set(weights or ()) <= set(lengths):
            raise RecsysError(f"the features are {sorted(lengths)}, got {sorted({*ids, *(weights or ())})}")
        bags = {name: _padded(name, ids[name], length, tf.int64, -1) for name, length in lengths.items()}
        factors = None
        if weights:
            given = {name: _weights_of(name, weights[name], bags[name]) for name in weights}
            factors = tf.concat([given.get(name, tf.ones_like(bag, tf.float32)) for name, bag in bags.items()], axis=1)
        return self._backend.lookup(tf.concat(list(bags.values()), axis=1), self.step, training, factors)

    def apply_gradients(self, route: Any, gradients: tf.Tensor, lr: float | tf.Tensor | None = None) -> None:
        """Takes one optimizer step, and advances the variable `step`. Call it before the next training lookup.

        That lookup may evict the route's rows. The rate is the optimizer's unless `lr` is given.
        """
        if gradients is None:
            raise RecsysError("the gradient is None; call tape.watch(vectors) before using the vectors")
        rate = tf.cast(self._lr if lr is None else lr, tf.float32)
        if rate.shape.rank:
            raise RecsysError(f"lr must be one number, got shape {rate.shape}")
        self._backend.apply(self._backend.reduce(route, gradients), self.step.read_value(), rate)
        self.step.assign_add(1)

    def read(self, table: str, state: bool = False) -> Iterator[TableRows]:
        """Yields the table in chunks of `keys`, `weights` and optimizer `state`."""
        return self._backend.read(table, state)

    def write(self, table: str, keys: ArrayLike, weights: ArrayLike, state: ArrayLike | None = None) -> None:
        """Overwrites rows, or inserts them into a hash table.

        Without `state`, their optimizer state starts afresh. It never evicts: it stops with an error at the first key
        whose partition is full.
        """
        spec = self._backend.spec(table)
        rows = TableRows(
            np.asarray(keys).astype(np.int64, casting="same_kind"),
            np.asarray(weights, np.float32),
            None if state is None else np.asarray(state, np.float32),
        )
        widths = {"weights": spec.width, "state": self._backend.rule.state_width(spec)}
        for (name, width), values in zip(widths.items(), rows[1:], strict=True):
            if values is not None and values.shape != (rows.keys.size, width):
                raise RecsysError(
                    f"table {table}: {name} must have shape {(rows.keys.size, width)}, got {values.shape}"
                )
        self._backend.write(table, rows)

    def hash_counts(self) -> dict[str, dict[str, int]]:
        """Returns the `size`, `admissions` and `evictions` of each hash table."""
        return self._backend.hash_counts()


def _weights_of(feature: str, weights: Any, ids: tf.Tensor) -> tf.Tensor:
    weights = tf.stop_gradient(_padded(feature, weights, ids.shape[1], tf.float32, math.nan))
    absent = tf.math.is_nan(weights)
    complete = ~tf.reduce_any(absent & (ids >= 0))
    check = tf.raw_ops.Assert(condition=complete, data=[f"feature {feature}: an id has no weight, or one that is NaN"])
    with tf.control_dependencies([check]):
        return tf.where(absent, 0.0, weights)


def _padded(feature: str, values: Any, length: int, dtype: tf.DType, filler: float) -> tf.Tensor:
    """[rows, length]. A longer bag is an error, never cut."""
    values = values if isinstance(values, tf.RaggedTensor) else tf.convert_to_tensor(values)
    if dtype.is_integer and values.dtype not in (tf.int32, tf.int64):
        raise RecsysError(f"feature {feature}: ids must be int32 or int64, got {values.dtype.name}")
    values = tf.cast(values[:, None] if values.shape.rank == 1 else values, dtype)
    values = values.to_tensor(filler) if isinstance(values, tf.RaggedTensor) else values
    if values.shape[1] == length:
        return values
    spare = length - tf.shape(values)[1]
    fits = tf.raw_ops.Assert(condition=spare >= 0, data=[f"feature {feature}: a bag has more than its {length} ids"])
    with tf.control_dependencies([fits]):
        return tf.ensure_shape(tf.pad(values, [[0, 0], [0, spare]], constant_values=filler), [None, length])
