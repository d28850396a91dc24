"""The documented formulas in float64 NumPy, written for reading and not for speed."""

import numpy as np

from recsys import config
from recsys.embedding.spec import Layout, Lookup, TableSpec

# ε and the accumulators are large enough that rounding in the gradient is not magnified.
OPTIMIZERS = [
    config.Sgd(lr=0.1),
    config.Sgd(lr=0.1, momentum=0.9),
    config.Adagrad(lr=0.1, initial_accumulator=0.1),
    config.RowwiseAdagrad(lr=0.1, initial_accumulator=0.1, epsilon=0.01),
    config.LazyAdam(lr=0.1, epsilon=0.05),
    config.Adam(lr=0.1, epsilon=0.05, beta2=0.9),
    config.Adamax(lr=0.1, epsilon=0.05),
    config.Adadelta(lr=1.0, epsilon=0.05),
    config.Ftrl(lr=0.1, initial_accumulator=0.1, l1=0.05, l2=0.2, epsilon=0.01),
]
KEYS = 12


def random_layout(random):
    lengths = {f"f{i}": int(random.choice([1, 1, 2, 7])) for i in range(3)}
    tables = [
        TableSpec(f"t{i}", KEYS + i, int(random.choice([1, 3, 8, 8, 10, 16, 23, 67, 135])), trainable=i != 3)
        for i in range(random.integers(1, 5))
    ]
    lookups = [
        Lookup(
            f"f{random.integers(3)}", tables[random.integers(len(tables))].name, random.choice(["sum", "mean", "none"])
        )
        for _ in range(random.integers(1, 6))
    ]
    return Layout(tables, lookups, lengths)


def name_of(optimizer):
    return "momentum" if getattr(optimizer, "momentum", 0) else optimizer.kind


def update(o, w, g, state, t):
    """The new weights of one row. `state` is its dict, which starts empty."""
    a, b = state.get("a", getattr(o, "initial_accumulator", 0.0)), state.get("b", 0.0)
    if o.kind == "sgd":
        a = o.momentum * a - o.lr * g
        w = w + a
    elif o.kind in ("adagrad", "rowwise_adagrad"):
        a = a + (g**2 if o.kind == "adagrad" else np.mean(g**2))
        w = w - o.lr * g / (np.sqrt(a) + o.epsilon)
    elif o.kind in ("adam", "lazy_adam"):
        a, b = o.beta1 * a + (1 - o.beta1) * g, o.beta2 * b + (1 - o.beta2) * g**2
        w = w - o.lr * (a / (1 - o.beta1**t)) / (np.sqrt(b / (1 - o.beta2**t)) + o.epsilon)
    elif o.kind == "adamax":
        a, b = o.beta1 * a + (1 - o.beta1) * g, np.maximum(o.beta2 * b, np.abs(g))
        w = w - o.lr * (a / (1 - o.beta1**t)) / (b + o.epsilon)
    elif o.kind == "adadelta":
        a = o.rho * a + (1 - o.rho) * g**2
        delta = g * (np.sqrt(b) + o.epsilon) / (np.sqrt(a) + o.epsilon)
        b, w = o.rho * b + (1 - o.rho) * delta**2, w - o.lr * delta
    else:
        # As McMahan et al. (2013) write it, but starting from w. Ours is the same multiplied through by the rate.
        b = state.get("b", -(np.sqrt(a) + o.epsilon) / o.lr * w)
        b = b + g - (np.sqrt(a + g**2) - np.sqrt(a)) / o.lr * w
        a = a + g**2
        w = np.where(np.abs(b) <= o.l1, 0, -(b - np.sign(b) * o.l1) / ((o.epsilon + np.sqrt(a)) / o.lr + o.l2))
    state.update(a=a, b=b)
    return w


class Tables:
    def __init__(self, layout, rows, optimizer, l2=0.0):
        self.layout, self.optimizer, self.l2 = layout, optimizer, l2
        self.rows = {name: values.astype(np.float64) for name, values in rows.items()}
        self.state = {}

    def _terms(self, ids, weights):
        """(table, key, factor, row of the batch, columns of the vectors) for each id."""
        weights = np.where(ids < 0, 0.0, 1.0 if weights is None else weights)
        for number, lookup in enumerate(self.layout.lookups):
            width, offset = self.layout.tables[lookup.table].width, sum(self.layout.widths[:number])
            first = self.layout.first_columns[lookup.feature]
            bag = slice(first, first + self.layout.bag_lengths[lookup.feature])
            for row, j in zip(*np.nonzero(ids[:, bag] >= 0), strict=True):
                total = weights[row, bag].sum() if lookup.pooling == "mean" else 1
                start = offset + (j * width if lookup.pooling == "none" else 0)
                factor = weights[row, first + j] / total if total else 0
                yield lookup.table, ids[row, first + j], factor, row, slice(start, start + width)

    def lookup(self, ids, weights):
        vectors = np.zeros((len(ids), sum(self.layout.widths)))
        for table, key, factor, row, columns in self._terms(ids, weights):
            vectors[row, columns] += factor * self.rows[table][key]
        return vectors

    def reduce(self, ids, weights, gradients):
        sums = {}
        if self.optimizer.kind == "adam":
            sums = {(name, key): self.l2 * row for name, rows in self.rows.items() for key, row in enumerate(rows)}
        for table, key, factor, row, columns in self._terms(ids, weights):
            sums[table, key] = sums.get((table, key), 0) + factor * gradients[row, columns].astype(np.float64)
        return {place: g for place, g in sums.items() if self.layout.tables[place[0]].trainable}

    def apply(self, sums, step, scale):
        for (table, key), g in sums.items():
            state = self.state.setdefault((table, key), {})
            self.rows[table][key] = update(self.optimizer, self.rows[table][key], scale * g, state, step)


def contents(tables, name, state=False):
    """A table's keys in ascending order, and their weights or their state."""
    chunks = list(tables.read(name, state))
    keys = np.concatenate([chunk.keys for chunk in chunks])
    order = np.argsort(keys)
    return keys[order], np.concatenate([chunk.state if state else chunk.weights for chunk in chunks])[order]
