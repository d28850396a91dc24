"""The single ids of a wide table as one matrix. With ops for each column, it would be slow to save and to load."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from recsys.data.columns import Category
from recsys.data.encoding import Encoding
from recsys.data.vocabulary import FIRST_ROW, UNSEEN_ROW, Vocabulary
from recsys.serving.graph_encoding import find_keys, held
from recsys.serving.graph_keys import keys_end_to_end

FEWEST_COLUMNS = 32
_LARGEST_VOCABULARY = 1 << 16  # here a key takes more memory, and a second search


class IdMatrix(NamedTuple):
    ids: tf.Tensor  # [rows, features]
    places: dict[str, int]  # by feature


class WideIds:
    """Encodes its `features` together. It picks them among the `eligible`, whose ids only index a static table."""

    def __init__(self, encoding: Encoding, run: Path, eligible: set[str], variables: list[tf.Variable]) -> None:
        self._encoding, self.features = encoding, dict[str, Category]()
        self._moduli: dict[str, int] = {}
        owners = encoding.vocabularies()
        categories = encoding.columns.categories if encoding.columns else ()
        for one, kind, feature in zip(categories, encoding.id_kinds, encoding.schema.features, strict=False):
            is_small = kind == "vocabulary" and (feature.size or 0) <= _LARGEST_VOCABULARY
            if one.name in eligible and not one.is_bag and (is_small or kind == "hash"):
                self.features[one.name] = one
                self._moduli |= {one.name: (feature.size or 0) - 1} if kind == "hash" else {}
        if len(self.features) < FEWEST_COLUMNS:
            self.features = {}
        self._owners = {name: owners[name] for name in self.features if name in owners}
        if self._owners:
            self._join({i: Vocabulary.read(run, i) for i in sorted({*self._owners.values()})}, variables)

    def _join(self, vocabularies: Mapping[int, Vocabulary], variables: list[tf.Variable]) -> None:
        """A key's place among those of all vocabularies, and its vocabulary's number, make one number to search for."""
        every = np.unique(np.concatenate([[0], *(one.keys for one in vocabularies.values())]))
        pairs = [i * len(every) + every.searchsorted(np.r_[0, one.keys]) for i, one in vocabularies.items()]
        rows = [
            np.r_[0, np.arange(FIRST_ROW, one.size) if one.rows is None else one.rows] for one in vocabularies.values()
        ]
        self._keys, self._pairs = held(every[None], variables), held(np.concatenate(pairs)[None], variables)
        self._rows = held(np.concatenate(rows).astype(np.int64), variables)

    def __call__(self, texts: Mapping[str, tf.Tensor], rows: tf.Tensor) -> IdMatrix | None:
        """A column of one value is encoded once, and stands for all `rows`."""
        if not (self.features and (columns := self._encoding.columns)):
            return None
        parts, order = [], []
        for of_kind, rows_of in ((self._owners, self._vocabulary_rows), (self._moduli, self._rows_by_hash)):
            categories = [one for name, one in self.features.items() if name in of_kind]
            for names, keys, sizes in keys_end_to_end(texts, categories, columns.missing_in):
                ends = tf.cumsum(sizes)
                ids = rows_of(names, keys, tf.searchsorted(ends, tf.range(tf.size(keys)), "right"))
                parts.append(tf.gather(ids, ends - sizes + tf.minimum(tf.range(rows)[:, None], sizes - 1)))
                order += names
        matrix = tf.ensure_shape(tf.concat(parts, axis=1), [None, len(order)])
        return IdMatrix(matrix, {name: place for place, name in enumerate(order)})

    def _vocabulary_rows(self, names: Sequence[str], keys: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        firsts = np.array([self._owners[name] * self._keys.shape[1] for name in names], np.int64)
        places, is_anywhere = find_keys(self._keys, keys)
        places, is_own = find_keys(self._pairs, tf.gather(firsts, columns) + places)
        return tf.where(is_anywhere & is_own, tf.gather(self._rows, places), np.int64(UNSEEN_ROW))

    def _rows_by_hash(self, names: Sequence[str], keys: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        moduli = np.array([self._moduli[name] for name in names], np.int64)
        return tf.where(keys > 0, 1 + keys % tf.gather(moduli, columns), keys)
