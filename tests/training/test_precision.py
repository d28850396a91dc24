"""Mixed precision and XLA, on the CPU."""

import os

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.composition import compose
from recsys.runtime import machine
from recsys.training import loss_scale
from recsys.training.overview import describe_machine
from recsys.training.stepper import StepInputs
from tests.toys import curve, result_of, train
from tests.training.test_step import ADAGRAD, create, weights

HALF = "trainer.precision=mixed_float16"
LEARNS = ["data.rows=20000", "data.valid_rows=4000", "optimizer.lr=0.01", "model.bottom_hidden=[16]"]


def graph_of(step, batch):
    step.step(batch, StepInputs(1, 0.0, 0.0))
    (function,) = step._compiled_train(None)._graphs.values()
    return function.graph


@pytest.mark.parametrize(
    "model", ["model.batch_norm=true model.dropout=0.1", "model._target_=tests.models.custom.TwoWidths"]
)
def test_both_mixed_policies_score_within_a_hundredth_of_float32(model):
    options = LEARNS[: 4 - ("custom" in model)] + model.split()
    full, *mixed = (
        train(*options, f"trainer.precision={name}") for name in ("float32", "mixed_float16", "mixed_bfloat16")
    )
    assert full["valid"]["auc"] > 0.65
    for result in mixed:
        assert result["weights_digest"] != full["weights_digest"]
        for metric in ("auc", "logloss"):
            assert result["valid"][metric] == pytest.approx(full["valid"][metric], abs=1e-2)


@pytest.mark.parametrize(("name", "dtype"), [("mixed_float16", tf.float16), ("mixed_bfloat16", tf.bfloat16)])
def test_hidden_layers_use_16_bits_and_the_logit_the_loss_and_the_weights_32(name, dtype):
    step, batches = create(f"model=dcnv2 trainer.precision={name} trainer.fused_ops={name == 'mixed_float16'}")
    ops = graph_of(step, batches[0]).get_operations()
    forward = [op.outputs[0] for op in ops if op.type in ("MatMul", "RecsysProject") and "gradient" not in op.name]
    assert [(one.shape[1], one.dtype) for one in forward] == [(29, dtype), (29, dtype), (16, dtype), (1, tf.float32)]
    assert {op.outputs[0].dtype for op in ops if op.type == "Log1p"} == {tf.float32}
    assert {values.dtype for values in weights(step).values()} == {np.dtype("float32")}


@pytest.mark.parametrize(("amx", "expected"), [(False, [True, True]), (True, [tf.bfloat16] * 3)])
def test_bfloat16_products_are_ours_unless_onednn_has_amx_for_them(monkeypatch, amx, expected):
    monkeypatch.setattr(machine, "has_amx", lambda: amx)
    monkeypatch.delenv("TF_ENABLE_ONEDNN_OPTS")
    machine.prepare_precision("float32")
    assert "TF_ENABLE_ONEDNN_OPTS" not in os.environ
    machine.prepare_precision("mixed_bfloat16")
    step, batches = create(options := "model=dcnv2 trainer.precision=mixed_bfloat16")
    ops = [op for op in graph_of(step, batches[0]).get_operations() if "gradient" not in op.name]
    products = [op for op in ops if op.type in ("MatMul", "RecsysLayers")]
    assert [op.get_attr("T" if op.type == "MatMul" else "mixed") for op in products] == expected
    assert ("on AMX" in describe_machine(compose(options.split()))) == amx


@pytest.mark.parametrize("more", ["embedding=sok", "embedding=tf", "trainer.xla=true"])
def test_an_overflow_changes_nothing_but_the_scale_and_the_next_step_is_adams_first(more):
    options = f"{HALF} model.batch_norm=true trainer.clip_norm=5 {more}"
    (step, batches), (unbroken, _) = create(options), create(options)

    def state(one):
        own = {name: slot.numpy() for name, slot in one.state.optimizer_state.items() if "loss scale" not in name}
        return weights(one) | own

    before, batch = state(step), batches[0]
    step.step(batch.replace(weights=np.float32([1e9] + [1] * 127)), StepInputs(1, 0.1, 0.1))
    np.testing.assert_equal(state(step), before)
    assert step.gauges(StepInputs(1, 0.1, 0.1)).items() >= {"loss_scale": 2**14, "skipped_steps": 1}.items()

    unbroken.state.optimizer_state["loss scale/value"].assign(2**14)
    step.step(batch, StepInputs(2, 0.1, 0.1))
    unbroken.step(batch, StepInputs(1, 0.1, 0.1))
    np.testing.assert_equal(state(step), state(unbroken))
    assert not np.array_equal(state(step)["table C1"], before["table C1"])


def test_the_scale_grows_is_checkpointed_and_rescues_small_gradients(monkeypatch):
    monkeypatch.setattr(loss_scale, "_GROWTH_STEPS", 3)
    options = [HALF, "tracking.log_every_steps=1"]
    whole = train(*options, "run_dir=a", "trainer.max_steps=40")
    train(*options, "run_dir=b", "trainer.max_steps=23")
    assert train(*options, "run_dir=b", "trainer.max_steps=40")["weights_digest"] == whole["weights_digest"]
    scales = curve("b", "train/loss_scale")
    assert scales == curve("a", "train/loss_scale")
    assert [scales[step] for step in (2, 3, 6)] == [2**15, 2**16, 2**17]
    assert curve("b", "train/skipped_steps")[40] > 0

    def moved(scale):
        step, batches = create(f"{HALF} trainer.loss_scale={scale} optimizer=sgd")
        before = weights(step)["table C1"]
        step.step(batches[0].replace(weights=np.full(128, 1e-6, np.float32)), StepInputs(1, 1e6, 1e6))
        return np.abs(weights(step)["table C1"] - before).max()

    assert moved(1) == 0 < moved(2**20)


def test_a_fixed_scale_that_always_overflows_ends_the_run():
    with pytest.raises(RecsysError, match=r"50 times in a row at step 50; lower trainer\.loss_scale"):
        train(HALF, "trainer.loss_scale=1e12", "trainer.epochs=100", "run_dir=run")
    assert result_of("run")["status"] == "diverged"
    with pytest.raises(RecsysError, match="every step has overflowed"):
        train(HALF, "trainer.loss_scale=1e12")


def test_xla_compiles_the_dense_part_alone_and_changes_only_rounding():
    options = f"{ADAGRAD} model.bottom_hidden=[8] model.batch_norm=true model.dropout=0.3 trainer.clip_norm=0.5"
    (plain, batches), (compiled, _) = create(options), create(f"{options} trainer.xla=true")
    for number in range(1, 21):
        for step in (plain, compiled):
            step.step(batches[number - 1], StepInputs(number, 0.05, 0.05))
    for name, values in weights(compiled).items():
        np.testing.assert_allclose(values, weights(plain)[name], atol=1e-4, err_msg=name)
    np.testing.assert_allclose(compiled.score(batches[0]), plain.score(batches[0]), atol=1e-4)
    ops = graph_of(compiled, batches[0]).get_operations()
    assert sum("_XlaMustCompile" in op.node_def.attr for op in ops) == 1
    assert {"RecsysLookup", "MatMul"} & {op.type for op in ops} == {"RecsysLookup"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer.loss_scale=128", "needs trainer.precision=mixed_float16"),
        ("trainer.xla=true strategy=mirrored model.batch_norm=true", "trainer.xla cannot compile"),
        ("tracking.profile_steps=[1,5]", "from step 2 on"),
        ("tracking.profile_trace=true", "needs tracking.profile_steps"),
    ],
)
def test_what_cannot_work_is_refused(overrides, message):
    with pytest.raises(RecsysError, match=message):
        compose(overrides.split())
