"""On each rank: random layouts and placements, sharded, against the same tables whole."""

import functools
import random as choices
import sys
import threading

import numpy as np

from recsys.distribute.rank import serve


def compare(peers):
    import tensorflow as tf

    from recsys.config.strategy import Mirrored
    from recsys.embedding.placing import create_backend
    from recsys.embedding.planner import make_plan
    from recsys.embedding.rule import Rule
    from recsys.embedding.sharded import ShardedTables
    from tests.reference import KEYS, OPTIMIZERS, contents, random_layout

    for seed in range(42):
        random, optimizer = np.random.default_rng(seed), OPTIMIZERS[seed % len(OPTIMIZERS)]
        layout = random_layout(random)
        layout = layout.only([name for name in layout.tables if layout.lookups_of([name])])
        pick = choices.Random(seed).choice
        wishes = {name: pick(["row_wise", "table_wise", "replicated", "replicated", 2]) for name in layout.tables}
        rows = pick([1, 20])
        strategy, sent = Mirrored(table_sharding=wishes), tf.float32
        if seed >= 36:  # whole tables, whose vectors and gradients are each rounded once
            strategy, sent = Mirrored(sharding="table_wise", compress_vectors=True), tf.bfloat16
        plan = make_plan(layout, Rule.of(optimizer), strategy, peers.size, rows * peers.size)
        l2 = 0.3 * (optimizer.kind == "adam")
        create = functools.partial(create_backend, ["sok", "tf"][seed % 2], optimizer=optimizer, seed=seed, l2=l2)
        whole, sharded = create(layout), ShardedTables(plan, peers, create)
        own = slice(peers.rank * rows, (peers.rank + 1) * rows)
        for step in tf.range(1, 4, dtype=tf.int64):
            ids = tf.constant(random.integers(-1, KEYS, (rows * peers.size, layout.columns)))
            gradients = tf.constant(random.normal(size=(len(ids), sum(layout.widths))), tf.float32)
            (expected, route), (found, routes) = whole.lookup(ids, step, True), sharded.lookup(ids[own], step, True)
            expected, rounded = (tf.cast(tf.cast(exact, sent), tf.float32) for exact in (expected, gradients))
            np.testing.assert_allclose(found, expected[own], atol=1e-4, err_msg=f"seed {seed}")
            reduced = whole.reduce(route, rounded), sharded.reduce(routes, gradients[own])
            np.testing.assert_allclose(sharded.squared_norm(reduced[1]), whole.squared_norm(reduced[0]), rtol=1e-4)
            for tables, row_gradients in zip((whole, sharded), reduced, strict=True):
                tables.apply(row_gradients, step, tf.constant(optimizer.lr), tf.constant(0.5))
        for name, table in layout.tables.items():
            part, held = plan.part(name, peers.rank), list(sharded.read(name))
            assert [key for chunk in held for key in chunk.keys] == list(part.keys(table.rows) if part else [])
            for chunk in held:
                np.testing.assert_allclose(chunk.weights, contents(whole, name)[1][chunk.keys], atol=1e-4)


def count_collectives(peers):
    import tensorflow as tf

    from recsys.composition import compose
    from recsys.data.schema import Schema
    from recsys.tasks import BINARY
    from recsys.training.minibatch import MinibatchStepper

    counts = []
    for copies in (1, 5):
        wishes = ",".join(f"C{4 * i + 1}:row_wise,C{4 * i + 2}:table_wise" for i in range(copies))
        with COMPOSING:
            settings = compose(
                ["strategy=mirrored", "strategy.sharding=replicated", f"+strategy.table_sharding={{{wishes}}}"]
            )
        step = MinibatchStepper(
            settings, Schema.numbered(2, [(50, 1), (50, 2), (5, 1), (70000, 1)] * copies), BINARY, peers
        )
        rows = np.ones(8, np.float32)
        batch = {"labels": rows, "dense": np.ones((8, 2), np.float32), "ids": np.ones((8, 5 * copies), np.int32)}
        tensors = [tf.constant(values) for values in (np.ones(7), *batch.values(), rows)]
        graph = step._compiled_train(None)._trace(tensors, 1, [*batch, "mask"]).graph
        counts.append(sorted(op.type for op in graph.get_operations() if op.type.startswith("Collective")))
    expected = ["CollectiveAllToAllV2"] * 3 + ["CollectiveGatherV2"] * 2 + ["CollectiveReduceV2"] * 2
    assert counts == [expected, expected], counts


def skip_when_one_rank_overflows(peers):
    import numpy as np

    from recsys.composition import compose
    from recsys.data.batch import Batch
    from recsys.data.schema import Schema
    from recsys.tasks import BINARY
    from recsys.training.minibatch import MinibatchStepper
    from recsys.training.stepper import StepInputs

    with COMPOSING:
        sharding = "+strategy.table_sharding={C1:row_wise,C2:table_wise,C3:replicated}"
        settings = compose(["strategy=mirrored", sharding, "model.batch_norm=true", "trainer.precision=mixed_float16"])
    step, random = (
        MinibatchStepper(settings, Schema.numbered(2, [(50, 1)] * 3), BINARY, peers),
        np.random.default_rng(peers.rank),
    )
    dense, ids = random.random((8, 2), np.float32), random.integers(50, size=(8, 3), dtype=np.int32)
    batch = Batch(labels=np.float32([0, 1] * 4), dense=dense, ids=ids, global_rows=8 * peers.size).padded(8)

    def state():
        held = [
            part
            for name in step.state.plan.layout.tables
            for rows in step.state.tables.read(name, True)
            for part in rows[1:]
        ]
        return [*held, *(variable.numpy() for variable in step.state.variables.values())]

    for number, weight in enumerate([1e9 if peers.rank == 1 else 1e-3, 1e-3], 1):
        before = state()
        step.step(batch.replace(weights=np.full(8, weight, np.float32)), inputs := StepInputs(number, 0.1, 0.1))
        assert all(map(np.array_equal, before, state())) == (number == 1)
        assert step.gauges(inputs).items() >= {"loss_scale": 2**14, "skipped_steps": 1}.items()


def share_long_values_and_sum_mixed_types(peers):
    import tensorflow as tf

    count, share = peers.all_reduce([tf.constant(2**25 + 1), tf.constant([0.25])])
    assert (count.numpy(), share.numpy().tolist()) == (peers.size * (2**25 + 1), [peers.size / 4])
    assert peers.share("x" * 3000 * peers.rank) == ["x" * 3000 * rank for rank in range(peers.size)]


COMPOSING = threading.Lock()  # Hydra's state is global
serve(globals()[sys.argv[1]])
