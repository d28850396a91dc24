"""recsys, in the variants that the benchmark compares."""

from worker import Measure, Note, Workload, serve

from recsys.composition import compose
from recsys.runtime.machine import prepare_precision, start_tensorflow

_TRAINER_STEPS = 16
NOTES: dict[str, Note] = {}


def create(workload: Workload, system: str) -> dict[str, Measure]:
    prepare_precision("mixed_bfloat16" if workload.bfloat16 or system == "sok_bfloat16" else "float32")
    start_tensorflow()
    import numpy as np
    import tensorflow as tf

    from recsys.data.batch import Batch
    from recsys.data.sources import open_data
    from recsys.distribute.single import SingleCommunicator
    from recsys.models import MLP
    from recsys.runs.folder import RunFolder
    from recsys.runtime.compiled import Compiled
    from recsys.serving.scorer import scoring_context
    from recsys.tracking.terminal import Terminal
    from recsys.training.job import Job
    from recsys.training.stepper import StepInputs

    sizes = [max(1, size // 100) for size in workload.table_sizes]
    variant = {
        "sok": [],
        "sok_bfloat16": ["trainer.precision=mixed_bfloat16"],
        "sok_first_epoch": [],
        "tf": ["embedding=tf"],
        "sok_hash": ["embedding.hash_tables=true"],
        "sok_hash_lru": ["embedding.hash_tables=true", f"embedding.hash.capacity={2 * max(workload.table_sizes)}"],
        "sok_small": [f"data.table_sizes={sizes}"],
    }[system]
    settings = compose([*workload.overrides, *variant])
    data, folder = open_data(settings.data, print), RunFolder(str(workload.folder / f"run-{system}"))
    job = Job(settings, data, folder, Terminal(), SingleCommunicator())
    folder.path.mkdir(exist_ok=True)
    rows = [Batch(labels=labels, dense=dense, ids=ids) for labels, dense, ids in workload.batches()]
    if system == "sok_small":
        numbers = np.arange(len(rows) * workload.batch_size).reshape(len(rows), -1)
        rows = [data.datasets["train"].take(batch) for batch in numbers]
    batches = [batch.padded(batch.rows).map(tf.constant).replace(global_rows=batch.rows) for batch in rows]
    tables = job.stepper.state.tables
    gradients = tf.random.stateless_normal([workload.batch_size, sum(tables.layout.widths)], [0, 0], stddev=1e-4)

    updates = tf.Variable(0, dtype=tf.int64)

    @Compiled
    def lookup_and_update(ids: tf.Tensor) -> tf.Tensor:
        step = updates.assign_add(1)
        vectors, route = tables.lookup(ids, step, training=True)
        tables.apply(tables.reduce(route, gradients), step, tf.constant(workload.lr))
        return vectors

    for batch in batches if "hash" in system else ():
        lookup_and_update(batch.ids)

    def step(number: int) -> None:
        job.stepper.step(batches[number % len(batches)], StepInputs(number + 1, workload.lr, workload.lr))

    def embeddings(number: int) -> None:
        lookup_and_update(batches[number % len(batches)].ids)

    def trainer(_: int) -> int:
        job.loop.train(_TRAINER_STEPS)
        return _TRAINER_STEPS

    def zeros() -> str:
        model, batch, context = job.stepper.state.model, batches[0], scoring_context(workload.batch_size, True)
        vectors, shares = tables.lookup(batch.ids, context.step, training=False)[0], []
        tensors = {"dense": batch.dense, "vectors": vectors}
        for name, block in model.blocks.items():
            x = tensors[model.inputs[name][0]]
            for layer in block.layers if isinstance(block, MLP) else ():
                shares.append(f"{np.mean((x := layer(x, context=context)) == 0):.0%}")
            tensors[name] = block(*(tensors[source] for source in model.inputs[name]), context=context)
        return ", ".join(shares)

    def epoch(_: int) -> int:
        for number in range(1, len(batches)):
            step(number)
        return len(batches) - 1

    NOTES["zeros"] = zeros
    if "hash" in system:
        return {"embeddings": embeddings}
    step(0)  # which compiles
    if system == "sok_first_epoch":
        return {"epoch": epoch}
    if settings.fused_ops:  # our kernels skip zeros, and a fresh model has other ones than a trained model
        epoch(0)
    if system in ("sok_small", "sok_bfloat16"):
        return {"step": step}
    return {"step": step, "embeddings": embeddings} | ({"trainer": trainer} if workload.pooled else {})


if __name__ == "__main__":
    serve(create, NOTES)
