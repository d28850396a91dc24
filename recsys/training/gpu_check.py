"""Before a GPU trains anything, each of our kernels must do there what stock ops do on the host."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from recsys import config
from recsys.config.embedding import Dtype, HashPolicy
from recsys.config.optimizer import OptimizerSettings
from recsys.embedding.backend import Backend, TableRows
from recsys.embedding.fused import FusedBackend
from recsys.embedding.on_gpu import GpuBackend
from recsys.embedding.spec import Layout, Lookup, Part, TableSpec
from recsys.embedding.stock import StockBackend
from recsys.errors import RecsysError
from recsys.models.dot import stock_dot
from recsys.runtime import kernels, placement
from recsys.runtime.copying import Rectangle, assemble
from recsys.runtime.gpus import Gpu
from recsys.training.dense_optimizer import DenseOptimizer

# ε and the accumulators are large enough that rounding in a gradient is not magnified.
_OPTIMIZERS: list[OptimizerSettings] = [
    config.Sgd(lr=0.1),
    config.Sgd(lr=0.1, momentum=0.9),
    config.Adagrad(lr=0.1, initial_accumulator=0.1),
    config.RowwiseAdagrad(lr=0.1, initial_accumulator=0.1),
    config.LazyAdam(lr=0.1, epsilon=0.05),
    config.Adam(lr=0.1, epsilon=0.05),
    config.Adamax(lr=0.1, epsilon=0.05),
    config.Adadelta(lr=1.0, epsilon=0.05),
    config.Ftrl(lr=0.1, initial_accumulator=0.1, l1=0.05, l2=0.2),
]
_BAG_LENGTHS = {"crowded": 9, "bag": 4}
_SAMPLES, _KEYS = 1024, 40  # one row gets a run of several of the largest windows
_PASSED: set[Gpu] = set()


class _Mismatch(Exception):
    pass


def prepare_gpu(backend: str, fused_ops: bool, tf32: bool = False) -> None:
    """Readies the current rank's GPU, if it has one, and checks our kernels there if the run uses them."""
    if (gpu := placement.current().gpu) is None:
        return
    tf.config.experimental.enable_tensor_float_32_execution(tf32)
    if not (backend == "sok" or fused_ops):
        return
    if backend == "sok":  # for exact resume; the scatters of `embedding=tf` would then copy whole tables to the host
        tf.config.experimental.enable_op_determinism()
    if kernels.why_not_on_gpu() or gpu in _PASSED:
        return
    # A kernel that reads a bad address makes TensorFlow abort, so the remedy must be said first.
    remedy = "embedding=tf trainer.fused_ops=false"
    line = f"Checking our CUDA kernels on GPU {gpu.number}; should the process die here, use {remedy}\n"
    print(line, end="", flush=True)  # in one write, since all ranks say it at once
    try:
        check_kernels()
    except (_Mismatch, tf.errors.OpError) as error:
        cause = str(getattr(error, "message", error)).strip().splitlines()[0].rpartition("}} ")[2]
        raise RecsysError(
            f"our CUDA kernels failed their check on GPU {gpu.number} ({gpu.name}): {cause}; train with {remedy}, "
            "and report the output of scripts/check-gpu"
        ) from error
    _PASSED.add(gpu)


def check_kernels() -> None:
    random = np.random.default_rng(0)
    for width in (8, 3):  # in packs of four, and one by one
        for optimizer in _OPTIMIZERS:
            _check_tables(optimizer, width, "float32", random)
        _check_tables(_OPTIMIZERS[2], width, "bfloat16", random)
        _check_dot(width, random)
        _check_layer(width, random)
    _check_hash_table(random)


def _check_tables(optimizer: OptimizerSettings, width: int, dtype: Dtype, random: np.random.Generator) -> None:
    def layout(dtype: Dtype) -> Layout:
        tables = [TableSpec("whole", 2, width, "normal"), TableSpec("part", _KEYS, width, dtype=dtype)]
        lookups = [Lookup("crowded", "whole"), Lookup("bag", "part", "mean"), Lookup("bag", "part", "none")]
        return Layout(tables, lookups, _BAG_LENGTHS, {"part": Part(1, 2)})

    on_host, l2 = placement.current().on_host, 0.3 * (optimizer.kind == "adam")
    tolerance = 2e-2 if dtype == "bfloat16" else 1e-4
    ours = GpuBackend(layout(dtype), optimizer, 0, l2)
    with on_host():
        stock = StockBackend(layout("float32"), optimizer, 0, l2)
    written = TableRows(np.array([5, 2, 3]), random.uniform(-1, 1, (3, width)).astype(np.float32))
    ours.write("part", written)
    with on_host():
        stock.write("part", written)

    for step in (1, 2):
        ids = random.integers(-1, _KEYS // step, (_SAMPLES, ours.layout.columns))  # the second leaves rows untouched
        ids[:, : _BAG_LENGTHS["crowded"]] = ids[:, : _BAG_LENGTHS["crowded"]] == 0
        gradients = random.uniform(-0.02, 0.02, (_SAMPLES, sum(ours.layout.widths))).astype(np.float32)
        found = _train(ours, ids, gradients, step, optimizer.lr)
        with on_host():
            expected = _train(stock, ids, gradients, step, optimizer.lr)
        for name, values in found.items():
            _compare(f"{name} under {optimizer.kind}", values, expected[name], tolerance)


def _train(tables: Backend, ids: ArrayLike, gradients: ArrayLike, step: int, rate: float) -> dict[str, ArrayLike]:
    number = tf.constant(step, tf.int64)
    vectors, route = tables.lookup(tf.constant(ids), number, training=True)
    reduced = tables.reduce(route, tf.constant(gradients))
    if isinstance(tables, GpuBackend) and step == 2:
        reduced = tables.from_totals(tables.totals(reduced))
    results = {"the lookup": vectors.numpy(), "the gradient's norm": tables.squared_norm(reduced).numpy()}
    tables.apply(reduced, number, tf.constant(rate), tf.constant(0.5))
    for name in tables.layout.tables:
        (rows,) = tables.read(name, state=True)
        results |= {f"the rows of {name!r}": rows.weights, f"the state of {name!r}": rows.state}
    return results


def _check_dot(width: int, random: np.random.Generator) -> None:
    count = 10
    sizes = width, (count - 1) * width, width + count * (count - 1) // 2
    arrays = [random.uniform(-1, 1, (5, size)).astype(np.float32) for size in sizes]
    ops = kernels.ops()
    found = ops.recsys_device_dot(*arrays[:2]), *ops.recsys_device_dot_gradient(*arrays)
    with placement.current().on_host():
        *inputs, upstream = map(tf.constant, arrays)
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = stock_dot(*inputs)
        expected = result, *tape.gradient(result, inputs, upstream)
    for name, ours, stock in zip(("the dot interaction", *["its gradient"] * 2), found, expected, strict=True):
        _compare(name, ours.numpy(), stock.numpy(), 1e-4)


def _check_layer(width: int, random: np.random.Generator) -> None:
    """Takes one step of SGD on a bias, through a rearrangement, a ReLU and the loss. NumPy stands in for stock ops."""
    x, bias = (random.uniform(-1, 1, shape).astype(np.float32) for shape in ((300, width), width))
    labels, weights = random.integers(0, 2, (2, x.size)).astype(np.float32)
    ops, matrix, variable = kernels.ops(), tf.constant(x), tf.Variable(bias)
    turned = assemble([[Rectangle(matrix, 1, width - 1), Rectangle(matrix, 0, 1)]], len(x), tf.float32, fused=True)
    result = ops.recsys_device_bias(turned, bias, relu=True)
    loss, of_logits = ops.recsys_device_log_loss(tf.reshape(result, [-1]), labels, weights, 100.0)
    gradient = ops.recsys_device_bias_gradient(tf.reshape(of_logits, x.shape), [result]).of_bias
    DenseOptimizer(config.Sgd(lr=1.0), [variable], stock_ops=False).apply([gradient], np.int64(1), 1.0, None)

    logits = np.maximum(np.roll(x, -1, axis=1) + bias, 0).ravel()
    _compare("the loss", loss.numpy(), weights @ (np.logaddexp(0, logits) - labels * logits) / 100, 1e-4)
    slopes = weights * (1 / (1 + np.exp(-logits)) - labels) * (logits > 0) / 100
    _compare("an updated bias", variable.numpy(), bias - slopes.reshape(x.shape).sum(axis=0), 1e-4)


def _check_hash_table(random: np.random.Generator) -> None:
    """Stock ops have none, so the CPU's kernels stand in."""
    policy = HashPolicy(capacity=16, admit_after=2, partitions=2)
    layout = Layout([TableSpec("hashed", None, 4, hash=policy)], [Lookup("bag", "hashed")], {"bag": 2})
    ours = GpuBackend(layout, _OPTIMIZERS[0], 0)
    with placement.current().on_host():
        host = FusedBackend(layout, _OPTIMIZERS[0], 0)
    for step in range(1, 7):
        ids, number = random.integers(-1, _KEYS, (12, 2)), np.int64(step)
        found = ours.lookup(tf.constant(ids), tf.constant(number), training=True)[0].numpy()
        with placement.current().on_host():
            expected = host.lookup(tf.constant(ids), tf.constant(number), training=True)[0].numpy()
        _compare("a hash table's lookup", found, expected, 1e-4)


def _compare(what: str, found: ArrayLike, expected: ArrayLike, tolerance: float) -> None:
    if not np.allclose(found, expected, rtol=tolerance, atol=tolerance):
        raise _Mismatch(f"{what} differs from stock ops by {np.max(np.abs(np.subtract(found, expected))):.2g}")
