"""Our copying kernel, in its emulator, and the stock ops against NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from recsys.runtime import kernels
from recsys.runtime.copying import Rectangle, assemble, flatten, unflatten


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_pieces_are_assembled_as_numpy_would(gpu, seed, fused):
    random, rows = np.random.default_rng(seed), 5
    source, target = [(tf.float32, tf.bfloat16), (tf.bfloat16, tf.float32), (tf.int64, tf.int64)][seed % 3]
    terms = 1 if source.is_integer else 3
    arrays = [random.integers(-20, 20, (terms * rows, 12)) for _ in range(1 + seed % 2)]
    matrices = [tf.cast(array, source) for array in arrays]
    bands, expected = [], []
    for _ in range(random.integers(1, 4)):
        bands.append([])
        expected.append([])
        for _ in range(random.integers(1, 40)):
            which, start, width = random.integers(len(arrays)), *map(int, random.integers([0, 1], [3, 3]) * 4 // 2)
            first, count = (0, terms) if random.integers(2) else (int(random.integers(terms)), 1)
            bands[-1].append(Rectangle(matrices[which], start, width, first * rows, count))
            expected[-1].append(
                arrays[which].reshape(terms, rows, 12)[first : first + count, :, start : start + width].sum(0)
            )
    found = tf.cast(assemble(bands, rows, target, fused), tf.int64).numpy().reshape(len(bands), rows, -1)
    for own, band in zip(found, map(np.hstack, expected), strict=True):
        np.testing.assert_array_equal(own[:, : band.shape[1]], band)
    assert found.shape[2] == max(sum(piece.width for piece in band) for band in bands)


@pytest.mark.parametrize("fused", [False, True])
def test_tensors_are_flattened_and_come_back(gpu, fused):
    tensors = [tf.constant(1.0), tf.zeros([0, 3]), tf.reshape(tf.range(2.0, 8.0), [2, 3])]
    flat = flatten(tensors, fused)
    assert flat.numpy().tolist() == [1, 2, 3, 4, 5, 6, 7]
    found = unflatten(flat, [tensor.shape for tensor in tensors], fused)
    np.testing.assert_equal([one.numpy() for one in found], [one.numpy() for one in tensors])


def test_a_patch_outside_its_tensor_is_refused(gpu):
    with pytest.raises(tf.errors.InvalidArgumentError, match="a patch lies outside its tensor"):
        kernels.gpu_op("copy")([tf.zeros([4])], Tout=[tf.float32], shapes=[[4]], patches=[0, 1, 0, 0, 0, 0, 1, 4, 1])
