import numpy as np
import pytest

from recsys.data.batch import Batch


@pytest.mark.parametrize("seed", range(8))
def test_slicing_joining_and_padding_keep_every_field_in_its_row(seed):
    random = np.random.default_rng(seed)
    rows, extras = int(random.integers(1, 20)), random.choice(["weights", "offsets", "groups"], seed % 4, replace=False)
    shapes = {"labels": (), "dense": (seed % 3,), "ids": (2,), **dict.fromkeys(map(str, extras), ())}
    batch = Batch(**{name: random.integers(1, 99, (rows, *shape)) for name, shape in shapes.items()})
    cut, spare = int(random.integers(rows + 1)), seed % 3
    np.testing.assert_equal(vars(Batch.concatenate([batch.slice(0, cut), batch.slice(cut, rows)])), vars(batch))
    padded = batch.padded(rows + spare)
    np.testing.assert_equal(vars(padded.slice(0, rows)), vars(batch) | {"mask": np.ones(rows)})
    for name, values in padded.slice(rows, rows + spare).arrays().items():
        assert values.shape[0] == spare
        assert (values == (-1 if name == "ids" else 0)).all()
