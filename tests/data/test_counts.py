"""Vocabularies against `collections.Counter`, however the counts are divided."""

import collections
import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from recsys.config.features import FeatureSettings
from recsys.data.carried import waiting_path
from recsys.data.preparing import counts, merging
from recsys.data.preparing.counts import Counts, StoredCounts
from recsys.data.preparing.work import WorkContext
from recsys.data.vocabulary import Vocabulary


@pytest.mark.parametrize("seed", range(12))
def test_three_days_of_counts_give_the_most_frequent_keys_rows_and_let_the_best_others_wait(monkeypatch, seed):
    random = np.random.default_rng(seed)
    least, most, room = int(random.integers(1, 5)), int(random.choice([3, 40, 1000])), int(random.choice([5, 1000]))
    for module, name, value in ((counts, "BLOCK", 7), (counts, "FAN_IN", 3), (merging, "BLOCK", 1)):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(merging, "MOST_WAITING", room)
    known, waiting, earlier = [], {}, None
    for day in map(Path, "abc"):
        (day / "encoding").mkdir(parents=True)
        groups = [random.zipf(1.2, random.integers(60)) % 300 for _ in range(random.integers(1, 14))]
        with (day / "counts").open("wb") as file:
            ends = np.cumsum([0, *(Counts.of(keys).append_to(file) for keys in groups)]).tolist()
        stored = [StoredCounts(day / "counts", *span) for span in itertools.pairwise(ends)]
        job = merging.MergeJob(stored, 0, FeatureSettings(min_count=least, max_vocabulary_size=most), day, earlier)
        (merged,) = merging.merge_counts(WorkContext(day), [job])

        today = collections.Counter(key for key in np.concatenate(groups).tolist() if key and key not in known)
        sums = today + collections.Counter({key: count for key, (count, _) in waiting.items()})
        frequent = sorted((key for key in sums if sums[key] >= least), key=lambda key: (-sums[key], key))
        known += (new := sorted(frequent[: most - len(known)]))
        rare = {key: (n, 0 if key in today else waiting[key][1] + 1) for key, n in sums.items() if n < least}
        waiting = {key: rare[key] for key in sorted(rare, key=lambda key: (rare[key][1] - rare[key][0], key))[:room]}
        earlier = day
        assert Vocabulary.read(day, 0).in_row_order().tolist() == known
        assert merged.left_out == len(frequent) - len(new)
        rows = pl.read_parquet(waiting_path(day, 0)).rows() if waiting_path(day, 0).exists() else []
        assert {key: (count, age) for key, count, age in rows} == waiting


@pytest.mark.parametrize(("highest", "distinct"), [(2**32, 50), (2**32, 10**5), (2**63, 50), (2**63, 10**5)])
def test_many_keys_find_the_rows_that_each_finds_alone(highest, distinct):
    random = np.random.default_rng(0)
    every = np.r_[0, random.integers(1, highest, distinct)]
    vocabulary, keys = Vocabulary(np.unique(every[1::2])), random.choice(every, 9000)
    rows = {key: row for row, key in enumerate(vocabulary.keys.tolist(), 2)} | {0: 0}
    given = keys.astype(np.uint32) if highest == 2**32 else keys
    assert vocabulary.rows_of(given).tolist() == [rows.get(key, 1) for key in keys.tolist()]
