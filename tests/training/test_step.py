import numpy as np
import pytest
import tensorflow as tf

from recsys.composition import compose
from recsys.data.batches import Batches
from recsys.distribute.single import SingleCommunicator
from recsys.tasks import BINARY
from recsys.training.dense_optimizer import DenseOptimizer
from recsys.training.minibatch import MinibatchStepper
from recsys.training.stepper import StepInputs
from tests import reference
from tests.reference import OPTIMIZERS, contents, name_of
from tests.toys import TOY, load

ADAGRAD = "optimizer=adagrad optimizer.initial_accumulator=0.1"


def create(overrides):
    overrides = [*TOY, *overrides.split()]
    settings, data = compose(overrides), load(*overrides)[0]
    batches = Batches(data.datasets["train"], settings.trainer.global_batch_size, seed=0)
    return MinibatchStepper(settings, data.schema, BINARY, SingleCommunicator()), batches


def weights(step):
    tables = {f"table {name}": contents(step.state.tables, name)[1] for name in step.state.tables.layout.tables}
    return tables | {name: variable.numpy() for name, variable in step.state.variables.items()}


@pytest.mark.parametrize(
    "overrides",
    [
        "optimizer=sgd model.bottom_hidden=[8]",
        f"{ADAGRAD} model._target_=tests.models.custom.TwoWidths data.ids_per_row=[1,3,1,8] trainer.clip_norm=0.2",
        f"{ADAGRAD} model=dcnv2 model.dropout=0.3 model.batch_norm=true model.pooling=mean data.ids_per_row=4",
        "optimizer.epsilon=0.01 model=dcn embedding_optimizer=adam embedding_optimizer.epsilon=0.1 embedding.l2=0.01",
        "optimizer.epsilon=0.01 model=dense_demo data.ids_per_row=2 data.dense_features=0",
    ],
)
def test_the_backends_agree_after_50_steps_on_heavily_repeated_ids(overrides):
    (sok, batches), (stock, _) = create(f"{overrides} embedding=sok"), create(f"{overrides} embedding=tf")
    first = weights(sok)
    for number in range(1, 51):
        losses = [step.step(batches[number - 1], StepInputs(number, 0.02, 0.1)).loss for step in (sok, stock)]
        assert losses[0] == pytest.approx(losses[1], abs=1e-4)
    ids, one = tf.constant(batches[0].ids), tf.constant(1, tf.int64)
    np.testing.assert_allclose(
        *(step.state.tables.lookup(ids, one, False)[0] for step in (sok, stock)), atol=1e-4, rtol=0
    )
    found, expected = weights(sok), weights(stock)
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], atol=1e-4, rtol=0, err_msg=name)
        assert np.abs(values - first[name]).max() > 2e-4, f"{name} hardly moved"


@pytest.mark.parametrize("backend", ["sok", "tf"])
def test_clipping_scales_dense_and_table_gradients_by_their_joint_norm(backend):
    def moves(clipping):
        step, batches = create(f"embedding={backend} optimizer=sgd model=dcn {clipping}")
        before = weights(step)
        step.step(batches[0], StepInputs(1, 1.0, 1.0))
        return np.concatenate([(values - before[name]).ravel() for name, values in weights(step).items()])

    gradient = moves("")
    np.testing.assert_allclose(moves("trainer.clip_norm=0.1"), gradient * 0.1 / np.linalg.norm(gradient), atol=1e-7)
    np.testing.assert_allclose(moves("trainer.clip_norm=1000"), gradient, atol=1e-7)


def test_the_padding_of_a_short_batch_changes_nothing():
    results = []
    for size in (1000, 1700):
        step, batches = create(f"optimizer=sgd model=dcnv2 model.batch_norm=true trainer.global_batch_size={size}")
        loss = step.step(batches[0], StepInputs(1, 1.0, 1.0)).loss
        results.append({"loss": loss, "scores": step.score(batches[0]), **weights(step)})
    for name, values in results[0].items():
        np.testing.assert_allclose(values, results[1][name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("stock_ops", [False, True])
@pytest.mark.parametrize(
    "optimizer", [o for o in OPTIMIZERS if o.kind not in ("lazy_adam", "rowwise_adagrad")], ids=name_of
)
def test_dense_weights_follow_the_same_formulas(optimizer, stock_ops):
    random = np.random.default_rng(0)
    expected = [random.normal(size=shape).astype(np.float32) for shape in ((), (7,), (301, 133))]
    variables, states = [tf.Variable(values) for values in expected], [{} for _ in expected]
    earlier_read, first = variables[2].value(), expected[2].copy()
    dense = DenseOptimizer(optimizer, variables, stock_ops)
    for step in range(1, 5):
        gradients = [random.normal(size=variable.shape).astype(np.float32) for variable in variables]
        dense.apply([*map(tf.constant, gradients)], tf.constant(step, tf.int64), tf.constant(optimizer.lr), 0.5)
        for i, g in enumerate(gradients):
            expected[i] = reference.update(optimizer, expected[i], 0.5 * g.astype(float), states[i], step)
    for variable, values in zip(variables, expected, strict=True):
        np.testing.assert_allclose(variable.numpy(), values, atol=1e-5)
    np.testing.assert_array_equal(earlier_read, first)


@pytest.mark.parametrize("backend", ["sok", "tf"])
@pytest.mark.parametrize("fused", ["null", "true", "false"])
def test_fused_ops_decides_the_dense_layers_ops_whatever_holds_the_tables(backend, fused):
    step, batches = create(f"embedding={backend} trainer.fused_ops={fused} model.batch_norm=true")
    step.step(batches[0], StepInputs(1, 0.1, 0.1))
    (function,) = step._compiled_train(None)._graphs.values()
    ours = {op.type for op in function.graph.get_operations()}
    dense = {"RecsysDot", "RecsysNorm", "RecsysUpdateDense"}
    assert ours & dense == (dense if fused == "true" or (fused, backend) == ("null", "sok") else set())
    assert ("RecsysLookup" in ours) == (backend == "sok")
