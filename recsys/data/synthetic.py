"""`data=synthetic`: a click log drawn from a planted rule, so that the best possible scores are known.

The true logit is a bias plus three parts: an effect of each id, an effect of each numeric feature, and crosses, which
multiply the hidden factors of two features. Factors have mean zero, so no sum of single effects can stand in for a
cross. Only a feature's most frequent ids have an effect, and only the first id of a bag. A history adds a fourth part:
whether it holds the row's own id of the first feature.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.config.data import ExpectedData, Synthetic
from recsys.config.tasks import TaskSettings
from recsys.data import cache
from recsys.data.batch import Batch
from recsys.data.columns import Label
from recsys.data.dataset import Dataset
from recsys.data.encoding import Encoding, NumberCode
from recsys.data.layouts.sok import Metadata, create_folder, open_folders, write_rows
from recsys.data.schema import Feature, Schema
from recsys.data.splits import Splits
from recsys.data.synthetic_tasks import BIAS, draw_labels
from recsys.randomness import generator

_ID_STD, _DENSE_STD, _CROSS_STD = 0.8, 0.6, 1.8  # of the three parts
_HISTORY_STD = 1.0
_CROSSES = 3
_IDS_WITH_EFFECT = 64
_CHUNK_IDS = 1 << 21


def open_synthetic(settings: Synthetic, say: Callable[[str], None], tasks: Mapping[str, TaskSettings]) -> Splits:
    counts = {"train": settings.rows, "valid": settings.valid_rows, "test": settings.test_rows}
    counts = {split: count for split, count in counts.items() if count}

    def build(folder: Path) -> cache.Built:
        say(f"Generating {sum(counts.values()):,} rows ...")
        log = _ClickLog(settings, tasks)
        metadata = Metadata.of_encoded(log.schema, bool(settings.history_length), tasks=list(tasks))
        cache.require_disk(folder, metadata.row_bytes * sum(counts.values()))
        for split, count in counts.items():
            create_folder(folder / split, metadata)
            for first, rows in log.generate(split, count, folder / f"{split}.logits"):
                write_rows(folder / split, metadata, first, rows)
        return cache.Built(cache.digest_files(sorted(folder.glob("*/*.bin"))))

    inputs = settings.model_dump(
        exclude={"cache_dir", "shuffle", "negative_rate", "task_correlation", "history_length"}
    )
    inputs |= {"history_length": settings.history_length} if settings.history_length else {}
    if tasks:
        inputs["tasks"] = [settings.task_correlation, *map(dataclasses.asdict, Label.of(tasks))]
    prepared = cache.prepare(settings.cache_dir, "synthetic", inputs, build, say)
    datasets = {split: Dataset.of(open_folders([prepared.folder / split])) for split in counts}
    return Splits(
        datasets,
        prepared.folder,
        cache.fingerprint(prepared.digest, list(counts.values())),
        Encoding("synthetic", datasets["train"].schema, numbers=(NumberCode(),) * settings.dense_features),
        true_logits={split: prepared.folder / f"{split}.logits" for split in counts},
    )


def described_schema(data: Synthetic | ExpectedData) -> Schema:
    schema = Schema.numbered(data.dense_features, [*data.shapes()])
    first = schema.features[0]
    history = Feature("history", first.size, data.history_length, shares=first.name, history="history")
    return dataclasses.replace(schema, features=(*schema.features, history)) if data.history_length else schema


def zipf_ranks(random: np.random.RandomState, size: int, skew: float, count: int) -> NDArray[np.int64]:
    """Returns ranks k in [0, size) with probability proportional to (k + 1)^-skew.

    Rounds a draw from the continuous density, and rejects it by the ratio of the two probabilities.
    """
    power = 1 - skew

    def area(x: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.log(x) if power == 0 else np.expm1(power * np.log(x)) / power

    # The first rank's stretch is cut to exactly its probability, so steep laws are not mostly rejected.
    low, high = area(np.array([1.5, size + 0.5])) - [1, 0]
    areas = random.uniform(low, high, count)
    x = np.exp(areas if power == 0 else np.log1p(power * areas) / power)
    k = np.clip(np.rint(x), 1, size)
    ranks: NDArray[np.int64] = k.astype(np.int64) - 1
    if (rejected := np.flatnonzero(areas < area(k + 0.5) - k**-skew)).size:
        ranks[rejected] = zipf_ranks(random, size, skew, rejected.size)
    return ranks


class _GeneratedFeature:
    """Draws one feature's ids. Where values can be missing, they take row 0 and have no effect."""

    def __init__(self, settings: Synthetic, index: int, size: int, length: int) -> None:
        random = generator(settings.seed, "feature", index)
        self._settings, self._length = settings, length
        self._first_row = int(settings.missing_rate > 0 and size > 1)
        self._size = size - self._first_row
        # Multiplying by a number coprime to the size scatters the ranks over the whole table.
        self._step = next(n for n in range(int(self._size * 0.618) or 1, 2**32) if math.gcd(n, self._size) == 1)
        self._shift = random.randint(self._size)

        known = min(self._size, _IDS_WITH_EFFECT)
        frequency = np.arange(1.0, known + 1) ** -settings.skew
        hidden = random.normal(size=(known, 2))
        hidden -= np.average(hidden, 0, frequency)
        hidden /= np.sqrt(np.average(hidden**2, 0, frequency)) + 1e-9
        self._hidden = np.vstack([hidden, [0, 0]])

    def draw(self, random: np.random.RandomState, rows: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Returns ids [rows, length], and each row's effect and factor [rows, 2]."""
        ranks = zipf_ranks(random, self._size, self._settings.skew, rows * self._length).reshape(rows, -1)
        ids = self._first_row + (ranks * self._step + self._shift) % self._size
        hidden = self._hidden[np.minimum(ranks[:, 0], len(self._hidden) - 1)]
        missing = random.random_sample(rows) < self._settings.missing_rate
        ids[missing], hidden[missing] = 0, 0
        return ids, hidden


class _ClickLog:
    def __init__(self, settings: Synthetic, tasks: Mapping[str, TaskSettings]) -> None:
        self._tasks = tasks
        shapes = settings.shapes()
        self.schema = described_schema(settings)
        self._settings = settings
        self._features = [_GeneratedFeature(settings, index, *shape) for index, shape in enumerate(shapes)]
        self._dense_signs = generator(settings.seed, "dense").choice([-1, 1], settings.dense_features)

    def generate(self, split: str, count: int, logits_path: Path) -> Iterator[tuple[int, Batch]]:
        chunk = max(1, _CHUNK_IDS // (self.schema.id_columns + self.schema.dense_features))
        with logits_path.open("wb") as logits_file:
            for start in range(0, count, chunk):
                rows, logits = self._draw((split, start), min(chunk, count - start))
                logits_file.write(logits.astype(np.float32).tobytes())
                yield start, rows

    def _draw(self, place: tuple[str, int], rows: int) -> tuple[Batch, NDArray[np.float64]]:
        random = generator(self._settings.seed, *place)
        ids, hidden = zip(*(feature.draw(random, rows) for feature in self._features), strict=True)
        effects, factors = np.stack(hidden, axis=1).transpose(2, 0, 1)
        pairs = min(_CROSSES, len(self._features) // 2)
        crosses = factors[:, 0 : 2 * pairs : 2] * factors[:, 1 : 2 * pairs : 2]

        # Log-normal counts, stored as the Criteo reader stores them. Their logarithm has about mean 1.25 and std 0.9.
        counts = np.floor(random.lognormal(1, 1.2, (rows, self.schema.dense_features)))
        dense = np.log1p(counts * (random.random_sample(counts.shape) >= self._settings.missing_rate))
        dense_effects = (dense - 1.25) / 0.9 * self._dense_signs

        logits = np.full(rows, BIAS)
        parts = [(_ID_STD, effects), (_DENSE_STD, dense_effects), (_CROSS_STD, crosses)]
        if length := self._settings.history_length:
            history = self._features[0].draw(random, rows * length)[0][:, 0].reshape(rows, length)
            history[np.arange(length) < random.randint(length + 1, size=(rows, 1))] = -1
            parts.append((_HISTORY_STD, 2.0 * (history == ids[0][:, :1]).any(axis=1, keepdims=True) - 1))
            ids = (*ids, history)
        for std, terms in parts:
            logits += std * terms.sum(axis=1) / math.sqrt(terms.shape[1] or 1)
        labels: NDArray[Any] = random.logistic(size=rows) < logits
        if self._tasks:
            terms = np.hstack([std * terms / math.sqrt(terms.shape[1] or 1) for std, terms in parts])
            labels, logits = draw_labels(self._tasks, self._settings, terms, labels, place)
        return Batch(labels=labels.astype(np.float32), dense=dense.astype(np.float32), ids=np.hstack(ids)), logits
