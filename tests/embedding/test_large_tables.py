import numpy as np
import pytest
import tensorflow as tf

from recsys import config
from recsys.embedding import EmbeddingTables, Lookup, TableSpec


@pytest.mark.parametrize("backend", ["sok", "tf"])
def test_a_table_past_two_to_the_31_elements(backend):
    """Takes 8 GiB. An offset that wrapped at 31 bits of elements or 32 of bytes would reach the first rows."""
    rows, width = 2**21 + 2, 1024
    table = TableSpec("t", rows, width, "constant", 1.0)
    tables = EmbeddingTables([table], [Lookup("f", "t")], {"f": 1}, config.Sgd(lr=1.0), backend=backend)
    _, route = tables.lookup({"f": [rows - 1]}, training=True)
    tables.apply_gradients(route, tf.fill([1, width], 0.25))
    vectors, _ = tables.lookup({"f": [0, 1, rows - 2, rows - 1]}, training=False)
    np.testing.assert_array_equal(vectors, np.repeat([[1], [1], [1], [0.75]], width, axis=1))
