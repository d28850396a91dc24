import numpy as np
import pytest

from recsys.data import order
from recsys.data.batches import Batches
from tests.toys import load, write_binary


def numbered(rows):
    """A dataset whose only id is the number of its row."""
    ids = np.arange(rows, dtype=np.int32)
    write_binary("set", ids % 2, np.zeros((rows, 13), np.int32), ids, vocab_sizes=[rows])
    return load("data=binary", "data.path=set", "data.valid_path=set")[0].datasets["train"]


@pytest.mark.parametrize("seed", range(10))
def test_each_epoch_has_every_row_once_on_any_number_of_ranks(seed, monkeypatch):
    monkeypatch.setattr(order, "BLOCK_ROWS", 8)
    monkeypatch.setattr(order, "WINDOW_BLOCKS", 4)
    random = np.random.default_rng(seed)
    rows, size = int(random.integers(20, 400)), int(random.integers(2, 120))
    dataset = numbered(rows)
    batches = Batches(dataset, size, seed)
    streamed = list(batches.stream(0, 2 * batches.per_epoch))
    epochs = np.array([batch.ids[:, 0] for batch in streamed]).reshape(2, -1)
    for epoch in epochs:
        assert sorted(epoch[:rows]) == list(range(rows))
        assert (epoch[rows:] == -1).all()
    assert not np.array_equal(*epochs)
    for index in random.permutation(len(streamed))[:5].tolist():
        batch = streamed[index]
        assert batch.global_rows == batch.mask.sum() == (batch.ids >= 0).sum()
        np.testing.assert_array_equal(batch.labels, batch.ids[:, 0] % 2 * batch.mask)
        joined = np.concatenate([Batches(dataset, size, seed, rank, 7)[index].ids for rank in range(7)])
        np.testing.assert_array_equal(joined[:size], batch.ids)
        assert (joined[size:] == -1).all()


def test_without_a_seed_rows_keep_their_order():
    assert Batches(numbered(5), 3)[1].ids[:, 0].tolist() == [3, 4, -1]


def test_a_batch_of_a_terabyte_log_is_mixed_from_one_window_of_blocks():
    rows = order.ShuffledOrder(4_195_197_692, 0, 0).between(0, 8192)
    assert len(np.unique(rows // order.BLOCK_ROWS)) == order.WINDOW_BLOCKS
    assert rows.max() - rows.min() > 4e9
