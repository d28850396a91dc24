"""Side losses: the members of an ensemble, FinalNet's two blocks, and the base rate under both."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, logit

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.data.batch import Batch
from recsys.distribute.single import SingleCommunicator
from recsys.models.factory import create_model
from recsys.tasks import task_of
from recsys.training.objective import Objective
from tests.models.test_models import SCHEMA, context
from tests.toys import TOY_DATA, all_rows, load, saved_weights, train

WIDE = "+model.ensemble_with.wide={model:logistic,weight:3}"
WHOLE_TABLES = ["embedding_optimizer=adam", "embedding.initializer=constant", "embedding.initial_scale=0"]


def inputs_of(model):
    random = np.random.default_rng(0)
    widths = SCHEMA.dense_features, sum(model.vector_widths.values())
    return [tf.constant(random.normal(size=(9, width)), tf.float32) for width in widths]


def test_an_ensemble_scores_the_weighted_mean_of_its_members_logits():
    alone = create_model(compose(["model=mlp"]).model, SCHEMA, 0)
    keys = ["model=mlp", WIDE, "+model.ensemble_with.wide.vector_scale=2"]
    dense, vectors = inputs_of(both := create_model(compose(keys).model, SCHEMA, 0))
    expected = (alone(dense, vectors[:, :48], context=context(9)) + 3 * 2 * tf.reduce_sum(vectors[:, 48:], 1)) / 4
    np.testing.assert_allclose(both(dense, vectors, context=context(9)), expected, atol=1e-6)


@pytest.mark.parametrize("first", ["mlp", "finalnet"])
def test_each_member_learns_as_it_would_alone_under_its_own_penalty(first):
    same = [*WHOLE_TABLES, "model.start_at_base_rate=true", "trainer.epochs=3", "trainer.keep_best=false"]
    own = [f"model={first}", "embedding.l2=0.01", *same]
    train(*own, WIDE, "+model.ensemble_with.wide.l2_scale=20", "run_dir=both")
    train(*own, "run_dir=first")
    linear = ["model=logistic", "embedding.l2=0.2", "trainer.global_batch_size=128", "tracking.mlflow=false"]
    train_run(compose([*TOY_DATA, *same, *linear, "run_dir=wide"]))
    both = saved_weights("both")
    for name, values in saved_weights("first").items():
        np.testing.assert_allclose(both[name], values, atol=1e-5, err_msg=name)
    wide = saved_weights("wide")["rows of weights.C1"]
    assert np.abs(wide).max() > 0.005
    np.testing.assert_allclose(both["rows of wide.weights.C1"], wide, atol=1e-5)


def test_the_blocks_of_finalnet_also_learn_from_their_mean():
    settings = compose(["model=finalnet", "model.top_hidden=[]", "model.second_hidden=[]"])
    model, labels = create_model(settings.model, SCHEMA, 0), np.arange(9, dtype=np.float32) % 2
    objective = Objective(settings, model, task_of({}), SingleCommunicator(), None)
    (dense, vectors), mask = inputs_of(model), tf.ones([9])
    batch = Batch(labels=tf.constant(labels), dense=dense, ids=None, mask=mask, global_rows=9.0)
    with tf.GradientTape() as tape:
        own = objective.context(True, tf.constant(1, tf.int64), mask)
        loss = objective.loss(logits := model(dense, vectors, context=own), batch, own)
    mean, first = expit(logits), expit(own.side_losses[0].logits[:, 0])
    assert loss.numpy() == pytest.approx(-np.log(np.where(labels, mean, 1 - mean)).mean(), rel=1e-5)
    found = tape.gradient(loss, model.variables()["first logit/bias"]).numpy()[0]
    assert abs(np.mean(first - mean)) > 0.01
    assert found == pytest.approx(np.mean((mean - labels) / 2 + first - mean), abs=1e-6)


def test_the_base_rate_is_that_of_the_training_labels_among_the_rows_that_a_task_is_given():
    tasks = ["+tasks.a.label=click", "+tasks.b={label:like,given:a}", "+tasks.c={label:ms,kind:regression}"]
    train(*tasks, "model.start_at_base_rate=true", "trainer.max_steps=1", "run_dir=run")
    first, second, _ = all_rows(load(*TOY_DATA, *tasks)[0].datasets["train"]).labels.T
    expected = logit(first.mean()), logit(second[first == 1].mean()), 0
    np.testing.assert_allclose(saved_weights("run")["/base_rate/logits"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("+model.ensemble_with.a.model=logistik", "model.ensemble_with.a.model cannot be logistik; did you mean logis"),
        ("+model.ensemble_with.a.model=din", "cannot be din; it can only be the first model"),
        ("+model.ensemble_with.a.weight=2", "model.ensemble_with.a.model is not set"),
        ("+model.ensemble_with.a={model:fm,embeding_dim:4}", "unknown key model.ensemble_with.a.embeding_dim; did you"),
        ("+model.ensemble_with.a={model:fm,embedding_dim:0}", "model.ensemble_with.a.embedding_dim: .* equal to 1"),
        ("+model.ensemble_with.a={model:fm,l2_scale:2}", "a.l2_scale multiplies embedding.l2, which is 0"),
        ("model.ensemble_with.a.model=fm", r"is a new entry, so write \+model.ensemble_with.a"),
        (f"model=logistic trainer=lbfgs {WIDE}", "trainer=lbfgs does not work with model.ensemble_with"),
        ("data=table data.path=t data.label=y data.offset=o model.start_at_base_rate=true", "with data.offset"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(RecsysError, match=message):
        compose(keys.split())
    assert not list(Path().iterdir())
