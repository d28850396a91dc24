"""Counted randomness: every value is a function of its coordinates. kernels/random.h is the C++ twin."""

import hashlib

import numpy as np
from numpy.typing import NDArray

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def derive_seed(seed: int, *names: str | int) -> int:
    """Returns a 63-bit seed for the stream with these names."""
    return int.from_bytes(hashlib.sha256(repr((seed, *names)).encode()).digest()[:8], "little") >> 1


def generator(seed: int, *names: str | int) -> np.random.RandomState:
    """Returns a generator for one named stream. NumPy keeps `RandomState`, unlike `Generator`, stable."""
    return np.random.RandomState(divmod(derive_seed(seed, *names), 2**32))


def mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Returns SplitMix64's output function, a bijection on 64 bits."""
    x = x ^ (x >> np.uint64(30))
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def draw(seed: np.uint64 | NDArray[np.uint64], index: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Returns the `index`-th 64 random bits of the stream `seed`. They can seed a stream of their own."""
    return mix(seed + (index.astype(np.uint64) + np.uint64(1)) * _GOLDEN)


def chances(seed: np.uint64 | NDArray[np.uint64], index: NDArray[np.integer]) -> NDArray[np.float64]:
    """Returns those bits as numbers in [0, 1)."""
    return (draw(seed, index) >> np.uint64(11)) * 2.0**-53
