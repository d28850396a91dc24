"""`data.unseen_rate`, `data.negative_rate`, and runs without held-out rows."""

import numpy as np
import pytest

from recsys import RecsysError
from recsys.composition import compose
from recsys.data.batches import Batches
from recsys.data.id_dropout import IdDropout
from recsys.data.jagged import places_in
from recsys.runs.opening import open_run_data
from tests.continuing.days import ALL_ROWS, FIRST, first, write_day
from tests.events import logs
from tests.toys import TOY, all_rows, command, train


def ids_of(batches):
    bags = [one.bag_values[places_in(one.bag_spans)] for one in batches]
    return np.concatenate([*(one.ids.ravel() for one in batches), *bags])


def test_unseen_rate_takes_its_share_of_the_ids_that_are_there_on_any_number_of_ranks():
    logs.write(*logs.made_up(rows=1200))
    data, _ = logs.prepared(*logs.KEYS, *ALL_ROWS)
    rows = data.trained_on

    def read(index, ranks=1, rate=0.2, earlier=0):
        dropout = IdDropout(rows.schema, data.encoding.vocabularies(), rate, 0, earlier)
        return ids_of([Batches(rows, 1200, None, rank, ranks, dropout)[index] for rank in range(ranks)])

    plain, dropped = read(0, rate=0), read(0)
    assert set(dropped[dropped != plain]) == {1}
    assert np.mean((dropped != plain)[plain > 0]) == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(dropped[plain <= 0], plain[plain <= 0])
    np.testing.assert_array_equal(read(0, ranks=3), dropped)
    np.testing.assert_array_equal(read(1), read(0, earlier=1))
    assert (read(1) != dropped).any()


def test_unseen_rate_changes_training_alone():
    plain, result = first(run_dir="plain"), first("data.unseen_rate=0.3")
    assert result["weights_digest"] != plain["weights_digest"]
    assert result["test"]["logloss"] == pytest.approx(command("evaluate", run_dir="day1", split="test")["logloss"])


def test_negative_rate_keeps_every_marked_row_and_weighs_the_others():
    tasks = ["+tasks.click.label=click", "+tasks.old={label:age,at_least:60}", "+tasks.age={label:age,kind:regression}"]
    data = open_run_data(compose([*FIRST, *tasks, f"data.path={write_day(1, 3000)}", "data.negative_rate=0.25"]), print)
    every, kept = all_rows(data.datasets["train"]), all_rows(data.trained_on)
    marked, were_marked = ((one.labels[:, :2] == 1).any(axis=1) for one in (kept, every))
    np.testing.assert_array_equal(kept.dense[marked], every.dense[were_marked])
    assert np.sum(~marked) / np.sum(~were_marked) == pytest.approx(0.25, abs=0.04)
    np.testing.assert_allclose(kept.weights, np.where(marked, 1, 4) * kept.rows / every.rows, rtol=1e-6)
    assert (data.datasets["valid"].rows, all_rows(data.datasets["valid"]).weights) == (300, None)


def test_a_model_of_sampled_negatives_is_calibrated():
    keys = [
        "data.rows=40000",
        "data.test_rows=20000",
        "schedule=cosine",
        "optimizer.lr=0.01",
        "data.negative_rate=0.25",
    ]
    result = train(*keys)
    assert result["steps"] < 40000 / 128 * 0.55
    assert result["test"]["mean_prediction"] == pytest.approx(result["test"]["mean_label"], rel=0.05)


@pytest.mark.parametrize("split", ["last", "random"])
def test_without_validation_rows_the_last_weights_are_tested(split):
    result = first("data.valid_fraction=0", f"data.split={split}", "trainer.epochs=2")
    assert (result["valid"], result["weights_step"], result["test"]["rows"]) == (None, 8, 20)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([*FIRST, "data.path=x", "data.encoding=hash", "data.unseen_rate=0.1"], "unseen_rate needs data.encoding=voc"),
        ([*TOY, "+tasks.a={label:a,kind:regression}", "data.negative_rate=0.5"], "negative_rate needs a binary task"),
        ([*FIRST, "data.path=x", "data.time=t", "data.max_lateness_hours=1"], "so it needs data.histories"),
    ],
)
def test_a_rate_that_could_not_act_is_refused(keys, message):
    with pytest.raises(RecsysError, match=message):
        compose(keys)
