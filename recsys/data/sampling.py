"""`data.sample_rows`: a run on a random sample of the training and validation rows."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from recsys.data import cache
from recsys.data.dataset import Dataset, write_row_list
from recsys.data.splits import Splits
from recsys.randomness import derive_seed, draw


def sampled(data: Splits, count: int, cache_dir: str, say: Callable[[str], None]) -> Splits:
    """It takes one row from each of `count` even stretches, whatever the run's seed. The test rows all stay."""

    def sample(split: str, rows: Dataset) -> Dataset:
        def list_rows(folder: Path) -> cache.Built:
            starts = np.linspace(0, rows.rows, count + 1).astype(np.uint64)
            drawn = starts[:-1] + draw(np.uint64(derive_seed(0, "sample", split)), np.arange(count)) % np.diff(starts)
            write_row_list(folder, [rows.stored_numbers(drawn.astype(np.int64))])
            return cache.Built()

        folder = cache.prepare(cache_dir, "sample", [data.fingerprint, split, count], list_rows, say).folder
        return rows.only(folder, count)

    cut = {split: sample(split, own) for split, own in data.datasets.items() if split != "test" and own.rows > count}
    if not cut:
        return data
    note = "; ".join(filter(None, [data.note, f"data.sample_rows samples {' and '.join(cut)}"]))
    logits = {split: path for split, path in data.true_logits.items() if split not in cut}
    return dataclasses.replace(data, datasets=data.datasets | cut, note=note, true_logits=logits)
